"""The owner of changed results. docs/compared-results.md has the rules.

A case has a known change if that output differs from the old side's, towards the changed values.
"""

import math
from dataclasses import replace

from tfrepro.model import (
    MIN_ATTEMPTS,
    Change,
    ChangedResult,
    Clear,
    Criteria,
    FastClock,
    OtherTrouble,
    Question,
    Record,
    Repeat,
    Shows,
    Trial,
    Unknown,
    Workload,
    number_of_attempts,
)
from tfrepro.trouble.attempts import CaseAttempts, Records, ended_well, first_failed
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
)
from tfrepro.trouble.results import chance, coverage, reading
from tfrepro.trouble.rule import Rule

SUBJECT = "results"
MOST_SPELLED_OUT = 6


class ResultOwner(Owner[ChangedResult]):
    kind = ChangedResult  # its tests of chance have an error rate of their own

    def find(self, old: CaseAttempts | None, new: CaseAttempts, rule: Rule) -> Found:
        assert old
        if not (rule.criteria.asks(Question.RESULTS) and ended_well(old.repeats) and ended_well(new.repeats)):
            return Found()
        without = [name for name, side in (("old", old), ("new", new)) if not reading.counted(side.repeats)]
        if without:
            return Found(
                unseen=[f"no results were compared, since none were recorded in {' and '.join(without)}"]
            )

        criteria = rule.criteria
        if isinstance(rule.known, ChangedResult) and not criteria.tolerance:
            criteria = replace(criteria, tolerance=rule.known.tolerance)
        judged = chance.compare(old, new, criteria)
        changes = list(judged.changed)
        if isinstance(rule.known, ChangedResult):
            known_key = rule.known.key
            changes.sort(key=lambda change: change.key != known_key)
        return Found(
            troubles=list(changes),
            needs=_next_experiment(judged, old, new),
            observations=_observations(judged),
            compared=[SUBJECT] if judged.values or judged.changed else [],
            unseen=coverage.unseen(judged, ended_well([*old.repeats, *new.repeats])),
            notes=coverage.notes(judged),
            advice=_advice(rule),
            values=judged.values,
            varying=judged.varying,
        )

    def assess(
        self, trouble: ChangedResult, old: CaseAttempts | None, new: CaseAttempts, standard: Standard
    ) -> Trial | Needs:
        assert old
        obstacle = _obstacle(trouble, old, new, standard)
        if obstacle:
            return obstacle
        criteria = replace(standard.criteria, tolerance=standard.criteria.tolerance or trouble.tolerance)
        if standard.effort is Effort.GLANCE:
            return _glance(trouble, old, new, criteria)
        # With other sizes the known values say nothing, so one attempt does only if no chance is in it.
        if standard.effort is Effort.SCREEN and (trouble.exact or not standard.other_work):
            return _screen(trouble, old, new, criteria, standard)
        return _test(trouble, old, new, criteria, standard)

    def is_same(self, a: ChangedResult, b: ChangedResult, workload: Workload) -> bool:
        return a.key == b.key

    def witness(self, trouble: ChangedResult, records: Records) -> Record | None:
        counted = reading.counted(records)
        for record in counted:
            if reading.leans_new(trouble, [record]):
                return record
        return counted[0] if counted else None

    def measured(
        self, trouble: ChangedResult, old: Records, new: Records, *, paired: bool
    ) -> ChangedResult | None:
        if not (reading.counted(old) and reading.counted(new)):
            return None
        criteria = Criteria(tolerance=trouble.tolerance)
        judged = chance.compare(CaseAttempts(old), CaseAttempts(new), criteria, trouble.key)
        differences = judged.changed + judged.unsure
        return differences[0] if differences else None


def _next_experiment(judged: chance.Judged, old: CaseAttempts, new: CaseAttempts) -> Request | None:
    """Return the attempts that could tell a change from a timing or from chance, if any is in doubt."""
    if judged.may_be_timings:
        return Request(FastClock(), 1)
    if judged.changed or not judged.unsure:
        return None
    made = min(len(old.of(judged.reseed)), len(new.of(judged.reseed)))
    for draws in chance.LOOKS:
        if draws - judged.own_draws > made:
            return Request(judged.reseed, draws - judged.own_draws)
    return None


def _observations(judged: chance.Judged) -> list[Observation]:
    observations = []
    for number, change in enumerate(judged.changed, 1):
        reason = ""
        if number <= MOST_SPELLED_OUT:
            reason = str(change)
        elif number == MOST_SPELLED_OUT + 1:
            more = len(judged.changed) - MOST_SPELLED_OUT
            reason = f"{more} more results changed; comparison.json has them all"
        observations.append(Observation(Change.RESULTS_CHANGED, reason, SUBJECT, change))
    if not judged.changed:
        for change in judged.unsure[:MOST_SPELLED_OUT]:
            reason = f"this may have changed, or differ by chance: {change}"
            observations.append(Observation(Change.INCONCLUSIVE, reason, SUBJECT))
    return observations


