"""Threads and children that die while the script exits 0, and ones that are ended on purpose."""

import signal

import pytest

from support.attempts import attempt
from tfrepro.model import Kind

PRELUDE = """
    import multiprocessing as mp, os, signal, subprocess, sys, threading, time, traceback
    def crash(): os.kill(os.getpid(), signal.SIGSEGV)
    def fail(): raise ValueError("no data")
    def wait(): time.sleep(60)
    def run(worker): worker.start(); worker.join()
"""


NO_DATA = "ValueError: no data"


def ends_well(folder, line):
    done = attempt(folder, PRELUDE, f"if __name__ == '__main__':\n    {line}")
    assert done.result.outcome == "ok"
    return done


@pytest.mark.parametrize(
    ("line", "what", "name", "cause"),
    [
        ("run(mp.Process(target=crash))", "process", None, "SIGSEGV"),
        ("run(mp.Process(target=fail, name='w'))", "process", "w", NO_DATA),
        ("run(mp.get_context('spawn').Process(target=fail))", "process", None, NO_DATA),
        ("run(mp.get_context('forkserver').Process(target=crash))", "process", None, "SIGSEGV"),
        ("run(threading.Thread(target=fail, name='feed'))", "thread", "feed", NO_DATA),
        ("subprocess.run([sys.executable, '-c', 'import os; os.abort()'])", "process", None, "SIGABRT"),
        ("subprocess.run([sys.executable, '-c', '1 / 0'])", "process", None, "ZeroDivisionError"),
        ("os.system('sh -c \"kill -SEGV \\\\$\\\\$\"; exit $?')", "process", None, "SIGSEGV"),
        ("subprocess.run('kill -KILL $$', shell=True)", "process", None, "SIGKILL"),
        ("os.wait() if os.fork() else fail()", "process", None, NO_DATA),
        (
            "os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT) if os.fork() else crash()",
            "process",
            None,
            "SIGSEGV",
        ),
    ],
)
def test_a_death_is_a_finding(tmp_path, line, what, name, cause):
    done = ends_well(tmp_path, line)
    found = done.result.finding(Kind.CHILD_FAILURE)
    assert (found.count, found.details["what"]) == (1, what)
    assert found.details["cause"].startswith(cause)
    assert cause in found.line
    if name:
        assert done.evidence.deaths[0].name == name
        assert name in found.line.split()


@pytest.mark.parametrize(
    "line",
    [
        "p = mp.Process(target=wait); p.start(); p.terminate(); p.join()",
        "mp.Process(target=wait, daemon=True).start()",
        "with mp.Pool(2) as pool: pool.map(abs, [1, 2])",
        "p = subprocess.Popen(['sleep', '60']); p.kill(); p.wait()",
        "p = subprocess.Popen(['sleep', '60'], start_new_session=True); os.killpg(p.pid, 15); p.wait()",
        "p = subprocess.Popen(['yes'], stdout=subprocess.PIPE); p.stdout.close(); p.wait()",
        "subprocess.run(['false'])",
        "run(threading.Thread(target=sys.exit))",
    ],
)
def test_an_end_that_was_meant_is_none(tmp_path, line):
    assert ends_well(tmp_path, line).result.finding(Kind.CHILD_FAILURE) is None


@pytest.mark.parametrize(
    "ending",
    [
        "try: fail()\nexcept ValueError: os.write(2, traceback.format_exc().encode())",
        "import logging\ntry: fail()\nexcept ValueError: logging.exception('no')",
        "fail()",
    ],
)
def test_the_scripts_own_traceback_is_not_that_of_a_child_that_just_failed(tmp_path, ending):
    # Buffered, the traceback arrives whole, and in the same look as the child's end.
    buffered = "sys.stderr = open(2, 'w', buffering=4096)\ntime.sleep(0.3)"
    done = attempt(tmp_path, PRELUDE, buffered, "os.system('exit 1')", ending)
    assert done.evidence.deaths == ()


def test_a_child_keeps_its_exception_if_the_script_fails_right_after_it(tmp_path):
    done = attempt(tmp_path, PRELUDE, "subprocess.run([sys.executable, '-c', '1 / 0'], check=True)")
    assert [death.exception for death in done.evidence.deaths] == ["ZeroDivisionError: division by zero"]


def test_the_word_killed_is_no_finding_where_nothing_was_killed(tmp_path):
    assert attempt(tmp_path, "print('Killed')").result.findings == ()


def test_a_hang_names_the_feeder_that_died(tmp_path):
    source = "import queue\nthreading.Thread(target=fail, name='feed').start()\nqueue.Queue().get()"
    done = attempt(tmp_path, PRELUDE, source, blocked_s=1.5)
    assert done.result.outcome == "hang"
    [death] = done.evidence.deaths
    assert (death.what, death.name, death.exception) == ("thread", "feed", NO_DATA)
    assert done.result.finding(Kind.CHILD_FAILURE).line in done.result.summary


def test_a_crash_in_an_import_names_the_package(tmp_path):
    (tmp_path / "outer.py").write_text("import inner")
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/__init__.py").write_text("import ctypes\nctypes.string_at(0)")
    done = attempt(tmp_path, "import outer")
    assert (done.evidence.signal, done.evidence.importing) == (signal.SIGSEGV, ("outer", "inner"))
    assert {"SIGSEGV", "inner", "outer"} <= set(done.result.summary.split())
