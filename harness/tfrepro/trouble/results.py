"""Did the results change? Every command asks it here. docs/compared-results.md has the rules."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import msgspec

from tfrepro.model import (
    MIN_ATTEMPTS,
    Aspect,
    Backend,
    ChangedResult,
    Criteria,
    Extent,
    Output,
    Outputs,
    Record,
    from_to,
)
from tfrepro.runner import Job
from tfrepro.trouble import matching
from tfrepro.trouble.differences import Difference, Grid, Pairing, Rounding, differ, extents, form, read
from tfrepro.trouble.sampler import Sampler

Records = Sequence[Record]
Streams = tuple[str, ...]

ROUNDING = {"float64": 1e-7, "float32": 1e-4, "tf32": 1e-2, "float16": 1e-2, "bfloat16": 5e-2}
DRIFT = 1e-2  # to which training may swell a rounding error
EARLY_STEPS = 3  # before it has had the time to
FALSE_ALARMS = 0.01  # over every figure that varies, and every look
LOOKS = (3, 5, 8, 12, 20)  # attempts a side
SURE = 5  # the fewest that can tell a change from luck, once anything varies
NO_SEEDS, SEEDS, CLOCK = (), ("tensorflow", "python"), ("clock",)
_TAGS: dict[Streams, str] = {
    NO_SEEDS: "again",
    SEEDS: "other seeds",
    (*SEEDS, "numpy"): "other seeds and data",
    CLOCK: "fast clock",
}
HURRIED = 10  # the least factor by which a fast clock moves a timing


@dataclass(frozen=True)
class Judged:
    """The outputs of two sides, held against each other."""

    changed: tuple[ChangedResult, ...] = ()
    unsure: tuple[ChangedResult, ...] = ()  # they differ, but perhaps by chance
    compared: tuple[Output, ...] = ()
    values: int = 0
    varying: int = 0  # of those, the ones that are held to chance rather than to rounding
    excused: int = 0  # outputs that differ by no more than chance moves them
    ignored: tuple[Output, ...] = ()
    clocks: tuple[Output, ...] = ()
    lone: tuple[tuple[Output, ...], tuple[Output, ...]] = ((), ())  # those that only one side has
    fitful: tuple[Output, ...] = ()  # those that only some attempts have
    unused: tuple[str, ...] = ()  # the patterns to ignore that matched nothing
    streams: Streams = ()  # whose seeds the twins must shift
    twins: int = 0  # the attempts of twins a side that the next look needs; 0 if none would help


@dataclass
class _Sides:
    """The attempts whose results count, and their outputs by key."""

    old: Records
    new: Records
    criteria: Criteria
    key: str = ""  # of the one output that is asked about, if any
    drifts: bool = False
    timed: dict[str, list[int]] = field(default_factory=dict)  # the columns of each output that are timings
    grids: dict[str, Grid] = field(default_factory=dict)

    def __post_init__(self) -> None:
        old, new = ([_outputs(record) for record in side] for side in (self.old, self.new))
        self.matched = matching.match(old, new, self.key)
        for key, (before, after) in self.matched.pairs.items():
            self.grids[key] = Grid(before, after, self._rounding(before[0]), self.timed.get(key, ()))

    def _rounding(self, output: Output) -> Rounding:
        both, tolerance = (*self.old, *self.new), self.criteria.tolerance
        if not output.printed and re.match("u?int|bool|string", output.dtype):
            return Rounding(0.0, 0.0, tolerance)
        types = [*output.dtype.split(), *(name for record in both for name in _outputs(record).dtypes)]
        types += ["float32"] * (output.dtype != "float64")
        types += ["tf32"] * (
            "float32" in types and any(r.case.device.backend is not Backend.CPU for r in both)
        )
        relative = max(ROUNDING.get(name, 0.0) for name in types)
        return Rounding(
            max(relative, DRIFT * self.drifts), relative / (10 if output.printed else 100), tolerance
        )


def counted(records: Records) -> list[Record]:
    """Return the attempts whose results count. Two that took turns may have read each other's files."""
    return [r for r in records if r.ok and not r.partner and r.evidence and r.evidence.outputs is not None]


