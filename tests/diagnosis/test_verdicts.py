"""Evidence in, verdict out, with no process."""

from dataclasses import replace

import pytest

from support.attempts import CPU, case_of
from tfrepro.diagnosis import diagnose, signatures
from tfrepro.model import (
    Activity,
    Backend,
    Build,
    Device,
    Evidence,
    Finding,
    GpuUse,
    Kind,
    Outcome,
    Phase,
    Raised,
    Record,
    Step,
    Stop,
    Symptom,
    Timeline,
)

ROCM = Device(Backend.ROCM, 0, bus_id="0000:83:00.0")
CUDA = Device(Backend.CUDA, 0, bus_id="00000000:3B:00.0")
HANG = Symptom("", (Outcome.HANG,), (Phase.STEP,), backends=(Backend.ROCM,))
CYCLE = Symptom("", findings=(Kind.GRAPPLER_FAILURE,), match="cycle")
STORM = Symptom("", findings=(Kind.RECOMPILE,))
OP_ERROR = ("tensorflow.python.framework.errors_impl.OpError",)
JAX_ERROR = ("jax.errors.JaxRuntimeError",)
JAX_OOM = "RESOURCE_EXHAUSTED: Out of memory allocating 70368744177664 bytes."  # JAX on a CPU
OOM_TEXT = "OOM when allocating tensor with shape[4,2] and type float on /device:GPU:0 by allocator GPU_0_bfc"

HEALTHY = Evidence(9, Phase.EXIT, exit_status=0, started=True, returned=True, steps=2, build=Build("2.22.0"))
HUNG = replace(HEALTHY, phase=Phase.STEP, stop=Stop.STALL, activity=Activity.BUSY, returned=False)
ON_ROCM = {"build": Build("2.19.1", rocm=True), "gpu": GpuUse(1, 4096, ("0000:83:00.0",))}


def judge(case, evidence, system="Linux"):
    return diagnose(case, evidence, Timeline((Step(1, 1, 1), Step(2, 2, 1, examples=4))), system)


def logged(line):
    return replace(HEALTHY, log_findings=(Finding(Kind.GRAPPLER_FAILURE, line),))


def raising(*args, **fields):
    return replace(HEALTHY, exit_status=1, returned=False, phase=Phase.STEP, raised=Raised(*args, **fields))


@pytest.mark.parametrize(
    ("symptom", "device", "evidence", "verdict"),
    [
        (HANG, ROCM, replace(HUNG, **ON_ROCM), "reproduced"),
        (HANG, ROCM, replace(HEALTHY, **ON_ROCM), "not_reproduced"),
        (HANG, ROCM, replace(HUNG, phase=Phase.IMPORT, **ON_ROCM), "other_failure"),
        (HANG, ROCM, replace(HUNG, stop=Stop.DEADLINE, **ON_ROCM), "other_failure"),
        (HANG, ROCM, replace(HUNG, build=ON_ROCM["build"]), "other_failure"),  # nothing shows the GPU
        (HANG, CPU, HEALTHY, "not_applicable"),
        (HANG, CPU, HUNG, "other_failure"),
        (CYCLE, CPU, logged("layout failed: cycle"), "reproduced"),
        (CYCLE, CPU, logged("layout failed: something else"), "not_reproduced"),
        (CYCLE, CPU, replace(logged("cycle"), exit_status=1), "other_failure"),
        (CYCLE, CPU, replace(HEALTHY, log_lost=True), "not_run"),
        (CYCLE, CPU, replace(HEALTHY, steps=0), "other_failure"),
        (CYCLE, CPU, replace(HEALTHY, returned=False), "other_failure"),
        (STORM, CPU, HEALTHY, "not_run"),  # two steps cannot show it
    ],
)
def test_verdicts(symptom, device, evidence, verdict):
    assert judge(case_of(symptom, device), evidence).verdict == verdict


def test_a_report_for_another_system_names_it():
    case = case_of(replace(HANG, systems=("Windows",)), ROCM)
    result = judge(case, replace(HEALTHY, **ON_ROCM))
    assert result.verdict == "not_applicable"
    assert "ROCm on Windows" in result.verdict_reason
    assert judge(case, replace(HEALTHY, **ON_ROCM), "Windows").verdict == "not_reproduced"


