"""What tells a draft's failure from another with the same signature: its places, numbers and cause."""

import ast
import re
from collections.abc import Iterator, Sequence

from tfrepro.catalog import imports
from tfrepro.diagnosis import root_cause
from tfrepro.investigations.reduction import syntax
from tfrepro.investigations.reduction.draft import Draft
from tfrepro.investigations.reduction.guards import A_FILE
from tfrepro.model import Activity, Frame, Outcome, Record

Mark = tuple[frozenset[str], tuple[str, ...]]  # the names in a statement, and the library's calls under it
_FILE_ERRORS = (
    *("FileNotFoundError", "FileExistsError", "IsADirectoryError", "NotADirectoryError", "PermissionError"),
    *("NotFoundError", "AlreadyExistsError"),  # TensorFlow's
)

_NUMBER = re.compile(r"(?<![\w./-])\d+(?![\w/])")


def numbers(record: Record) -> list[str]:
    raised = record.result.outcome is Outcome.ERROR and record.evidence and record.evidence.raised
    return _NUMBER.findall(root_cause(raised).message) if raised else []


def _stacks(record: Record) -> list[Sequence[Frame]]:
    evidence = record.evidence
    if evidence and evidence.raised and record.result.outcome is Outcome.ERROR:
        return [evidence.raised.frames]
    return [thread.frames for thread in evidence.threads] if evidence else []


def _own_frames(
    draft: Draft, stack: Sequence[Frame]
) -> Iterator[tuple[ast.stmt, list[ast.stmt], list[Frame]]]:
    """Yield each of the draft's statements on a stack, with the loops around it and the frames under it."""
    frames, texts = [frame for frame in stack if not frame.native], draft.texts()
    last = draft.header.count("\n") + draft.files[draft.main].count("\n")
    for at, frame in enumerate(frames, 1):
        path = max((p for p in texts if frame.file.replace("\\", "/").endswith(f"/{p}")), key=len, default="")
        tree = imports.parse(texts[path]) if path and "-packages" not in frame.file else None
        is_footer = path == draft.main and (frame.line or 0) > last
        if tree and not is_footer and (statement := syntax.statement_at(tree, frame.line or 0)):
            around = (statement, *syntax.ancestors(statement, syntax.parents([tree])))
            under = [each for each in frames[at:] if "/tfrepro/worker/" not in each.file]
            yield statement, [node for node in around if isinstance(node, syntax.Loop)], under


def marks(draft: Draft, record: Record) -> set[Mark]:
    """Return where each thread is: its statement, or the loop that it goes round in."""
    found: set[Mark] = set()
    activity = record.evidence and record.evidence.activity
    for number, stack in enumerate(_stacks(record)):
        if not (own := list(_own_frames(draft, stack))):
            if not number and activity is Activity.BLOCKED:  # as at the interpreter's exit
                found.add((frozenset(), tuple([f.function for f in stack if not f.native][-1:])))
            continue
        statement, _, under = own[-1]
        names = syntax.words(syntax.head(statement))
        loops = [loop for _, around, _ in own for loop in around]
        loops = [
            loop for loop in loops if isinstance(loop, ast.While) or record.result.outcome is Outcome.TIMEOUT
        ]
        if number and "sleep" in names:  # it only keeps watch
            continue
        if loops and (activity is Activity.BUSY or "sleep" in names):
            found |= {(syntax.words(syntax.head(loop)), ("loop",)) for loop in loops}
        else:
            ends = [*under[:1], *under[-1:]] if activity is Activity.BLOCKED else []
            found.add((names, tuple(frame.function for frame in ends)))
    return found


def missing(record: Record) -> str:
    raised = record.evidence and record.evidence.raised
    cause = root_cause(raised) if raised else None
    if cause and cause.type in ("AttributeError", "KeyError"):
        return "".join(re.findall(r"'([^']+)'", cause.message)[-1:])
    return A_FILE if cause and cause.type in _FILE_ERRORS else ""


def verdict(draft: Draft, record: Record) -> ast.stmt | None:
    """Return the failing statement, if it is a check of the user's rather than a call that went wrong."""
    raised = record.evidence and record.evidence.raised
    own = list(_own_frames(draft, raised.frames)) if raised else []
    if raised and own and (isinstance(own[-1][0], ast.Raise | ast.Assert) or raised.type == "AssertionError"):
        return own[-1][0]
    return None


def is_at(draft: Draft, record: Record, line: str) -> bool:
    """Whether an attempt's first thread is at a line of the original, or in the loop that this line heads."""
    frames = _own_frames(draft, next(iter(_stacks(record)), ()))
    text = " ".join(ast.unparse(node) for statement, loops, _ in frames for node in (statement, *loops[:1]))
    return set(re.findall(r"\w+", line.partition("#")[0])) <= set(re.findall(r"\w+", text))
