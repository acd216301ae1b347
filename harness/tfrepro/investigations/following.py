"""Find the trouble that a search is to follow."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from tfrepro.investigations.tracker import Tracker
from tfrepro.model import (
    MAX_ROUNDS,
    MIN_ATTEMPTS,
    CannotRunError,
    Change,
    ChangedResult,
    Clear,
    Criteria,
    Fork,
    OtherTrouble,
    Ratio,
    Repeat,
    Shift,
    Shows,
    Trouble,
    number_of_attempts,
)
from tfrepro.model.undecided import NothingWrong, Undecided
from tfrepro.runner import Job
from tfrepro.trouble.attempts import CaseAttempts, Records, first_failed
from tfrepro.trouble.owners import OWNERS
from tfrepro.trouble.protocol import Found, Owner, Request, Sides, rounds_up_to, wants_more_rounds
from tfrepro.trouble.results.owner import ResultOwner
from tfrepro.trouble.rule import Rule
from tfrepro.trouble.sampler import Inquiry, Sampler, experiment_job


@dataclass(frozen=True)
class _Look:
    """What one owner found, and the attempts of the new side that it read."""

    found: Found
    records: Records

    def tracker(
        self, sampler: Sampler, bad: Job, good: Job | None, criteria: Criteria, forks: bool
    ) -> Tracker:
        trouble = self.found.troubles[0]
        ratio = _ratio_of(trouble, self.found)
        shown = Shows(
            f"{ratio or trouble} in {number_of_attempts(len(self.records))}", tuple(self.records), ratio
        )
        return Tracker(sampler, trouble, bad, shown, good, criteria, forks=forks)


def follow(
    sampler: Sampler,
    bad: Job,
    good: Job | None = None,
    attempts: int = MIN_ATTEMPTS,
    known: Trouble | None = None,
    criteria: Criteria | None = None,
) -> Tracker:
    """Return a tracker for the foremost trouble that `bad` has and `good` has not.

    A `known` trouble, which a check or a run has found, is looked for first. Raises Undecided if there is
    nothing to follow, and CannotRunError if a side cannot be run.
    """
    attempts = max(MIN_ATTEMPTS, attempts)
    rule = Rule(
        min_rounds=attempts,
        max_rounds=max(attempts, MAX_ROUNDS),
        criteria=criteria or Criteria(),
        across_devices=good is not None and good.case.target != bad.case.target,
        for_search=True,
        known=known,
    )
    if good is None:
        return _follow_alone(sampler, bad, rule)
    return _follow_against(sampler, bad, good, rule)


def changed_results(sampler: Sampler, good: Job, bad: Job, criteria: Criteria) -> tuple[ChangedResult, ...]:
    """Return the results that differ between two cases, as `check` would find them."""
    look = _look(sampler, ResultOwner(), good, bad, Rule(criteria=criteria, names_causes=False))
    return cast(tuple[ChangedResult, ...], tuple(look.found.troubles))


def require_runs(sampler: Sampler, jobs: Sequence[Job]) -> None:
    """Raise CannotRunError unless a first attempt of each case gets to run."""
    for job in jobs:
        if job.obstacle:
            raise CannotRunError(job.obstacle)
    for [record] in sampler.sample(jobs, 1):
        if record.skipped:
            raise CannotRunError(f"{record.case.label} was not run: {record.result.summary}")


def _follow_alone(sampler: Sampler, bad: Job, rule: Rule) -> Tracker:
    """Look in forked attempts first, which are cheap. What shows in none is looked for in fresh ones."""
    jobs = [experiment_job(bad, Fork()), bad] if sampler.can_fork(bad) else [bad]
    unseen: list[str] = []
    for job in jobs:
        require_runs(sampler, [job])
        unseen = []
        for owner in _owners(needing_old_side=False, known=rule.known):
            look = _look(sampler, owner, None, job, rule)
            if look.found.troubles:
                return look.tracker(sampler, bad, None, rule.criteria, forks=job is not bad)
            unseen += look.found.unseen
    said = [f"nothing fails in {rule.min_rounds} attempts in {bad.case.environment.label}", *unseen]
    if rule.known and rule.known.needs_old_side:
        said.append(f"give --old to follow what was found before: {rule.known}")
    raise NothingWrong("; ".join(said))


def _follow_against(sampler: Sampler, bad: Job, good: Job, rule: Rule) -> Tracker:
    here = bad.case.environment.label
    there = good.case.environment.label
    require_runs(sampler, [good, bad])  # the good side shows where to cut, and what the cut breaks
    bad_records, good_records = sampler.sample([bad, good], rule.min_rounds)

    unseen = []
    for owner in _owners(needing_old_side=False, known=rule.known):
        look = _look(sampler, owner, good, bad, rule)
        if look.found.troubles:
            tracker = look.tracker(sampler, bad, None, rule.criteria, forks=False)
            _require_clear(tracker, good)
            return tracker
        unseen += look.found.unseen

    failed = first_failed(good_records)
    if failed and first_failed(bad_records):
        raise Undecided(f"{there} fails too: {failed.result.summary}")
    if failed:
        raise Undecided(f"{there} fails, and {here} does not: {failed.result.summary}")

    nothing_in = []
    for owner in _owners(needing_old_side=True, known=rule.known):
        look = _look(sampler, owner, good, bad, rule)
        if look.found.troubles:
            return look.tracker(sampler, bad, good, rule.criteria, forks=True)
        nothing_in.append(look.found)
        unseen += look.found.unseen
    raise NothingWrong("; ".join([*_describe_nothing(nothing_in, here, there), *unseen]))


def _owners(*, needing_old_side: bool, known: Trouble | None) -> list[Owner[Trouble]]:
    """Return some of the owners, that of a known trouble first."""
    owners = [owner for owner in OWNERS if owner.kind.needs_old_side == needing_old_side]
    return sorted(owners, key=lambda owner: not isinstance(known, owner.kind))


def _look(sampler: Sampler, owner: Owner[Any], good: Job | None, bad: Job, rule: Rule) -> _Look:
    """Ask one owner for its troubles, with as many attempts as it needs."""
    rule = replace(rule, comparisons=max(1, owner.statistical_tests))
    answers = [Found()]

    def ask(old: CaseAttempts, new: CaseAttempts) -> Request | None:
        if not new.repeats:
            return (
                rounds_up_to(rule.min_rounds, rule) if good else Request(Repeat(), rule.min_rounds, Sides.NEW)
            )
        found = owner.find(old if good else None, new, rule)
        answers.append(found)
        if found.needs:
            return found.needs
        next_look = rule.next_look(len(new.repeats))
        if good and next_look and wants_more_rounds(found.observations, troubled=bool(found.troubles)):
            return rounds_up_to(next_look, rule)
        return None

    inquiry = Inquiry(good, bad, ask)
    sampler.settle([inquiry])
    return _Look(answers[-1], inquiry.new.repeats)


def _require_clear(tracker: Tracker, good: Job) -> None:
    trial = tracker.trial(good, confirm=True)
    if isinstance(trial, Clear):
        return
    what = "may too"
    if isinstance(trial, Shows):
        what = "has it too"
    elif isinstance(trial, OtherTrouble):
        what = "fails otherwise"
    here = tracker.start.case.environment.label
    raise Undecided(f"{here} has {tracker.trouble}, but {good.case.environment.label} {what}: {trial}")


def _ratio_of(trouble: Trouble, found: Found) -> Ratio | None:
    for observation in found.observations:
        if observation.trouble == trouble:
            return observation.ratio
    return None


def _describe_nothing(answers: Sequence[Found], here: str, there: str) -> list[str]:
    """Return the clauses that say what was compared in vain, and what is still in doubt."""
    ratios = []
    doubts = []
    for found in answers:
        for observation in found.observations:
            if observation.ratio and observation.ratio.shift is not Shift.NOT_JUDGED:
                ratios.append(observation.ratio)
            elif observation.change in (Change.INCONCLUSIVE, Change.NOT_COMPARED):
                doubts.append(observation.reason)
    if not ratios:
        return [f"nothing that was looked for is worse in {here} than in {there}", *doubts[:1]]
    verdict = "not clearly" if any(ratio.shift is Shift.UNDECIDED for ratio in ratios) else "no"
    figures = ", ".join(f"{ratio.measure.words} {ratio}" for ratio in ratios)
    lead = f"nothing new fails in {here}, and it is {verdict} slower or larger than {there}: {figures}"
    return [lead, *doubts[:1]]
