"""`--start fork`, with a stand-in TensorFlow that counts its imports. It must never change an answer."""

import os
import signal
import sys

import psutil
import pytest

from support.attempts import HOG, NATIVE_DEADLOCK
from support.cli import alive, eventually

TENSORFLOW = """
    import os, sys
    __version__ = "2.99.0"
    KNOB = os.environ.get("KNOB")
    print("x", file=open("imports", "a"))
    print("E meta_optimizer.cc:1] layout failed: INVALID_ARGUMENT: at import", file=sys.stderr)
"""
TOP = "import atexit, ctypes, os, sys, threading, time\nimport tensorflow as tf\n"
ENDINGS = {
    "fine": "pass",
    "raises": "raise KeyError(1)",
    "exits": "sys.exit('bye')",
    "segfaults": "ctypes.string_at(0)",
    "deadlocks": "deadlock()",
    "hogs": HOG,
    "lingers": "threading.Thread(target=time.sleep, args=[99]).start()",
    "aborts_at_exit": "atexit.register(os.abort)",
    "leaves_a_child": "os.fork() or time.sleep(99)",
    "finds_a_clean_slate": "assert not hasattr(tf, 'stain')",
}


@pytest.fixture(autouse=True)
def tensorflow(cli):
    cli.write("tensorflow.py", TENSORFLOW)


def imports(cli):
    return len((cli.folder / "imports").read_text().split())


def test_every_ending_reads_the_same_forked_and_fresh(cli):
    tables = "".join(f'[tool.tfrepro.variants.{name}]\nparams = {{ end = "{name}" }}\n' for name in ENDINGS)
    body = f"step()\nexec({ENDINGS!r}[end])\ntf.stain = 1"
    repro = cli.repro("sample.py", body, params="end='fine'", tables=tables, top=TOP + NATIVE_DEADLOCK)
    options = "--stall", 2, "--host-memory", "250MiB"
    done = cli.run(repro, *options, "--start", "fork", out="fork")
    assert imports(cli) == 1
    assert "Forked" in done.stdout
    cli.run(repro, *options, "--jobs", 2, out="fresh")

    def answers(out):
        return [
            [row[k] for k in ("outcome", "verdict", "findings", "phase", "steps")] for row in cli.rows(out)
        ]

    assert answers("fork") == answers("fresh")
    assert {row["outcome"] for row in cli.rows("fork")} == {"ok", "error", "crash", "hang", "oom"}
    assert {(r["start"], r["peak_host_mib"], r["peak_private_mib"]) for r in cli.rows("fork")} == {
        ("fork", "", "")
    }
    compared = cli("compare", "fresh", "fork")
    assert compared.returncode == 3
    assert "forked" in compared.stdout


def test_each_set_of_variables_has_its_template_and_each_fork_its_random_numbers(cli):
    tables = '[tool.tfrepro.variants.knob]\nvariables = { KNOB = "1" }\n'
    body = "print(tf.KNOB, numpy.random.rand(), file=open('seen', 'a'))\nstep()"
    repro = cli.repro("sample.py", body, tables=tables, top="import numpy\n" + TOP)
    cli.run(repro, "--start", "fork", "--repeat", 2, "--writable", ".")
    knobs, numbers = zip(*map(str.split, (cli.folder / "seen").read_text().splitlines()), strict=True)
    assert (knobs, len(set(numbers)), imports(cli)) == (("None", "None", "1") * 2, 6, 2)


@pytest.mark.parametrize(
    ("top", "broken", "outcome"),
    [
        ("import os\nos.environ['KNOB'] = '1'\nimport tensorflow as tf", "", "ok"),
        (TOP, "raise ImportError", "error"),
    ],
)
def test_where_a_fork_could_differ_the_attempt_starts_fresh(cli, top, broken, outcome):
    cli.write("tensorflow.py", TENSORFLOW + f"    {broken}")
    done = cli.run(cli.repro("sample.py", "assert tf.KNOB\nstep()", top=top), "--start", "fork")
    assert "starts fresh" in done.stderr
    assert {(row["start"], row["outcome"]) for row in cli.rows()} == {("fresh", outcome)}


def test_the_template_and_its_fork_die_with_the_harness(cli):
    repro = cli.repro("sample.py", "os.symlink(str(os.getpid()), 'pid')\ntime.sleep(300)", top=TOP)
    harness = cli.start("run", repro, "--start", "fork", "--env", sys.executable, "--device", "cpu")
    eventually((cli.folder / "pid").is_symlink)
    worker = psutil.Process(int(os.readlink(cli.folder / "pid")))
    family = [worker.pid, worker.ppid(), worker.parent().ppid()]
    harness.send_signal(signal.SIGKILL)
    harness.communicate(timeout=60)
    assert eventually(lambda: not any(map(alive, family)))


@pytest.mark.parametrize(("condition", "code"), [("True", 0), ("os.getppid() == tf.PID", 4)])
def test_shrink_searches_with_forks_and_answers_only_what_a_fresh_process_confirms(cli, condition, code):
    cli.write("tensorflow.py", TENSORFLOW + "    PID = os.getpid()")
    body = f"step()\nif size > 2 and {condition}: raise KeyError"
    repro = cli.repro("sample.py", body, params="size=8", top=TOP)
    done = cli("shrink", repro, "--env", sys.executable, "--device", "cpu", "--out", "out")
    assert done.returncode == code, done.stdout
    if code == 0:
        assert [row["trial"] for row in cli.rows() if row["start"] == "fresh"] == ["size=3"]
