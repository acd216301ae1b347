"""A private copy of the whole file system, in which only a few folders are really copied.

Each path lies at its own absolute path under a prefix. What is not copied is a link to the real thing, so
`../data` and the user's own links lead where they should. Links give way to folders and copies on demand.
"""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tfrepro import temporary
from tfrepro.runner.isolation.layout import TOP, Entry, Kind, Layout
from tfrepro.runner.isolation.workspace import FileChange, FileChanges


class Mirror:
    """It is made once, and used by one attempt at a time. `reset` puts back what that has changed."""

    def __init__(self, parent: Path, layout: Layout) -> None:
        self.prefix = tempfile.mkdtemp(prefix="", dir=parent)
        self.links = f"{self.prefix}-{os.sep}"  # the target of each of tfrepro's links begins with this
        self.too_large: dict[str, None] = {}  # the folders that an attempt saw listed as links
        self._layout = layout
        self._aliases: dict[str, str] = {}
        os.mkdir(self.links)
        os.rmdir(self.prefix)
        self._make(TOP, layout.top, self.prefix)

    def inside(self, path: str | Path) -> str:
        return self.prefix + os.path.splitdrive(path)[1].rstrip(os.sep)

    def holds(self, path: str) -> bool:
        return (path + os.sep).startswith(self.prefix + os.sep)

    def changes(self) -> FileChanges:
        """Return how it differs from what it was made as."""
        found: FileChanges = {}
        for path, entry in self._differences(TOP, self._layout.top):
            target = self.inside(path)
            if entry and not os.path.lexists(target):
                is_folder = entry.kind in (Kind.FOLDER, Kind.FOLDER_LINK)
                found[path + os.sep if is_folder else path] = FileChange.DELETED
                continue
            for each in _files_under(target):
                real = path + each.removeprefix(target)
                found[real] = FileChange.CHANGED if entry and os.path.lexists(real) else FileChange.CREATED
        return found

    def reset(self) -> None:
        touched = set()
        for path, entry in list(self._differences(TOP, self._layout.top)):
            temporary.remove(self.inside(path))
            if entry:
                self._make(path, entry, self.inside(path))
            touched.add(os.path.dirname(path))
        for folder in touched:
            if entry := self._layout.entry_at(folder):
                _copy_times(folder, entry, self.inside(folder))

    def place(self, path: Path, content: str | Path) -> None:
        """Put a file with this text, or a link to this file, in the copy. It never writes through a link."""
        for folder in reversed(path.parents):
            target = self.inside(folder)
            if self.is_own_link(target):
                self.open_folder(target)
            if os.path.islink(target):
                raise OSError(f"{folder} has become a link")
            os.makedirs(target, exist_ok=True)
        temporary.remove(self.inside(path))
        if isinstance(content, str):
            Path(self.inside(path)).write_bytes(content.encode())
        else:
            self._link(str(content), self.inside(path))

    def is_own_link(self, path: str) -> bool:
        return self.holds(path) and os.path.islink(path) and os.readlink(path).startswith(self.links)

    def open_folder(self, link: str) -> None:
        """Put a folder of links in place of one of tfrepro's links to a folder."""
        real, entry = self._planned(link, Kind.FOLDER_LINK)
        self._layout.add_folder(real, entry)
        self._replace(link, real, entry)

    def open_subfolders(self, folder: str) -> None:
        """Open the folders in one that is about to be listed, since a walk does not follow links."""
        path = folder.removeprefix(self.prefix) or TOP
        entry = self._layout.entry_at(path)
        for name, child in entry.children.items() if entry else ():
            if child.kind is not Kind.FOLDER_LINK:
                continue
            real, link = os.path.join(path, name), os.path.join(folder, name)
            if real in self.too_large or self._layout.is_closed(real) or not self.is_own_link(link):
                continue
            if self._layout.has_room_for(real):
                self.open_folder(link)
            elif os.access(real, os.R_OK):
                self.too_large[real] = None

    def copy_if_small(self, link: str) -> bool:
        """Put a copy in place of one of tfrepro's links to a file, and return whether there was room."""
        real, entry = self._planned(link, Kind.FILE_LINK)
        if fits := self._layout.add_file(real, entry):
            self._replace(link, real, entry)
        return fits

    def copy_for_writing(self, link: str, *, empty: bool) -> None:
        """Put a copy in place of one of tfrepro's links to a file of any size, until the next `reset`."""
        draft = f"{self.links}draft"
        temporary.remove(draft)
        if empty:
            Path(draft).touch()
            shutil.copymode(link, draft)
        else:
            shutil.copy2(link, draft)
        os.replace(draft, link)

    def _planned(self, link: str, kind: Kind) -> tuple[str, Entry]:
        """Return where a link leads, and its entry. One that the script has moved gets a loose entry."""
        real = os.path.realpath(link)
        entry = self._layout.entry_at(real) if link == self.inside(real) else None
        return real, entry if entry and entry.kind is kind else Entry(kind)

    def _replace(self, link: str, real: str, entry: Entry) -> None:
        draft, folder = f"{self.links}draft", os.path.dirname(link)
        temporary.remove(draft)
        self._make(real, entry, draft)
        before = os.stat(folder)
        if entry.kind is Kind.FOLDER:
            os.unlink(link)
        os.replace(draft, link)
        entry.stamp = _stamp(entry.kind, link)
        os.utime(folder, ns=(before.st_atime_ns, before.st_mtime_ns))

    def _make(self, path: str, entry: Entry, target: str) -> None:
        """Make what is planned for the user's `path`, at `target`."""
        entry.stamp = None
        with contextlib.suppress(FileNotFoundError, PermissionError):  # the workload could not read it either
            if entry.kind is Kind.FOLDER:
                os.mkdir(target)
                for name, child in entry.children.items():
                    self._make(os.path.join(path, name), child, f"{target}{os.sep}{name}")
                _copy_times(path, entry, target)
            elif entry.kind is Kind.COPY:
                shutil.copy2(path, target)
            elif entry.kind is Kind.USERS_LINK:
                leads_to = os.readlink(path)
                os.symlink(self.inside(leads_to) if os.path.isabs(leads_to) else leads_to, target)
            else:
                entry.stamp = self._link(path, target)
                return
            entry.stamp = _stamp(entry.kind, target)

    def _link(self, path: str, target: str) -> str:
        """Link by way of a short alias of the folder. A short link fits in its inode, and is made faster."""
        folder, name = os.path.split(path)
        if folder not in self._aliases:
            alias = f"{self.links}{len(self._aliases)}"
            os.symlink(folder, alias)
            self._aliases[folder] = alias
        leads_to = f"{self._aliases[folder]}{os.sep}{name}"
        os.symlink(leads_to, target)
        return leads_to

    def _differences(self, folder: str, planned: Entry) -> Iterator[tuple[str, Entry | None]]:
        """Yield each path that is not as planned, with its plan if it has one."""
        target = self.inside(folder)
        untouched = _times(target) == planned.times  # then so are its links, which can only be replaced
        if not untouched:
            for name in sorted(os.listdir(target)):
                if name not in planned.children or planned.children[name].stamp is None:
                    yield os.path.join(folder, name), None
        for name, entry in planned.children.items():
            if entry.stamp is None or (untouched and entry.kind not in (Kind.FOLDER, Kind.COPY)):
                continue
            if _stamp(entry.kind, f"{target}{os.sep}{name}") != entry.stamp:
                yield os.path.join(folder, name), entry
            elif entry.kind is Kind.FOLDER:
                yield from self._differences(os.path.join(folder, name), entry)


def _stamp(kind: Kind, path: str) -> object:
    try:
        if kind not in (Kind.FOLDER, Kind.COPY):
            return os.readlink(path)
        status = os.lstat(path)
    except OSError:
        return None
    if kind is Kind.FOLDER:
        return status.st_mode
    return status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _copy_times(folder: str, entry: Entry, target: str) -> None:
    """Scripts pick the latest of their runs by the folders' times."""
    with contextlib.suppress(OSError):
        status = os.stat(folder)
        os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
    entry.times = _times(target)


def _times(folder: str) -> tuple[int, int]:
    status = os.lstat(folder)
    return status.st_mtime_ns, status.st_ctime_ns


def _files_under(path: str) -> Iterator[str]:
    """Yield a file or a link itself, or else all those in a folder, and its empty folders."""
    if os.path.islink(path) or not os.path.isdir(path):
        yield path
        return
    with contextlib.suppress(OSError):
        names = sorted(os.listdir(path))
        if not names:
            yield path + os.sep
        for name in names:
            yield from _files_under(os.path.join(path, name))
