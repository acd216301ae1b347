"""Change the text files of an attempt that is not yet committed."""

from collections.abc import Callable
from pathlib import Path

from tfrepro.store.reader import TEXT, attempt_files


def rewrite_texts(attempt: Path, change: Callable[[Path, str], str]) -> None:
    """`change` is given each file's path and text. Bytes that are not UTF-8 stay as they are."""
    for path in attempt_files(attempt):
        if path.suffix in TEXT:
            text = path.read_bytes().decode(errors="surrogateescape")
            changed = change(path, text)
            if changed != text:
                path.write_bytes(changed.encode(errors="surrogateescape"))
