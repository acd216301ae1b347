"""Made-up searches, with each way in which one can end."""

from example_runs import attempt, case
from msgspec import structs

from tfrepro.model import (
    Arises,
    Aspect,
    Bisection,
    Boundary,
    ChangedResult,
    Clear,
    Cost,
    Culprit,
    Diagnosis,
    Explanation,
    Extent,
    Failure,
    GoodSide,
    LeftOut,
    Measure,
    Newest,
    OtherTrouble,
    Outcome,
    PackageChange,
    Place,
    Raiser,
    Ratio,
    Reduced,
    Search,
    Shift,
    Shows,
    Signature,
    Smallest,
    Status,
    Suspect,
    Switch,
    Topic,
    Unknown,
    Unmet,
    Workaround,
    Workarounds,
    WrongValue,
)

START = case("train", params={"batch": 64, "layers": 8}, memory_bytes=2 << 30)
FAILED = attempt(START, Diagnosis(Outcome.ERROR, "ValueError: shapes differ"))
WELL = attempt(START, Diagnosis(Outcome.OK))

FAILURE = Failure(Signature("error", "ValueError", "shapes differ"), 3, 3)
INTERMITTENT = structs.replace(FAILURE, shown=2, attempts=6)
OOM = Failure(Signature("oom", "allocator"), 3, 3)
COST = Cost(Ratio(Measure.STEP, Shift.SLOWER, 0.05, 0.2, 3.8, 4.2, (5, 5)), 0.1, "2.18.0")
CHANGED_RESULT = ChangedResult(
    "predict",
    "predict()",
    "train.py:9",
    "",
    Aspect.VALUES,
    old=(Extent(7, 7),),
    new=(Extent(-7, -7),),
    reference="2.18.0",
)

SHOWS = Shows("in 3 of 3", (FAILED,) * 3)
CLEAR = Clear("in 0 of 3", (WELL,) * 3)
OTHER = OtherTrouble("crash (SIGSEGV)", (FAILED,))
UNKNOWN = Unknown("in 0 of 1, too few at its rate", (WELL,))

FIT = Place("train.py", 12, "model.fit(x, y)")
CONV = Place("model.py", 4, "x = Conv2D(64, 3)(x)")
KERAS = PackageChange("keras", "3.6.0", "3.9.0")
ONEDNN_OFF = Switch("onednn_off", variables={"TF_ENABLE_ONEDNN_OPTS": "0"})
EAGER = Switch("eager", setup=("tf.config.run_functions_eagerly(True)",))
RESHAPE = Switch("reshape", "use a reshape in the loss", params={"loss": "reshape"})


def search(conclusion, trouble=FAILURE, trials=None, **more):
    return Search(START, trouble, conclusion, trials or {}, old="2.18.0", **more)


def step_time(estimate, shift):
    return Ratio(Measure.STEP, shift, 1.0, estimate, estimate * 0.9, estimate * 1.1, (3, 3))


OUT_OF_TIME = search(None, doubt="the budget ran out", out_of_time=True)

BISECT = {
    "first bad": search(
        Bisection("tensorflow", False, "2.9.3", ("2.10.0",), also_changed=(KERAS,)),
        trials={"2.19.1": SHOWS, "2.9.3": CLEAR, "2.10.0": SHOWS},
    ),
    "first fixed": search(
        Bisection(
            "tensorflow", True, "2.18.0", ("2.19.0",), companions=(KERAS,), notes=("NumPy is below 2",)
        ),
        INTERMITTENT,
        {"2.18.0": SHOWS, "2.19.0": CLEAR},
    ),
    "skipped releases": search(
        Bisection("keras", False, "3.6.0", ("3.7.0", "3.8.0", "3.9.0")),
        CHANGED_RESULT,
        {"3.6.0": CLEAR, "3.7.0": OTHER, "3.8.0": UNKNOWN, "3.9.0": SHOWS},
    ),
    "nothing wrong": search(None, None, doubt="nothing is wrong with it"),
}

SHRINK = {
    "parameters": search(
        Smallest({"batch": 2, "layers": 8}, True, ({"batch": 1, "layers": 8},)),
        COST,
        {"batch=2": Shows(f"{COST.ratio} in 3 attempts", (WELL,) * 3, COST.ratio)},
    ),
    "nothing smaller": search(Smallest({"batch": 64, "layers": 8})),
    "source": search(
        Reduced({"smallest.py": "import parts\nparts.load()\n", "parts.py": ""}, 2, 140, (), 37)
    ),
    "source with caveats": search(
        Reduced({"smallest.py": ""}, 90, 90, (), 1, (), True, ("data.csv",), True, 2)
    ),
    "boundary of memory": search(Boundary("batch", 48, 47), OOM, {"batch=47": CLEAR, "batch=48": SHOWS}),
    "boundary with a gap": search(Boundary("batch", 9, 4, (5, 8))),
    "no boundary": search(Boundary("batch", 1, None)),
    "unsettled boundary": search(Boundary("batch", 4, None, (3,))),
}

