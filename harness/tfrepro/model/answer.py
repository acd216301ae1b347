"""What a search concluded: as data, and as it is worded and stored."""

from dataclasses import dataclass, field

import msgspec

from tfrepro.model.blame import Blame
from tfrepro.model.comparison import PackageChange
from tfrepro.model.explanation import Explanation
from tfrepro.model.setting import Case
from tfrepro.model.switch import LeftOut, Raiser, Switch, Unmet
from tfrepro.model.trial import Status, Trial
from tfrepro.model.trouble import ChangedResult, Measure, Ratio, Signature, Trouble
from tfrepro.model.workload import Value

BUDGET_S = 900.0  # of `shrink` and `explain`
CHECK_BUDGET_S = 900.0  # for each workload
TRIAGE_BUDGET_S = 1800.0
SMALLEST = "smallest.py"


class Bisection(msgspec.Struct, frozen=True, tag_field="kind", tag="bisection"):
    """The releases between which a trouble came, or went if it is `fixing`."""

    package: str
    fixing: bool
    last: str  # the newest release before the change
    candidates: tuple[str, ...]  # the release with the change, after any that had to be skipped
    also_changed: tuple[PackageChange, ...] = ()
    companions: tuple[PackageChange, ...] = ()  # those that had to move for the two ends to differ
    notes: tuple[str, ...] = ()  # on how the environments at the edge were built

    @property
    def first(self) -> str | None:
        """The first bad or fixed release, unless skipped releases leave several."""
        return self.candidates[0] if len(self.candidates) == 1 else None

    @property
    def decided(self) -> bool:
        return self.first is not None


class Smallest(msgspec.Struct, frozen=True, tag_field="kind", tag="smallest"):
    """The smallest parameters at which the trouble was confirmed."""

    params: dict[str, int]
    out_of_time: bool = False
    unconfirmed: tuple[dict[str, int], ...] = ()  # smaller ones that did not hold when repeated

    @property
    def decided(self) -> bool:
        return True


class Reduced(msgspec.Struct, frozen=True, tag_field="kind", tag="reduced"):
    """The smallest source in which the trouble was confirmed."""

    files: dict[str, str]  # smallest.py and the modules that it still needs, as they lie in the folder
    lines: int  # of them all
    original_lines: int
    cases: tuple[str, ...]  # the keys of the case that confirmed it, and of the old side's
    trials: int = 0
    path: tuple[tuple[int, int], ...] = ()  # the trials and the lines at each gain
    needs_args: bool = False
    reads: tuple[str, ...] = ()  # the project's files that it still reads
    out_of_time: bool = False
    unconfirmed: int = 0  # smaller ones that did not hold in a fresh process
    works_eagerly: bool = False  # it makes the failing call eagerly first, and that works

    @property
    def is_shorter(self) -> bool:
        return self.lines < self.original_lines

    @property
    def decided(self) -> bool:
        return True


class Boundary(msgspec.Struct, frozen=True, tag_field="kind", tag="boundary"):
    """The value of a parameter at which the trouble begins."""

    parameter: str
    first_failing: int
    last_clear: int | None
    unsettled: tuple[int, ...] = ()  # the ends of a range below `first_failing` that could not be read

    @property
    def decided(self) -> bool:
        return self.last_clear is not None or not self.unsettled


@dataclass(frozen=True)
class Workaround:
    switch: Switch
    measure: Measure = Measure.STEP
    seconds: float | None = None  # of that measure, with the switch
    against_none: Ratio | None = None  # to the same side without it
    against_old: Ratio | None = None
    remaining: tuple[Signature, ...] = ()  # defects that it leaves
    still_changed: tuple[ChangedResult, ...] = ()  # results that still differ from the old side's
    install: tuple[str, ...] = ()  # the pins that it added, without their dependencies


@dataclass(frozen=True)
class GoodSide:
    """The user's own old side, which is free of the trouble, by what sets it apart from the searched one."""

    label: str
    releases: dict[str, str] = field(default_factory=dict)  # its TensorFlow and Keras, where they differ
    other_packages: bool = False  # its Python or some other package differs
    device: str = ""  # empty if both have the same
    switch: Switch | None = None  # all the switches and variables that only it has, as one
    without: tuple[str, ...] = ()  # the names of the switches and variables that only the searched side has

    @property
    def only_adds_a_switch(self) -> bool:
        differs_otherwise = self.releases or self.other_packages or self.device or self.without
        return self.switch is not None and not differs_otherwise


