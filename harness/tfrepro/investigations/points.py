"""Gather what bears on one case of an upgrade: outcomes, findings, results, time and memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tfrepro.diagnosis import DEFECTS, FATAL
from tfrepro.investigations import coverage, work
from tfrepro.model import (
    MIN_ATTEMPTS,
    Change,
    ChangedResult,
    Cost,
    Coverage,
    Failure,
    Kind,
    Measure,
    Occurrence,
    Question,
    Ratio,
    Record,
    Shift,
    Signature,
    Start,
    Trouble,
    Verdict,
    Workload,
)
from tfrepro.trouble import costs, failures, results
from tfrepro.trouble.costs import Rule

Records = Sequence[Record]

# Three times, two memories, the outcome and the findings. The number is fixed beforehand, since one that
# followed the data would bend the error rate.
QUESTIONS = 7
MOST_RESULTS = 6  # that are spelled out

_CHANGES = {
    Shift.SLOWER: Change.REGRESSED,
    Shift.FASTER: Change.FIXED,
    Shift.SAME: Change.UNCHANGED,
    Shift.UNDECIDED: Change.INCONCLUSIVE,
    Shift.NOT_JUDGED: Change.UNCHANGED,
}


@dataclass(frozen=True)
class Point:
    """One thing that bears on a case's class."""

    change: Change
    reason: str = ""
    basis: Occurrence | Ratio | ChangedResult | None = None
    trouble: Trouble | None = None  # what the new side brought, if the change is for the worse


def points_of_test(old: Records, new: Records, rule: Rule) -> Iterator[Point]:
    """A test judges its own results, and shares its process's time and memory with the others."""
    if not rule.criteria.asks(Question.FAILURES):
        yield Point(Change.NOT_COMPARED, "a test is judged on whether it fails, which --judge leaves out")
        return
    yield from _enough(old, new)
    yield from _outcomes(old, new, alpha := rule.alpha / 2)
    if all(any(record.ok for record in side) for side in (old, new)):
        yield from (point for point in _findings(old, new, alpha) if point.change is not Change.NOT_COMPARED)


def _enough(old: Records, new: Records) -> Iterator[Point]:
    if min(len(old), len(new)) < MIN_ATTEMPTS:
        reason = f"too few attempts: {len(old)} old and {len(new)} new, where each side needs {MIN_ATTEMPTS}"
        yield Point(Change.INCONCLUSIVE, reason)


def look(
    old: Records, new: Records, rule: Rule, twins: tuple[Records, Records], *, across_devices: bool
) -> tuple[list[Point], Coverage | None, list[str]]:
    """Return all that bears on the class, what that covers, and remarks that decide nothing."""
    rule = replace(rule, comparisons=rule.comparisons * QUESTIONS)
    points = list(_points(old, new, rule, twins, across_devices))
    well_old, well_new = ([r for r in side if r.ok] for side in (old, new))
    if not (well_old and well_new):
        return points, None, []
    judged = None
    if rule.criteria.asks(Question.RESULTS) and results.counted(old) and results.counted(new):
        judged = results.compare(old, new, rule.criteria, twins)
        points += _results(judged)
    ratios = [point.basis for point in points if isinstance(point.basis, Ratio)]
    covered = coverage.covered(well_old, well_new, judged, ratios, rule)
    if across_devices:
        covered = replace(covered, unseen=(*covered.unseen, "time and memory are not judged across devices"))
    if not (
        rule.criteria.asks(Question.FAILURES)
        or covered.values
        or covered.figures
        or (judged and judged.changed)
    ):
        points.append(Point(Change.NOT_COMPARED, "nothing that --judge names could be seen"))
    return points, covered, [*coverage.remarks(well_old, well_new, judged), *coverage.too_small(ratios, rule)]


