"""Every screen and Markdown page, word for word. conftest.py says how to renew them."""

import io
import re
import zipfile
from html import unescape
from pathlib import Path

import example_runs
import example_searches as searches
import pytest
from rich.console import Console

from support.cli import REPOSITORY
from tfrepro.cli import main
from tfrepro.model import Blame, Reason, RunOptions, Triage, Whose
from tfrepro.reports import answer, comparison, html, markdown, terminal, triage
from tfrepro.reports.summary import Grid

OPTIONS = RunOptions(targets=("train.py",), args=("--epochs", "2"))
SEARCHES = {
    "bisect": searches.BISECT,
    "shrink": searches.SHRINK,
    "workarounds": searches.WORKAROUNDS,
    "newest": searches.NEWEST,
    "explain": searches.EXPLAIN,
}


def screen(show, *shown):
    """Return what a report prints in 80 columns."""
    console = Console(file=io.StringIO(), width=80, highlight=False, color_system=None, legacy_windows=False)
    show(*shown, console)
    return console.file.getvalue()


def titled(texts):
    return "\n".join(f"======== {title}\n{text}" for title, text in texts.items())


def visible_text(folder):
    """Return the words of a report.html, without its style and its charts."""
    source = (folder / html.REPORT).read_text(encoding="utf-8")
    source = re.sub(r"<(style|svg)\b.*?</\1>", "", source, flags=re.DOTALL)
    words = unescape(re.sub(r"<[^>]*>", " ", source))
    return "".join(" ".join(line.split()) + "\n" for line in words.splitlines() if line.strip())


def test_a_run(snapshot):
    one, two = Grid(example_runs.run_on_the_cpu()), Grid(example_runs.run_on_two_devices())
    screens = {
        "one device": screen(terminal.show, one, Path("out")),
        "two devices": screen(terminal.show, two, Path("out")),
        "unfinished": screen(terminal.show, Grid(example_runs.unfinished_run_on_a_cluster()), Path("out")),
    }
    snapshot("run.txt", titled(screens))
    snapshot("results.md", markdown.render(one))


def test_a_check(snapshot):
    snapshot("check.txt", screen(comparison.show, example_runs.check()))
    snapshot("comparison.md", comparison.to_markdown(example_runs.check()))
    snapshot("check-cut.txt", screen(comparison.show, example_runs.check_of_a_long_job()))


def test_the_html_pages(snapshot, tmp_path):
    html.write_report(tmp_path, Grid(example_runs.run_on_the_cpu()))
    pages = {"run": visible_text(tmp_path)}
    no_attempts = html.StoredSide(tmp_path, [])
    html.write_comparison(tmp_path, example_runs.check(), no_attempts, no_attempts)
    pages["check"] = visible_text(tmp_path)
    snapshot("report-html.txt", titled(pages))


@pytest.mark.parametrize("command", SEARCHES)
def test_a_search(snapshot, command):
    screens = {}
    for title, search in SEARCHES[command].items():
        worded = answer.word(command, search, OPTIONS)
        screens[title] = screen(answer.show, worded) + f"facts: {', '.join(worded.facts)}\n"
    snapshot(f"{command}.txt", titled(screens))


def test_answers_in_markdown(snapshot):
    bisected = answer.word("bisect", searches.BISECT["first bad"], OPTIONS)
    switched = answer.word("workarounds", searches.WORKAROUNDS["several"], OPTIONS)
    reduced = answer.word("shrink", searches.SHRINK["source"], OPTIONS)
    pages = {
        "bisect": answer.markdown(bisected),
        "bisect, in brief": answer.markdown(bisected, brief=True),
        "workarounds, in brief": answer.markdown(switched, brief=True),
        "shrink": answer.markdown(reduced),
    }
    snapshot("answers-in-markdown.txt", titled(pages))


def triage_screen(trouble, attempt, conclusion, **steps):
    found = answer.word("triage", searches.search(conclusion, trouble), OPTIONS)
    worded = [answer.word(command, search, OPTIONS) for command, search in steps.items()]
    return screen(triage.show, triage.word(found, worded, conclusion, attempt, Path("out")))


def test_a_triage(snapshot):
    def verified(*blame, **more):
        return Triage((), bundle="bundle", verified=True, blame=Blame(*blame, **more))

    screens = {
        "a cost": triage_screen(
            searches.COST,
            searches.WELL,
            verified(Whose.UPSTREAM, Reason.SWITCH, "tensorflow", "onednn_off"),
            newest=searches.NEWEST["still there"],
            explain=searches.EXPLAIN["time"],
            shrink=searches.SHRINK["parameters"],
            workarounds=searches.WORKAROUNDS["several"],
            bisect=searches.BISECT["first bad"],
        ),
        "a failure that is fixed": triage_screen(
            searches.INTERMITTENT,
            searches.FAILED,
            verified(Whose.KNOWN, Reason.FIXED, subject="TensorFlow 2.21.0"),
            newest=searches.NEWEST["gone"],
            explain=searches.EXPLAIN["leak"],
            shrink=searches.SHRINK["source"],
            workarounds=searches.WORKAROUNDS["partial"],
            bisect=searches.BISECT["first fixed"],
        ),
        "a changed result": triage_screen(
            searches.CHANGED_RESULT,
            searches.WELL,
            Triage((), bundle="bundle", verification="Not verified: the script ended well."),
            newest=searches.NEWEST["fails otherwise"],
            explain=searches.EXPLAIN["nowhere"],
            shrink=searches.SHRINK["source"],
            workarounds=searches.WORKAROUNDS["none"],
            bisect=searches.BISECT["skipped releases"],
        ),
        "a short budget": triage_screen(
            searches.FAILURE,
            searches.FAILED,
            verified(Whose.UPSTREAM, Reason.WORKS_EAGERLY, "tensorflow", unconfirmed=True),
            **dict.fromkeys(SEARCHES, searches.OUT_OF_TIME)
            | {"workarounds": searches.WORKAROUNDS["unconfirmed"]},
        ),
        "out of time": triage_screen(
            searches.FAILURE,
            searches.FAILED,
            Triage((), old_has_it=True, verification="There is no report: the disk is full"),
            **dict.fromkeys(SEARCHES, searches.OUT_OF_TIME),
        ),
    }
    snapshot("triage.txt", titled(screens))


def test_what_the_first_release_stored(snapshot, tmp_path, monkeypatch, capsys):
    """Its check is judged again, so this also holds the reasons that a comparison gives."""
    with zipfile.ZipFile(REPOSITORY / "tests/fixtures/format-1.zip") as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    screens = {}
    for folder in ("check", "search"):
        main(["report", folder])
        screens[folder] = capsys.readouterr().out
    snapshot("stored.txt", titled(screens))
