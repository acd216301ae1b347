"""A secret among the arguments or parameters reaches the workload, and no file."""

import sys
import venv

import pytest

import tfrepro
from tfrepro.model import Change, ExitCode

HERE = {"env": sys.executable, "device": "cpu"}
ARGS = ("--db-pass", "FAKEaaaa1111", "--password=FAKE", "--db", "Uid=bob;Pwd=FAKEword;", "--max-tokens", "64")
PUBLIC = "--db-pass '<redacted>' '--password=<redacted>' --db 'Uid=bob;Pwd=<redacted>;' --max-tokens 64"
TELLS = "import sys\nprint(sys.argv, sys.argv[2][::-1])\nraise ValueError(' '.join(sys.argv[1:]))"


@pytest.fixture(autouse=True)
def _in_its_folder(cli, monkeypatch):
    monkeypatch.chdir(cli.folder)


def holders(folder):
    return [path for path in folder.rglob("*") if path.is_file() and b"FAKE" in path.read_bytes()]


def test_a_run_keeps_none_and_asks_for_them_to_resume(cli):
    done = cli.run(cli.write("s.py", TELLS), "--", *ARGS)
    assert (done.returncode, "FAKE" in done.stdout + done.stderr) == (1, False)
    assert cli.rows()[0]["args"].removeprefix("'") == PUBLIC
    assert "1111aaaaEKAF" in next(cli.folder.glob("out/attempts/*/stdout.txt")).read_text()
    with pytest.raises(tfrepro.UsageError, match=r"arguments.*secret"):
        tfrepro.run(out="out", resume=True)
    renewed = [word.replace("aaaa", "bbbb") for word in ARGS]
    assert [r.repeat for r in tfrepro.run(out="out", resume=True, repeat=2, args=renewed).records] == [1, 2]
    assert holders(cli.folder / "out") == []


def test_a_value_that_may_be_a_setting_still_tells_workloads_apart(cli):
    script = cli.write("s.py", "")
    for out, word in (("a", "FAKEone"), ("b", "FAKEone"), ("c", "FAKEtwo")):
        tfrepro.run(script, args=["--token", word], out=out, **HERE)
    [same] = tfrepro.compare("a", "b").comparison.cases
    [other] = tfrepro.compare("a", "c").comparison.cases
    assert same.coverage is not None
    assert (other.change, other.coverage) == (Change.NOT_COMPARED, None)
    assert "arguments" in other.reasons[0]


def test_a_check_keeps_none(cli):
    for name in ("old", "new"):
        venv.create(name, symlinks=True)
    script = cli.write("s.py", "import sys\nassert sys.prefix.endswith('old'), sys.argv")
    done = tfrepro.check(script, old="./old", new="./new", device="cpu", args=ARGS)
    [case] = done.comparison.cases
    assert (done.exit_code, case.change) == (ExitCode.FAILURE, Change.REGRESSED)
    assert holders(done.folder) == []


def test_a_search_keeps_no_secret_parameter_and_its_answer_is_bundled(cli):
    body = "assert api_key.endswith('1111')\nassert not bug or size < 3, api_key\nstep()"
    script = cli.repro("r.py", body, params="size=4, api_key='1111'")
    given = {"param": {"api_key": "FAKEaaaa1111"}, "out": "out"}
    assert tfrepro.shrink(script, **given, **HERE).answer.conclusion.params == {"size": 3}
    with pytest.raises(tfrepro.UsageError, match=r"--param.*secret"):
        tfrepro.shrink(out="out", resume=True)
    assert tfrepro.shrink(resume=True, **given).answer.conclusion.params == {"size": 3}
    bundled = tfrepro.bundle("out", no_verify=True)
    assert "size=3" in (bundled.folder / "issue.md").read_text()
    assert "<redacted>" in (bundled.folder / "repro.py").read_text()
    assert any("size=3" in note for note in bundled.notes)
    assert any("<redacted>" in note for note in bundled.notes)
    assert holders(cli.folder / "out") == []
