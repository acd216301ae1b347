"""What is asked of Slurm and how long it is waited for, with no cluster."""

import importlib.util
import os
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from tfrepro import cli as command
from tfrepro import runner, store
from tfrepro.model import RunOptions
from tfrepro.runner.slurm import dispatch, node, submit
from tfrepro.runner.slurm.dispatch import Submission
from tfrepro.runner.slurm.queue import QueueEntry
from tfrepro.runner.slurm.ticket import VARIABLES, Ticket


def job(**options):
    chosen = RunOptions(("conv_lstm",), env=(sys.executable,), executor="slurm", **options)
    selection = runner.select(chosen, Path.cwd())
    with tempfile.TemporaryDirectory() as folder, store.Store(Path(folder)) as opened:
        return runner.OpenRun(opened, selection, runner.Listener()).job(*selection.cases()[0])


def status(state):
    return QueueEntry("7", state, "node1", "None")


def stand_in_for_slurm(folder, monkeypatch, sbatch):
    pytest.importorskip("submitit")
    for name, lines in {"sbatch": sbatch, "squeue": "", "scancel": "", "srun": ""}.items():
        (folder / name).write_text(f"#!/bin/sh\n{lines}\n")
        (folder / name).chmod(0o755)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PATH", str(folder))


@pytest.fixture
def submission(tmp_path):
    return Submission(Ticket(tmp_path), job(timeout=60))


def test_a_gpu_job_has_time_for_its_probes_and_the_users_request_replaces_ours():
    on_gpu = job(device=("cuda",))
    assert submit.resources(job(device=("rocm",)), {})["time"] == 52  # MIOpen's first search
    assert submit.resources(on_gpu, {}) == {"time": 22, "cpus-per-task": 2, "mem": "6144M", "gres": "gpu:1"}
    given = submit.chosen(RunOptions(sbatch=("gpus=a100:1", "--mem-per-cpu=1G", "exclusive", "time=1:00:00")))
    assert submit.resources(on_gpu, given) == {"cpus-per-task": 2, **given}
    assert given["exclusive"] is True


@pytest.mark.parametrize(
    ("state", "patience", "ending"),
    [
        (None, 2, "vanished from the queue"),
        ("RUNNING", 650, "was still running on node1"),
        ("COMPLETING", 290, "was still completing on node1"),
        ("SIGNALING", 650, "was still signaling on node1"),
        ("STAGE_OUT", 290, "was still stage_out on node1"),
        ("COMPLETED", 80, "ended on node1 and left no log"),  # its files may be slow to show
    ],
)
def test_no_job_is_waited_for_without_end(submission, state, patience, ending):
    assert submission.ending(status("PENDING"), 0) is None
    assert submission.ending(status("PENDING"), 10**6) is None
    assert submission.ending(state and status(state), 10**6) is None
    assert submission.ending(state and status(state), 10**6 + patience) is None
    assert submission.ending(state and status(state), 10**6 + patience + 20).startswith(ending)


@pytest.mark.parametrize(
    ("reason", "for_good"),
    [
        *((reason, True) for reason in ("QOSMinGRES", "QOSMaxMemoryPerJob", "AssocMaxCpuPerJobLimit")),
        *((reason, True) for reason in ("launch failed requeued held", "launch_failed_requeued_held")),
        ("JobHoldMaxRequeue", True),
        *((reason, False) for reason in ("QOSMaxJobsPerUserLimit", "AssocGrpGRES", "PartitionDown")),
    ],
)
def test_only_a_limit_that_the_job_itself_breaks_ends_the_wait(submission, reason, for_good):
    assert bool(submission.ending(QueueEntry("7", "PENDING", "", reason), 0)) is for_good


@pytest.mark.parametrize("state", ["REQUEUE_HOLD", "SPECIAL_EXIT", "RESV_DEL_HOLD", "REVOKED"])
def test_a_job_that_slurm_holds_or_gave_away_is_not_waited_for(submission, state):
    assert submission.ending(status(state), 0)


def test_a_job_too_large_for_its_partition_is_given_up_on_once_the_scheduler_has_seen_it(submission):
    too_large = QueueEntry("7", "PENDING", "", "PartitionConfig", "main")
    assert submission.ending(too_large, 0) is None
    assert submission.ending(too_large, 100).startswith("cannot start (PartitionConfig)")


def test_an_sbatch_that_never_gets_an_answer_is_given_up_on(tmp_path, monkeypatch, capsys):
    silence = "echo 'sbatch: error: Unable to contact slurm controller (connect failure)' >&2; exit 1"
    stand_in_for_slurm(tmp_path, monkeypatch, silence)
    monkeypatch.setattr(dispatch, "SILENCE_S", 0)
    assert command.main(["run", "conv_lstm", "--executor=slurm", "--env", sys.executable, "--out=out"]) == 3
    assert "Slurm has not answered for 0 s: Unable to contact" in capsys.readouterr().err
    assert (store.load(tmp_path / "out").records, Ticket.left_in(tmp_path / "out")) == ((), [])


