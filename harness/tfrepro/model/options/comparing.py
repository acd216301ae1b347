"""The options of the commands that hold one side against another: `check`, `compare` and the searches."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Annotated, Any, ClassVar

from tfrepro.model.bounds import MOST_ATTEMPTS
from tfrepro.model.options.commands import SEARCHES, SEARCHES_WITH_SIDES
from tfrepro.model.options.declaration import Given, Option, Place, Resume, Side
from tfrepro.model.options.forms import (
    Assignments,
    Choices,
    Count,
    Many,
    Pattern,
    Percent,
    Seconds,
    Text,
    Toggle,
    Tolerance,
)
from tfrepro.model.options.run import ENVIRONMENT, IncludeOption, redact_requirements, redact_variables
from tfrepro.model.options.tables import with_declared_types, with_own
from tfrepro.model.redaction import redact_urls
from tfrepro.model.trouble import MIN_ATTEMPTS, THRESHOLD, Measure

__all__ = [
    "CheckEnvironments",
    "CheckOptions",
    "CompareOptions",
    "Criteria",
    "OwnSettings",
    "Question",
    "SearchOptions",
    "SideOptions",
]

# At the top of [tool.tfrepro], the two sides are those of `check`. They would mean something else elsewhere.
_ONLY_CHECK = ("check",)
_ONLY_BISECT = ("bisect",)

ThresholdOption = Annotated[
    float, Option(Percent(), "the rise in time that is a regression (default: 10%)", per_workload=True)
]


class Question(StrEnum):
    """What `--judge` can name."""

    FAILURES = "failures"
    RESULTS = "results"
    TIME = "time"
    MEMORY = "memory"


@dataclass(frozen=True)
class Criteria:
    """What counts against the new side, besides the threshold for time."""

    per_workload: ClassVar[bool] = True  # a workload's table may set each of these

    judge: Annotated[
        tuple[Question, ...],  # empty for all
        Option(
            Choices("WHAT", "thing to judge", Question),
            "any of failures, results, time and memory; by default all",
            resume=Resume.REPLACED_OR_CLEARED,
        ),
    ] = ()
    memory_threshold: Annotated[
        float | None,  # None is that for time
        Option(
            Percent(),
            "the rise in memory that is a regression (default: that of --threshold)",
            commands=("check", "compare"),
        ),
    ] = None
    tolerance: Annotated[
        float, Option(Tolerance(), "accept results that differ by no more than this, as in 1%")
    ] = 0.0
    ignore: Annotated[
        tuple[str, ...],
        Option(
            Many(Pattern()),
            "leave out the results whose name, line, place or path matches this regex",
            resume=Resume.REPLACED_OR_CLEARED,
        ),
    ] = ()
    accept: Annotated[
        tuple[str, ...],
        Option(
            Many(Text("NAME")),
            "accept a known change of Keras 3, and compare the results with it undone",
            commands=("check", *SEARCHES),
            resume=Resume.REPLACED_OR_CLEARED,
        ),
    ] = ()

    def asks(self, question: Question) -> bool:
        return not self.judge or question in self.judge

    @property
    def judges_costs(self) -> bool:
        return self.asks(Question.TIME) or self.asks(Question.MEMORY)

    def judges(self, measure: Measure) -> bool:
        return self.asks(Question.TIME if measure.unit == "s" else Question.MEMORY)


@dataclass(frozen=True)
class SideOptions:
    """What one side has of its own besides its environment, as it was typed."""

    device: Annotated[
        str | None,
        Option(
            Text("DEVICE"), "run the {side} side on this device", top_key_in=_ONLY_CHECK, resume=Resume.FIXED
        ),
    ] = None
    setenv: Annotated[
        tuple[str, ...],
        Option(
            Assignments(),
            "set a variable on the {side} side",
            top_key_in=_ONLY_CHECK,
            redact=redact_variables,
            resume=Resume.FIXED,
        ),
    ] = ()
    switch: Annotated[
        tuple[str, ...],
        Option(
            Many(Text("NAME")),
            "use a switch, such as xla_off or legacy_keras, on the {side} side",
            top_key_in=_ONLY_CHECK,
            resume=Resume.FIXED,
        ),
    ] = ()

    def __bool__(self) -> bool:
        """Whether the side has anything of its own."""
        return any(vars(self).values())


@dataclass(frozen=True)
class CheckEnvironments:
    """The environments of a check's sides, as they were typed. run.json stores them as the run's `env`."""

    old: Annotated[str | None, Option(Text("ENV"), f"what you have: {ENVIRONMENT}")] = None
    new: Annotated[str | None, Option(Text("ENV"), "what you would move to, in the same forms")] = None


@dataclass(frozen=True)
class OwnSettings:
    """What a workload's table says about how its cases are checked."""

    labels: tuple[str, ...]  # of its workloads: a script, the tests of a suite, or the variants of a repro
    settings: dict[str, Any] = field(hash=False)  # by their keywords: options of the check, and `repeat`

    def __post_init__(self) -> None:
        object.__setattr__(self, "settings", with_declared_types(self.settings))


