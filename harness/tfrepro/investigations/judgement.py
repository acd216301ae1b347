"""Class one case of an upgrade from the points that bear on it, with its exit code, notes and advice."""

from collections import Counter
from collections.abc import Iterator, Sequence

from tfrepro.catalog import source_of
from tfrepro.diagnosis import DEFECTS, FATAL
from tfrepro.investigations import coverage, work
from tfrepro.investigations.points import Point, Records, look, obstacles, points_of_test
from tfrepro.model import (
    MIN_ATTEMPTS,
    WORSE,
    CaseComparison,
    Change,
    ChangedResult,
    Coverage,
    ExitCode,
    Isolation,
    Kind,
    Occurrence,
    Outcome,
    Question,
    Ratio,
    Start,
)
from tfrepro.trouble import costs, turns
from tfrepro.trouble.costs import Rule

# A figure that may have risen this much is worth these many rounds, even when the class is known already.
LARGE, LARGE_ROUNDS = 1.5, 12

_CODES = {
    Change.RESULTS_CHANGED: ExitCode.FAILURE,
    Change.REGRESSED: ExitCode.FAILURE,
    Change.NOT_COMPARED: ExitCode.COULD_NOT_RUN,
    Change.INCONCLUSIVE: ExitCode.UNDECIDED,
    Change.FIXED: ExitCode.OK,
    Change.UNCHANGED: ExitCode.OK,
}


def judge(
    workload: str,
    target: str,
    old: Records,
    new: Records,
    rule: Rule,
    twins: tuple[Records, Records] = ((), ()),
    *,
    own_settings: bool = False,
    changed: str = "",
) -> CaseComparison:
    """`rule.comparisons` is the number of cases. Either side may be empty.

    `own_settings` says that the sides were given different devices, variables or switches on purpose.
    `changed` says how their code differs, if that rules out a comparison.
    """
    old, new = ([r for r in side if r.start is Start.FRESH] or side for side in (old, new))
    made, (old, new) = len(old), turns.undisturbed(old, new)
    ran_old, ran_new = ([r for r in side if not r.skipped] for side in (old, new))
    points = list(obstacles(old, new, own_settings, changed))
    notes = ["rounds were left out in which the sides, running at once, made each other fail"] * (
        len(old) < made
    )
    covered, test = None, any(source_of(record.case.workload).is_test for record in (*old[:1], *new[:1]))
    if test and not points:
        points = list(points_of_test(ran_old, ran_new, rule))
    elif not points:
        apart = own_settings and old[0].case.target != new[0].case.target
        points, covered, remarks = look(ran_old, ran_new, rule, twins, across_devices=apart)
        notes += [*remarks, *_warnings(ran_old, ran_new), *_circumstances(old, new)]
    if ran_new and (lost := [record for record in new if record.result.setup_failed]):
        reason = f"{len(lost)} of new's {len(new)} attempts failed, since {lost[0].result.summary}"
        points.append(Point(Change.NOT_COMPARED, reason))
    changes = {point.change for point in points}
    change = next((change for change in Change if change in changes), Change.UNCHANGED)
    asides = [p.reason for p in points if p.change is not change and not _is_noise(p, change, rule)]
    worse = sorted((p for p in points if p.change in WORSE), key=lambda point: WORSE.index(point.change))
    code = _CODES[change] if change in _CODES else _code_for_another_failure(ran_old, ran_new)
    return CaseComparison(
        workload,
        target,
        change,
        ExitCode.OK if _excused(old, new) else code,
        reasons=tuple(point.reason for point in points if point.change is change and point.reason),
        notes=tuple(filter(None, [*asides, *notes])),
        outcomes=(_tally(old), _tally(new)),
        attempts=(len(ran_old), len(ran_new)),
        ratios=tuple(point.basis for point in points if isinstance(point.basis, Ratio)),
        occurrences=tuple(point.basis for point in points if isinstance(point.basis, Occurrence)),
        open=any(_is_open(point, change, len(old)) for point in points),
        troubles=tuple(point.trouble for point in worse if point.trouble),
        coverage=covered,
        advice=_advice(points, covered, rule, len(old)) if change is Change.INCONCLUSIVE else "",
        test=test,
        always_fails=bool(ran_old and ran_new) and not any(record.ok for record in (*old, *new)),
    )


def _excused(old: Records, new: Records) -> bool:
    """Whether pytest skips a test on both sides, or it runs only on the new side and passes there."""
    absent = all(r.skipped and r.evidence and r.evidence.skipped for r in old)
    return bool(old and new) and absent and (all(r.ok for r in new) or all(r.excused for r in (*old, *new)))