def test_a_jobs_own_variables_go_to_sbatch_and_not_to_the_disk(tmp_path, monkeypatch):
    chosen = replace(job(), directory="work", inherited={"HF_TOKEN": "hunter2", "SBATCH_TIMELIMIT": "1"})
    stand_in_for_slurm(tmp_path, monkeypatch, f"{shutil.which('env')} >given; echo Submitted batch job 7")
    monkeypatch.setenv("OF_THE_CALLER", "1")
    monkeypatch.setenv("SLURM_CONF", "slurm.conf")
    before = dict(os.environ)
    ticket = Ticket.issue(Path("out"), chosen, warm_caches=False)
    assert submit.submit(ticket, chosen, {}) == "7"
    given = dict(line.split("=", 1) for line in (tmp_path / "given").read_text().splitlines())
    assert (given["HF_TOKEN"], given["SLURM_CONF"]) == ("hunter2", "slurm.conf")
    assert given.keys().isdisjoint({"OF_THE_CALLER", "SBATCH_TIMELIMIT"})
    assert dict(os.environ) == before
    assert ticket.folder.parent == tmp_path / "out/sources/.slurm"
    assert ticket.order().directory == str(tmp_path / "work")
    assert not any(b"hunter2" in path.read_bytes() for path in ticket.folder.iterdir())


def test_the_node_hands_the_job_its_folder_and_variables_and_keeps_its_own(tmp_path, monkeypatch):
    order = Ticket.issue(tmp_path, replace(job(), directory=str(tmp_path)), warm_caches=False).order()
    monkeypatch.setenv(VARIABLES, '{"HF_TOKEN": "hunter2"}')
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    before = os.getcwd(), dict(os.environ)
    placed = node._job_on_node(order, "node1")
    assert (placed.obstacle, placed.directory) == (None, str(tmp_path))
    assert (placed.inherited["SLURM_JOB_ID"], VARIABLES in placed.inherited) == ("7", False)
    assert placed.case.workload.variables == {"HF_TOKEN": "hunter2"}
    assert (os.getcwd(), dict(os.environ)) == before


def test_a_ticket_of_the_previous_release_is_read(tmp_path, monkeypatch):
    shutil.copy(Path(__file__).with_name("released_order.json"), tmp_path / "order.json")
    monkeypatch.setenv(VARIABLES, "{}")
    placed = node._job_on_node(Ticket(tmp_path).order(), "node1")
    assert (placed.case.workload.name, placed.repeat, placed.directory) == ("train", 2, "/shared/project")


def test_a_time_limit_is_named_and_a_requeue_restarts_the_clock(submission):
    for now, state in ((0, "RUNNING"), (600, "PENDING"), (700, "RUNNING"), (1300, "RUNNING")):
        assert submission.ending(status(state), now) is None
    assert submission.ending(status("TIMEOUT"), 1301) == "reached its time limit on node1"


def test_a_harness_that_the_node_lacks_is_named(submission, tmp_path):
    (tmp_path / "7_0_log.out").write_text("slurm_script: line 15: /opt/python: No such file or directory\n")
    assert "tfrepro itself must be on a file system" in submission.ending(status("FAILED"), 0)


def test_an_adopted_job_that_is_gone_is_not_waited_for(submission):
    assert replace(submission, adopted=True).ending(None, 0) == "vanished from the queue"


@pytest.mark.parametrize(
    ("args", "code", "cause"),
    [
        ("run --executor slurm --start fork", 2, "--start fork cannot go with --executor slurm"),
        ("run --executor slurm --device cuda:1", 2, "Slurm chooses the GPU"),
        ("run --executor slurm --sbatch array=1-9", 2, "--sbatch array would keep"),
        ("run --executor slurm --sbatch job=mine", 2, "--sbatch job would keep"),
        ("run --executor slurm --sbatch=-p", 2, "a long option of sbatch"),
        ("run --executor slurm --out 100%j", 2, "Slurm takes % in a path"),
        ("run --executor slurm --out a\\b", 2, "Slurm takes \\ in a path"),
        ("run --partition gpu", 2, "need --executor slurm"),
        ("run --shard 0/2", 2, "--shard must be I/N"),
        ("run --shard 3/2", 2, "--shard must be I/N"),
        ("run --shard 2", 2, "--shard must be I/N"),
        ("shrink conv_lstm --executor slurm", 2, "unrecognized arguments"),
        ("run --executor slurm", 3, "needs sbatch, which is not on PATH"),
    ],
)
def test_a_refusal_is_one_line_and_leaves_nothing(args, code, cause, tmp_path, monkeypatch, capsys):
    if code == 3:
        pytest.importorskip("submitit")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert command.main(args.split()) == code
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert list(tmp_path.iterdir()) == []


def test_the_missing_extra_is_named(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setitem(sys.modules, "submitit", None)
    assert importlib.util.find_spec("submitit") is None
    assert command.main(["run", "--executor", "slurm"]) == 3
    assert "tfrepro[slurm]" in capsys.readouterr().err
