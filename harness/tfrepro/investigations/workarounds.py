"""Try one switch at a time, confirm those that clear a trouble, and measure what they cost."""

import statistics
from collections.abc import Container, Sequence
from dataclasses import replace

from tfrepro.investigations import switches
from tfrepro.investigations.search import Investigation, has_it
from tfrepro.model import (
    MIN_ATTEMPTS,
    RISK,
    ChangedResult,
    Criteria,
    Kind,
    Question,
    Ratio,
    Record,
    Status,
    Switch,
    Trial,
    Workaround,
    Workarounds,
)
from tfrepro.trouble import costs, failures, results
from tfrepro.trouble.trackers import Undecided

# An attempt that ends in these is no success, even if the failing one never came far enough to show them.
_RUINOUS = (Kind.NAN_LOSS, Kind.GPU_FAULT)


def workarounds(
    investigation: Investigation, small: Investigation | None = None, only: Container[str] | None = None
) -> Workarounds:
    """Try every switch that applies, or `only` some.

    With a `small` form of the workload, that screens them. They are confirmed on the original.
    """
    side, sampler, trials = investigation.side, investigation.sampler, investigation.trials
    start, old = investigation.jobs()
    tracker = investigation.follow(start, old)
    confirmed = tracker.trial(start, confirm=True)
    if confirmed.status is not Status.SHOWS:
        raise Undecided(f"only forked attempts have it (fresh: {confirmed}); try --start fresh")
    # Speed is held against fresh attempts, of which a search with forks has made too few.
    [seen] = sampler.sample([start], max(MIN_ATTEMPTS, len(confirmed.records)))
    typical = next((record for record in seen if failures.found_in([record])), seen[0])
    report = investigation.entry.script.report
    found = switches.applicable(typical, report.workarounds if report else ())
    usable = {switch.name: switch for switch in found if not switches.lifts_cap(switch, typical)}
    to_try = {name: switch for name, switch in usable.items() if only is None or name in only}
    jobs = {name: investigation.job(replace(side, switches=(switch,))) for name, switch in to_try.items()}
    # All are screened before any is confirmed: those that change nothing sharpen the failure's rate.
    screen = small.follow(*small.jobs()) if small else tracker
    for name, switch in to_try.items():
        trials[name] = screen.trial((small or investigation).job(replace(side, switches=(switch,))))
        if small and has_it(trials[name]) is None:  # a cut-down script need not work beyond its failure
            trials[name] = tracker.trial(jobs[name])
    for name in [name for name, trial in trials.items() if trial.status is Status.CLEAR]:
        # Each switch is one more chance for a flaky failure to stay away by luck.
        trials[name] = _unless_worse(tracker.trial(jobs[name], confirm=True, risk=RISK / len(usable)), seen)
    before, left = sampler.sample([old], MIN_ATTEMPTS)[0] if old else [], {}
    for name in [name for name, trial in trials.items() if trial.status is Status.CLEAR]:
        if not to_try[name].params:  # a repro's own switch may well compute something else
            trials[name], left[name] = _unless_changed(trials[name], seen, before, investigation.criteria)
    if clear := [name for name, trial in trials.items() if trial.status is Status.CLEAR]:
        tracker.require_still_there(start)
    priced = [
        replace(_priced(to_try[name], trials[name], seen, before), still_changed=left.get(name, ()))
        for name in clear
    ]
    return Workarounds(
        tuple(sorted(priced, key=lambda workaround: workaround.seconds or 0.0)),
        tried=len(trials),
        unknown=sum(trial.status is Status.UNKNOWN for trial in trials.values()),
        not_tried=tuple(switch.name for switch in found if switch.name not in usable),
        left=len(usable) - len(to_try),
    )


def _unless_worse(trial: Trial, seen: Sequence[Record]) -> Trial:
    """A switch that clears the trouble and brings a new defect is no workaround."""
    finished = any(record.ok for record in seen)
    for failure in failures.found_in(trial.records, unlike=seen) if trial.status is Status.CLEAR else ():
        if finished or failure.signature.what in _RUINOUS:
            return replace(trial, status=Status.OTHER, instead=failure.signature)
    return trial


def _unless_changed(
    trial: Trial, without: Sequence[Record], old: Sequence[Record], criteria: Criteria
) -> tuple[Trial, tuple[ChangedResult, ...]]:
    """Nor is one that changes a result. Also returns the results that differ with it and without it."""

    def changed(a: Sequence[Record], b: Sequence[Record]) -> tuple[ChangedResult, ...]:
        comparable = criteria.asks(Question.RESULTS) and results.counted(a) and results.counted(b)
        return results.compare(a, b, criteria).changed if comparable else ()

    found, already = changed(old or without, trial.records), {change.key for change in changed(old, without)}
    brought = next((change for change in found if change.key not in already), None)
    return (replace(trial, status=Status.OTHER, instead=brought), ()) if brought else (trial, found)


def _priced(switch: Switch, trial: Trial, without: Sequence[Record], old: Sequence[Record]) -> Workaround:
    def against(records: Sequence[Record]) -> Ratio | None:
        measure = costs.speed_measure([*records, *trial.records])
        return costs.ratio(records, trial.records, measure, costs.Rule(paired=False))

    measure = costs.speed_measure(trial.records)
    seconds = statistics.median(costs.figures(trial.records, measure) or [0.0])
    remaining = tuple(failure.signature for failure in failures.found_in(trial.records))
    return Workaround(switch, measure, seconds, against(without), trial.ratio or against(old), remaining)
