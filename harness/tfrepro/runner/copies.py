"""Private copies of a workload's folders, so that an attempt cannot change the user's own files."""

import collections
import contextlib
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from tfrepro import store
from tfrepro.catalog import source_of
from tfrepro.model import map_strings
from tfrepro.runner.job import Job, Listener
from tfrepro.runner.named import general_folders, named_paths

MOST_BYTES, MOST_ENTRIES = 1 << 30, 5000  # that are copied; the rest is linked
NAMED_BYTES = 1 << 28  # of what the script names outside its folders, which is often a data set
MOST_NEIGHBOURS = 200
MOST_TEXT_BYTES = 1 << 20
_LEFT_OUT = ("__pycache__",)
_NEVER_COPIED = ("pyvenv.cfg", "conda-meta", "HEAD")  # the marks of an environment and of a repository


@dataclass(frozen=True)
class Placed:
    """A job as it runs. `settings` go to the worker."""

    job: Job
    settings: dict[str, object] = field(default_factory=dict)
    prefix: str = ""  # stands before each of the user's paths in the copy

    def restored(self, text: str) -> str:
        """Return a text with the user's paths in place of the copy's."""
        if not self.prefix:
            return text
        whole = text.replace(self.prefix + os.sep, Path(self.prefix).anchor)
        # TensorFlow's messages leave out the start that all the paths of a stack share.
        parts = Path(self.prefix).parts[1:]
        for start in range(len(parts)):
            whole = whole.replace("/".join([*parts[start:], ""]), "/")
        return whole


class Copies:
    """A copy is used again and again. After an attempt, only what it changed is put back."""

    def __init__(self, listener: Listener) -> None:
        self._listener, self._lock = listener, threading.Lock()
        self._idle: list[_Copy] = []

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    @contextlib.contextmanager
    def lend(self, job: Job) -> Iterator[Placed]:
        """Yield the job as it is, or if it is private, in a copy. Raises CannotRunError."""
        workload = job.case.workload
        script, modules = source_of(workload).read()  # which tells if it has been edited
        if not job.private:
            yield Placed(job)
            return
        folders = {Path(os.path.abspath(f)) for f in (job.directory, workload.root or job.directory)}
        tops = sorted(f for f in folders if not any(other in f.parents for other in folders))
        texts = [script.decode(errors="replace"), *modules.values(), *workload.texts.values()]
        named = set(named_paths(texts, workload.args, Path(job.directory), tops))
        with self._lock:
            if copy := next((c for c in self._idle if c.tops == tops and named <= c.named), None):
                self._idle.remove(copy)
        try:
            with store.writing(Path(tempfile.gettempdir())):
                copy = copy or _Copy(tops, named, self._listener)
                copy.reset()
                for name, text in workload.texts.items():
                    copy.write(Path(workload.root, name), text)
            path, root = str(copy.inside(workload.path)), str(copy.inside(workload.root))
            args, variables = map_strings(copy.moved, (workload.args, workload.variables))
            case = replace(
                job.case, workload=replace(workload, args=args, variables=variables, path=path, root=root)
            )
            moved = replace(job, case=case, directory=str(copy.inside(job.directory)))
            private = {"copy": copy.prefix, "folders": list(map(str, tops)), "directory": moved.directory}
            yield Placed(
                moved, {"private": private | {"guarded": job.guarded or bool(workload.texts)}}, copy.prefix
            )
        finally:
            if copy:
                with self._lock:
                    self._idle.append(copy)


