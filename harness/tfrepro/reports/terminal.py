"""The final table, laid out for 80 columns or whatever the terminal has."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from tfrepro.model import Outcome, Stage, Verdict
from tfrepro.reports.stacks import excerpt
from tfrepro.reports.summary import SPREAD_LEGEND, Cell, Column, Grid
from tfrepro.reports.text import joined, one_line
from tfrepro.store import attempt_folder

NAME_COLUMN = 28  # the width that is kept for the workloads' names
MATRIX_COLUMN = 25  # the width that one device's cells need


class PipeConsole(Console):
    """A console whose reader may go away, as in `tfrepro run | head`."""

    def on_broken_pipe(self) -> None:
        """Carry on in silence. rich would exit with 1, which loses the run and reads as a regression."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


def show(grid: Grid, folder: Path, console: Console) -> None:
    _show_table(grid, console)
    for title, cell, lines in grid.remarks():
        console.print(Text(f"\n{one_line(title)}", "bold"))
        for line in lines:
            console.print(indented(one_line(line, 500)))
        _show_failure(cell, folder, console)
    console.print()
    for line in grid.unmeasured():
        console.print(Text(one_line(line, 600)))
    for line in grid.setting():
        console.print(Text(one_line(line), "dim"))
    for line in grid.warnings():
        console.print(Text(one_line(line), "yellow"))
    console.print(Text(grid.totals(), "bold"))


def new_table(*headings: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for heading in headings:
        table.add_column(Text(one_line(heading)), overflow="fold")
    return table


def indented(text: str) -> Padding:
    return Padding(Text(text, overflow="fold"), (0, 0, 0, 2), expand=False)


def _show_table(grid: Grid, console: Console) -> None:
    """Print the table and its legend. Columns that do not fit go into further tables."""
    if len(grid.columns) == 1:
        console.print(_single(grid, grid.columns[0]))
    else:
        across = max(1, (console.width - NAME_COLUMN) // MATRIX_COLUMN)
        for start in range(0, len(grid.columns), across):
            if start > 0:
                console.line()
            console.print(_matrix(grid, grid.columns[start : start + across]))
    if not any(cell.rate for cell in grid.cells.values()):
        return
    if any(workload.control for workload in grid.rows.values()):
        console.print(
            Text("* marks a control. The ratio is a variant's examples/s over its control's.", "dim")
        )
    console.print(Text(SPREAD_LEGEND, "dim"))


def _single(grid: Grid, column: Column) -> Table:
    table = new_table(f"on {grid.heading(column)}", "outcome", "verdict", "examples/s", "spread", "ratio")
    for numbers in table.columns[3:]:
        numbers.justify = "right"
    for title, label in _titles(grid):
        cell = grid.cells.get((label, column))
        if cell is None:
            table.add_row(title)
        else:
            outcomes = _styled(cell, "\n".join(cell.outcomes))
            verdicts = _styled(cell, "\n".join(cell.verdicts))
            table.add_row(title, outcomes, verdicts, *cell.speed)
    return table


def _matrix(grid: Grid, columns: Sequence[Column]) -> Table:
    table = new_table("", *[grid.heading(column) for column in columns])
    for title, label in _titles(grid):
        cells = [_stacked(grid.cells.get((label, column))) for column in columns]
        table.add_row(title, *cells)
    return table


def _titles(grid: Grid) -> Iterator[tuple[Text, str]]:
    """Yield each row's title and its workload's label.

    Variants are indented under a row with their repro's name, and tests under their file's. Such a row has
    no label.
    """
    previous_group = None
    for label, workload in grid.rows.items():
        group, _, test = workload.name.partition("::")
        member = workload.variant or test
        if not member:
            previous_group = None
            yield Text(one_line(label), "bold"), label
            continue
        if group != previous_group:
            previous_group = group
            yield Text(one_line(group), "bold"), ""
        if workload.control:
            member += "*"
        yield Text("  " + one_line(f"{member} {workload.tag}")), label


def _stacked(cell: Cell | None) -> Text:
    """Return a case in one cell: how it ended, and below that its speed."""
    if cell is None:
        return Text()
    text = _styled(cell, joined(" ", ["\n".join(cell.outcomes), "\n".join(cell.verdicts)]))
    speed = cell.speed
    if speed.rate:
        text.append("\n" + joined(" ", [f"{speed.rate}/s", speed.spread, speed.ratio]), "dim")
    return text


def _styled(cell: Cell, words: str) -> Text:
    style = ""
    if cell.failed:
        style = "bold red"
    elif any(record.result.verdict in (Verdict.REPRODUCED, Verdict.NOT_RUN) for record in cell.records):
        style = "yellow"
    return Text.assemble((words, style))


def _show_failure(cell: Cell, folder: Path, console: Console) -> None:
    """Print the stacks and the folder of the first attempt that failed or hung."""
    for record in cell.records:
        if record.evidence and (record.failed or record.result.outcome is Outcome.HANG):
            is_explained = record.result.stage is Stage.QUEUE_WAIT  # its frames are those of any wait
            for line in excerpt(() if is_explained else record.evidence.threads):
                console.print(Text(f"  {line}", "dim"), no_wrap=True, overflow="ellipsis")
            path = one_line(str(attempt_folder(folder, record.id)))
            console.print(Text(f"  in full: {path}"), soft_wrap=True)
            return
