"""A known change is named only if undoing it makes a result equal, and accepting it hides nothing else."""

from dataclasses import replace

import pytest
from made_results import array, checked, printing, together, weight

import tfrepro
from tfrepro.catalog import known_changes
from tfrepro.model import EVERY_CHANGE, Change, ChangedSetting, Setting, UsageError

KERAS_2_TO_3 = ("2.15.0", "3.16.0")
SLOPE, ROW = "hard_sigmoid", "repeated_embedding_row"


def side(*met, has=None, other=0.0, made=None):
    """Return a side whose script meets these known changes. It `has` them all, unless they are undone."""

    def outputs(job):
        undone = job.case.workload.undone
        in_play = [name for name in met if name in undone or EVERY_CHANGE in undone]
        left = set(met if has is None else has) - set(in_play)
        if made is not None:
            made.append(job.case.workload.tag)
        given = together(
            array(0.6 if SLOPE in left else 0.7, 1.0),
            weight("row", (0.0, 0.0), (0.03 if ROW in left else 0.01, 0.01)),
            weight("head", (1.0, 1.0), (0.01 + other, 0.01)),
        )
        return replace(given, in_play=tuple(in_play))

    return outputs


def causes(case):
    return {trouble.name: [change.name for change in trouble.known] for trouble in case.troubles}


def test_each_result_gets_the_change_that_accounts_for_it():
    case = checked(side(), side(SLOPE, ROW), keras=KERAS_2_TO_3)
    assert case.change is Change.RESULTS_CHANGED
    assert causes(case) == {"predict()": [SLOPE], "the first update of row": [ROW]}
    assert case.known_changes == [SLOPE, ROW]
    assert any(known_changes()[SLOPE].remedy in reason for reason in case.reasons)


def test_a_change_that_the_script_meets_is_not_named_for_another_difference():
    case = checked(side(), side(SLOPE, has=(), other=0.01), keras=KERAS_2_TO_3)
    assert causes(case) == {"the first update of head": []}


def test_what_nothing_accounts_for_comes_first():
    case = checked(side(), side(ROW, other=0.01), keras=KERAS_2_TO_3)
    assert list(causes(case).items()) == [
        ("the first update of head", []),
        ("the first update of row", [ROW]),
    ]


def test_one_change_takes_one_more_attempt_and_none_with_keras_2():
    old, new = [], []
    checked(side(made=old), side(SLOPE, made=new), keras=KERAS_2_TO_3)
    assert not [tag for tag in old if "undoing" in tag]
    assert len([tag for tag in new if "undoing" in tag]) == 1


def test_nothing_is_undone_where_both_sides_have_one_keras():
    made = []
    case = checked(side(), side(SLOPE, made=made), keras=("3.16.0", "3.16.0"))
    assert causes(case) == {"predict()": []}
    assert not [tag for tag in made if "undoing" in tag]


def test_a_change_that_went_away_within_keras_3_is_named():
    case = checked(side(SLOPE), side(SLOPE, has=()), keras=("3.5.0", "3.16.0"))
    assert causes(case) == {"predict()": [SLOPE]}


def test_an_accepted_change_passes_and_is_said_to_hide_something():
    case = checked(side(), side(SLOPE), keras=KERAS_2_TO_3, accept=(SLOPE,))
    assert (case.change, case.accepted) == (Change.UNCHANGED, (SLOPE,))
    assert any("predict()" in note and "0.7 to 0.6" in note for note in case.notes)


def test_accepting_one_change_leaves_the_others():
    case = checked(side(), side(SLOPE, ROW, other=0.01), keras=KERAS_2_TO_3, accept=(SLOPE,))
    assert case.change is Change.RESULTS_CHANGED
    assert causes(case) == {"the first update of head": [], "the first update of row": [ROW]}
    assert {trouble.undone for trouble in case.troubles} == {(SLOPE,)}


