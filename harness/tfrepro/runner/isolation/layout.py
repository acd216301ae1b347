"""Decide what each path of a private copy is: a folder, a copy of a file, or a link to the real thing."""

import collections
import contextlib
import enum
import os
import stat
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from tfrepro import store

TOP = os.path.abspath(os.sep)
CROWDED = 1000  # files in one folder, which is then taken for a data set and copied last
FEW, SMALL = 100, 64 << 10  # entries and bytes; git, for one, takes no link for its small files
# A folder with one of these is an environment or git's, which few scripts change.
_MARKS = frozenset(["pyvenv.cfg", "conda-meta", "HEAD"])
_SYSTEM = ("/dev", "/proc", "/sys")


class Kind(enum.Enum):
    FOLDER = enum.auto()
    COPY = enum.auto()
    FOLDER_LINK = enum.auto()
    FILE_LINK = enum.auto()
    USERS_LINK = enum.auto()


@dataclass(slots=True)
class Entry:
    kind: Kind
    children: dict[str, "Entry"] = field(default_factory=dict)
    stamp: object = None  # tells whether it is still as it was made; None if it could not be made
    times: object = None  # of a folder: tells whether it still holds the same names


@dataclass
class Allowance:
    """What is left to spend."""

    entries: int = 150_000  # beyond these, whole folders are linked
    files: int = 10_000  # beyond these or `size`, single files are linked
    size: int = 512 << 20


class Layout:
    def __init__(self, shared: Iterable[Path], own: Path) -> None:
        """The `shared` paths stay links, so that writes to them are real. `own` holds the copy itself."""
        self._shared = {*map(str, shared)}
        self._closed = {*self._shared, *_SYSTEM, str(own)}
        self._spare = Allowance()  # for what attempts turn out to need
        self.top = Entry(Kind.FOLDER_LINK)
        _list(TOP, self.top)

    def entry_at(self, path: str) -> Entry | None:
        entry: Entry | None = self.top
        for name in Path(path).parts[1:]:
            entry = entry and entry.children.get(name)
        return entry

    def add_way_to(self, folder: Path) -> Entry | None:
        """Make it and those above it folders. Returns its entry, or None if it is shared or missing."""
        if not os.path.isdir(folder):
            return None
        path, entry = TOP, self.top
        for name in folder.parts[1:]:
            path = os.path.join(path, name)
            if path in self._shared:
                return None
            entry = entry.children.setdefault(name, Entry(Kind.FOLDER_LINK))  # its parent may be unlisted
            _list(path, entry)
        return entry

    def add_project(self, folder: Path) -> None:
        """Take in a folder from the top down, as far as an allowance goes."""
        allowance, top = Allowance(), self.add_way_to(folder)
        folders = []
        pending = collections.deque([(str(folder), top)] if top else [])
        while pending:
            path, entry = pending.popleft()
            if entry.kind is Kind.FOLDER_LINK and self._is_project_folder(path, allowance):
                _list(path, entry)
                allowance.entries -= len(entry.children)
            folders.append((path, entry))
            for name, child in entry.children.items():
                if child.kind in (Kind.FOLDER, Kind.FOLDER_LINK):
                    pending.append((os.path.join(path, name), child))
        for path, entry in sorted(folders, key=lambda folder: len(folder[1].children) > CROWDED):
            for name, child in entry.children.items():
                if name.lower().endswith(".py"):  # code finds the rest of its project by its own real path
                    self._copy(os.path.join(path, name), child, Allowance())
                elif allowance.files > 0:
                    self._copy(os.path.join(path, name), child, allowance)

    def add_folder(self, path: str, entry: Entry) -> None:
        """Make a folder of a link that an attempt needs to be one."""
        _list(path, entry)
        self._spare.entries -= len(entry.children)
        if len(entry.children) <= FEW:
            for name, child in entry.children.items():
                self._copy(os.path.join(path, name), child, self._spare, most=SMALL)

    def add_file(self, path: str, entry: Entry) -> bool:
        """Make a copy of a link that an attempt looks at. Returns whether there is room for it."""
        return self._copy(path, entry, self._spare)

    def is_closed(self, folder: str) -> bool:
        return folder in self._closed

    def has_room_for(self, folder: str) -> bool:
        names = _names_in(folder)
        return names is not None and len(names) <= self._spare.entries

    def _is_project_folder(self, folder: str, allowance: Allowance) -> bool:
        if allowance.entries <= 0 or self.is_closed(folder) or store.holds_run(Path(folder)):
            return False
        names = _names_in(folder)
        return names is not None and len(names) <= allowance.entries and _MARKS.isdisjoint(names)

    def _copy(self, path: str, entry: Entry, allowance: Allowance, most: int | None = None) -> bool:
        if entry.kind is not Kind.FILE_LINK or allowance.files <= 0 or path in self._shared:
            return False
        try:
            status = os.lstat(path)
        except OSError:
            return False
        fits = status.st_size <= min(allowance.size, most or allowance.size)
        if not (fits and stat.S_ISREG(status.st_mode) and os.access(path, os.R_OK)):
            return False
        entry.kind = Kind.COPY
        allowance.files -= 1
        allowance.size -= status.st_size
        return True


def _list(folder: str, entry: Entry) -> None:
    """Make the link to a folder a folder of links."""
    if entry.kind is Kind.FOLDER:
        return
    entry.kind = Kind.FOLDER
    with contextlib.suppress(OSError), os.scandir(folder) as listing:
        for each in sorted(listing, key=lambda each: each.name):
            if each.is_symlink():
                entry.children[each.name] = Entry(Kind.USERS_LINK)
            elif each.is_dir():
                entry.children[each.name] = Entry(Kind.FOLDER_LINK)
            else:
                entry.children[each.name] = Entry(Kind.FILE_LINK)


def _names_in(folder: str) -> list[str] | None:
    try:
        return os.listdir(folder)
    except OSError:
        return None
