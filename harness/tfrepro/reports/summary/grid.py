"""A run's cases, in rows of workloads and columns of devices and environments."""

from collections import Counter

from tfrepro.catalog import source_of
from tfrepro.model import Record, Run
from tfrepro.reports import coverage
from tfrepro.reports.summary import setting, warnings
from tfrepro.reports.summary.cell import Cell, on_mixed_hardware
from tfrepro.reports.text import count, first_few

Column = tuple[str, str]  # target and environment


class Grid:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.cells = _cells(run)  # by the workload's label and the column
        self.rows = {label: cell.workload for (label, _), cell in self.cells.items()}
        self.columns = list(dict.fromkeys(column for _, column in self.cells))

    def heading(self, column: Column) -> str:
        """Return a column's device, with its environment if the run has several."""
        target, environment = column
        if all(other == environment for _, other in self.columns):
            return target
        return f"{target}, {environment}"

    def remarks(self) -> list[tuple[str, Cell, list[str]]]:
        """Return the title, the cell and the remarks of each case that has any."""
        remarks = []
        for (label, column), cell in self.cells.items():
            if lines := cell.remarks():
                title = label if len(self.columns) == 1 else f"{label} on {self.heading(column)}"
                remarks.append((title, cell, lines))
        return remarks

    def setting(self) -> list[str]:
        """Return the devices, environments and choices behind the figures."""
        return setting.of_run(self.run)

    def unmeasured(self) -> list[str]:
        """Return what could not be looked for in the attempts that ended well, like cases in one line."""
        labels: dict[str, list[str]] = {}
        for record in self.run.records:
            workload = record.case.workload
            if not record.ok or source_of(workload).is_test:
                continue
            if kinds := coverage.unmeasured(record):
                labels.setdefault(kinds, []).append(workload.label)
        return [f"Not looked for in {first_few(names)}: {kinds}." for kinds, names in labels.items()]

    def warnings(self) -> list[str]:
        return warnings.of_run(self.run)

    def totals(self) -> str:
        records = self.run.records
        endings = Counter(str(record.result.verdict or record.result.outcome) for record in records)
        tally = ", ".join(f"{number} {word}" for word, number in endings.most_common())
        unexpected = [record for record in records if record.failed]
        return f"{count(len(records), 'attempt')}: {tally or 'none'}; {len(unexpected)} unexpected"


def _cells(run: Run) -> dict[tuple[str, Column], Cell]:
    grouped: dict[tuple[str, Column], list[Record]] = {}
    for record in run.records:
        label, target, environment = record.case.place
        grouped.setdefault((label, (target, environment)), []).append(record)
    cells = {}
    for (label, column), records in grouped.items():
        workload = records[0].case.workload
        control = grouped.get((f"{workload.name}/{workload.against}", column))
        # With mixed hardware, the ratio to the control would be that of two machines.
        if control and not on_mixed_hardware([*records, *control]):
            cells[label, column] = Cell(tuple(records), Cell(tuple(control)))
        else:
            cells[label, column] = Cell(tuple(records))
    return cells
