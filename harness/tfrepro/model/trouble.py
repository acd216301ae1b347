"""A trouble is what is wrong with a case, and the one thing that every investigation follows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import msgspec

from tfrepro.model.run import Record

THRESHOLD = 0.10  # the rise in time or memory that counts
MIN_ATTEMPTS = 3  # the fewest attempts, on each side, that an answer rests on
MAX_ROUNDS = 30  # the most rounds of a comparison; enough for the whole suite to pass at 5% noise
RISK = 0.05  # of taking a case that has a failure for one that is clear of it
MOST_CLEAN = 100  # the most clean attempts that are spent on ruling a failure out


class Shift(StrEnum):
    """What became of a figure. For memory, slower means more."""

    SLOWER = "slower"
    FASTER = "faster"
    SAME = "same"  # shown to be no worse than the threshold allows
    UNDECIDED = "undecided"
    NOT_JUDGED = "not_judged"  # only reported


class Measure(StrEnum):
    STEP = "step_s"
    SCRIPT = "script_s"  # wall time after the import
    FIRST_STEP = "first_step_s"
    HOST_MEMORY = "peak_private_mib"
    DEVICE_MEMORY = "peak_device_mib"

    @property
    def words(self) -> str:
        return {
            Measure.STEP: "step time",
            Measure.SCRIPT: "time after import",
            Measure.FIRST_STEP: "first step",
            Measure.HOST_MEMORY: "host memory",
            Measure.DEVICE_MEMORY: "device memory",
        }[self]

    @property
    def unit(self) -> str:
        return "MiB" if self.endswith("_mib") else "s"


@dataclass(frozen=True)
class Ratio:
    """New over old, from one sample for each process."""

    measure: Measure
    shift: Shift
    old: float  # geometric means
    new: float
    low: float | None  # the 95% interval, widened for early stopping; None with too few samples
    high: float | None
    samples: tuple[int, int]

    @property
    def estimate(self) -> float:
        return self.new / self.old

    @property
    def amounts(self) -> str:
        """Both figures, as in "56.6 to 762 ms"."""
        small = self.measure.unit == "s" and max(self.old, self.new) < 1
        scale, unit = (1000, "ms") if small else (1, self.measure.unit)
        return f"{figure(self.old * scale)} to {figure(self.new * scale)} {unit}"

    def __str__(self) -> str:
        if self.low is None or self.high is None:
            return f"{times(self.estimate)}x"
        return f"{times(self.estimate)}x ({times(self.low)} to {times(self.high)})"


@dataclass(frozen=True)
class Signature:
    """The root cause of a failure, without what varies between attempts: sizes, paths and addresses."""

    what: str  # an outcome, or the kind of a finding
    name: str = ""  # the innermost exception, the signal, who ran out of memory, the phase or the pass
    message: str = ""  # of that exception, or the fatal line of a crash
    op: str = ""  # empty if unknown
    context: str = ""  # whatever else tells it from its like; empty if unknown
    reported: bool = False  # it is the symptom that its repro declares

    def __str__(self) -> str:
        detail = ": ".join(filter(None, [" in ".join(filter(None, [self.name, self.op])), self.message]))
        return f"{self.what} ({shortened(detail, 200)})" if detail else self.what


class Failure(msgspec.Struct, frozen=True, tag_field="kind", tag="failure"):
    """A bad ending or a defect, and how often it showed in the attempts that could have shown it."""

    signature: Signature
    shown: int
    attempts: int

    @property
    def steady(self) -> bool:
        return self.shown == self.attempts

    def chance_of(self, clean: int) -> float:
        """The chance of so many clean attempts by Laplace's rule, which allows for an uncertain rate."""
        return math.prod(
            (self.attempts - self.shown + n) / (self.attempts + n + 1) for n in range(1, clean + 1)
        )

    def needed(self, risk: float, least: int = 1) -> int:
        """The clean attempts in a row that a case with the failure gives with no more than this chance."""
        return next((n for n in range(least, MOST_CLEAN) if self.chance_of(n) <= risk), MOST_CLEAN)

    def __str__(self) -> str:
        return str(self.signature)


class Cost(msgspec.Struct, frozen=True, tag_field="kind", tag="cost"):
    """More time or memory than another side needs."""

    ratio: Ratio
    threshold: float
    reference: str  # the label of the side that it is held against

    @property
    def measure(self) -> Measure:
        return self.ratio.measure

    @property
    def midpoint(self) -> float:
        """The ratio halfway between the two sides. A trial above it has the cost."""
        return math.sqrt(self.ratio.estimate)

    def __str__(self) -> str:
        return f"{self.measure.words} {self.ratio} that of {self.reference}"


class Aspect(StrEnum):
    """What changed about a result."""

    VALUES = "values"
    SHAPE = "shape"
    DTYPE = "dtype"
    COUNT = "count"  # of its steps, calls or lines


@dataclass(frozen=True)
class Part:
    """Some of an output: the mean over a range of rows, of each of some columns or of them all."""

    first: int = 1
    last: int = 1
    columns: tuple[int, ...] = ()
    summary: str = ""  # "mean" or "magnitude", if it has no columns