class Workarounds(msgspec.Struct, frozen=True, tag_field="kind", tag="workarounds"):
    """The switches that clear the trouble, the fastest first."""

    found: tuple[Workaround, ...]
    tried: int
    unknown: int = 0
    not_tried: tuple[str, ...] = ()  # those that would undo the memory cap or the choice of device
    left: int = 0  # that a triage had no need to try, or that the budget did not reach
    unconfirmed: tuple[Workaround, ...] = ()  # they passed screening, and the budget then ran out
    left_out: tuple[LeftOut, ...] = ()  # those that the evidence speaks against, or that cannot be had
    raiser: Raiser | None = None  # of the exception, if the trouble is one and the evidence tells
    good_side: GoodSide | None = None
    useless: tuple[str, ...] = ()  # those with which the trouble is still there
    out_of_time: bool = False

    @property
    def unavailable(self) -> list[LeftOut]:
        """The switches that might have helped, if their packages could have been had."""
        return [switch for switch in self.left_out if switch.why is Unmet.NOT_INSTALLED]

    @property
    def none_applies(self) -> bool:
        """Whether the evidence rules out every switch."""
        any_applies = self.found or self.tried or self.left or self.not_tried or self.unavailable
        return self.raiser is not None and not any_applies

    @property
    def decided(self) -> bool:
        if self.found or self.none_applies:
            return True
        return self.tried > 0 and self.unknown == 0 and not self.out_of_time


class Newest(msgspec.Struct, frozen=True, tag_field="kind", tag="newest"):
    """What the newest release of TensorFlow does with the trouble."""

    version: str
    status: Status
    in_use: bool = False  # the trouble was found on it, so nothing more was tried

    @property
    def decided(self) -> bool:
        return self.status in (Status.SHOWS, Status.CLEAR)


class Triage(msgspec.Struct, frozen=True, tag_field="kind", tag="triage"):
    """The report that was made. The answer's `steps` have the rest."""

    cases: tuple[str, ...]  # the keys of the case that is reported, and of the old side's
    old_has_it: bool = False
    bundle: str = ""  # its folder, within that of the triage
    verified: bool = False
    verification: str = ""  # its verdict, or why there is no bundle
    blame: Blame | None = None  # whose the trouble is; None if an earlier release stored it

    @property
    def decided(self) -> bool:
        return self.verified


Conclusion = Bisection | Smallest | Reduced | Boundary | Workarounds | Explanation | Newest | Triage


@dataclass(frozen=True)
class Search:
    """What an investigation returns."""

    start: Case
    trouble: Trouble | None = None
    conclusion: Conclusion | None = None
    trials: dict[str, Trial] = field(default_factory=dict)  # by release, sizes or switch
    doubt: str = ""  # why there is no conclusion
    old: str = ""  # the label of the side that the start was held against
    out_of_time: bool = False  # the doubt is that the budget ran out


@dataclass(frozen=True)
class Answer:
    """A search with its wording, as answer.json holds it."""

    command: str  # bisect, shrink, explain, workarounds or triage, whose steps also have `newest`
    workload: str  # the label of the workload that it started from
    workload_key: str
    target: str
    followed: str  # the trouble, in words
    decided: bool
    headline: str
    lines: tuple[str, ...] = ()  # further findings and caveats, a sentence each
    header: tuple[str, ...] = ()
    rows: tuple[tuple[str, ...], ...] = ()  # what was tried, and how each went
    facts: dict[str, Value] = field(default_factory=dict)  # the conclusion as flat keys
    measure: Measure | None = None  # the figure, if it followed a cost
    reference: str = ""  # the label of the side that the trouble is held against
    trouble: Trouble | None = None
    conclusion: Conclusion | None = None
    out_of_time: bool = False  # the budget left it without a conclusion
    steps: tuple["Answer", ...] = ()  # of a triage
    doubt: str = ""  # why it is not decided
    statuses: tuple[Status, ...] = ()  # of each row, if the rows are trials
    method: str = ""  # how the trials were judged
