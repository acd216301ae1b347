"""Whole runs on stand-in GPUs of both vendors, with a stand-in TensorFlow. No figure here is a GPU's."""

import sys

import pytest

from support import gpus
from support.answers import notes_by_subject, problems_of
from tfrepro import store
from tfrepro.cli import main
from tfrepro.model import ExitCode
from tfrepro.supervisor.process import LinuxProcess

ON_GPU = gpus.PRELUDE + "import os, time, tensorflow as tf\ntf.ones((1, 1))\n"


def test_every_device_found_gets_a_column_and_the_missing_one_a_line(cli, rig):
    script = cli.write("work.py", ON_GPU + "gpu and gpu.throttle()\ntime.sleep(1)")
    done = cli("run", script, "--env", sys.executable, "--out", "out")
    rows = [(row["device"], row["outcome"], row["peak_device_mib"]) for row in cli.rows()]
    assert (done.returncode, rows) == (0, [("cpu", "ok", ""), (f"{rig.backend}:0", "ok", "64.0")])
    missing = "rocm" if rig.backend == "cuda" else "cuda"
    assert list(store.load(cli.folder / "out").manifest.absent) == [missing]
    assert f"{missing}:" in done.stdout
    assert cli.records()[1].evidence.gpu.throttling
    assert "throttled" in done.stdout


@pytest.mark.parametrize(("variable", "cause"), [("FAKE_BLIND", "CPU"), ("FAKE_BUILD", "build")])
def test_an_unusable_gpu_exits_3_before_the_workload_runs(cli, rig, variable, cause):
    cli.environ[variable] = "cpu"
    done = cli.run(cli.write("work.py", "open('ran', 'w')"), "--device", rig.backend, "--repeat", 2)
    assert done.returncode == 3
    assert cause in done.stderr
    assert [row["verdict"] for row in cli.rows()] == ["not_run"] * 2
    assert not (cli.folder / "ran").exists()


def test_a_script_that_avoids_the_gpu_is_no_gpu_result(cli, rig):
    hides = "import os\nos.environ['FAKE_BLIND'] = '1'\n" + ON_GPU + "time.sleep(100)"
    done = cli.run(cli.write("hides.py", hides), cli.write("idle.py", "print(1)"), "--device", rig.backend)
    assert (done.returncode, [row["verdict"] for row in cli.rows()]) == (3, ["not_run"] * 2)


def test_gpu_work_makes_a_silent_tree_busy_and_a_clean_kill_costs_nothing(cli, rig):
    busy = cli.write("busy.py", ON_GPU + "gpu.busy(100)\ntime.sleep(100)")
    cli.run(busy, cli.write("next.py", ON_GPU), "--device", rig.backend, "--stall", 3)
    assert [(row["outcome"], row["activity"]) for row in cli.rows()] == [("hang", "busy"), ("ok", "")]


def test_a_fault_quarantines_the_gpu_and_resume_tries_its_cases_again(cli, rig):
    faulty = cli.write("faulty.py", ON_GPU + "gpu.fault()\nos.abort()")
    done = cli.run(faulty, cli.write("next.py", ON_GPU), "--device", rig.backend)
    first, second = cli.rows()
    assert (done.returncode, first["outcome"], first["findings"]) == (1, "crash", "gpu_fault")
    assert second["verdict"] == "not_run"
    assert "quarantined" in second["summary"]
    assert "faulty" in second["summary"]
    cli("run", "--out", "out", "--resume")
    assert [row["outcome"] for row in cli.rows()] == ["crash", "ok"]


def test_two_gpus_run_side_by_side_each_pinned_whatever_the_script_asks(cli, rig):
    second = rig.add()
    meet = (
        "import os\nos.environ.update(CUDA_VISIBLE_DEVICES='0', ROCR_VISIBLE_DEVICES='0')\n"
        + ON_GPU
        + "open(gpus.current().uuid, 'w')\n"
        + "while sum(name.startswith('GPU-') for name in os.listdir()) < 2: time.sleep(0.1)"
    )
    done = cli.run(
        cli.write("meet.py", meet), "--device", rig.backend, "--repeat", 2, "--timeout", 30, "--writable", "."
    )
    assert done.returncode == 0
    assert {path.name for path in cli.folder.glob("GPU-*")} == {rig.gpu.uuid, second.uuid}
    assert {row["device"] for row in cli.rows()} == {f"{rig.backend}:0", f"{rig.backend}:1"}


