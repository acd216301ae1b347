"""Does a draft have the trouble, and is it the same one? Each kind of trouble has its own test."""

import ast
import math
import statistics
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from tfrepro.investigations.reduction import identity
from tfrepro.investigations.reduction.draft import Draft
from tfrepro.investigations.reduction.guards import Hazard
from tfrepro.model import (
    MIN_ATTEMPTS,
    Activity,
    Aspect,
    ChangedResult,
    Cost,
    Criteria,
    Extent,
    Failure,
    Kind,
    Limits,
    Measure,
    Outcome,
    Record,
    Start,
    Status,
    Trouble,
)
from tfrepro.runner import Job, unforkable
from tfrepro.trouble import costs, differences, failures, results
from tfrepro.trouble.sampler import Sampler

Jobs = Callable[[Draft], tuple[Job, Job | None]]  # a draft on the troubled side, and on the old one

SLACK, SLACK_S = 3.0, 5.0  # a trial may take this many times as long as the original, and this much more
SHORT_STALLS = (2.0, 10.0)
KEPT = 0.75  # of a cost's ratio, on a log scale. Nearer to half, it would take many attempts to confirm.
MISS = 0.2  # the chance of passing over a candidate that has a flaky failure


class Oracle(ABC):
    waits: Hazard | None = None  # if the trouble is one that dropping a release or a limit could make
    verdict: ast.stmt | None = None  # the user's own check, if that is what fails
    missing = ""  # what an error says is not there

    def __init__(self, sampler: Sampler, jobs: Jobs, original: Record) -> None:
        self.forks, self.last = False, original
        self._sampler, self._jobs, self._original = sampler, jobs, original
        self._limits, self._longest_s = original.limits, 0.0

    def learn(self, draft: Draft, *, forks: bool) -> bool:
        """Find the cheapest way in which a draft shows the trouble, and return whether there is any."""
        job = self._jobs(draft)[0]
        for forked in (True, False) if forks and not unforkable(job.case) else (False,):
            for limits in self._limits_to_try():
                self.forks, self._limits, self._longest_s = forked, limits, 0.0
                if self._learn(draft):
                    deadline = min(self._limits.deadline_s, SLACK * self._longest_s + SLACK_S)
                    self._limits = replace(self._limits, deadline_s=deadline)
                    return True
        return False

    @abstractmethod
    def shows(self, draft: Draft, *, resized: bool = False) -> bool:
        """Run a draft. `resized` allows other numbers in an error's message."""

    def is_same(self, draft: Draft, record: Record) -> bool:
        """Whether an attempt with the trouble's signature also has it in the same place."""
        return True

    def ends_alike(self, draft: Draft) -> bool:
        """Run a draft that is slowed by probes, and return whether it came as far as the original."""
        limits, self._limits = self._limits, replace(self._limits, deadline_s=SLACK * self._limits.deadline_s)
        [record], self._limits = self._run(draft, 1), limits
        return record.result.outcome is self._original.result.outcome

    def _learn(self, draft: Draft) -> bool:
        return self.shows(draft)

    def _limits_to_try(self) -> list[Limits]:
        return [self._original.limits]

    def _pair(self, draft: Draft) -> list[Job]:
        """Return the jobs of a trial. Their tag keeps an attempt under other limits from being reused."""
        jobs = []
        for job in filter(None, self._jobs(draft)):
            start = Start.FORK if self.forks and not unforkable(job.case) else Start.FRESH
            workload = replace(job.case.workload, tag=f"trial {start} {self._limits.blocked_s:g}")
            jobs.append(
                replace(job, case=replace(job.case, workload=workload), start=start, limits=self._limits)
            )
        return jobs

    def _run(self, draft: Draft, attempts: int, *, old: bool = False) -> list[Record]:
        records = [r for job in self._pair(draft)[old:][:1] for r in self._sampler.sample([job], attempts)[0]]
        self.last = records[-1] if records else self.last
        self._longest_s = max([self._longest_s, *(record.result.metrics.wall_s or 0.0 for record in records)])
        return records


