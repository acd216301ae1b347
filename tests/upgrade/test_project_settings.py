"""`[tool.tfrepro]` in pyproject.toml."""

import sys

import pytest

import tfrepro
from tfrepro.cli import arguments, settings
from tfrepro.model import ExitCode, UsageError

TABLE = """
[tool.tfrepro]
workloads = ["train.py"]
args = ["--epochs", 1]
old = "uv.lock"
upgrade = "tensorflow"
threshold = 15
with = "triton"
setenv = { SEED = 3 }
out = "gate"
[tool.tfrepro.run]
repeat = 2
"""
SHARED = {"targets": ["train.py"], "args": ["--epochs", "1"], "with_": ["triton"], "setenv": ["SEED=3"]}
CHECK = SHARED | {"old": "uv.lock", "upgrade": ["tensorflow"], "threshold": "15", "out": "gate"}


def given(tmp_path, line, table=TABLE):
    (tmp_path / "pyproject.toml").write_text(table, "utf-8-sig", newline="\r\n")
    found = settings.under(*arguments.parse(line.split()), tmp_path)
    return {name: value for name, value in found.items() if value != []}


def without(keywords, name):
    return {key: value for key, value in keywords.items() if key != name}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("check", CHECK),
        ("check train.py --threshold 5 --setenv A=b", CHECK | {"threshold": "5", "setenv": ["A=b"]}),
        ("check --new 2.22", without(CHECK, "upgrade") | {"new": "2.22"}),
        ("check conv_lstm", without(CHECK, "args") | {"targets": ["conv_lstm"]}),
        ("check --", without(CHECK, "args")),
        ("check --resume", {"resume": True, "out": "gate"}),
        ("run", SHARED | {"repeat": 2, "out": "gate"}),
        ("workarounds", SHARED),
        ("compare a b", {"old": "a", "new": "b", "threshold": "15"}),
        ("report a", {"targets": ["a"]}),
    ],
)
def test_each_command_takes_what_it_has_a_flag_for_and_flags_win(tmp_path, line, expected):
    assert given(tmp_path, line) == expected


@pytest.mark.parametrize("text", ["[project]\ndependencies = ['tfrepro']", "[broken"])
def test_without_the_table_nothing_changes(tmp_path, capsys, text):
    assert (given(tmp_path, "check --old a", text), capsys.readouterr().err) == ({"old": "a"}, "")


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("treshold = 5", ["'treshold'", "threshold?"]),
        ("resume = true", ["'resume'"]),
        ("run.old = 'a'", ["'old'", "run"]),
        ("check = 1", ["check"]),
        ("old = 2.20", ["old", "2.20"]),
        ("old = ['a', 'b']", ["old", "['a', 'b']"]),
        ("repeat = 2.5", ["repeat", "2.5"]),
        ("timeout = 'long'", ["timeout"]),
        ("no-turns = 'yes'", ["no-turns"]),
        ("size = 'big'", ["size", "'big'", "smoke", "reported"]),
        ("args = '--epochs 1'", ["args", '["--epochs", "1"]']),
        ("old = ", ["line 2"]),
    ],
)
def test_a_bad_table_is_an_error_that_names_the_file_and_the_cause(tmp_path, text, named):
    with pytest.raises(UsageError) as refusal:
        given(tmp_path, "check", f"[tool.tfrepro]\n{text}\n")
    assert [name for name in ["pyproject.toml", *named] if name not in str(refusal.value)] == []


def test_a_bundle_reads_only_what_its_attempts_may_write(tmp_path):
    table = "[tool.tfrepro]\nwritable = 'w'\nunconfined = true\nrepeat = 9\nout = 'o'\ninclude = 'i'"
    assert given(tmp_path, "bundle a", table) == {"folder": "a", "writable": ["w"], "unconfined": True}


def test_the_sides_at_the_top_are_only_those_of_a_check(tmp_path):
    table = "[tool.tfrepro]\nold = 'a'\nnew-switch = 'eager'\nold-env = 'b'\nout = 'o'"
    assert given(tmp_path, "check", table) == {"old": "a", "new_switch": ["eager"], "out": "o"}
    assert given(tmp_path, "explain", table) == {}
    assert given(tmp_path, "compare x y", table) == {"old": "x", "new": "y"}


def test_a_bare_check_is_the_gate(cli):
    cli.write("t.py", "import os, sys\nprint('score', float(sys.argv[1]) * int(os.environ.get('SIGN', 1)))")
    table = f"""
        [tool.tfrepro]
        workloads = "t.py"
        args = ["7"]
        old = '{sys.executable}'
        new-setenv = "SIGN=-1"
        judge = ["failures", "results"]
        device = "cpu"
    """
    cli.write("pyproject.toml", table)
    done = cli("check")
    [folder] = (cli.folder / "results").iterdir()
    [case] = tfrepro.load(folder).comparison.cases
    [changed] = case.troubles
    assert (done.returncode, changed.old[0].low, changed.new[0].low) == (ExitCode.FAILURE, 7, -7)
    used = done.stderr.splitlines()[0].rpartition(": ")[2]
    assert used.split(", ") == ["workloads", "args", "old", "new-setenv", "judge", "device"]
