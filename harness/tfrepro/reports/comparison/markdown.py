"""comparison.md: a comparison to post on a pull request."""

from collections.abc import Sequence

from tfrepro.model import CaseComparison, Comparison, Ratio, Shift
from tfrepro.reports.comparison import wording
from tfrepro.reports.markdown import bullets, table
from tfrepro.reports.text import joined, markdown

_MARKS = {
    Shift.SLOWER: " ▲",
    Shift.FASTER: " ▼",
    Shift.UNDECIDED: " ?",
    Shift.SAME: "",
    Shift.NOT_JUDGED: ", not judged",
}


def to_markdown(comparison: Comparison) -> str:
    old, new = wording.side_names(comparison)
    parts = [f"## {markdown(comparison.headline)}", f"From **{markdown(old)}** to **{markdown(new)}**."]
    parts += [f"**{markdown(warning)}**" for warning in comparison.warnings]
    parts.append(_details(wording.above_the_table(comparison)))
    parts.append(_table(comparison))
    parts.append(markdown(wording.legend(comparison)))
    parts.append(_details(wording.below_the_table(comparison)))
    parts += [markdown(note) for note in wording.notes(comparison)]
    parts.append(_packages(comparison))
    return joined("\n\n", parts) + "\n"


def _details(cases: Sequence[CaseComparison]) -> str:
    items = []
    for case in cases:
        if lines := wording.details(case):
            items.append(f"- **{markdown(case.label)}: {case.change.words}**\n{bullets(lines, '  ')}")
    return "\n".join(items)


def _table(comparison: Comparison) -> str:
    columns = wording.columns(comparison)
    rows = []
    for case in wording.gravest_first(comparison):
        outcomes = [outcome or "missing" for outcome in case.outcomes]
        ratios = [_ratio(wording.ratio_in(case, column)) for column in columns]
        rows.append([case.label, case.change.words, *outcomes, *ratios])
    return table(["case", "change", "old", "new", *columns], rows)


def _ratio(ratio: Ratio | None) -> str:
    if ratio is None:
        return ""
    return f"{ratio}{_MARKS[ratio.shift]}"


def _packages(comparison: Comparison) -> str:
    if not comparison.packages:
        return wording.no_packages(comparison)
    by_workload = any(change.workloads for change in comparison.packages)
    header = ["package", "old", "new"]
    if by_workload:
        header.append("for")
    rows = []
    for change in comparison.packages:
        row = [change.name, change.old or "none", change.new or "none"]
        if by_workload:
            row.append(", ".join(change.workloads) or "all")
        rows.append(row)
    summary = f"<summary>Packages that differ: {len(rows)}</summary>"
    return f"<details>{summary}\n\n{table(header, rows)}\n\n</details>"
