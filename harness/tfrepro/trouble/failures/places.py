"""Where in the user's code an attempt failed, in a form that outlasts moving and cutting down that code."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass

from tfrepro.catalog import syntax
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

    def fits(self, original: "Mark") -> bool:
        """Whether this can be the original's place, with some of the statement cut away."""
        same_kind = self.waits_in == original.waits_in and self.is_loop == original.is_loop
        return same_kind and self.names <= original.names


def stacks(record: Record) -> list[Stack]:
    """Return an error's traceback, or else the stack of each thread, the one that matters most first."""
    evidence = record.evidence
    if evidence is None:
        return []
    if evidence.raised and record.result.outcome is Outcome.ERROR:
        return [evidence.raised.frames]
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


def call_chain(record: Record, source: Source) -> list[str]:
    """Return the user's statements that led to an error, each told apart from its like in the same file.

    Strings are left out, since a report's script has lost its private ones.
    """
    chain = []
    for frame in first_thread(record, source):
        outline = _outline(frame.statement)
        earlier = 0
        for node in ast.walk(frame.module):
            if (
                isinstance(node, ast.stmt)
                and node.lineno < frame.statement.lineno
                and _outline(node) == outline
            ):
                earlier += 1
        chain.append(f"{earlier} {outline}")
    return chain


def _outline(statement: ast.stmt) -> str:
    parts = [type(statement).__name__]
    for node in syntax.walk(syntax.head(statement)):
        if isinstance(node, ast.Name):
            parts.append(node.id)
        elif isinstance(node, ast.Attribute):
            parts.append(node.attr)
    return " ".join(parts)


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
