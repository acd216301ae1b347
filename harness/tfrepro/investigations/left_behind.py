"""Tell when a report's script failed for want of a file that the user has, and the report has not.

Its error can then read just like the original's, which was about a file that nobody has.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from tfrepro.model import Export, Record

_WORD = re.compile(r"[^\s'\";,:=()\[\]]+")
_QUOTED = re.compile(r"'([^']+)'")


def missed_file(record: Record, export: Export, witness: Record, folders: Sequence[Path]) -> str:
    """Return a path that an attempt of an export complains of, and that only the original had. Or else "".

    `witness` is an attempt of the original, and `folders` are those that its relative paths may start from.
    """
    own_folder = Path(record.case.workload.path).parent
    original_complaints = _complaints(witness)
    read = witness.evidence.reads if witness.evidence else ()
    for name in _names(_complaints(record)):
        path = os.path.normpath(name.removeprefix(f"{own_folder}{os.sep}"))
        if os.path.isabs(path) or _mentions(original_complaints, path):
            continue
        if path in (os.curdir, os.pardir, *export.files, *export.included):
            continue
        if path in read or any(os.path.lexists(folder / path) for folder in folders):
            return path
    return ""


def _complaints(record: Record) -> str:
    """Return the messages with which an attempt, its threads and its children have died."""
    evidence = record.evidence
    if evidence is None:
        return ""
    messages = [evidence.exit_reason]
    if evidence.raised:
        messages += [evidence.raised.message, evidence.raised.cause, evidence.raised.context or ""]
    for death in evidence.deaths:
        messages += [death.raised.message, death.raised.cause] if death.raised else [death.exception]
    # TensorFlow quotes stacks in its messages, and the files in those are code.
    return re.sub(r'File "[^"]*"', "", "\n".join(messages))


def _names(text: str) -> list[str]:
    """Return the parts of a text that may be paths."""
    return [*_QUOTED.findall(text), *_WORD.findall(text)]


def _mentions(text: str, path: str) -> bool:
    for name in _names(text):
        mentioned = os.path.normpath(name)
        if mentioned == path or mentioned.endswith(f"{os.sep}{path}"):
            return True
    return False
