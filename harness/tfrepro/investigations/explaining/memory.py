"""What held the memory at an OOM or at the peak, and what keeps growing in a leak.

There are two sources. A census counts what Python can reach, and the allocator's events also show what a
graph holds while it runs. All amounts are in MiB.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from tfrepro.diagnosis import graph_growth
from tfrepro.investigations.explaining import failure
from tfrepro.investigations.explaining.inspector import Census, Inspector, Look, Row
from tfrepro.model import Cost, Culprit, Explanation, Kind, Measure, OomSource, Suspect, Topic, Value

MIN_SHARE = 0.03  # of the total, for a suspect to be listed
MIN_EXPLAINED_SHARE = 0.5  # that the suspects must account for together
MIN_LEAK_MIB = 16
MIN_LEAKED_GRAPHS = 3
MAX_SUSPECTS = 8
# The frames that are kept of each allocation. More cost time.
PEAK_DEPTH = 12
LEAK_DEPTH = 48
_BLOCKS = re.compile(r"\] (\d+) Chunks of size (\d+) totalling")
_TRACED_ALLOCATOR = {"TF_CPU_ALLOCATOR_USE_BFC": "true"}  # the default one sends the profiler no events

_Holder = tuple[Culprit, str, str]  # a kind of memory, the line that made it, and for ops' outputs, the op


def exhausted(inspector: Inspector) -> Explanation:
    """Explain an OOM by what asked for memory, and by what held it."""
    witness = inspector.witness
    on_host = witness.result.oom_source in (OomSource.HOST, OomSource.KERNEL)
    look = inspector.look("memory counted", _options(host=on_host, allocator=not on_host))
    counted = _at_peak(look)
    allocated = look.seen.allocated
    blocks = _blocks_in_use(inspector.log(witness))

    total = _sum(blocks)
    if not total:
        total = max(_sum(counted), _sum(allocated))
    if on_host and look.seen.censuses:
        resident = [census.resident for census in look.seen.censuses]
        total = max(total, max(resident) - resident[0])

    suspects = failure.of_exception(inspector)
    if total >= 1:
        rows = counted if _census_suffices(_sum(counted), _sum(allocated), total) else allocated
        suspects += [replace(suspect, old=None) for suspect in _risen(inspector, (), rows, total)]
    for block in blocks[:3]:
        if block.amount >= MIN_SHARE * total:
            share = block.amount / total
            suspects.append(Suspect(Culprit.BLOCKS, new=block.amount, count=block.count, share=share))
    if not suspects:
        return Explanation(Topic.MEMORY, doubt=f"nothing was seen to hold memory: {look.problem}")
    return Explanation(Topic.MEMORY, tuple(suspects))


def larger(inspector: Inspector, cost: Cost) -> Explanation:
    """Explain a higher peak by what the new side holds more of than the old."""
    variables = {} if inspector.witness.case.device.is_gpu else _TRACED_ALLOCATOR
    options = _options(host=cost.measure is Measure.HOST_MEMORY, allocator=True)
    old = inspector.look("memory counted", options, old=True, variables=variables)
    new = inspector.look("memory counted", options, old=False, variables=variables)
    for look in (old, new):
        if not (look.seen.censuses and look.record.ok):
            label = look.record.case.environment.label
            return Explanation(Topic.MEMORY, doubt=f"memory could not be counted in {label}: {look.problem}")

    total = cost.ratio.new - cost.ratio.old
    counted_rise = _sum(_at_peak(new)) - _sum(_at_peak(old))
    allocated_rise = _sum(new.seen.allocated) - _sum(old.seen.allocated)
    if _census_suffices(counted_rise, allocated_rise, total):
        rise = counted_rise
        suspects = _risen(inspector, _at_peak(old), _at_peak(new), max(total, rise))
    else:
        rise = allocated_rise
        suspects = _risen(inspector, old.seen.allocated, new.seen.allocated, max(total, rise))
    if suspects and rise >= MIN_EXPLAINED_SHARE * total:
        return Explanation(Topic.MEMORY, tuple(suspects))
    explained = max(0, rise)
    rest = Suspect(Culprit.NATIVE, new=total - explained, share=1 - explained / total)
    return Explanation(Topic.MEMORY, (rest, *suspects), "no tensor, array or Python object holds most of it")


def leak(inspector: Inspector) -> Explanation:
    """Explain a leak by what a census counts, and by a session's graph that grows, whose size is unknown."""
    growing = _growing_graph(inspector)
    finding = inspector.witness.result.finding(Kind.MEMORY_GROWTH)
    if growing and finding and not finding.details:  # no rise was measured, so there is nothing to count
        return Explanation(Topic.LEAK, growing)
    counted = _counted_leak(inspector)
    if not growing:
        return counted
    if not (counted.decided and counted.suspects):
        return Explanation(Topic.LEAK, growing)
    # A graph's memory is native, but for its ops' Python objects.
    first = counted.suspects[0]
    is_the_graphs = first.kind is Culprit.NATIVE or first.place in [each.place for each in growing]
    suspects = growing + counted.suspects if is_the_graphs else counted.suspects + growing
    return Explanation(Topic.LEAK, suspects)