def _results(judged: results.Judged) -> Iterator[Point]:
    for number, change in enumerate(judged.changed, 1):
        more = f"{len(judged.changed) - MOST_RESULTS} more results changed; comparison.json has them all"
        reason = str(change) if number <= MOST_RESULTS else more * (number == MOST_RESULTS + 1)
        yield Point(Change.RESULTS_CHANGED, reason, change, change)
    for change in judged.unsure[: 0 if judged.changed else MOST_RESULTS]:
        yield Point(Change.INCONCLUSIVE, f"this may have changed, or differ by chance: {change}", change)


def obstacles(old: Records, new: Records, own_settings: bool, changed: str) -> Iterator[Point]:
    """Why nothing at all can be compared."""
    absent = {name: why for name, side in (("old", old), ("new", new)) if (why := _absence(side))}
    if len(absent) == 2 and absent["old"] == absent["new"]:
        yield Point(Change.NOT_COMPARED, f"on both sides it {absent['old']}")
    elif absent:
        yield from (Point(Change.NOT_COMPARED, f"in {name} it {why}") for name, why in absent.items())
    elif changed:
        yield Point(Change.NOT_COMPARED, f"the workload changed, so nothing was compared: {changed}")
    elif own_settings:
        return
    elif other := next((r for r in (*old, *new) if not r.case.workload.same_as(old[0].case.workload)), None):
        why = _difference(old[0].case.workload.public, other.case.workload.public)
        yield Point(Change.NOT_COMPARED, f"the workload changed, so nothing was compared: {why}")


def _absence(side: Records) -> str | None:
    if not side:
        return "is missing"
    if side[0].start is Start.FORK:
        return "was forked, and forked attempts are never compared"
    skipped = all(record.skipped for record in side)
    return f"was skipped: {side[0].result.summary}" if skipped else None


def _difference(old: Workload, new: Workload) -> str:
    if old.sha256 != new.sha256:
        return "its source differs"
    if old.modules != new.modules:
        return "a module that it imports from its own folder differs"
    if (old.code, old.data) != (new.code, new.data):
        return "its project's code or its model differs"
    if old.size != new.size:
        return f"size {old.size} against {new.size}"
    if names := [n for n in {**old.params, **new.params} if old.params.get(n) != new.params.get(n)]:
        return ", ".join(f"{n} is {old.params.get(n)} against {new.params.get(n)}" for n in names)
    if (old.args, old.withheld_args) != (new.args, new.withheld_args):
        return "its arguments differ"
    return "its memory cap differs" if old.memory_bytes != new.memory_bytes else "its variables differ"


def _points(
    old: Records, new: Records, rule: Rule, twins: tuple[Records, Records], across_devices: bool
) -> Iterator[Point]:
    yield from _enough(old, new)
    well_old, well_new = ([r for r in side if r.ok] for side in (old, new))
    if asks_failures := rule.criteria.asks(Question.FAILURES):
        yield from _outcomes(old, new, rule.alpha)
    elif not (well_old and well_new):
        name, failed = ("old", old[0]) if well_new else ("new", new[0])
        yield Point(Change.NOT_COMPARED, f"nothing was compared, since {name} ends in {_ending(failed)}")
    for name, side in (("old", well_old), ("new", well_new)):
        if side and all(record.result.verdict is Verdict.NOT_RUN for record in side):
            yield Point(Change.NOT_COMPARED, f"in {name}, {side[0].result.verdict_reason}")
    if well_old and well_new:
        yield from _findings(old, new, rule.alpha) if asks_failures else ()
        for reason in work.differences(well_old, well_new, rule.threshold, twins):
            yield Point(Change.NOT_COMPARED, reason)
        yield from _costs(well_old, well_new, rule, across_devices)
    elif well_new and asks_failures:
        yield from _left_over(old, new)


