"""The page of `check` and `compare`: each new attempt is drawn against a typical old one."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tfrepro.model import (
    WORSE,
    CaseComparison,
    Change,
    Comparison,
    Controlled,
    Measure,
    Output,
    Record,
    is_ordinary,
)
from tfrepro.reports import coverage, troubles
from tfrepro.reports.comparison import wording
from tfrepro.reports.comparison.summary import Summary
from tfrepro.reports.html import charts
from tfrepro.reports.html.attempts import Candidate, Stored
from tfrepro.reports.html.drawing import Chart, Point
from tfrepro.reports.html.page import MOST_WORKLOADS, at_most, typical, write_page
from tfrepro.trouble import results
from tfrepro.trouble.attempts import CaseAttempts, with_experiments

if TYPE_CHECKING:
    from tfrepro.reports.html.differences import Differences

MOST_CAUSES = 50
MOST_OVERLAYS = 12
MOST_POINTS = 1000  # of a line
MOST_LINES = 3  # attempts a side, in one overlay
_TONES = {Change.FIXED: "good", Change.UNCHANGED: "moot", **dict.fromkeys(WORSE, "bad")}


@dataclass(frozen=True)
class StoredSide:
    """One side's attempts, and the run that holds them. The sides of a check share a folder."""

    folder: Path
    records: Sequence[Record]


@dataclass(frozen=True)
class Overlay:
    """A chart of one result of a case, on both sides."""

    chart: Chart
    name: str
    unit: str


@dataclass(frozen=True)
class Drawn:
    """The charts of one case's results."""

    case: CaseComparison
    overlay: Overlay | None
    differences: "Differences | None"


class _Side:
    """A side's ordinary attempts, by their workloads."""

    def __init__(self, stored: StoredSide) -> None:
        self.folder = stored.folder
        self.records = [record for record in stored.records if is_ordinary(record.case.workload)]
        self._all = stored.records
        self._by_workload: dict[str, list[Record]] = {}
        for record in self.records:
            self._by_workload.setdefault(record.case.workload.label, []).append(record)

    def of(self, workload: str) -> list[Record]:
        return self._by_workload.get(workload, [])

    def attempts(self, workload: str, target: str) -> CaseAttempts:
        return with_experiments(self.on(workload, target), self._all)

    def on(self, workload: str, target: str) -> list[Record]:
        """Return a workload's attempts on one device. Two runs may know a GPU by different numbers."""
        same = [record for record in self.of(workload) if record.case.target == target]
        if same:
            return same
        return [record for record in self.of(workload) if target.startswith(record.case.device.backend)]


def write_comparison(folder: Path, comparison: Comparison, old: StoredSide, new: StoredSide) -> None:
    old_side = _Side(old)
    new_side = _Side(new)
    cases = at_most(MOST_WORKLOADS, comparison.cases, lambda case: case.change is not Change.UNCHANGED)
    summary = Summary(comparison)
    rows = []
    measured: set[Measure] = set()
    for case in cases:
        linked = new_side if new_side.of(case.workload) else old_side
        rows.append((case, _TONES.get(case.change, "unknown"), linked.on(case.workload, case.target)))
        measured.update(ratio.measure for ratio in case.ratios)
    write_page(
        folder,
        "comparison.html",
        _candidates(comparison, old_side, new_side),
        comparison=comparison,
        cases=rows,
        summary=summary,
        causes=summary.causes[:MOST_CAUSES],
        tones=_TONES,
        attempts_by_id={record.id: record for record in new_side.records},
        drawn=_drawn(cases, comparison, old_side, new_side),
        keras_2=wording.KERAS_2,
        why_no_ratio=wording.why_no_ratio,
        sides=wording.side_names(comparison),
        thresholds=wording.all_thresholds(comparison),
        covered=coverage.of_comparison,
        measures=[measure for measure in Measure if measure in measured],
        headline=comparison.headline,
        warnings=comparison.warnings,
        setting=wording.notes(comparison),
    )


