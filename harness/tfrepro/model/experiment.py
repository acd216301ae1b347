"""The ways in which tfrepro can make one more attempt of a case.

Only this module reads or writes `reseeded`, `twin_of` and `inspect`, which are an experiment's stored form.
"""

from dataclasses import dataclass, replace

from tfrepro.model.workload import Value, Workload


@dataclass(frozen=True)
class Repeat:
    """The work as it is, in a fresh process."""


@dataclass(frozen=True)
class Fork:
    """The work as it is, forked from a process that has imported TensorFlow already."""


@dataclass(frozen=True)
class Reseed:
    """The work with other random numbers in each round, which shows how far chance moves its results."""

    streams: tuple[str, ...]  # whose seeds are shifted; with none, only what is unseeded varies


@dataclass(frozen=True)
class FastClock:
    """The work with a clock that runs fast, which shows the printed numbers that are timings."""


@dataclass(frozen=True)
class Inspection:
    """The work under one of the worker's inspectors, such as the profiler."""

    name: str
    options: tuple[tuple[str, Value], ...]


Experiment = Repeat | Fork | Reseed | FastClock | Inspection

SAME_SEEDS = Reseed(())
OTHER_SEEDS = Reseed(("tensorflow", "python"))
OTHER_SEEDS_AND_DATA = Reseed(("tensorflow", "python", "numpy"))

_RESEED_TAGS = {SAME_SEEDS: "again", OTHER_SEEDS: "other seeds", OTHER_SEEDS_AND_DATA: "other seeds and data"}
_CLOCK = ("clock",)


def experiment_of(workload: Workload) -> Experiment:
    if workload.inspect:
        return Inspection(workload.tag, tuple(workload.inspect.items()))
    if workload.reseeded == _CLOCK:
        return FastClock()
    if workload.reseeded is not None:
        return Reseed(workload.reseeded)
    if workload.twin_of:
        return Fork()
    return Repeat()


def under_experiment(workload: Workload, experiment: Experiment) -> Workload:
    """Return the workload that makes an experiment on another. Its tag makes it a case of its own."""
    match experiment:
        case Repeat():
            return workload
        case Fork():
            return _derived(workload, "forked")
        case Reseed():
            return replace(_derived(workload, _RESEED_TAGS[experiment]), reseeded=experiment.streams)
        case FastClock():
            return replace(_derived(workload, "fast clock"), reseeded=_CLOCK)
        case Inspection():
            return replace(workload, tag=experiment.name, inspect=dict(experiment.options))


def subject_key(workload: Workload) -> str:
    """Return the key of the workload that this one is an experiment on, or else its own."""
    return workload.twin_of or workload.key


def is_ordinary(workload: Workload) -> bool:
    """Whether its attempts do the work as the user wrote it, so that how they end is the work's own."""
    return isinstance(experiment_of(workload), Repeat | Fork)


def _derived(workload: Workload, tag: str) -> Workload:
    return replace(workload, tag=f"{workload.tag} {tag}".lstrip(), twin_of=workload.key)
