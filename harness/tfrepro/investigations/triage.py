"""Take one trouble through every search, with shared attempts and one budget."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from packaging.version import Version

from tfrepro import environments
from tfrepro.catalog import source_of
from tfrepro.investigations import bisect, shrink, switches
from tfrepro.investigations.explaining import explain
from tfrepro.investigations.good_side import good_side
from tfrepro.investigations.reduction import Reducer
from tfrepro.investigations.search import Investigation
from tfrepro.investigations.tracker import Tracker
from tfrepro.investigations.workarounds import require_in_fresh_process, signs_of, workarounds
from tfrepro.model import (
    TENSORFLOW_DISTRIBUTIONS,
    Bisection,
    Clear,
    Conclusion,
    Explanation,
    Newest,
    Record,
    Reduced,
    Search,
    Shows,
    Smallest,
    Status,
    TfreproError,
    Triage,
    Workarounds,
    assignments,
)
from tfrepro.model.undecided import NothingWrong, OutOfTime, Undecided
from tfrepro.runner import Job, Listener, Side
from tfrepro.runner.budget import Budget

Step = Callable[[Investigation, Budget], Conclusion]


@dataclass
class Triaged:
    """The search for the trouble itself, and each later step by its command's name."""

    found: Search
    witness: Record | None = None  # an attempt with the trouble, if one was found
    steps: dict[str, Search] = field(default_factory=dict)
    original: tuple[str, ...] = ()  # the keys of the cases to report if the small ones do not verify


def triage(investigation: Investigation, budget: Budget) -> Triaged:
    steps = _Steps(investigation, budget)
    found = investigation.conclude(steps.find)
    if not isinstance(found.conclusion, Triage):
        return Triaged(found)
    investigation.listener.notice(f"Found: {found.trouble}")

    with budget.keeping(steps.reporting_s):
        done = _take_steps(steps)
    smallest = steps.small or investigation
    reported = Triage(smallest.keys(), found.conclusion.old_has_it)
    return Triaged(replace(found, conclusion=reported), steps.witness, done, found.conclusion.cases)


def _take_steps(steps: "_Steps") -> dict[str, Search]:
    done = {}
    done["newest"] = steps.take("Trying the newest release", 1 / 4, steps.newest)
    done["explain"] = steps.take("Looking for where it comes from", 1 / 3, steps.explain)
    # A likely switch is confirmed on the original anyway, so it need not wait for a long reduction.
    early = None
    if steps.likely_switches or steps.old_side_has_switch:
        early = steps.take("Trying the likely switches", 1 / 2, steps.likely_workarounds)
    done["shrink"] = steps.take("Shrinking it", 1 / 2, steps.shrink)
    if early and isinstance(early.conclusion, Workarounds) and early.conclusion.found:
        done["workarounds"] = early
    else:
        done["workarounds"] = steps.take("Looking for workarounds", 2 / 3, steps.workarounds)
    done["bisect"] = steps.take("Looking for the release that changed it", 1, steps.bisect)
    return done


def describe_error(error: Exception, listener: Listener) -> str:
    """Word an error that ended one step of a triage. That of a defect also has its traceback shown."""
    if isinstance(error, TfreproError):
        return str(error)
    listener.notice("".join(traceback.format_exception(error)))
    return f"a defect in tfrepro ended this step ({type(error).__name__}: {error})"


