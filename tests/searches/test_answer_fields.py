"""An answer's typed fields, and the reports that are made from them and not from its words."""

from dataclasses import replace
from pathlib import Path

import msgspec
import pytest

from support.attempts import case_of
from tfrepro.model import (
    Answer,
    Bisection,
    Boundary,
    Clear,
    Cost,
    Explanation,
    Measure,
    Newest,
    Ratio,
    RunOptions,
    Search,
    Shift,
    Shows,
    Status,
    Switch,
    Topic,
    Triage,
    Unknown,
    Workaround,
    Workarounds,
)
from tfrepro.reports import answer, text, triage

COST = Cost(Ratio(Measure.STEP, Shift.SLOWER, 1.0, 4.0, 3.9, 4.1, (3, 3)), 0.1, "old")
TRIALS = {"helps": Clear(""), "useless": Shows(""), "2.21.0": Unknown("")}
STEPS = ("newest", "explain", "shrink", "workarounds", "bisect")


def worded(command, conclusion, trials=TRIALS, doubt=""):
    return answer.word(command, Search(case_of(), COST, conclusion, trials, doubt), RunOptions())


def with_a_workaround(against_old=None):
    switch = Switch("helps", variables={"A": "0"})
    return worded("workarounds", Workarounds((Workaround(switch, seconds=1.0, against_old=against_old),), 3))


def screen(**steps):
    """Return the rows of a triage whose other steps are undecided."""
    steps = {command: worded(command, None, {}, f"doubt of {command}") for command in STEPS} | steps
    found = worded("triage", Triage(()), {})
    return dict(triage.word(found, list(steps.values()), Triage(()), None, Path("out")).rows)


def test_each_row_of_trials_has_its_status():
    assert with_a_workaround().statuses == (Status.CLEAR, Status.SHOWS, Status.UNKNOWN)
    releases = {"2.10.0": Shows(""), "2.9.0": Clear("")}
    bisected = worded("bisect", Bisection("tensorflow", False, "2.9.0", ("2.10.0",)), releases)
    assert [row[0] for row in bisected.rows] == ["2.9.0", "2.10.0"]
    assert bisected.statuses == (Status.CLEAR, Status.SHOWS)
    assert (bisected.decided, bisected.doubt) == (True, "")


@pytest.mark.parametrize(
    "conclusion",
    [
        Bisection("tensorflow", False, "2.18.0", ("2.19.0", "2.20.0")),
        Boundary("batch", 4, None, (3,)),
        Explanation(Topic.TIME, doubt="no op is slower"),
        Newest("2.21.0", Status.UNKNOWN),
        Workarounds((), 3, unknown=1),
        Workarounds((), 0),
    ],
    ids=lambda conclusion: type(conclusion).__name__,
)
def test_an_undecided_conclusion_has_a_doubt(conclusion):
    found = worded("shrink", conclusion)
    assert not found.decided
    assert found.doubt


def test_a_brief_answer_drops_the_method_and_keeps_a_note_that_was_added_later():
    found = with_a_workaround()
    found = replace(found, lines=(*found.lines, "a note on isolation"))
    method = text.markdown(found.method)
    assert method in answer.markdown(found)
    assert method not in answer.markdown(found, brief=True)
    assert "a note on isolation" in answer.markdown(found, brief=True)


def test_a_brief_answer_folds_useless_switches_however_their_rows_are_worded():
    found = with_a_workaround()
    found = replace(found, rows=tuple((name, "some words", "") for name in TRIALS))
    brief = answer.markdown(found, brief=True)
    assert "| helps" in brief
    assert "| useless" not in brief
    assert "useless" in brief


def test_an_answer_that_was_stored_without_statuses_or_a_method_keeps_every_row_and_line():
    stored = msgspec.to_builtins(replace(with_a_workaround(), lines=("first line", "last line")))
    for name in ("doubt", "statuses", "method"):
        del stored[name]
    brief = answer.markdown(msgspec.convert(stored, Answer), brief=True)
    for held in ("| helps", "| useless", "first line", "last line"):
        assert held in brief


def test_a_triage_gives_the_doubt_of_each_step_whatever_its_headline():
    steps = {}
    for command in STEPS:
        steps[command] = replace(worded(command, None, {}, f"doubt of {command}"), headline="other words")
    shown = "\n".join(screen(**steps).values())
    for command in STEPS:
        assert f"doubt of {command}" in shown
    assert "other words" not in shown


@pytest.mark.parametrize(("shift", "is_named"), [(Shift.SLOWER, True), (Shift.UNDECIDED, False)])
def test_a_triage_names_the_slowdown_that_a_workaround_leaves(shift, is_named):
    left = Ratio(Measure.STEP, shift, 1.0, 1.8, None, None, (3, 3))
    assert ("1.80x" in screen(workarounds=with_a_workaround(left))["Do now"]) == is_named


def test_a_triage_quotes_a_parameter_for_the_shell():
    workaround = Workaround(Switch("helps", params={"loss": "a b"}), seconds=1.0)
    advice = screen(workarounds=worded("workarounds", Workarounds((workaround,), 1)))["Do now"]
    assert advice.splitlines()[0] == "--param 'loss=a b'"
