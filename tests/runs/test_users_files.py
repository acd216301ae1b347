"""No command overwrites a file that tfrepro did not write."""

import sys

import pytest

import tfrepro
from tfrepro.model import ExitCode

HERE = {"env": sys.executable, "device": "cpu", "out": "out"}
MINE = "my own work\n"


@pytest.fixture(autouse=True)
def _in_its_folder(cli, monkeypatch):
    monkeypatch.chdir(cli.folder)


@pytest.fixture
def run(cli):
    return tfrepro.run(cli.write("s.py", ""), **HERE).folder


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("report.html", "<!doctype html>\n<title>My report on tfrepro</title>"),
        ("comparison.md", "## My comparison\n"),
        ("comparison.json", '{"format": 1, "cases": []}'),
    ],
)
def test_compare_refuses_before_it_writes_anything(cli, run, name, text):
    cli.write(f"c/{name}", text)
    with pytest.raises(tfrepro.UsageError, match=name):
        tfrepro.compare(run, run, out="c")
    assert {path.name: path.read_text() for path in (cli.folder / "c").iterdir()} == {name: text}


def test_compare_keeps_a_link(cli, run):
    (cli.folder / "report.html").symlink_to("nowhere")
    with pytest.raises(tfrepro.UsageError, match=r"report\.html"):
        tfrepro.compare(run, run, out=".")
    assert (cli.folder / "report.html").is_symlink()


@pytest.mark.parametrize("out", [".", "out"])
def test_compare_writes_over_its_own_files(run, out):
    tfrepro.compare(run, run, out=out)
    tfrepro.compare(run, run, out=out, threshold=25)
    assert '"threshold": 0.25' in (run.parent / out / "comparison.json").read_text()


@pytest.mark.parametrize("name", ["results.csv", "results.json", "results.md", "junit.xml", "report.html"])
def test_a_table_does_not_replace_what_the_script_wrote(cli, name):
    done = tfrepro.run(cli.write("s.py", f"open('out/{name}', 'w').write({MINE!r})"), **HERE)
    assert (done.exit_code, name in done.unwritten) == (ExitCode.COULD_NOT_RUN, True)
    assert (done.folder / name).read_text() == MINE
    (done.folder / name).unlink()
    assert [tfrepro.report("out").exit_code for _ in range(2)] == [ExitCode.OK, ExitCode.OK]


def test_a_resumed_shrink_keeps_an_edited_script(cli):
    smallest = tfrepro.shrink(cli.write("s.py", "a = 1\nraise ValueError"), **HERE).folder / "smallest.py"
    written = smallest.read_text()
    smallest.write_text(MINE)
    with pytest.raises(tfrepro.UsageError, match=r"smallest\.py"):
        tfrepro.shrink(out="out", resume=True)
    assert smallest.read_text() == MINE
    smallest.unlink()
    tfrepro.shrink(out="out", resume=True)
    assert smallest.read_text() == written


def test_doctor_keeps_a_file_that_appears_while_it_works(cli, monkeypatch):
    def examine(*_):
        cli.write("notes.md", MINE)
        return []

    monkeypatch.setattr("tfrepro.api.doctoring.examine", examine)
    done = tfrepro.doctor(env=sys.executable, out="notes.md")
    assert (done.exit_code, (cli.folder / "notes.md").read_text()) == (ExitCode.COULD_NOT_RUN, MINE)
