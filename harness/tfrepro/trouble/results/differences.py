"""Does one output differ between two sides, by more than rounding and more than it varies on each?"""

import math
import statistics
import warnings
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from msgspec.structs import replace

from tfrepro.model import Aspect, ChangedResult, Extent, Output, Part

Side = Sequence[Output]  # one output, from each attempt of a side
Cell = tuple[int, int]  # a row's number, and a column
Table = dict[Cell, float]

NARROW = 8  # up to this many columns are each a quantity of their own
PROBES = 8  # columns of a wider row that are followed by themselves
SHOWN = 4
SPREADS = 4.0  # a value that varies must move by this many standard deviations


class Pairing(Enum):
    """What the two attempts of a round have in common."""

    NONE = auto()
    SEEDS = auto()
    DRAWS = auto()  # the same random numbers too, so that chance favours neither side


@dataclass(frozen=True)
class Rounding:
    relative: float
    absolute: float = 0.0
    tolerance: float = 0.0  # the user's, relative to the old value

    def allows(self, a: float, b: float, scale: float = 0.0, digit: float = 0.0) -> bool:
        """`scale` is the size of the array's other elements, and `digit` the worth of a printed last one."""
        if not (math.isfinite(a) and math.isfinite(b)):
            return repr(a) == repr(b)
        error = self.relative * max(abs(a), abs(b), scale) + self.absolute
        error += digit * 1.001 if digit <= 100 * error else 0.0  # so small an error may flip that digit
        return abs(a - b) <= max(error, self.tolerance * max(abs(a), scale))


@dataclass(frozen=True)
class Difference:
    """A change that the attempts suggest."""

    change: ChangedResult
    chance: float = 0.0  # of one so clear, if the sides were alike; 0 where neither side varies


