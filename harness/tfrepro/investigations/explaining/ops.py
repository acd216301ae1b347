"""Name the op that makes a wrong value: a NaN, an infinity, or one that differs from the old side's."""

import math
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace

from tfrepro.investigations.explaining.inspector import Inspector, Look, OpSite, SeenOp
from tfrepro.model import (
    Arises,
    ChangedResult,
    Culprit,
    Explanation,
    Extent,
    Failure,
    Kind,
    Suspect,
    Topic,
    Value,
    WrongValue,
)

EXCHANGE = ".ops"  # holds the user's data, so it goes as soon as the old side has read it
ATTEMPTS = 3  # in which a NaN may come again, if every attempt so far had one
MOST_ATTEMPTS = 8
RISK = 0.1  # of missing one that comes only now and then
BLOWN_UP = 1000  # times the first loss
MOST_SUSPECTS = 3


def of_nan_loss(inspector: Inspector, failure: Failure) -> Explanation:
    """Name the op that made the NaN or the infinity that reaches the loss."""
    attempts = ATTEMPTS if failure.steady else min(MOST_ATTEMPTS, failure.needed(RISK, ATTEMPTS))
    finding = inspector.witness.result.finding(Kind.NAN_LOSS)
    if finding is None or "step" in finding.details:
        return _of_nan(inspector, {"until": "loss"}, attempts)
    value = "inf" if _count("inf", finding.line) and not _count("NaN", finding.line) else "NaN"
    return _of_nan(
        inspector, {"until": "printed", "value": value, "text": finding.line, "place": ""}, attempts
    )


def of_nan_result(inspector: Inspector, change: ChangedResult) -> Explanation:
    """Name the op that made the NaN or the infinity that a result has become."""
    options: dict[str, Value] = {
        "until": "end",
        "value": not_finite(change),
        "text": "",
        "place": change.where,
    }
    if change.printed:
        options |= {"until": "printed", "text": change.forms[1] or change.name}
    return _of_nan(inspector, options, 1 if change.exact else ATTEMPTS)


def not_finite(change: ChangedResult) -> str:
    """Return "NaN" or "inf" if a result has become that, or else ""."""
    old_text, new_text = change.forms
    for value, is_one in (("NaN", math.isnan), ("inf", math.isinf)):
        old = [extent for extent in change.old if any(map(is_one, _ends(extent)))]
        new = [extent for extent in change.new if any(map(is_one, _ends(extent)))]
        if len(new) > len(old) or _count(value, new_text) > _count(value, old_text):
            return value
    return ""


def _count(word: str, text: str) -> int:
    return len(re.findall(rf"\b{word}\b", text, re.IGNORECASE))


def _ends(extent: Extent) -> tuple[float, float]:
    return extent.low, extent.high


def _of_nan(inspector: Inspector, options: dict[str, Value], attempts: int) -> Explanation:
    for attempt in range(1, attempts + 1):
        look = inspector.look("followed to a NaN", {"what": "nans", **options}, attempt=attempt)
        if look.seen.problem:  # what it could not see may be the true origin
            return _undecided(look.seen.problem)
        if look.seen.ops:
            return _of_origin(inspector, look)
        if not look.record.ok:
            return _undecided(f"while its ops were watched, it ended otherwise: {look.problem}")
    runs = "a run" if attempts == 1 else f"{attempts} runs"
    return _undecided(
        f"in {runs} whose ops were watched, no tensor brought a NaN or an infinity to the result"
    )


def _of_origin(inspector: Inspector, look: Look) -> Explanation:
    [origin] = look.seen.ops
    if origin.problem:
        place = inspector.code.place(look.seen.lines[0]) if look.seen.lines else None
        return Explanation(Topic.VALUE, doubt=origin.problem, place=place)
    if origin.site is None:
        return _undecided(f"the {origin.value} was fed in, and no op computes with it")
    suspects = [_suspect(inspector, origin.site)]
    if origin.then and origin.then != origin.site:
        suspects.append(_suspect(inspector, origin.then))
    wrong = _wrong_value(origin)
    if _has_blown_up(origin.losses):
        wrong = replace(wrong, losses=origin.losses)
    return Explanation(Topic.VALUE, tuple(suspects), wrong_value=wrong)


def _has_blown_up(losses: Sequence[float]) -> bool:
    return bool(losses) and abs(losses[1]) > BLOWN_UP * abs(losses[0]) > 0


def first_to_differ(inspector: Inspector, limit: float) -> Explanation:
    """Name the op that gives another value from the same inputs, by more than `limit`."""
    folder = (inspector.folder / EXCHANGE).absolute()
    folder.mkdir(exist_ok=True)
    options: dict[str, Value] = {"what": "ops", "folder": str(folder), "limit": limit}
    new = inspector.look("ops recorded", options | {"records": True}, exchange=folder)
    if new.seen.problem or not new.record.ok:
        shutil.rmtree(folder)
        return _undecided(new.problem)
    old = inspector.look("ops replayed", options | {"records": False}, old=True, exchange=folder)
    shutil.rmtree(folder)  # not if the budget ran out, since a resume needs it

    new_compiled = _that(new, Arises.COMPILED)
    old_compiled = _that(old, Arises.COMPILED)
    # A graph that goes wrong alike on both sides changes nothing.
    only_new = [op for op in new_compiled if not _has_like(inspector, old_compiled, op)]
    only_old = [op for op in old_compiled if not _has_like(inspector, new_compiled, op)]
    for ops in (only_new, _that(old, Arises.SIDES), only_old, _that(old, Arises.REWRITTEN)):
        if ops:
            suspects = tuple(_suspect(inspector, op.site) for op in ops[:MOST_SUSPECTS] if op.site)
            wrong = replace(_wrong_value(ops[0]), on_old_side=ops is only_old)
            return Explanation(Topic.VALUE, suspects, compared=old.seen.agreed, wrong_value=wrong)
    return _undecided(_why_none(inspector, new, old))


def _that(look: Look, arises: Arises) -> list[SeenOp]:
    return [op for op in look.seen.ops if op.arises is arises]


def _has_like(inspector: Inspector, others: Sequence[SeenOp], op: SeenOp) -> bool:
    assert op.site
    suspect = _suspect(inspector, op.site)
    for other in others:
        if other.site and other.value == op.value and _suspect(inspector, other.site) == suspect:
            return True
    return False


def _why_none(inspector: Inspector, new: Look, old: Look) -> str:
    if old.seen.problem or not old.record.ok:
        return old.problem
    reasons = []
    if old.seen.agreed:
        reasons.append(f"the {old.seen.agreed:,} ops that were compared give the same from the same inputs")
    for op in _that(old, Arises.DATA):
        assert op.site
        reasons.append(f"{op.site.op} at {inspector.code.place(op.site.place)} is given other values")
    reasons += dict.fromkeys((*new.seen.gaps, *old.seen.gaps))
    return "; ".join(reasons) or "it runs no op that could be compared"


def _suspect(inspector: Inspector, site: OpSite) -> Suspect:
    return Suspect(Culprit.OP, site.op, site.layer, inspector.code.place(site.place), gradient=site.gradient)


def _wrong_value(op: SeenOp) -> WrongValue:
    assert op.site
    return WrongValue(
        op.arises,
        op.value,
        op.expected,
        op.given,
        op.dtype,
        op.step,
        function=op.site.function,
        gradient=op.site.gradient,
        xla=op.xla,
        in_keras=op.site.in_keras,
        masked=op.masked,
        source=op.source,
        refusal=op.refusal,
    )


def _undecided(doubt: str) -> Explanation:
    return Explanation(Topic.VALUE, doubt=doubt)
