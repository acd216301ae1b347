"""What held the memory at an OOM or at the peak, and what keeps growing in a leak."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from tfrepro.investigations.explaining import failure
from tfrepro.investigations.explaining.inspector import Inspector, Look, Row
from tfrepro.model import Cost, Culprit, Explanation, Kind, Measure, OomSource, Suspect, Topic, Value

LEAST_SHARE, MOST_ROWS = 0.03, 8
TELLING_SHARE = 0.5  # that the suspects must account for together
PEAK_DEPTH, LEAK_DEPTH = 12, 48  # frames that are kept of each allocation; more cost time
_BLOCKS = re.compile(r"\] (\d+) Chunks of size (\d+) totalling")
_TRACED_ALLOCATOR = {"TF_CPU_ALLOCATOR_USE_BFC": "true"}  # the default one sends the profiler no events


def exhausted(inspector: Inspector) -> Explanation:
    witness = inspector.witness
    on_host = witness.result.oom_source in (OomSource.HOST, OomSource.KERNEL)
    look = inspector.look("memory counted", _options(host=on_host, allocator=not on_host))
    blocks = _blocks(inspector.log(witness))
    held = _at_peak(look)
    total = sum(block.new or 0 for block in blocks) or max(_sum(held), _sum(look.seen.allocated))
    if on_host and look.seen.censuses:
        total = max(
            total, max(census.resident for census in look.seen.censuses) - look.seen.censuses[0].resident
        )
    # What a graph holds while it runs is seen only by the allocator.
    rows = (
        held if _sum(held) >= min(TELLING_SHARE * total, _sum(look.seen.allocated)) else look.seen.allocated
    )
    holders = [replace(s, old=None) for s in _risen(inspector, (), rows, total)] if total >= 1 else []
    blocks = [replace(b, share=(b.new or 0) / total) for b in blocks if (b.new or 0) >= LEAST_SHARE * total]
    suspects = (*failure.of_exception(inspector), *holders, *blocks[:3])
    return Explanation(
        Topic.MEMORY, suspects, f"nothing was seen to hold memory: {look.problem}" * (not suspects)
    )


def larger(inspector: Inspector, cost: Cost) -> Explanation:
    on_host = cost.measure is Measure.HOST_MEMORY
    variables = {} if inspector.witness.case.device.is_gpu else _TRACED_ALLOCATOR
    options = _options(host=on_host, allocator=True)
    old, new = (
        inspector.look("memory counted", options, old=old, variables=variables) for old in (True, False)
    )
    if blind := next((look for look in (old, new) if not (look.seen.censuses and look.record.ok)), None):
        label = blind.record.case.environment.label
        return Explanation(Topic.MEMORY, doubt=f"memory could not be counted in {label}: {blind.problem}")
    total = cost.ratio.new - cost.ratio.old
    pairs = [(_at_peak(old), _at_peak(new)), (old.seen.allocated, new.seen.allocated)]
    gains = [_sum(after) - _sum(before) for before, after in pairs]
    best = 0 if gains[0] >= min(TELLING_SHARE * total, gains[1]) else 1
    suspects = _risen(inspector, *pairs[best], max(total, gains[best]))
    if gains[best] >= TELLING_SHARE * total and suspects:
        return Explanation(Topic.MEMORY, tuple(suspects))
    rest = Suspect(Culprit.NATIVE, new=total - max(0, gains[best]), share=1 - max(0, gains[best]) / total)
    return Explanation(Topic.MEMORY, (rest, *suspects), "no tensor, array or Python object holds most of it")


def leak(inspector: Inspector) -> Explanation:
    result = inspector.witness.result
    stepped = "mib_per_step" in getattr(result.finding(Kind.MEMORY_GROWTH), "details", {})
    after = max(2, (result.metrics.steps or 0) // 10) * stepped
    look = inspector.look(
        "memory counted", _options(host=True, allocator=False, after=after, depth=LEAK_DEPTH)
    )
    censuses = look.seen.censuses
    last = max(censuses, key=lambda census: census.resident + census.known, default=None)
    risen = max(last.resident - censuses[0].resident, last.known - censuses[0].known) if last else 0.0
    if not last or risen < 16 or look.seen.problem:
        why = look.problem if look.seen.problem or not last else "it did not leak while it was counted"
        return Explanation(Topic.LEAK, doubt=f"nothing was seen to grow: {why}")
    # What was set up once is there by then.
    before = censuses[: censuses.index(last)]
    early = [c for c in before if c.resident - censuses[0].resident <= risen / 3][-1]
    total = max(last.resident - early.resident, last.known - early.known)
    suspects = _risen(inspector, early.rows, last.rows, total)
    rest = 1 - sum(suspect.share or 0 for suspect in suspects)
    graphs = [suspect for suspect in suspects if suspect.kind is Culprit.GRAPHS]
    suspects = [suspect for suspect in suspects if suspect not in graphs]
    if rest > TELLING_SHARE:  # a graph's memory is native, and has no known size
        suspects = [*graphs, Suspect(Culprit.NATIVE, new=rest * total, share=rest), *suspects]
        if not any(suspect.kind is Culprit.TENSORS for suspect in suspects):
            suspects += _multiplied(inspector, early.rows, last.rows, max(10, (last.step - early.step) // 2))
    else:
        suspects = (
            [*graphs, *suspects]
            if any(s.kind is Culprit.OBJECTS for s in suspects[:1])
            else [*suspects, *graphs]
        )
    return Explanation(Topic.LEAK, tuple(suspects), compared=last.step - early.step)


def _options(*, host: bool, allocator: bool, after: int = 0, depth: int = PEAK_DEPTH) -> dict[str, Value]:
    return {"what": "memory", "host": host, "allocator": allocator, "after": after, "depth": depth}


def _sum(rows: Iterable[Row]) -> float:
    return sum(row.amount for row in rows)


def _at_peak(look: Look) -> Sequence[Row]:
    return max((census.rows for census in reversed(look.seen.censuses)), key=_sum, default=())


def _risen(inspector: Inspector, before: Sequence[Row], after: Sequence[Row], total: float) -> list[Suspect]:
    """Return what each line holds more of, described by its largest part."""

    def key(row: Row) -> tuple[object, ...]:
        return row.kind, row.place, row.name * (row.kind is Culprit.OUTPUTS)

    suspects = []
    for line in dict.fromkeys(map(key, after)):
        old, new = ([row for row in side if key(row) == line] for side in (before, after))
        largest, share = max(new, key=lambda row: row.amount), (_sum(new) - _sum(old)) / total
        main = [row for row in new if row.amount >= largest.amount / 20]
        count = sum(row.count for row in main) - sum(
            row.count for row in old if row.amount >= largest.amount / 100
        )
        if len({row.layer for row in main}) > 1:
            largest = replace(largest, layer=f"{largest.layer} and others")
        largest = replace(largest, name=", ".join(list(dict.fromkeys(row.name for row in main))[:3]))
        if largest.kind is Culprit.GRAPHS and count >= 3:
            suspects.append(inspector.suspect(largest, count=count))
        elif share >= LEAST_SHARE:
            suspects.append(
                inspector.suspect(
                    largest, old=_sum(old), new=_sum(new), count=max(0, count) or None, share=share
                )
            )
    return sorted(suspects, key=lambda suspect: -(1 if suspect.share is None else suspect.share))[:MOST_ROWS]


def _multiplied(
    inspector: Inspector, before: Sequence[Row], after: Sequence[Row], least: int
) -> list[Suspect]:
    """Return the tensors that grow in number. Even small ones can keep native memory alive."""
    counts = {(row.place, row.name): row.count for row in before if row.kind is Culprit.TENSORS}
    more = (
        (row, row.count - counts.get((row.place, row.name), 0))
        for row in after
        if row.kind is Culprit.TENSORS
    )
    return [inspector.suspect(row, count=count) for row, count in more if count >= least][:3]


def _blocks(log: str) -> list[Suspect]:
    """Return the blocks in use, by size, from the last list that an allocator logged as it failed."""
    found = [
        (int(count), int(size) / 2**20) for count, size in _BLOCKS.findall(log.rpartition("in-use Chunks")[2])
    ]
    blocks = [Suspect(Culprit.BLOCKS, new=count * mib, count=count) for count, mib in found]
    return sorted(blocks, key=lambda block: -(block.new or 0))
