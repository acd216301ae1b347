"""Whose each of many real errors is said to be. One process raises them all, on Keras 3."""

import json
import subprocess
from pathlib import Path

import msgspec
import pytest

from support.blame import KERAS_2, attempt, judged, raising, switches
from tfrepro.investigations.reduction import reduce
from tfrepro.model import Project, Raised, Reason, Whose
from tfrepro.runner import Budget
from tfrepro.supervisor import WORKER

pytestmark = pytest.mark.tensorflow
SCRIPT = Path(__file__).with_name("errors_script.py")

PLAIN_MISTAKES = """
    undefined_name missing_file missing_model missing_record bad_json bad_index bad_reshape
    misspelt_activation misspelt_loss missing_argument negative_units wrong_width wrong_rank wrong_count
    wrong_targets wrong_loss_shapes label_too_large not_compiled eager_matmul eager_dtypes eager_gather
    traced_matmul traced_numpy traced_variable ragged_constant no_gradients mistake_in_a_layer
    mistake_in_a_traced_function mistake_in_a_generator tape_used_twice python_under_xla
""".split()  # noqa: SIM905
NAMES_THAT_NEVER_WERE = ["misspelt_layer", "misspelt_argument", "misspelt_op_argument", "tf1_placeholder"]
REMOVED = {
    "lr": "lr",
    "workers": "workers",
    "removed_layer": "LocallyConnected1D",
    "removed_module": "experimental",
    "removed_method": "reset_states",
    "removed_attribute": "lr",
    "removed_property": "output_shape",
    "removed_function": "set_learning_phase",
    "batch_input_shape": "batch_input_shape",
    "removed_import": "keras.preprocessing.text",
    "removed_name": "ThresholdedReLU",
}
WITH_ADVICE = """
    checkpoint_name save_to_folder save_format weights_name legacy_optimizer op_on_keras_tensor
    weight_by_position monitor_without_mode
""".split()  # noqa: SIM905
NEW_RULES = ["slash_in_name", "loss_reduction"]


@pytest.fixture(scope="module")
def errors(tensorflow_python, tmp_path_factory):
    command = [tensorflow_python, "-B", SCRIPT, WORKER.parent]
    done = subprocess.run(command, cwd=tmp_path_factory.mktemp("errors"), capture_output=True, check=True)
    return msgspec.convert(json.loads(done.stdout.splitlines()[-1]), dict[str, Raised | None])


def test_each_real_error_gets_its_verdict(errors):
    def blame(name, *conclusions, keras_2=None):
        """`keras_2` is "works", "fails" or None if that release was not tried."""
        olds = {"works": attempt(KERAS_2), "fails": raising(errors[name], KERAS_2, str(SCRIPT)), None: None}
        witness = raising(errors[name], path=str(SCRIPT))
        return judged(witness, *conclusions, old=olds[keras_2], source=SCRIPT.read_text())

    def whose(names, *conclusions, **more):
        return {name: blame(name, *conclusions, **more).whose for name in names}

    def all_are(expected, names, *conclusions, **more):
        assert whose(names, *conclusions, **more) == dict.fromkeys(names, expected)

    all_are(Whose.SCRIPT, PLAIN_MISTAKES)
    all_are(Whose.SCRIPT, PLAIN_MISTAKES + NAMES_THAT_NEVER_WERE, keras_2="fails")
    all_are(Whose.SCRIPT, ["traced_numpy", "traced_variable"], switches("eager"))
    all_are(Whose.SETUP, ["missing_package"])

    # Without an older release, a name that was removed looks like one that is misspelt.
    all_are(Whose.UNKNOWN, [*REMOVED, *NAMES_THAT_NEVER_WERE])
    all_are(Whose.DELIBERATE, WITH_ADVICE)
    all_are(Whose.DELIBERATE, [*REMOVED, *WITH_ADVICE, *NEW_RULES], keras_2="works")
    all_are(Whose.DELIBERATE, [*REMOVED, *WITH_ADVICE, *NEW_RULES], switches("legacy_keras"))
    for name, removed in REMOVED.items():
        found = blame(name, switches("legacy_keras"))
        assert (found.reason, found.package, found.subject) == (Reason.REMOVED, Project.KERAS, removed)
        assert found.place.startswith(f"{SCRIPT.name}:")

    all_are(Whose.UNKNOWN, ["own_assertion", "fused_bias"])
    all_are(Whose.UNKNOWN, ["renamed_history", "own_assertion"], keras_2="works")
    assert blame("fused_bias", switches("eager")).post_to is Project.TENSORFLOW
    assert blame("no_xla_kernel").post_to is Project.TENSORFLOW
    assert blame("config_of_keras_2", keras_2="works").post_to is Project.KERAS


@pytest.mark.long
def test_a_shrunk_script_gains_the_eager_call_that_works(investigate):
    source = """
        import tensorflow as tf

        def resize(x):
            return tf.image.resize(x, (2, 2), method="lanczos3")

        print("unrelated")
        tf.function(resize, jit_compile=True)(tf.ones((1, 4, 4, 1)))
    """
    reduced = reduce(investigate(source), Budget(300))
    *_, control, failing = reduced.files["smallest.py"].splitlines()
    assert reduced.works_eagerly
    assert control.startswith("print('eagerly:', resize(")
    assert "jit_compile=True" in failing
