"""Take over the working notes of a reduction that an earlier release began."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from tfrepro import store
from tfrepro.investigations.reduction.draft import Draft
from tfrepro.model import file_digest

OLD_PLACE = "reduction.json"


@dataclass(frozen=True)
class _OldNotes:
    drafts: list[Draft]


def migrate_notes(folder: Path) -> None:
    """Move notes from the top of a search's folder into sources/, since their drafts hold secrets.

    Such notes do not list the files that were written, but each was a draft, word for word.
    """
    old_path = folder / OLD_PLACE
    new_path = folder / store.REDUCTION
    if not old_path.is_file():
        return
    with store.writing(folder):
        try:
            notes = store.read_json(old_path, dict[str, Any])
            drafts = msgspec.convert(notes, _OldNotes).drafts
        except (store.Unreadable, msgspec.ValidationError):
            old_path.replace(new_path)
            return
        notes["written"] = sorted(set(_digests(drafts)))
        store.write_json(new_path, notes)
        old_path.unlink()


def _digests(drafts: list[Draft]) -> Iterator[str]:
    for draft in drafts:
        for text in draft.beside().values():
            yield file_digest(text.encode())
