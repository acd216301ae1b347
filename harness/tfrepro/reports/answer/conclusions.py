"""The headline, further lines and facts of each kind of conclusion. Workarounds have a file of their own."""

import shlex
from collections.abc import Mapping, Sequence

from tfrepro.model import (
    SMALLEST,
    Bisection,
    Boundary,
    Explanation,
    Newest,
    PackageChange,
    Reduced,
    Search,
    Smallest,
    Status,
    Trial,
    Value,
    assignments,
)
from tfrepro.reports import explanation, troubles
from tfrepro.reports.answer.words import Words, undecided
from tfrepro.reports.text import count

MOST_FILES = 5  # that are named as read


def bisection(found: Bisection) -> Words:
    before = "bad" if found.fixing else "good"
    after = "fixed" if found.fixing else "bad"
    facts: dict[str, Value] = {"package": found.package, f"last_{before}": found.last}
    if found.first:
        words = Words(f"first {after}: {found.package}=={found.first}")
        facts[f"first_{after}"] = found.first
    else:
        candidates = ", ".join(found.candidates)
        words = undecided(f"the first {after} release of {found.package} is one of {candidates}")
        facts["candidates"] = " ".join(found.candidates)
    words.lines = _other_causes(found)
    words.facts = facts
    return words


def _other_causes(found: Bisection) -> list[str]:
    """Return what else changed with the package."""
    lines = []
    if found.companions:
        lines.append(
            "The two ends did not differ while the other packages stayed the same, so each release was "
            "tried with the packages of its own day. "
            f"The cause is likely among: {_packages(found.companions)}."
        )
    between = f"between {found.last} and {found.candidates[-1]}"
    if found.also_changed:
        lines.append(f"Also changed {between}, and so not ruled out: {_packages(found.also_changed)}.")
    else:
        lines.append(f"Nothing else changed {between}.")
    lines += [f"{note}." for note in found.notes]
    return lines


def _packages(changes: Sequence[PackageChange]) -> str:
    described = []
    for change in changes:
        described.append(f"{change.name} {change.old or 'absent'} to {change.new or 'absent'}")
    return ", ".join(described)


def smallest(found: Smallest, start: Mapping[str, Value]) -> Words:
    """`start` has the parameters that the search began with."""
    words = Words(f"smallest: {assignments(found.params)}")
    shrunk = []
    for name, value in found.params.items():
        words.facts[f"param.{name}"] = value
        if value != start[name]:
            shrunk.append(f"{name} {start[name]} to {value}")
    if shrunk:
        words.lines.append(f"Shrunk: {', '.join(shrunk)}.")
    else:
        words.lines.append("Nothing smaller that was tried has it.")
    if found.out_of_time:
        words.lines.append("It may shrink further: the budget ran out.")
    for params in found.unconfirmed:
        words.lines.append(f"{assignments(params)} had it at first, but not when it was repeated.")
    return words


def reduced(found: Reduced, args: Sequence[str]) -> Words:
    """`args` are the arguments that the original was given."""
    lines = [f"It was confirmed in a fresh process, after {count(found.trials, 'trial')}."]
    modules = [name for name in found.files if name != SMALLEST]
    if modules:
        lines.append(f"It needs these beside it: {', '.join(modules)}.")
    if found.reads:
        lines.append(f"It reads {', '.join(found.reads[:MOST_FILES])}, so run it in your own folder.")
    if found.needs_args and args:
        lines.append(f"It needs the arguments {shlex.join(args)}.")
    if found.out_of_time:
        lines.append("It may shrink further: the budget ran out. Go on with --resume.")
    if found.unconfirmed:
        drafts = count(found.unconfirmed, "smaller draft")
        lines.append(f"{drafts} had it at first, but not in a fresh process.")
    facts: dict[str, Value] = {
        "file": SMALLEST,
        "lines": found.lines,
        "original_lines": found.original_lines,
        "trials": found.trials,
    }
    return Words(f"smallest: {SMALLEST}, {size(found)}", lines, facts)


def size(found: Reduced) -> str:
    """Return the length of a reduced script against the original's, as in "20 lines of 140"."""
    lines = count(found.lines, "line")
    if found.is_shorter:
        return f"{lines} of {found.original_lines}"
    return f"{lines}, no shorter than the original"


def boundary(found: Boundary, search: Search) -> Words:
    first = f"{found.parameter} {found.first_failing}"
    facts: dict[str, Value] = {"parameter": found.parameter, "first_failing": found.first_failing}
    if not found.decided:
        words = undecided(f"{first} has it, and none below was clear")
    elif found.last_clear is None:
        words = Words(f"no boundary: even {first} has it", facts=facts)
    else:
        assert search.trouble
        below, above = troubles.wording(search.trouble).boundary(search.start.workload.memory_bytes)
        facts["last_clear"] = found.last_clear
        words = Words(f"{found.parameter} {found.last_clear} {below}, {first} {above}", facts=facts)
    if found.unsettled:
        values = " to ".join(str(value) for value in found.unsettled)
        words.lines.append(
            f"Not settled: {found.parameter} {values}. Trials there failed in another way or gave no answer."
        )
    return words


def newest(found: Newest, trials: Mapping[str, Trial]) -> Words:
    if found.in_use:
        words = Words(f"still there: {found.version} is the newest release")
    elif found.status is Status.CLEAR:
        words = Words(f"gone in {found.version}, the newest release")
    elif found.status is Status.SHOWS:
        words = Words(f"still there in {found.version}, the newest release")
    else:
        words = undecided(f"in {found.version}, the newest release, {trials[found.version]}")
    words.facts["newest"] = found.version
    return words


def explained(found: Explanation) -> Words:
    if not found.decided:
        words = undecided(explanation.doubt(found))
        words.lines = explanation.code(found)
        return words
    lines = [*explanation.code(found), *explanation.method(found), *explanation.advice(found)]
    facts: dict[str, Value] = {"cause": explanation.cause(found)}
    if place := explanation.foremost_place(found):
        facts["place"] = str(place)
    return Words(f"where: {explanation.where(found)}", lines, facts)
