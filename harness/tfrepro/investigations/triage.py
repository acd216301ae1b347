"""Take one trouble through every search, with shared attempts and one budget."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from packaging.version import Version

from tfrepro import environments
from tfrepro.catalog import source_of
from tfrepro.investigations import bisect, shrink, switches
from tfrepro.investigations.explaining import explain
from tfrepro.investigations.reduction import Reducer
from tfrepro.investigations.search import Budget, Investigation
from tfrepro.investigations.workarounds import workarounds
from tfrepro.model import (
    TENSORFLOW_DISTRIBUTIONS,
    Bisection,
    Conclusion,
    Cost,
    Newest,
    Record,
    Reduced,
    Search,
    Smallest,
    Status,
    TfreproError,
    Triage,
    Workarounds,
    assignments,
)
from tfrepro.runner import Job, Side
from tfrepro.trouble.trackers import NothingWrong, Undecided


@dataclass
class Triaged:
    """The search for the trouble itself, and each later step by its command's name."""

    found: Search
    steps: dict[str, Search] = field(default_factory=dict)
    original: tuple[str, ...] = ()  # the keys of the cases to report if the small ones do not verify


class _Steps:
    def __init__(self, investigation: Investigation, budget: Budget) -> None:
        self.base, self._budget = investigation, budget
        self.small: Investigation | None = None
        self.done: dict[str, Search] = {}
        self._witness: Record | None = None  # an attempt with the trouble
        self._clear_on: Side | None = None  # the newest release, if the trouble is gone there

    def find(self, investigation: Investigation) -> Triage:
        """A failure that the old side has too is followed all the same."""
        (job, old), both = investigation.jobs(), False
        try:
            tracker = investigation.follow(job, old)
        except Undecided as why:
            try:
                if old is None or isinstance(why, NothingWrong):
                    raise
                tracker = investigation.follow(job, None)
            except NothingWrong:
                raise why from None
            investigation.old, both = None, tracker.trial(old).status is Status.SHOWS
        if (fresh := tracker.trial(job, confirm=True)).status is not Status.SHOWS:
            raise Undecided(f"only forked attempts have it (fresh: {fresh}); try --start fresh")
        investigation.known, self._witness = tracker.trouble, investigation.witness(tracker)
        return Triage(investigation.keys(), both)

    def take(
        self, name: str, doing: str, share: float, search: Callable[[Investigation, Budget], Conclusion]
    ) -> None:
        """Give a step its share of the time that is left. However it ends, the next one goes on."""
        investigation, sampler = self.base.derived(), self.base.sampler
        own = self._budget.part(share)

        def attempt(investigation: Investigation) -> Conclusion:
            investigation.follow(*investigation.jobs())
            sampler.before = own.check
            try:
                return search(investigation, own)
            except TfreproError as error:
                raise Undecided(str(error)) from None
            finally:
                sampler.before = lambda: None

        self.base.listener.notice(doing)
        self.done[name] = investigation.conclude(attempt)

    def newest(self, investigation: Investigation, _: Budget) -> Newest:
        job, old = investigation.jobs()
        package = _tensorflow(job)
        latest = environments.releases(package, investigation.side.spec)[-1].version
        if (own := _release(job, package)) >= Version(latest):
            return Newest(str(own), Status.SHOWS, in_use=True)
        side = _moved(investigation.side, package, latest)
        if (
            old
            and investigation.old
            and _differ_in_packages(job, old)
            and _release(old, package) == Version(latest)
        ):
            side = investigation.old
        tracker = investigation.follow(job, old)
        trial = tracker.trial(investigation.job(side))
        if trial.status is Status.CLEAR:
            trial = tracker.trial(investigation.job(side), confirm=True)
        investigation.trials[latest], self._clear_on = trial, side if trial.status is Status.CLEAR else None
        return Newest(latest, trial.status)

    def shrink(self, investigation: Investigation, budget: Budget) -> Reduced | Smallest:
        entry, tracker = investigation.entry, investigation.follow(*investigation.jobs())
        investigation.sampler.before = lambda: None  # it keeps to the budget itself, and confirms beyond it
        if entry.script.report is None:
            if not source_of(entry.workload).shrinks:
                raise Undecided("a saved model has no source to shrink")
            with Reducer(investigation, tracker, budget) as reducer:
                reduced, self.small = reducer.run(), reducer.small()
            return reduced
        metrics = investigation.witness(tracker).result.metrics
        is_time = isinstance(tracker.trouble, Cost) and tracker.trouble.measure.unit == "s"
        if is_time and 2 * (metrics.step_s or 0) * (metrics.steps or 0) < (metrics.wall_s or 0):
            raise Undecided("it is small already, since its steps take less time than its start")
        resizer = shrink.Resizer(investigation, budget)
        smallest = shrink.shrink(resizer, shrink.floors(entry))
        if changes := resizer.changes(smallest.params):
            workload = replace(entry.workload, params=entry.workload.params | changes)
            self.small = investigation.derived(workload, assignments(changes))
        return smallest

    def likely(self) -> set[str]:
        """Return the names of a repro's own switches, and of those that the evidence points to."""
        assert self._witness
        report = self.base.entry.script.report
        own = (switch.name for switch in (report.workarounds if report else ()))
        return {*switches.likely(self._witness, self.done["explain"].conclusion), *own}

    def workarounds(self, investigation: Investigation, _: Budget) -> Workarounds:
        return workarounds(investigation, self.small and self.small.derived())

    def bisect(self, investigation: Investigation, _: Budget) -> Bisection:
        job, old = investigation.jobs()
        good = investigation.old if old and _differ_in_packages(job, old) else self._clear_on
        if good is None:
            raise Undecided("no release is known to be good" + "; name one with --old" * (old is None))
        package = _tensorflow(job)
        ends = investigation.job(good), job
        if len({_release(end, package) for end in ends}) == 1:
            package = "keras"
        if len({_release(end, package) for end in ends}) == 1:
            raise Undecided("both sides have the same TensorFlow and Keras; try `bisect --package`")
        before, after = (str(_release(end, package)) for end in ends)
        span = bisect.span(package, before, after, investigation.side.spec)
        sides = {span.good: good, span.bad: investigation.side}
        chosen = self.small.derived() if self.small and span.versions[2:] else investigation
        if chosen.follow(*chosen.jobs()).trial(chosen.job(good), confirm=True).status is not Status.CLEAR:
            chosen = investigation

        def at(index: int) -> Job:
            return chosen.job(sides.get(index) or _moved(sides[0], package, span.versions[index]))

        return bisect.close_in(investigation, chosen.follow(*chosen.jobs()), span, at)


