"""A run as a grid of workloads against devices and environments, which every format draws from."""

import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tfrepro.catalog import source_of
from tfrepro.diagnosis import spread
from tfrepro.model import (
    Isolation,
    Outcome,
    Record,
    Run,
    Start,
    Verdict,
    Workload,
    assignments,
    figure,
    gpu_stack,
    isolation_notes,
)
from tfrepro.reports import coverage
from tfrepro.reports.text import count, message

Column = tuple[str, str]  # target and environment
SPREAD_LEGEND = "Spread: half the interquartile range, of repeats if any, else of steps."


@dataclass(frozen=True)
class Cell:
    """All attempts of one case."""

    records: tuple[Record, ...]
    control: "Cell | None" = None

    @property
    def workload(self) -> Workload:
        return self.records[0].case.workload

    @property
    def failed(self) -> bool:
        return any(record.failed for record in self.records)

    @property
    def outcome(self) -> str:
        return _tally([record.result.outcome for record in self.records])

    @property
    def verdict(self) -> str:
        return _tally([record.result.verdict or "" for record in self.records])

    @property
    def rate(self) -> float | None:
        return statistics.median(self._rates()) if self._rates() else None

    @property
    def speed(self) -> tuple[str, str, str]:
        """Examples a second, their spread, and their ratio to the control's."""
        if self.rate is None:
            return "", "", ""
        steps = [r.result.metrics.step_spread for r in self._timed()]
        scatter = spread(self._rates()) if len(steps) > 1 else steps[0]
        base = self.control.rate if self.control else None
        return (
            figure(self.rate),
            "" if scatter is None else f"±{scatter:.0%}",
            f"{float(f'{self.rate / base:.2g}'):g}x" if base else "",
        )

    def remarks(self) -> list[str]:
        """What the outcome and the verdict leave unsaid, each thing once."""
        lines = []
        for outcome in dict.fromkeys(record.result.outcome for record in self.records):
            group = [record for record in self.records if record.result.outcome is outcome]
            result = group[0].result
            if outcome is not Outcome.OK:
                summary = result.verdict_reason if result.verdict is Verdict.OTHER_FAILURE else result.summary
                lines.append(_rate(group, len(self.records)) + summary)
            elif result.verdict is Verdict.NOT_RUN or (
                result.verdict is Verdict.NOT_APPLICABLE and not self.workload.control
            ):
                lines.append(result.verdict_reason)
        if reduced := dict(sorted(self.workload.reduced.items() & self.workload.params.items())):
            lines.append(f"made smaller to fit the GPU: {assignments(reduced)}")
        if self.failed and self.workload.control:
            lines.insert(0, "this control should have been healthy")
        if forbidden := {finding.kind: None for record in self.records for finding in record.forbidden}:
            lines.append(f"it fails because of --fail-on {','.join(forbidden)}")
        findings = {f.kind: f for record in reversed(self.records) for f in record.result.findings}
        lines += [f"{kind}: {message(finding.line)}" for kind, finding in findings.items()]
        for evidence in filter(None, (record.evidence for record in self.records)):
            lines += [*evidence.notes, *(f"the GPU was throttled: {why}" for why in evidence.gpu.throttling)]
        shown = not source_of(self.workload).is_test  # a suite would have a remark for most of its tests
        lines += [
            f"its steps are the {steps}" for steps in map(coverage.steps, self.records) if steps and shown
        ]
        return list(dict.fromkeys(lines))

    def _timed(self) -> list[Record]:
        timed = [record for record in self.records if record.result.metrics.examples_per_s is not None]
        return [record for record in timed if record.ok] or timed

    def _rates(self) -> list[float]:
        return [record.result.metrics.examples_per_s or 0.0 for record in self._timed()]


