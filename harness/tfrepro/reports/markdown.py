"""results.md, with workloads against devices, and the tables and lists of every Markdown page."""

from collections.abc import Sequence

from tabulate import tabulate

from tfrepro.reports.summary import SPREAD_LEGEND, Grid
from tfrepro.reports.text import markdown

_MEASURES = ("outcome", "verdict", "examples/s", "spread", "vs control")


def render(grid: Grid) -> str:
    parts = ["# tfrepro results", markdown(grid.totals()) + "."]
    parts += [f"**{markdown(warning)}**" for warning in grid.warnings()]
    if grid.cells:
        parts += [_table(grid), f'{SPREAD_LEGEND} "vs control" is the ratio of examples per second.']
    if remarks := grid.remarks():
        items = [f"- **{markdown(title)}**\n{bullets(lines, '  ')}" for title, _, lines in remarks]
        parts += ["## Details", "\n".join(items)]
    if unmeasured := grid.unmeasured():
        parts += ["## Not looked for", bullets(unmeasured)]
    if setting := grid.setting():
        parts += ["## Setting", bullets(setting)]
    return "\n\n".join(parts) + "\n"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return tabulate([_escaped(row) for row in rows], _escaped(header), "pipe", disable_numparse=True)


def bullets(lines: Sequence[str], indent: str = "") -> str:
    return "\n".join(f"{indent}- {markdown(line)}" for line in lines)


def _escaped(row: Sequence[str]) -> list[str]:
    return [markdown(cell) for cell in row]


def _table(grid: Grid) -> str:
    header = ["workload"]
    for column in grid.columns:
        header += [f"{grid.heading(column)}: {_MEASURES[0]}", *_MEASURES[1:]]
    rows = []
    for label, workload in grid.rows.items():
        row = [f"{label} (control)" if workload.control else label]
        for column in grid.columns:
            cell = grid.cells.get((label, column))
            if cell:
                row += [cell.outcome, cell.verdict, *cell.speed]
            else:
                row += [""] * len(_MEASURES)
        rows.append(row)
    return table(header, rows)