@pytest.mark.parametrize(
    ("cuda_build", "gpu", "reason"),
    [
        (False, GpuUse(1, 4096), "cuda build"),
        (True, GpuUse(0), "CPU"),
        (True, GpuUse(), "nothing shows"),
        (True, GpuUse(1, 0, process_mib=300), "nothing shows"),
        (True, GpuUse(rise_mib=900), "nothing shows"),
        (True, GpuUse(1, 4096, ("0000:3c:00.0",)), "0000:3c:00.0"),
        (True, GpuUse(1, 4096, ("0000:3b:00.0",), limit_mib=16000), "cap"),
    ],
)
def test_a_gpu_result_needs_proof(cuda_build, gpu, reason):
    evidence = replace(HEALTHY, build=Build("2.22.0", cuda=cuda_build), gpu=gpu)
    result = judge(case_of(device=CUDA, memory_bytes=2 << 30), evidence)
    assert (result.outcome, result.verdict, result.metrics.examples_per_s) == ("skipped", "not_run", None)
    assert reason in result.summary


def test_a_cpu_result_must_not_come_from_a_gpu():
    assert judge(case_of(), replace(HEALTHY, gpu=GpuUse(1))).verdict == "not_run"


@pytest.mark.parametrize(
    ("evidence", "outcome", "source"),
    [
        (raising("ResourceExhaustedError", OOM_TEXT, OP_ERROR), "oom", "allocator"),
        (raising("RuntimeError", "failed", OP_ERROR, cause=OOM_TEXT), "oom", "allocator"),
        (raising("JaxRuntimeError", JAX_OOM, JAX_ERROR), "oom", "allocator"),
        (raising("JaxRuntimeError", "INTERNAL: no kernel", JAX_ERROR), "error", None),
        (raising("ResourceExhaustedError", "data.tfrecord; Too many open files", OP_ERROR), "error", None),
        (
            replace(raising("KeyError", "x"), log_findings=(Finding(Kind.OOM_DEVICE, OOM_TEXT),)),
            "error",
            None,
        ),
        (replace(HEALTHY, log_findings=(Finding(Kind.OOM_DEVICE, OOM_TEXT),)), "ok", None),
        (replace(HEALTHY, signal=9, kernel_oom=True), "oom", "kernel"),
        (replace(HEALTHY, signal=11, kernel_oom=True), "crash", None),
    ],
)
def test_the_log_alone_never_makes_an_oom(evidence, outcome, source):
    result = judge(case_of(), evidence)
    assert (result.outcome, result.oom_source) == (outcome, source)


@pytest.mark.parametrize(
    ("packages", "missing", "outcome"),
    [
        ({"tensorflow-rocm": "2.19.1"}, "keras_cv", "skipped"),
        ({"tensorflow": "2.22.0", "keras-cv": "0.9.0"}, "keras_cv", "error"),
        ({"tensorflow": "2.22.0", "keras-cv": "0.9.0"}, "typo", "error"),
        ({"tensorflow": "2.22.0"}, None, "error"),
    ],
)
def test_only_an_absent_declared_library_skips(packages, missing, outcome):
    case = case_of(STORM, packages=packages, dependencies=("tensorflow", "keras-cv>=0.8"))
    assert judge(case, raising("ModuleNotFoundError", "", missing_module=missing)).outcome == outcome


def test_a_signature_ignores_numbers_and_paths_but_not_words():
    def signature(message):
        evidence = raising("ValueError", message)
        return signatures(Record("", case_of(), 1, None, None, None, judge(case_of(), evidence), evidence))

    assert signature("bad shape (3, 4) in /a/x.py") == signature("bad shape (8, 16) in /b/c/x.py")
    assert signature("bad shape (3, 4)") != signature("bad dtype (3, 4)")


@pytest.mark.parametrize(
    "ending",
    [
        lambda words: replace(
            HEALTHY, signal=6, log_tail=f"F0000 00:00:1.5 12 a.cc:45] Check failed: {words}\n"
        ),
        lambda words: replace(HEALTHY, exit_status=1, exit_reason=words),
        lambda words: raising("AssertionError", "", statement=f"assert {words}"),
    ],
)
def test_failures_with_no_message_of_their_own_are_told_apart(ending):
    def signature(words):
        evidence = ending(words)
        return signatures(Record("", case_of(), 1, None, None, None, judge(case_of(), evidence), evidence))

    assert signature("dims == 2") == signature("dims == 3") != signature("status == OK")
