"""Where a user's files lie in a bundle, which of them are included, and which the run read."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tfrepro import store
from tfrepro.model import Record, UsageError
from tfrepro.reports.bundle.sources import Sources
from tfrepro.scrubbing import decode_settings

MAX_INCLUDED_BYTES = 100 << 20
_NOT_DATA = (store.MANIFEST, store.VERIFICATION, "pyvenv.cfg")  # a folder with one of these is passed over


@dataclass(frozen=True)
class Layout:
    """How the project lies around the exported script. Paths are relative to the bundle."""

    folders: tuple[str, ...] = ()  # those that go on the import path
    working: str = ""  # the folder to run in


@dataclass
class Included:
    """The files that `--include` names, by their paths in the bundle."""

    texts: dict[str, str] = field(default_factory=dict)
    binary: dict[str, bytes] = field(default_factory=dict)
    encodings: dict[str, str] = field(default_factory=dict)  # of the texts

    @property
    def names(self) -> list[str]:
        return [*self.texts, *self.binary]

    def add(self, name: str, data: bytes) -> None:
        if decoded := decode_settings(data):
            self.texts[name], self.encodings[name] = decoded
        else:
            self.binary[name] = data

    def pop_modules(self) -> dict[str, str]:
        """Remove the Python files, and return them."""
        names = [name for name in self.texts if name.lower().endswith(".py")]
        return {name: self.texts.pop(name) for name in names}

    def covers(self, path: str) -> bool:
        """Whether this file, or some file of this folder, is included."""
        return any(name == path or name.startswith(f"{path}/") for name in self.names)

    def encoded(self, name: str, text: str) -> bytes:
        """Return a text in the encoding that the file of this name had."""
        return text.encode(self.encodings[name], "surrogateescape")


class Project:
    """A bundle mirrors the folder that holds both the project and the run's working folder."""

    def __init__(self, record: Record, directory: str) -> None:
        self._record = record
        self._directory = Path(os.path.realpath(directory))
        self._root = Path(os.path.realpath(record.case.workload.root or directory))
        self._base = Path(os.path.commonpath([self._root, self._directory]))

    def place(self, path: str | Path) -> str:
        """Return where in the bundle a path belongs that is absolute, or relative to the project's root."""
        return "/".join(Path(os.path.relpath(self._root / path, self._base)).parts)

    def paths(self, places: Iterable[str]) -> list[Path]:
        """Return where these paths of the bundle lie on this machine."""
        return [self._base / place for place in places]

    def include(self, given: Sequence[str]) -> Included:
        """Read the files and folders that `--include` names. Raises UsageError."""
        included = Included()
        total_bytes = 0
        for name in given:
            try:
                for file in self._files_named(name):
                    total_bytes += file.stat().st_size
                    if total_bytes > MAX_INCLUDED_BYTES:
                        limit_mib = MAX_INCLUDED_BYTES >> 20
                        raise UsageError(f"--include takes at most {limit_mib} MiB, and {name} is past that")
                    included.add(self.place(file), file.read_bytes())
            except OSError as error:
                raise UsageError(f"--include {name}: {error.strerror}") from None
        return included

    def read(self, sources: Sources, working: Path | None) -> list[str]:
        """Return the files that the run read: those that Python opened, and those that it names.

        Native code, such as that of TFRecords and HDF5, opens files unseen.
        """
        places = set()
        for path in self._named_paths(sources, working or self._directory):
            if Path(os.path.abspath(path)).is_relative_to(self._base):
                places.add(self.place(os.path.abspath(path)))
        if self._record.evidence:
            places.update(map(self.place, self._record.evidence.reads))
        return sorted(places)

    def relocated(self, record: Record, included: Iterable[str]) -> Record:
        """Return the record with arguments that name the bundle's copies, where they had absolute paths."""
        relative_paths = {}  # of each included file, and of each folder above it
        for name in included:
            for place in (Path(name), *Path(name).parents[:-1]):
                path = self._base / place
                relative_paths[str(path)] = os.path.relpath(path, self._directory)

        def relocate(argument: str) -> str:
            if argument in relative_paths:
                return relative_paths[argument]
            flag, _, value = argument.partition("=")
            if value in relative_paths:
                return f"{flag}={relative_paths[value]}"
            return argument

        workload = replace(record.case.workload, args=tuple(map(relocate, record.case.workload.args)))
        return replace(record, case=replace(record.case, workload=workload))

    def layout(self, import_folders: Iterable[str], working: Path | None) -> Layout:
        """Return where these folders lie in the bundle. Without `working`, it ran in the run's own."""
        folders = []
        for place in map(self.place, import_folders):
            if place and place not in folders:
                folders.append(place)
        directory = Path(os.path.realpath(working)) if working else self._directory
        return Layout(tuple(folders), self.place(directory))

    def _files_named(self, name: str) -> Iterator[Path]:
        """Yield the files of one `--include`, which is relative to here or else to where the run was."""
        path = Path(os.path.abspath(name if os.path.exists(name) else self._directory / name))
        path = Path(os.path.realpath(path.parent), path.name)
        if not (name and path.is_relative_to(self._base)):
            raise UsageError(
                f"--include {name!r} lies outside {self._base}, which is what the bundle mirrors"
            )
        path.stat()  # raises if it is not there
        if path.is_dir():
            yield from _files_in(path)
        elif path.is_file():
            yield path

    def _named_paths(self, sources: Sources, folder: Path) -> Iterator[Path]:
        """Yield the data files that the sources name, and the files and folders that the arguments name."""
        for text in sources.strings():
            if not text.lower().endswith(".py") and os.path.isfile(folder / text):
                yield folder / text
        for argument in self._record.case.workload.args:
            for text in (argument, argument.partition("=")[2]):
                if text.strip("./") and os.path.exists(folder / text):
                    yield folder / text


def _files_in(folder: Path) -> Iterator[Path]:
    """Yield a folder's files, without hidden ones, links, environments and tfrepro's own runs."""
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "__pycache__")) or path.is_symlink():
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not any((path / name).exists() for name in _NOT_DATA):
            yield from _files_in(path)
