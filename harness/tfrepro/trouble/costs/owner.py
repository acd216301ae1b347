"""The owner of costs. docs/troubles.md has the rules.

A case has a known cost if it is nearer the costly side than the other, by ratio.
"""

import math
from collections.abc import Hashable
from dataclasses import replace

from tfrepro.model import (
    MAX_ROUNDS,
    MIN_ATTEMPTS,
    Change,
    Clear,
    Cost,
    Experiment,
    Fork,
    Measure,
    OtherTrouble,
    Place,
    Question,
    Ratio,
    Record,
    Repeat,
    Shift,
    Shows,
    Trial,
    Unknown,
    Workload,
    number_of_attempts,
)
from tfrepro.trouble import turns, work
from tfrepro.trouble.attempts import CaseAttempts, Records, ended_well, first_failed
from tfrepro.trouble.costs import changes, ratios
from tfrepro.trouble.costs.losses import largest_first
from tfrepro.trouble.protocol import (
    Altered,
    Effort,
    Found,
    Needs,
    Observation,
    Owner,
    Request,
    Sides,
    Standard,
    did_not_finish,
    not_measured,
    rounds_up_to,
)
from tfrepro.trouble.rule import Rule

RATIO_TO_SCREEN = 2.5  # from this ratio on, an attempt or two can screen a trial
RATIO_BEYOND_DRIFT = 4.0  # past this, a drift in the machine's speed cannot change a trial's answer
SMALLEST_SHARE = 1 / 20  # of the original difference; altered code with less has some other, smaller cost
STEPS_TO_KEEP = 4  # in altered code, for a step time that is not just the first step's


class CostOwner(Owner[Cost]):
    kind = Cost
    statistical_tests = len(Measure)

    def find(self, old: CaseAttempts | None, new: CaseAttempts, rule: Rule) -> Found:
        assert old
        finished_old = ended_well(old.repeats)
        finished_new = ended_well(new.repeats)
        if not (finished_old and finished_new):
            return Found()
        if isinstance(rule.known, Cost):
            rule = replace(rule, threshold=rule.known.threshold)
        found = Found(observations=changes.observe(finished_old, finished_new, rule))
        found.observations = largest_first(found.observations, finished_new, rule)
        if rule.for_search:
            found.observations = _in_search_order(found.observations, rule)
        judged = []
        for observation in found.observations:
            if observation.ratio and observation.ratio.shift is not Shift.NOT_JUDGED:
                judged.append(observation.ratio)
            if observation.trouble and observation.change is Change.REGRESSED:
                found.troubles.append(observation.trouble)
        found.compared = [ratio.measure.words for ratio in judged]
        found.notes = changes.notes(finished_old, finished_new, judged, rule)
        found.advice = changes.advice(judged, rule)
        found.acceptance = changes.acceptance(judged)
        if rule.criteria.asks(Question.TIME) and not changes.judges_whole_time(
            finished_old, finished_new, rule
        ):
            found.unseen.append("the time after import was not judged, since the number of steps varies")
        if rule.across_devices:
            found.unseen.append("time and memory are not judged across devices")
        return found

    def assess(
        self, trouble: Cost, old: CaseAttempts | None, new: CaseAttempts, standard: Standard
    ) -> Trial | Needs:
        assert old
        answer: Trial | Needs | None = None
        if standard.effort is Effort.GLANCE:
            answer = _glance(trouble, old, new)
        elif standard.effort is Effort.SCREEN and trouble.ratio.estimate >= RATIO_TO_SCREEN:
            answer = _screen(trouble, old, new, standard)
        if answer is None:
            answer = _test(trouble, old, new, standard)
        if isinstance(answer, Shows) and standard.altered:
            return _unless_another_cost(answer, trouble, standard.altered)
        return answer

    def is_same(self, a: Cost, b: Cost, workload: Workload) -> bool:
        return a.measure is b.measure

    def witness(self, trouble: Cost, records: Records) -> Record | None:
        for record in records:
            if ratios.figures([record], trouble.measure):
                return record
        return None

    def cause(self, trouble: Cost, script: str, place: Place | None) -> Hashable:
        return place or script, trouble.measure

    def measured(self, trouble: Cost, old: CaseAttempts, new: CaseAttempts, *, paired: bool) -> Cost | None:
        ratio = ratios.ratio(old.repeats, new.repeats, trouble.measure, Rule(paired=paired))
        return Cost(ratio, trouble.threshold, old.repeats[0].case.environment.label) if ratio else None

    def drifts(self, trouble: Cost, effort: Effort) -> bool:
        safe_from = RATIO_TO_SCREEN if effort is Effort.SCREEN else RATIO_BEYOND_DRIFT
        return trouble.ratio.estimate < safe_from

    def shows_in_forks(self, trouble: Cost) -> bool:
        return not trouble.measure.is_memory  # a fork's memory is not its own


def _in_search_order(observations: list[Observation], rule: Rule) -> list[Observation]:
    """Put a known cost first, and a leak before a peak. A search waits for those before the first rise."""
    known = rule.known.measure if isinstance(rule.known, Cost) else None

    def rank(observation: Observation) -> int:
        if observation.ratio is None:
            return 4
        measure = observation.ratio.measure
        if measure is known:
            return 0
        if not measure.is_memory:
            return 1
        return 2 if measure is Measure.GROWTH else 3

    ordered = []
    one_rose = False
    for observation in sorted(observations, key=rank):
        ordered.append(replace(observation, settle_anyway=observation.open and not one_rose))
        if observation.change is Change.REGRESSED:
            one_rose = True
    return ordered