@dataclass(frozen=True)
class Extent:
    """The least and the greatest of one value, over a side's attempts. A NaN in any of them is both."""

    low: float
    high: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Extent":
        return cls(math.nan, math.nan) if any(map(math.isnan, values)) else cls(min(values), max(values))

    @property
    def middle(self) -> float:
        return self.low if self.low == self.high else self.low / 2 + self.high / 2


class ChangedResult(msgspec.Struct, frozen=True, tag_field="kind", tag="result"):
    """Something that the workload computes, and that differs from another side's."""

    key: str  # of the output
    name: str
    where: str
    unit: str  # what its rows count; empty if it has only one
    aspect: Aspect
    part: Part = Part()
    old: tuple[Extent, ...] = ()  # one for each of the part's columns
    new: tuple[Extent, ...] = ()
    forms: tuple[str, str] = ("", "")  # the old and the new shape, dtype or count
    parts_at: int = 0  # the first row that was seen to differ
    at_first: tuple[tuple[Extent, ...], tuple[Extent, ...]] = ((), ())  # the old and the new values there
    exact: bool = False  # no chance is in it, so one attempt tells whether a side has it
    reference: str = ""  # the label of the side that it is held against
    tolerance: float = 0.0

    @property
    def printed(self) -> bool:
        return self.key.startswith("line ")

    @property
    def one_sided(self) -> bool:
        return self.aspect is Aspect.COUNT and "0" in self.forms

    @property
    def origin(self) -> str:
        """Where it came from, in words."""
        if self.printed:
            return f'the line "{self.name}" on {self.where}'
        return f"{self.name} at {self.where}" if self.where else self.name

    @property
    def amounts(self) -> str:
        """The old and the new values, as in "7, 20 to -7, -20"."""
        if self.one_sided:
            return "nothing to NaN" if self.forms[0] == "0" else "a value to nothing"
        if self.aspect is not Aspect.VALUES:
            what = f"number of {self.unit}s" if self.aspect is Aspect.COUNT else self.aspect
            return f"{what} {self.forms[0]} to {self.forms[1]}"
        part, values = self.part, from_to(self.old, self.new)
        values = f"{part.summary} {values}".lstrip()
        if not self.unit:
            return values
        unit = "occurrence" if self.unit == "line" else self.unit
        rows = (
            f"at {unit} {part.last}"
            if part.first == part.last
            else f"over {unit}s {part.first} to {part.last}"
        )
        there = f", with {from_to(*self.at_first)}" if self.at_first[0] else ""
        when = "at" if there or self.exact else "by"
        return f"{values} {rows}; they part {when} {unit} {self.parts_at}{there}"

    def __str__(self) -> str:
        if self.one_sided:
            return f"{self.origin} {'is new, and has a NaN' if self.forms[0] == '0' else 'is gone'}"
        return f"{self.origin}: {self.amounts}"


Trouble = Failure | Cost | ChangedResult


class Status(StrEnum):
    """Whether attempts show a trouble."""

    SHOWS = "shows"
    CLEAR = "clear"
    OTHER = "other failure"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Trial:
    """The attempts of one case, read for one trouble."""

    status: Status
    records: tuple[Record, ...] = ()
    shown: int = 0  # how many had a failure
    ratio: Ratio | None = None  # to the reference, for a cost
    instead: Record | Signature | ChangedResult | None = None  # what keeps it from being clear
    values: str = ""  # of a result, against those of the reference

    def __str__(self) -> str:
        attempts, other = len(self.records), self.instead
        if isinstance(other, Signature | ChangedResult):
            return str(other)
        if other:
            where = "" if other in self.records else f" in {other.case.environment.label}"
            if not other.ok:
                return f"{other.result.outcome}{where}: {other.result.summary}"
            return (
                "it could not be measured"
                if self.status is Status.UNKNOWN
                else "its kind, with another cause"
            )
        if self.ratio or self.values:
            return f"{self.ratio or self.values} in {attempts} attempt{'s' * (attempts > 1)}"
        too_few = ", too few at its rate" * (self.status is Status.UNKNOWN)
        return f"in {self.shown} of {attempts}{too_few}" if attempts else "the reference"


def from_to(old: Sequence[Extent], new: Sequence[Extent]) -> str:
    """Word two lists of values with four digits, or as many as it takes to tell them apart."""

    def listed(spans: Sequence[Extent], digits: int) -> str:
        def number(value: float) -> str:
            whole = 1000 <= abs(value) < 1e9 and digits == 4
            return f"{value + 0:.{'0f' if whole else f'{digits}g'}}".replace("nan", "NaN")

        ends = ((number(span.low), number(span.high), number(span.middle)) for span in spans)
        return ", ".join(low if low == high else f"{middle} ({low} to {high})" for low, high, middle in ends)

    digits = next((n for n in range(4, 17) if listed(old, n) != listed(new, n)), 4)
    return f"{listed(old, digits)} to {listed(new, digits)}"


def times(ratio: float) -> str:
    return f"{ratio:.2f}" if ratio < 9.995 else f"{ratio:.1f}" if ratio < 99.95 else f"{ratio:.0f}"


def figure(value: float | None) -> str:
    """Three significant digits, and no exponent."""
    if value is None:
        return ""
    if abs(value) >= 99.95 or value == 0:
        return f"{value:,.0f}"
    return f"{value:.{max(0, 2 - int(f'{value:.2e}'.partition('e')[2]))}f}"


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."
