"""The rules that say whose a trouble is. tests/real/test_real_blame.py has those for real exceptions."""

from dataclasses import replace

import pytest
from msgspec import structs

from support.blame import CURRENT, EARLIER, KERAS_2, attempt, judged, raising, switches
from tfrepro.diagnosis import signatures
from tfrepro.investigations.verify import as_shown
from tfrepro.model import (
    Arises,
    Aspect,
    Bisection,
    ChangedResult,
    ChangedSetting,
    Cost,
    Culprit,
    Death,
    Diagnosis,
    Explanation,
    Failure,
    Finding,
    Frame,
    Kind,
    KnownChange,
    Measure,
    Newest,
    Outcome,
    PackageChange,
    Place,
    Project,
    Raised,
    Ratio,
    Reason,
    Reduced,
    Shift,
    Signature,
    Status,
    Suspect,
    ThreadStack,
    Topic,
    Whose,
    WrongValue,
)
from tfrepro.reports.blame import hint

SLOWER = Cost(Ratio(Measure.STEP, Shift.SLOWER, 0.1, 0.3, 2.5, 3.5, (3, 3)), 0.1, "old")
CHANGED = ChangedResult("predict", "predict()", "w.py:3", "", Aspect.VALUES)
LINE = Place("w.py", 1, "kept.append(model.predict(x))")
OWN = Frame("<module>", "/project/w.py", 1)
OP_ERROR = Raised("InvalidArgumentError", "Graph execution error: odd", ("errors_impl.OpError",))


def installed(path, function="call"):
    return Frame(function, f"/env/lib/python3.11/site-packages/{path}", 7)


def error(message, *frames, statement="x = f(y)", kind="ValueError", **more):
    return raising(Raised(kind, message, origin=(OWN, *frames), origin_statement=statement), **more)


def with_finding(kind, line=""):
    return attempt(result=Diagnosis(Outcome.OK, findings=(Finding(kind, line),)))


def ended(outcome, *frames, **evidence):
    threads = (ThreadStack(1, 1, "", (OWN, *frames)),)
    return attempt(result=Diagnosis(outcome), evidence={"threads": threads, **evidence})


def verdict(blame):
    return blame.whose, blame.package


@pytest.mark.parametrize(
    ("old", "conclusions", "expected"),
    [
        (KERAS_2, [], (Whose.UNKNOWN, "")),
        (KERAS_2, [switches("legacy_keras", "xla_off")], (Whose.UPSTREAM, "keras")),
        (KERAS_2, [switches(useless=("legacy_keras",))], (Whose.UPSTREAM, "tensorflow")),
        (KERAS_2, [switches("eager")], (Whose.UNKNOWN, "")),
        (EARLIER, [switches("onednn_off")], (Whose.UPSTREAM, "tensorflow")),
        (EARLIER, [Bisection("tensorflow", False, "2.21.0", ("2.22.0",))], (Whose.UPSTREAM, "tensorflow")),
        (
            KERAS_2,
            [Bisection("tensorflow", False, "2.15.1", ("2.16.1",), (PackageChange("keras", "2", "3"),))],
            (Whose.UNKNOWN, ""),
        ),
        (CURRENT | {"keras": "3.9.0"}, [], (Whose.UPSTREAM, "keras")),
        (CURRENT | {"tensorflow": "2.21.0"}, [], (Whose.UPSTREAM, "tensorflow")),
        (CURRENT | {"numpy": "1.26"}, [], (Whose.LIBRARY, "")),
        (CURRENT, [], (Whose.UNKNOWN, "")),
        (EARLIER, [Newest("2.23.0", Status.CLEAR), switches("onednn_off")], (Whose.KNOWN, "")),
        (CURRENT | {"tensorflow": "2.23.0"}, [], (Whose.KNOWN, "")),
    ],
)
def test_a_slowdown_is_the_project_that_changed(old, conclusions, expected):
    assert verdict(judged(attempt(), *conclusions, trouble=SLOWER, old=attempt(old))) == expected


def test_a_script_without_keras_leaves_only_tensorflow():
    blame = judged(attempt(), trouble=SLOWER, old=attempt(KERAS_2), source="import tensorflow\n")
    assert (blame.post_to, blame.works_in) == (Project.TENSORFLOW, "TensorFlow 2.15.1")


def test_keras_2_has_a_project_of_its_own():
    old = attempt(KERAS_2 | {"keras": "2.14.0"})
    assert judged(attempt(KERAS_2), trouble=SLOWER, old=old).post_to is Project.TF_KERAS


