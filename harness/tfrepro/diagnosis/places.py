"""Tell the user's lines from a library's, and name them without the machine's paths."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from tfrepro.catalog import imports, source_of
from tfrepro.model import Code, Frame, Place, Workload, shortened

_LIBRARY = re.compile(r".*(?:-packages|/lib/python[\d.]+|/Lib)/")
_NOT_WRITTEN = re.compile(r"/tfrepro/worker/|/__autograph_generated_file")


def is_library(file: str) -> bool:
    """Whether a file is of Python, an installed package or tfrepro, or was generated."""
    file = file.replace("\\", "/")
    return bool(_LIBRARY.match(file)) or file.startswith("<") or bool(_NOT_WRITTEN.search(file))


def file_and_line(frame: Frame) -> str:
    """Name a line by its file's name alone, as in "train.py:16"."""
    name = PurePosixPath(frame.file.replace("\\", "/")).name
    return f"{name}:{frame.line}"


class OwnCode:
    """A workload's script and modules, each by its path from the project's root."""

    def __init__(self, workload: Workload, script: str, beside: Mapping[str, str], imported: Code) -> None:
        self.source, self.script, self.folders = source_of(workload), script, imported.folders
        home = PurePosixPath(self.source.name).parent
        self.modules = {str(home / path): text for path, text in beside.items()}
        self.modules |= self.source.own(imported.files, script)
        self.modules.pop(self.source.name, None)
        self._root = Path(workload.root or Path(workload.path).parent)

    @property
    def lines(self) -> int:
        return self.source.length(self.script) + sum(len(text.splitlines()) for text in self.modules.values())

    def own(self, file: str, line: int | None) -> Place | None:
        """Return the place of a line, if it is the user's."""
        file = file.replace("\\", "/")
        located = self.locate(file, line)
        if located is None:
            return None
        name = file if self._is_cell(file) else self._path_of(file)
        return Place(name, line or 0, _line(*located))

    def locate(self, file: str, line: int | None) -> tuple[str, int] | None:
        """Return the stored text that holds a line and its number there, if the line is the user's."""
        file = file.replace("\\", "/")
        if not line:
            return None
        if self._is_cell(file):
            return self.script, int(self.source.line_in(self.script, f"{file}:{line}"))
        path = self._path_of(file)
        if not path:
            return None
        text = self.script if path == self.source.name else self.modules[path]
        return text, line - imports.dropped_lines(self._root / path)

    def _is_cell(self, file: str) -> bool:
        notebook = PurePosixPath(self.source.name).name
        return re.fullmatch(rf"{re.escape(notebook)} cell \d+", file) is not None

    def _path_of(self, file: str) -> str:
        """Return a file's path from the project's root, or "" if it is not the user's."""
        found = []
        for path in (*self.modules, self.source.name):
            # Among the libraries, only an installed copy of one of the project's packages is the user's.
            is_installed_copy = "/" in path and _LIBRARY.sub("", file) == path.removeprefix("src/")
            is_original = f"/{file}".endswith(f"/{path}") and not _LIBRARY.match(file)
            if is_installed_copy or is_original:
                found.append(path)
        return max(found, key=len, default="")

    def place(self, where: str) -> Place | None:
        """Return the place of any FILE:LINE."""
        file, _, line = where.replace("\\", "/").rpartition(":")
        if not (file and line.isdecimal()):
            return None
        name = _LIBRARY.sub("", file) if _LIBRARY.match(file) else PurePosixPath(file).name
        return self.own(file, int(line)) or Place(name, int(line))

    def innermost(self, frames: Iterable[Frame]) -> Place | None:
        places = [self.own(frame.file, frame.line) for frame in frames if not frame.native]
        return next(filter(None, reversed(places)), None)


def _line(text: str, number: int) -> str:
    return shortened("".join(text.split("\n")[max(0, number - 1) : number]).strip(), 200)