LEGACY = Switch("legacy_keras", variables={"TF_USE_LEGACY_KERAS": "1"}, tf_keras=True)
RULED_OUT = (
    *(LeftOut(name, Unmet.NO_OP) for name in ("xla_off", "onednn_off", "grappler_off")),
    LeftOut("eager", Unmet.NO_FUNCTION),
)

WORKAROUNDS = {
    "several": search(
        Workarounds(
            (
                Workaround(
                    ONEDNN_OFF, Measure.STEP, 0.06, step_time(0.3, Shift.FASTER), step_time(1.0, Shift.SAME)
                ),
                Workaround(EAGER, Measure.SCRIPT, 12.0, remaining=(Signature("retracing"),)),
                Workaround(
                    RESHAPE,
                    Measure.SCRIPT,
                    14.0,
                    step_time(0.5, Shift.FASTER),
                    still_changed=(CHANGED_RESULT,),
                ),
            ),
            6,
            not_tried=("bfc_allocator",),
            left=9,
        ),
        COST,
        {
            "onednn_off": CLEAR,
            "eager": CLEAR,
            "reshape": CLEAR,
            "xla_off": SHOWS,
            "grappler_off": SHOWS,
            "onednn_on": OTHER,
        },
    ),
    "partial": search(
        Workarounds((Workaround(RESHAPE, Measure.STEP, 0.09, None, step_time(1.8, Shift.SLOWER)),), 1),
        COST,
        {"reshape": CLEAR},
    ),
    "none": search(Workarounds((), 2), trials={"eager": SHOWS, "xla_off": SHOWS}),
    "unknown": search(Workarounds((), 2, unknown=1), trials={"eager": SHOWS, "xla_off": UNKNOWN}),
    "none is known": search(Workarounds((), 0)),
    "none applies": search(Workarounds((), 0, left_out=RULED_OUT, raiser=Raiser.PYTHON)),
    "legacy keras": search(
        Workarounds((Workaround(LEGACY, seconds=0.02, install=("tf-keras==2.19.0",)),), 1),
        trials={"legacy_keras": CLEAR},
    ),
    "not installed": search(
        Workarounds((), 0, left_out=(LeftOut("legacy_keras", Unmet.NOT_INSTALLED, ".venv has no tf-keras"),))
    ),
    "unconfirmed": search(
        Workarounds(
            (),
            2,
            unknown=2,
            left=7,
            unconfirmed=(Workaround(EAGER), Workaround(ONEDNN_OFF)),
            good_side=GoodSide("2.18.0", {"TensorFlow": "2.18.0"}),
            out_of_time=True,
        ),
        trials=dict.fromkeys(("eager", "onednn_off"), Unknown("only screened: ok in 1 attempt")),
    ),
}

NEWEST = {
    "gone": search(Newest("2.21.0", Status.CLEAR), trials={"2.21.0": CLEAR}),
    "still there": search(Newest("2.21.0", Status.SHOWS), trials={"2.21.0": SHOWS}),
    "in use": search(Newest("2.19.1", Status.SHOWS, in_use=True)),
    "fails otherwise": search(Newest("2.21.0", Status.OTHER), trials={"2.21.0": OTHER}),
}


def explained(trouble, topic, *suspects, **more):
    return search(Explanation(topic, suspects, **more), trouble)


def wrong_value(wrong, *suspects):
    trouble = Failure(Signature("nan_loss"), 3, 3) if wrong.is_mathematical else CHANGED_RESULT
    return explained(trouble, Topic.VALUE, *suspects, wrong_value=wrong, compared=12)


