"""Put a search's conclusion into words, and show those in the terminal and in Markdown."""

import shlex
from collections.abc import Iterator, Mapping, Sequence

from packaging.version import Version
from rich.console import Console
from rich.text import Text

from tfrepro.model import (
    SMALLEST,
    Answer,
    Bisection,
    Boundary,
    Conclusion,
    Explanation,
    Newest,
    PackageChange,
    Reduced,
    RunOptions,
    Search,
    SearchOptions,
    Smallest,
    Status,
    Triage,
    Trouble,
    Value,
    Workaround,
    Workarounds,
    assignments,
)
from tfrepro.reports import explanation, text, troubles
from tfrepro.reports.markdown import bullets, table
from tfrepro.reports.rerun import rerun_command
from tfrepro.reports.terminal import new_table

MOST_SHOWN = 60  # lines
Wording = tuple[str, list[str], dict[str, Value]]  # the headline, further lines, and the flat facts

# Each command's name for what it tries, and its words for a trial's status.
_TABLES = {
    "bisect": (
        "release",
        {Status.SHOWS: "bad", Status.CLEAR: "good", Status.OTHER: "skipped", Status.UNKNOWN: "skipped"},
    ),
    "shrink": ("tried", {}),
    "newest": (
        "release",
        {Status.SHOWS: "still there", Status.CLEAR: "gone", Status.OTHER: "fails otherwise"},
    ),
    "workarounds": (
        "switch",
        {Status.SHOWS: "still there", Status.CLEAR: "clears it", Status.OTHER: "fails otherwise"},
    ),
}


def word(command: str, search: Search, options: RunOptions, own: SearchOptions | None = None) -> Answer:
    """`options` and `own` are as they were typed, without secrets. They go into the command to paste."""
    own = own or SearchOptions()
    found, trouble, workload = search.conclusion, search.trouble, search.start.workload
    match found:
        case Bisection():
            headline, lines, facts = _bisection(found)
        case Smallest():
            headline, lines, facts = _smallest(found, workload.params)
            facts["paste"] = rerun_command(search, options, own, found.params)
        case Boundary():
            headline, lines, facts = _boundary(found, search)
            facts |= (
                {"paste": rerun_command(search, options, own, {found.parameter: found.first_failing})}
                if facts
                else {}
            )
        case Workarounds():
            headline, lines, facts = _workarounds(found, search.old)
        case Reduced():
            headline, lines, facts = _reduced(found, options)
        case Explanation():
            headline, lines, facts = explanation.wording(found)
        case Newest():
            headline, lines, facts = _newest(found, search), [], {"newest": found.version}
        case _:
            headline, lines, facts = f"undecided: {search.doubt}", [], {}
    heading, words = _TABLES.get(command, _TABLES["shrink"])
    names = sorted(search.trials, key=Version) if command == "bisect" else list(search.trials)
    trials = ((name, search.trials[name]) for name in names)
    header: tuple[str, ...] = (heading, "result", "evidence")
    rows = tuple((name, words.get(trial.status, trial.status.value), str(trial)) for name, trial in trials)
    return Answer(
        command,
        workload.label,
        workload.key,
        search.start.target,
        followed=str(trouble or ""),
        decided=found is not None and found.decided,
        headline=headline,
        lines=(
            *lines,
            *([troubles.wording(trouble).method()] if trouble and _states_rule(trouble, found, rows) else []),
        ),
        header=explanation.table(found)[0] if isinstance(found, Explanation) else header,
        rows=explanation.table(found)[1] if isinstance(found, Explanation) else rows,
        facts=facts,
        measure=troubles.wording(trouble).measure() if trouble else None,
        reference=troubles.wording(trouble).reference() if trouble else "",
        trouble=trouble,
        conclusion=found,
        out_of_time=search.out_of_time,
    )


def show(answer: Answer, console: Console) -> None:
    """The headline comes last, where a reader or a script looks for it."""
    console.print(Text(text.one_line(_title(answer)), "bold"))
    if answer.followed:
        console.print(Text(text.one_line(f"Following: {answer.followed}")))
    if answer.rows:
        # Shapes and values are too long for a column beside the others.
        shown = [at for at, heading in enumerate(answer.header) if heading != "detail"]
        grid = new_table(*(answer.header[at] for at in shown))
        for row in answer.rows:
            grid.add_row(*(Text(text.one_line(row[at], 160)) for at in shown))
        console.print("", grid, sep="\n")
    console.print()
    suspects = answer.conclusion.suspects if isinstance(answer.conclusion, Explanation) else ()
    for suspect in {(s.layer or explanation.name(s), s.detail): s for s in suspects}.values():
        if suspect.detail:
            console.print(
                Text(text.one_line(f"{suspect.layer or explanation.name(suspect)}: {suspect.detail}"))
            )
    for line in answer.lines:
        console.print(Text(text.one_line(line, 1000)))
    if paste := _paste(answer) or _script(answer):
        console.print(Text(f"\n{text.plain(paste)}\n"), soft_wrap=True)  # a wrapped line would not paste
    console.print(Text(text.one_line(answer.headline), "bold"), soft_wrap=True)