def _outcomes(old: Records, new: Records, alpha: float) -> Iterator[Point]:
    bad_old, bad_new = ([r for r in side if not r.ok] for side in (old, new))
    if len(bad_old) == len(old) and len(bad_new) == len(new):
        yield _both_fail(old, new)
    elif bad := [*bad_new, *bad_old]:
        before, after = failures.rate(len(bad_old), len(old)), failures.rate(len(bad_new), len(new))
        alike = len(_endings(bad)) == 1
        change = failures.compare_rates(before, after, alpha, alike=alike)
        what = _ending(bad[0]) if alike else f"failures such as {_ending(bad[0])}"
        brought = _endings(new, unlike=old) or _endings(new)
        yield _occurred(Occurrence(what, change, before, after), next(iter(brought), None))


def _both_fail(old: Records, new: Records) -> Point:
    enough, brought = min(len(old), len(new)) >= MIN_ATTEMPTS, _endings(new, unlike=old)
    if len(brought) == len(_endings(new)):
        reason = f"old ends in {_ending(old[0])}; new ends in {_ending(new[0])}"
        return Point(Change.FAILING_DIFFERENTLY if enough else Change.NOT_COMPARED, reason, None, brought[0])
    if all(record.result.verdict is Verdict.REPRODUCED and not record.failed for record in (*old, *new)):
        reason = f"the report reproduces on both sides: {_ending(new[0])}"
        return Point(Change.UNCHANGED if enough else Change.INCONCLUSIVE, reason)
    return Point(Change.NOT_COMPARED, f"it fails on both sides, so nothing was compared: {_ending(new[0])}")


def _findings(old: Records, new: Records, alpha: float) -> Iterator[Point]:
    """Both sides have an attempt that ended well, and only those can show a finding's absence."""
    seen = _defects([*old, *new])
    for signature in seen:
        before, after = (_finding_rate(side, signature) for side in (old, new))
        if before.attempts and after.attempts:
            rates = failures.rate(before.shown, before.attempts), failures.rate(after.shown, after.attempts)
            change = failures.compare_rates(*rates, alpha / len(DEFECTS))
            yield _occurred(Occurrence(str(signature), change, *rates), after)
        else:
            shown, blind = ("old", "new") if before.attempts else ("new", "old")
            reason = f"{signature} was found in {shown}, and could not be measured in {blind}"
            yield Point(Change.NOT_COMPARED, reason)
    # Whether growth can be measured depends on how long a script runs, which a faster version changes.
    lost = [
        kind
        for kind in (*DEFECTS, *FATAL)
        if kind not in (Kind.MEMORY_GROWTH, *(signature.what for signature in seen))
        and _finding_rate(old, Signature(kind)).attempts
        and not _finding_rate(new, Signature(kind)).attempts
    ]
    if lost:
        yield Point(Change.NOT_COMPARED, f"measured in old but not in new: {', '.join(lost)}")


def _finding_rate(side: Records, signature: Signature) -> Failure:
    """An attempt with the same kind of finding from another cause could have shown this one too."""
    measured = (r for r in side if r.ok and signature.what not in r.result.unmeasured)
    shown = failures.count(side, signature).shown
    return Failure(
        signature, shown, shown + sum(not failures.shows(record, signature) for record in measured)
    )


def _left_over(old: Records, new: Records) -> Iterator[Point]:
    """Old never finished. A defect that only new shows may be new, or may have been out of old's reach."""
    for signature in _defects(new):
        failure = failures.count(new, signature)
        rate = f"in {failure.shown} of {len(new)} attempts"
        if failures.count(old, signature).shown:
            yield Point(Change.UNCHANGED, f"{signature} is still there, {rate}")
        else:
            change = Change.FAILING_DIFFERENTLY if failure.shown >= MIN_ATTEMPTS else Change.NOT_COMPARED
            yield Point(change, f"old never finished, and new shows {signature} {rate}", None, failure)


def _occurred(occurrence: Occurrence, failure: Failure | None) -> Point:
    old, new = occurrence.old, occurrence.new
    unsure = occurrence.change is Change.INCONCLUSIVE
    counts = f"old {old.with_interval}, new {new.with_interval}" if unsure else f"old {old}, new {new}"
    return Point(occurrence.change, f"{counts}: {occurrence.what}", occurrence, failure)


