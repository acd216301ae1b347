"""Which ops, or which other work, account for a slowdown."""

import re
import statistics
from collections import defaultdict
from dataclasses import replace

from tfrepro.investigations.explaining.inspector import Inspector, Look, Row
from tfrepro.model import MIN_ATTEMPTS, Cost, Culprit, Explanation, Measure, Topic

LEAST_SHARE, MOST_ROWS = 0.03, 10
TELLING_SHARE = 0.3  # of the difference, that one kind of work must have to be named
MOST_ROUNDS = 5
_PARTS = {Measure.STEP: "steps", Measure.FIRST_STEP: "first", Measure.SCRIPT: "all"}


def slower(inspector: Inspector, cost: Cost) -> Explanation:
    evidence = inspector.witness.evidence
    options = {"what": "time", "part": _PARTS[cost.measure], "series": (evidence and evidence.series) or ""}
    sides: tuple[list[Look], list[Look]] = [], []
    wanted = cost.ratio.new - cost.ratio.old
    for attempt in range(1, MOST_ROUNDS + 1):
        for old, looks in zip((True, False), sides, strict=True):
            looks.append(look := inspector.look("profiled", options, old=old, attempt=attempt))
            if not look.seen.rows:
                label = look.record.case.environment.label
                return Explanation(Topic.TIME, doubt=f"there is no profile from {label}: {look.problem}")
        before, after = map(_medians, sides)
        total = sum(after.values()) - sum(before.values())
        # A profile that the machine's noise has spoilt is outvoted.
        if wanted / 2 <= total <= 2 * wanted and attempt >= (1 if cost.ratio.estimate >= 2 else MIN_ATTEMPTS):
            break
    if total < wanted / 4:
        return Explanation(Topic.TIME, doubt="the attempts that were profiled did not show the slowdown")
    rows = {
        _key(row): row for looks in sides for look in looks for row in sorted(look.seen.rows, key=_amount)
    }
    suspects, kinds = [], defaultdict[object, float](float)
    for key, row in rows.items():
        share = (after.get(key, 0.0) - before.get(key, 0.0)) / total
        kinds[key[:2] if row.kind is Culprit.OP else row.kind] += share
        if abs(share) >= LEAST_SHARE:
            detail = "; ".join(filter(None, [row.shapes, f"kernel {row.kernel}" * (row.kernel != row.name)]))
            found = inspector.suspect(row, old=before.get(key, 0.0), new=after.get(key, 0.0), share=share)
            suspects.append((key, replace(found, detail=detail)))
    top = max(kinds, key=kinds.__getitem__)
    suspects.sort(key=lambda each: (top not in (each[0][:2], each[0][0]), -(each[1].share or 0)))
    spread = kinds[top] < TELLING_SHARE or not suspects
    return Explanation(
        Topic.TIME,
        tuple(suspect for _, suspect in suspects[:MOST_ROWS]),
        "the difference is spread over many kinds of work" * spread,
        compared=sides[1][0].seen.steps * (cost.measure is Measure.STEP),
    )


def _amount(row: Row) -> float:
    return row.amount


def _key(row: Row) -> tuple[object, ...]:
    """Scopes are numbered differently in each release, so a node without a layer is known by its words."""
    scopes = re.sub(r"_\d+|(Stateful)?PartitionedCall/", "", row.node.rpartition("/")[0])
    return row.kind, row.name, row.layer or scopes, row.place * (row.kind is Culprit.PYTHON)


def _medians(looks: list[Look]) -> dict[tuple[object, ...], float]:
    sums: dict[tuple[object, ...], list[float]] = defaultdict(lambda: [0.0] * len(looks))
    for number, look in enumerate(looks):
        for row in look.seen.rows:
            sums[_key(row)][number] += row.amount
    return {key: statistics.median(amounts) for key, amounts in sums.items()}