class Grid:
    def __init__(self, run: Run) -> None:
        self.run = run
        grouped: dict[tuple[str, Column], list[Record]] = {}
        for record in run.records:
            label, target, environment = record.case.place
            grouped.setdefault((label, (target, environment)), []).append(record)
        self.cells: dict[tuple[str, Column], Cell] = {}
        for (label, column), records in grouped.items():
            workload = records[0].case.workload
            control = grouped.get((f"{workload.name}/{workload.against}", column))
            if control and _mixed([*records, *control]):  # the ratio would be that of two machines
                control = None
            self.cells[label, column] = Cell(tuple(records), Cell(tuple(control)) if control else None)
        self.rows = {label: cell.workload for (label, _), cell in self.cells.items()}
        self.columns = list(dict.fromkeys(column for _, column in self.cells))

    def heading(self, column: Column) -> str:
        several = len({environment for _, environment in self.columns}) > 1
        return f"{column[0]}, {column[1]}" if several else column[0]

    def remarks(self) -> list[tuple[str, Cell, list[str]]]:
        return [
            (label if len(self.columns) == 1 else f"{label} on {self.heading(column)}", cell, lines)
            for (label, column), cell in self.cells.items()
            if (lines := cell.remarks())
        ]

    def setting(self) -> list[str]:
        """The devices, environments and choices behind the figures."""
        ran = [record for record in self.run.records if record.evidence]
        lines = [
            f"{r.case.target}: {r.case.device.name}"
            + ("" if r.case.device.is_gpu else f", {count(r.host.cores, 'core')}")
            for r in ran
        ]
        lines += [f"{backend}: not found ({why})" for backend, why in self.run.manifest.absent.items()]
        lines += _environments(ran)
        options = self.run.manifest.options
        choices = [f"{options.size} size"] if any(w.size for w in self.rows.values()) else []
        choices += [
            *options.param,
            *options.setenv,
            *([f"memory {options.memory}"] if options.memory else []),
        ]
        return list(dict.fromkeys(lines)) + ([f"workloads: {', '.join(choices)}"] if choices else [])

    def unmeasured(self) -> list[str]:
        """What could not be looked for in the attempts that ended well, with like cases in one line."""
        labels: dict[str, dict[str, None]] = {}
        for record in self.run.records:
            if (
                record.ok
                and not source_of(record.case.workload).is_test
                and (kinds := coverage.unmeasured(record))
            ):
                labels.setdefault(kinds, {})[record.case.workload.label] = None
        return [f"Not looked for in {_some(list(names))}: {kinds}." for kinds, names in labels.items()]

    def _discarded(self) -> list[str]:
        """Someone who has run a script expects its files to be there."""
        written: dict[str, None] = {}
        for record in self.run.records:
            if record.evidence and record.isolation is not Isolation.NONE:
                paths = (*record.evidence.created, *record.evidence.changed)
                written |= {path: None for path in paths if not path.startswith(("/", "~"))}
        if not written or self.run.manifest.command != "run":
            return []
        return [f"Each attempt had files of its own, so these were not kept: {_some(list(written))}."]

    def warnings(self) -> list[str]:
        lines = [f"Cannot read attempt {name}: {why}" for name, why in self.run.damaged.items()]
        if self.run.outstanding:
            how = "finish the parts and merge again" if self.run.manifest.merged else "finish with --resume"
            lines.append(f"Incomplete: {count(self.run.outstanding, 'attempt')} to go; {how}.")
        if self.run.manifest.missing:
            lines.append(f"Missing shards: {', '.join(self.run.manifest.missing)}.")
        lines += [*self.run.manifest.notes, *isolation_notes(self.run.records), *self._discarded()]
        ran = [record for record in self.run.records if not record.failed]
        if blind := {kind: None for r in ran for kind in r.result.unmeasured if kind in r.fail_on}:
            lines.append(f"--fail-on {','.join(blind)} could not be checked in every attempt.")
        if self.run.manifest.options.on_cluster and any(map(_mixed, self._by_column().values())):
            lines.append(
                "Jobs got different hardware; to compare speeds, narrow it with --sbatch constraint=NAME."
            )
        if any(record.neighbours and not record.case.device.is_gpu for record in self.run.records):
            lines.append("CPU attempts ran side by side (--jobs), which disturbs their timings.")
        if forked := sum(record.start is Start.FORK for record in self.run.records):
            lines.append(
                f"Forked, so sharing a hash seed and left out of `compare`: {count(forked, 'attempt')}."
            )
        return lines

    def _by_column(self) -> dict[Column, list[Record]]:
        columns: dict[Column, list[Record]] = {column: [] for column in self.columns}
        for (_, column), cell in self.cells.items():
            columns[column] += cell.records
        return columns

    def totals(self) -> str:
        words = Counter(str(r.result.verdict or r.result.outcome) for r in self.run.records)
        unexpected = sum(record.failed for record in self.run.records)
        tally = ", ".join(f"{number} {word}" for word, number in words.most_common())
        return f"{count(len(self.run.records), 'attempt')}: {tally or 'none'}; {unexpected} unexpected"


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")


def _mixed(records: Iterable[Record]) -> bool:
    return len({(r.case.device.name, r.host.cpu, r.host.cores) for r in records if r.evidence}) > 1


def _tally(words: Sequence[str]) -> str:
    counts = Counter(filter(None, words))
    if len(set(words)) == 1:
        return str(words[0])
    return ", ".join(f"{word} {number}/{len(words)}" for word, number in counts.most_common())


def _rate(group: Sequence[Record], attempts: int) -> str:
    if attempts == 1:
        return ""
    steps = [r.evidence.steps + 1 for r in group if r.evidence and r.result.phase == "step"]
    where = f", at steps {', '.join(map(str, sorted(steps)))}" if len(steps) > 1 else ""
    return f"{len(group)} of {attempts}{where}; first: " if len(group) > 1 else f"1 of {attempts}: "


def _environments(records: Sequence[Record]) -> list[str]:
    on_gpus = {record.case.environment.python for record in records if record.case.device.is_gpu}
    builds = {
        r.case.environment.key: r.evidence.build
        for r in records
        if r.case.environment.python in on_gpus and r.evidence and r.evidence.build
    }
    users: dict[tuple[str, str], dict[str, None]] = {}
    notes = []
    for record in records:
        environment = record.case.environment
        versions = {"TensorFlow": environment.tensorflow, "Keras": environment.keras}
        parts = [f"{name} {version}" for name, version in versions.items() if version]
        if record.case.device.is_gpu:
            parts += gpu_stack(environment, builds.get(environment.key))
        parts.append(f"Python {environment.python_version}")
        parts += [f"as of {environment.as_of}"] if environment.as_of else []
        users.setdefault((environment.label, ", ".join(parts)), {})[
            record.case.workload.name.partition("::")[0]
        ] = None
        notes += [f"{environment.label}: {note}" for note in environment.notes]
    labels = Counter(label for label, _ in users)
    return [
        f"{label} ({_some(list(names))}): {text}" if labels[label] > 1 else f"{label}: {text}"
        for (label, text), names in users.items()
    ] + notes