def triage(investigation: Investigation, budget: Budget) -> Triaged:
    steps = _Steps(investigation, budget)
    found = investigation.conclude(steps.find)
    if not isinstance(found.conclusion, Triage):
        return Triaged(found)
    investigation.listener.notice(f"Found: {found.trouble}")
    steps.take("newest", "Trying the newest release", 1 / 4, steps.newest)
    steps.take("explain", "Looking for where it comes from", 1 / 3, lambda own, _: explain(own))
    # A likely switch is confirmed on the original anyway, so it need not wait for a long reduction.
    if likely := steps.likely():
        steps.take(
            "workarounds", "Trying the likely switches", 1 / 2, lambda own, _: workarounds(own, only=likely)
        )
    early = steps.done.pop("workarounds", None)
    steps.take("shrink", "Shrinking it", 1 / 2, steps.shrink)
    if early and isinstance(early.conclusion, Workarounds) and early.conclusion.found:
        steps.done["workarounds"] = early
    else:
        steps.take("workarounds", "Looking for workarounds", 2 / 3, steps.workarounds)
    steps.take("bisect", "Looking for the release that changed it", 1, steps.bisect)
    reported = Triage((steps.small or investigation).keys(), found.conclusion.old_has_it)
    return Triaged(replace(found, conclusion=reported), steps.done, found.conclusion.cases)


def _tensorflow(job: Job) -> str:
    environment = job.case.environment
    if not (name := next((n for n in TENSORFLOW_DISTRIBUTIONS if n in environment.packages), None)):
        raise Undecided(f"{environment.label} has no TensorFlow")
    return name


def _release(job: Job, package: str) -> Version:
    environment = job.case.environment
    if not (version := environment.keras if package == "keras" else environment.tensorflow):
        raise Undecided(f"{environment.label} has no {package}")
    return Version(Version(version).public)


def _differ_in_packages(job: Job, other: Job) -> bool:
    """Whether two sides differ in their environments, and in nothing else."""
    own, theirs = job.case, other.case
    return (own.workload.key, own.target) == (theirs.workload.key, theirs.target)


def _moved(side: Side, package: str, version: str) -> Side:
    """Return a side with another release of one package, and as little else changed as can be."""
    spec = environments.upgraded(side.spec, [f"{package}=={version}"])
    return replace(side, spec=spec)