def test_the_old_sides_own_switch_counts_and_its_other_variables_do_not():
    off = attempt(variables={"TF_ENABLE_ONEDNN_OPTS": "0"})
    blame = judged(attempt(), trouble=CHANGED, old=off)
    assert (blame.post_to, blame.subject) == (Project.TENSORFLOW, "onednn_off")
    assert judged(attempt(), trouble=CHANGED, old=attempt(EARLIER, variables={"BUG": "0"})).post_to is None


def test_an_op_that_fails_only_in_a_graph_is_tensorflows():
    failed = raising(replace(OP_ERROR, origin=(OWN, installed("tensorflow/python/eager/execute.py"))))
    assert judged(failed).whose is Whose.UNKNOWN
    assert judged(failed, switches(useless=("eager",))).whose is Whose.SCRIPT
    screened = judged(failed, switches(unconfirmed=("eager",)))
    assert (screened.post_to, screened.unconfirmed) == (Project.TENSORFLOW, True)
    controlled = judged(failed, Reduced({}, 9, 20, (), works_eagerly=True))
    assert (controlled.reason, controlled.unconfirmed) == (Reason.WORKS_EAGERLY, False)


def test_a_new_error_inside_keras_is_its_own_unless_it_is_a_check():
    keras, tensorflow = installed("keras/src/trainer.py"), installed("tensorflow/python/ops.py")
    old = attempt(KERAS_2)
    accident = error("'NoneType' object has no attribute 'shape'", keras, kind="AttributeError")
    passes_on = error(
        "Cannot convert a PerReplica. Use `reduce` instead", keras, tensorflow, statement="raise E"
    )
    assert judged(accident, old=old).post_to is Project.KERAS
    assert judged(passes_on, old=old).post_to is Project.KERAS
    assert judged(error("Not so", keras, statement="raise E"), old=old).reason is Reason.NEWLY_REFUSED
    assert {judged(accident).whose, judged(passes_on).whose} == {Whose.UNKNOWN}


def test_a_name_that_a_library_misses_was_not_removed_from_under_the_script():
    missing = "'PerReplica' object has no attribute 'shape'"
    inside = error(missing, installed("keras/src/trainer.py"), kind="AttributeError")
    assert judged(inside, old=attempt(KERAS_2), source="import keras; x.shape").post_to is Project.KERAS
    addons = installed("tensorflow_addons/types.py", "<module>")
    importing = error("No module named 'keras.src.engine'", addons, kind="ModuleNotFoundError")
    assert verdict(judged(importing, old=attempt(KERAS_2))) == (Whose.LIBRARY, "tensorflow_addons")


def test_a_dead_workers_error_under_fit_is_not_tensorflows():
    frames = (
        OWN,
        installed("keras/src/utils/traceback_utils.py", "error_handler"),
        installed("tensorflow/python/framework/constant_op.py"),
    )
    death = Death("process", raised=Raised("ValueError", "Attempt to convert a PerReplica", frames=frames))
    launcher = attempt(result=Diagnosis(Outcome.ERROR), evidence={"deaths": (death,), "exit_status": 1})
    assert judged(launcher, old=attempt(KERAS_2)).post_to is Project.KERAS


def test_a_new_error_in_tensorflow_may_come_from_what_keras_3_made():
    failed = error("odd", installed("tensorflow/python/saved_model/save.py"))
    assert judged(failed, old=attempt(KERAS_2)).reason is Reason.EITHER_PROJECT
    assert judged(failed, old=attempt(EARLIER)).post_to is Project.TENSORFLOW


def test_a_traceback_that_has_lost_its_frames_does_not_blame_the_script():
    frames = (OWN, installed("keras/src/utils/traceback_utils.py", "error_handler"))
    assert judged(raising(Raised("KeyError", "'x'", frames=frames))).whose is Whose.UNKNOWN


@pytest.mark.parametrize(
    ("value", "old", "whose"),
    [
        (WrongValue(Arises.UNDEFINED), None, Whose.SCRIPT),
        (WrongValue(Arises.DATA, in_keras=True), None, Whose.SCRIPT),
        (WrongValue(Arises.OVERFLOW, in_keras=True, losses=(1.0, 1e30)), None, Whose.SCRIPT),
        (WrongValue(Arises.UNDEFINED, in_keras=True), None, Whose.UNKNOWN),
        (WrongValue(Arises.UNDEFINED), KERAS_2, Whose.UNKNOWN),
        (WrongValue(Arises.UNKNOWN), None, Whose.UNKNOWN),
        (WrongValue(Arises.COMPILED), None, Whose.UPSTREAM),
        (WrongValue(Arises.COMPILED, on_old_side=True), EARLIER, Whose.KNOWN),
    ],
)
def test_a_nan_is_the_scripts_if_mathematics_gives_it(value, old, whose):
    explained = Explanation(Topic.VALUE, (Suspect(Culprit.OP, "Sqrt", place=LINE),), wrong_value=value)
    assert judged(with_finding(Kind.NAN_LOSS), explained, old=old and attempt(old)).whose is whose


