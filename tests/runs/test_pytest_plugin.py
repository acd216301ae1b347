import os
import shutil
import signal
import subprocess
import sys
from collections import Counter
from xml.etree import ElementTree

import pytest

from support.cli import REPOSITORY

BODY = "step()\nif mode == 'crash': __import__('os').abort()\nif bug or mode == 'always': raise ValueError"
UNNEEDED = ("-p", "no:hypothesispytest", "-p", "no:xdist")  # and slow to load
REPORT = "--junitxml=pytest.xml"


def outcomes(cli):
    """Return how each test of the latest session ended, by its name."""
    found = {}
    for case in ElementTree.parse(cli.folder / "pytest.xml").iter("testcase"):
        ending = "passed"
        for detail in case:
            ending = "xfail" if detail.get("type") == "pytest.xfail" else detail.tag
        found[f"{case.get('classname')}::{case.get('name')}"] = ending
    return found


def tally(cli):
    return Counter(outcomes(cli).values())


@pytest.fixture
def run_pytest(cli):
    shutil.copy(REPOSITORY / "conftest.py", cli.folder)
    # The file fails if pytest's own process imports it.
    cli.repro(
        "repros/sample.py", BODY, params="mode=''", top="assert 'pytest' not in __import__('sys').modules"
    )

    def run(*args):
        device = [] if "--repro-device" in args else ["--repro-device", "cpu"]
        command = [sys.executable, "-m", "pytest", REPORT, f"--repro-env={sys.executable}", "--repro-out=out"]
        command += [*UNNEEDED, *device, *args]
        return subprocess.run(command, cwd=cli.folder, capture_output=True, text=True)

    return run


def test_reproduced_is_xfail_healthy_passes_and_the_tables_are_written(cli, run_pytest):
    done = run_pytest("repros/")
    assert done.returncode == 0
    assert outcomes(cli) == {
        "repros.sample::test_repro[bad-cpu]": "xfail",
        "repros.sample::test_repro[good-cpu]": "passed",
    }
    assert [row["verdict"] for row in cli.rows()] == ["reproduced", "not_reproduced"]
    assert run_pytest("repros/").returncode == 2


@pytest.mark.parametrize(
    ("args", "endings"),
    [
        (["--repro-param", "mode=always"], {"failure": 1, "xfail": 1}),
        (["--repro-param", "mode=crash"], {"failure": 2}),
        (["--repro-device", "rocm:99"], {"failure": 2}),
    ],
)
def test_a_failing_control_another_failure_and_a_missing_device_fail(cli, run_pytest, args, endings):
    done = run_pytest("repros/sample.py", *args)
    assert done.returncode == 1
    assert tally(cli) == endings


def test_a_selection_is_a_complete_run(cli, run_pytest):
    cli.repro("repros/other.py", "step()")
    done = run_pytest("repros/", "-k", "sample and good", "--repro-repeat", "2", "--repro-param", "mode=x")
    assert (done.returncode, tally(cli)) == (0, {"passed": 2})
    assert cli("report", "out").returncode == 0
    run_pytest("repros/sample.py", "repros/other.py", "-k", "good", "--repro-resume")
    assert tally(cli) == {"passed": 4}
    assert len(cli.rows()) == 4


@pytest.mark.parametrize("option", ["--repro-param=nope=1", "--repro-variant=nope", "--repro-device=nope"])
def test_bad_options_stop_before_any_work(cli, run_pytest, option):
    done = run_pytest("repros/", option)
    assert done.returncode == 2
    assert (done.stdout + done.stderr).count("'nope'") in (1, 2)  # pytest repeats the line in its banner
    assert "Traceback" not in done.stdout + done.stderr
    assert not (cli.folder / "out").exists()


def run_under_the_suites_conftest(cli, source, *args, **settings):
    shutil.copy(REPOSITORY / "tests/conftest.py", cli.folder)
    command = [sys.executable, "-m", "pytest", "-q", REPORT, cli.write("test_sample.py", source), *args]
    variables = os.environ | {"PYTHONPATH": str(REPOSITORY / "tests")}
    return subprocess.run(command, cwd=cli.folder, env=variables, capture_output=True, text=True, **settings)


def test_the_quick_tier_starts_no_process_and_passes_no_test_that_tried(cli):
    source = """
        import contextlib, multiprocessing, os, subprocess, threading
        import pytest

        def start():
            subprocess.run(["touch", "started"])

        @pytest.fixture(scope="module")
        def shared():
            start()

        def test_directly(): start()
        def test_by_a_shell(): os.system("touch started")
        def test_by_a_fork(): os.fork() or os._exit(0)
        def test_by_spawning(): multiprocessing.get_context("spawn").Process(target=start).start()
        def test_by_the_command(cli): cli("list")
        def test_in_a_fixture(shared): pass
        def test_in_that_fixture_again(shared): pass
        def test_in_a_thread():
            thread = threading.Thread(target=start)
            thread.start()
            thread.join()
        def test_unheard():
            with contextlib.suppress(BaseException):
                start()

        def test_passes(): pass
        def test_fails(): assert False
        def test_skips(): pytest.skip("for its own reason")
    """
    done = run_under_the_suites_conftest(cli, source, "--quick")
    ran = {name: ending for name, ending in outcomes(cli).items() if ending != "skipped"}
    assert ran == {"test_sample::test_passes": "passed", "test_sample::test_fails": "failure"}, done.stdout
    # The tier's own count tells the nine from the test that skips for its own reason.
    assert (done.returncode, tally(cli)["skipped"], "9 not quick" in done.stdout) == (1, 10, True)
    assert not (cli.folder / "started").exists()


def test_signals_that_the_suite_inherits_as_ignored_or_blocked_still_stop_a_tests_processes(cli):
    source = """
        import subprocess
        import pytest

        @pytest.mark.parametrize("number", [1, 2, 15])
        def test_signal(number):
            assert subprocess.run(["sh", "-c", f"kill -{number} $$"]).returncode == -number
    """

    def deafen():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    done = run_under_the_suites_conftest(cli, source, preexec_fn=deafen)
    assert tally(cli) == {"passed": 3}, done.stdout
