"""Outside sources/, a folder of results holds no secret, and its verdicts are those of the raw text."""

import hashlib
import json
import subprocess
import sys
import venv
import zipfile

import pytest

import tfrepro
from support.cli import eventually
from tfrepro.model import Change, Outcome
from tfrepro.scrubbing import SecretScrubber

HERE = {"env": sys.executable, "device": "cpu", "out": "out"}
HEX = hashlib.sha1(b"FAKE").hexdigest()
TOKEN = "FAKEq7Zx2Lm9Vb4Tn8Kd1Rw6Yc3Hs5Jp"


@pytest.fixture(autouse=True)
def _in_its_folder(cli, monkeypatch):
    monkeypatch.chdir(cli.folder)


def holders(folder):
    """The files outside sources/ that hold a made-up secret."""
    contents = {}
    for path in folder.rglob("*"):
        if path.suffix == ".zip":
            with zipfile.ZipFile(path) as archive:
                contents |= {name: archive.read(name) for name in archive.namelist()}
        elif path.is_file() and not path.is_relative_to(folder / "sources"):
            contents[path] = path.read_bytes()
    assert len(contents) > 5
    return [name for name, data in contents.items() if b"FAKE" in data or HEX.encode() in data]


def log_of(done):
    return (done.folder / "attempts" / done.records[0].id / "log.txt").read_text()


def test_a_run_and_its_bundle(cli):
    cli.write("helper.py", "DB_PASSWORD = 'FAKEword'")
    source = f"""
        import os, sys, helper
        settings = {{"mail": {{"password": "FAKEletter"}}}}
        print(settings, helper.DB_PASSWORD, 1, os.getcwd(), "sha1", "{HEX[::-1]}")
        print("api_key=FA" + "KE" * 1 + "computed", sys.argv)
        os.system("echo wandb login {HEX}")
        HOOK = "https://chat.example.invalid/bot1:{TOKEN}/send"
        raise ValueError(settings["mail"]["password"] + " was refused by " + HOOK)
    """
    done = tfrepro.run(cli.write("s.py", source), args=["--space", TOKEN[:-2] + "x9"], **HERE)
    assert done.records[0].evidence.raised.message.startswith("<redacted> was refused by https://chat.")
    assert f"<redacted> 1 {cli.folder} sha1 {HEX[::-1]}" in log_of(done)
    assert tfrepro.bundle("out").exit_code == 0
    assert holders(done.folder) == []


def test_a_run_that_is_killed_while_an_attempt_prints_one(cli):
    cli.write("a.py", "print('done')")
    cli.write("b.py", "import time\nprint('password=FAKEword', flush=True)\ntime.sleep(60)")
    out = cli.folder / "out"
    process = cli.start("run", "a.py", "b.py", "--env", sys.executable, "--device", "cpu", "--out", out)
    try:
        eventually(lambda: any(b"FAKE" in log.read_bytes() for log in out.rglob("b-*/log.txt")))
    finally:
        process.kill()
        process.communicate()
    assert holders(out) == []


def test_a_notebooks_skipped_installation(cli):
    line = (
        f"!pip install --index-url https://pypi.example.invalid/{TOKEN}/simple git+https://FAKE1@h.invalid/x"
    )
    cells = [{"cell_type": "code", "source": line, "metadata": {}}]
    done = tfrepro.run(cli.write("n.ipynb", json.dumps({"cells": cells, "nbformat": 4})), **HERE)
    assert "pip install --index-url https://pypi.example.invalid/<redacted_" in log_of(done)
    assert holders(done.folder) == []


def test_the_diagnosis_reads_the_raw_text(cli):
    done = tfrepro.run(cli.write("s.py", "password = 'MemoryError'\nraise MemoryError"), **HERE)
    assert (done.records[0].result.outcome, "MemoryError" in log_of(done)) == (Outcome.OOM, False)


@pytest.mark.parametrize(
    ("line", "change"),
    [
        ("print('token:', 128001 if new else 200002)", Change.RESULTS_CHANGED),
        ("print('password:', 0.91 if new else 0.12)", Change.RESULTS_CHANGED),
        ("password = '123456'; print(0.9123456 if new else 0.1123456)", Change.RESULTS_CHANGED),
        ("print(b64encode(sha256(bytes(new)).digest(), b'xy').decode(), 64)", Change.RESULTS_CHANGED),
        ("print(b64encode(sha256().digest(), b'xy').decode(), 64)", Change.UNCHANGED),
    ],
)
def test_what_differs_between_the_sides_still_differs(cli, line, change):
    for name in ("old", "new"):
        venv.create(name, symlinks=True)
    top = "import sys\nfrom base64 import b64encode\nfrom hashlib import sha256\n"
    script = cli.write("s.py", f"{top}new = sys.prefix.endswith('new')\n{line}")
    done = tfrepro.check(script, old="./old", new="./new", device="cpu", judge="failures,results")
    assert done.comparison.cases[0].change is change


