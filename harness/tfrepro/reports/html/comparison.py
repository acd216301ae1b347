"""The page of `check` and `compare`: each new attempt is drawn against a typical old one."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tfrepro.model import WORSE, CaseComparison, Change, Comparison, Measure, Output, Record
from tfrepro.reports import comparison as wording
from tfrepro.reports import coverage, troubles
from tfrepro.reports.html import charts
from tfrepro.reports.html.attempts import Candidate, Stored
from tfrepro.reports.html.page import MOST_WORKLOADS, at_most, typical, write_page
from tfrepro.trouble import results

MOST_OVERLAYS, MOST_LINES = 12, 3
_TONES = {Change.FIXED: "good", Change.UNCHANGED: "moot", **dict.fromkeys(WORSE, "bad")}


@dataclass(frozen=True)
class StoredSide:
    """One side's attempts, and the run that holds them. The sides of a check share a folder."""

    folder: Path
    records: Sequence[Record]


@dataclass(frozen=True)
class Overlay:
    case: CaseComparison
    chart: charts.Chart
    name: str
    unit: str


def write_comparison(folder: Path, comparison: Comparison, old: StoredSide, new: StoredSide) -> None:
    old, new = (
        StoredSide(s.folder, [r for r in s.records if r.case.workload.reseeded is None]) for s in (old, new)
    )
    worse = {case.workload for case in comparison.cases if case.change in WORSE}
    before, after = _by_workload(old), _by_workload(new)
    candidates = []
    for (label, target), records in _by_case(new).items():
        baseline = typical(old.folder, _whole(_on(target, before.get(label, [])) or before.get(label, [])))
        candidates += [
            Candidate(Stored(new.folder, record), "new", baseline, f"old: {comparison.old}", label in worse)
            for record in records
        ]
    candidates += [Candidate(Stored(old.folder, record), "old") for record in old.records]

    def attempts_of(case: CaseComparison) -> list[Record]:
        return _on(case.target, after.get(case.workload) or before.get(case.workload, []))

    cases = at_most(MOST_WORKLOADS, comparison.cases, lambda case: case.change is not Change.UNCHANGED)
    drawn = (
        _overlay(case, _on(case.old_target or case.target, before.get(case.workload, [])), attempts_of(case))
        for case in cases
        if all(case.attempts)
    )
    measured = {ratio.measure for case in cases for ratio in case.ratios}
    write_page(
        folder,
        "comparison.html",
        candidates,
        comparison=comparison,
        cases=[(case, _TONES.get(case.change, "unknown"), attempts_of(case)) for case in cases],
        changed=[case for case in cases if case.change is Change.RESULTS_CHANGED],
        overlays=list(itertools.islice(filter(None, drawn), MOST_OVERLAYS)),
        sides=wording.side_names(comparison),
        thresholds=wording.thresholds(comparison),
        covered=coverage.of_comparison,
        measures=[measure for measure in Measure if measure in measured],
        headline=comparison.headline,
        warnings=comparison.warnings,
        setting=comparison.notes,
    )


def _overlay(case: CaseComparison, old: Sequence[Record], new: Sequence[Record]) -> Overlay | None:
    """Draw both sides' loss, or else the first changed result that has a course."""
    old, new = results.counted(old)[:MOST_LINES], results.counted(new)[:MOST_LINES]
    losses = [key for r in old[:1] if r.evidence and r.evidence.outputs for key in r.evidence.outputs.losses]
    curves = [troubles.wording(trouble).curve() for trouble in case.troubles]
    for key, column in [*((key, 0) for key in losses), *filter(None, curves)]:
        before, after = ([o for r in side if (o := results.output_of(r, key))] for side in (old, new))
        if before and after and (chart := charts.curves(_lines(before, column), _lines(after, column))):
            output = before[0]
            return Overlay(case, chart, output.name, "occurrence" if output.printed else output.unit)
    return None


def _lines(outputs: Sequence[Output], column: int) -> list[tuple[charts.Point, ...]]:
    """Attempts that repeat each other make one line."""
    wide = (output for output in outputs if column < output.width)
    return list({tuple(zip(o.rows, o.values[column :: o.width], strict=True)): None for o in wide})


def _whole(records: Sequence[Record]) -> Sequence[Record]:
    """An attempt that took turns has gaps in its charts."""
    return [record for record in records if not record.partner] or records


def _by_workload(side: StoredSide) -> dict[str, list[Record]]:
    grouped: dict[str, list[Record]] = {}
    for record in side.records:
        grouped.setdefault(record.case.workload.label, []).append(record)
    return grouped


def _by_case(side: StoredSide) -> dict[tuple[str, str], list[Record]]:
    grouped: dict[tuple[str, str], list[Record]] = {}
    for record in side.records:
        grouped.setdefault((record.case.workload.label, record.case.target), []).append(record)
    return grouped


def _on(target: str, records: list[Record]) -> list[Record]:
    """Those of one device. Two runs may know a GPU by different numbers."""
    same = [record for record in records if record.case.target == target]
    return same or [record for record in records if target.startswith(record.case.device.backend)]
