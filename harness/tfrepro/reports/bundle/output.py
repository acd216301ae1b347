"""The bundle's folder and zip. Nothing that exists is ever replaced."""

import contextlib
import os
import shutil
import zipfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from tfrepro.model import UsageError
from tfrepro.store import writing

ATTACHMENT_BYTES = 25_000_000  # GitHub's limit


@dataclass(frozen=True)
class Destination:
    folder: Path
    archive: Path

    def write(self, files: Mapping[str, str | bytes]) -> None:
        with writing(self.folder), zipfile.ZipFile(self.archive, "w") as archive:
            for name, content in sorted(files.items()):
                data = content.encode(errors="replace") if isinstance(content, str) else content
                path = self.folder / name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
                entry = zipfile.ZipInfo(f"{self.archive.stem}/{name}".encode(errors="replace").decode())
                entry.external_attr = 0o644 << 16
                archive.writestr(entry, data, zipfile.ZIP_DEFLATED)


@contextlib.contextmanager
def reserve(out: Path | None, default: Path, scrub: Callable[[str], str]) -> Iterator[Destination]:
    """Claim the names of the folder and the zip, and give them up if the bundle is not finished.

    They are claimed before the slow part. Without `out`, the first free name that starts like `default` is
    taken. The zip gets its folder's name, passed through `scrub`. Raises UsageError if `out` is taken.
    """
    if out:
        destination = _destination(out, scrub)
        if not _claim(destination):
            taken = out if os.path.lexists(out) else destination.archive
            raise UsageError(f"{taken} exists already; choose another --out")
    else:
        destination = _destination(default, scrub)
        number = 1
        while not _claim(destination):
            number += 1
            destination = _destination(default.with_name(f"{default.name}-{number}"), scrub)
    try:
        yield destination
    except BaseException:
        shutil.rmtree(destination.folder, ignore_errors=True)
        destination.archive.unlink(missing_ok=True)
        raise


def _destination(folder: Path, scrub: Callable[[str], str]) -> Destination:
    return Destination(folder, folder.parent / f"{scrub(folder.name)}.zip")


def _claim(destination: Destination) -> bool:
    """Create both the folder and the zip, or neither. Returns False if one of them exists."""
    try:
        with contextlib.ExitStack() as undo:
            destination.folder.mkdir(parents=True)
            undo.callback(destination.folder.rmdir)
            destination.archive.touch(exist_ok=False)
            undo.pop_all()
    except FileExistsError:
        return False
    except OSError as error:
        raise UsageError(
            f"cannot write {destination.folder}: {error.strerror}; choose another --out"
        ) from None
    return True
