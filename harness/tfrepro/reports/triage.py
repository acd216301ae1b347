"""The one screen that ends a triage: what, whose, where, since when, what to do now, and the file to post."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from tfrepro.model import (
    SMALLEST,
    Answer,
    Bisection,
    Blame,
    Explanation,
    Reason,
    Record,
    Reduced,
    Smallest,
    Triage,
    Value,
    Whose,
    Workarounds,
    assignments,
)
from tfrepro.reports import blame, explanation, text, troubles
from tfrepro.reports.answer import advice, conclusions
from tfrepro.reports.answer.words import Words, undecided

MOST_PACKAGES = 4  # that are named as having changed too


def word(found: Answer, steps: Sequence[Answer], conclusion: Triage, attempt: Record, folder: Path) -> Answer:
    """Return a triage's answer, whose rows are its screen.

    `found` is the search for the trouble, and `attempt` one that shows it. `folder` is the triage's own.
    """
    assert found.trouble
    by_command = {step.command: step for step in steps}
    bundle = folder / conclusion.bundle
    issue = bundle / "issue.md"
    whose = conclusion.blame or Blame(Whose.UNKNOWN, Reason.NO_EVIDENCE)
    rows = {
        "What": troubles.wording(found.trouble).summary(attempt),
        "Whose": text.joined("\n", [blame.verdict(whose), blame.hint(whose)]),
        "Where": _where(by_command["explain"]),
        "Since": _since(by_command["bisect"], conclusion),
        "Newest": _newest(by_command["newest"]),
        "Smallest": _smallest(by_command["shrink"], folder),
        "Do now": "\n".join([*blame.to_do(whose), *advice.do_now(by_command)]),
        "Post": _post(whose, bundle) if conclusion.bundle else "nothing",
    }
    words = (
        Words(f"report: {issue} (verified)")
        if conclusion.verified
        else undecided("the report is not verified")
    )
    return replace(
        found,
        decided=conclusion.decided,
        headline=words.headline,
        doubt=words.doubt,
        lines=tuple(_caveats(steps, conclusion, whose)),
        header=("", ""),
        rows=tuple(rows.items()),
        statuses=(),
        facts=_facts(steps, conclusion),
        conclusion=conclusion,
        steps=tuple(steps),
    )


def show(answer: Answer, console: Console) -> None:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold")
    grid.add_column(overflow="fold")
    for label, cell in answer.rows:
        lines = [text.one_line(line, 600) for line in cell.split("\n")]
        grid.add_row(label, Text("\n".join(lines)))
    console.print(Text(text.one_line(f"tfrepro triage: {answer.workload} on {answer.target}"), "bold"))
    console.print("", grid, "", sep="\n")
    for line in answer.lines:
        console.print(Text(text.one_line(line, 400)))
    console.print(Text(text.one_line(answer.headline), "bold"), soft_wrap=True)


def _where(step: Answer) -> str:
    if isinstance(step.conclusion, Explanation) and step.decided:
        return explanation.where(step.conclusion)
    return f"not known: {step.doubt}"


def _since(step: Answer, conclusion: Triage) -> str:
    found = step.conclusion
    if conclusion.old_has_it and found is None:
        return "not known: the old side has it too"
    if not isinstance(found, Bisection) or not found.decided:
        return f"not known: {step.doubt}"
    if found.fixing:
        since = f"not known, but it is fixed from {found.package} {found.first}; {found.last} still has it"
    else:
        since = f"{found.package} {found.first}; {found.last} is good"
    if not found.also_changed:
        return since
    others = ", ".join(change.name for change in found.also_changed[:MOST_PACKAGES])
    if len(found.also_changed) > MOST_PACKAGES:
        others += " and more"
    return f"{since} ({others} changed too)"


def _newest(step: Answer) -> str:
    if step.decided:
        return step.headline
    return f"not known: {step.doubt}"


def _smallest(step: Answer, folder: Path) -> str:
    found = step.conclusion
    if isinstance(found, Reduced):
        return f"{folder / SMALLEST}, {conclusions.size(found)}"
    if isinstance(found, Smallest):
        return assignments(found.params)
    return f"not shrunk: {step.doubt}"


def _post(whose: Blame, bundle: Path) -> str:
    if whose.post_to:
        return f"{bundle / 'issue.md'}, with {bundle}.zip, at\n{blame.ADDRESSES[whose.post_to]}"
    return "nothing yet" if blame.is_open(whose) else "nothing"


def _caveats(steps: Sequence[Answer], conclusion: Triage, whose: Blame) -> list[str]:
    lines = []
    cut_short = [step.command for step in steps if _ran_out_of_time(step)]
    if cut_short:
        lines.append(f"The budget cut these short: {', '.join(cut_short)}. Go on with --resume.")
    if conclusion.verification and not conclusion.verified:
        lines.append(conclusion.verification)
    if conclusion.bundle:
        lines.append(blame.last_word(whose))
    return lines


def _ran_out_of_time(step: Answer) -> bool:
    if isinstance(step.conclusion, Smallest | Reduced | Workarounds):  # they keep what they had found
        return step.conclusion.out_of_time
    return step.out_of_time


def _facts(steps: Sequence[Answer], conclusion: Triage) -> dict[str, Value]:
    facts: dict[str, Value] = {}
    for step in steps:
        facts.update(step.facts)
    facts.pop("paste", None)  # each step keeps its own
    if conclusion.blame:
        facts["whose"] = conclusion.blame.whose.value
    if conclusion.bundle:
        facts["issue"] = f"{conclusion.bundle}/issue.md"
    return facts
