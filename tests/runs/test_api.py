"""The Python API, as docs/api.md describes it."""

import datetime
import gzip
import io
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tfrepro
from support.cli import REPOSITORY
from tfrepro import runner
from tfrepro.model import Change

HERE = {"env": sys.executable, "device": "cpu"}


@pytest.fixture(autouse=True)
def in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_importing_it_loads_nothing_else():
    code = "import sys, tfrepro; print(*(name for name in sys.modules if name.startswith('tfrepro')))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["tfrepro"]


@pytest.mark.parametrize("name", tfrepro.__all__)
def test_every_public_name_is_on_the_api_page(name):
    assert getattr(tfrepro, name).__name__ == name
    assert re.search(rf"`{name}\b", (REPOSITORY / "docs/api.md").read_text())


def test_a_run_returns_what_it_stored_and_prints_nothing(cli, capfd):
    script = cli.write("s.py", "import os, sys\nraise ValueError(os.environ['MODE'] + sys.argv[1])")
    before = dict(os.environ), os.getcwd()
    done = tfrepro.run(Path(script), **HERE, repeat=2, setenv={"MODE": "fast"}, args=["er"])
    assert (done.exit_code, list(done.frame().summary)) == (1, ["ValueError: faster"] * 2)
    [failure] = done.troubles.values()
    assert (failure.signature.name, failure.shown, failure.attempts) == ("ValueError", 2, 2)
    assert (done.folder / "results.csv").is_file()
    assert tfrepro.load(done.folder) == done
    assert (capfd.readouterr(), (dict(os.environ), os.getcwd())) == (("", ""), before)


def test_a_check_a_search_and_a_bundle_follow_one_trouble(cli):
    repro = cli.repro("sized.py", "assert not bug or size < 3, 'the bug'\nstep()", params="size=4")
    ran = tfrepro.run(repro, **HERE, variant="bad", out="out")
    shrunk = tfrepro.shrink(repro, **HERE, out=ran.folder)
    assert shrunk.answer.conclusion.params == {"size": 3}
    assert [shrunk.answer.trouble.signature] == [failure.signature for failure in ran.troubles.values()]
    assert tfrepro.load(shrunk.folder) == shrunk
    bundled = tfrepro.bundle(ran.folder)
    assert (bundled.exit_code, bundled.archive.is_file()) == (0, True)
    assert any(shrunk.answer.headline in note for note in bundled.notes)
    assert tfrepro.load(bundled.folder).verification.status == "same"
    checked = tfrepro.check(repro, old=sys.executable, new=sys.executable, device="cpu", variant="bad")
    assert (checked.exit_code, len(checked.frame())) == (0, 6)
    assert tfrepro.load(checked.folder) == checked


def test_resuming_from_elsewhere_runs_in_the_first_folder_and_stays_here(cli, tmp_path, monkeypatch):
    cli.write("data.txt", "")
    tfrepro.run(cli.write("s.py", "open('data.txt')"), **HERE, out="out")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    monkeypatch.setattr(os, "chdir", None)
    done = tfrepro.run(out="../out", resume=True, repeat=2)
    monkeypatch.undo()
    assert (done.exit_code, len(done.records)) == (0, 2)


