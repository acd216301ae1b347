"""The one screen that ends a triage: what, where, since when, what to do now, and the file to post."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from tfrepro.model import (
    SMALLEST,
    Answer,
    Bisection,
    Explanation,
    Newest,
    Record,
    Reduced,
    Shift,
    Status,
    Triage,
    Value,
    Workarounds,
    times,
)
from tfrepro.reports import explanation, text, troubles
from tfrepro.reports.answer import size


def word(found: Answer, steps: Sequence[Answer], conclusion: Triage, attempt: Record, folder: Path) -> Answer:
    """`found` is the search for the trouble, and `attempt` one that shows it."""
    assert found.trouble
    by_name = {step.command: step for step in steps}
    issue = folder / conclusion.bundle / "issue.md"
    rows = {
        "What": troubles.wording(found.trouble).summary(attempt),
        "Where": _bare(by_name["explain"]),
        "Since": _since(by_name["bisect"], conclusion),
        "Newest": _bare(by_name["newest"]),
        "Smallest": _smallest(by_name["shrink"], folder),
        "Do now": "\n".join(_advice(by_name)),
        "Post": f"{issue}, with {folder / conclusion.bundle}.zip" if conclusion.bundle else "nothing",
    }
    late = [step.command for step in steps if _is_late(step)]
    lines = [f"The budget cut these short: {', '.join(late)}. Go on with --resume."] * bool(late)
    lines += [conclusion.verification] * (not conclusion.verified)
    lines += ["Nothing was uploaded. Read the files before you post them."] * bool(conclusion.bundle)
    headline = (
        f"report: {issue} (verified)" if conclusion.verified else "undecided: the report is not verified"
    )
    facts: dict[str, Value] = {
        name: value for step in steps for name, value in step.facts.items() if name != "paste"
    }
    return replace(
        found,
        decided=conclusion.decided,
        headline=headline,
        lines=tuple(filter(None, lines)),
        header=("", ""),
        rows=tuple(rows.items()),
        facts=facts | ({"issue": f"{conclusion.bundle}/issue.md"} if conclusion.bundle else {}),
        conclusion=conclusion,
        steps=tuple(steps),
    )


def show(answer: Answer, console: Console) -> None:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold")
    grid.add_column(overflow="fold")
    for label, cell in answer.rows:
        grid.add_row(label, Text("\n".join(text.one_line(line, 320) for line in cell.split("\n"))))
    console.print(Text(text.one_line(f"tfrepro triage: {answer.workload} on {answer.target}"), "bold"))
    console.print("", grid, "", sep="\n")
    for line in answer.lines:
        console.print(Text(text.one_line(line, 400)))
    console.print(Text(text.one_line(answer.headline), "bold"), soft_wrap=True)


def _bare(step: Answer) -> str:
    """A step's headline, without the word that leads it."""
    lead, _, rest = step.headline.partition(": ")
    return (
        f"not known: {rest}"
        if lead == "undecided"
        else rest
        if isinstance(step.conclusion, Explanation)
        else step.headline
    )


def _since(step: Answer, conclusion: Triage) -> str:
    found = step.conclusion
    if conclusion.old_has_it and not found:
        return "not known: the old side has it too"
    if not (isinstance(found, Bisection) and found.first):
        return _bare(step)
    also = ", ".join(change.name for change in found.also_changed[:4]) + " and more" * (
        len(found.also_changed) > 4
    )
    edge = f"{found.package} {found.first}; {found.last}"
    since = f"not known, but it is fixed from {edge} still has it" if found.fixing else f"{edge} is good"
    return since + f" ({also} changed too)" * bool(also)


def _smallest(step: Answer, folder: Path) -> str:
    if isinstance(found := step.conclusion, Reduced):
        return f"{folder / SMALLEST}, {size(found)}"
    return step.headline.replace("undecided:", "not shrunk:").removeprefix("smallest: ")


def _advice(steps: Mapping[str, Answer]) -> Iterator[str]:
    newest, edge, switches = (steps[name].conclusion for name in ("newest", "bisect", "workarounds"))
    if isinstance(explained := steps["explain"].conclusion, Explanation):
        yield from explanation.advice(explained)
    upgrades = isinstance(newest, Newest) and newest.status is Status.CLEAR
    if isinstance(newest, Newest) and upgrades:
        yield f"Move to TensorFlow {newest.version}."
    if isinstance(switches, Workarounds) and switches.found:
        switch, *others = (workaround.switch for workaround in switches.found)
        yield from (f"export {name}={shlex.quote(value)}" for name, value in switch.variables.items())
        about = switch.about.removeprefix("or ")
        if about or switch.params:
            yield (
                f"{about[:1].upper()}{about[1:]}."
                if about
                else " ".join(f"--param {n}={v}" for n, v in switch.params.items())
            )
        else:
            yield from switch.setup
        also = f" Also: {', '.join(other.name for other in others)}." * bool(others)
        left = switches.found[0].against_old
        if left and left.shift is Shift.SLOWER:
            rest = f"{left.measure.words} is still {times(left.estimate)}x that of the old side"
            yield f"That is {switch.name}. It helps in the original, but {rest}.{also}"
        else:
            yield f"That is {switch.name}, which clears it in the original.{also}"
    elif not upgrades:
        lead = "No workaround" if switches and switches.decided else "The workarounds are undecided"
        yield f"{lead}: {steps['workarounds'].headline.partition(': ')[2]}."
    if isinstance(edge, Bisection) and not edge.fixing:
        yield (
            f"Going back to {edge.package} {edge.last} avoids it."
            + " Its other packages may matter." * bool(edge.also_changed)
        )


def _is_late(step: Answer) -> bool:
    return step.out_of_time or getattr(step.conclusion, "out_of_time", False)