def compare(
    old: Records, new: Records, criteria: Criteria, twins: tuple[Records, Records] = ((), ()), key: str = ""
) -> Judged:
    """Judge the results of two sides, or only the output with this key. Each side needs a counted attempt."""
    own = _Sides(counted(old), counted(new), criteria, key)
    hurried = [[r for r in side if r.case.workload.reseeded == CLOCK] for side in twins]
    if all(hurried):
        own = _Sides(own.old, own.new, criteria, key, timed=_timings(own, hurried[0][0], hurried[1][0]))
    matched = {k: p for k, grid in own.grids.items() if (p := _patterns(grid, criteria.ignore))}
    grids = {k: grid for k, grid in own.grids.items() if k not in matched and key in ("", k)}
    alike = _same_draws(own)
    pinned = alike and _training_allows(own)
    # Where models are seen, they tell whether chance is in it. A printed number may vary for other reasons.
    telling = [grid for grid in grids.values() if not grid.old[0].printed] or list(grids.values())
    strict = pinned and not any(grid.old_varies for grid in telling)
    suspects = {k: found for k, grid in grids.items() if (found := differ(grid, strict=strict))}
    drew = any(_outputs(record).draws.seeds for record in (*own.old, *own.new))
    streams: Streams = NO_SEEDS if pinned else SEEDS if drew else (*SEEDS, "numpy")
    attempts = min(len(own.old), len(own.new))
    repeatable = pinned and attempts >= MIN_ATTEMPTS and not any(grid.varying for grid in telling)
    changed = {
        k: d
        for k, d in suspects.items()
        if repeatable and not (grids[k].varying or _could_be_a_toss(d.change))
    }
    unsure, wanted = {k: d for k, d in suspects.items() if k not in changed}, 0
    if unsure:
        made = tuple([r for r in side if r.case.workload.reseeded == streams] for side in twins)
        figures = sum(len(list(grid.parts())) for grid in grids.values())
        alpha = FALSE_ALARMS / len(LOOKS) / max(1, figures)
        pairing = Pairing.NONE if pinned else Pairing.DRAWS if alike else Pairing.SEEDS
        confirmed, unsure = _confirm(unsure, _with_twins(own, made, streams), alpha, pairing, strict)
        changed |= confirmed
        base, have = attempts if _pools(own, streams) else 1, min(map(len, made))
        wanted = next((look - base for look in LOOKS if look - base > have), 0)
    wanted *= bool(unsure and not changed)
    # A search that follows one output knows already that its steady numbers are no timings.
    if not all(hurried) and any(
        d.change.printed and d.change.aspect is Aspect.VALUES and (grids[k].varying or not key)
        for k, d in (changed | unsure).items()
    ):
        streams, wanted = CLOCK, 1
    excused = suspects.keys() - changed.keys() - unsure.keys()
    reference = own.old[0].case.environment.label

    def listed(found: dict[str, Difference]) -> tuple[ChangedResult, ...]:
        held = {"reference": reference, "tolerance": criteria.tolerance}
        changes = (
            msgspec.structs.replace(d.change, **held, exact=d.change.exact and pinned) for d in found.values()
        )
        return tuple(sorted(changes, key=_prominence))

    return Judged(
        listed(changed),
        listed(unsure),
        compared=tuple(grid.old[0] for grid in grids.values()),
        values=sum(grid.size for grid in grids.values()),
        varying=sum(
            grid.size - len(grid.rows) * len(grid.steady) * (k not in excused) for k, grid in grids.items()
        ),
        excused=len(excused),
        ignored=tuple(own.grids[k].old[0] for k in matched),
        clocks=tuple(own.grids[k].old[0] for k in own.timed),
        lone=own.matched.lone,
        fitful=own.matched.fitful,
        unused=tuple(p for p in criteria.ignore if not any(p in each for each in matched.values())),
        streams=streams,
        twins=wanted,
    )


def settle(
    sampler: Sampler, old: Job, new: Job, attempts: int, criteria: Criteria, key: str = ""
) -> Judged | None:
    """Compare two cases' first attempts, with as many twins as it takes. None if a side has no results."""
    before, after = sampler.sample([old, new], attempts)
    if not (counted(before) and counted(after)):
        return None
    judged = compare(before, after, criteria, key=key)
    made: dict[Streams, Sequence[Records]] = {}
    while judged.twins:
        made[judged.streams] = sampler.sample(
            [_twin(job, judged.streams) for job in (old, new)], judged.twins
        )
        first, second = ([record for pair in made.values() for record in pair[n]] for n in (0, 1))
        judged = compare(before, after, criteria, (first, second), key)
    return judged


