"""Tell a failure from a lookalike with the same signature, which altered code can easily have.

A signature leaves out places, paths and numbers. A cut-down script, or one that runs without the user's
files, may match it by failing somewhere else or over something else.
"""

import ast
import re
from pathlib import PurePosixPath

from tfrepro.diagnosis import root_cause
from tfrepro.model import Evidence, Kind, Outcome, Raised, Record, Signature, shortened
from tfrepro.trouble.failures import places
from tfrepro.trouble.protocol import Altered

FILE_ERRORS = (
    "FileNotFoundError",
    "FileExistsError",
    "IsADirectoryError",
    "NotADirectoryError",
    "PermissionError",
    "NotFoundError",  # these two are TensorFlow's
    "AlreadyExistsError",
)
FASTER_LEAK = 1.5  # a leak that is this many times as fast is another one

_NUMBER = re.compile(r"(?<![\w./-])\d+(?![\w/])")
_PATH = re.compile(r"[^\s'\";,=()]*/[^\s'\";,=()]+")
_MADE_UP_IN_NAMES = re.compile(r"tmp\w{8}|[0-9a-f-]{8,}|\d+")  # by tempfile, a hash, a clock or a counter


def difference(signature: Signature, record: Record, altered: Altered) -> str:
    """Return how an attempt with a failure's signature is unlike the original, or "" if it is the same."""
    witness = altered.witness
    if record.result.outcome is not witness.result.outcome:
        return f"it ended as {record.result.outcome}, and the original as {witness.result.outcome}"
    if _deaths(record) - _deaths(witness):  # then it is not there to do its part
        return "a thread or a child died that lived in the original"
    was_stuck = record.result.outcome in (Outcome.HANG, Outcome.TIMEOUT)
    if was_stuck and _manner_of_waiting(record) != _manner_of_waiting(witness):
        return "it was stuck in another way than the original"
    if signature.what == Kind.MEMORY_GROWTH and altered.cut_down and _leaks_otherwise(record, witness):
        return "it leaks faster than the original, or in another way"
    if _has_a_place(signature, altered) and not _in_the_same_place(record, altered):
        return _describe_place(record, altered)
    if not altered.cut_down and _missing_files(record) != _missing_files(witness):
        return "it is about another file than in the original"
    if _has_other_numbers(record, altered):
        return "its message has other numbers than the original's"
    return ""


def _has_a_place(signature: Signature, altered: Altered) -> bool:
    if signature.what == Outcome.TIMEOUT:  # a deadline falls anywhere, but cutting can make an endless loop
        return altered.cut_down
    return signature.what in (Outcome.ERROR, Outcome.CRASH, Outcome.HANG)


def _in_the_same_place(record: Record, altered: Altered) -> bool:
    if record.result.outcome is Outcome.ERROR and not altered.cut_down:
        return _has_the_same_calls(record, altered)
    seen = places.marks(record, altered.source)
    for original in places.lasting_marks(altered.examples, altered.examples_source):
        if not any(mark.fits(original) for mark in seen):
            return False
    return True


def _has_the_same_calls(record: Record, altered: Altered) -> bool:
    """Whether the calls of some example are all on the traceback, in order. A wrapper may add its own."""
    seen = places.call_chain(record, altered.source)
    for example in altered.examples:
        remaining = iter(seen)
        if all(call in remaining for call in places.call_chain(example, altered.examples_source)):
            return True
    return not altered.examples


def _describe_place(record: Record, altered: Altered) -> str:
    here = places.first_thread(record, altered.source)
    there = places.first_thread(altered.examples[0], altered.examples_source)
    for new, old in zip(reversed(here), reversed(there), strict=False):
        if _first_line(new.statement) != _first_line(old.statement):
            return f"it came at `{_first_line(new.statement)}`, not at `{_first_line(old.statement)}`"
    return "it came at another place than in the original"


def _first_line(statement: ast.stmt) -> str:
    return shortened(ast.unparse(statement).partition("\n")[0], 100)


def _has_other_numbers(record: Record, altered: Altered) -> bool:
    """Whether an error's numbers changed. They count only if two attempts have shown that they repeat."""
    originals = {each.id: each for each in (altered.witness, *altered.examples)}.values()
    if altered.same_sizes_as is None or len(originals) < 2:
        return False
    if any(_numbers(each) != _numbers(altered.witness) for each in originals):
        return False
    return _numbers(record) != _numbers(altered.same_sizes_as)


def _error(record: Record) -> Raised | None:
    if record.result.outcome is Outcome.ERROR and record.evidence:
        return record.evidence.raised
    return None


def _numbers(record: Record) -> list[str]:
    raised = _error(record)
    return _NUMBER.findall(root_cause(raised).message) if raised else []


def _missing_files(record: Record) -> list[str]:
    """Return the last name of each path in an error about a file. Its folder differs between machines."""
    raised = _error(record)
    if raised is None or root_cause(raised).type not in FILE_ERRORS:
        return []
    names = []
    for path in _PATH.findall(root_cause(raised).message.replace("\\", "/")):
        names.append(_MADE_UP_IN_NAMES.sub("_", PurePosixPath(path).name))
    return names


def _deaths(record: Record) -> set[tuple[str, int | None, str]]:
    deaths = record.evidence.deaths if record.evidence else ()
    return {(death.what, death.signal, death.exception.partition(":")[0]) for death in deaths}


def _manner_of_waiting(record: Record) -> tuple[object, ...]:
    evidence = record.evidence or Evidence(0)
    return evidence.activity, evidence.stuck_fork


def _leaks_otherwise(record: Record, witness: Record) -> bool:
    leak = record.result.finding(Kind.MEMORY_GROWTH)
    original = witness.result.finding(Kind.MEMORY_GROWTH)
    if not (leak and original) or leak.details.keys() != original.details.keys():
        return True
    rate = float(leak.details.get("mib_per_step", 0))
    return rate > FASTER_LEAK * float(original.details.get("mib_per_step", 0))