class FailureOracle(Oracle):
    def __init__(self, sampler: Sampler, jobs: Jobs, original: Record, failure: Failure, line: str) -> None:
        super().__init__(sampler, jobs, original)
        self._failure, self._line, what = failure, line, failure.signature.what
        self._hangs = what in (Outcome.HANG, Outcome.TIMEOUT)
        if self._hangs:
            self.waits = Hazard.HANG
        elif what in (Outcome.OOM, Kind.MEMORY_GROWTH):
            self.waits = Hazard.MEMORY
        self._marks: set[identity.Mark] = set()
        self._numbers: list[str] | None = None

    def shows(self, draft: Draft, *, resized: bool = False) -> bool:
        record = next(self._showing(draft), None)
        if record is None or not self.is_same(draft, record):
            return False
        if not resized and self._numbers not in (None, identity.numbers(record)):
            return False
        old = self._run(draft, 1, old=True)
        if any(failures.read(each, self._failure.signature) is not Status.CLEAR for each in old):
            return False
        self._numbers = None if self._numbers is None else identity.numbers(record)
        if not old:  # or else the old side, where it works, tells whether the reduction broke it
            self.verdict, self.missing = identity.verdict(draft, record), identity.missing(record)
        return True

    def is_same(self, draft: Draft, record: Record) -> bool:
        own, other = self._original, record
        if _deaths(other) - _deaths(own):
            return False  # a thread or a child that it broke is not there to do its part
        if own.result.outcome is not other.result.outcome or not (own.evidence and other.evidence):
            return False
        if (own.evidence.activity, own.evidence.stuck_fork) != (
            other.evidence.activity,
            other.evidence.stuck_fork,
        ):
            return False
        if self._failure.signature.what == Kind.MEMORY_GROWTH:  # one that is faster is another
            before, after = (
                getattr(r.result.finding(Kind.MEMORY_GROWTH), "details", {}) for r in (own, other)
            )
            rate = "mib_per_step"
            return before.keys() == after.keys() and after.get(rate, 0) <= 1.5 * before.get(rate, 0)
        marks = identity.marks(draft, record)
        return all(
            any(new <= names and under == inner for new, under in marks) for names, inner in self._marks
        )

    def _showing(self, draft: Draft) -> Iterator[Record]:
        failure = self._failure
        for attempts in range(1, 2 if failure.steady else failure.needed(MISS) + 1):
            record = self._run(draft, attempts)[-1]
            if (status := failures.read(record, failure.signature)) is Status.SHOWS:
                yield record
            elif status is not Status.CLEAR:
                return

    def _learn(self, draft: Draft) -> bool:
        """Two attempts tell what is fixed about the failure's place and message."""
        self._marks, self._numbers = set(), None
        if not (first := next(self._showing(draft), None)):
            return False
        signature, placed = self._failure.signature, self._hangs or first.result.outcome is Outcome.CRASH
        again = [r for r in self._run(draft, first.repeat + placed) if failures.shows(r, signature)]
        if signature.what in (Outcome.ERROR, Outcome.CRASH) or self._hangs:
            self._marks = set.intersection(*(identity.marks(draft, record) for record in again))
        self._numbers = (
            identity.numbers(first) if identity.numbers(first) == identity.numbers(self._original) else None
        )
        # A short limit may have ended it in an ordinary wait before the real one.
        early = self._limits.blocked_s < self._original.limits.blocked_s and not identity.is_at(
            draft, first, self._line
        )
        return not (self._hangs and (early or not self._marks)) and self.shows(draft)

    def _limits_to_try(self) -> list[Limits]:
        limits, evidence = self._original.limits, self._original.evidence
        if not (evidence and self._failure.signature.what == Outcome.HANG):
            return [limits]
        lead_s, short = evidence.wall_s - evidence.quiet_s, []
        for stall in (stall for stall in SHORT_STALLS if stall < limits.blocked_s):
            busy = min(limits.busy_s, max(stall, 2 * lead_s))
            shorter = replace(limits, blocked_s=stall)
            short.append(
                replace(shorter, busy_s=busy, silent_s=busy)
                if evidence.activity is Activity.BUSY
                else shorter
            )
        return [*short, limits]