class Grid:
    """The cells of one output that every attempt of both sides has."""

    def __init__(self, old: Side, new: Side, rounding: Rounding, timed: Collection[int] = ()) -> None:
        """`timed` are the columns that hold timings, which are left out."""
        self.old, self.new, self.rounding = old, new, rounding
        both = [*old, *new]
        self.width = old[0].width if len({output.width for output in both}) == 1 else 0
        self.rows = sorted(set(old[0].rows).intersection(*(output.rows for output in both)))
        self.before, self.after = ([_table(output) for output in side] for side in (old, new))
        digits = zip(*(output.resolution for output in both), strict=False)
        self._digits = [min(filter(None, column), default=0.0) for column in digits]
        # An element near zero carries the rounding error of its neighbours' size.
        is_array = not old[0].printed or self.width > NARROW
        finite = [abs(v) for v in old[0].values if math.isfinite(v)] if is_array and self.width > 1 else []
        self._scale = statistics.median(finite) if finite else 0.0
        groups = [range(self.width)] if self.width > NARROW else [[c] for c in range(self.width)]
        self.groups = [group for group in groups if group[0] not in timed]
        self.columns = [column for group in self.groups for column in group]
        self.steady: list[int] = []  # the columns that repeat on both sides
        self.varying: list[Sequence[int]] = []
        self.old_varies = False
        for group in self.groups:
            old_varies, new_varies = (
                any(self.unlike(side[0], table, group) for table in side[1:])
                for side in (self.before, self.after)
            )
            self.old_varies |= old_varies
            if old_varies or new_varies:
                self.varying.append(group)
            else:
                self.steady += group

    @property
    def size(self) -> int:
        return len(self.rows) * len(self.columns)

    def close(self, a: float, b: float, column: int) -> bool:
        digit = self._digits[column] if self._digits else 0.0
        return self.rounding.allows(a, b, self._scale, digit)

    def unlike(self, a: Table, b: Table, columns: Sequence[int]) -> list[Cell]:
        cells = ((row, column) for row in self.rows for column in columns)
        return [cell for cell in cells if a[cell] != b[cell] and not self.close(a[cell], b[cell], cell[1])]

    def parts(self) -> Iterator[Part]:
        """Yield the few figures that stand for the columns that vary."""
        rows, quarter = self.rows, len(self.rows) / 4
        spans = [(row, row) for row in (rows if len(rows) <= 3 else rows[:1])]
        if len(rows) > 3:
            spans += [(rows[int(n * quarter)], rows[int((n + 1) * quarter) - 1]) for n in range(4)]
            spans.append((rows[-1], rows[-1]))
        for group in self.varying if rows else ():
            for first, last in dict.fromkeys(spans if len(group) == 1 else [(rows[0], rows[-1])]):
                probes = group[:: max(1, len(group) // PROBES) | 1][:PROBES]
                yield from (Part(first, last, (column,)) for column in probes)
                if len(group) > 1:
                    yield from (Part(first, last, (), summary) for summary in ("mean", "magnitude"))


def differ(grid: Grid, *, pairing: Pairing = Pairing.NONE, strict: bool = False) -> Difference | None:
    """Return the clearest way in which the new side's output may differ, or None if none does.

    `strict` says that nothing is left to chance, so a new side that only sometimes differs is wrong too.
    """
    if found := _in_form(grid, Aspect.DTYPE, Aspect.SHAPE) or _in_finiteness(grid):
        return found
    if cells := grid.unlike(grid.before[0], grid.after[0], grid.steady):
        return Difference(_at(grid, cells))
    if strict and not grid.old_varies:
        strayed = [c for table in grid.after if (c := grid.unlike(grid.before[0], table, grid.columns))]
        if strayed:
            return Difference(_at(grid, strayed[0]), float(len(strayed) < 3))
    shifts = [found for part in grid.parts() if (found := _shift(grid, part, pairing))]
    if not shifts:
        return _in_form(grid, Aspect.COUNT)
    # The latest is the one that a reader knows: a run's final accuracy, say.
    latest = max(shifts, key=lambda found: (found.change.part.last, found.change.part.first))
    first = min(found.change.part.first for found in shifts)
    return Difference(replace(latest.change, parts_at=first), min(found.chance for found in shifts))


def read(output: Output, part: Part) -> tuple[float, ...]:
    """Return the mean over the part's rows, for each of its columns, or its summary of them all."""
    width = output.width
    rows = [
        output.values[index * width : (index + 1) * width]
        for index, row in enumerate(output.rows)
        if part.first <= row <= part.last
    ]
    if not rows or any(column >= width for column in part.columns):
        return ()
    if part.summary:
        cells = [abs(v) if part.summary == "magnitude" else v for row in rows for v in row]
        return (_mean([v for v in cells if math.isfinite(v)] or [0.0]),)
    return tuple(_mean([row[column] for row in rows]) for column in part.columns)


def _mean(values: Sequence[float]) -> float:
    return sum(value / len(values) for value in values) if len(set(values)) > 1 else values[0]


def _table(output: Output) -> Table:
    width = output.width
    return {(output.rows[at // width], at % width): value for at, value in enumerate(output.values)}


def form(output: Output, aspect: Aspect) -> str:
    if aspect is Aspect.COUNT:
        return str(output.rows[-1]) if output.rows else "0"
    return output.dtype if aspect is Aspect.DTYPE else str(output.shape)


def _in_form(grid: Grid, *aspects: Aspect) -> Difference | None:
    for aspect in aspects:
        before, after = ({form(output, aspect) for output in side} for side in (grid.old, grid.new))
        if len(before) == len(after) == 1 and before != after and "" not in before | after:
            return Difference(_blank(grid, aspect, forms=(before.pop(), after.pop()), exact=True))
    return None


def _in_finiteness(grid: Grid) -> Difference | None:
    """A NaN or an infinity has no mean, so count the attempts that have one."""
    before, after = (
        [cells for table in side if (cells := [c for c, v in table.items() if not math.isfinite(v)])]
        for side in (grid.before, grid.after)
    )
    cured = len(before) == len(grid.before) and not after
    if not (cured or (after and not before)):
        return None
    cells = [c for c in (before or after)[0] if c[0] in grid.rows and c[1] < grid.width]
    always = cured or len(after) == len(grid.after)
    chance = (
        0.0
        if always
        else math.comb(len(grid.after), len(after))
        / math.comb(len(grid.before) + len(grid.after), len(after))
    )
    return Difference(_at(grid, cells), chance) if cells else None


def _at(grid: Grid, cells: Sequence[Cell]) -> ChangedResult:
    """Describe cells that differ, by their last row and their first."""
    first, last = (
        Part(row, row, tuple(column for at, column in cells if at == row)[:SHOWN])
        for row in (cells[0][0], cells[-1][0])
    )
    change = _with_values(_blank(grid, Aspect.VALUES, exact=True, parts_at=first.first), grid, last)
    if first.first == last.first:
        return change
    return replace(change, at_first=(extents(grid.old, first), extents(grid.new, first)))


def _with_values(change: ChangedResult, grid: Grid, part: Part) -> ChangedResult:
    return replace(change, part=part, old=extents(grid.old, part), new=extents(grid.new, part))


def extents(side: Side, part: Part) -> tuple[Extent, ...]:
    return tuple(map(Extent.of, zip(*(read(output, part) for output in side), strict=False)))


def _blank(
    grid: Grid, aspect: Aspect, *, forms: tuple[str, str] = ("", ""), exact: bool = False, parts_at: int = 0
) -> ChangedResult:
    output, rows = grid.old[0], max(max(each.rows, default=0) for each in (*grid.old, *grid.new))
    unit = output.unit if rows > 1 else ""
    return ChangedResult(
        output.key, output.name, grid.new[0].where, unit, aspect, forms=forms, exact=exact, parts_at=parts_at
    )


def _shift(grid: Grid, part: Part, pairing: Pairing) -> Difference | None:
    """Test one figure that varies. Losses vary by ratio, so positive figures are also tried as logarithms."""
    a, b = ([read(output, part)[0] for output in side] for side in (grid.old, grid.new))
    if min(len(a), len(b)) < 2 or not all(abs(v) < 1e150 for v in (*a, *b)):
        return None
    column = part.columns[0] if part.columns else 0
    if grid.close(_mean(a), _mean(b), column):
        return None
    views = [(a, b), *([([math.log(v) for v in a], [math.log(v) for v in b])] if min(*a, *b) > 0 else [])]
    chances = [chance for x, y in views for chance in _chances(x, y, pairing is not Pairing.NONE)]
    if pairing is not Pairing.NONE and len(a) == len(b):
        chances += _factor_chances(a, b)
    if pairing is Pairing.DRAWS and len(a) == len(b):  # a sign test, for an effect whose size varies by seed
        for pairs in (zip(a, b, strict=True), zip(map(abs, a), map(abs, b), strict=True)):
            signs = {0 if grid.close(x, y, column) else math.copysign(1, y - x) for x, y in pairs}
            if signs in ({1}, {-1}):
                chances.append(2.0 ** (1 - len(a)))
    # One side may be so much wilder that it swamps the pooled spread.
    gap, calm = max(min(b) - max(a), min(a) - max(b)), min((a, b), key=statistics.stdev)
    if gap > 3 * SPREADS * max(statistics.stdev(calm), abs(_mean(calm)) / 100) and len(set(calm)) > 1:
        chances.append(2 / math.comb(len(a) + len(b), len(a)))
    return (
        Difference(_with_values(_blank(grid, Aspect.VALUES), grid, part), min(chances)) if chances else None
    )


def _factor_chances(a: Sequence[float], b: Sequence[float]) -> list[float]:
    """Test whether one factor leads from old to new with every seed, for figures that have no logarithm."""
    sizes = {abs(x) for x in a if abs(x) > 1e-100}
    if min(*a, *b) > 0 or len(sizes) < len(a):  # a few values that recur can keep one factor by luck
        return []
    factors = [y / x for x, y in zip(a, b, strict=True)]
    steady = max(map(abs, factors)) < 1e150 and abs(_mean(factors) - 1) > SPREADS * statistics.stdev(factors)
    return list(_chances([1.0] * len(a), factors, paired=False)) if steady else []


def _chances(a: Sequence[float], b: Sequence[float], paired: bool) -> Iterator[float]:
    """Yield the p-value of each test by which the means are more than SPREADS apart."""
    moved = abs(_mean(b) - _mean(a))
    tests = {"ttest_ind": math.sqrt((statistics.variance(a) + statistics.variance(b)) / 2)}
    if paired and len(a) == len(b):
        tests["ttest_rel"] = statistics.stdev([y - x for x, y in zip(a, b, strict=True)])
    for name, spread in tests.items():
        if moved > SPREADS * spread:
            from scipy import stats  # slow to load

            with warnings.catch_warnings():
                warnings.simplefilter("ignore", RuntimeWarning)  # one side may be constant
                options = {"equal_var": False} if name == "ttest_ind" else {}
                chance = float(getattr(stats, name)(a, b, **options).pvalue)
            # Whole numbers can agree by luck, however small their spread then looks.
            yield chance if spread else 2 * 4.0 ** -len(a)
