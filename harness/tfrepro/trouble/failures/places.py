"""Where in the user's code an attempt failed.

In a copy of that code, the place is the same lines. Once the code has been cut down, or where a thread goes
round in a loop, there are no such lines, and the place is told by marks.
"""

import ast
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tfrepro.catalog import syntax
from tfrepro.diagnosis import ending_exception
from tfrepro.model import Activity, Frame, Outcome, Record
from tfrepro.trouble.attempts import Records
from tfrepro.trouble.source import OwnFrame, Source

Stack = Sequence[Frame]


@dataclass(frozen=True)
class Mark:
    """Where one thread is."""

    names: frozenset[str]  # that its statement, or the head of its loop, mentions
    waits_in: tuple[str, ...] = ()  # the library's first and last call under it, if it is blocked
    is_loop: bool = False

    def is_among(self, others: Iterable["Mark"]) -> bool:
        """Whether one of the others can be this place, with some of its statement cut away."""
        for other in others:
            if (
                other.waits_in == self.waits_in
                and other.is_loop == self.is_loop
                and other.names <= self.names
            ):
                return True
        return False


def stacks(record: Record) -> list[Stack]:
    """Return an error's traceback, or else the stack of each thread, the one that matters most first."""
    evidence = record.evidence
    if evidence is None:
        return []
    if record.result.outcome is Outcome.ERROR:
        raised = ending_exception(evidence)
        return [raised.frames if raised else evidence.exit_frames]
    return [thread.frames for thread in evidence.threads]


def first_thread(record: Record, source: Source) -> list[OwnFrame]:
    """Return the user's frames on the stack that matters most."""
    found = stacks(record)
    return source.own_frames(found[0]) if found else []


def marks(record: Record, source: Source, threads: int | None = None) -> set[Mark]:
    """Return where each thread is, or only the first few."""
    found: set[Mark] = set()
    for number, stack in enumerate(stacks(record)[:threads]):
        found |= _marks_of_thread(record, source, stack, is_first=number == 0)
    return found


def lasting_marks(examples: Records, source: Source) -> set[Mark]:
    """Return the marks that belong to a failure, rather than to one attempt of it."""
    if not examples:
        return set()
    if len(examples) == 1:  # its other threads may be anywhere
        return marks(examples[0], source, threads=1)
    return set.intersection(*(marks(record, source) for record in examples))


def has_the_lines_of(copy: Sequence[OwnFrame], original: Sequence[OwnFrame]) -> bool:
    """Whether each frame of an original is on a copy's stack, in order. A wrapper may add its own between."""
    matched = 0
    for frame in copy:
        if matched < len(original) and frame.is_copy_of(original[matched]):
            matched += 1
    return matched == len(original)


def _marks_of_thread(record: Record, source: Source, stack: Stack, *, is_first: bool) -> set[Mark]:
    activity = record.evidence.activity if record.evidence else None
    frames = source.own_frames(stack)
    if not frames:
        if is_first and activity is Activity.BLOCKED:  # as at the interpreter's exit
            functions = [frame.function for frame in stack if not frame.native]
            return {Mark(frozenset(), tuple(functions[-1:]))}
        return set()
    innermost = frames[-1]
    sleeps = "sleep" in innermost.names
    if sleeps and not is_first:  # it only keeps watch
        return set()
    loops = _endless_loops(record, frames)
    if loops and (sleeps or activity is Activity.BUSY):
        return {Mark(syntax.words(syntax.head(loop)), is_loop=True) for loop in loops}
    if activity is Activity.BLOCKED:
        ends = innermost.library_frames[:1] + innermost.library_frames[-1:]
        return {Mark(innermost.names, tuple(frame.function for frame in ends))}
    return {Mark(innermost.names)}


def _endless_loops(record: Record, frames: Sequence[OwnFrame]) -> list[ast.stmt]:
    """Return the loops that a thread may be going round in. Only a timeout can be blamed on a `for`."""
    loops = []
    for frame in frames:
        for loop in frame.loops:
            if isinstance(loop, ast.While) or record.result.outcome is Outcome.TIMEOUT:
                loops.append(loop)
    return loops
