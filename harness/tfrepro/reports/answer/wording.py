"""Make the answer that is stored and shown from what a search returned."""

from dataclasses import replace

from packaging.version import Version

from tfrepro.model import (
    Answer,
    Bisection,
    Boundary,
    Explanation,
    Newest,
    Reduced,
    RunOptions,
    Search,
    SearchOptions,
    Smallest,
    Status,
    Triage,
    Workarounds,
)
from tfrepro.reports import explanation, troubles
from tfrepro.reports.answer import conclusions, workarounds
from tfrepro.reports.answer.words import Words, undecided
from tfrepro.reports.rerun import rerun_command

# What each command tries, as the heading of its table's first column.
_TRIED = {"bisect": "release", "newest": "release", "workarounds": "switch"}
# Each command's words for a trial's status. A status that has none is shown by its own name.
_STATUSES = {
    "bisect": {Status.SHOWS: "bad", Status.CLEAR: "good", Status.OTHER: "skipped", Status.UNKNOWN: "skipped"},
    "newest": {Status.SHOWS: "still there", Status.CLEAR: "gone", Status.OTHER: "fails otherwise"},
    "workarounds": {Status.SHOWS: "still there", Status.CLEAR: "clears it", Status.OTHER: "fails otherwise"},
}


def word(command: str, search: Search, options: RunOptions, own: SearchOptions | None = None) -> Answer:
    """Return a search with its wording.

    `options` and `own` are as they were typed, without secrets. They go into the command to paste.
    """
    found = search.conclusion
    words = _conclusion(search, options, own or SearchOptions())
    answer = Answer(
        command,
        search.start.workload.label,
        search.start.workload.key,
        search.start.target,
        followed="",
        decided=found is not None and found.decided,
        headline=words.headline,
        doubt=words.doubt,
        lines=tuple(words.lines),
        facts=words.facts,
        conclusion=found,
        out_of_time=search.out_of_time,
    )
    if isinstance(found, Explanation):
        header, rows = explanation.table(found)
        answer = replace(answer, header=header, rows=rows)
    else:
        answer = _with_trials(answer, search)
    return _with_trouble(answer, search)


def _conclusion(search: Search, options: RunOptions, own: SearchOptions) -> Words:
    found = search.conclusion
    match found:
        case Bisection():
            return conclusions.bisection(found)
        case Smallest():
            words = conclusions.smallest(found, search.start.workload.params)
            words.facts["paste"] = rerun_command(search, options, own, found.params)
            return words
        case Boundary():
            words = conclusions.boundary(found, search)
            if found.decided:
                sizes = {found.parameter: found.first_failing}
                words.facts["paste"] = rerun_command(search, options, own, sizes)
            return words
        case Workarounds():
            return workarounds.word(found, search.old)
        case Reduced():
            return conclusions.reduced(found, options.args)
        case Explanation():
            return conclusions.explained(found)
        case Newest():
            return conclusions.newest(found, search.trials)
        case _:
            return undecided(search.doubt)


def _with_trials(answer: Answer, search: Search) -> Answer:
    """Return the answer with a row for each trial."""
    names = list(search.trials)
    if answer.command == "bisect":
        names.sort(key=Version)
    words = _STATUSES.get(answer.command, {})
    unconfirmed = []
    if isinstance(search.conclusion, Workarounds):
        unconfirmed = [workaround.switch.name for workaround in search.conclusion.unconfirmed]
    rows = []
    statuses = []
    for name in names:
        trial = search.trials[name]
        status = "unconfirmed" if name in unconfirmed else words.get(trial.status, trial.status.value)
        rows.append((name, status, str(trial)))
        statuses.append(trial.status)
    header = (_TRIED.get(answer.command, "tried"), "status", "evidence")
    return replace(answer, header=header, rows=tuple(rows), statuses=tuple(statuses))


def _with_trouble(answer: Answer, search: Search) -> Answer:
    """Return the answer with the trouble that was followed, and how its trials were judged."""
    if search.trouble is None:
        return answer
    wording = troubles.wording(search.trouble)
    rests_on_trials = bool(search.trials) and not isinstance(
        search.conclusion, Reduced | Explanation | Triage
    )
    return replace(
        answer,
        trouble=search.trouble,
        followed=str(search.trouble),
        method=wording.method() if rests_on_trials else "",
        measure=wording.measure(),
        reference=wording.reference(),
    )