def markdown(answer: Answer, *, brief: bool = False) -> str:
    """Without a heading, so that it fits under any. `brief` leaves out the trouble and the method."""
    followed = f", following {answer.followed}" if answer.followed else ""
    parts = [f"**{text.markdown(answer.headline)}**", text.markdown(f"{_title(answer)}{followed}.")][
        : 2 - brief
    ]
    rows, lines = answer.rows, answer.lines
    if brief and _states_rule(answer.trouble, answer.conclusion, rows):
        lines = lines[:-1]
    if brief and answer.command == "workarounds":
        still = _TABLES["workarounds"][1][Status.SHOWS]
        unchanged = ", ".join(row[0] for row in rows if row[1] == still)
        rows = tuple(row for row in rows if row[1] != still)
        lines = (*lines, f"These change nothing: {unchanged}.") if unchanged else lines
    if rows:
        parts.append(table(answer.header, rows))
    if lines:
        parts.append(bullets(lines))
    if paste := _paste(answer):
        parts.append(text.fenced(paste))
    if code := _script(answer):
        parts.append(text.fenced(code, "python"))
    return "\n\n".join(parts) + "\n"


def _title(answer: Answer) -> str:
    return f"tfrepro {answer.command}: {answer.workload} on {answer.target}"


def _paste(answer: Answer) -> str:
    """Commands or code, whose spacing and line breaks matter."""
    return str(answer.facts.get("paste", ""))


def _script(answer: Answer) -> str:
    """The reduced script, if it is short enough to be read in passing."""
    found = answer.conclusion
    return found.files[SMALLEST].rstrip() if isinstance(found, Reduced) and found.lines <= MOST_SHOWN else ""


def _states_rule(trouble: Trouble | None, found: Conclusion | None, rows: Sequence[object]) -> bool:
    """Whether an answer's last line says how its trials were judged."""
    return bool(trouble and rows) and not isinstance(found, Reduced | Explanation | Triage)


def _bisection(found: Bisection) -> Wording:
    def listed(changes: Sequence[PackageChange]) -> str:
        return ", ".join(f"{c.name} {c.old or 'absent'} to {c.new or 'absent'}" for c in changes)

    side, other = ("fixed", "bad") if found.fixing else ("bad", "good")
    between, lines = f"between {found.last} and {found.candidates[-1]}", []
    if found.companions:
        lines.append(
            "With the other packages held still the two ends did not differ, so each release has those of "
            f"its own day. The cause is likely among: {listed(found.companions)}."
        )
    if found.also_changed:
        lines.append(f"Also changed {between}, and so not ruled out: {listed(found.also_changed)}.")
    else:
        lines.append(f"Nothing else changed {between}.")
    lines += [f"{note}." for note in found.notes]
    facts: dict[str, Value] = {"package": found.package, f"last_{other}": found.last}
    if found.first:
        return f"first {side}: {found.package}=={found.first}", lines, facts | {f"first_{side}": found.first}
    headline = (
        f"undecided: the first {side} release of {found.package} is one of {', '.join(found.candidates)}"
    )
    return headline, lines, facts | {"candidates": " ".join(found.candidates)}


def _smallest(found: Smallest, start: Mapping[str, Value]) -> Wording:
    steps = ", ".join(f"{name} {start[name]} to {v}" for name, v in found.params.items() if v != start[name])
    lines = [f"Shrunk: {steps}." if steps else "Nothing smaller that was tried has it."]
    lines += ["It may shrink further: the budget ran out."] * found.out_of_time
    lines += [f"Passed over {assignments(s)}, which did not hold when repeated." for s in found.unconfirmed]
    return f"smallest: {assignments(found.params)}", lines, {f"param.{n}": v for n, v in found.params.items()}


