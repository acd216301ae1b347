"""The repros of Keras 3's known changes, their remedies and their undos, in one process a release."""

import runpy

import pytest

from support.cli import REPOSITORY
from tfrepro import catalog

pytestmark = pytest.mark.tensorflow

EVERY = set(catalog.change_paths())
MENDED_BY_3_15 = {
    "activity_penalty",
    "dict_inputs_swapped",
    "dict_losses_swapped",
    "masked_metrics",
    "mirrored_loss",
    "normalization_h5",
    "on_batch_running_mean",
    "short_batch_loss",
}
NEW_SINCE_3_5 = {
    "attention_fans",
    "iou_weights",
    "random_crop_inference",
    "random_flip_together",
    "rnn_drops_mask",
}


@pytest.fixture
def tried_in():
    return runpy.run_path(str(REPOSITORY / "benchmarks/change_table.py"))["tried_in"]


@pytest.mark.parametrize(
    ("env", "absent"),
    [
        ("default", MENDED_BY_3_15 | {"rnn_drops_mask"}),
        pytest.param(
            "2.22.0 keras==3.16.0", MENDED_BY_3_15 | {"fixed_training_argument"}, marks=pytest.mark.long
        ),
        pytest.param("2.16.1 keras==3.5.0", NEW_SINCE_3_5 | {"short_batch_loss"}, marks=pytest.mark.long),
    ],
    ids=["3.15", "3.16", "3.5"],
)
def test_each_change_shows_and_its_remedy_and_its_undo_restore_the_values(tried_in, env, absent):
    seen = tried_in(env)
    assert seen["as_written"] == {name: "same" if name in absent else "differs" for name in EVERY}
    assert seen["remedy"] == {
        name: "same" for name, change in catalog.known_changes().items() if change.remedy
    }
    undoable = EVERY - {"mirrored_loss"}
    assert seen["others_undone"] == {name: seen["as_written"][name] for name in undoable}
    assert seen["undone"] == dict.fromkeys(undoable, "same")
    assert seen["used"] == {name: [] if name in absent else [name] for name in undoable}
    assert seen["plain_used"] == []
    assert seen["plain_undone"] == seen["plain"]


@pytest.mark.long
def test_keras_2_gives_the_values_that_the_repros_state(tried_in):
    seen = tried_in("2.15.1")
    assert seen["as_written"] == dict.fromkeys(EVERY, "same")
    assert set(seen["remedy"].values()) == {"same"}
