"""The files of one process: where it starts, what it may write, and what it has written."""

import contextlib
import enum
import itertools
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from tfrepro.model import Isolation
from tfrepro.runner.job import Job
from tfrepro.supervisor import Surroundings

MOST_NAMES = 2000


class FileChange(enum.Enum):
    CREATED = enum.auto()
    CHANGED = enum.auto()
    DELETED = enum.auto()


FileChanges = dict[str, FileChange]  # by the user's absolute paths; that of a folder ends in a separator


@dataclass(frozen=True)
class Request:
    """What an isolated process needs. Every path is absolute, and leads through no link."""

    directory: Path
    root: Path  # of its project
    home: Path
    temp: Path
    variables: Mapping[str, str] = field(repr=False)
    writable: tuple[Path, ...]
    altered: bool
    texts: dict[Path, str]  # the files of a cut-down script, which lie in no folder of the user's

    @classmethod
    def of(cls, job: Job, writable: tuple[Path, ...]) -> Self:
        workload = job.case.workload
        variables = {**(os.environ if job.inherited is None else job.inherited), **workload.variables}
        directory = Path(job.directory).resolve()
        root = Path(workload.root).resolve() if workload.root else directory
        home = directory / (variables.get("HOME") or os.path.expanduser("~"))
        temp = directory / (variables.get("TMPDIR") or tempfile.gettempdir())
        texts = {}
        for name, text in workload.texts.items():
            path = root / name
            texts[path.parent.resolve() / path.name] = text
        return cls(directory, root, home.resolve(), temp.resolve(), variables, writable, job.altered, texts)

    @property
    def own_folders(self) -> tuple[Path, ...]:
        """The folders in which any script expects to be able to write."""
        return self.directory, self.root, self.home, self.temp

    @property
    def shared(self) -> tuple[Path, ...]:
        """The writable paths, without any that would put a cut-down script among the user's files."""
        return tuple(p for p in self.writable if not any(text.is_relative_to(p) for text in self.texts))


class Workspace:
    """The user's own files, as they are. The isolated kinds override what they do differently."""

    isolation = Isolation.NONE
    # The error messages that it causes itself, and that tfrepro can tell only from the text.
    own_errors: tuple[str, ...] = ()
    # Puts the user's paths in a text, if the process saw them as others.
    original_paths: Callable[[str], str] | None = None

    def __init__(self, surroundings: Surroundings) -> None:
        self.surroundings = surroundings
        self.listed: FileChanges = {}  # what `new_changes` has returned
        self._names = _names_in(surroundings.directory) if self.isolation is Isolation.NONE else set()

    @contextlib.contextmanager
    def for_template(self) -> Iterator[Surroundings]:
        """Yield the surroundings of a process from which this attempt, and later ones, can be forked."""
        yield self.surroundings

    def new_changes(self) -> FileChanges:
        """Return what has changed since the last call. Tests that share a process share their files too."""
        earlier, self.listed = self.listed, self.changes()
        return {path: change for path, change in self.listed.items() if earlier.get(path) is not change}

    def changes(self) -> FileChanges:
        """Return what has changed so far. In place, only new names in the working folder are seen."""
        folder = os.path.realpath(self.surroundings.directory)
        new = _names_in(folder) - self._names
        return {os.path.join(folder, name): FileChange.CREATED for name in new}

    def take_refused(self) -> list[str]:
        """Return the paths that the process was seen to be kept from writing to, since the last call."""
        return []

    def linked_folders(self) -> list[str]:
        """Return the folders that the process saw listed as links, for their size."""
        return []

    def stored_at(self, path: str) -> Path:
        """Return where the harness finds the process's version of one of the user's files."""
        return Path(path)


def _names_in(directory: str) -> set[str]:
    """Return the names at a folder's top level, up to a number, so that a data set adds no cost."""
    with contextlib.suppress(OSError), os.scandir(directory) as entries:
        return {entry.name for entry in itertools.islice(entries, MOST_NAMES)}
    return set()