class _Steps:
    """The steps of a triage, and what each leaves for the later ones."""

    def __init__(self, investigation: Investigation, budget: Budget) -> None:
        self._base = investigation
        self._budget = budget
        self._was_given_old = investigation.old is not None  # `find` drops an old side that fails too
        self._clear_on: Side | None = None  # the newest release, if the trouble is gone there
        self.witness: Record | None = None
        self.reporting_s = 0.0  # that verifying the report should take
        self.small: Investigation | None = None
        self.likely_switches: set[str] = set()  # a repro's own, and those that the evidence points to
        self.old_side_has_switch = False  # and differs in nothing else, so that no search is needed
        self._begun: set[str] = set()  # the switches that have been screened on the original

    def find(self, investigation: Investigation) -> Triage:
        """Find the trouble. A failure that the old side has too is followed all the same."""
        job, old = investigation.jobs()
        old_has_it = False
        try:
            tracker = investigation.follow(job, old)
        except (NothingWrong, OutOfTime):
            raise
        except Undecided as why:
            if old is None:
                raise
            try:
                tracker = investigation.follow(job, None)
            except NothingWrong:
                raise why from None
            investigation.old = None
            old_has_it = isinstance(tracker.trial(old), Shows)
        require_in_fresh_process(tracker, job)
        investigation.known = tracker.trouble
        self.witness = tracker.witness
        self.reporting_s = tracker.confirming_s
        self.likely_switches.update(switches.likely(signs_of(investigation, tracker.witness)))
        report = investigation.entry.script.report
        if report:
            self.likely_switches.update(switch.name for switch in report.workarounds)
        good = good_side(investigation)
        self.old_side_has_switch = good is not None and good.only_adds_a_switch
        return Triage(investigation.keys(), old_has_it)

    def take(self, doing: str, share: float, step: Step) -> Search:
        """Give a step its share of the time that is left. However it ends, the next one goes on."""
        sampler = self._base.sampler
        budget = self._budget.part(share)

        def guarded(investigation: Investigation) -> Conclusion:
            try:
                investigation.follow_start()
                sampler.before = budget.check
                return step(investigation, budget)
            except Undecided:
                raise
            except Exception as error:  # noqa: BLE001 - what the other steps find is worth having
                raise Undecided(describe_error(error, investigation.listener)) from None
            finally:
                sampler.before = lambda: None

        self._base.listener.notice(doing)
        return self._base.derived().conclude(guarded)

    def newest(self, investigation: Investigation, _: Budget) -> Newest:
        job, old = investigation.jobs()
        package = _tensorflow(job)
        latest = environments.releases(package, investigation.side.spec)[-1].version
        in_use = _release(job, package)
        if in_use >= Version(latest):
            return Newest(str(in_use), Status.SHOWS, in_use=True)
        side = _moved(investigation.side, package, latest)
        old_side = _old_release(investigation)
        if old and old_side and _release(old, package) == Version(latest):
            side = old_side
        tracker = investigation.follow(job, old)
        trial = tracker.trial(investigation.job(side))
        if isinstance(trial, Clear):
            trial = tracker.trial(investigation.job(side), confirm=True)
        if isinstance(trial, Clear):
            self._clear_on = side
        investigation.trials[latest] = trial
        return Newest(latest, trial.status)

    def explain(self, investigation: Investigation, _: Budget) -> Explanation:
        assert self.witness
        explanation = explain(investigation)
        self.likely_switches.update(switches.likely(signs_of(investigation, self.witness), explanation))
        return explanation

    def shrink(self, investigation: Investigation, budget: Budget) -> Reduced | Smallest:
        tracker = investigation.follow_start()
        investigation.sampler.before = lambda: None  # it keeps to its share itself
        if investigation.entry.script.report:
            return self._shrink_parameters(investigation, tracker, budget)
        if not source_of(investigation.entry.workload).shrinks:
            raise Undecided("a saved model has no source to shrink")
        with Reducer(investigation, tracker, budget) as reducer:
            reduced = reducer.run()
            self.small = reducer.small()
        return reduced

    def _shrink_parameters(self, investigation: Investigation, tracker: Tracker, budget: Budget) -> Smallest:
        entry = investigation.entry
        metrics = tracker.witness.result.metrics
        stepping_s = (metrics.step_s or 0) * (metrics.steps or 0)
        if tracker.trouble.is_about_time and 2 * stepping_s < (metrics.wall_s or 0):
            raise Undecided("it is small already, since its steps take less time than its start")
        resizer = shrink.Resizer(investigation, budget)
        smallest = shrink.shrink(resizer, shrink.floors(entry))
        changes = resizer.changes(smallest.params)
        if changes:
            workload = replace(entry.workload, params=entry.workload.params | changes)
            self.small = investigation.derived(workload, assignments(changes))
        return smallest

    def likely_workarounds(self, investigation: Investigation, _: Budget) -> Workarounds:
        found = workarounds(investigation, only=() if self.old_side_has_switch else self.likely_switches)
        self._begun.update(investigation.trials)
        return found

    def workarounds(self, investigation: Investigation, _: Budget) -> Workarounds:
        return workarounds(investigation, self.small.derived() if self.small else None, begun=self._begun)

    def bisect(self, investigation: Investigation, _: Budget) -> Bisection:
        good = _old_release(investigation) or self._clear_on
        if good is None:
            hint = "" if self._was_given_old else "; name one with --old"
            raise Undecided(f"no release is known to be good{hint}")
        span = _span(investigation.job(investigation.side), investigation.job(good), investigation.side)
        sides = {span.good: good, span.bad: investigation.side}

        # The small form is quicker, but it serves only if it too is clear on the good side.
        chosen = investigation
        if self.small and len(span.versions) > 2:
            small = self.small.derived()
            if isinstance(small.follow_start().trial(small.job(good), confirm=True), Clear):
                chosen = small

        def job_at(index: int) -> Job:
            return chosen.job(sides.get(index) or _moved(sides[0], span.package, span.versions[index]))

        return bisect.close_in(investigation, chosen.follow_start(), span, job_at)


def _span(bad: Job, good: Job, side: Side) -> bisect.Span:
    """Return the releases between two cases: of TensorFlow, or of Keras if they have the same TensorFlow."""
    for package in (_tensorflow(bad), "keras"):
        good_release = _release(good, package)
        bad_release = _release(bad, package)
        if good_release != bad_release:
            return bisect.span(package, str(good_release), str(bad_release), side.spec)
    raise Undecided("both sides have the same TensorFlow and Keras; try `bisect --package`")


def _tensorflow(job: Job) -> str:
    """Return the name of the distribution that provides it."""
    environment = job.case.environment
    for name in TENSORFLOW_DISTRIBUTIONS:
        if name in environment.packages:
            return name
    raise Undecided(f"{environment.label} has no TensorFlow")


def _release(job: Job, package: str) -> Version:
    environment = job.case.environment
    version = environment.keras if package == "keras" else environment.tensorflow
    if not version:
        raise Undecided(f"{environment.label} has no {package}")
    return Version(Version(version).public)


def _old_release(investigation: Investigation) -> Side | None:
    """Return the old side, if it differs from the searched one in its environment and in nothing else."""
    job, old = investigation.jobs()
    if old and old.case.workload.key == job.case.workload.key and old.case.target == job.case.target:
        return investigation.old
    return None


def _moved(side: Side, package: str, version: str) -> Side:
    """Return a side with another release of one package, and as little else changed as can be."""
    spec = environments.upgraded(side.spec, [f"{package}=={version}"])
    return replace(side, spec=spec)
