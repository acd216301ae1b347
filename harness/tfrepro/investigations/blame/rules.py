"""The order of the rules, and those for explanations and for endings other than an exception."""

import re
from collections.abc import Callable
from dataclasses import replace

from tfrepro.diagnosis import ending_exception
from tfrepro.investigations.blame import errors, known, sides
from tfrepro.investigations.blame.clues import Clues, release_of
from tfrepro.investigations.blame.stack import PROJECTS, project_of, read_stack
from tfrepro.model import (
    Arises,
    Aspect,
    Blame,
    Culprit,
    Kind,
    Outcome,
    Project,
    Reason,
    Topic,
    Whose,
)

# No switch tells whose these are: turning off a compiler ends any compiling, and may need less memory.
_NOT_TOLD_BY_SWITCHES = (Outcome.OOM, Outcome.TIMEOUT, Kind.RECOMPILE, Kind.RETRACING, Kind.OOM_DEVICE)
# Code may rightly do something else in a graph than eagerly, but it should never end in these.
_TOLD_BY_EAGER = (Outcome.CRASH, Kind.NATIVE_ABORT, Kind.NAN_LOSS)
_KEEPS = re.compile(r"\.(?:append|extend|add|insert|setdefault)\(|\] = ")


def assign(clues: Clues) -> Blame:
    found = Blame(Whose.UNKNOWN, Reason.NO_EVIDENCE)
    for rule in _RULES:
        if decided := rule(clues):
            found = decided
            break
    return replace(
        found,
        works_in=release_of(clues.older, unlike=clues.witness) if clues.older else "",
        compared=clues.worked_before or clues.failed_before,
        remedies=known.remedies(clues),
    )


def _setup(clues: Clues) -> Blame | None:
    if clues.witness.result.setup_failed or clues.what == Kind.GPU_SETUP:
        return Blame(Whose.SETUP, Reason.GPU_SETUP)
    return None


def _exception(clues: Clues) -> Blame | None:
    evidence = clues.witness.evidence
    if clues.what not in (Outcome.ERROR, Kind.CHILD_FAILURE) or evidence is None:
        return None
    raised = ending_exception(evidence)
    if clues.what == Kind.CHILD_FAILURE:
        raised = evidence.deaths[0].raised if evidence.deaths else None
    if raised:
        return errors.of_exception(clues, raised) or Blame(Whose.UNKNOWN, Reason.NO_EVIDENCE)
    if evidence.deaths:  # of a signal
        return None
    return sides.by_switch(clues, sides.OPTIMISATIONS) or Blame(Whose.UNKNOWN, Reason.OWN_CHECK)


def _wrong_value(clues: Clues) -> Blame | None:
    explained = clues.explanation
    value = explained.wrong_value if explained else None
    if explained is None or value is None:
        return None
    op = explained.suspects[0]
    place = str(op.place or "")
    if value.on_old_side:
        return Blame(Whose.KNOWN, Reason.OLD_SIDE_WRONG, Project.TENSORFLOW, op.name, place)
    if value.arises is Arises.COMPILED:
        return Blame(Whose.UPSTREAM, Reason.WORKS_EAGERLY, Project.TENSORFLOW, op.name, place)
    if value.arises is Arises.SIDES:
        return Blame(Whose.UPSTREAM, Reason.OP_DIFFERS, Project.TENSORFLOW, op.name, place)
    if value.refusal:  # XLA only hides the op's own check
        is_scripts = value.refusal == "InvalidArgumentError" and not clues.worked_before
        whose = Whose.SCRIPT if is_scripts else Whose.UNKNOWN
        return Blame(whose, Reason.REFUSED, Project.TENSORFLOW, op.name, place)
    if not value.is_mathematical or clues.worked_before:
        return None
    if value.arises is Arises.DATA:
        return Blame(Whose.SCRIPT, Reason.BAD_DATA, subject=op.name, place=place)
    if value.losses:
        return Blame(Whose.SCRIPT, Reason.DIVERGED, subject=op.name, place=place)
    if value.in_keras:  # it may be Keras that should have guarded against it
        return Blame(Whose.UNKNOWN, Reason.MATHEMATICS, clues.keras, op.name, place)
    subject = f"the gradient of {op.name}" if op.gradient else op.name
    return Blame(Whose.SCRIPT, Reason.MATHEMATICS, subject=subject, place=place)