@pytest.mark.parametrize(
    ("suspects", "reason"),
    [
        ([Suspect(Culprit.GRAPH_GROWTH, place=LINE)], Reason.GRAPH_GROWS),
        ([Suspect(Culprit.QUEUE), Suspect(Culprit.QUEUE_RUNNER)], Reason.QUEUE_NOT_STARTED),
        ([Suspect(Culprit.QUEUE)], Reason.NO_EVIDENCE),
        ([Suspect(Culprit.ARRAYS, place=LINE)], Reason.KEPT),
        ([Suspect(Culprit.ARRAYS, place=Place("w.py", 1, "model.predict(x)"))], Reason.NO_EVIDENCE),
        ([Suspect(Culprit.NATIVE)], Reason.NO_EVIDENCE),
    ],
)
def test_what_an_explanation_shows_the_script_to_do(suspects, reason):
    assert judged(with_finding(Kind.MEMORY_GROWTH), Explanation(Topic.LEAK, tuple(suspects))).reason is reason


def test_a_crash_belongs_to_the_package_that_it_is_in():
    op = installed("tensorflow/python/ops/gen_nn_ops.py")
    assert judged(ended(Outcome.CRASH, op)).post_to is Project.TENSORFLOW
    assert verdict(judged(ended(Outcome.CRASH, op, importing=("tensorflow", "triton")))) == (
        Whose.LIBRARY,
        "triton",
    )
    assert judged(ended(Outcome.CRASH, op, importing=("tensorflow",))).whose is Whose.UNKNOWN
    assert judged(ended(Outcome.CRASH)).whose is Whose.UNKNOWN


def test_a_hang_is_the_scripts_only_outside_the_libraries():
    op = installed("tensorflow/python/eager/execute.py")
    assert judged(ended(Outcome.HANG)).reason is Reason.OWN_WAIT
    assert judged(ended(Outcome.HANG, op)).whose is Whose.UNKNOWN
    assert judged(ended(Outcome.HANG, op, stuck_fork=True)).reason is Reason.LATE_FORK


@pytest.mark.parametrize(
    ("deliberate", "source", "whose"),
    [(True, "https://a", Whose.DELIBERATE), (False, "https://a", Whose.KNOWN), (False, "", Whose.UPSTREAM)],
)
def test_a_known_change_brings_its_remedy(deliberate, source, whose):
    change = structs.replace(
        CHANGED, known=(KnownChange("row", "A row moves", "pass x", deliberate, source),)
    )
    blame = judged(attempt(), switches("legacy_keras"), trouble=change, old=attempt(KERAS_2))
    assert (blame.whose, blame.remedies, blame.source) == (whose, ("pass x",), source)


@pytest.mark.parametrize(("layer", "whose"), [("leaky_re_lu_1", Whose.DELIBERATE), ("other", Whose.UNKNOWN)])
def test_a_changed_default_is_the_cause_only_in_the_layer_that_differs(layer, whose):
    setting = ChangedSetting("LeakyReLU", "slope", "0.3", "0.2", "w.py:9")
    change = structs.replace(CHANGED, settings=(setting,), layers=(layer,))
    blame = judged(attempt(), switches("legacy_keras"), trouble=change, old=attempt(KERAS_2))
    assert (blame.whose, blame.remedies) == (whose, (setting.remedy,))


def test_other_words_in_the_output_are_no_bug():
    change = structs.replace(CHANGED, aspect=Aspect.TEXT)
    assert judged(attempt(), switches("legacy_keras"), trouble=change, old=attempt(KERAS_2)).post_to is None


def test_a_repros_own_symptom_is_its_report():
    header = '# /// script\n# [tool.tfrepro]\n# source = "https://example.org/1"\n# ///\n'
    symptom = Failure(Signature("recompile", reported=True), 3, 3)
    blame = judged(attempt(), trouble=symptom, source=header)
    assert (blame.whose, blame.source) == (Whose.KNOWN, "https://example.org/1")