SHRINKS = """
    password = "FAKEword"
    unused = 1
    def connect(word):
        return {"a": 1}[word[:1].lower()]
    connect(password)
"""


def test_a_shrink_writes_none_and_resumes(cli):
    done = tfrepro.shrink(cli.write("s.py", SHRINKS), **HERE)
    smallest = (done.folder / "smallest.py").read_text()
    assert ("<redacted>" in smallest, done.answer.conclusion.files) == (True, {"smallest.py": smallest})
    tfrepro.bundle("out", no_verify=True)
    assert holders(done.folder) == []
    resumed = tfrepro.shrink(out="out", resume=True)
    assert (resumed.answer.conclusion, holders(done.folder)) == (done.answer.conclusion, [])


def test_a_triage_writes_none(cli):
    script = cli.write("s.py", f"def send(to):\n    raise ValueError('refused')\nsend({TOKEN!r})")
    done = tfrepro.triage(script, **HERE)
    assert (done.answer.conclusion.verified, holders(done.folder)) == (True, [])
    assert tfrepro.triage(out="out", resume=True).answer.conclusion.bundle == done.answer.conclusion.bundle


def test_a_smallest_script_without_secrets_runs(cli):
    source = "token = str(1)\npassword = token\nraise ValueError(password + password)"
    done = tfrepro.shrink(cli.write("s.py", source), **HERE)
    ran = subprocess.run([sys.executable, done.folder / "smallest.py"], capture_output=True, text=True)
    assert ran.stderr.splitlines()[-1] == "ValueError: 11"


def test_a_shrink_whose_state_lies_beside_its_results_resumes(cli):
    done = tfrepro.shrink(cli.write("s.py", "a = 1\nraise ValueError"), **HERE)
    path = done.folder / "sources/reduction.json"
    state = json.loads(path.read_text())
    del state["written"]
    path.unlink()
    (done.folder / path.name).write_text(json.dumps(state))
    assert tfrepro.shrink(out="out", resume=True).answer.conclusion == done.answer.conclusion
    assert list(done.folder.rglob(path.name)) == [path]


@pytest.mark.timeout(30)
def test_the_largest_log_takes_no_age():
    line = "I0000 tensorflow/core/common_runtime/executor.cc:{0}] step {0} key path /job:localhost/task:0\n"
    log = "".join(line.format(step) for step in range(110_000))
    assert len(log) > 10 << 20
    assert SecretScrubber().text(f"{log}password=FAKE") == f"{log}password=<redacted>"


def test_a_test_whose_id_holds_a_secret_is_named_by_its_place(cli, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", TOKEN)
    source = """
        import os, pytest
        @pytest.mark.parametrize("key", ["none", os.environ["SHOP_API_KEY"]])
        def test_login(key):
            assert key == "none"
    """
    done = tfrepro.run(cli.write("test_a.py", source), **HERE)
    found = [(record.case.workload.target, record.result.outcome) for record in done.records]
    assert found == [("test_login[none]", Outcome.OK), ("test_login[#2]", Outcome.ERROR)]
    assert not holders(done.folder)


@pytest.mark.parametrize(
    "arguments",
    [
        '"user,password", [("ann", "FAKEword")]',
        '["user", "password"], [pytest.param("ann", "FAKEword")]',
        '"password", ["FAKEword"]',
    ],
)
def test_a_parameter_of_a_test_is_a_secret_by_its_name(cli, arguments):
    source = f"""
        import pytest
        @pytest.fixture
        def user(): ...
        @pytest.mark.parametrize({arguments})
        def test_login(user, password):
            raise ValueError(password)
    """
    done = tfrepro.run(cli.write("test_a.py", source), **HERE)
    assert [record.case.workload.target for record in done.records] == ["test_login[#1]"]
    assert not holders(done.folder)


@pytest.mark.parametrize("repeat", [1, 2], ids=["in place", "isolated"])
def test_a_secret_from_a_file_outside_the_project_is_removed(cli, tmp_path_factory, repeat):
    settings = tmp_path_factory.mktemp("home") / "login.json"
    settings.write_text('{"user": "ann", "password": "FAKEword"}')
    source = f"import json\nraise ValueError(list(json.load(open({str(settings)!r})).values()))"
    done = tfrepro.run(cli.write("a.py", source), repeat=repeat, **HERE)
    assert done.records[0].evidence.raised.message == "['ann', '<redacted>']"
    assert done.records[0].evidence.reads == ()
    assert not holders(done.folder)


def test_the_time_of_a_token_is_no_secret():
    assert SecretScrubber().text("time per token: 7654ms") == "time per token: 7654ms"
