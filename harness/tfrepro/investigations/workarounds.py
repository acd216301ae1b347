"""Try one switch at a time, confirm those that clear a trouble, and measure what they cost."""

import statistics
from collections.abc import Container, Mapping
from dataclasses import replace

from tfrepro.investigations import switches
from tfrepro.investigations.following import changed_results
from tfrepro.investigations.good_side import good_side
from tfrepro.investigations.search import Investigation
from tfrepro.investigations.signs import Signs
from tfrepro.investigations.tracker import Tracker
from tfrepro.model import (
    MIN_ATTEMPTS,
    RISK,
    ChangedResult,
    Clear,
    Kind,
    LeftOut,
    OtherTrouble,
    Ratio,
    Record,
    Shows,
    Status,
    Switch,
    Trial,
    Unknown,
    Unmet,
    Workaround,
    Workarounds,
)
from tfrepro.model.undecided import OutOfTime, Undecided
from tfrepro.runner import Job
from tfrepro.trouble import costs, failures
from tfrepro.trouble.attempts import Records, ended_well
from tfrepro.trouble.rule import Rule

# An attempt that ends in these is no success, even if the failing one never came far enough to show them.
_RUINOUS = (Kind.NAN_LOSS, Kind.GPU_FAULT)


def workarounds(
    investigation: Investigation,
    small: Investigation | None = None,
    only: Container[str] | None = None,
    begun: Container[str] = (),
) -> Workarounds:
    """Try every switch that the evidence leaves open, or `only` some. What the budget allowed is kept.

    With a `small` form of the workload, that screens them, but for those `begun` on the original. They are
    confirmed on the original.
    """
    search = _Search(investigation)
    signs = signs_of(investigation, _typical(search.without))
    report = investigation.entry.script.report
    choice = switches.choose(signs, report.workarounds if report else ())
    good = good_side(investigation)

    usable = {}
    not_tried = []
    for switch in choice.worth_trying:
        if switches.lifts_cap(switch, signs.record):
            not_tried.append(switch.name)
        else:
            usable[switch.name] = switch
    left_out = choice.left_out
    if good and good.switch and good.only_adds_a_switch:
        search.take_from_old_side(good.switch)
        usable.pop(good.switch.name, None)
        left_out = [switch for switch in left_out if switch.name != good.switch.name]
    to_try = {name: switch for name, switch in usable.items() if only is None or name in only}

    out_of_time = False
    try:
        # All are screened before any is confirmed: those that change nothing sharpen a failure's rate.
        search.screen(to_try, small, begun)
        # Each switch is one more chance for an intermittent failure to stay away by luck.
        search.confirm(risk=RISK / max(1, len(usable)))
    except OutOfTime:
        out_of_time = True
    unconfirmed = search.give_up_waiting()
    trials = investigation.trials
    reached = {*trials, *(switch.name for switch in search.unavailable)}
    return Workarounds(
        tuple(sorted(search.found, key=lambda workaround: workaround.seconds or 0.0)),
        tried=len(trials),
        unknown=len([trial for trial in trials.values() if trial.status is Status.UNKNOWN]),
        not_tried=tuple(not_tried),
        left=len(usable.keys() - reached),
        unconfirmed=tuple(unconfirmed),
        left_out=(*search.unavailable, *left_out),
        raiser=signs.raiser,
        good_side=good,
        useless=tuple(name for name, trial in trials.items() if isinstance(trial, Shows)),
        out_of_time=out_of_time,
    )


def signs_of(investigation: Investigation, witness: Record) -> Signs:
    """Return what an attempt with the trouble shows, beside one of the old side if there is one."""
    _, old = investigation.jobs()
    if old is None:
        return Signs(witness)
    [[old_record]] = investigation.sampler.sample([old], 1)
    return Signs(witness, old_record)


def require_in_fresh_process(tracker: Tracker, start: Job) -> Shows:
    """Return the trial that confirms the start. Raises Undecided if only its forks have the trouble."""
    trial = tracker.trial(start, confirm=True)
    if not isinstance(trial, Shows):
        raise Undecided(f"only forked attempts have it (fresh: {trial}); try --start fresh")
    return trial


def _typical(records: Records) -> Record:
    """Return an attempt that went wrong, if any did."""
    for record in records:
        if failures.found_in([record]):
            return record
    return records[0]


