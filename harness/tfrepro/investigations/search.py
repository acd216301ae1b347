"""What the searches share: one workload to start from, a budget, and the search for an edge."""

import contextlib
import shlex
import time
from collections.abc import Callable, Container
from dataclasses import dataclass, field, replace
from typing import Self

from tfrepro import temporary
from tfrepro.catalog import Entry
from tfrepro.diagnosis import OwnCode
from tfrepro.model import (
    Case,
    Conclusion,
    Criteria,
    Failure,
    Record,
    Search,
    Status,
    Trial,
    Trouble,
    UsageError,
    Workload,
)
from tfrepro.runner import Job, Listener, OpenRun, Runner, Side
from tfrepro.store import Store, load_sources
from tfrepro.trouble import failures, trackers
from tfrepro.trouble.sampler import Sampler
from tfrepro.trouble.trackers import Tracker, Undecided

# Whether a position is past the edge, or None if it cannot tell. The second argument asks to confirm.
Past = Callable[[int, bool], bool | None]
Pick = Callable[[int, int, Container[int]], int | None]


class OutOfTime(Undecided):
    pass


class Budget:
    """Time that runs from now."""

    def __init__(self, seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.seconds, self._clock, self._began = seconds, clock, clock()
        self._name = f"the budget of {round(seconds, 1):g} s"

    def part(self, share: float) -> "Budget":
        """Return a share of what is left."""
        part = Budget(max(0.0, self.seconds - self.spent_s) * share, self._clock)
        part._name = f"this step's share of {self._name}"
        return part

    @property
    def spent_s(self) -> float:
        return self._clock() - self._began

    def check(self) -> None:
        if self.spent_s >= self.seconds:
            raise OutOfTime(f"{self._name} ran out")


@dataclass
class Investigation:
    """One search of one workload, with the trials that it has made so far."""

    entry: Entry
    side: Side
    make: Callable[[Entry, Side], Job]
    sampler: Sampler
    old: Side | None = None  # where the workload should be well
    attempts: int = 1  # in which to look for a failure at first
    known: Trouble | None = None  # what a check or a run has found in it
    criteria: Criteria = field(default_factory=Criteria)
    trials: dict[str, Trial] = field(default_factory=dict)
    store: Store | None = None  # which holds the sampler's attempts
    listener: Listener = field(default_factory=Listener)
    tag: str = ""  # tells its attempts from those of the workload that it was derived from
    _start: Case | None = None
    _tracker: Tracker | None = None

    def job(self, side: Side) -> Job:
        job = self.make(self.entry, side)
        job = trackers.varied(job, f"{self.tag} {job.case.workload.tag}".strip())
        self._start = self._start or job.case
        return job

    def jobs(self) -> tuple[Job, Job | None]:
        """Return the case to search, and the one to hold it against."""
        return self.job(self.side), self.job(self.old) if self.old else None

    def keys(self) -> tuple[str, ...]:
        return tuple(job.case.key for job in self.jobs() if job)

    def follow(self, bad: Job, good: Job | None) -> Tracker:
        self._tracker = trackers.follow(self.sampler, bad, good, self.attempts, self.known, self.criteria)
        return self._tracker

    def derived(self, workload: Workload | None = None, tag: str = "") -> Self:
        """Return a new search with the same sides and attempts, of this workload or of a smaller one."""
        entry = replace(self.entry, workload=workload or self.entry.workload)
        return replace(self, entry=entry, tag=tag or self.tag, trials={}, _start=None, _tracker=None)

    def witness(self, tracker: Tracker) -> Record:
        """Return an attempt of the start that has the trouble."""
        trouble, key = tracker.trouble, tracker.start.case.key
        own = (record for (case, _), record in self.sampler.records.items() if case == key)
        if isinstance(trouble, Failure):
            return next(record for record in own if failures.shows(record, trouble.signature))
        return next(record for record in own if record.ok)

    def code(self, record: Record) -> OwnCode:
        """Return the user's code, as an attempt ran it."""
        assert self.store
        return OwnCode(record.case.workload, *load_sources(self.store.folder, record))

    def conclude(self, search: Callable[[Self], Conclusion]) -> Search:
        """Run a search, which returns its conclusion or raises Undecided."""
        try:
            conclusion, doubt, late = search(self), "", False
        except Undecided as why:
            conclusion, doubt, late = None, str(why), isinstance(why, OutOfTime)
        assert self._start
        trouble = self._tracker.trouble if self._tracker else None
        return Search(
            self._start,
            trouble,
            conclusion,
            self.trials,
            doubt,
            self.old.spec.label if self.old else "",
            late,
        )


def one_test(run: OpenRun, entry: Entry, bad: Side, good: Side | None) -> Entry:
    """Return a suite's only test, or the one that fails on the bad side alone. Raises UsageError otherwise.

    Any other entry is returned as it is.
    """
    tests = failing = run.tests(entry, [bad, *filter(None, [good])])
    if len(tests) == 1:
        return tests[0]
    with (
        temporary.folder() as scratch,
        Store(scratch) as store,
        contextlib.closing(Runner(store, run.listener)) as runner,
    ):
        for side in filter(None, (bad, good)):
            records = runner.run([run.job(test, side) for test in failing])
            failing = [t for t, r in zip(failing, records, strict=True) if r.failed == (side is bad)]
    if len(failing) == 1:
        run.listener.notice(f"Following {failing[0].workload.name}")
        return failing[0]
    names = [test.workload.name for test in failing or tests]
    lead = f"{len(failing) or 'no'} tests of {entry.workload.name} {'newly ' * bool(good)}fail"
    raise UsageError(f"{lead}; name one to follow, such as {', '.join(map(shlex.quote, names[:5]))}")


def has_it(trial: Trial) -> bool | None:
    return trial.status is Status.SHOWS if trial.status in (Status.SHOWS, Status.CLEAR) else None


def middle(low: int, high: int, tried: Container[int]) -> int | None:
    untried = (position for position in range(low + 1, high) if position not in tried)
    return min(untried, key=lambda position: abs(2 * position - low - high), default=None)


def roundest(low: int, high: int, tried: Container[int] = ()) -> int | None:
    """The multiple of the largest power of two. This halves as well, and suits sizes that must divide."""
    for shift in reversed(range((abs(low) + abs(high)).bit_length())):
        for position in range(((low >> shift) + 1) << shift, high, 1 << shift):
            if position not in tried:
                return position
    return None


def find_edge(
    first: int, last: int, is_past: Past, pick: Pick = middle, patience: int | None = None
) -> tuple[int, int]:
    """Return the confirmed positions on both sides of the edge. Whatever lies between them was skipped.

    `first` is before the edge and `last` past it. It stops closing in after `patience` skips in one gap.
    """
    known: dict[int, bool | None] = {first: False, last: True}
    while known[first] is False and known[last] is True:
        high = min(position for position, past in known.items() if past)
        low = max(position for position, past in known.items() if past is False and position < high)
        skipped = sum(low < position < high for position in known)
        position = pick(low, high, known) if patience is None or skipped < patience else None
        if position is not None:
            known[position] = is_past(position, False)
            continue
        # The low side twice: confirming the high one can show the trouble to be rarer than it seemed.
        for position in (low, high, low):
            known[position] = is_past(position, True)
        if known[low] is False and known[high] is True:
            return low, high
    raise Undecided("an end of the search read differently when it was confirmed")
