"""Which differences between two sides' results are changes, and which may be chance.

It only judges the attempts that it is given. docs/compared-results.md has the rules.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from tfrepro.model import (
    MIN_ATTEMPTS,
    OTHER_SEEDS,
    OTHER_SEEDS_AND_DATA,
    SAME_SEEDS,
    Aspect,
    Backend,
    ChangedResult,
    Criteria,
    FastClock,
    Output,
    Record,
    Reseed,
)
from tfrepro.trouble.attempts import CaseAttempts, Records
from tfrepro.trouble.results import matching
from tfrepro.trouble.results.differences import Difference, Grid, Pairing, Rounding, differ
from tfrepro.trouble.results.reading import counted, output_of, outputs_of

Differences = dict[str, Difference]  # by the output's key

ROUNDING = {"float64": 1e-7, "float32": 1e-4, "tf32": 1e-2, "float16": 1e-2, "bfloat16": 5e-2}
DRIFT = 1e-2  # the relative size to which training may swell a rounding error
EARLY_STEPS = 3  # steps before rounding errors can grow
FALSE_ALARMS = 0.01  # over every figure that varies, and every look
LOOKS = (3, 5, 8, 12, 20)  # draws of chance on each side
MIN_TO_RULE_OUT_LUCK = 5  # attempts a side, once anything varies
FAST_CLOCK_FACTOR = 10  # the least by which a fast clock moves a timing


@dataclass(frozen=True)
class Judged:
    """The outputs of two sides, held against each other."""

    changed: tuple[ChangedResult, ...]
    unsure: tuple[ChangedResult, ...]  # they differ, but perhaps by chance
    compared: tuple[Output, ...]
    values: int
    varying: int  # of those, the ones that are held to chance rather than to rounding
    excused: int  # outputs that differ by no more than chance moves them
    ignored: tuple[Output, ...]
    clocks: tuple[Output, ...]
    matched: matching.Matched
    unused: tuple[str, ...]  # the patterns to ignore that matched nothing
    reseed: Reseed  # the experiment that shows how far chance moves these results
    own_draws: int  # how many of the ordinary attempts count beside that experiment's
    may_be_timings: bool  # some printed numbers differ, and no attempt with a fast clock has been read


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
        old = [outputs_of(record) for record in self.old]
        new = [outputs_of(record) for record in self.new]
        self.matched = matching.match(old, new, self.key)
        for key, (before, after) in self.matched.pairs.items():
            self.grids[key] = Grid(before, after, self._rounding(before[0]), self.timed.get(key, ()))

    def _rounding(self, output: Output) -> Rounding:
        if not output.printed and re.match("u?int|bool|string", output.dtype):
            return Rounding(0.0, 0.0, self.criteria.tolerance)
        both = [*self.old, *self.new]
        types = output.dtype.split()
        for record in both:
            types += outputs_of(record).dtypes
        if output.dtype != "float64":
            types.append("float32")
        if "float32" in types and any(record.case.device.backend is not Backend.CPU for record in both):
            types.append("tf32")
        error = max(ROUNDING.get(name, 0.0) for name in types)
        relative = max(error, DRIFT) if self.drifts else error
        absolute = error / 10 if output.printed else error / 100
        return Rounding(relative, absolute, self.criteria.tolerance)


def compare(old: CaseAttempts, new: CaseAttempts, criteria: Criteria, key: str = "") -> Judged:
    """Judge the results of two sides, or only the output with this key. Each side needs a counted attempt."""
    own = _Sides(counted(old.repeats), counted(new.repeats), criteria, key)
    has_fast_clock = bool(old.of(FastClock()) and new.of(FastClock()))
    if has_fast_clock:
        timed = _timings(own, old.of(FastClock())[0], new.of(FastClock())[0])
        own = _Sides(own.old, own.new, criteria, key, timed=timed)
    grids, ignored = _split_by_patterns(own)

    same_draws = _same_draws(own)
    pinned = same_draws and _training_allows(own)
    # Where models are seen, they tell whether chance is in it. A printed number may vary for other reasons.
    telling = [grid for grid in grids.values() if not grid.old[0].printed] or list(grids.values())
    strict = pinned and not any(grid.old_varies for grid in telling)
    enough = min(len(own.old), len(own.new)) >= MIN_ATTEMPTS
    repeatable = pinned and enough and not any(grid.varying for grid in telling)
    changed, suspects = _first_reading(grids, strict, repeatable)

    reseed = SAME_SEEDS if pinned else _reseed_for(own)
    unsure: Differences = {}
    if suspects:
        figures = sum(len(list(grid.parts())) for grid in grids.values())
        alpha = FALSE_ALARMS / len(LOOKS) / max(1, figures)
        wider = _with_reseeded(own, old.of(reseed), new.of(reseed), reseed)
        confirmed, unsure = _confirm(suspects, wider, alpha, _pairing(pinned, same_draws), strict)
        changed |= confirmed
    excused = suspects.keys() - changed.keys() - unsure.keys()

    return Judged(
        changed=_described(changed, own, pinned),
        unsure=_described(unsure, own, pinned),
        compared=tuple(grid.old[0] for grid in grids.values()),
        values=sum(grid.size for grid in grids.values()),
        varying=sum(_varying(grid, is_excused=name in excused) for name, grid in grids.items()),
        excused=len(excused),
        ignored=tuple(own.grids[name].old[0] for name in ignored),
        clocks=tuple(own.grids[name].old[0] for name in own.timed),
        matched=own.matched,
        unused=_unused(criteria.ignore, ignored),
        reseed=reseed,
        own_draws=_own_draws(own, reseed),
        may_be_timings=not has_fast_clock and _may_be_timings(changed | unsure, own),
    )


def _split_by_patterns(sides: _Sides) -> tuple[dict[str, Grid], dict[str, list[str]]]:
    """Return the grids to compare, and the keys of those to ignore, each with the patterns that match it."""
    grids = {}
    ignored = {}
    for key, grid in sides.grids.items():
        patterns = _patterns(grid, sides.criteria.ignore)
        if patterns:
            ignored[key] = patterns
        elif sides.key in ("", key):
            grids[key] = grid
    return grids, ignored


def _unused(patterns: Sequence[str], ignored: dict[str, list[str]]) -> tuple[str, ...]:
    used: set[str] = set()
    for matching_patterns in ignored.values():
        used.update(matching_patterns)
    return tuple(pattern for pattern in patterns if pattern not in used)


def _first_reading(grids: dict[str, Grid], strict: bool, repeatable: bool) -> tuple[Differences, Differences]:
    """Return the differences that the ordinary attempts prove, and those that they only suggest."""
    changed = {}
    suspects = {}
    for key, grid in grids.items():
        difference = differ(grid, strict=strict)
        if difference is None:
            continue
        if repeatable and not grid.varying and not _may_repeat_by_chance(difference.change):
            changed[key] = difference
        else:
            suspects[key] = difference
    return changed, suspects


def _reseed_for(sides: _Sides) -> Reseed:
    """Return whose seeds to shift. Where TensorFlow drew nothing, chance can only come from the data."""
    drew = any(outputs_of(record).draws.seeds for record in (*sides.old, *sides.new))
    return OTHER_SEEDS if drew else OTHER_SEEDS_AND_DATA


def _pairing(pinned: bool, same_draws: bool) -> Pairing:
    if pinned:
        return Pairing.NONE
    return Pairing.DRAWS if same_draws else Pairing.SEEDS


def _may_be_timings(differences: Differences, sides: _Sides) -> bool:
    for key, difference in differences.items():
        # A search that follows one output knows already that its steady numbers are no timings.
        known = sides.key and not sides.grids[key].varying
        if difference.change.printed and difference.change.aspect is Aspect.VALUES and not known:
            return True
    return False


def _varying(grid: Grid, *, is_excused: bool) -> int:
    """Count the values that are held to chance."""
    if is_excused:
        return grid.size
    return grid.size - len(grid.rows) * len(grid.steady)


def _described(differences: Differences, sides: _Sides, pinned: bool) -> tuple[ChangedResult, ...]:
    """Return the changes with what they were held against, the most telling first."""
    changes = []
    for difference in differences.values():
        change = msgspec.structs.replace(
            difference.change,
            reference=sides.old[0].case.environment.label,
            tolerance=sides.criteria.tolerance,
            exact=difference.change.exact and pinned,
        )
        changes.append(change)
    return tuple(sorted(changes, key=_prominence))


def _patterns(grid: Grid, patterns: Sequence[str]) -> list[str]:
    texts = [text for output in (grid.old[0], grid.new[0]) for text in (output.name, output.where)]
    return [pattern for pattern in patterns if any(re.search(pattern, text) for text in texts)]


def _timings(sides: _Sides, old: Record, new: Record) -> dict[str, list[int]]:
    """Return the printed columns that follow the clock, by one attempt a side in which it ran fast."""

    def follows(side: Sequence[Output], hurried: Record, columns: Sequence[int]) -> bool:
        fast = output_of(hurried, side[0].key)
        if not fast or (fast.rows, fast.width) != (side[0].rows, side[0].width):
            return False
        size, *usual = (
            sum(abs(v) for column in columns for v in output.values[column :: output.width])
            for output in (fast, *side)
        )
        return size > max(usual) * FAST_CLOCK_FACTOR or size < min(usual) / FAST_CLOCK_FACTOR

    timed: dict[str, list[int]] = {}
    for key, grid in sides.grids.items():
        for columns in grid.groups if grid.old[0].printed else ():
            if follows(grid.old, old, columns) and follows(grid.new, new, columns):
                timed.setdefault(key, []).extend(columns)
    return timed


def _same_draws(sides: _Sides) -> bool:
    """Whether every attempt is seen to have had the same random numbers from TensorFlow."""
    both = [*sides.old, *sides.new]
    first, *others = draws = [outputs_of(record).draws for record in both]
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
    outputs = outputs_of(sides.old[0])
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


def _may_repeat_by_chance(change: ChangedResult) -> bool:
    """A single small whole number, or a missing line, repeats by luck too often for three attempts."""
    values = [span.low for span in (*change.old, *change.new)]
    small = len(values) == 2 and not change.unit and all(value in range(10) for value in values)
    return small or change.one_sided


def _own_draws(own: _Sides, reseed: Reseed) -> int:
    """Return how many of the case's own attempts are each a draw of chance, like the reseeded ones."""
    return min(len(own.old), len(own.new)) if _each_is_a_draw(own, reseed) else 1


