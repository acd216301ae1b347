"""Decide on each call by which a process under Landlock would change a file, or notice a link of the copy.

Landlock refuses writes, but says nothing about them, lets a file's mode and times be changed, and cannot
turn a link into a copy. This adds those. It guards against accidents, not against a program that races it.
"""

import errno
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from tfrepro import temporary
from tfrepro.runner.isolation.mirror import Mirror
from tfrepro.runner.isolation.network import Reach
from tfrepro.runner.isolation.seccomp import WRITING, Effect, Named, Paused

MOST_LINKS = 40  # as the kernel follows
MOST_REFUSED = 20
SHARED_MEMORY = "/dev/shm/"
_ON_CONTENTS = (Effect.OPEN, Effect.WRITE, Effect.ATTRIBUTES)


class Writes:
    def __init__(self, mirror: Mirror, writable: Iterable[Path], *, moves_between_folders: bool) -> None:
        """The first version of Landlock forbids every move between folders, so those are then made here."""
        self._mirror, self._kernel_moves = mirror, moves_between_folders
        self._writable = tuple(f"{path}/" for path in (mirror.prefix, *writable, "/proc"))
        self._reach = Reach()
        self._shared_memory: set[str] = set()  # the names that the process has made there
        self.refused: dict[str, None] = {}  # a folder's path ends in a separator

    def close(self) -> None:
        for path in self._shared_memory:
            temporary.remove(path)

    def judge(self, paused: Paused) -> int | None:
        """Return None to let the call go on, or else its result, which for an error is minus the errno."""
        effect = paused.call.effect
        try:
            if effect is Effect.CONNECT:
                return None if self._reach.allows(paused.address().ljust(24, b"\0")) else -errno.ENETUNREACH
            files = paused.files()
        except (OSError, OverflowError):  # a bad pointer, or a process that cannot be read
            return -errno.EACCES if effect in (Effect.CONNECT, Effect.ATTRIBUTES) else None
        try:
            if effect is Effect.READ_LINK:
                return self._read_link(paused, files[0])
            if effect is Effect.OPEN and not paused.value("o") & WRITING:
                self._list_folder(paused, files[0])
            elif effect is Effect.ENTER:
                self._resolve(files[0], paused.thread)
            else:
                return self._change(paused, files)
        except OSError as error:  # as the call itself would fail, if the disk is full
            return -(error.errno or errno.EIO)
        return None

    def _list_folder(self, paused: Paused, folder: Named) -> None:
        if self._may_be_in_copy(folder):
            path = self._resolve(folder, paused.thread, copying=False)
            if self._mirror.holds(path):
                self._mirror.open_subfolders(path)

    def _read_link(self, paused: Paused, link: Named) -> int | None:
        """A program that finds real paths itself, as SQLite and `Path.resolve` do, must stay in the copy.

        It has seen a link and expects an answer. So it is given the same path, which by then is no link.
        """
        if not self._may_be_in_copy(link):
            return None
        path = self._resolve(link, paused.thread, copying=False)
        if not self._is_link_to_copy(path):
            return None
        if os.path.isdir(path):
            self._mirror.open_folder(path)
        elif not self._mirror.copy_if_small(path):
            return None
        return paused.answer(os.fsencode(path))

    def _may_be_in_copy(self, file: Named) -> bool:
        """A quick test, since an import of TensorFlow lists a thousand folders."""
        return file.path.startswith((self._mirror.prefix, "/proc/"))

    def _change(self, paused: Paused, files: list[Named]) -> int | None:
        effect, flags = paused.call.effect, paused.value("o")
        if flags & os.O_CREAT and flags & os.O_EXCL:
            effect, files = Effect.CREATE, [replace(files[0], follows=False)]
        paths = [self._resolve(file, paused.thread, empty=bool(flags & os.O_TRUNC)) for file in files]
        outside = [path for path in paths if not self._may_change(path, effect)]
        if not outside:
            if effect is Effect.RENAME and not self._kernel_moves and not paused.value("f"):
                os.rename(*paths)
                return 0
            return None
        path = outside[0]
        if _fails_anyway(path, effect, flags):
            return None
        if effect is Effect.REMOVE and files[0].by_descriptor and self._remove_from_copy(path, paused.thread):
            return 0
        # What the user could not write either is the workload's own trouble.
        needed = path if effect in _ON_CONTENTS and os.path.exists(path) else os.path.dirname(path)
        if os.access(needed, os.W_OK) and not _is_housekeeping(path) and len(self.refused) < MOST_REFUSED:
            is_folder = effect is Effect.MAKE_FOLDER or (effect is Effect.OPEN and os.path.isdir(path))
            self.refused[path + os.sep if is_folder else path] = None
        return -errno.EACCES

    def _resolve(self, file: Named, thread: int, *, copying: bool = True, empty: bool = False) -> str:
        """Follow a path as the kernel will. If `copying`, tfrepro's links on the way are replaced first."""
        current, links = "/", 0
        pending = _names(file.path)
        while pending and links < MOST_LINKS:
            name = pending.pop()
            if current == "/proc" and name in ("self", "thread-self"):
                name = str(thread)
            path = os.path.normpath(os.path.join(current, name))
            if not (os.path.islink(path) and (pending or file.follows)):
                current = path
            elif copying and self._is_link_to_copy(path):
                if os.path.isdir(path):
                    self._mirror.open_folder(path)
                elif not pending:
                    self._mirror.copy_for_writing(path, empty=empty)
                current = path
            elif path.startswith("/proc/") and not os.stat(path).st_nlink:  # an open file without a name
                return path
            else:
                leads_to = os.readlink(path)
                pending += _names(leads_to)
                current, links = "/" if leads_to.startswith("/") else current, links + 1
        return current

    def _is_link_to_copy(self, path: str) -> bool:
        if not self._mirror.is_own_link(path):
            return False
        real = os.path.realpath(path)
        if self._is_writable(real) or (real + "/").startswith("/dev/"):
            return False
        return os.path.isdir(real) or os.path.isfile(real)

    def _remove_from_copy(self, path: str, thread: int) -> bool:
        """`rm -r` opens each folder first. If that led through a link, it now names the real files."""
        twin = self._resolve(Named(self._mirror.inside(path), follows=False, by_descriptor=False), thread)
        if not self._mirror.holds(twin):
            return False
        temporary.remove(twin)
        return True

    def _may_change(self, path: str, effect: Effect) -> bool:
        if self._is_writable(path):
            return True
        if (path + "/").startswith(SHARED_MEMORY):
            # Semaphores and NCCL need the real folder. What was there before is the user's.
            top = SHARED_MEMORY + path[len(SHARED_MEMORY) :].partition("/")[0]
            if not os.path.lexists(top):
                self._shared_memory.add(top)
            return top in self._shared_memory or (top == SHARED_MEMORY and effect is Effect.OPEN)
        return path.startswith("/dev/") and effect in (Effect.OPEN, Effect.WRITE) and os.path.exists(path)

    def _is_writable(self, path: str) -> bool:
        return (path + "/").startswith(self._writable)


def _is_housekeeping(path: str) -> bool:
    """Whether it is a write that Python or a GPU's driver tries by itself, and does well without."""
    is_system = path.startswith(("/dev/", "/sys/")) and not path.startswith(SHARED_MEMORY)
    return is_system or "/__pycache__" in path


def _fails_anyway(path: str, effect: Effect, flags: int) -> bool:
    """Whether the kernel has a better reason to refuse, as `makedirs(exist_ok=True)` relies on."""
    if os.path.lexists(path):
        return effect in (Effect.CREATE, Effect.MAKE_FOLDER)
    if effect in (Effect.REMOVE, Effect.ATTRIBUTES) or (effect is Effect.OPEN and not flags & os.O_CREAT):
        return True
    return not os.path.isdir(os.path.dirname(path))


def _names(path: str) -> list[str]:
    """Return a path's names, the first one last."""
    return [name for name in reversed(path.split("/")) if name not in ("", ".")]