def _own_habit(clues: Clues) -> Blame | None:
    """The explanation shows the script doing something that troubles any release."""
    explained = clues.explanation
    if explained is None or not explained.suspects or clues.worked_before:
        return None
    first = explained.suspects[0]
    own_line = first.place.code if first.place else ""
    reason = None
    if first.kind is Culprit.GRAPH_GROWTH:
        reason = Reason.GRAPH_GROWS
    elif any(suspect.kind is Culprit.QUEUE_RUNNER for suspect in explained.suspects):
        reason = Reason.QUEUE_NOT_STARTED
    elif explained.topic in (Topic.LEAK, Topic.MEMORY) and _is_kept(first.kind, own_line):
        reason = Reason.KEPT
    elif first.kind in (Culprit.ARGUMENT, Culprit.FUNCTION) and own_line:
        reason = Reason.TRACED_AGAIN
    return Blame(Whose.SCRIPT, reason, place=str(first.place or "")) if reason else None


def _is_kept(kind: Culprit, line: str) -> bool:
    """Whether what piles up is made on a line that puts something into a list, a set or a dictionary."""
    return kind in (Culprit.ARRAYS, Culprit.OBJECTS, Culprit.TENSORS) and bool(_KEEPS.search(line))


def _hang(clues: Clues) -> Blame | None:
    evidence = clues.witness.evidence
    if clues.what != Outcome.HANG or evidence is None or clues.worked_before:
        return None
    if evidence.stuck_fork:
        return Blame(Whose.SCRIPT, Reason.LATE_FORK)
    stacks = [read_stack(thread.frames, clues) for thread in evidence.threads]
    if stacks and all(stack.place and not stack.frames for stack in stacks):
        return Blame(Whose.SCRIPT, Reason.OWN_WAIT, place=stacks[0].place)
    return None


def _switch(clues: Clues) -> Blame | None:
    if clues.what in _NOT_TOLD_BY_SWITCHES:
        return None
    names = sides.GRAPH_SWITCHES if clues.what in _TOLD_BY_EAGER else sides.OPTIMISATIONS
    if sides.changed_projects(clues) == [clues.keras]:
        return None  # it is Keras that now asks for what the switch turns off
    return sides.by_switch(clues, names)


def _crash(clues: Clues) -> Blame | None:
    """No input should crash TensorFlow. A crash after it ran out of memory says nothing."""
    result, evidence = clues.witness.result, clues.witness.evidence
    if clues.what != Outcome.CRASH or evidence is None:
        return None
    if result.finding(Kind.OOM_DEVICE) or result.finding(Kind.OOM_HOST):
        return Blame(Whose.UNKNOWN, Reason.NO_EVIDENCE)
    importing = [project_of(name, clues) for name in evidence.importing]
    others = [name for name in importing if name not in PROJECTS]
    if others:
        return Blame(Whose.LIBRARY, Reason.CRASH, others[-1])
    if importing:  # as on a processor that lacks an instruction
        return Blame(Whose.UNKNOWN, Reason.NO_EVIDENCE)
    stack = read_stack(evidence.threads[0].frames if evidence.threads else (), clues)
    if stack.innermost == Project.TENSORFLOW:
        return Blame(Whose.UPSTREAM, Reason.CRASH, Project.TENSORFLOW, place=stack.place)
    if stack.innermost and stack.innermost not in PROJECTS:
        return Blame(Whose.LIBRARY, Reason.CRASH, stack.innermost, place=stack.place)
    return None


def _failed_pass(clues: Clues) -> Blame | None:
    if clues.what == Kind.GRAPPLER_FAILURE:
        return Blame(Whose.UPSTREAM, Reason.FAILED_PASS, Project.TENSORFLOW)
    return None


def _regression(clues: Clues) -> Blame | None:
    """Other words, files or saved state are no sign of a bug, since releases change those on purpose."""
    is_wording = clues.change is not None and clues.change.aspect in (Aspect.TEXT, Aspect.COUNT)
    if is_wording or clues.what == Kind.RESTORE_FAILURE:
        return None
    return sides.by_regression(clues)


_RULES: tuple[Callable[[Clues], Blame | None], ...] = (
    known.reported,
    known.known_change,
    known.fixed,
    _setup,
    _exception,
    _wrong_value,
    known.changed_default,
    _own_habit,
    _hang,
    _switch,
    _crash,
    _failed_pass,
    _regression,
)