def test_ctrl_c_brings_what_was_finished(cli, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(runner.Listener, "finished", interrupt)
    with pytest.raises(tfrepro.Interrupted) as stop:
        tfrepro.run(cli.write("s.py", ""), **HERE, repeat=3)
    assert (stop.value.result.exit_code, len(stop.value.result.frame())) == (3, 1)
    assert pickle.loads(pickle.dumps(stop.value)).result == stop.value.result


def test_a_short_password_does_not_garble_the_evidence(cli):
    done = tfrepro.run(cli.write("s.py", "exit('epoch 1 of 10')"), **HERE, setenv="DB_PASSWORD=1")
    assert done.records[0].result.summary.endswith("epoch 1 of 10")


@pytest.mark.parametrize(
    ("name", "values", "comparable"),
    [
        ("MAX_TOKEN_LEN", ("128", "512"), False),
        ("AUTH_MODE", ("basic", "digest"), False),
        ("ENCRYPTION_KEY", ("918273645", "918273646"), False),
        ("DB_PASS", ("hunter21", "hunter22"), True),
        ("AWS_ACCESS_KEY_ID", ("ASIAMADEUP0123456789", "ASIAMADEUP9876543210"), True),
        ("BACKEND_TOKEN", ("q8Zr41LmN0pXc7", "Zk4Bn8Wd2Lp6Yc"), True),
        ("END_TOKEN", ("Qx7Lm2Pz9Rt5Vw8Kj3Hn6", "Zk4Bn8Wd2Lp6Yc9Tq1Mv5"), True),
        ("HF_TOKEN", ("Qx7Lm2Pz9Rt5Vw8Kj3Hn6", "Zk4Bn8Wd2Lp6Yc9Tq1Mv5"), True),
    ],
)
def test_a_setting_makes_another_workload_and_a_new_credential_does_not(cli, name, values, comparable):
    script = cli.write("s.py", "")
    old, new = (tfrepro.run(script, **HERE, setenv={name: value}) for value in values)
    compared = tfrepro.compare(old.folder, new.folder, out="compared")
    [case] = compared.comparison.cases
    assert (case.change is not Change.NOT_COMPARED) == comparable
    assert any(name in note for note in compared.comparison.notes) == comparable
    assert tfrepro.load("compared").comparison == compared.comparison
    assert (values[0] in (old.folder / "run.json").read_text()) == (name == "MAX_TOKEN_LEN")


@pytest.mark.parametrize(
    ("command", "keywords", "named"),
    [
        ("run", {"repaet": 3}, ["'repaet'", "repeat?"]),
        ("run", {"targets": "a.py"}, ["'targets'"]),
        ("run", {"repeat": "3"}, ["--repeat", "'3'"]),
        ("run", {"repeat": True}, ["--repeat", "True"]),
        ("run", {"timeout": 10**400}, ["--timeout"]),
        ("run", {"unconfined": "no"}, ["--unconfined", "'no'"]),
        ("run", {"env": 2.20}, ["--env", "2.2"]),
        ("run", {"size": "large"}, ["--size", "'large'"]),
        ("run", {"as_of": datetime.date(2999, 1, 1)}, ["2999"]),
        ("check", {"env": "2.22.0"}, ["'env'"]),
        ("check", {"old": "2.21.0"}, ["--old", "--new"]),
        ("check", {"threshold": 0.1}, ["--threshold", "10%", "0.1%"]),
        ("bisect", {"good": 2.19, "bad": "2.22.0"}, ["--good", "2.19"]),
        ("shrink", {"budget": "long"}, ["--budget", "'long'"]),
        ("workarounds", {"jobs": 2}, ["'jobs'"]),
        ("workarounds", {"env": ["2.21.0", "2.22.0"]}, ["--env"]),
        ("run", {"setenv": {"A": None}}, ["--setenv", "None"]),
        ("workarounds", {"old": []}, ["--old", "[]"]),
        ("workarounds", {"out": 3}, ["--out", "3"]),
        ("compare", {"new": None}, ["new", "None"]),
        ("load", {}, ["conv_lstm"]),
    ],
)
def test_bad_input_raises_usage_error_before_any_work(command, keywords, named):
    with pytest.raises(tfrepro.UsageError) as refusal:
        getattr(tfrepro, command)("conv_lstm", **keywords)
    assert [name for name in named if name not in str(refusal.value)] == []
    assert not os.listdir()


def test_scan_takes_a_stream_and_leaves_it_open():
    stream = io.BytesIO(gzip.compress(b"terminate called after throwing an instance of 'std::bad_alloc'\n"))
    assert list(tfrepro.scan(stream).frame().line_number) == [1]
    assert not stream.closed
    with pytest.raises(tfrepro.UsageError, match="StringIO"):
        tfrepro.scan(io.StringIO("text"))