def _each_is_a_draw(own: _Sides, reseed: Reseed) -> bool:
    if reseed == SAME_SEEDS:
        return True
    for side in (own.old, own.new):
        seeds = {outputs_of(record).draws.seeds for record in side}
        if len(seeds) == 1 and not outputs_of(side[0]).draws.unseeded:
            return False
    return True


def _with_reseeded(own: _Sides, old: Records, new: Records, reseed: Reseed) -> _Sides | None:
    """Return attempts that show how far chance moves each value, or None if there are none."""
    old_by_round = {record.repeat: record for record in counted(old)}
    new_by_round = {record.repeat: record for record in counted(new)}
    rounds = sorted(old_by_round.keys() & new_by_round.keys())
    if not (rounds or _each_is_a_draw(own, reseed)):
        return None
    kept = _own_draws(own, reseed)
    all_old = [*own.old[:kept], *(old_by_round[number] for number in rounds)]
    all_new = [*own.new[:kept], *(new_by_round[number] for number in rounds)]
    drifts = reseed != SAME_SEEDS and outputs_of(own.old[0]).trained
    return _Sides(all_old, all_new, own.criteria, own.key, drifts, own.timed)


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
            sure = len(wider.old) >= MIN_TO_RULE_OUT_LUCK and found.chance < alpha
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