def twins_of(side: Records, records: Records) -> list[Record]:
    """Return those of a run's attempts that measured chance for one side's case."""
    cases = {(r.case.workload.key, r.case.environment.key, r.case.target) for r in side[:1]}
    twins = (r for r in records if r.case.workload.reseeded is not None)
    return [r for r in twins if (r.case.workload.twin_of, r.case.environment.key, r.case.target) in cases]


def output_of(record: Record, key: str) -> Output | None:
    return matching.find(_outputs(record), key)


def _in_place_of(change: ChangedResult, record: Record) -> Output | None:
    absent = Output(change.key, change.name) if change.aspect is Aspect.COUNT else None
    return output_of(record, change.key) or absent


def leans_new(change: ChangedResult, records: Records) -> bool | None:
    """Whether attempts are nearer a change's new values than its old ones. None if they lack its output."""
    outputs = [_in_place_of(change, record) for record in counted(records)]
    found = [output for output in outputs if output]
    if not found or len(found) < len(outputs):
        return None
    if change.aspect is not Aspect.VALUES:
        return any(form(output, change.aspect) != change.forms[0] for output in found)
    seen = [read(output, change.part) for output in found]
    if not all(seen):
        return None

    def distance(values: Sequence[float], side: Sequence[Extent]) -> float:
        gaps = (
            0.0 if repr(v) == repr(e.middle) else abs(v - e.middle) for v, e in zip(values, side, strict=True)
        )
        return sum(math.inf if math.isnan(gap) else gap for gap in gaps)

    votes = [distance(values, change.new) <= distance(values, change.old) for values in seen]
    return any(votes) if change.exact else 2 * sum(votes) > len(votes)


def values_in(change: ChangedResult, old: Records, new: Records) -> str:
    """Word what two cases have in the place of a change. Both have its output."""
    before, after = ([o for r in counted(side) if (o := _in_place_of(change, r))] for side in (old, new))
    if change.aspect is not Aspect.VALUES:
        return f"{form(before[0], change.aspect)} to {form(after[0], change.aspect)}"
    return from_to(extents(before, change.part), extents(after, change.part))


def _twin(job: Job, streams: Streams) -> Job:
    own = job.case.workload
    workload = replace(own, tag=f"{own.tag} {_TAGS[streams]}".lstrip(), twin_of=own.key, reseeded=streams)
    return replace(job, case=replace(job.case, workload=workload))


def _outputs(record: Record) -> Outputs:
    return (record.evidence and record.evidence.outputs) or Outputs()


def _patterns(grid: Grid, patterns: Sequence[str]) -> list[str]:
    texts = [text for output in (grid.old[0], grid.new[0]) for text in (output.name, output.where)]
    return [pattern for pattern in patterns if any(re.search(pattern, text) for text in texts)]


def _timings(sides: _Sides, old: Record, new: Record) -> dict[str, list[int]]:
    """Return the printed columns that follow the clock, by one attempt a side in which it ran fast."""

    def follows(side: Sequence[Output], twin: Record, columns: Sequence[int]) -> bool:
        fast = output_of(twin, side[0].key)
        if not fast or (fast.rows, fast.width) != (side[0].rows, side[0].width):
            return False
        size, *usual = (
            sum(abs(v) for column in columns for v in output.values[column :: output.width])
            for output in (fast, *side)
        )
        return size > max(usual) * HURRIED or size < min(usual) / HURRIED

    timed: dict[str, list[int]] = {}
    for key, grid in sides.grids.items():
        for columns in grid.groups if grid.old[0].printed else ():
            if follows(grid.old, old, columns) and follows(grid.new, new, columns):
                timed.setdefault(key, []).extend(columns)
    return timed


