"""A changed result through every command, in real processes with no TensorFlow to wait for."""

import json
import subprocess
import sys
import venv

import pytest

import tfrepro as api
from support import wheels

GATE = ("--device", "cpu", "--judge", "failures,results", "--out", "out")
PROFIT = """
    import os, random, time
    print("pid", os.getpid(), "at", time.ctime(), "took", random.random(), "s")
    print("profit:", [v * float(os.environ.get("SIGN", 1)) for v in (7, 20)])
"""


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    venv.create(folder := tmp_path_factory.mktemp("sides") / "bare", symlinks=True)
    return folder


@pytest.fixture
def index(tmp_path, monkeypatch):
    """From 2.7.0 on, `answer` is wrong unless oneDNN is off."""
    wrong = "import os\nanswer = 7.0 if os.environ.get('TF_ENABLE_ONEDNN_OPTS') == '0' else -7.0"
    with wheels.Index(tmp_path / "index") as index:
        index.use(monkeypatch)
        for minor in range(5, 9):
            index.tensorflow(f"2.{minor}.0", code=wrong if minor > 6 else "answer = 7.0")
        yield index


def test_it_comes_first_in_every_report_and_can_be_accepted(tfrepro, cli, bare, tmp_path):
    script = cli.write("profit.py", PROFIT)
    result = tfrepro("check", script, "--old", bare, "--new-setenv", "SIGN=-1", *GATE)
    assert result.code == 1
    assert result.lines[1].endswith(" SIGN=-1, with no TensorFlow and no Keras")
    assert result.lines[2:4] == ["", "profit: results changed"]
    assert 'the line "profit: [7.0, 20.0]" on stdout: 7, 20 to -7, -20' in result.lines[4]
    assert "the workload never imported TensorFlow; --judge left out time and memory" in result.out
    assert len(cli.records()) == 8
    for name, table in (
        ("comparison.md", "| case "),
        ("report.html", "<table"),
        ("junit.xml", "</testsuite"),
    ):
        text = (tmp_path / "out" / name).read_text().replace("\\", "")
        assert text.index("7, 20 to -7, -20") < text.index(table)
    [change] = api.load("out").comparison.cases[0].troubles
    assert isinstance(change, api.ChangedResult)

    accepted = tfrepro("check", "--resume", "--out", "out", "--ignore", "^profit", "--ignore", "typo")
    assert (accepted.code, len(cli.records())) == (0, 8)
    assert "--ignore typo matched nothing" in accepted.out


def test_a_script_that_prints_random_numbers_passes(tfrepro, cli, bare):
    # From one long sequence, so that the test itself leaves nothing to chance.
    source = """
        import os, random
        random.seed(len(os.listdir(".")))
        open(f"ran-{os.getpid()}", "w").close()
        print("score", random.gauss(5, 1), "of", 100)
    """
    result = tfrepro(
        "check", cli.write("luck.py", source), "--writable", ".", "--old", bare, "--new", bare, *GATE
    )
    assert result.code == 0
    assert "Covered: 2 values (chance moves 1," in result.out


@pytest.mark.parametrize(("score", "code"), [("0.9", 0), ("0.1", 1)])
def test_a_timing_with_no_label_is_known_by_a_fast_clock(tfrepro, cli, bare, score, code):
    source = """
        import os, random
        from time import perf_counter, sleep
        began = perf_counter()
        sleep(0.01)
        # As if so long had passed, in the script's own seconds.
        spent = (perf_counter() - began) * (1000 if "SCORE" in os.environ else 1)
        print("done", spent, 1 / spent, float(os.environ.get("SCORE", 0.9)) + random.gauss(0, 1e-3))
    """
    result = tfrepro(
        "check", cli.write("t.py", source), "--old", bare, "--new-setenv", f"SCORE={score}", *GATE
    )
    assert result.code == code, result.out
    assert 'like timings were left out of "done' in " ".join(result.out.split())


def test_compare_judges_stored_results(tfrepro, cli, index):
    script = cli.write("t.py", "import tensorflow as tf\nprint('answer', tf.answer)")
    for version in ("2.6.0", "2.7.0"):
        assert (
            tfrepro("run", script, "--env", version, "--repeat", 3, "--device", "cpu", "--out", version).code
            == 0
        )
    result = tfrepro("compare", "2.6.0", "2.7.0", "--judge", "results")
    assert (result.code, "7 to -7" in result.out) == (1, True)
    assert tfrepro("compare", "2.6.0", "2.7.0", "--judge", "results", "--tolerance", "300%").code == 0


