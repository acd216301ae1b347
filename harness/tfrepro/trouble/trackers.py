"""Find the trouble that a search is to follow, and try other cases for it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tfrepro.model import (
    MAX_ROUNDS,
    MIN_ATTEMPTS,
    RISK,
    THRESHOLD,
    CannotRunError,
    ChangedResult,
    Cost,
    Criteria,
    Failure,
    Kind,
    Measure,
    Question,
    Record,
    Shift,
    Signature,
    Start,
    Status,
    Trial,
    Trouble,
)
from tfrepro.runner import Job
from tfrepro.trouble import costs, failures, results, turns
from tfrepro.trouble.sampler import Sampler

RATE_ATTEMPTS = 10  # of a failure that comes and goes, to learn how often
CLEAR_CUT = 2.5  # from this ratio on, one attempt can screen a trial
# Past this, a drift in the machine's speed cannot change a trial's result.
GLARING = 4.0


class Undecided(Exception):
    """The search cannot go on. The message says why."""


class NothingWrong(Undecided):
    """The case does not fail, gives the same results, and costs no more."""


class Tracker(ABC):
    """Tries cases for the trouble that `start` has."""

    trouble: Trouble

    def __init__(self, sampler: Sampler, start: Job) -> None:
        self.sampler, self.start = sampler, start

    @abstractmethod
    def trial(self, job: Job, *, confirm: bool = False, risk: float = RISK, old: Job | None = None) -> Trial:
        """Screen a case with as few attempts as may do, or confirm it with enough to answer on.

        `risk` is the chance of taking a case that has a failure for clear. `old` is the case to hold a
        cost or a result against, if that is not the one that the start was held against.
        """

    def require_still_there(self, start: Job) -> None:
        """A script that resumes from its own checkpoint or cache stops failing, whatever is tried on it."""
        if not start.access.writable:  # each attempt began with the same files
            return
        again = varied(start, f"{start.case.workload.tag} again".strip())
        trials = (self.trial(again, confirm=confirm) for confirm in (False, True))
        if not any(
            t.status is Status.SHOWS
            or (t.status is Status.UNKNOWN and t.ratio and t.ratio.shift is Shift.SLOWER)
            for t in trials
        ):
            raise Undecided(
                "the starting case no longer has it; do attempts leave files in a --writable path?"
            )


class FailureTracker(Tracker):
    """Its rate is counted over every case that has shown the failure so far."""

    trouble: Failure

    def __init__(self, sampler: Sampler, start: Job, signature: Signature, attempts: int) -> None:
        super().__init__(sampler, start)
        self.trouble = Failure(signature, 0, 0)
        self._rates: dict[str, Failure] = {}
        self._count(sampler.sample([start], attempts)[0])
        if not self.trouble.steady:
            self._count(sampler.sample([start], max(attempts, RATE_ATTEMPTS))[0])

    def trial(self, job: Job, *, confirm: bool = False, risk: float = RISK, old: Job | None = None) -> Trial:
        # If the failure shows in forks, they do the screening, and one fresh process confirms that it shows.
        twin = self.sampler.forked(job) if self.start.start is Start.FORK else None
        job, glance = twin if twin and not confirm else job, self.trouble.steady and not confirm
        for attempts in range(
            1, 2 if glance else self.trouble.needed(risk, MIN_ATTEMPTS if confirm else 1) + 1
        ):
            [records] = self.sampler.sample([job], attempts)
            if (last := failures.read(records[-1], self.trouble.signature)) is not Status.CLEAR:
                break
        if confirm and not twin and last is Status.SHOWS:
            [records] = self.sampler.sample([job], max(attempts, MIN_ATTEMPTS))
        if shown := self._count(records):
            return Trial(Status.SHOWS, tuple(records), shown)
        if last is not Status.CLEAR:
            return Trial(last, tuple(records), instead=records[-1])
        enough = glance or self.trouble.chance_of(len(records)) <= risk
        return Trial(Status.CLEAR if enough else Status.UNKNOWN, tuple(records))

    def _count(self, records: Sequence[Record]) -> int:
        here, key = failures.count(records, self.trouble.signature), records[0].case.key
        if here.shown and here.attempts > self._rates.get(key, Failure(here.signature, 0, 0)).attempts:
            self._rates[key] = here
            rates = self._rates.values()
            self.trouble = Failure(
                here.signature, sum(f.shown for f in rates), sum(f.attempts for f in rates)
            )
        return here.shown


class CostTracker(Tracker):
    """A trial has the cost if it is nearer the costly side than the other, by ratio."""

    trouble: Cost

    def __init__(self, sampler: Sampler, start: Job, old: Job, trouble: Cost) -> None:
        super().__init__(sampler, start)
        self.trouble, self._old = trouble, old

    def trial(self, job: Job, *, confirm: bool = False, risk: float = RISK, old: Job | None = None) -> Trial:
        seen = self.trouble.ratio
        if job.case.key == self._old.case.key:
            return Trial(Status.CLEAR)
        if job.case.key == self.start.case.key:
            return Trial(Status.SHOWS, tuple(self.sampler.sample([job], seen.samples[1])[0]), ratio=seen)
        if not confirm and seen.estimate >= CLEAR_CUT and (trial := self._glance(job, old)):
            return trial
        own, tag = self._old.case.workload.tag, job.case.workload.tag
        name = tag.removeprefix(own).strip() or job.case.environment.label
        beside = varied(self._old, f"{own} beside {name}".strip())
        reference = old or (beside if seen.estimate < GLARING else self._old)
        rule = costs.Rule(paired=reference is not self._old)
        [first] = self.sampler.sample([job], 1)
        if not first[0].ok:
            return self._read([], first, rule)
        [sides] = self.sampler.settle(
            [(reference, job)], rule, lambda a, b: self._settled(self._read(a, b, rule))
        )
        return self._read(*sides, rule)

    def _glance(self, job: Job, old: Job | None) -> Trial | None:
        """Screen a case with an attempt or two, if they come out near one of the two sides."""
        seen, rule = self.trouble.ratio, costs.Rule(paired=old is not None)
        if seen.measure is Measure.STEP:  # a fork's other figures are not its own
            job, old = self.sampler.forked(job) or job, old and (self.sampler.forked(old) or old)
        for attempts in (1, 2):
            [after] = self.sampler.sample([job], attempts)
            if not after[-1].ok:
                return self._read([], after, costs.Rule(paired=False))
            [before] = self.sampler.sample([old or self._old], attempts if old else seen.samples[0])
            if self._settled(trial := self._read(before, after, rule)):
                return trial
        return None

    @staticmethod
    def _settled(trial: Trial) -> bool:
        return trial.status is not Status.UNKNOWN or trial.ratio is None

    def _read(self, old: Sequence[Record], new: Sequence[Record], rule: costs.Rule) -> Trial:
        made, (old, new) = len(new), turns.undisturbed(old, new)
        measure, line, records = self.trouble.measure, self.trouble.midpoint, tuple(new)
        if failed := next((r for r in (*new, *old) if not r.ok), None):
            skipped = failed.skipped
            return Trial(Status.UNKNOWN if skipped else Status.OTHER, records, instead=failed)
        if (ratio := costs.ratio(old, new, measure, rule)) is None:
            return Trial(Status.UNKNOWN, records, instead=new[0])
        # One attempt has no interval, so it must be nearer to an end than to the line.
        low, high = (
            ratio.low or ratio.estimate / math.sqrt(line),
            ratio.high or ratio.estimate * math.sqrt(line),
        )
        above, below = low > line, high < line
        if made >= rule.cap and not (above or below):  # it is enough then that only one side fits
            cheap, costly = low <= 1, high >= self.trouble.ratio.estimate
            above, below = costly and not cheap, cheap and not costly
        if above and ratio.new - ratio.old > costs.FLOORS[measure]:
            return Trial(Status.SHOWS, records, ratio=ratio)
        return Trial(Status.CLEAR if below else Status.UNKNOWN, records, ratio=ratio)


class ResultTracker(Tracker):
    """A trial has the changed result if it differs from the old side, towards the changed values."""

    trouble: ChangedResult

    def __init__(
        self, sampler: Sampler, start: Job, old: Job, trouble: ChangedResult, criteria: Criteria
    ) -> None:
        super().__init__(sampler, start)
        self.trouble, self._old, self._criteria = trouble, old, criteria

    def trial(self, job: Job, *, confirm: bool = False, risk: float = RISK, old: Job | None = None) -> Trial:
        change, reference = self.trouble, old or self._old
        if job.case.key == reference.case.key:
            return Trial(Status.CLEAR)
        resized = reference.case.key != self._old.case.key  # so that the known values say nothing
        thorough = confirm or (resized and not change.exact)
        for attempts in (1, MIN_ATTEMPTS) if thorough else (1,):
            before, after = self.sampler.sample([reference, job], attempts)
            if failed := next((r for r in (*after, *before) if not r.ok), None):
                return Trial(Status.UNKNOWN if failed.skipped else Status.OTHER, tuple(after), instead=failed)
        leans = results.leans_new(change, after)
        if leans is None or results.leans_new(change, before) is None:
            return Trial(Status.UNKNOWN, tuple(after), instead=after[0])
        shown = Trial(Status.SHOWS, tuple(after), values=results.values_in(change, before, after))
        if not thorough:
            differs = results.compare(before, after, self._criteria, key=change.key).unsure
            return shown if differs and (leans or resized) else replace(shown, status=Status.CLEAR)
        judged = results.settle(self.sampler, reference, job, MIN_ATTEMPTS, self._criteria, change.key)
        if judged and judged.changed:
            return (
                shown if leans or resized else replace(shown, status=Status.OTHER, instead=judged.changed[0])
            )
        doubtful = not judged or judged.unsure or (leans and not resized)
        return replace(shown, status=Status.UNKNOWN if doubtful else Status.CLEAR)


def follow(
    sampler: Sampler,
    bad: Job,
    good: Job | None = None,
    attempts: int = MIN_ATTEMPTS,
    known: Trouble | None = None,
    criteria: Criteria | None = None,
) -> Tracker:
    """Return a tracker for the foremost failure of `bad`, or else for how it differs from `good`.

    A changed result comes before a cost, and `criteria` can leave either out.
    A `known` trouble, which a check or a run has found, is looked for first. Raises Undecided if there is
    nothing to follow, and CannotRunError if a side cannot be run.
    """
    attempts, criteria = max(MIN_ATTEMPTS, attempts), criteria or Criteria()
    if good is None and (twin := sampler.forked(bad)):
        require_runs(sampler, [twin])
        # What shows in no fork is looked for again below, in fresh processes.
        if tracker := _failure(sampler, twin, [], attempts, known):
            return tracker
    jobs = [bad, good] if good else [bad]
    require_runs(sampler, jobs)
    records, *others = sampler.sample(jobs, attempts)
    here, asked = bad.case.environment.label, criteria.asks(Question.FAILURES)
    tracker = (
        _failure(sampler, bad, others[0] if others else [], attempts, known) if asked or not good else None
    )
    if good is None:
        if tracker is None:
            what = known.measure.words if isinstance(known, Cost) else "changed result"
            hint = f"; give --old to follow the {what}" if isinstance(known, Cost | ChangedResult) else ""
            raise NothingWrong(f"nothing fails in {attempts} attempts in {here}{_blind(records)}{hint}")
        return tracker
    there = good.case.environment.label
    if tracker:
        if (trial := tracker.trial(good, confirm=True)).status is not Status.CLEAR:
            what = {Status.SHOWS: "has it too", Status.OTHER: "fails otherwise"}.get(trial.status, "may too")
            raise Undecided(f"{here} has {tracker.trouble}, but {there} {what}: {trial}")
        return tracker
    if failed := next((r for r in others[0] if not r.ok), None):
        both = any(not r.ok for r in records)
        raise Undecided(
            f"{there} fails{' too' if both else f', and {here} does not'}: {failed.result.summary}"
        )
    if isinstance(known, Cost) and not criteria.judge:
        return _cost(sampler, bad, good, attempts, known, criteria)
    criteria = replace(criteria, tolerance=criteria.tolerance or getattr(known, "tolerance", 0.0))
    judged = (
        results.settle(sampler, good, bad, attempts, criteria) if criteria.asks(Question.RESULTS) else None
    )
    if judged and judged.changed:
        change = max(
            judged.changed, key=lambda each: isinstance(known, ChangedResult) and each.key == known.key
        )
        return ResultTracker(sampler, bad, good, change, criteria)
    try:
        return _cost(sampler, bad, good, attempts, known if isinstance(known, Cost) else None, criteria)
    except NothingWrong as why:
        if judged and judged.unsure:
            raise NothingWrong(
                f"{why}; this may have changed, or differ by chance: {judged.unsure[0]}"
            ) from None
        raise NothingWrong(f"{why}{_blind(records) * asked}") from None


def _blind(records: Sequence[Record]) -> str:
    """Return a clause on the failures that no attempt could have seen."""
    if not any(record.evidence and record.evidence.build for record in records):
        return ""
    kinds = failures.unmeasured(records)
    longer = " (a leak shows only after a few seconds, or nine steps)" * (Kind.MEMORY_GROWTH in kinds)
    return f"; it could not look for {', '.join(kinds)}{longer}" if kinds else ""


def require_runs(sampler: Sampler, jobs: Sequence[Job]) -> None:
    """Raise CannotRunError unless a first attempt of each case gets to run."""
    if obstacle := next((job.obstacle for job in jobs if job.obstacle), None):
        raise CannotRunError(obstacle)
    for [record] in sampler.sample(jobs, 1):
        if record.skipped:
            raise CannotRunError(f"{record.case.label} was not run: {record.result.summary}")


def varied(job: Job, tag: str, **changes: Any) -> Job:
    """Return a trial of its own. It is no control, since nobody expects it to be healthy."""
    workload = replace(job.case.workload, tag=tag, control=False, against=None, **changes)
    return replace(job, case=replace(job.case, workload=workload), start=Start.FRESH)


def _failure(
    sampler: Sampler, job: Job, good: Sequence[Record], attempts: int, known: Trouble | None
) -> Tracker | None:
    [records] = sampler.sample([job], attempts)
    if isinstance(known, Failure):
        # Its rate says how many clean attempts it takes to believe that it is gone.
        while failures.read(records[-1], known.signature) is Status.CLEAR and len(records) < known.needed(
            RISK
        ):
            if failures.count(records, known.signature).shown:
                break
            [records] = sampler.sample([job], len(records) + 1)
        if failures.count(records, known.signature).shown and not failures.count(good, known.signature).shown:
            return FailureTracker(sampler, job, known.signature, len(records))
    found = failures.found_in(records, unlike=good)
    return FailureTracker(sampler, job, found[0].signature, len(records)) if found else None


def _cost(
    sampler: Sampler, bad: Job, good: Job, least: int, known: Cost | None, criteria: Criteria
) -> Tracker:
    """Ask of each measure what `check` asks, the known one first."""
    threshold = known.threshold if known else THRESHOLD
    rule = costs.Rule(threshold, len(Measure), max(least, MAX_ROUNDS), least, criteria=criteria)
    here, there, seen = bad.case.environment.label, good.case.environment.label, []
    order = (Measure.STEP, Measure.FIRST_STEP, Measure.SCRIPT, Measure.HOST_MEMORY, Measure.DEVICE_MEMORY)
    measures = dict.fromkeys((known.measure, *order) if known else order)
    for measure in filter(criteria.judges, measures if bad.case.target == good.case.target else ()):
        if ratio := sampler.ratio(good, bad, measure, rule):
            if ratio.shift is Shift.SLOWER:
                return CostTracker(sampler, bad, good, Cost(ratio, threshold, there))
            seen.append(ratio)
    if not seen:
        raise NothingWrong(f"nothing that was looked for is worse in {here} than in {there}")
    verdict = "not clearly" if any(ratio.shift is Shift.UNDECIDED for ratio in seen) else "no"
    figures = ", ".join(f"{ratio.measure.words} {ratio}" for ratio in seen)
    raise NothingWrong(
        f"nothing new fails in {here}, and it is {verdict} slower or larger than {there}: {figures}"
    )