def _reduced(found: Reduced, options: RunOptions) -> Wording:
    modules = [name for name in found.files if name != SMALLEST]
    lines = [f"It was confirmed in a fresh process, after {text.count(found.trials, 'trial')}."]
    lines += [f"It needs these beside it: {', '.join(modules)}."] * bool(modules)
    lines += [f"It reads {', '.join(found.reads[:5])}, so run it in your own folder."] * bool(found.reads)
    lines += [f"It needs the arguments {shlex.join(options.args)}."] * bool(found.needs_args and options.args)
    lines += ["It may shrink further: the budget ran out. Go on with --resume."] * found.out_of_time
    if found.unconfirmed:
        lines.append(
            f"Passed over {text.count(found.unconfirmed, 'smaller draft')} that did not hold when repeated."
        )
    facts: dict[str, Value] = {"file": SMALLEST, "lines": found.lines, "original_lines": found.original_lines}
    headline = f"smallest: {SMALLEST}, {size(found)}"
    return headline, lines, facts | {"trials": found.trials}


def size(found: Reduced) -> str:
    against = f" of {found.original_lines}" if found.is_shorter else ", no shorter than the original"
    return text.count(found.lines, "line") + against


def _newest(found: Newest, search: Search) -> str:
    if found.in_use:
        return f"still there: {found.version} is the newest release"
    if found.decided:
        state = "gone" if found.status is Status.CLEAR else "still there"
        return f"{state} in {found.version}, the newest release"
    return f"undecided: in {found.version}, the newest release, {search.trials[found.version]}"


def _boundary(found: Boundary, search: Search) -> Wording:
    name, cap, first = (
        found.parameter,
        search.start.workload.memory_bytes,
        f"{found.parameter} {found.first_failing}",
    )
    values = " to ".join(map(str, found.unsettled))
    lines = [f"Not settled: {name} {values}. Those tried failed otherwise or could not be read."] * bool(
        values
    )
    facts: dict[str, Value] = {"parameter": name, "first_failing": found.first_failing}
    if not found.decided:
        return f"undecided: {first} has it, and none below was clear", lines, {}
    if found.last_clear is None:
        return f"no boundary: even {first} has it", lines, facts
    assert search.trouble
    good, bad = troubles.wording(search.trouble).boundary(cap)
    return f"{name} {found.last_clear} {good}, {first} {bad}", lines, facts | {"last_clear": found.last_clear}


def _workarounds(found: Workarounds, old: str) -> Wording:
    names = [workaround.switch.name for workaround in found.found]
    facts: dict[str, Value] = {"workarounds": " ".join(names), "tried": found.tried}
    lines = [_price(workaround, old) for workaround in found.found]
    lines += [
        f"Not tried: {name}, which would undo the memory cap or the choice of device."
        for name in found.not_tried
    ]
    lines += [f"{found.left} other switches were not tried; `tfrepro workarounds` tries them all."] * bool(
        found.left
    )
    if names:
        facts["paste"] = "\n".join(line for workaround in found.found for line in _to_paste(workaround))
        headline = f"workaround{'s' * (len(names) > 1)}: {', '.join(names)}"
    elif found.unknown:
        headline = (
            f"undecided: no switch is known to clear it, and {found.unknown} of {found.tried} are unknown"
        )
    elif found.tried:
        headline = f"no workaround: none of the {found.tried} switches clears it"
    else:
        headline = "undecided: no known switch applies to this workload"
    return headline, lines, facts


def _price(found: Workaround, old: str) -> str:
    parts = [
        f"{ratio} {other}" + f" ({ratio.measure.words})" * (ratio.measure is not found.measure)
        for ratio, other in ((found.against_none, "that without it"), (found.against_old, f"that of {old}"))
        if ratio
    ]
    against = ", ".join(parts) or "with nothing to compare, since no attempt without it finished"
    left = f"; it still has {', '.join(map(str, found.remaining))}" * bool(found.remaining)
    left += f"; this still differs: {found.still_changed[0]}" if found.still_changed else ""
    return f"{found.switch.name}: {found.measure.words} {found.seconds:.3g} s, {against}{left}."


def _to_paste(found: Workaround) -> Iterator[str]:
    switch = found.switch
    where = "right after `import tensorflow as tf`" if switch.setup else ""
    remark = "; ".join(filter(None, [where, " ".join(switch.about.split())]))
    yield f"# {switch.name}{': ' * bool(remark)}{remark}"
    yield from (f"export {name}={shlex.quote(value)}" for name, value in switch.variables.items())
    yield from switch.setup
    yield from (f"--param {shlex.quote(f'{name}={value}')}" for name, value in switch.params.items())