class CostOracle(Oracle):
    """One pair of attempts can turn a draft down, and a few accept it."""

    def __init__(self, sampler: Sampler, jobs: Jobs, original: Record, cost: Cost) -> None:
        super().__init__(sampler, jobs, original)
        self._cost = cost
        self.waits = Hazard.MEMORY if cost.measure.unit == "MiB" else None

    def learn(self, draft: Draft, *, forks: bool) -> bool:
        return super().learn(draft, forks=forks and not self.waits)  # a fork's memory is not its own

    def shows(self, draft: Draft, *, resized: bool = False) -> bool:
        cost, seen = self._cost, self._cost.ratio
        # A sliver of the difference would be some other, smaller cost.
        least = max(costs.FLOORS[cost.measure], (seen.new - seen.old) / 20)
        steps = min(self._original.result.metrics.steps or 0, 4) * (cost.measure is Measure.STEP)
        for rounds in range(1, 3 if seen.estimate >= 2 else 5):
            means = []
            for old in (False, True):
                records = self._run(draft, rounds, old=old)
                figures = costs.figures(records, cost.measure, net=costs.is_net(records))
                if (
                    len(figures) < rounds
                    or min(figures) <= 0
                    or (records[-1].result.metrics.steps or 0) < steps
                ):
                    return False
                means.append(statistics.geometric_mean(figures))
                if means[0] < least:
                    return False
            if means[0] < means[1] * cost.midpoint or means[0] - means[1] < least:
                return False
        return bool(means[0] >= means[1] * seen.estimate**KEPT)


class ResultOracle(Oracle):
    """A draft keeps the old and the new values, or has others that differ with no chance in them."""

    def __init__(self, sampler: Sampler, jobs: Jobs, original: Record, change: ChangedResult) -> None:
        super().__init__(sampler, jobs, original)
        self._change = change

    def shows(self, draft: Draft, *, resized: bool = False) -> bool:
        change = self._change
        [new] = self._run(draft, 1)
        if results.leans_new(change, [new]) is None or (
            _is_unseeded(new) and not _is_unseeded(self._original)
        ):
            return False
        if not (change.exact or self._is_near(new, change.new)):
            return False
        [old] = self._run(draft, 1, old=True)
        if (results.leans_new(change, [old]), results.leans_new(change, [new])) == (False, True) and (
            self._is_near(old, change.old) and self._is_near(new, change.new)
        ):
            return True
        criteria = Criteria(tolerance=change.tolerance)
        if not (change.exact and results.leans_new(change, [old]) is not None):
            return False
        if not results.compare([old], [new], criteria, key=change.key).unsure:
            return False
        before, after = self._run(draft, MIN_ATTEMPTS, old=True), self._run(draft, MIN_ATTEMPTS)
        found = results.compare(before, after, criteria, key=change.key).changed
        return any(other.exact and _form(other) == _form(change) for other in found)

    def _is_near(self, record: Record, side: Sequence[Extent]) -> bool:
        change, output = self._change, results.output_of(record, self._change.key)
        if change.aspect is not Aspect.VALUES or output is None:
            return True
        gap = max((abs(a.middle - b.middle) for a, b in zip(change.old, change.new, strict=True)), default=0)
        room = (gap if math.isfinite(gap) else 0.0) / (1000 if change.exact else 4)
        values = differences.read(output, change.part)
        return all(
            repr(v) == repr(e.middle) or e.low - room <= v <= e.high + room
            for v, e in zip(values, side, strict=True)
        )


def oracle_for(trouble: Trouble, sampler: Sampler, jobs: Jobs, original: Record, line: str = "") -> Oracle:
    """`original` is an attempt with the trouble, and `line` the user's line at which it was stuck."""
    if isinstance(trouble, Failure):
        return FailureOracle(sampler, jobs, original, trouble, line)
    if isinstance(trouble, Cost):
        return CostOracle(sampler, jobs, original, trouble)
    return ResultOracle(sampler, jobs, original, trouble)


def _deaths(record: Record) -> set[tuple[object, ...]]:
    deaths = record.evidence.deaths if record.evidence else ()
    return {(death.what, death.signal, death.exception.partition(":")[0]) for death in deaths}


def _is_unseeded(record: Record) -> bool:
    return bool(record.evidence and record.evidence.outputs and record.evidence.outputs.draws.unseeded)


def _form(change: ChangedResult) -> tuple[object, ...]:
    return change.aspect, *(all(math.isfinite(e.middle) for e in side) for side in (change.old, change.new))
