"""`bisect`, `shrink` and `workarounds` as a user runs them, on small packages and plain scripts."""

import shlex
import sys

import pytest

from support import wheels
from support.answers import answer_in, conclusion_in, switches_of
from tfrepro import catalog, store
from tfrepro.cli import main
from tfrepro.model import Answer, ExitCode, PackageChange, Start, Status, UsageError
from tfrepro.reports import answer as answer_report

HERE = ("--env", sys.executable, "--device", "cpu")


@pytest.fixture
def index(tmp_path, cli):
    with wheels.Index(tmp_path / "index") as index:
        cli.environ = {k: v for k, v in cli.environ.items() if not k.startswith("UV_")} | index.variables
        index.tensorflow("2.16.1", "2023-01-01")
        yield index


def test_bisect_holds_companions_and_skips_what_will_not_install(cli, index):
    for month, name in ((1, "held"), (1, "moved"), (3, "held"), (3, "moved")):
        index.add(name, f"{month}.0", f"2024-0{month}-01")
    for minor, needs in enumerate(["moved", "absent", "moved", "moved>=3"], 1):
        code = f"assert {minor} < 4, 'the bug'"
        index.add("widget", f"1.{minor}", f"2024-0{minor}-15", requires=["held", needs], code=code)
    script = cli.write("job.py", "import widget")
    done = cli("bisect", script, "--package", "widget", "--good", "1.1", "--bad", "1.4", "--out", "out")
    assert done.returncode == ExitCode.OK, done.stderr
    assert done.stdout.splitlines()[-1].endswith("widget==1.4")
    answer = answer_in(cli.folder / "out")
    edge = answer.conclusion
    assert (edge.package, edge.fixing, edge.last, edge.first) == ("widget", False, "1.3", "1.4")
    assert (edge.also_changed, edge.companions) == ((PackageChange("moved", "1.0", "3.0"),), ())
    assert [row[0] for row in answer.rows] == ["1.1", "1.2", "1.3", "1.4"]
    first, uninstallable, last_good, bad = answer.statuses
    assert (first, last_good, bad) == (Status.CLEAR, Status.CLEAR, Status.SHOWS)
    assert uninstallable in (Status.OTHER, Status.UNKNOWN)
    assert "moved" in done.stdout
    assert {str(r.case.environment.as_of) for r in cli.records()} >= {"2024-01-15", "2024-04-15"}


def test_bisect_names_the_companions_when_holding_them_hides_the_failure(cli, index):
    index.add("helper", "1.0", "2024-01-01")
    index.add("helper", "2.0", "2024-02-01", code="raise RuntimeError('the bug')")
    for month in (1, 2):
        index.add("widget", f"{month}.0", f"2024-0{month}-15", requires=["helper"])
    script = cli.write("job.py", "import helper")
    done = cli("bisect", script, "--package", "widget", "--good", "1.0", "--bad", "2.0", "--out", "out")
    assert done.returncode == ExitCode.OK, done.stderr
    assert conclusion_in(cli.folder / "out").companions == (PackageChange("helper", "1.0", "2.0"),)
    assert "helper" in done.stdout


def test_an_unpublished_end_names_the_nearest_releases(cli, index):
    done = cli("bisect", cli.write("job.py", ""), "--good", "2.16.1", "--bad", "2.99")
    assert done.returncode == ExitCode.USAGE
    [message] = done.stderr.splitlines()
    assert "2.99" in message
    assert "2.16.1" in message


def sized(cli, tables=""):
    body = """
        if size > 4:
            raise ValueError("too large")
        if bug and size >= 3:
            raise RuntimeError("the bug")
        step()
    """
    return cli.repro("sized.py", body, params="size=4, seed=5", tables=tables)


def test_shrink_prints_a_command_that_fails_again_and_resumes_for_nothing(cli):
    repro = sized(cli, "[tool.tfrepro.shrink]\nsize = 2")
    done = cli("shrink", repro, *HERE, "--out", "out")
    assert done.returncode == ExitCode.OK, done.stderr
    assert conclusion_in(cli.folder / "out").params == {"size": 3}
    assert done.stdout.splitlines()[-1].endswith("size=3")
    command = next(line for line in done.stdout.splitlines() if line.startswith("tfrepro run"))
    cli(*shlex.split(command)[1:], "--out", "again")
    [record] = cli.records("again")
    assert (record.case.workload.params["size"], record.result.verdict) == (3, "reproduced")
    attempts = len(cli.rows())
    assert cli("shrink", "--resume", "--out", "out").stdout == done.stdout
    assert len(cli.rows()) == attempts