def _glance(cost: Cost, old: CaseAttempts, new: CaseAttempts) -> Trial | Needs:
    """Turn a case down at any round that is on the cheap side, and accept it after a few that are not."""
    made = len(new.repeats)
    if made == 0:
        return Needs(Request(Repeat(), 1, Sides.NEW))
    if len(old.repeats) < made:  # new went first, since a useless attempt of it saves running old
        if not new.repeats[-1].ok:
            return did_not_finish(new.repeats[-1], new.repeats)
        if not ratios.figures(new.repeats[-1:], cost.measure):
            return not_measured(new.repeats)
        return Needs(Request(Repeat(), made, Sides.OLD))
    trial = _read(cost, old.repeats, new.repeats, Rule(paired=False), interval=False)
    if trial.ratio is None:
        return trial
    if trial.ratio.estimate < cost.midpoint:
        return Clear(trial.evidence, trial.records, trial.ratio)
    rounds = 2 if cost.ratio.estimate >= 2 else 4
    if made < rounds:
        return Needs(Request(Repeat(), made + 1, Sides.NEW))
    return trial


def _screen(cost: Cost, old: CaseAttempts, new: CaseAttempts, standard: Standard) -> Trial | Needs | None:
    """Decide on an attempt or two, if they come out near one of the two sides. Returns None otherwise."""
    experiment: Experiment = Repeat()
    if standard.forks and cost.measure is Measure.STEP:  # a fork's other figures are not its own
        experiment = Fork()
    for count in (1, 2):
        after = new.of(experiment)[:count]
        if len(after) < count:
            return Needs(Request(experiment, count, Sides.NEW))
        if not after[-1].ok:
            return did_not_finish(after[-1], after)
        old_request = Request(experiment, count, Sides.OLD)
        if standard.shared_old:
            old_request = Request(Repeat(), cost.ratio.samples[0], Sides.OLD)  # those that found the cost
        before = old.of(old_request.experiment)[: old_request.count]
        if len(before) < old_request.count:
            return Needs(old_request)
        trial = _read(cost, before, after, Rule(paired=False))
        if _is_final(trial):
            return trial
    return None


def _test(cost: Cost, old: CaseAttempts, new: CaseAttempts, standard: Standard) -> Trial | Needs:
    """Make rounds until the ratio's interval lies on one side of the midpoint."""
    if not new.repeats:
        return Needs(Request(Repeat(), 1, Sides.NEW))
    if not new.repeats[0].ok:
        return did_not_finish(new.repeats[0], new.repeats[:1])
    max_rounds = max(MIN_ATTEMPTS, standard.max_attempts or MAX_ROUNDS)
    rule = Rule(cost.threshold, max_rounds=max_rounds, paired=not standard.shared_old)
    rounds = min(len(old.repeats), len(new.repeats))
    next_look = rule.next_look(rounds)
    if rounds in rule.looks:
        trial = _read(cost, old.repeats, new.repeats, rule)
        if _is_final(trial) or next_look is None:
            return trial
    assert next_look
    return Needs(rounds_up_to(next_look, rule))


def _is_final(trial: Trial) -> bool:
    """Whether it is decided, or has no ratio that more attempts could sharpen."""
    return not isinstance(trial, Unknown) or trial.ratio is None


def _read(cost: Cost, old: Records, new: Records, rule: Rule, *, interval: bool = True) -> Trial:
    """Place a case against the midpoint. Without an `interval`, only its estimate counts."""
    is_last_look = len(new) >= rule.max_rounds
    old, new = work.up_to_one_cut(*turns.undisturbed(old, new))
    failed = first_failed([*new, *old])
    if failed:
        return did_not_finish(failed, new)
    ratio = ratios.ratio(old, new, cost.measure, rule)
    if ratio is None:
        return not_measured(new)

    low, high = ratio.low, ratio.high
    if low is None or high is None or not interval:  # it must then be nearer to a side than to the midpoint
        low = ratio.estimate / math.sqrt(cost.midpoint)
        high = ratio.estimate * math.sqrt(cost.midpoint)
    costly = low > cost.midpoint
    cheap = high < cost.midpoint
    if is_last_look and not (costly or cheap):  # it is enough then that only one side fits the interval
        fits_old = low <= 1
        fits_new = high >= cost.ratio.estimate
        costly = fits_new and not fits_old
        cheap = fits_old and not fits_new

    evidence = f"{ratio} in {number_of_attempts(len(new))}"
    if costly and _difference(ratio) > ratios.FLOORS[cost.measure]:
        return Shows(evidence, tuple(new), ratio)
    if cheap:
        return Clear(evidence, tuple(new), ratio)
    return Unknown(evidence, tuple(new), ratio)


def _unless_another_cost(trial: Shows, cost: Cost, altered: Altered) -> Trial:
    assert trial.ratio
    if _difference(trial.ratio) < SMALLEST_SHARE * _difference(cost.ratio):
        evidence = f"{trial}, but only from {trial.ratio.amounts}"
        return OtherTrouble(evidence, trial.records, trial.ratio)
    steps_wanted = min(altered.witness.result.metrics.steps or 0, STEPS_TO_KEEP)
    steps = trial.records[0].result.metrics.steps or 0
    if cost.measure is Measure.STEP and steps < steps_wanted:
        return OtherTrouble(f"{trial}, but in too few steps", trial.records, trial.ratio)
    return trial


def _difference(ratio: Ratio) -> float:
    return ratio.new - ratio.old
