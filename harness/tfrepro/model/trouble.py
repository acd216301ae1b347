"""A trouble is what is wrong with a case, and the one thing that every investigation follows.

These are the stored types. The rules for each kind belong to its owner, in the package `trouble`.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import ClassVar

import msgspec

from tfrepro.model.changes import ChangedSetting, KnownChange
from tfrepro.model.figures import figure, times
from tfrepro.model.outputs import FILE_LIST
from tfrepro.model.phrases import shortened
from tfrepro.model.words import Kind, Outcome

THRESHOLD = 0.10  # the rise in time or memory that counts
MIN_ATTEMPTS = 3  # the fewest attempts, on each side, that an answer rests on
MAX_ROUNDS = 30  # of a comparison; enough for the whole suite to pass at 5% noise
RISK = 0.05  # of taking a case that has a failure for one that is clear of it
MAX_CLEAN_ATTEMPTS = 100  # that are spent on ruling a failure out


class BaseTrouble(msgspec.Struct, frozen=True, tag_field="kind"):
    """What an investigation may know of a trouble without asking for its kind. `str()` words it."""

    needs_old_side: ClassVar[bool] = False  # it is a difference from another side

    @property
    def old_label(self) -> str:
        """The label of the side that it is held against, if it needs one."""
        return ""

    @property
    def known_changes(self) -> tuple[KnownChange, ...]:
        """Those of Keras 3 that account for it."""
        return ()

    @property
    def is_about_time(self) -> bool:
        return False

    @property
    def is_about_memory(self) -> bool:
        return False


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
        subject = " in ".join(part for part in (self.name, self.op) if part)
        detail = ": ".join(part for part in (subject, self.message) if part)
        return f"{self.what} ({shortened(detail, 200)})" if detail else self.what


class Failure(BaseTrouble, frozen=True, tag="failure"):
    """A bad ending or a defect, and how often it showed in the attempts that could have shown it."""

    signature: Signature
    shown: int
    attempts: int

    @property
    def is_about_memory(self) -> bool:
        return self.signature.what in (Outcome.OOM, Kind.MEMORY_GROWTH)

    @property
    def steady(self) -> bool:
        """Whether every attempt showed it. Otherwise it is intermittent."""
        return self.shown == self.attempts

    def chance_of(self, clean: int) -> float:
        """Return the chance of so many clean attempts by Laplace's rule, which allows for an unsure rate."""
        chance = 1.0
        for number in range(1, clean + 1):
            chance *= (self.attempts - self.shown + number) / (self.attempts + number + 1)
        return chance

    def needed(self, risk: float, least: int = 1) -> int:
        """Return how many clean attempts in a row a case with the failure gives with at most this chance."""
        for clean in range(least, MAX_CLEAN_ATTEMPTS):
            if self.chance_of(clean) <= risk:
                return clean
        return MAX_CLEAN_ATTEMPTS

    def __str__(self) -> str:
        return str(self.signature)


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
    GROWTH = "growth_at_cut_mib"  # over the steps before a cut, at the rate that it still has there

    @property
    def words(self) -> str:
        return {
            Measure.STEP: "step time",
            Measure.SCRIPT: "time after import",
            Measure.FIRST_STEP: "first step",
            Measure.HOST_MEMORY: "host memory",
            Measure.DEVICE_MEMORY: "device memory",
            Measure.GROWTH: "memory growth",
        }[self]

    @property
    def is_memory(self) -> bool:
        return self in (Measure.HOST_MEMORY, Measure.DEVICE_MEMORY, Measure.GROWTH)

    @property
    def unit(self) -> str:
        return "MiB" if self.is_memory else "s"


@dataclass(frozen=True)
class Ratio:
    """New over old, from one sample for each process."""

    measure: Measure
    shift: Shift
    old: float  # geometric means
    new: float
    low: float | None  # the 95% interval, widened after the first look; None with too few samples
    high: float | None
    samples: tuple[int, int]

    @property
    def estimate(self) -> float:
        return self.new / self.old

    @property
    def amounts(self) -> str:
        """Both figures, as in "56.6 to 762 ms"."""
        if not self.measure.is_memory and max(self.old, self.new) < 1:
            return f"{figure(self.old * 1000)} to {figure(self.new * 1000)} ms"
        return f"{figure(self.old)} to {figure(self.new)} {self.measure.unit}"

    def __str__(self) -> str:
        if self.low is None or self.high is None:
            return f"{times(self.estimate)}x"
        return f"{times(self.estimate)}x ({times(self.low)} to {times(self.high)})"


class Cost(BaseTrouble, frozen=True, tag="cost"):
    """More time or memory than another side needs."""

    needs_old_side: ClassVar[bool] = True

    ratio: Ratio
    threshold: float
    reference: str  # the label of the side that it is held against

    @property
    def old_label(self) -> str:
        return self.reference

    @property
    def is_about_time(self) -> bool:
        return not self.measure.is_memory

    @property
    def is_about_memory(self) -> bool:
        return self.measure.is_memory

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
    TEXT = "text"  # the words of a line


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
        if any(math.isnan(value) for value in values):
            return cls(math.nan, math.nan)
        return cls(min(values), max(values))

    @property
    def middle(self) -> float:
        return self.low if self.low == self.high else self.low / 2 + self.high / 2


