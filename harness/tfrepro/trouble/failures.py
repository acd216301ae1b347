"""Is it the same failure, and how often does it happen?"""

import functools
import re
from collections.abc import Sequence
from dataclasses import replace

from tfrepro.diagnosis import NAMELESS, signatures
from tfrepro.model import (
    MIN_ATTEMPTS,
    Change,
    Failure,
    Kind,
    Outcome,
    Rate,
    Record,
    Signature,
    SourceKind,
    Status,
    Workload,
)


def same(a: Signature, b: Signature, workload: Workload) -> bool:
    """Whether two signatures of a workload are one failure. Every command asks it here."""
    if (_kind(a), a.reported) != (_kind(b), b.reported) or _differ(a.op, b.op):
        return False
    if workload.kind is SourceKind.REDUCED:
        a, b = _unquoted(a), _unquoted(b)
    # A symptom that names its message, or this very finding, outlasts a change in the wording around it.
    if a.reported and workload.symptom and (workload.symptom.match or a.what in workload.symptom.findings):
        return True
    return a.message == b.message and not _differ(a.context, b.context)


def _unquoted(signature: Signature) -> Signature:
    """Without the failing statement, which a reduction respells. Its oracle has checked the place."""
    quotes = re.match(r"(assert|raise)\b", signature.message)
    context = "" if signature.name in NAMELESS else signature.context
    return replace(signature, message="" if quotes else signature.message, context=context)


def _differ(a: str, b: str) -> bool:
    return bool(a and b) and a != b


def shows(record: Record, wanted: Signature) -> bool:
    return any(same(found, wanted, record.case.workload) for found in signatures(record))


def read(record: Record, wanted: Signature) -> Status:
    """An attempt is clear only if it ended well, and the failure could have been seen in it."""
    result = record.result
    if shows(record, wanted):
        return Status.SHOWS
    if result.outcome is Outcome.SKIPPED:
        return Status.UNKNOWN
    if result.outcome is not Outcome.OK or _kind(wanted) in map(_kind, signatures(record)):
        return Status.OTHER
    return Status.UNKNOWN if wanted.what in result.unmeasured else Status.CLEAR


def count(records: Sequence[Record], wanted: Signature) -> Failure:
    statuses = [read(record, wanted) for record in records]
    shown = statuses.count(Status.SHOWS)
    return Failure(wanted, shown, shown + statuses.count(Status.CLEAR))


def found_in(records: Sequence[Record], unlike: Sequence[Record] = ()) -> list[Failure]:
    """Return the failures of these attempts that none of `unlike` has.

    The reported symptom comes first, then a bad ending before a defect, then the commonest.
    """
    found: list[Failure] = []
    for record in records:
        for signature in signatures(record):
            known = any(same(failure.signature, signature, record.case.workload) for failure in found)
            if not known and not any(shows(other, signature) for other in unlike):
                found.append(count(records, signature))
    return sorted(found, key=lambda f: (not f.signature.reported, not is_ending(f.signature), -f.shown))


def is_ending(signature: Signature) -> bool:
    """Whether it is a way to end, rather than a defect that an attempt can have however it ends."""
    return signature.what in tuple(Outcome)


def _kind(signature: Signature) -> tuple[str, str]:
    return signature.what, signature.name


@functools.cache
def rate(hits: int, attempts: int) -> Rate:
    """With the Clopper-Pearson interval."""
    if not attempts:
        return Rate(0, 0, 0.0, 1.0)
    from scipy import stats

    interval = stats.binomtest(hits, attempts).proportion_ci()
    return Rate(hits, attempts, float(interval.low), float(interval.high))


def compare_rates(old: Rate, new: Rate, alpha: float, *, alike: bool = True) -> Change:
    """Regressed, fixed, unchanged or inconclusive. `alike` says that the hits were all one failure."""
    if min(old.attempts, new.attempts) < MIN_ATTEMPTS:
        return Change.INCONCLUSIVE
    if old.hits == new.hits == 0 or (old.hits, new.hits) == (old.attempts, new.attempts):
        return Change.UNCHANGED
    if _rose(old, new, alpha, alike):
        return Change.REGRESSED
    # A failure that has only become rarer is not fixed.
    return Change.FIXED if new.hits == 0 and _rose(new, old, alpha, alike) else Change.INCONCLUSIVE


def _rose(before: Rate, after: Rate, alpha: float, alike: bool) -> bool:
    if alike and before.hits == 0 and after.hits == after.attempts:
        return True
    from scipy import stats

    table = [[side.hits, side.attempts - side.hits] for side in (after, before)]
    return bool(stats.fisher_exact(table, alternative="greater").pvalue < alpha)


def unmeasured(records: Sequence[Record]) -> list[Kind]:
    """Return the kinds that none of these attempts could have seen."""
    return [
        kind for kind in records[0].result.unmeasured if all(kind in r.result.unmeasured for r in records)
    ]