def test_held_memory_moves_the_remaining_cases_to_the_healthy_gpu(cli, rig):
    rig.add()
    leaks = cli.write("leaks.py", ON_GPU + "gpu.hold(4000, leak=True)\nos.abort()")
    done = cli.run(leaks, cli.write("next.py", ON_GPU), "--device", rig.backend, "--jobs", 1)
    assert "quarantined" in done.stderr
    assert [(row["device"][-1], row["outcome"]) for row in cli.rows()] == [("0", "crash"), ("1", "ok")]


def test_a_stuck_driver_does_not_freeze_the_harness(cli, rig):
    cli.environ["TFREPRO_DRIVER_TIMEOUT"] = "8"
    stuck = cli.write("stuck.py", ON_GPU + "gpu.hang()\ntime.sleep(100)")
    cli.run(stuck, cli.write("next.py", ON_GPU), "--device", rig.backend, "--stall", 4)
    first, second = cli.rows()
    assert (first["outcome"], second["verdict"]) == ("hang", "not_run")
    assert "driver" in second["summary"]
    assert "answer" in second["summary"]


def test_caches_are_cold_unless_asked_for(cli, rig):
    name = "CUDA_CACHE_PATH" if rig.backend == "cuda" else "MIOPEN_USER_DB_PATH"
    script = cli.write("work.py", ON_GPU)
    cli.run(script, "--device", rig.backend, "--repeat", 2)
    assert len({record.variables[name] for record in cli.records()}) == 2
    cli.run(script, "--device", rig.backend, "--warm-caches", out="warm")
    assert name not in cli.records("warm")[0].variables


def test_doctor_tries_the_gpu_and_says_what_to_do(cli, doctor, rig):
    result = doctor()
    notes = notes_by_subject(result)
    assert result.exit_code == ExitCode.OK
    assert (notes[f"tensorflow on {rig.backend}:0"].status, notes["stacks"].status) == ("ok", "ok")
    cli.environ["FAKE_BUILD"] = "cpu"
    done = cli("doctor", "--env", sys.executable, "--device", rig.backend)
    assert done.returncode == 3
    assert ("tensorflow[and-cuda]" if rig.backend == "cuda" else "tensorflow-rocm") in done.stdout


@pytest.mark.parametrize("rig", ["cuda"], indirect=True)
def test_doctor_names_one_dead_gpu_beside_a_healthy_one(doctor, rig):
    rig.add().set(lost=1)
    result = doctor()
    [problem] = problems_of(result)
    assert (result.exit_code, problem.subject) == (ExitCode.COULD_NOT_RUN, "cuda:1")
    assert "lost" in problem.text
    assert notes_by_subject(result)["tensorflow on cuda:0"].status == "ok"


def test_a_process_that_survives_sigkill_quarantines_its_gpu(cli, rig, monkeypatch):
    """Only a driver can make a process unkillable, so the keeper's report of one is added here."""
    end = LinuxProcess.end

    def end_with_a_survivor(process):
        end(process)
        process.facts["survivors"] = [4321] * (cli.folder / "stuck").exists()

    monkeypatch.setattr(LinuxProcess, "end", end_with_a_survivor)
    monkeypatch.chdir(cli.folder)
    for name in gpus.INHERITED:
        monkeypatch.delenv(name, raising=False)
    for name, value in cli.environ.items():
        monkeypatch.setenv(name, str(value))
    scripts = cli.write("sticks.py", ON_GPU + "open('stuck', 'w')"), cli.write("next.py", ON_GPU)
    assert main(["run", *scripts, "--env", sys.executable, "--device", rig.backend, "--out", "out"]) == 3
    first, second = cli.records()
    assert (first.result.outcome, first.evidence.survivors) == ("ok", (4321,))
    assert (second.result.verdict, second.evidence) == ("not_run", None)
    for fact in ("quarantined", "sticks", "4321"):
        assert fact in second.result.summary
