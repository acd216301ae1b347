"""Read a known change in other attempts: what they have in its place, and which side they are nearer."""

import math
from collections.abc import Sequence

from tfrepro.model import Aspect, ChangedResult, Extent, Output, Outputs, Record, from_to
from tfrepro.trouble.attempts import Records
from tfrepro.trouble.results import differences, matching


def counted(records: Records) -> list[Record]:
    """Return the attempts whose results count. Two that took turns may have read each other's files."""
    kept = []
    for record in records:
        if record.ok and not record.partner and record.evidence and record.evidence.outputs is not None:
            kept.append(record)
    return kept


def outputs_of(record: Record) -> Outputs:
    if record.evidence and record.evidence.outputs:
        return record.evidence.outputs
    return Outputs()


def output_of(record: Record, key: str) -> Output | None:
    return matching.find(outputs_of(record), key)


def leans_new(change: ChangedResult, records: Records) -> bool | None:
    """Whether attempts are nearer a change's new values than its old ones. None if they lack its output."""
    outputs = _in_place_of(change, records)
    if not outputs or len(outputs) < len(counted(records)):
        return None
    if change.aspect is not Aspect.VALUES:
        return any(differences.form(output, change.aspect) != change.forms[0] for output in outputs)
    nearer_new = 0
    for output in outputs:
        values = differences.read(output, change.part)
        if not values:
            return None
        if _distance(values, change.new) <= _distance(values, change.old):
            nearer_new += 1
    if change.exact:
        return nearer_new > 0
    return nearer_new > len(outputs) / 2


def is_near(change: ChangedResult, record: Record, side: Sequence[Extent]) -> bool:
    """Whether an attempt has the values of one side of a change, but for a little of the gap between them."""
    output = output_of(record, change.key)
    if change.aspect is not Aspect.VALUES or output is None:
        return True
    gaps = [abs(old.middle - new.middle) for old, new in zip(change.old, change.new, strict=True)]
    gap = max(gaps, default=0.0)
    if not math.isfinite(gap):
        gap = 0.0
    room = gap / 1000 if change.exact else gap / 4
    for value, extent in zip(differences.read(output, change.part), side, strict=True):
        if not (_identical(value, extent.middle) or extent.low - room <= value <= extent.high + room):
            return False
    return True


def values_in(change: ChangedResult, old: Records, new: Records) -> str:
    """Word what two cases have in the place of a change. Both have its output."""
    before = _in_place_of(change, old)
    after = _in_place_of(change, new)
    if change.aspect is not Aspect.VALUES:
        return f"{differences.form(before[0], change.aspect)} to {differences.form(after[0], change.aspect)}"
    return from_to(differences.extents(before, change.part), differences.extents(after, change.part))


def _in_place_of(change: ChangedResult, records: Records) -> list[Output]:
    """Return a change's output from each attempt that has it. For a count, an absent one has no rows."""
    outputs = []
    for record in counted(records):
        output = output_of(record, change.key)
        if output:
            outputs.append(output)
        elif change.aspect is Aspect.COUNT:
            outputs.append(Output(change.key, change.name))
    return outputs


def _distance(values: Sequence[float], side: Sequence[Extent]) -> float:
    total = 0.0
    for value, extent in zip(values, side, strict=True):
        if not _identical(value, extent.middle):
            gap = abs(value - extent.middle)
            total += math.inf if math.isnan(gap) else gap
    return total


def _identical(a: float, b: float) -> bool:
    """Whether two numbers are the same, where a NaN is the same as a NaN."""
    return repr(a) == repr(b)