def _same_draws(sides: _Sides) -> bool:
    """Whether every attempt is seen to have had the same random numbers from TensorFlow."""
    both = [*sides.old, *sides.new]
    first, *others = draws = [_outputs(record).draws for record in both]
    if any(each.unseeded or each.seeds != first.seeds for each in draws):
        return False
    makers = {
        (r.case.environment.keras, r.case.device.backend, bool(r.result.metrics.xla_compiles)) for r in both
    }
    if any(each.traced for each in draws) and len(makers) > 1:
        return False
    close = Rounding(ROUNDING["float32"]).allows
    return not first.seeds or all(
        len(each.weights) == len(first.weights) and all(map(close, each.weights, first.weights))
        for each in others
    )


def _training_allows(sides: _Sides) -> bool:
    """Whether training cannot be what swelled a rounding error: its losses agree, or part at once."""
    outputs = _outputs(sides.old[0])
    if not outputs.trained:
        return True
    grids = [sides.grids[key] for key in outputs.losses if key in sides.grids]
    if not grids or any(grid.varying for grid in grids):
        return False

    def parted(grid: Grid, factor: float) -> list[int]:
        allows = Rounding(grid.rounding.relative * factor, grid.rounding.absolute * factor).allows
        return [row for row in grid.rows if not allows(grid.before[0][row, 0], grid.after[0][row, 0])]

    def at_once(grid: Grid) -> bool:
        """A rounding error takes longer to grow a thousandfold."""
        clear, faint = parted(grid, 10), parted(grid, 0.01)
        return bool(clear) and clear[0] < faint[0] + EARLY_STEPS

    # What a later loop begins with may have drifted in an earlier one.
    first = next((grid for grid in grids if parted(grid, 0.1)), None)
    if first is None or min(parted(grids[0], 10), default=EARLY_STEPS + 1) <= EARLY_STEPS:
        return True
    return at_once(first)


def _could_be_a_toss(change: ChangedResult) -> bool:
    """A single small whole number, or a missing line, repeats by luck too often for three attempts."""
    values = [span.low for span in (*change.old, *change.new)]
    small = len(values) == 2 and not change.unit and all(value in range(10) for value in values)
    return small or change.one_sided


def _pools(own: _Sides, streams: Streams) -> bool:
    """Whether each of the case's own attempts is a draw of its own, like those of the twins."""
    return not streams or all(
        _outputs(side[0]).draws.unseeded or len({_outputs(record).draws.seeds for record in side}) > 1
        for side in (own.old, own.new)
    )


def _with_twins(own: _Sides, twins: Sequence[Records], streams: Streams) -> _Sides | None:
    """Return attempts that show how far chance moves each value, or None if there are none."""
    before, after = ({record.repeat: record for record in counted(side)} for side in twins)
    rounds, pools = sorted(before.keys() & after.keys()), _pools(own, streams)
    if not (rounds or pools):
        return None
    kept = min(len(own.old), len(own.new)) if pools else 1
    old, new = [*own.old[:kept], *map(before.get, rounds)], [*own.new[:kept], *map(after.get, rounds)]
    drifts = bool(streams) and _outputs(own.old[0]).trained
    return _Sides(list(filter(None, old)), list(filter(None, new)), own.criteria, own.key, drifts, own.timed)


def _confirm(
    suspects: dict[str, Difference], wider: _Sides | None, alpha: float, pairing: Pairing, strict: bool
) -> tuple[dict[str, Difference], dict[str, Difference]]:
    """Return the differences that chance cannot explain, and those that it still might."""
    if wider is None or len(wider.old) < MIN_ATTEMPTS:
        return {}, suspects
    confirmed: dict[str, Difference] = {}
    unsure: dict[str, Difference] = {}
    for key, suspect in suspects.items():
        if key not in wider.grids:
            unsure |= {} if suspect.change.one_sided else {key: suspect}
        elif found := differ(wider.grids[key], pairing=pairing, strict=strict):
            sure = len(wider.old) >= SURE and found.chance < alpha
            # With the same draws, the sides' own values say more than the means over other seeds.
            own = pairing is Pairing.DRAWS and suspect.change.exact
            (confirmed if sure else unsure)[key] = suspect if own else found
    return confirmed, unsure


def _prominence(change: ChangedResult) -> tuple[int, ...]:
    """What a script prints or returns says more to its reader than a curve does."""
    return (
        change.aspect is Aspect.COUNT,
        change.unit == "step",
        change.unit == "epoch",
        not change.printed,
    )