def test_the_searches_and_the_bundle_follow_it(tfrepro, cli, index, tmp_path):
    script = cli.write("t.py", "import tensorflow as tf\nprint('answer', tf.answer)")
    assert tfrepro("check", script, "--old", "2.6.0", "--new", "2.8.0", *GATE).code == 1
    place = ("--device", "cpu", "--out", "out")
    bisected = tfrepro("bisect", script, "--good", "2.5.0", "--bad", "2.8.0", *place)
    assert (bisected.code, bisected.lines[-1]) == (0, "first bad: tensorflow==2.7.0")
    found = tfrepro("workarounds", script, "--old", "2.6.0", "--env", "2.8.0", *place)
    assert (found.code, found.lines[-1]) == (0, "workaround: onednn_off")
    bundled = tfrepro("bundle", "out", "--out", "b")
    assert (bundled.code, "the result went from 7 to -7" in bundled.out) == (0, True)
    issue = (tmp_path / "b/issue.md").read_text().replace("\\", "")
    assert issue.startswith(
        "# A result changes from 7 to -7 between TensorFlow 2.6.0 and TensorFlow 2.8.0 (CPU)"
    )
    assert "workaround: onednn_off" in issue
    assert tfrepro("bundle", "out/bisect", "--out", "c").code == 0
    assert "TensorFlow 2.6.0 and TensorFlow 2.7.0" in (tmp_path / "c/issue.md").read_text()


def test_workarounds_follows_what_a_switch_causes(tfrepro, cli, index):
    script = cli.write("t.py", "import tensorflow as tf\nprint('answer', tf.answer)")
    found = tfrepro("workarounds", script, "--env", "2.8.0", "--old-switch", "onednn_off", "--device", "cpu")
    assert (found.code, found.lines[-1]) == (0, "workaround: onednn_off")


def test_shrink_keeps_it(tfrepro, cli, bare):
    body = "import os\nstep()\nprint('sum', size + 10.5 * (size >= 6 and 'BUG' in os.environ))"
    script = cli.repro("r.py", body, params="size=40")
    found = tfrepro("shrink", script, "--env", bare, "--new-setenv", "BUG=1", "--device", "cpu")
    assert (found.code, found.lines[-1]) == (0, "smallest: size=6")
    assert "--new-setenv BUG=1" in found.out


def test_sides_with_their_own_settings_get_a_script_each(tfrepro, cli, bare, tmp_path):
    tfrepro("check", cli.write("profit.py", PROFIT), "--old", bare, "--new-setenv", "SIGN=-1", *GATE)
    assert tfrepro("bundle", "out", "--out", "b").code == 0
    for name, words in (("repro_old.py", "[7.0, 20.0]"), ("repro.py", "[-7.0, -20.0]")):
        assert words in subprocess.check_output([sys.executable, tmp_path / "b" / name], text=True)
        assert f"python -u {name}" in (tmp_path / "b/issue.md").read_text()
    assert json.loads((tmp_path / "b/attempts/case-1/record.json").read_text())["evidence"]["outputs"] is None


def test_a_change_that_needs_a_file_left_behind_is_not_verified(tfrepro, cli, bare):
    cli.write("flip.txt", "")
    source = "import os\nprint('answer', -7.0 if 'BUG' in os.environ and os.path.exists('flip.txt') else 7.0)"
    assert (
        tfrepro("check", cli.write("t.py", source), "--old", bare, "--new-setenv", "BUG=1", *GATE).code == 1
    )
    bundled = tfrepro("bundle", "out")
    assert (bundled.code, "expected 7 to -7, but got 7 to 7" in bundled.out) == (4, True)


def test_a_secret_on_one_side_is_not_stored(tfrepro, cli, bare, tmp_path):
    script = cli.write("t.py", "import os\nprint('key', os.environ.get('API_TOKEN'), 'score', 1)")
    tfrepro("check", script, "--old", bare, "--new-setenv", "API_TOKEN=FAKEzzzz9999", *GATE)
    files = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert len(files) > 10
    assert not [path for path in files if b"FAKEzzzz" in path.read_bytes()]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--judge", "speed"], "speed"),
        (["--tolerance", "5"], "write 5% or 500%"),
        (["--tolerance", "lots"], "expected a relative difference"),
        (["--ignore", "("], "regular expression"),
        (["--ignore", ".*"], "would match every result"),
        (["--memory-threshold", "0"], "--memory-threshold: expected"),
        (["--new-switch", "xla_of"], "xla_off"),
        (["--new-switch", "eager"], "does nothing"),
        (["--new-setenv", "NAME"], "--new-setenv"),
        (["--new-device", "tpu"], "tpu"),
    ],
)
def test_bad_options_are_named(tfrepro, cli, bare, flags, words):
    result = tfrepro("check", cli.write("t.py", ""), "--old", bare, "--new", bare, *flags)
    assert (result.code, words in result.err) == (2, True), result.err