class ChangedResult(BaseTrouble, frozen=True, tag="result"):
    """Something that the workload computes, and that differs from another side's."""

    needs_old_side: ClassVar[bool] = True

    key: str  # of the output
    name: str
    where: str
    unit: str  # what its rows count; empty if it has only one
    aspect: Aspect
    part: Part = Part()
    old: tuple[Extent, ...] = ()  # one for each of the part's columns
    new: tuple[Extent, ...] = ()
    forms: tuple[str, str] = ("", "")  # the old and the new shape, dtype, count or line
    parts_at: int = 0  # the first row that was seen to differ
    at_first: tuple[tuple[Extent, ...], tuple[Extent, ...]] = ((), ())  # the old and the new values there
    exact: bool = False  # no chance is in it, so one attempt tells whether a side has it
    reference: str = ""  # the label of the side that it is held against
    tolerance: float = 0.0
    controlled: bool = False  # it takes the same random numbers on both sides to see it
    layers: tuple[str, ...] = ()  # those that compute something else from the same input and weights
    undone: tuple[str, ...] = ()  # the accepted known changes, which were undone when it was seen
    known: tuple[KnownChange, ...] = ()  # those that account for it: with them undone, it is equal
    settings: tuple[ChangedSetting, ...] = ()  # that differ, if no known change accounts for it

    @property
    def old_label(self) -> str:
        return self.reference

    @property
    def known_changes(self) -> tuple[KnownChange, ...]:
        return self.known

    @property
    def printed(self) -> bool:
        return self.key.startswith("line ")

    @property
    def written(self) -> bool:
        return self.key.startswith("file")

    @property
    def of_weights(self) -> bool:
        return self.key.startswith("weights ")

    @property
    def is_read_by_control(self) -> bool:
        """Whether the script itself neither prints, returns nor writes it."""
        return self.of_weights or self.key.startswith("augmentation ")

    @property
    def weight(self) -> str:
        """The name of the weight that it is about."""
        return re.sub(r"^the .*? (of|to) | (in step|over steps) [\d to]+$", "", self.name)

    @property
    def family(self) -> str:
        """Its key without what a cut-down script changes: a weight's rank, and the steps of its update."""
        return re.sub(r" #\d+ (\w+).*", r" \1", self.key) if self.of_weights else self.key

    @property
    def one_sided(self) -> bool:
        """Whether only one side has the output at all."""
        if self.aspect is Aspect.TEXT:
            return "" in self.forms
        return self.aspect is Aspect.COUNT and "0" in self.forms

    @property
    def is_new(self) -> bool:
        return self.one_sided and self.forms[0] in ("", "0")

    @property
    def origin(self) -> str:
        """Where it came from, in words."""
        if self.printed:
            return f'the line "{self.name}" on {self.where}'
        if self.where == FILE_LIST:
            return f"the file {self.name}"
        if self.written and " line " in self.key:
            return f'the line "{self.name}" in {self.where}'
        if self.written:
            return f"{self.name} in {self.where}"
        return f"{self.name} at {self.where}" if self.where else self.name

    @property
    def amounts(self) -> str:
        """The old and the new values, and where a course of them parts."""
        if self.aspect is Aspect.VALUES and self.unit:
            return f"{self.brief_amounts}; {self._parting()}"
        return self.brief_amounts

    @property
    def brief_amounts(self) -> str:
        """The old and the new values, as in "7, 20 to -7, -20"."""
        if self.one_sided:
            return "nothing to a value" if self.is_new else "a value to nothing"
        if self.aspect is Aspect.TEXT:
            return f'"{self.forms[0]}" to "{self.forms[1]}"'
        if self.aspect is not Aspect.VALUES:
            what = f"number of {self.unit}s" if self.aspect is Aspect.COUNT else self.aspect
            return f"{what} {self.forms[0]} to {self.forms[1]}"
        values = f"{self.part.summary} {from_to(self.old, self.new)}".lstrip()
        if not self.unit:
            return values
        if self.part.first == self.part.last:
            return f"{values} at {self._row_name()} {self.part.last}"
        return f"{values} over {self._row_name()}s {self.part.first} to {self.part.last}"

    def _row_name(self) -> str:
        return "occurrence" if self.unit == "line" else self.unit

    def _parting(self) -> str:
        row = f"{self._row_name()} {self.parts_at}"
        old_there, new_there = self.at_first
        if old_there:
            return f"they part at {row}, with {from_to(old_there, new_there)}"
        return f"they part at {row}" if self.exact else f"they part by {row}"

    def __str__(self) -> str:
        if self.is_new:
            return f"{self.origin} is new"
        if self.one_sided:
            return f"{self.origin} is gone"
        if self.aspect is Aspect.TEXT:
            return f'{self.origin} is now "{self.forms[1]}"'
        return f"{self.origin}: {self.amounts}"


Trouble = Failure | Cost | ChangedResult


def from_to(old: Sequence[Extent], new: Sequence[Extent]) -> str:
    """Word two lists of values with four digits, or as many as it takes to tell them apart."""
    for digits in range(4, 17):
        if _values(old, digits) != _values(new, digits):
            return f"{_values(old, digits)} to {_values(new, digits)}"
    return f"{_values(old, 4)} to {_values(new, 4)}"


def _values(extents: Sequence[Extent], digits: int) -> str:
    words = []
    for extent in extents:
        low = _number(extent.low, digits)
        high = _number(extent.high, digits)
        words.append(low if low == high else f"{_number(extent.middle, digits)} ({low} to {high})")
    return ", ".join(words)


def _number(value: float, digits: int) -> str:
    if math.isnan(value):
        return "NaN"
    if digits == 4 and 1000 <= abs(value) < 1e9:
        return f"{value:.0f}"
    return f"{value + 0:.{digits}g}"  # adding zero drops the sign of -0.0