def _endings(side: Records, unlike: Records = ()) -> list[Failure]:
    return [failure for failure in failures.found_in(side, unlike) if failures.is_ending(failure.signature)]


def _defects(side: Records) -> list[Signature]:
    return [f.signature for f in failures.found_in(side) if not failures.is_ending(f.signature)]


def _ending(record: Record) -> str:
    return f"{record.result.outcome} ({record.result.summary})".removesuffix(" ()")


def _costs(old: Records, new: Records, rule: Rule, across_devices: bool) -> Iterator[Point]:
    judged = [measure for measure in Measure if rule.criteria.judges(measure) and not across_devices]
    if judged and (why := _incomparable(old, new)):
        yield Point(Change.NOT_COMPARED, f"speed and memory were not compared: {why}")
        return
    for measure in Measure:
        if measure in (Measure.STEP, Measure.FIRST_STEP) and not work.same_loop(old, new):
            continue
        if measure is Measure.SCRIPT and not work.equally_long(old, new):
            continue
        before, after = costs.figures(old, measure), costs.figures(new, measure)
        ratio = costs.ratio(old, new, measure, rule)
        if measure not in judged:
            yield from [Point(Change.UNCHANGED, "", replace(ratio, shift=Shift.NOT_JUDGED))] if ratio else ()
        elif ratio:
            said = ratio.high is None and min(len(old), len(new)) < MIN_ATTEMPTS  # by the case itself
            cost = Cost(ratio, threshold := rule.threshold_for(measure), old[0].case.environment.label)
            change, reason = _CHANGES[ratio.shift], "" if said else _reason(ratio, threshold)
            if change is Change.FIXED and (doubt := work.doubt(old, new)):
                change, reason = Change.NOT_COMPARED, f"{reason}, but {doubt}"
            yield Point(change, reason, ratio, cost)
        elif before and after:
            yield Point(Change.INCONCLUSIVE, f"no round measured {measure.words} on both sides")
        elif before or after:
            yield Point(
                Change.NOT_COMPARED, f"{measure.words} was measured only in {'old' if before else 'new'}"
            )


def _incomparable(old: Records, new: Records) -> str | None:
    both = [*old, *new]
    if len(machines := list(dict.fromkeys(map(_hardware, both)))) > 1:
        return f"the hardware differs ({' against '.join(machines)})"
    if len({record.cold_caches for record in both}) > 1:
        return "some attempts had warm caches (--warm-caches) and others cold ones"
    if any(record.neighbours and not record.case.device.is_gpu for record in both):
        return "CPU attempts ran side by side (--jobs)"
    return None


def _hardware(record: Record) -> str:
    host, device = record.host, record.case.device
    processor = f"{host.cpu}, {host.machine}, {host.cores} core{'s' * (host.cores != 1)}"
    if not device.is_gpu:
        return processor
    # A driver reserves some memory, and how much varies with its version.
    memory = f" with {device.memory_mib / 1024:.0f} GiB" if device.memory_mib else ""
    return f"{device.name}{memory} on {processor}"


def _reason(ratio: Ratio, threshold: float) -> str:
    words, figures = ratio.measure.words, f"{ratio}, from {ratio.amounts}"
    if ratio.shift is Shift.SAME:
        return ""
    if ratio.shift is not Shift.UNDECIDED:
        return f"{words} {'rose' if ratio.estimate > 1 else 'fell'}: {figures}"
    if ratio.high is None:
        return f"too few samples of {words}: {figures}"
    if ratio.estimate <= 1 <= ratio.high - threshold:
        return f"a rise in {words} is not ruled out: {figures}"
    fallen = ratio.estimate < 1 and ratio.high < 1 + threshold
    return f"{words} may have {'fallen' if fallen else 'risen'}: {figures}"
