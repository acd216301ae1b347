"""The ways in which tfrepro can make one more attempt of a case.

Only this module writes an experiment's stored form: `controlled`, `undone`, `twin_of` and `inspect`.
"""

from dataclasses import dataclass, replace

from tfrepro.model.setting import Environment
from tfrepro.model.workload import Value, Workload


@dataclass(frozen=True)
class Repeat:
    """The work as it is, in a fresh process."""


@dataclass(frozen=True)
class Fork:
    """The work as it is, forked from a process that has imported TensorFlow already."""


@dataclass(frozen=True)
class Controlled:
    """The work with the same random numbers as the other side, and with the old side's weights.

    From the second round on, its weights are nudged by a rounding error, which shows how far that can go.
    """

    undone: tuple[str, ...] = ()  # the known changes of Keras 3 that are undone in it, in order


@dataclass(frozen=True)
class Disturbed:
    """A nudged controlled attempt with a fast clock and more memory, which shows what depends on those."""

    undone: tuple[str, ...] = ()


@dataclass(frozen=True)
class Watched:
    """The work as it is, recorded as a controlled attempt is. It is for a script that controls itself."""


@dataclass(frozen=True)
class Inspection:
    """The work under one of the worker's inspectors, such as the profiler."""

    name: str
    options: tuple[tuple[str, Value], ...]
    undone: tuple[str, ...] = ()


Experiment = Repeat | Fork | Controlled | Disturbed | Watched | Inspection


def experiment_of(workload: Workload) -> Experiment:
    if workload.inspect or workload.reseeded is not None:
        return Inspection(workload.tag, tuple(workload.inspect.items()), workload.undone)
    if workload.controlled == "controlled":
        return Controlled(workload.undone)
    if workload.controlled == "disturbed":
        return Disturbed(workload.undone)
    if workload.controlled:
        return Watched()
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
        case Controlled() | Disturbed():
            name = type(experiment).__name__.lower()
            return _undoing(replace(_derived(workload, name), controlled=name), experiment.undone)
        case Watched():
            return replace(_derived(workload, "watched"), controlled="watched")
        case Inspection():
            inspected = replace(workload, tag=experiment.name, inspect=dict(experiment.options))
            return _undoing(inspected, experiment.undone)


def as_made_in(environment: Environment, experiment: Experiment) -> Experiment:
    """Without Keras 3 there is nothing to undo, so one attempt serves whatever the other side undoes."""
    if isinstance(experiment, Controlled | Disturbed | Inspection) and not environment.has_keras_3:
        return replace(experiment, undone=())
    return experiment


def subject_key(workload: Workload) -> str:
    """Return the key of the workload that this one is an experiment on, or else its own."""
    return workload.twin_of or workload.key


def is_ordinary(workload: Workload) -> bool:
    """Whether its attempts do the work as the user wrote it, so that how they end is the work's own."""
    return isinstance(experiment_of(workload), Repeat | Fork)


def _derived(workload: Workload, tag: str) -> Workload:
    return replace(workload, tag=f"{workload.tag} {tag}".lstrip(), twin_of=workload.key)


def _undoing(workload: Workload, names: tuple[str, ...]) -> Workload:
    if not names:
        return workload
    return replace(workload, tag=f"{workload.tag}, undoing {', '.join(names)}", undone=names)
