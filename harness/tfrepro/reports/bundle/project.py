"""What of a user's project travels with a bundle: the modules that ran, and the files that are named."""

import ast
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tfrepro import store
from tfrepro.catalog import imports
from tfrepro.model import Record, UsageError
from tfrepro.scrubbing import decode_settings

MOST_LISTED = 20
_NOT_DATA = (store.MANIFEST, store.VERIFICATION, "pyvenv.cfg")
MOST_BYTES = 100 << 20


@dataclass(frozen=True)
class Layout:
    """How the project lies around the exported script. Paths are relative to the bundle."""

    folders: tuple[str, ...] = ()  # those that go on the import path
    working: str = ""  # the folder to run in


@dataclass
class Included:
    texts: dict[str, str] = field(default_factory=dict)
    binary: dict[str, bytes] = field(default_factory=dict)
    encodings: dict[str, str] = field(default_factory=dict)  # of the texts

    def encoded(self, name: str, text: str) -> bytes:
        return text.encode(self.encodings[name], "surrogateescape")


class Project:
    """A bundle mirrors the folder that holds both the project and the run's working folder."""

    def __init__(self, record: Record, directory: str) -> None:
        self._record, self._directory = record, Path(os.path.realpath(directory))
        self._root = Path(os.path.realpath(record.case.workload.root or directory))
        self._base = Path(os.path.commonpath([self._root, self._directory]))

    def place(self, path: str | Path) -> str:
        """Return where in the bundle a path belongs that is absolute, or relative to the project's root."""
        return "/".join(Path(os.path.relpath(self._root / path, self._base)).parts)

    def include(self, given: Sequence[str]) -> Included:
        """Read the files and folders that `--include` names. Raises UsageError."""
        found, room = Included(), MOST_BYTES
        for name in given:
            path = Path(os.path.abspath(name if os.path.exists(name) else self._directory / name))
            path = Path(os.path.realpath(path.parent), path.name)
            if not (name and path.is_relative_to(self._base)):
                raise UsageError(
                    f"--include {name!r} lies outside {self._base}, which is what the bundle mirrors"
                )
            try:
                path.stat()
                for file in _files_in(path) if path.is_dir() else filter(Path.is_file, [path]):
                    if (room := room - file.stat().st_size) < 0:
                        raise UsageError(
                            f"--include takes at most {MOST_BYTES >> 20} MiB, and {name} is past that"
                        )
                    _add(found, self.place(file), file.read_bytes())
            except OSError as error:
                raise UsageError(f"--include {name}: {error.strerror}") from None
        return found

    def read(self, sources: Iterable[str], working: Path | None) -> list[str]:
        """Return the files that the run read: those that Python opened, and those that it names.

        Native code, such as that of TFRecords and HDF5, opens files unseen.
        """
        workload, evidence = self._record.case.workload, self._record.evidence
        nodes = (node for tree in filter(None, map(imports.parse, sources)) for node in ast.walk(tree))
        texts = [
            node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)
        ]
        args = [part for argument in workload.args for part in (argument, argument.partition("=")[2])]
        folder = working or self._directory
        named = [
            folder / text for text in texts if not text.endswith(".py") and os.path.isfile(folder / text)
        ]
        named += [folder / text for text in args if text.strip("./") and os.path.exists(folder / text)]
        inside = (path for path in map(os.path.abspath, named) if Path(path).is_relative_to(self._base))
        return sorted({self.place(path) for path in (*inside, *(evidence.reads if evidence else ()))})

    def paths(self, places: Iterable[str]) -> list[Path]:
        return [self._base / place for place in places]

    def relocated(self, record: Record, included: Iterable[str]) -> Record:
        """Return the record with arguments that name the bundle's copies, where they had absolute paths."""
        tops = {self._base / each for name in included for each in (Path(name), *Path(name).parents[:-1])}
        moves = {str(path): os.path.relpath(path, self._directory) for path in tops}

        def moved(argument: str) -> str:
            flag, equals, value = argument.partition("=")
            return moves.get(argument) or flag + equals + moves.get(value, value)

        workload = replace(record.case.workload, args=tuple(map(moved, record.case.workload.args)))
        return replace(record, case=replace(record.case, workload=workload))

    def layout(self, folders: Iterable[str], working: Path | None, *, has_files: bool) -> Layout:
        inside = (
            self.place(Path(os.path.realpath(working)) if working else self._directory) if has_files else ""
        )
        return Layout(tuple(filter(None, dict.fromkeys(map(self.place, folders)))), inside)


def _files_in(folder: Path) -> Iterator[Path]:
    """Yield a folder's files, without hidden ones, links, environments and tfrepro's own results."""
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "__pycache__")) or path.is_symlink():
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not any((path / name).exists() for name in _NOT_DATA):
            yield from _files_in(path)


def left_out(read: Sequence[str], included: Included) -> tuple[str, ...]:
    """Return the files and folders that the run read, and of which nothing is included."""
    taken = [*included.texts, *included.binary]
    found = []
    for path in read:
        if not any(name == path or name.startswith(f"{path}/") for name in taken):
            found.append(path)
    return tuple(found)


def describe_left_out(paths: Sequence[str]) -> str:
    """Word an export's `left_out`, which must not be empty."""
    return f"The run read these files, which the bundle takes only with --include: {_listed(paths)}."


def caveats(read: Sequence[str], included: Included) -> list[str]:
    found = []
    if paths := left_out(read, included):
        found.append(describe_left_out(paths))
    if taken := [*included.texts, *included.binary]:
        found.append(f"These files are included: {_listed(taken)}.")
    if binary := list(included.binary):
        found.append(f"These files are not text, so they were copied without scrubbing: {_listed(binary)}.")
    return found


def _listed(names: Sequence[str]) -> str:
    text = ", ".join(names[:MOST_LISTED])
    return f"{text} and more" if len(names) > MOST_LISTED else text


def _add(found: Included, name: str, data: bytes) -> None:
    if decoded := decode_settings(data):
        found.texts[name], found.encodings[name] = decoded
    else:
        found.binary[name] = data