def _is_open(point: Point, change: Change, rounds: int) -> bool:
    """Whether more rounds could settle it. Results are settled by twins instead."""
    if point.change is not Change.INCONCLUSIVE or isinstance(point.basis, ChangedResult):
        return False
    large = isinstance(point.basis, Ratio) and point.basis.estimate >= LARGE and rounds < LARGE_ROUNDS
    return change not in (Change.RESULTS_CHANGED, Change.REGRESSED) or (large and _past_floor(point))


def _past_floor(point: Point) -> bool:
    ratio = point.basis
    return isinstance(ratio, Ratio) and ratio.new - ratio.old > costs.FLOORS[ratio.measure]


def _advice(points: Sequence[Point], covered: Coverage | None, rule: Rule, rounds: int) -> str:
    """Say what is open, what is settled, and the one option that would help."""

    def subject(point: Point) -> str:
        if isinstance(point.basis, Ratio):
            return point.basis.measure.words
        return "results" if isinstance(point.basis, ChangedResult) else "failures"

    if rounds < MIN_ATTEMPTS:
        return ""
    unsure = [point for point in points if point.change is Change.INCONCLUSIVE]
    asked = ["failures"] * rule.criteria.asks(Question.FAILURES) + ["results"] * bool(
        covered and covered.values
    )
    asked += [measure.words for measure in covered.figures] if covered else []
    still = list(dict.fromkeys(map(subject, unsure)))
    settled = [name for name in asked if name not in still]
    more = f"--resume --max-repeat {2 * rule.cap} would sample on" if rule.paired else ""
    ratios = [point.basis for point in unsure if isinstance(point.basis, Ratio)]
    if "results" in still:
        option = "--tolerance or --ignore accepts a difference that you know to be harmless"
        option = option if rule.paired else "`tfrepro check` measures how far chance moves a result"
    elif "failures" in still:
        option = more
    else:
        options = [coverage.option_for(r, rule) for r in sorted(ratios, key=lambda r: -(r.high or 0))]
        alike = all(options) and len({ratio.measure.unit for ratio in ratios}) == 1
        option = options[0] if alike else more
    said = f"Open: {coverage.listed(still)}. Settled: {coverage.listed(settled) if settled else 'nothing'}."
    return f"{said} {option}." if option else said


def _is_noise(point: Point, change: Change, rule: Rule) -> bool:
    """A regression stops the sampling, which leaves wide intervals around figures that have not moved."""
    unmoved = isinstance(point.basis, Ratio) and point.basis.estimate <= 1 + rule.threshold
    return unmoved and change in WORSE and point.change is Change.INCONCLUSIVE


def _warnings(old: Records, new: Records) -> Iterator[str]:
    """Log warnings come and go with a machine's load, so a new one is mentioned and decides nothing."""
    for kind in Kind:
        if kind not in (*DEFECTS, *FATAL) and not any(record.result.finding(kind) for record in old):
            hits = sum(bool(r.result.finding(kind)) and r.ok for r in new)
            if hits:
                yield f"only new logged {kind}, in {hits} of {len(new)} attempts"


def _circumstances(old: Records, new: Records) -> Iterator[str]:
    for name, side in (("old", old), ("new", new)):
        if skipped := [record for record in side if record.skipped]:
            yield f"{len(skipped)} of {name}'s attempts were skipped: {skipped[0].result.summary}"
        for why in {why: None for r in side if r.evidence for why in r.evidence.gpu.throttling}:
            yield f"the GPU was throttled in {name}: {why}"
    in_place = [r.evidence for r in (*old, *new) if r.evidence and r.isolation is Isolation.NONE]
    created = {name: None for evidence in in_place for name in evidence.created}
    if left := ", ".join(list(created)[:3]):
        yield f"it created {left} in the working folder; if it reads that back, later attempts did other work"
    if work.predates_loops(old, new):
        yield "steps were not compared: an earlier release, which did not see this loop, stored one side"
    drivers = old[0].case.device.driver, new[0].case.device.driver
    if all(drivers) and drivers[0] != drivers[1]:
        yield f"the driver went from {drivers[0]} to {drivers[1]}"


def _code_for_another_failure(old: Records, new: Records) -> ExitCode:
    """A new, unexpected way to fail counts against the upgrade, unless the script is simply broken."""
    broken = all(record.result.outcome is Outcome.ERROR and record.failed for record in (*old, *new))
    worse = any(record.failed for record in new) and not broken
    return ExitCode.FAILURE if worse else ExitCode.COULD_NOT_RUN


def _tally(side: Records) -> str:
    counts = Counter(record.result.outcome for record in side).most_common()
    return ", ".join(f"{outcome} {number}/{len(side)}" for outcome, number in counts)
