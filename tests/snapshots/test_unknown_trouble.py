"""The reports can word a kind of trouble that they have never heard of."""

from pathlib import Path

import example_searches as searches

from tfrepro.model import Boundary, RunOptions, Triage
from tfrepro.reports import answer, triage


class SlowStart:
    def __str__(self):
        return "it starts slowly"


def test_a_search_names_it_and_says_nothing_of_a_method():
    search = searches.search(Boundary("batch", 48, 47), SlowStart(), {"batch=48": searches.SHOWS})
    worded = answer.word("shrink", search, RunOptions())
    assert (worded.decided, worded.followed) == (True, str(SlowStart()))
    assert (worded.measure, worded.reference) == (None, "")


def test_a_triage_names_it():
    found = answer.word("triage", searches.search(Triage(()), SlowStart()), RunOptions())
    commands = ("newest", "explain", "shrink", "workarounds", "bisect")
    steps = [answer.word(command, searches.OUT_OF_TIME, RunOptions()) for command in commands]
    worded = triage.word(found, steps, Triage(()), searches.WELL, Path("out"))
    assert dict(worded.rows)["What"] == str(SlowStart())