def test_a_log_line_of_the_suite_is_its_report_in_any_script():
    cycle = "layout failed: INVALID_ARGUMENT: MutableGraphView error: detected edge(s) creating cycle(s)"
    blame = judged(with_finding(Kind.GRAPPLER_FAILURE, cycle))
    assert (blame.whose, blame.subject) == (Whose.KNOWN, "conv_lstm")
    assert judged(with_finding(Kind.GRAPPLER_FAILURE, "remapper failed")).post_to is Project.TENSORFLOW


def test_an_own_error_after_keras_3_is_open_until_keras_2_has_it_too():
    def own(kind="ValueError", **more):
        return error("'accuracy' is not in list", kind=kind, **{"layers": ("keras",), **more})

    for blame in (judged(own()), judged(own("IndexError")), judged(own(), old=own(packages=EARLIER))):
        assert (blame.whose, blame.reason) == (Whose.UNKNOWN, Reason.OWN_ERROR)
        assert "--old" in hint(blame)
    assert judged(own("NameError")).whose is Whose.SCRIPT
    assert judged(own(layers=())).whose is Whose.SCRIPT
    assert judged(own(packages=KERAS_2)).whose is Whose.SCRIPT
    assert judged(own(), old=own(packages=KERAS_2)).whose is Whose.SCRIPT
    assert judged(own(), switches(useless=("legacy_keras",))).whose is Whose.SCRIPT
    assert judged(own(), switches("legacy_keras")).reason is Reason.NEW_OWN_ERROR


@pytest.mark.parametrize(
    ("function", "file", "expected"),
    [
        ("h5py.h5f.open", "h5py/h5f.pyx", (Whose.UNKNOWN, "h5py")),
        ("get_item", "pandas/_libs/hashtable_class_helper.pxi", (Whose.UNKNOWN, "pandas")),
        ("numpy.random.mtrand.RandomState.choice", "mtrand.pyx", (Whose.UNKNOWN, "numpy")),
        ("f", "<ipython-input-3-ab>", (Whose.SCRIPT, "")),
    ],
)
def test_a_cython_frame_is_its_packages(function, file, expected):
    assert verdict(judged(error("odd", Frame(function, file, 9)))) == expected


def test_generated_code_is_its_callers():
    failed = error("odd", installed("scipy/stats.py"), Frame("f", "<decorator-gen-2>", 2))
    assert verdict(judged(failed)) == (Whose.UNKNOWN, "scipy")


def test_a_damaged_h5_file_and_a_missing_shared_library_are_the_set_ups():
    frames = installed("keras/src/saving.py", "load_model"), Frame("h5py.h5f.open", "h5py/h5f.pyx", 9)
    damaged = error("Unable to open file (file signature not found)", *frames, kind="OSError")
    assert judged(damaged).reason is Reason.DAMAGED_FILE
    missing = "libGL.so.1: cannot open shared object file: No such file or directory"
    importing = installed("cv2/__init__.py", "<module>")
    for kind in ("ImportError", "OSError"):
        for old in (None, attempt(EARLIER)):
            assert judged(error(missing, importing, kind=kind), old=old).whose is Whose.SETUP
    assert judged(error("No such file or directory", importing, kind="ImportError")).whose is Whose.LIBRARY


@pytest.mark.parametrize(
    ("arises", "numpy", "clearing", "whose"),
    [
        (Arises.REWRITTEN, "1.26.4", (), Whose.UNKNOWN),
        (None, "1.26.4", (), Whose.UNKNOWN),
        (None, "2.0.2", (), Whose.UPSTREAM),
        (None, "1.26.4", ("onednn_off",), Whose.UPSTREAM),
        (Arises.SIDES, "1.26.4", (), Whose.UPSTREAM),
        (Arises.COMPILED, "1.26.4", (), Whose.UPSTREAM),
    ],
)
def test_a_result_that_changed_with_numpy_2_needs_evidence_against_tensorflow(arises, numpy, clearing, whose):
    explained = arises and Explanation(Topic.VALUE, (Suspect(Culprit.OP),), wrong_value=WrongValue(arises))
    new, old = attempt(CURRENT | {"numpy": "2.3.0"}), attempt(EARLIER | {"numpy": numpy})
    blame = judged(new, explained, switches(*clearing), trouble=CHANGED, old=old, source="import tensorflow")
    assert blame.whose is whose


