"""The attempts that go into a bundle as its evidence."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tfrepro import store
from tfrepro.model import Record, UsageError
from tfrepro.reports.bundle.troubles import TroubleReport
from tfrepro.reports.text import plain

RECORD = "record.json"
MAX_ATTEMPTS = 20  # of each case
MAX_CHARACTERS = 10_000_000  # likewise; the attempt that passes it is the last


@dataclass(frozen=True)
class Attempt:
    """A stored attempt, not yet scrubbed."""

    folder: str  # in the bundle. It is named by role and number, since its own name comes from the user's.
    record: Record
    texts: dict[str, str]  # its other text files, by name


def read(folder: Path, role: str, records: Sequence[Record], report: TroubleReport) -> list[Attempt]:
    """Read as many of a case's attempts as fit: the quoted one first, then those that show the trouble.

    Raises UsageError if a file cannot be read.
    """

    def priority(record: Record) -> int:
        if record.id == report.troubled.witness.id:
            return 0
        return 1 if report.is_shown_by(record) else 2

    attempts = []
    characters = 0
    for record in sorted(records, key=priority)[:MAX_ATTEMPTS]:
        texts = _texts(folder, record)
        attempts.append(Attempt(f"attempts/{role}-{record.repeat}", record, texts))
        characters += sum(map(len, texts.values()))
        if characters > MAX_CHARACTERS:
            break
    return attempts


def binary_files(folder: Path, record: Record) -> list[str]:
    """Return the names of an attempt's files that are not text, and so cannot be scrubbed."""
    paths = store.attempt_files(store.attempt_folder(folder, record.id))
    return [path.name for path in paths if path.suffix not in store.TEXT]


def _texts(folder: Path, record: Record) -> dict[str, str]:
    texts = {}
    try:
        for path in store.attempt_files(store.attempt_folder(folder, record.id)):
            if path.suffix in store.TEXT and path.name != RECORD:
                # Without colour codes, which could split a name in two.
                texts[path.name] = plain(path.read_bytes().decode(errors="replace"))
    except OSError as error:
        raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None
    return texts
