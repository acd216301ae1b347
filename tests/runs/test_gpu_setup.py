"""A GPU whose libraries are broken, or that is small, is never blamed on a workload. All are stand-ins."""

import sys
from pathlib import Path

import pytest

from support import gpus
from support.answers import only_case, problems_of
from tfrepro import catalog
from tfrepro.model import Change, ExitCode, Kind, Size, UsageError
from tfrepro.runner import probes

ON_GPU = gpus.PRELUDE + "import os, sys, time, tensorflow as tf\ntf.ones((1, 1))\n"
MISMATCH = "Loaded runtime CuDNN library: 9.1.0 but source was compiled with: 9.3.0."
NO_DNN = (
    f"print('E cuda_dnn.cc:522] {MISMATCH}', file=sys.stderr); raise OpError('No DNN in stream executor.')"
)
cuda = pytest.mark.parametrize("rig", ["cuda"], indirect=True)


def run(cli, rig, *options, **bodies):
    scripts = [cli.write(f"{name}.py", ON_GPU + body) for name, body in bodies.items()]
    done = cli.run(*scripts, "--device", rig.backend, *options)
    return done, [row["verdict"] or row["outcome"] for row in cli.rows()]


@cuda
@pytest.mark.parametrize(
    ("library", "fault"),
    [
        ("CONVOLUTION", NO_DNN),
        ("CONVOLUTION", "raise OpError('Failed to get convolution algorithm.')"),
        ("CONVOLUTION", "raise OpError('words that no signature knows')"),
        ("CONVOLUTION", "print('F a.cc:1] Check failed: handle != nullptr', file=sys.stderr); os.abort()"),
        ("XLA", "raise OpError('libdevice not found at ./libdevice.10.bc')"),
    ],
)
def test_a_broken_library_stops_only_the_cases_that_need_it(cli, doctor, rig, library, fault):
    cli.environ[f"FAKE_{library}"] = fault
    uses = {"CONVOLUTION": "tf.nn.conv2d()", "XLA": "tf.function(abs)(1)"}
    other = next(code for name, code in uses.items() if name != library)
    done, results = run(cli, rig, needs=uses[library], other=other)
    assert (done.returncode, results) == (3, ["not_run", "ok"])
    assert cli.records()[0].result.setup_failed
    broken_part = probes.PARTS[library.lower()]
    assert broken_part in " ".join(done.stderr.split())
    examined = doctor(device=rig.backend)
    assert examined.exit_code == ExitCode.COULD_NOT_RUN
    assert [note.subject for note in problems_of(examined)] == [f"{broken_part} on cuda:0"]


@cuda
def test_a_workloads_own_failure_stays_its_own_beside_a_broken_library(cli, rig):
    cli.environ["FAKE_CONVOLUTION"] = NO_DNN
    done, results = run(cli, rig, caught="try: tf.nn.conv2d()\nexcept tf.OpError: pass\n1 / 0")
    assert (done.returncode, results) == (1, ["error"])


@cuda
def test_a_broken_compiler_excuses_no_other_librarys_failure(cli, rig):
    cli.environ["FAKE_XLA"] = "raise OpError('libdevice not found at ./libdevice.10.bc')"
    warn = 'print("W a.cc:1] Can\'t find libdevice directory", file=sys.stderr)\n'
    errors = {"fault": "CUDA_ERROR_ILLEGAL_ADDRESS", "conv": "No algorithm worked!"}
    done, results = run(
        cli, rig, **{name: f"{warn}raise tf.OpError({text!r})" for name, text in errors.items()}
    )
    assert (done.returncode, results) == (1, ["error", "error"])


@cuda
def test_a_check_whose_new_side_sometimes_dies_of_its_setup_is_not_safe(cli, rig):
    flaky = f"""
if os.environ.get("NEW") and open("count", "a").write("x") and os.path.getsize("count") == 2:
    raise tf.OpError({MISMATCH!r})
"""
    script = cli.write("flaky.py", ON_GPU + flaky)
    sides = "--old", sys.executable, "--new-setenv", "NEW=1", "--device", "cuda"
    options = "--judge", "failures", "--max-repeat", 4, "--writable", ".", "--out", "out"
    done = cli("check", script, *sides, *options)
    assert "CUDA_CACHE_PATH" not in done.stdout
    case = only_case(cli.folder / "out")
    assert (done.returncode, case.change) == (ExitCode.COULD_NOT_RUN, Change.NOT_COMPARED)
    [lost] = [record for record in cli.records() if record.result.setup_failed]
    [reason] = case.reasons
    assert lost.result.summary in reason


@cuda
def test_where_the_probe_passes_only_a_sure_sign_blames_the_machine(cli, rig):
    missing = "raise ImportError('libcusolver.so.11: cannot open shared object file')"
    done, results = run(cli, rig, missing=missing, vague="raise tf.OpError('No algorithm worked!')")
    assert (done.returncode, results) == (1, ["not_run", "error"])
    assert (cli.rows()[0]["findings"], "libcusolver" in cli.rows()[0]["summary"]) == ("gpu_setup", True)