class _Search:
    """The trials of the switches, in a state that can be answered from whenever the budget runs out."""

    def __init__(self, investigation: Investigation) -> None:
        self._investigation = investigation
        self._trials = investigation.trials
        self._start, self._old = investigation.jobs()
        self._tracker = investigation.follow(self._start, self._old)
        fresh = require_in_fresh_process(self._tracker, self._start)
        # Speed is held against fresh attempts, of which a search with forks has made too few.
        [self.without] = investigation.sampler.sample([self._start], max(MIN_ATTEMPTS, len(fresh.records)))
        self._old_records = investigation.sampler.sample([self._old], MIN_ATTEMPTS)[0] if self._old else []
        self._waiting: list[tuple[Switch, Job]] = []  # they passed screening
        self.found: list[Workaround] = []
        self.unavailable: list[LeftOut] = []

    def take_from_old_side(self, switch: Switch) -> None:
        """Count the switch that the old side has. Finding the trouble has confirmed that it clears it."""
        trial = Clear("the old side has it", tuple(self._old_records))
        self._trials[switch.name] = trial
        assert self._old
        priced = _priced(switch, trial, self.without, ())
        self.found.append(replace(priced, install=self._added_pins(self._old)))

    def screen(
        self, to_try: Mapping[str, Switch], small: Investigation | None, begun: Container[str]
    ) -> None:
        small_tracker = None
        for name in sorted(to_try, key=lambda name: name not in begun):  # those cost no further attempt
            switch = to_try[name]
            job = _job(self._investigation, switch)
            if job.obstacle:
                self.unavailable.append(LeftOut(name, Unmet.NOT_INSTALLED, job.obstacle))
                continue
            trial = None
            if small and name not in begun:
                small_tracker = small_tracker or small.follow_start()
                trial = small_tracker.trial(_job(small, switch))
            # A cut-down script need not work beyond its failure.
            if trial is None or isinstance(trial, Unknown):
                trial = self._tracker.trial(job)
            self._trials[name] = trial
            if isinstance(trial, Clear):
                self._waiting.append((switch, job))

    def confirm(self, risk: float) -> None:
        # A short budget is better spent on a switch that leaves the graphs their speed.
        self._waiting.sort(key=lambda waiting: waiting[0].name == "eager")
        while self._waiting:
            switch, job = self._waiting[0]
            workaround = self._confirmed(switch, job, risk)
            if workaround:
                self._tracker.require_still_there(self._start)
                self.found.append(workaround)
            del self._waiting[0]

    def give_up_waiting(self) -> list[Workaround]:
        """Return the switches that passed screening, and that no attempt has spoken against since."""
        unconfirmed = []
        for switch, job in self._waiting:
            screened = self._trials[switch.name]
            key = job.case.key
            made = [
                record for (case, _), record in self._investigation.sampler.records.items() if case == key
            ]
            failed = failures.found_in(made, unlike=screened.records)
            judged = _unless_new_defect(screened, self.without)
            if failed:
                judged = Unknown(f"passed screening, and then had {failed[0]}", tuple(made))
            elif isinstance(judged, Clear):
                judged = Unknown(f"only screened: {screened}", screened.records, screened.ratio)
                unconfirmed.append(Workaround(switch, install=self._added_pins(job)))
            self._trials[switch.name] = judged
        return unconfirmed

    def _confirmed(self, switch: Switch, job: Job, risk: float) -> Workaround | None:
        trial = _unless_new_defect(self._tracker.trial(job, confirm=True, risk=risk), self.without)
        reference = self._old or (None if _has_wrong_results(self.without) else self._start)
        still_changed: tuple[ChangedResult, ...] = ()
        # A repro's own switch may well compute something else.
        if isinstance(trial, Clear) and reference and not switch.params:
            still_changed = self._changes(reference, job)
        # If nothing finishes without it, the release may be what changed those results.
        if still_changed and ended_well(self.without):
            already = self._changes(self._old, self._start) if self._old else ()
            trial = _unless_new_change(trial, still_changed, already)
        self._trials[switch.name] = trial
        if not isinstance(trial, Clear):
            return None
        priced = _priced(switch, trial, self.without, self._old_records)
        return replace(priced, still_changed=still_changed, install=self._added_pins(job))

    def _changes(self, old: Job, new: Job) -> tuple[ChangedResult, ...]:
        return changed_results(self._investigation.sampler, old, new, self._investigation.criteria)

    def _added_pins(self, job: Job) -> tuple[str, ...]:
        before = self._start.case.environment.packages
        packages = job.case.environment.packages
        return tuple(
            f"{name}=={version}" for name, version in packages.items() if before.get(name) != version
        )


def _job(investigation: Investigation, switch: Switch) -> Job:
    side = replace(investigation.side, switches=(switch,))
    job = investigation.job(side)
    start, _ = investigation.jobs()
    environment = job.case.environment
    if job.obstacle or environment.packages == start.case.environment.packages:
        return job
    # A table's column holds one set of packages.
    environment = replace(environment, label=f"{environment.label} + tf-keras")
    return replace(job, case=replace(job.case, environment=environment))


def _unless_new_defect(trial: Trial, without: Records) -> Trial:
    """A switch that clears the trouble and brings a new defect is no workaround."""
    if not isinstance(trial, Clear):
        return trial
    for failure in failures.found_in(trial.records, unlike=without):
        if ended_well(without) or failure.signature.what in _RUINOUS:
            return OtherTrouble(str(failure), trial.records, trial.ratio)
    return trial


def _has_wrong_results(records: Records) -> bool:
    """Whether they have a defect that spoils what they compute, so that a cure has to change that."""
    spoiling = (*_RUINOUS, Kind.RESTORE_FAILURE)
    return any(failure.signature.what in spoiling for failure in failures.found_in(records))


def _unless_new_change(
    trial: Trial, with_it: tuple[ChangedResult, ...], without_it: tuple[ChangedResult, ...]
) -> Trial:
    """Nor is a switch that changes a result which was right without it."""
    known = {change.family for change in without_it}
    for change in with_it:
        if change.family not in known:
            return OtherTrouble(str(change), trial.records, trial.ratio)
    return trial


def _priced(switch: Switch, trial: Trial, without: Records, old: Records) -> Workaround:
    def against(records: Records) -> Ratio | None:
        shared_measure = costs.speed_measure([*records, *trial.records])
        return costs.ratio(records, trial.records, shared_measure, Rule(paired=False))

    measure = costs.speed_measure(trial.records)
    return Workaround(
        switch,
        measure,
        seconds=statistics.median(costs.figures(trial.records, measure) or [0.0]),
        against_none=against(without),
        against_old=trial.ratio or against(old),
        remaining=tuple(failure.signature for failure in failures.found_in(trial.records)),
    )
