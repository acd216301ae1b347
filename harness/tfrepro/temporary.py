"""Temporary folders that are removed later, even if the tfrepro that made them was killed."""

import contextlib
import errno
import functools
import os
import shutil
import socket
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

import filelock

from tfrepro.model import CannotRunError

PREFIX = "tfrepro-"
FULL = (errno.ENOSPC, errno.EDQUOT)  # how a write fails when there is no room
_LOCK = "in-use"  # the kernel lets go of it when its holder dies
_CONTENTS = "d"  # short, since the path of a socket inside it may have only 107 bytes


@contextlib.contextmanager
def folder() -> Iterator[Path]:
    """Yield a new, empty folder, inside one that holds its lock. Raises CannotRunError."""
    with contextlib.ExitStack() as stack:
        with writing():
            parent = Path(tempfile.gettempdir()).resolve()
            _remove_abandoned(parent)
            outer = Path(tempfile.mkdtemp(prefix=PREFIX, dir=parent))
            stack.callback(remove, outer)
            stack.enter_context(filelock.FileLock(outer / _LOCK, thread_local=False))
            (outer / _owner_mark()).touch()
            (outer / _CONTENTS).mkdir()
            stack.callback(remove, outer / _CONTENTS)  # first, so that a kill meanwhile leaves the mark
        yield outer / _CONTENTS


@contextlib.contextmanager
def subfolder(parent: Path, prefix: str) -> Iterator[Path]:
    """Yield a new folder inside one that `folder` made."""
    with writing():
        path = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
    try:
        yield path
    finally:
        remove(path)


@contextlib.contextmanager
def writing() -> Iterator[None]:
    """Blame the temporary folder for a failed write. The error itself may name the file being copied."""
    try:
        yield
    except OSError as error:
        if error.errno in FULL:
            raise CannotRunError(no_room()) from None
        raise CannotRunError(f"cannot write in the temporary folder: {error}") from None


def no_room() -> str:
    return f"the temporary folder {tempfile.gettempdir()} is full: free some space, or set TMPDIR to another"


def remove(path: str | Path) -> None:
    """Remove a file, a link or a whole folder, also one that is closed to its owner. It follows no link."""
    if os.path.islink(path) or not os.path.isdir(path):
        Path(path).unlink(missing_ok=True)
        return
    shutil.rmtree(path, ignore_errors=True)
    if os.path.lexists(path):
        _open_up(path)
        shutil.rmtree(path, ignore_errors=True)


def _open_up(path: str | Path) -> None:
    with contextlib.suppress(OSError):
        os.chmod(path, stat.S_IRWXU)
        for entry in list(os.scandir(path)):
            if entry.is_dir(follow_symlinks=False):
                _open_up(entry.path)


@functools.cache
def _remove_abandoned(parent: Path) -> None:
    """Only a folder with this user's mark is tfrepro's, and only this host can tell if it is locked."""
    for outer in parent.glob(f"{PREFIX}*"):
        with contextlib.suppress(OSError):  # it is in use, or another user's
            if (outer / _owner_mark()).exists() and not outer.is_symlink():
                with filelock.FileLock(outer / _LOCK, timeout=0):
                    remove(outer / _CONTENTS)
                    remove(outer)


def _owner_mark() -> str:
    user = os.getuid() if hasattr(os, "getuid") else ""
    return f"made-by-{user}-on-{socket.gethostname()}"