class _Copy:
    """Each file lies at its own absolute path, under a temporary folder."""

    def __init__(self, tops: list[Path], named: set[Path], listener: Listener) -> None:
        self.tops, self.named = tops, named
        self._temporary = tempfile.TemporaryDirectory(prefix="tfrepro-copy-", ignore_cleanup_errors=True)
        self.prefix, self.close = os.path.realpath(self._temporary.name), self._temporary.cleanup
        self._plan: dict[Path, str] = {}  # "folder", "file" or "link", a folder before what it holds
        self._stamps: dict[Path, object] = {}
        # Text that names so general a folder seldom means the project.
        own = [top for top in (*tops, *named) if top not in general_folders()]
        self._moves = {str(name): top for top in own for name in (top.resolve(), top)}
        spellings = "|".join(map(re.escape, sorted(self._moves, key=len, reverse=True))) or "(?!)"
        self._named = re.compile(rf"(?<![\w./-])(?:{spellings})(?![\w.-])")
        if large := self._choose():
            more = f" and {len(large) - 3} more" * (len(large) > 3)
            listener.notice(f"Too large to copy, and so linked: {', '.join(map(str, large[:3]))}{more}")

    def inside(self, path: str | Path) -> Path:
        absolute = Path(os.path.abspath(path))
        return Path(self.prefix, absolute.relative_to(absolute.anchor))

    def moved(self, text: str) -> str:
        """Return a text in which each absolute path into the folders leads into the copy."""
        return self._named.sub(lambda found: str(self.inside(self._moves[found[0]])), text)

    def reset(self) -> None:
        intact = set(self._sweep(Path(self.prefix)))
        for source, kind in self._plan.items():
            if (target := self.inside(source)) not in intact:
                with contextlib.suppress(FileNotFoundError, PermissionError):  # it is not there to be read
                    self._make(source, target, kind)
                    self._stamps[target] = _stamp(target)

    def write(self, path: Path, text: str) -> None:
        """Replace a file in the copy, and never one that a link leads to."""
        target = self.inside(path)
        for folder in reversed(target.parents):
            if folder.is_relative_to(self.prefix) and folder.is_symlink():
                real = folder.resolve()
                folder.unlink()
                folder.mkdir()
                for entry in real.iterdir():
                    (folder / entry.name).symlink_to(entry)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        target.write_bytes(self.moved(text).encode())

    def _choose(self) -> list[Path]:
        """Plan the copy, and return what was too large for it."""
        for top in (*self.tops, *sorted(self.named)):
            self._plan |= dict.fromkeys(reversed(top.parents), "folder")
        for neighbours in (_entries(top.parent, MOST_NEIGHBOURS) for top in self.tops):  # as in ../data
            self._plan |= {path: "link" for path in neighbours or () if path not in self._plan}
        present = sorted(filter(os.path.lexists, self.named))
        return [*self._fill(self.tops, MOST_BYTES), *self._fill(present, NAMED_BYTES)]

    def _fill(self, starts: list[Path], room: int) -> Iterator[Path]:
        """Plan to copy from the top down while there is room, and yield what is linked for want of it."""
        pending = collections.deque(starts)
        while pending:
            path = pending.popleft()
            self._plan[path] = "link"
            if path in self.tops or _is_copied_folder(path, named=path in starts):
                entries = _entries(
                    path, None if path in self.tops else MOST_ENTRIES - len(self._plan) - len(pending)
                )
                self._plan[path] = "link" if entries is None else "folder"
                yield from [path] * (entries is None)
                left_out = (*(path / name for name in _LEFT_OUT), Path(self.prefix))
                pending += (
                    each for each in entries or () if each not in left_out and not store.holds_run(each)
                )
            elif os.path.isfile(path) and not path.is_symlink():
                if (size := path.stat().st_size) <= room:
                    self._plan[path], room = "file", room - size
                else:
                    yield path

    def _sweep(self, folder: Path) -> Iterator[Path]:
        """Remove what an attempt made or changed, and yield what is as it was."""
        for path in list(folder.iterdir()):
            is_folder = path.is_dir() and not path.is_symlink()
            if self._stamps.get(path) == _stamp(path):
                yield path
                yield from self._sweep(path) if is_folder else ()
            elif is_folder:
                shutil.rmtree(path)
            else:
                path.unlink()

    def _make(self, source: Path, target: Path, kind: str) -> None:
        if kind == "folder":
            target.mkdir(exist_ok=True)
        elif kind == "link":
            with contextlib.suppress(OSError):  # Windows lets few users make links
                target.symlink_to(self.moved(os.path.realpath(source)) if source.is_symlink() else source)
        else:
            data = source.read_bytes() if source.stat().st_size <= MOST_TEXT_BYTES else b"\0"
            text = "" if b"\0" in data else data.decode(errors="surrogateescape")
            if (moved := self.moved(text)) == text:
                shutil.copyfile(source, target)
            else:
                target.write_bytes(moved.encode(errors="surrogateescape"))
            shutil.copystat(source, target)


def _entries(folder: Path, most: int | None) -> list[Path] | None:
    """Return what a folder holds, or None if that is too much or cannot be read."""
    with contextlib.suppress(OSError):
        names = os.listdir(folder)
        if most is None or len(names) <= most:
            return [folder / name for name in sorted(names)]
    return None


def _is_copied_folder(path: Path, *, named: bool) -> bool:
    plain = os.path.isdir(path) and not (path.is_symlink() or (os.path.ismount(path) and not named))
    return plain and not any(os.path.lexists(path / mark) for mark in _NEVER_COPIED)


def _stamp(path: Path) -> object:
    status = path.lstat()
    is_folder = path.is_dir() and not path.is_symlink()
    return status.st_mode, None if is_folder else (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