@pytest.mark.parametrize(
    ("kind", "statement", "reason"),
    [
        ("Mine", "self.w = 1", Reason.NEW_OWN_ERROR),
        ("Mine", "self.w, self.b = pair", Reason.NEW_OWN_ERROR),
        ("Functional", "model.w = 1", Reason.NEW_OWN_ERROR),
        ("Mine", "self.w == 1", Reason.REMOVED),
        ("Adam", "self.w = 1", Reason.REMOVED),
    ],
)
def test_an_attribute_that_the_script_sets_was_not_removed(kind, statement, reason):
    failed = error(f"'{kind}' object has no attribute 'w'", kind="AttributeError")
    source = f"class Mine(keras.Model):\n    def build(self, shape):\n        {statement}\n"
    assert judged(failed, old=attempt(KERAS_2), source=source).reason is reason


def test_a_refusal_is_deliberate_only_if_it_is_of_the_scripts_own_call():
    removed = "`np.Inf` was removed in the NumPy 2.0 release. Use `np.inf` instead."
    numpy, keras = installed("numpy/__init__.py", "__getattr__"), installed("keras/src/callbacks.py")
    assert judged(error(removed, numpy, statement="raise E")).whose is Whose.DELIBERATE
    assert judged(error(removed, keras, numpy, statement="raise E")).whose is Whose.UNKNOWN


@pytest.mark.parametrize(
    ("refusal", "old", "whose"),
    [
        ("InvalidArgumentError", None, Whose.SCRIPT),
        ("InvalidArgumentError", EARLIER, Whose.UNKNOWN),
        ("UnimplementedError", None, Whose.UNKNOWN),
    ],
)
def test_a_nan_from_inputs_that_xla_does_not_check_is_a_refusal(refusal, old, whose):
    value = WrongValue(Arises.UNDEFINED, in_keras=True, refusal=refusal, losses=(1.0, 1e30))
    explained = Explanation(Topic.VALUE, (Suspect(Culprit.OP, "Gather"),), wrong_value=value)
    blame = judged(with_finding(Kind.NAN_LOSS), explained, switches("xla_off"), old=old and attempt(old))
    assert (blame.whose, blame.reason) == (whose, Reason.REFUSED)


def test_legacy_keras_rules_nothing_out_where_keras_3_still_ran():
    useless = switches(useless=("legacy_keras",))
    both = attempt(layers=("keras", "tf_keras"))
    assert judged(attempt(), useless, trouble=SLOWER, old=attempt(KERAS_2), legacy=both).post_to is None
    own = error("odd", layers=("keras",))
    in_library = error("odd", installed("keras/src/layer.py"), layers=("tf_keras",))
    for legacy in (error("odd", layers=("keras",)), in_library):
        blame = judged(own, useless, legacy=legacy)
        assert (blame.whose, blame.compared) == (Whose.UNKNOWN, False)
    death = Death("process", raised=own.evidence.raised)
    launcher = attempt(result=Diagnosis(Outcome.ERROR), evidence={"deaths": (death,), "exit_status": 1})
    assert judged(launcher, useless).whose is Whose.UNKNOWN


def test_legacy_keras_does_not_blame_a_keras_that_the_good_side_has_too():
    old = attempt(CURRENT | {"tensorflow": "2.21.0"})
    assert judged(attempt(), switches("legacy_keras"), trouble=SLOWER, old=old).post_to is Project.TENSORFLOW


@pytest.mark.parametrize(
    ("kind", "source", "whose"),
    [
        ("Lamb", "keras.optimizers.Lamb()", Whose.DELIBERATE),
        ("Adafactor", "from keras.optimizers import SGD, Adafactor", Whose.DELIBERATE),
        ("AdamW", "model.compile('adamw', 'mse')", Whose.DELIBERATE),
        ("Huber", "model.compile(optimizer='sgd', loss=Huber())", Whose.UNKNOWN),
    ],
)
def test_a_changed_default_of_any_optimizer_is_the_cause_of_another_update(kind, source, whose):
    change = structs.replace(CHANGED, settings=(ChangedSetting(kind, "epsilon", "1", "2", "w.py:9"),))
    explained = Explanation(Topic.RESULT, (Suspect(Culprit.UPDATE),))
    assert judged(attempt(), explained, trouble=change, old=attempt(KERAS_2), source=source).whose is whose


def test_a_failure_is_shown_with_its_numbers_and_any_other_trouble_as_it_is():
    failed = error("12345 rows are too many")
    assert "12345 rows" in as_shown(Failure(signatures(failed)[0], 3, 3), failed)
    assert as_shown(SLOWER, failed) == str(SLOWER)
