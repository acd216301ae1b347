"""A comparison, for an 80-column terminal."""

from collections.abc import Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from tfrepro.model import CaseComparison, Change, Comparison, ExitCode, Ratio, Shift, times
from tfrepro.reports.comparison import wording
from tfrepro.reports.terminal import indented, new_table
from tfrepro.reports.text import one_line

MOST_PACKAGES = 15  # that are shown with their versions
_SHIFT_STYLES = {
    Shift.SLOWER: "bold red",
    Shift.FASTER: "green",
    Shift.UNDECIDED: "yellow",
    Shift.SAME: "",
    Shift.NOT_JUDGED: "dim",
}


def show(comparison: Comparison, console: Console) -> None:
    old, new = wording.side_names(comparison)
    console.print(Text(f"old: {one_line(old)}"))
    console.print(Text(f"new: {one_line(new)}"))
    _show_details(wording.above_the_table(comparison), comparison, console)
    console.print("", _table(comparison), sep="\n")
    console.print(Text(f"n is the number of attempts on each side. {wording.legend(comparison)}", "dim"))
    _show_details(wording.below_the_table(comparison), comparison, console)
    console.print()
    _show_packages(comparison, console)
    for line in wording.notes(comparison):
        console.print(Text(one_line(line)))
    for line in comparison.warnings:
        console.print(Text(one_line(line), "yellow"))
    console.print(Text(comparison.headline, "bold"), soft_wrap=True)


def _show_details(cases: Sequence[CaseComparison], comparison: Comparison, console: Console) -> None:
    in_one_place = _only_place(comparison) is not None
    for case in cases:
        lines = wording.details(case)
        if not lines:
            continue
        name = case.workload if in_one_place else case.label
        console.print(Text(f"\n{one_line(name)}: {case.change.words}", "bold"))
        for line in lines:
            console.print(indented(one_line(line, 700)))


def _only_place(comparison: Comparison) -> str | None:
    """Return where the cases ran, if that is the same for them all."""
    places = {case.place for case in comparison.cases}
    return places.pop() if len(places) == 1 else None


def _table(comparison: Comparison) -> Table:
    """Return a row for each case. Variants are indented under their repro, and tests under their file."""
    columns = wording.columns(comparison)
    place = _only_place(comparison)
    grid = _empty_table(f"on {place}" if place else "", columns)
    previous_group = None
    for case in comparison.cases:
        group, member = case.group_and_member
        if member:
            if group != previous_group:
                grid.add_row(Text(one_line(group), "bold"))
            previous_group = group
            name = Text(f"  {one_line(member)}")
        else:
            previous_group = None
            name = Text(one_line(group), "bold")
        if place is None:
            name.append(f"\n  on {one_line(case.place)}", "dim")
        ratios = [_ratio(wording.ratio_in(case, column)) for column in columns]
        grid.add_row(name, _change(case), *ratios)
    return grid


def _empty_table(corner: str, columns: Sequence[str]) -> Table:
    grid = new_table(corner, "change", *columns)
    grid.columns[1].max_width = len(Change.NOT_COMPARED)  # a longer class wraps, sparing the names
    if len(columns) > 3:
        grid.padding = 0
    for numbers in grid.columns[2:]:
        numbers.justify = "right"
        numbers.no_wrap = True
    return grid


def _change(case: CaseComparison) -> Text:
    """Return a case's class, above the number of attempts a side."""
    old, new = case.attempts
    attempts = f"{old}" if old == new else f"{old},{new}"
    return Text.assemble((case.change.words, _style(case)), (f"\nn={attempts}", "dim"))


def _style(case: CaseComparison) -> str:
    if case.change is Change.FIXED:
        return "green"
    if case.exit_code is ExitCode.OK:
        return ""
    if case.exit_code is ExitCode.FAILURE:
        return "bold red"
    return "yellow"


def _ratio(ratio: Ratio | None) -> Text:
    if ratio is None:
        return Text()
    text = Text.assemble((f"{times(ratio.estimate)}x", _SHIFT_STYLES[ratio.shift]))
    if ratio.low is not None and ratio.high is not None:
        text.append(f"\n{times(ratio.low)}-{times(ratio.high)}", "dim")
    return text


def _show_packages(comparison: Comparison, console: Console) -> None:
    if not comparison.packages:
        if line := wording.no_packages(comparison):
            console.print(line)
        return
    console.print(Text("Packages that differ", "bold"))
    for change in comparison.packages[:MOST_PACKAGES]:
        line = f"{change.name} {change.old or 'none'} -> {change.new or 'none'}"
        if change.workloads:
            line += f" (for {', '.join(change.workloads)})"
        console.print(indented(one_line(line)))
    others = [change.name for change in comparison.packages[MOST_PACKAGES:]]
    if others:
        console.print(indented(one_line(f"and {', '.join(others)}", 2000)))
    console.print()