def test_a_rejected_value_is_no_boundary(cli):
    done = cli("shrink", sized(cli), *HERE, "--variant", "good", "--boundary", "size", "--out", "out")
    answer = answer_in(cli.folder / "out")
    assert (done.returncode, answer.conclusion) == (ExitCode.UNDECIDED, None)
    assert "size=8" in answer.doubt
    assert "too large" in answer.doubt


def test_workarounds_finds_a_python_call_for_a_users_script(cli):
    cli.write(
        "tensorflow/__init__.py",
        """
        from types import SimpleNamespace as N
        __version__, options = "2.2.0", {}
        config = N(optimizer=N(set_experimental_options=options.update))
        """,
    )
    script = cli.write("job.py", "import tensorflow as tf\nassert tf.options == {'remapping': False}")
    done = cli("workarounds", script, *HERE, "--out", "out")
    assert done.returncode == ExitCode.OK, done.stderr
    assert switches_of(conclusion_in(cli.folder / "out")) == ["remapping_off"]
    assert done.stdout.splitlines()[-1].endswith("remapping_off")
    assert 'tf.config.optimizer.set_experimental_options({"remapping": False})' in done.stdout.splitlines()


def test_a_declared_workaround_is_tried_and_a_second_search_gets_its_own_folder(cli):
    repro = sized(cli, "[tool.tfrepro.workarounds.no_bug]\nparams = { bug = false }")
    cli.run(repro, "--variant", "bad")
    (cli.folder / "out" / "workarounds").mkdir()
    done = cli("workarounds", repro, *HERE, "--out", "out")
    assert "--param bug=False" in done.stdout, done.stderr
    assert store.answered(cli.folder / "out") == [cli.folder / "out" / "workarounds-2"]


def test_nothing_to_follow_is_undecided(cli):
    done = cli("workarounds", cli.write("job.py", ""), *HERE, "--out", "out")
    answer = answer_in(cli.folder / "out")
    assert (done.returncode, answer.trouble, answer.conclusion) == (ExitCode.UNDECIDED, None, None)
    assert [record.ok for record in cli.records() if record.start is Start.FRESH] == [True] * 3
    assert done.stdout.splitlines()[-1] == answer.headline


@pytest.mark.parametrize(
    ("args", "named"),
    [
        (["bisect", "conv_lstm", "--good", "2.1.0"], ["--bad"]),
        (["bisect", "conv_lstm", "--good", "x", "--bad", "2.1"], ["--good", "'x'"]),
        (["bisect", "conv_lstm", "--good", "2.0", "--bad", "2.1", *HERE], [sys.prefix, "pip freeze"]),
        (["workarounds", "conv_lstm", "unet_merge"], ["workarounds", "2"]),
        (["shrink", "job.py", "--boundary", "n"], ["job", "--boundary"]),
        (["shrink", "conv_lstm", "--boundary", "virtual_gpu"], ["virtual_gpu", "--boundary"]),
        (["shrink", "conv_lstm", "--budget", "0"], ["--budget"]),
    ],
)
def test_bad_input_is_refused_before_any_folder_is_made(cli, monkeypatch, capsys, args, named):
    cli.write("job.py", "")
    monkeypatch.chdir(cli.folder)
    assert main(args) == ExitCode.USAGE
    message = capsys.readouterr().err
    for name in named:
        assert name in message
    assert not (cli.folder / "results").exists()


@pytest.mark.parametrize(
    ("table", "named"),
    [
        ("[tool.tfrepro.shrink]\nsise = 2", "'sise'"),
        ("[tool.tfrepro.workarounds.idle]\nabout = 'b'", "idle.*nothing"),
        ("[tool.tfrepro.workarounds.a]\nsetup = ['(']", "setup.*Python"),
        ("[tool.tfrepro.workarounds.a]\nparam = {}", "'param'"),
    ],
)
def test_a_broken_declaration_is_named(cli, table, named):
    with pytest.raises(UsageError, match=named):
        catalog.read_script(cli.folder / sized(cli, table))


def test_log_text_stays_text_in_markdown():
    rows, facts = (("a | <b>",),), {"paste": "```\nx"}
    text = answer_report.markdown(Answer("shrink", "w", "k", "cpu", "", True, "*", (), ("h",), rows, facts))
    assert r"a \| \<b\>" in text
    assert "````text\n```\nx\n````" in text