@cuda
def test_a_gpu_that_computes_wrongly_runs_nothing(cli, rig):
    cli.environ["FAKE_CONVOLUTION"] = "result = 0"
    done, results = run(cli, rig, fine="")
    assert (done.returncode, results) == (3, ["not_run"])
    assert "15552" in cli.rows()[0]["summary"]  # what it should have computed
    assert "convolution" in cli.rows()[0]["summary"]


@cuda
@pytest.mark.parametrize(("portable", "expected"), [("1", (3, ["not_run"])), ("", (1, ["hang"]))])
def test_a_driver_that_may_be_compiling_kernels_is_no_hang_unless_native_stacks_deny_it(
    cli, rig, portable, expected
):
    cli.environ["TFREPRO_PORTABLE"] = portable
    warning = "W gpu_device.cc:2431] TensorFlow was not built with CUDA kernel binaries compatible with 12.0."
    done, results = run(cli, rig, "--stall", 3, jit=f"print({warning!r}, file=sys.stderr)\nwhile True: pass")
    assert (done.returncode, results) == expected


@cuda
def test_the_versions_of_the_gpus_libraries_are_named_and_so_is_what_cannot_be_logged(cli, rig):
    for name, version in {"nvidia_cudnn_cu12": "9.29.0", "nvidia_cuda_runtime_cu12": "12.9.79"}.items():
        gpus.write(
            Path(rig.site, f"{name}-{version}.dist-info/METADATA"), f"Name: {name}\nVersion: {version}"
        )
    done, _ = run(cli, rig, "--setenv", "TF_FORCE_GPU_ALLOW_GROWTH=false", fine="")
    assert cli.records()[0].variables["TF_FORCE_GPU_ALLOW_GROWTH"] == "false"
    assert Kind.SLOW_AUTOTUNE in cli.records()[0].result.unmeasured
    assert Kind.SLOW_AUTOTUNE in done.stdout
    doctor = cli("doctor", "--env", sys.executable, "--device", "cuda").stdout
    for text in (
        doctor,
        *((cli.folder / "out" / name).read_text() for name in ("results.md", "report.html")),
    ):
        assert "CUDA 12.9.79, cuDNN 9.29.0" in " ".join(text.split())


NEEDS = """[tool.tfrepro.sizes]
reported = { batch = 8 }
[tool.tfrepro.needs]
reported = [{ memory = "%s" }, { memory = "%s", params = { batch = 2 } }]
"""


def run_sized(cli, needs, *options):
    repro = cli.repro("sized.py", "step(batch)", params="batch=1", tables=NEEDS % needs, top=ON_GPU)
    return cli.run(repro, "--device", "cuda", "--size", "reported", *options)


@cuda
@pytest.mark.parametrize(
    ("needs", "options", "batch", "reduced"),
    [
        (("16GiB", "4GiB"), (), 8, {}),
        (("32GiB", "8GiB"), (), 2, {"batch": 2}),
        (("32GiB", "8GiB"), ("--param", "batch=6"), 6, {}),
    ],
)
def test_a_small_card_gets_the_largest_size_that_fits(cli, rig, needs, options, batch, reduced):
    done = run_sized(cli, needs, *options)
    assert done.returncode == ExitCode.OK
    workloads = [record.case.workload for record in cli.records() if record.ok]
    assert [(workload.params["batch"], workload.reduced) for workload in workloads] == [(batch, reduced)] * 2
    assert ("smaller" in done.stdout) == bool(reduced)
    assert ("batch=2" in done.stdout) == bool(reduced)


@cuda
def test_a_card_that_no_size_fits_runs_nothing(cli, rig):
    done = run_sized(cli, ("80GiB", "20GiB"))
    assert done.returncode == ExitCode.COULD_NOT_RUN
    assert [record.skipped for record in cli.records()] == [True, True]
    for mib in ("20,480", "16,384"):  # needed, and there
        assert mib in done.stdout


def test_the_largest_need_must_be_that_of_the_size_itself(cli):
    path = cli.folder / cli.repro("sized.py", "step()", params="batch=1", tables=NEEDS % ("1GiB", "2GiB"))
    with pytest.raises(UsageError, match=r"needs.*itself"):
        catalog.read_script(path)


@pytest.mark.parametrize(("gpu_mib", "batch"), [(40960, 4), (15360, 1), (None, 4)])
def test_center_pillar_is_the_reporters_on_an_a100_and_smaller_on_a_t4(gpu_mib, batch):
    choices = catalog.Choices(size=Size.REPORTED, gpu_mib=gpu_mib)
    entries = catalog.resolve(catalog.find(["center_pillar"]), choices)
    assert [(e.workload.params["batch"], e.workload.control) for e in entries][:2] == [
        (batch, False),
        (batch, True),
    ]