EXPLAIN = {
    "time": explained(
        COST,
        Topic.TIME,
        Suspect(Culprit.OP, "Conv2D", "conv", CONV, "_MklConv2D of 8x32x32x3", 0.01, 0.07, share=0.4),
        Suspect(Culprit.OP, "Conv2D", "conv_1", old=0.01, new=0.04, share=0.2),
        Suspect(Culprit.INPUT, "Map", old=0.001, new=0.046, share=0.3),
        Suspect(Culprit.PYTHON, old=0.01, new=0.025, share=0.1),
        compared=5,
    ),
    "memory": explained(
        OOM,
        Topic.MEMORY,
        Suspect(Culprit.OP, "Conv2D", place=CONV, new=512.0),
        Suspect(Culprit.TENSORS, "Relu", place=FIT, new=1400.0, count=14, share=0.7),
        Suspect(Culprit.BLOCKS, new=1400.0, count=14),
    ),
    "leak": explained(
        Failure(Signature("memory_growth"), 3, 3),
        Topic.LEAK,
        Suspect(Culprit.ARRAYS, place=FIT, old=8.0, new=80.0, count=90, share=0.95),
        compared=30,
    ),
    "native leak": explained(
        Failure(Signature("memory_growth"), 3, 3),
        Topic.LEAK,
        Suspect(Culprit.NATIVE, new=90.0, share=0.9),
        Suspect(Culprit.TENSORS, "Cast", count=40),
    ),
    "layer": explained(
        CHANGED_RESULT,
        Topic.RESULT,
        Suspect(Culprit.LAYER, layer="conv", place=CONV, new=0.25),
        place=FIT,
        compared=2,
    ),
    "training": explained(CHANGED_RESULT, Topic.RESULT, Suspect(Culprit.TRAINING), place=FIT),
    "NaN in a gradient": wrong_value(
        WrongValue(Arises.UNDEFINED, "inf", given=("0",), step=26, function="distance", gradient=True),
        Suspect(Culprit.OP, "Sqrt", "pair", CONV, gradient=True),
        Suspect(Culprit.OP, "Square", "pair", CONV, gradient=True),
    ),
    "masked NaN": wrong_value(
        WrongValue(Arises.UNDEFINED, "NaN", given=("-1",), masked=True),
        Suspect(Culprit.OP, "Log", place=CONV),
    ),
    "overflow": wrong_value(
        WrongValue(Arises.OVERFLOW, "inf", given=("3e+19",), dtype="float32", step=46, losses=(12.5, 4e35)),
        Suspect(Culprit.OP, "Square", place=FIT),
    ),
    "NaN in the data": wrong_value(
        WrongValue(Arises.DATA, "NaN", step=10, in_keras=True, source="batch"),
        Suspect(Culprit.OP, "Conv2D", "conv", CONV),
    ),
    "op under XLA": wrong_value(
        WrongValue(Arises.COMPILED, "46.4", "NaN", function="peaks", xla=True),
        Suspect(Culprit.OP, "UnsortedSegmentMax", place=CONV),
    ),
    "op on the old side": wrong_value(
        WrongValue(Arises.COMPILED, "-115", "-inf", on_old_side=True), Suspect(Culprit.OP, "Log", place=CONV)
    ),
    "op on each side": wrong_value(
        WrongValue(Arises.SIDES, "9880", "5000"), Suspect(Culprit.OP, "BatchMatMulV2", place=CONV)
    ),
    "other ops": wrong_value(
        WrongValue(Arises.REWRITTEN, "1.7e-17", "0", gradient=True),
        Suspect(Culprit.OP, "Tanh", place=CONV, gradient=True),
    ),
    "retracing": explained(
        Failure(Signature("retracing"), 3, 3),
        Topic.RETRACING,
        Suspect(Culprit.ARGUMENT, "x", place=FIT, detail="shape (1,), (2,), (3,)"),
        subject="step",
    ),
    "recompiling": explained(
        Failure(Signature("recompile"), 3, 3),
        Topic.RECOMPILING,
        Suspect(Culprit.CONSTANT, "Range"),
        subject="step",
    ),
    "failure": explained(
        FAILURE, Topic.FAILURE, Suspect(Culprit.LINE, place=FIT), Suspect(Culprit.FRAME, "assert_compatible")
    ),
    "first step": explained(
        COST,
        Topic.TIME,
        Suspect(Culprit.TRACING, layer="conv", place=CONV, old=0.5, new=18.5, share=1.0),
        first_step=True,
    ),
    "growing graph": explained(
        Failure(Signature("memory_growth"), 3, 3),
        Topic.LEAK,
        Suspect(Culprit.GRAPH_GROWTH, "tf.assign", place=FIT, count=100),
        Suspect(Culprit.NATIVE, new=90.0, share=0.9),
    ),
    "no queue runner": explained(
        FAILURE,
        Topic.FAILURE,
        Suspect(Culprit.QUEUE, "batch/fifo_queue", place=CONV),
        Suspect(Culprit.QUEUE_RUNNER, "batch/fifo_queue", place=CONV),
        Suspect(Culprit.LINE, place=FIT),
    ),
    "empty queue": explained(
        FAILURE,
        Topic.FAILURE,
        Suspect(Culprit.QUEUE, "jobs", detail="empty"),
        Suspect(Culprit.LINE, place=FIT),
    ),
    "dead worker": explained(
        FAILURE,
        Topic.FAILURE,
        Suspect(Culprit.WORKER, "a child process", place=FIT, detail="KeyError: 'label'"),
        Suspect(Culprit.LINE, place=FIT),
    ),
    "dead feeder": explained(
        FAILURE,
        Topic.FAILURE,
        Suspect(Culprit.LINE, place=FIT),
        Suspect(Culprit.WORKER, "the thread feed", place=CONV, detail="KeyError: 'label'"),
    ),
    "nowhere": explained(CHANGED_RESULT, Topic.RESULT, doubt="no Keras model makes it", place=FIT),
}