def test_another_fault_in_the_very_result_that_is_accepted_is_found():
    def new(job):
        undone = job.case.workload.undone
        return replace(array(0.7 if undone else 0.6, 2.0), in_play=(SLOPE,) if undone else ())

    case = checked(array(0.7, 1.0), new, keras=KERAS_2_TO_3, accept=(SLOPE,))
    assert (case.change, case.accepted) == (Change.RESULTS_CHANGED, ())


def test_accepting_what_the_script_never_meets_accepts_nothing():
    case = checked(side(), side(ROW), keras=KERAS_2_TO_3, accept=(SLOPE,))
    assert (case.change, case.accepted, case.known_changes) == (Change.RESULTS_CHANGED, (), [ROW])


def test_a_difference_is_not_dropped_for_staying_away_when_an_idle_change_is_undone():
    def new(job):
        return array(0.7 if job.case.workload.undone else 0.6)

    case = checked(array(0.7), new, keras=KERAS_2_TO_3, accept=(SLOPE,))
    assert (case.change, case.accepted) == (Change.RESULTS_CHANGED, ())


def test_accepting_says_that_it_hides_a_change_in_training():
    case = checked(side(), side(SLOPE, ROW), keras=KERAS_2_TO_3, accept=(SLOPE, ROW))
    assert "the first update of row: 0.01 to 0.03" in case.notes[0]


def test_an_attempt_that_records_nothing_with_the_change_undone_accepts_nothing():
    def new(job):
        return None if job.case.workload.undone else array(0.6)

    case = checked(array(0.7), new, keras=KERAS_2_TO_3, accept=(SLOPE,))
    assert (case.change, case.accepted) == (Change.RESULTS_CHANGED, ())


@pytest.mark.parametrize("command", [tfrepro.check, tfrepro.explain])
def test_an_unknown_name_is_refused(command, tmp_path):
    (tmp_path / "t.py").touch()
    sides = {"old": "2.15.1", "new": "2.22.0"} if command is tfrepro.check else {}
    with pytest.raises(UsageError, match="did you mean hard_sigmoid"):
        command(tmp_path / "t.py", accept="hard_sigmod", out=tmp_path / "out", **sides)


def with_settings(text, *settings):
    return replace(printing(text), settings=tuple(Setting(*each, "t.py:3") for each in settings))


def test_a_changed_default_names_itself():
    old = with_settings("loss 0.5", ("Lion", "learning_rate", "0.0001"), ("Lion", "beta_1", "0.9"))
    new = with_settings("loss 0.2", ("Lion", "learning_rate", "0.001"), ("Lion", "beta_1", "0.9"))
    [trouble] = checked(old, new).troubles
    assert trouble.settings == (ChangedSetting("Lion", "learning_rate", "0.0001", "0.001", "t.py:3"),)
    assert trouble.settings[0].remedy == "pass learning_rate=0.0001 to Lion"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ([("LeakyReLU", "alpha", "0.3")], [("LeakyReLU", "negative_slope", "0.3")]),
        ([("Dropout", "rate", "0.5")], [("Dropout", "rate", "0.5"), ("Dropout", "rate", "0")]),
        ([("Huber", "reduction", '"auto"')], [("Huber", "reduction", '"sum_over_batch_size"')]),
        ([("BatchNormalization", "axis", "(3,)")], [("BatchNormalization", "axis", "-1")]),
    ],
)
def test_another_spelling_or_an_inner_layer_is_no_changed_setting(old, new):
    [trouble] = checked(with_settings("loss 0.5", *old), with_settings("loss 0.2", *new)).troubles
    assert trouble.settings == ()


def test_a_setting_that_changes_no_result_decides_nothing():
    old = with_settings("loss 0.5", ("Lion", "learning_rate", "0.0001"))
    new = with_settings("loss 0.5", ("Lion", "learning_rate", "0.001"))
    case = checked(old, new)
    assert case.change is Change.UNCHANGED
    assert any("learning_rate=0.001" in note for note in case.notes)