@dataclass(frozen=True)
class CheckOptions:
    """With the records, all that is needed to judge a check again. check.json stores it."""

    old: str  # the sides' labels
    new: str
    upgrade: Annotated[
        tuple[str, ...],
        Option(
            Many(Text("REQUIREMENT")),
            "make the new side from the old one, moving only what must move",
            redact=redact_requirements,
        ),
    ] = field(default=(), kw_only=True)
    threshold: ThresholdOption
    least: int  # attempts a side: --repeat, or the fewest that an answer can rest on
    cap: Annotated[
        int,
        Option(
            Count(MOST_ATTEMPTS),
            "attempts a side before a case is inconclusive (30)",
            name="max-repeat",
            per_workload=True,
        ),
    ]
    criteria: Criteria = Criteria()
    old_side: Annotated[SideOptions, Side("old")] = SideOptions()
    new_side: Annotated[SideOptions, Side("new")] = SideOptions()
    turns: Annotated[
        bool,
        Option(
            Toggle(stores=False),
            "never run both sides at once; timings then take longer to settle",
            name="no-turns",
            per_workload=True,
        ),
    ] = True
    budget: Annotated[
        float | None,  # None is the default, or no limit with `--max-steps all`
        Option(
            Seconds(),
            "the time for each workload, without builds; longer work is cut (default: 900)",
            per_workload=True,
        ),
    ] = None
    # Whether fewer attempts do for a test that ends alike on both sides, or for a failure that repeats.
    fewer_if_clear: bool = False
    out_of_time: dict[str, str] = field(default_factory=dict, hash=False)  # how, for each such case
    own: tuple[OwnSettings, ...] = ()  # for the workloads that have a table

    def of(self, workload: str) -> "CheckOptions":
        """Return the options as they hold for the workload or test with this label."""
        for own in self.own:
            if workload in own.labels:
                return self.under(own.settings)
        return self

    def under(self, settings: Given) -> "CheckOptions":
        """Return the options under a workload's own settings."""
        options = with_own(self, settings)
        if "repeat" in settings:
            repeat = settings["repeat"]
            options = replace(options, least=max(MIN_ATTEMPTS, repeat), fewer_if_clear=repeat <= 1)
        return replace(options, cap=max(options.cap, options.least))


@dataclass(frozen=True)
class CompareOptions:
    old: Annotated[str, Option(Text("OLD_DIR"), "the run to hold the other against", place=Place.POSITIONAL)]
    new: Annotated[str, Option(Text("NEW_DIR"), "the run to judge", place=Place.POSITIONAL)]
    threshold: ThresholdOption = THRESHOLD
    criteria: Criteria = Criteria()
    any_code: Annotated[
        bool, Option(Toggle(), "compare even where the workload's or the project's code differs")
    ] = False
    old_env: Annotated[
        str | None, Option(Text("LABEL"), "which environment of OLD_DIR, if it has several", top_key_in=())
    ] = None
    new_env: Annotated[
        str | None, Option(Text("LABEL"), "which environment of NEW_DIR, if it has several", top_key_in=())
    ] = None
    out: Annotated[
        str | None,
        Option(Text("DIR"), "write comparison.md, comparison.json and report.html here", top_key_in=()),
    ] = None


@dataclass(frozen=True)
class SearchOptions:
    """A search's own options. search.json stores them."""

    good: Annotated[
        str | None,
        Option(Text("VERSION"), "a release that works; the newer, to find a fix", commands=_ONLY_BISECT),
    ] = None
    bad: Annotated[
        str | None, Option(Text("VERSION"), "a release that fails or is slow", commands=_ONLY_BISECT)
    ] = None
    package: Annotated[
        str | None, Option(Text("NAME"), "the package to vary (default: tensorflow)", commands=_ONLY_BISECT)
    ] = None
    old: Annotated[
        str | None,
        Option(
            Text("ENV"),
            "follow what is broken, changed or slower, compared with this",
            commands=SEARCHES_WITH_SIDES,
            top_key_in=(),
            redact=redact_urls,
        ),
    ] = None
    boundary: Annotated[
        str | None, Option(Text("PARAM"), "find the value of this at which it begins", commands=("shrink",))
    ] = None
    budget: Annotated[
        float | None,  # None is the command's own default
        Option(
            Seconds(),
            "stop after this long (default: 900)",
            commands=("shrink", "explain", "triage"),
            help_in={"triage": "share this time among the steps (default: 1800)"},
            pasted=False,  # a check's budget is another thing
        ),
    ] = None
    include: IncludeOption = ()
    criteria: Criteria = Criteria()
    old_side: Annotated[SideOptions, Side("old", SEARCHES_WITH_SIDES)] = SideOptions()
    new_side: Annotated[SideOptions, Side("new", SEARCHES_WITH_SIDES)] = SideOptions()

    @property
    def has_old_side(self) -> bool:
        """Whether the search holds its workload against another side."""
        return self.old is not None or bool(self.old_side) or bool(self.new_side)
