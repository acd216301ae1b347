"""The two questions that every command asks about troubles, and that one owner answers for each kind.

    find(old, new, rule)                   Which troubles of this kind do these attempts show?
    assess(trouble, old, new, standard)    Does this case have that trouble?

Both only read attempts. Where those do not suffice, the answer names the attempts that it needs. The sampler
makes them, and asks again.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import ClassVar, Generic, TypeVar

from tfrepro.diagnosis import OwnCode
from tfrepro.model import (
    RISK,
    Change,
    Criteria,
    Experiment,
    Occurrence,
    OtherTrouble,
    Place,
    Ratio,
    Record,
    Repeat,
    ResultCounts,
    Trial,
    Trouble,
    Unknown,
    Workload,
)
from tfrepro.trouble.attempts import CaseAttempts, Records
from tfrepro.trouble.rule import Rule
from tfrepro.trouble.source import Source

T = TypeVar("T", bound=Trouble)


class Sides(Enum):
    OLD = auto()
    NEW = auto()
    BOTH = auto()


@dataclass(frozen=True)
class Request:
    """Asks for the first `count` attempts of an experiment. It must ask for more than there are."""

    experiment: Experiment
    count: int
    sides: Sides = Sides.BOTH
    in_turns: bool = False  # the two attempts of a round may run at once, and take turns
    measured: bool = True  # their time or memory is judged


@dataclass(frozen=True)
class Needs:
    """The answer of `assess` while further attempts could tell."""

    request: Request


def rounds_up_to(count: int, rule: Rule) -> Request:
    """Ask for so many rounds of the work as it is, on both sides."""
    return Request(Repeat(), count, Sides.BOTH, rule.paired and rule.turns, rule.criteria.judges_costs)


@dataclass(frozen=True)
class Observation:
    """What became of one thing between the old side and the new one."""

    change: Change
    reason: str = ""
    subject: str = ""  # as in "results" or "step time"
    trouble: Trouble | None = None  # what the new side brought, if the change is for the worse
    ratio: Ratio | None = None
    occurrence: Occurrence | None = None
    open: bool = False  # more rounds could settle it
    settle_anyway: bool = False  # those are worth making even when another trouble is certain
    minor: bool = False  # it is not worth a mention beside a certain trouble


def wants_more_rounds(observations: Sequence[Observation], *, troubled: bool) -> bool:
    """Whether further rounds are worth making. `troubled` says that some trouble is certain already."""
    if troubled:
        return any(observation.settle_anyway for observation in observations)
    return any(observation.open for observation in observations)


@dataclass
class Found:
    """The answer of `find`."""

    troubles: list[Trouble] = field(default_factory=list)  # that only new shows, the foremost first
    needs: Request | None = None  # what to make before the rest is relied on
    observations: list[Observation] = field(default_factory=list)  # if there is an old side
    compared: list[str] = field(default_factory=list)  # the subjects that were really compared
    unseen: list[str] = field(default_factory=list)  # what could not be seen, a phrase each
    notes: list[str] = field(default_factory=list)  # what a reader should know, and what decides nothing
    advice: str = ""  # an option that would settle what is inconclusive, without more attempts
    acceptance: str = ""  # the options under which its troubles would not count, if there are such
    values: int = 0  # how many numbers were compared
    varying: int = 0  # how many of those chance moves
    results: ResultCounts | None = None


class Effort(Enum):
    """How sure the caller of `assess` has to be."""

    GLANCE = auto()  # one of hundreds of trials: missing the trouble only loses a draft
    SCREEN = auto()  # a trial that is confirmed later, if the search's answer comes to rest on it
    CONFIRM = auto()  # an answer rests on it, whichever way it goes
    VERIFY = auto()  # a claim rests on it only if the trouble shows


@dataclass(frozen=True)
class Altered:
    """Says that a case's code is no longer the user's own, and so may have a lookalike of the trouble."""

    witness: Record  # an attempt of the user's own code that has the trouble
    source: Source  # of the case that is assessed
    examples: Records = ()  # attempts that show where the trouble lies
    examples_source: Source = field(default_factory=Source)
    cut_down: bool = False  # statements were removed or rewritten, not only wrapped
    same_sizes_as: Record | None = None  # an attempt whose error should quote the same numbers


@dataclass(frozen=True)
class Standard:
    """What the caller of `assess` demands, and what it knows about the case."""

    effort: Effort
    risk: float = RISK  # of calling a case clear although it has an intermittent trouble
    max_attempts: int | None = None  # None leaves it to the owner
    criteria: Criteria = field(default_factory=Criteria)
    forks: bool = False  # forked attempts may screen the case
    shared_old: bool = False  # the old side's attempts were made earlier, not beside this case's
    other_work: bool = False  # both sides have other sizes or code, so the known figures say nothing
    altered: Altered | None = None


class Owner(ABC, Generic[T]):
    """Holds all the rules about one kind of trouble. Nothing else says whether attempts show it."""

    kind: type[T]
    statistical_tests: ClassVar[int] = 0  # for one case, that share the rule's chance of a false alarm
    judges_tests: ClassVar[bool] = False  # a test checks its own results, and shares its process

    @abstractmethod
    def find(self, old: CaseAttempts | None, new: CaseAttempts, rule: Rule) -> Found:
        """Return the troubles of this kind that `new` shows and `old` does not, and what became of the rest.

        Each side has at least one attempt that ran. `old` is None only for a kind that needs no old side.
        """

    @abstractmethod
    def assess(
        self, trouble: T, old: CaseAttempts | None, new: CaseAttempts, standard: Standard
    ) -> Trial | Needs:
        """Return Shows, Clear or Unknown for the case of `new`, or the attempts that it takes to tell.

        Shows means this very trouble, not one that resembles it. Clear means that the attempts could have
        shown it. The sides begin with no attempts. `old` is the side that is free of the trouble, and is None
        only for a kind that needs no old side.
        """

    @abstractmethod
    def is_same(self, a: T, b: T, workload: Workload) -> bool:
        """Whether two troubles of a workload are one."""

    @abstractmethod
    def witness(self, trouble: T, records: Records) -> Record | None:
        """Return the attempt to quote for a case that has the trouble, if any of them will do."""

    def place(self, trouble: T, witness: Record, code: OwnCode) -> Place | None:
        """Return the user's line that an attempt shows it at. By default, that of a loop that was cut."""
        cut = witness.evidence.cut if witness.evidence else None
        return code.innermost([cut.loop]) if cut and cut.loop else None

    def cause(self, trouble: T, script: str, place: Place | None) -> Hashable:
        """Return what is equal for the troubles of several cases if they have one cause."""
        return script, str(trouble)

    def measured(self, trouble: T, old: CaseAttempts, new: CaseAttempts, *, paired: bool) -> T | None:
        """Return the trouble with the figures of these attempts, or None if they have none."""
        return trouble

    def refined(self, trouble: T, showing: Sequence[Records]) -> T:
        """Return the trouble as it is known from every case that has shown it so far."""
        return trouble

    def drifts(self, trouble: T, effort: Effort) -> bool:
        """Whether a drift in the machine's speed could mimic it, so the trial needs its own old side."""
        return False

    def shows_in_forks(self, trouble: T) -> bool:
        """Whether a forked attempt can be read for it at all."""
        return True


def did_not_finish(failed: Record, records: Records) -> Unknown:
    """Return the answer for a case's `records` when one of them, or one of the old side's, ended badly."""
    where = "" if failed in records else f" in {failed.case.environment.label}"
    evidence = f"{failed.result.outcome}{where}: {failed.result.summary}"
    if failed.skipped:
        return Unknown(evidence, tuple(records))
    return OtherTrouble(evidence, tuple(records))


def not_measured(records: Records) -> Unknown:
    return Unknown("it could not be measured", tuple(records))
