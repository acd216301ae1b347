"""Decide on each call by which a process under Landlock would change a file, or notice that it is in a copy.

Landlock refuses writes, but says nothing about them, lets a file's mode and times be changed, and cannot
turn a link into a copy. This adds those. It guards against accidents, not against a program that races it.
"""

import errno
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from tfrepro import temporary
from tfrepro.runner.isolation.calls import WRITING, Effect, Named, Paused
from tfrepro.runner.isolation.mirror import Mirror
from tfrepro.runner.isolation.network import Reach
from tfrepro.runner.isolation.own_versions import OwnVersions

MOST_REFUSED = 20
SHARED_MEMORY = "/dev/shm/"
_ON_CONTENTS = (Effect.OPEN, Effect.WRITE, Effect.ATTRIBUTES)


class Writes:
    def __init__(self, mirror: Mirror, writable: Iterable[Path], *, moves_between_folders: bool) -> None:
        """The first version of Landlock forbids every move between folders, so those are then made here."""
        self._mirror, self._kernel_moves = mirror, moves_between_folders
        self._writable = tuple(f"{path}/" for path in (mirror.prefix, *writable, "/proc"))
        self._reach = Reach()
        self.own_versions = OwnVersions(mirror)
        self._shared_memory: set[str] = set()  # the names that the process has made there
        self.refused: dict[str, None] = {}  # a folder's path ends in a separator

    def close(self) -> None:
        for path in self._shared_memory:
            temporary.remove(path)

    def judge(self, paused: Paused) -> int | None:
        """Return None to let the call go on, or else its result, which for an error is minus the errno."""
        effect, flags = paused.call.effect, paused.value("o")
        reads = effect is Effect.INSPECT or (effect is Effect.OPEN and not flags & WRITING)
        if reads and not (self.own_versions or flags & os.O_DIRECTORY):  # most calls end here
            return None
        try:
            if effect is Effect.CONNECT:
                return None if self._reach.allows(paused.address().ljust(24, b"\0")) else -errno.ENETUNREACH
            files = paused.files()
        except (OSError, OverflowError):  # a bad pointer, or a process that cannot be read
            return -errno.EACCES if effect in (Effect.CONNECT, Effect.ATTRIBUTES) else None
        try:
            if effect is Effect.READ_LINK:
                return self._read_link(paused, files[0])
            if effect in (Effect.ENTER, Effect.RUN):
                return self._enter_or_run(effect, files[0])
            return self._read(paused, files[0]) if reads else self._change(paused, files)
        except OSError as error:  # as the call itself would fail, if the disk is full
            return -(error.errno or errno.EIO)

    def _read(self, paused: Paused, file: Named) -> int | None:
        opens = paused.call.effect is Effect.OPEN
        own = self.own_versions.find(file, listing=opens)
        if paused.value("o") & os.O_DIRECTORY:
            self._list_folder(replace(file, path=own or file.path))
        if own is None:
            return None
        return paused.read_instead(own) if opens else paused.inspect_instead(own)

    def _enter_or_run(self, effect: Effect, file: Named) -> int | None:
        """Neither can be done for the process, so its own version is out of reach by the real path."""
        own = self.own_versions.find(file)
        if own is None:
            if effect is Effect.ENTER:
                self._resolve(file)
            return None
        if not os.path.exists(own):
            return -errno.ENOENT
        real = own.removeprefix(self._mirror.prefix)
        if effect is Effect.ENTER and os.path.isdir(real):  # what it reads from there is its own again
            return None
        return self._refuse(real, is_folder=effect is Effect.ENTER)

    def _list_folder(self, folder: Named) -> None:
        if self._may_be_in_copy(folder):
            path = self._resolve(folder, copying=False)
            if self._mirror.holds(path):
                self._mirror.open_subfolders(path)

    def _read_link(self, paused: Paused, link: Named) -> int | None:
        """A program that finds real paths itself, as SQLite and `Path.resolve` do, must stay in the copy.

        It has seen a link and expects an answer. So it is given the same path, which by then is no link.
        """
        if own := self.own_versions.find(link):
            return paused.inspect_instead(own)
        if not self._may_be_in_copy(link):
            return None
        path = self._resolve(link, copying=False)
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
        paths = [self._resolve(file, empty=bool(flags & os.O_TRUNC)) for file in files]
        outside = [path for path in paths if not self._may_change(path, effect)]
        if not outside:
            for path in paths:
                if self._mirror.holds(path) and _changes_what_is_read(path, effect, flags):
                    self.own_versions.add(path)
            if effect is Effect.RENAME and not self._kernel_moves and not paused.value("f"):
                os.rename(*paths)
                return 0
            return None
        path = outside[0]
        own = self.own_versions.find(Named(path, paused.thread, follows=False))
        seen = own or path
        if failure := _failure_anyway(seen, effect, flags):
            return -failure if own else None
        if effect is Effect.REMOVE and files[0].by_descriptor and self._remove_from_copy(path, paused.thread):
            return 0
        # What the user could not write either is the workload's own trouble.
        needed = seen if effect in _ON_CONTENTS and os.path.exists(seen) else os.path.dirname(seen)
        if not os.access(needed, os.W_OK) or _is_housekeeping(path):
            return -errno.EACCES
        is_folder = effect is Effect.MAKE_FOLDER or (effect is Effect.OPEN and os.path.isdir(seen))
        return self._refuse(path, is_folder=is_folder)

    def _refuse(self, path: str, *, is_folder: bool) -> int:
        if len(self.refused) < MOST_REFUSED:
            self.refused[path + os.sep if is_folder else path] = None
        return -errno.EACCES

    def _resolve(self, file: Named, *, copying: bool = True, empty: bool = False) -> str:
        """Return where a path leads. If `copying`, tfrepro's links on the way are replaced first."""
        for path, rest in file.steps():
            if copying and (rest or file.follows) and self._is_link_to_copy(path):
                if os.path.isdir(path):
                    self._mirror.open_folder(path)
                elif not rest:
                    self._mirror.copy_for_writing(path, empty=empty)
        return path

    def _is_link_to_copy(self, path: str) -> bool:
        if not self._mirror.is_own_link(path):
            return False
        real = os.path.realpath(path)
        if self._is_writable(real) or (real + "/").startswith("/dev/"):
            return False
        return os.path.isdir(real) or os.path.isfile(real)

    def _remove_from_copy(self, path: str, thread: int) -> bool:
        """`rm -r` opens each folder first. If that led through a link, it now names the real files."""
        in_the_copy = self._resolve(Named(self._mirror.inside(path), thread, follows=False))
        if not self._mirror.holds(in_the_copy):
            return False
        temporary.remove(in_the_copy)
        self.own_versions.add(in_the_copy)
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


def _changes_what_is_read(path: str, effect: Effect, flags: int) -> bool:
    """A folder's own times do not count, nor does a file without a name in it."""
    if effect in _ON_CONTENTS and os.path.isdir(path):
        return False
    return not _failure_anyway(path, effect, flags)


def _failure_anyway(path: str, effect: Effect, flags: int) -> int | None:
    """Return the errno if there is a better reason to refuse, as `makedirs(exist_ok=True)` relies on."""
    if os.path.lexists(path):
        return errno.EEXIST if effect in (Effect.CREATE, Effect.MAKE_FOLDER) else None
    if effect in (Effect.REMOVE, Effect.ATTRIBUTES) or (effect is Effect.OPEN and not flags & os.O_CREAT):
        return errno.ENOENT
    return None if os.path.isdir(os.path.dirname(path)) else errno.ENOENT
