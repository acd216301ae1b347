"""Real processes, in environments that differ by one small package or only by name."""

import signal
import sys
import venv

import pytest
from junitparser import JUnitXml

from support import wheels
from support.cli import eventually
from tfrepro import store

# Far above any noise, so that only the differences that a test makes can count.
LOOSE = ("--device", "cpu", "--threshold", "1000000%")
IS_NEW = 'import sys\nNEW = sys.prefix.endswith("new")\n'


@pytest.fixture(scope="module")
def sides(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sides")
    for name in ("old", "new"):
        venv.create(folder / name, symlinks=True)
    return "--old", folder / "old", "--new", folder / "new", "--out", "out"


@pytest.fixture
def index(tmp_path, monkeypatch):
    with wheels.Index(tmp_path / "index") as index:
        index.use(monkeypatch)
        index.tensorflow("2.0.0")
        index.tensorflow("2.1.0", code="raise ImportError('undefined symbol')")
        yield index


def junit(tmp_path):
    (suite,) = JUnitXml.fromfile(str(tmp_path / "out/junit.xml"))
    return suite.tests, suite.failures, suite.errors


def test_a_release_that_breaks_is_a_regression(tfrepro, cli, index, tmp_path):
    script = cli.write("train.py", "import tensorflow")
    result = tfrepro("check", script, "--old", "2.0.0", "--new", "2.1.0", "--out", "out", *LOOSE)
    assert result.code == 1
    assert "old 0 of 3, new 3 of 3: error (ImportError: undefined symbol)" in result.out
    assert "  tensorflow 2.0.0 -> 2.1.0" in result.lines
    order = [r.case.environment.label for r in sorted(cli.records(), key=lambda record: record.started)]
    assert order == ["2.0.0", "2.1.0", "2.1.0", "2.0.0", "2.0.0", "2.1.0"]
    assert junit(tmp_path) == (1, 1, 0)
    assert len(cli.rows()) == 6
    assert "undefined symbol" in (tmp_path / "out/comparison.md").read_text()
    again = tfrepro("report", "out")
    assert (again.code, again.lines) == (1, result.lines)


def test_an_environment_that_will_not_build_stops_the_check(tfrepro, cli, index, tmp_path):
    script = cli.write("train.py", "import tensorflow")
    result = tfrepro("check", script, "--old", "2.0.0", "--new", "9.9.9", "--out", "out", *LOOSE)
    assert result.code == 3
    assert "cannot build the environment 9.9.9" in result.err
    assert not (tmp_path / "out").exists()


def test_a_script_that_holds_more_memory_regresses(tfrepro, cli, sides):
    script = cli.write("train.py", IS_NEW + "held = b'x' * (200 * 2**20 if NEW else 1)")
    result = tfrepro("check", script, *sides, "--device", "cpu")
    assert result.code == 1
    assert "host memory rose" in result.out


def test_a_fix_passes_though_attempts_failed(tfrepro, cli, sides, tmp_path):
    result = tfrepro("check", cli.write("train.py", IS_NEW + "assert NEW"), *sides, *LOOSE)
    assert (result.code, result.lines[-2]) == (0, "No regression: 1 fixed")
    assert junit(tmp_path) == (1, 0, 0)


def test_a_script_that_is_broken_on_both_sides_is_not_safe(tfrepro, cli, sides, tmp_path):
    result = tfrepro("check", cli.write("train.py", "open('data.csv')"), *sides, *LOOSE)
    assert (result.code, result.lines[-2]) == (3, "Not shown to be safe: 1 not compared")
    assert junit(tmp_path) == (1, 0, 1)


def test_an_environment_passes_against_itself_with_a_known_report(tfrepro, cli):
    script = cli.repro("known.py", "assert not bug\nstep()\nstep()")
    result = tfrepro(
        "check", script, "--old", sys.executable, "--new", sys.executable, "--out", "out", *LOOSE
    )
    assert (result.code, result.lines[-2]) == (0, "No regression: 2 unchanged")
    assert "No package differs." in result.lines


FLAKY = """
import os
with open("count", "a") as file:
    file.write("x" * NEW)
assert not (NEW and os.path.getsize("count") == 2)
"""


def test_a_flaky_failure_is_sampled_to_the_cap_which_can_be_raised(tfrepro, cli, sides, tmp_path):
    result = tfrepro(
        "check", cli.write("train.py", IS_NEW + FLAKY), *sides, *LOOSE, "--writable", ".", "--max-repeat", 4
    )
    assert result.code == 4
    assert "new 1 of 4 (1% to 81%)" in result.out
    assert "--resume --max-repeat 8" in result.out
    assert junit(tmp_path) == (1, 0, 1)
    result = tfrepro("check", "--out", "out", "--resume", "--max-repeat", 5)
    assert "new 1 of 5" in result.out
    assert "Threshold: 1e+06%" in result.out
    other = tfrepro("check", "--out", "out", "--resume", "--old", sides[3], "--new", sides[1])
    assert other.code == 2
    assert "other environments" in other.err


WAITS = """
import os, time
if NEW and os.path.exists("seen") and not os.path.exists("waiting"):
    open("waiting", "w").close()
    time.sleep(60)
if NEW:
    open("seen", "w").close()
assert not NEW
"""


def test_an_interrupted_check_resumes(tfrepro, cli, sides, tmp_path):
    process = cli.start("check", cli.write("train.py", IS_NEW + WAITS), *sides, *LOOSE, "--writable", ".")
    eventually((tmp_path / "waiting").exists)
    process.send_signal(signal.SIGINT)
    out, _ = process.communicate(timeout=60)
    assert process.returncode == 130
    assert "finish it with --resume" in out
    before = {record.id for record in cli.records()}
    assert tfrepro("report", "out").code == 4
    assert tfrepro("check", "--out", "out", "--resume").code == 1
    after = {record.id for record in store.load(tmp_path / "out").records}
    assert (len(before), len(after - before)) == (2, 4)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--old", "2.0.0"), "give both --old and --new"),
        (("--old", "2.0.0", "--new", "2.1.0", "--max-repeat", 2), "--max-repeat must be at least 3"),
        (("--old", "2.0.0", "--new", "2.1.0", "--repeat", 9, "--max-repeat", 5), "at least 9"),
    ],
)
def test_wrong_usage(tfrepro, cli, options, words):
    result = tfrepro("check", cli.write("train.py", "pass"), "--device", "cpu", *options)
    assert result.code == 2
    assert words in result.err