def _advice(rule: Rule) -> str:
    if rule.paired:
        return "--tolerance or --ignore accepts a difference that you know to be harmless"
    return "`tfrepro check` measures how far chance moves a result"


def _obstacle(
    change: ChangedResult, old: CaseAttempts, new: CaseAttempts, standard: Standard
) -> Trial | Needs | None:
    """Return why the sides cannot be compared, or not yet. New goes first, since it may save running old."""
    for side, attempts in ((Sides.NEW, new), (Sides.OLD, old)):
        if not attempts.repeats:
            return Needs(Request(Repeat(), 1, side))
        failed = first_failed(attempts.repeats)
        if failed:
            return did_not_finish(failed, new.repeats)
        if reading.leans_new(change, attempts.repeats) is None:
            return not_measured(new.repeats)
        if side is Sides.NEW and standard.altered:
            lookalike = _lookalike(change, new.repeats[0], standard.altered, standard.effort)
            if lookalike:
                return OtherTrouble(lookalike, tuple(new.repeats))
    return None


def _lookalike(change: ChangedResult, record: Record, altered: Altered, effort: Effort) -> str:
    """Return why altered code could differ from the old side by chance alone, if anything suggests it."""
    if reading.outputs_of(record).draws.unseeded and not reading.outputs_of(altered.witness).draws.unseeded:
        return "it has lost the original's seed"
    if effort is Effort.GLANCE and not change.exact and not reading.is_near(change, record, change.new):
        return "its values are far from the original's"
    return ""


def _glance(change: ChangedResult, old: CaseAttempts, new: CaseAttempts, criteria: Criteria) -> Trial | Needs:
    """Accept a case that keeps the old and the new values, or has others that differ with no chance in it."""
    evidence, records = _evidence(change, old, new), tuple(new.repeats)
    first_old, first_new = old.repeats[0], new.repeats[0]
    keeps_old = not reading.leans_new(change, [first_old]) and reading.is_near(change, first_old, change.old)
    keeps_new = reading.leans_new(change, [first_new]) and reading.is_near(change, first_new, change.new)
    if keeps_old and keeps_new:
        return Shows(evidence, records)
    if not (change.exact and _first_round_differs(change, old, new, criteria)):
        return Clear(evidence, records)
    if len(new.repeats) < MIN_ATTEMPTS:
        return Needs(Request(Repeat(), MIN_ATTEMPTS))
    for other in chance.compare(old, new, criteria, change.key).changed:
        if other.exact and _form(other) == _form(change):
            return Shows(evidence, records)
    return Clear(evidence, records)


def _screen(
    change: ChangedResult, old: CaseAttempts, new: CaseAttempts, criteria: Criteria, standard: Standard
) -> Trial:
    towards_new = standard.other_work or reading.leans_new(change, new.repeats)
    if towards_new and _first_round_differs(change, old, new, criteria):
        return Shows(_evidence(change, old, new), tuple(new.repeats))
    return Clear(_evidence(change, old, new), tuple(new.repeats))


def _test(
    change: ChangedResult, old: CaseAttempts, new: CaseAttempts, criteria: Criteria, standard: Standard
) -> Trial | Needs:
    """Judge the one output as `find` would."""
    if len(new.repeats) < MIN_ATTEMPTS:
        return Needs(Request(Repeat(), MIN_ATTEMPTS))
    judged = chance.compare(old, new, criteria, change.key)
    request = _next_experiment(judged, old, new)
    if request:
        return Needs(request)
    evidence, records = _evidence(change, old, new), tuple(new.repeats)
    leans_new = not standard.other_work and reading.leans_new(change, new.repeats)
    if not judged.changed:
        return Unknown(evidence, records) if judged.unsure or leans_new else Clear(evidence, records)
    if standard.other_work or (leans_new and not reading.leans_new(change, old.repeats)):
        return Shows(evidence, records)
    return OtherTrouble(str(judged.changed[0]), records)


def _first_round_differs(
    change: ChangedResult, old: CaseAttempts, new: CaseAttempts, criteria: Criteria
) -> bool:
    judged = chance.compare(
        CaseAttempts(old.repeats[:1]), CaseAttempts(new.repeats[:1]), criteria, change.key
    )
    return bool(judged.unsure)  # one round can prove no change


def _evidence(change: ChangedResult, old: CaseAttempts, new: CaseAttempts) -> str:
    return f"{reading.values_in(change, old.repeats, new.repeats)} in {number_of_attempts(len(new.repeats))}"


def _form(change: ChangedResult) -> tuple[object, ...]:
    """Return what kind of change it is: its aspect, and whether each side's values are finite."""
    old_is_finite = all(math.isfinite(extent.middle) for extent in change.old)
    new_is_finite = all(math.isfinite(extent.middle) for extent in change.new)
    return change.aspect, old_is_finite, new_is_finite
