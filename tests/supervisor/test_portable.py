"""The path for Windows and macOS, forced on Linux. It has not run on those systems."""

import os
import signal
import subprocess
import sys

import pytest
from test_containment import STUBBORN, pids, start

from support.attempts import HOG, NATIVE_DEADLOCK, attempt
from support.cli import alive, eventually
from tfrepro.supervisor.portable_process import PortableProcess, as_posix
from tfrepro.supervisor.process import Launch
from tfrepro.supervisor.tree import Tree


@pytest.fixture(autouse=True)
def portable(cli):
    cli.environ["TFREPRO_PORTABLE"] = "1"


def test_each_ending_gets_its_outcome_and_a_hang_its_python_stack(cli):
    scripts = {
        "deadlock.py": (NATIVE_DEADLOCK + "deadlock()", "hang", "blocked"),
        "spin.py": ("def spin():\n    while True: pass\nspin()", "hang", "busy"),
        "stubborn.py": (STUBBORN, "hang", "blocked"),
        "segfault.py": ("import ctypes; ctypes.string_at(0)", "crash", ""),
        "hog.py": (HOG, "oom", ""),
        "raises.py": ("raise KeyError(1)", "error", ""),
        "forks.py": ("import os, time\ntime.sleep(0.3)\nos.fork() and os.wait()", "ok", ""),
        "floods.py": ("for _ in range(300): print('x' * 100_000)\nprint('the end')", "ok", ""),
    }
    names = [cli.write(name, source) for name, (source, *_) in scripts.items()]
    done = cli.run(*names, "--stall", 3.5, "--host-memory", "200MiB", "--jobs", 2, "--", 300)
    assert [(row["outcome"], row["activity"]) for row in cli.rows()] == [
        case[1:] for case in scripts.values()
    ]
    assert "deadlock (deadlock.py:" in done.stdout
    assert "spin (spin.py:" in done.stdout
    assert "[native]" not in done.stdout
    assert cli.records()[-1].evidence.log_tail == "the end\n"
    assert not any(map(alive, pids(cli)))


def test_a_repro_reports_its_steps_and_starts_fresh(cli):
    repro = cli.repro("sample.py", "step(4)\nstep(4)\nassert not bug")
    assert cli.run(repro, "--start", "fork").returncode == 0
    rows = [(row["verdict"], row["steps"], row["start"]) for row in cli.rows()]
    assert rows == [("reproduced", "2", "fresh"), ("not_reproduced", "2", "fresh")]


def test_nothing_survives_a_sigkill_of_the_harness(cli):
    harness = start(cli, cli.write("stubborn.py", STUBBORN))
    workers = pids(cli)
    os.killpg(harness.pid, signal.SIGKILL)
    harness.communicate(timeout=60)
    assert eventually(lambda: not any(map(alive, workers)))


def test_a_script_that_waits_for_its_threads_does_not_wait_for_ours(tmp_path, portable_here):
    source = "import threading\nfor thread in threading.enumerate()[1:]:\n    thread.join()"
    assert attempt(tmp_path, source, blocked_s=20).result.outcome == "ok"


def test_the_stack_thread_leaves_a_scripts_watchdog_mocks_and_files_alone(cli):
    scripts = {
        "watchdog.py": """
            import faulthandler, time
            faulthandler.dump_traceback_later(2, exit=True)
            time.sleep(600)
        """,
        "mocks.py": """
            from time import sleep
            from unittest import mock
            with mock.patch("time.sleep") as one, mock.patch("os.path.exists") as two:
                sleep(1)
            assert not (one.called or two.called)
        """,
        "closes.py": """
            import ctypes, os, sys, time
            os.closerange(3, 100)
            files = [open(f"own-{number}", "w") for number in range(8)]
            while len(sys._current_frames()) > 1:  # until the thread has noticed
                time.sleep(0.05)
            ctypes.PyDLL(None).sleep(3)  # with the GIL held
        """,
    }
    cli.run(*(cli.write(name, source) for name, source in scripts.items()), "--timeout", 40, "--jobs", 3)
    assert [row["outcome"] for row in cli.rows()] == ["error", "ok", "ok"]
    assert {path.read_text() for path in cli.folder.glob("own-*")} == {""}


def test_a_script_that_signals_its_process_group_spares_the_keeper(tmp_path, portable_here):
    result = attempt(tmp_path, "import os, time\nos.killpg(0, 15)\ntime.sleep(60)").result
    assert (result.outcome, result.summary[:7]) == ("crash", "SIGTERM")


def test_output_is_utf_8_whatever_the_locale(tmp_path, portable_here):
    """Windows would give a pipe its legacy code page, though a console takes any character."""
    legacy = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    done = attempt(tmp_path, "print('\\u2501')", variables=legacy)
    assert (done.result.outcome, done.evidence.log_tail) == ("ok", "\u2501\n")


def test_processes_that_start_during_the_clean_up_are_killed_too(tmp_path, portable_here):
    source = """
        import os, subprocess, time
        subprocess.Popen(["sh", "-c", "for _ in $(seq 400); do sleep 60 & echo $! >>pids; sleep 0.002; done"])
        while not os.path.exists("pids"):
            time.sleep(0.01)
        time.sleep(0.3)
    """
    attempt(tmp_path, source)
    left = [pid for pid in map(int, (tmp_path / "pids").read_text().split()) if alive(pid)]
    for pid in left:
        os.kill(pid, signal.SIGKILL)
    assert left == []


def test_a_keeper_behind_a_launcher_is_not_taken_for_the_workload(tmp_path, monkeypatch):
    """On Windows a virtual environment's python.exe starts the interpreter as its child."""
    python, launcher = sys.executable, tmp_path / "launcher"
    launcher.write_text(f'#!/bin/sh\n"{python}" "$@"\nexit $?\n')
    launcher.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(launcher))
    with PortableProcess(tmp_path) as process:
        process.start(Launch([python, "-c", "import time; time.sleep(600)"], dict(os.environ), ".", tmp_path))
        try:
            tree = Tree(process.keeper_pid)
            tree.refresh()
        finally:
            process.end()
    assert tree.pids == [process.facts["pid"]]


def test_a_windows_crash_status_reads_as_a_signal():
    assert [as_posix(code) for code in (0, 3, -9, 0xC0000005, 0xC0000409)] == [0, 3, -9, -11, -6]


def test_no_command_needs_at_import_what_windows_lacks():
    code = (
        "import os, signal, tfrepro.cli, filelock, psutil, subprocess\n"
        "del signal.SIGKILL, signal.SIGPIPE, os.fork, os.sysconf, os.killpg\n"
        "import tfrepro.cli.results, tfrepro.cli.tools.doctor; from tfrepro import *"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_pages_that_forks_share_still_count_against_the_host_limit(tmp_path, portable_here):
    source = "import os, time\nheld = b'x' * (150 << 20)\nos.fork()\nmore = b'y' * (70 << 20)\ntime.sleep(20)"
    assert attempt(tmp_path, source, host_bytes=220 << 20).result.outcome == "oom"
