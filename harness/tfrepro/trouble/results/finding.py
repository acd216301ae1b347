"""Find the results that differ between two sides, and account for all the others."""

import math
from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from tfrepro.model import Aspect, Change, ChangedResult, ChangedSetting, Controlled, Criteria, Repeat
from tfrepro.trouble.attempts import CaseAttempts
from tfrepro.trouble.protocol import Found, Observation, Request
from tfrepro.trouble.results import accepting, coverage, known, ordinary, reasons, sampling, settings
from tfrepro.trouble.results.accepting import Accepted
from tfrepro.trouble.results.reasons import SUBJECT
from tfrepro.trouble.results.rulings import ATTEMPTS_TO_SHOW_ERRATIC
from tfrepro.trouble.results.sample import Sample, counted
from tfrepro.trouble.results.verdict import Verdict, judge
from tfrepro.trouble.rule import Rule


def find(old: CaseAttempts, new: CaseAttempts, rule: Rule) -> Found:
    criteria = _criteria(rule)
    as_it_is = Sample.of(old, new, Repeat(), criteria)
    if as_it_is is None:
        without = " and ".join(
            name for name, side in (("old", old), ("new", new)) if not counted(side.repeats)
        )
        return Found(unseen=[f"no results were compared, since none were recorded in {without}"])
    if rule.paired and (request := sampling.first_pair(old, new, Controlled(), at_once=rule.turns)):
        return _yet_to_compare(request)

    spoiled = sampling.spoiled_by_control(old, new)
    controlled = None if spoiled else Sample.of(old, new, Controlled(), criteria)
    untouched = judge(as_it_is)
    accepted = accepting.accept(old, new, judge(controlled), untouched) if controlled else Accepted(untouched)
    if accepted.needs:
        return _yet_to_compare(accepted.needs)
    verdict = accepted.verdict
    changes = _with_untouched(verdict, untouched)
    changed_settings = settings.changed_settings(verdict.sample.old[0], verdict.sample.new[0])

    has_results = coverage.has_results(verdict)
    found = Found(
        unseen=coverage.unseen(verdict),
        notes=[*accepted.notes, *coverage.notes(verdict)],
        advice=_advice(rule),
        compared=[SUBJECT] if has_results else [],
        values=sum(ruling.values for ruling in verdict.rulings),
        varying=sum(ruling.varying for ruling in verdict.rulings if ruling.values),
        results=replace(coverage.counts(verdict), none=not has_results, accepted=accepted.names),
    )
    if spoiled:
        found.notes.append(
            f"the ordinary attempts were compared, since with the same random numbers {spoiled}"
        )
    if changes:
        causes = known.Causes()
        if controlled and rule.paired and rule.names_causes:
            causes = known.causes(old, new, verdict)
        changes = _with_causes(changes, causes, changed_settings, rule)
        found.troubles = list(changes)
        found.observations = reasons.of_changes(changes, _consequences(verdict, untouched))
        if rule.paired:
            found.needs = _for_words(old, new, verdict) or causes.needs
        return found

    found.needs = _needs(old, new, verdict, untouched) if rule.paired else None
    found.notes += reasons.of_idle_settings(changed_settings)
    if verdict.open:
        found.observations = reasons.of_doubts(verdict.open, verdict.doubt)
    elif coverage.is_blind(verdict):
        reason = "none of its results could be compared; --judge failures,time,memory leaves them out"
        found.observations = [Observation(Change.NOT_COMPARED, reason, SUBJECT)]
    return found


def _criteria(rule: Rule) -> Criteria:
    """A search takes over the terms on which its trouble was found, unless it is given others."""
    criteria = rule.criteria
    if not isinstance(rule.known, ChangedResult):
        return criteria
    tolerance = criteria.tolerance or rule.known.tolerance
    return replace(criteria, tolerance=tolerance, accept=criteria.accept or rule.known.undone)


def _yet_to_compare(request: Request) -> Found:
    reason = "the results are yet to be compared"
    return Found(needs=request, observations=[Observation(Change.INCONCLUSIVE, reason, SUBJECT, open=True)])


def _with_causes(
    changes: Sequence[ChangedResult],
    causes: known.Causes,
    changed_settings: tuple[ChangedSetting, ...],
    rule: Rule,
) -> list[ChangedResult]:
    """Return the changes with what is known of their causes. Those that nothing accounts for come first."""
    described = []
    for change in changes:
        accounting = tuple(causes.by_result.get(change.key, ()))
        if accounting:
            described.append(structs.replace(change, known=accounting))
        else:
            described.append(structs.replace(change, settings=changed_settings))
    described.sort(key=lambda change: bool(change.known))
    if isinstance(rule.known, ChangedResult):
        family = rule.known.family
        described.sort(key=lambda change: change.family != family)
    return described


def _needs(old: CaseAttempts, new: CaseAttempts, verdict: Verdict, untouched: Verdict) -> Request | None:
    if verdict.doubt:  # no repeat would lift it
        return None
    # A result that is wrong only at times may have been right in the one controlled attempt.
    is_erratic = ordinary.is_free_of_chance(untouched.sample) and any(map(_is_erratic, untouched.open))
    if verdict.open or (is_erratic and verdict.sample.size < ATTEMPTS_TO_SHOW_ERRATIC):
        return sampling.next_look(old, new, verdict.sample)
    return None


def _for_words(old: CaseAttempts, new: CaseAttempts, verdict: Verdict) -> Request | None:
    """Beside a certain change, spend one more round on changed words, which often say most."""
    if verdict.sample.size == 2 and any(change.aspect is Aspect.TEXT for change in verdict.open):
        return sampling.next_look(old, new, verdict.sample)
    return None


def _is_erratic(change: ChangedResult) -> bool:
    repeats_in_old = all(extent.low == extent.high for extent in change.old)
    return repeats_in_old and not change.exact


def _with_untouched(verdict: Verdict, untouched: Verdict) -> list[ChangedResult]:
    """Return the changes. One that shows without control is given so, which is cheaper to follow."""
    if verdict is untouched:
        return verdict.changed
    plain = {(change.key, change.aspect): change for change in untouched.changed if change.exact}
    changes = verdict.changed
    if ordinary.is_free_of_chance(untouched.sample) and not verdict.sample.undone:
        changes = [_plain_if_alike(change, plain.get((change.key, change.aspect))) for change in changes]
    # Control must not hide a NaN that every ordinary attempt of the new side has.
    keys = {change.key for change in changes}
    for change in plain.values():
        if change.key not in keys and any(math.isnan(extent.middle) for extent in change.new):
            changes.append(change)
    return changes


def _plain_if_alike(change: ChangedResult, plain: ChangedResult | None) -> ChangedResult:
    return structs.replace(plain, layers=change.layers) if plain else change


def _consequences(verdict: Verdict, untouched: Verdict) -> Sequence[ChangedResult]:
    """Return what the change comes to when no weights are handed over, as the script itself shows it."""
    if verdict is untouched or not any(change.of_weights for change in verdict.changed):
        return []
    if verdict.sample.undone:  # the ordinary attempts have the accepted changes too
        return []
    return coverage.consequences(untouched)


def _advice(rule: Rule) -> str:
    if rule.paired:
        return "--tolerance or --ignore accepts a difference that you know to be harmless"
    return "`tfrepro check` gives both sides the same random numbers"