def _growing_graph(inspector: Inspector) -> tuple[Suspect, ...]:
    evidence = inspector.witness.evidence
    suspects = []
    for growth in graph_growth(evidence) if evidence else ():
        place = inspector.code.place(f"{growth.line.file}:{growth.line.line}")
        suspects.append(Suspect(Culprit.GRAPH_GROWTH, growth.by, place=place, count=growth.times))
    return tuple(suspects)


def _counted_leak(inspector: Inspector) -> Explanation:
    """Explain a leak by what grows between an early census and the fullest one."""
    result = inspector.witness.result
    growth = result.finding(Kind.MEMORY_GROWTH)
    warm_up_steps = 0
    if growth and "mib_per_step" in growth.details:
        warm_up_steps = max(2, (result.metrics.steps or 0) // 10)
    options = _options(host=True, allocator=False, after=warm_up_steps, depth=LEAK_DEPTH)
    look = inspector.look("memory counted", options)
    censuses = look.seen.censuses
    if look.seen.problem or not censuses:
        return Explanation(Topic.LEAK, doubt=f"nothing was seen to grow: {look.problem}")
    first = censuses[0]
    fullest = max(censuses, key=lambda census: census.resident + census.known)
    leaked = _growth(first, fullest)
    if leaked < MIN_LEAK_MIB:
        return Explanation(Topic.LEAK, doubt="nothing was seen to grow: it did not leak while it was counted")

    # What is set up only once is there by the time that a third has leaked.
    early = first
    for census in censuses[: censuses.index(fullest)]:
        if census.resident - first.resident <= leaked / 3:
            early = census
    return Explanation(
        Topic.LEAK, tuple(_leaked(inspector, early, fullest)), compared=fullest.step - early.step
    )


def _leaked(inspector: Inspector, early: Census, late: Census) -> list[Suspect]:
    """Return what has grown between two censuses, the likeliest cause first."""
    total = _growth(early, late)
    risen = _risen(inspector, early.rows, late.rows, total)
    graphs = [suspect for suspect in risen if suspect.kind is Culprit.GRAPHS]
    others = [suspect for suspect in risen if suspect.kind is not Culprit.GRAPHS]
    unexplained = 1 - sum(suspect.share or 0 for suspect in risen)
    if unexplained > MIN_EXPLAINED_SHARE:  # a graph's memory is native, and has no known size
        native = Suspect(Culprit.NATIVE, new=unexplained * total, share=unexplained)
        if not any(suspect.kind is Culprit.TENSORS for suspect in others):
            others += _more_numerous_tensors(inspector, early, late)
        return [*graphs, native, *others]
    if others and others[0].kind is Culprit.OBJECTS:  # which may well be the graphs' own
        return graphs + others
    return others + graphs


def _options(*, host: bool, allocator: bool, after: int = 0, depth: int = PEAK_DEPTH) -> dict[str, Value]:
    return {"what": "memory", "host": host, "allocator": allocator, "after": after, "depth": depth}


def _sum(rows: Iterable[Row]) -> float:
    return sum(row.amount for row in rows)


def _growth(early: Census, late: Census) -> float:
    return max(late.resident - early.resident, late.known - early.known)


def _census_suffices(counted: float, allocated: float, total: float) -> bool:
    """Whether a census explains enough of the total, or at least as much as the allocator's events do."""
    return counted >= MIN_EXPLAINED_SHARE * total or counted >= allocated


def _at_peak(look: Look) -> Sequence[Row]:
    """Return the rows of the census that counted most, or of the last such."""
    return max((census.rows for census in reversed(look.seen.censuses)), key=_sum, default=())


def _risen(inspector: Inspector, before: Sequence[Row], after: Sequence[Row], total: float) -> list[Suspect]:
    """Return what each line holds more of: graphs first, and then by its share of the total."""
    old_rows = _by_holder(before)
    suspects = []
    for holder, new in _by_holder(after).items():
        old = old_rows.get(holder, [])
        largest = max(new, key=lambda row: row.amount)
        main = [row for row in new if row.amount >= largest.amount / 20]
        summary = _summary(largest, main)
        # The bar is lower on the old side, where the same rows may have been smaller.
        old_count = sum(row.count for row in old if row.amount >= largest.amount / 100)
        added = sum(row.count for row in main) - old_count
        share = (_sum(new) - _sum(old)) / total
        if largest.kind is Culprit.GRAPHS and added >= MIN_LEAKED_GRAPHS:
            suspects.append(inspector.suspect(summary, count=added))
        elif share >= MIN_SHARE:
            count = added if added > 0 else None
            suspects.append(
                inspector.suspect(summary, old=_sum(old), new=_sum(new), count=count, share=share)
            )
    suspects.sort(key=lambda suspect: 1 if suspect.share is None else suspect.share, reverse=True)
    return suspects[:MAX_SUSPECTS]


def _by_holder(rows: Iterable[Row]) -> dict[_Holder, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        op = row.name if row.kind is Culprit.OUTPUTS else ""
        groups[row.kind, row.place, op].append(row)
    return groups


def _summary(largest: Row, main: Sequence[Row]) -> Row:
    """Return a holder's largest row, named so that it stands for all its main ones."""
    names = list(dict.fromkeys(row.name for row in main))
    layers = {row.layer for row in main}
    layer = f"{largest.layer} and others" if len(layers) > 1 else largest.layer
    return replace(largest, name=", ".join(names[:3]), layer=layer)


def _more_numerous_tensors(inspector: Inspector, early: Census, late: Census) -> list[Suspect]:
    """Return the tensors that grow in number. Even small ones can keep native memory alive."""
    min_added = max(10, (late.step - early.step) // 2)
    early_counts = {(row.place, row.name): row.count for row in early.rows if row.kind is Culprit.TENSORS}
    suspects = []
    for row in late.rows:
        added = row.count - early_counts.get((row.place, row.name), 0)
        if row.kind is Culprit.TENSORS and added >= min_added:
            suspects.append(inspector.suspect(row, count=added))
    return suspects[:3]


def _blocks_in_use(log: str) -> list[Row]:
    """Return the blocks of each size that an allocator last listed as it failed, the most memory first."""
    last_list = log.rpartition("in-use Chunks")[2]
    rows = []
    for count, size in _BLOCKS.findall(last_list):
        rows.append(Row(Culprit.BLOCKS, int(count) * int(size) / 2**20, count=int(count)))
    return sorted(rows, key=lambda row: row.amount, reverse=True)