def _candidates(comparison: Comparison, old: _Side, new: _Side) -> list[Candidate]:
    """Return the new attempts, each with an old one to be drawn behind it, and then the old attempts."""
    worse = {case.workload for case in comparison.cases if case.change in WORSE}
    by_case: dict[tuple[str, str], list[Record]] = {}
    for record in new.records:
        by_case.setdefault((record.case.workload.label, record.case.target), []).append(record)
    candidates = []
    for (workload, target), records in by_case.items():
        baseline = _baseline(old, workload, target)
        for record in records:
            stored = Stored(new.folder, record)
            candidates.append(Candidate(stored, "new", baseline, f"old: {comparison.old}", workload in worse))
    candidates += [Candidate(Stored(old.folder, record), "old") for record in old.records]
    return candidates


def _baseline(old: _Side, workload: str, target: str) -> Stored | None:
    """Return a typical old attempt, on the same device if there is one."""
    records = old.on(workload, target) or old.of(workload)
    whole = [record for record in records if not record.partner]  # taking turns leaves gaps in a chart
    return typical(old.folder, whole or records)


def _drawn(cases: Sequence[CaseComparison], comparison: Comparison, old: _Side, new: _Side) -> list[Drawn]:
    from tfrepro.reports.html import differences  # NumPy is slow to load

    drawn: list[Drawn] = []
    for case in cases:
        if len(drawn) == MOST_OVERLAYS:
            break
        if case.test or not case.ran_on_both_sides:
            continue
        before = old.attempts(case.workload, case.old_target or case.target)
        after = new.attempts(case.workload, case.target)
        overlay = _overlay(case, _with_results(before), _with_results(after))
        apart = differences.of_case(before, after, comparison.as_for(case).criteria)
        if overlay or apart:
            drawn.append(Drawn(case, overlay, apart))
    return drawn


def _with_results(attempts: CaseAttempts) -> list[Record]:
    """Return the first attempts whose results were compared: the controlled ones, if there are any."""
    compared = results.counted(attempts.of(Controlled())) or results.counted(attempts.repeats)
    return compared[:MOST_LINES]


def _overlay(case: CaseComparison, old: Sequence[Record], new: Sequence[Record]) -> Overlay | None:
    """Draw both sides' loss, or else the first trouble that shows in a curve."""
    for key, column in _curves(case, old):
        old_outputs = _outputs(old, key)
        new_outputs = _outputs(new, key)
        if not old_outputs or not new_outputs:
            continue
        if chart := charts.curves(_lines(old_outputs, column), _lines(new_outputs, column)):
            output = old_outputs[0]
            return Overlay(chart, output.name, "occurrence" if output.unit == "line" else output.unit)
    return None


def _curves(case: CaseComparison, old: Sequence[Record]) -> list[tuple[str, int]]:
    """Return the key and the column of each output that is worth drawing, the best first."""
    curves = []
    evidence = old[0].evidence if old else None
    if evidence and evidence.outputs:
        curves += [(key, 0) for key in evidence.outputs.losses]
    for trouble in case.troubles:
        if curve := troubles.wording(trouble).curve():
            curves.append(curve)
    return curves


def _outputs(records: Sequence[Record], key: str) -> list[Output]:
    from tfrepro.trouble.results.curves import curve_of  # NumPy is slow to load

    outputs = []
    for record in records:
        if output := curve_of(record, key):
            outputs.append(output)
    return outputs


def _lines(outputs: Sequence[Output], column: int) -> list[tuple[Point, ...]]:
    """Return one column of each output as a line. Attempts that repeat each other make one line."""
    lines: list[tuple[Point, ...]] = []
    for output in outputs:
        width = len(output.values) // len(output.rows)
        if column < width:
            points = tuple(zip(output.rows, output.values[column::width], strict=True))
            lines.append(points[:: 1 + len(points) // MOST_POINTS])
    return list(dict.fromkeys(lines))
