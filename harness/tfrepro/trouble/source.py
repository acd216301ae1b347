"""Find the user's own statements on a stack."""

import ast
import difflib
import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tfrepro.catalog import imports, syntax
from tfrepro.diagnosis import OwnCode
from tfrepro.model import Frame

_STRING = re.compile(r"""'[^'\n]*'|"[^"\n]*\"""")  # within one line


@dataclass(frozen=True)
class OwnFrame:
    """A frame in the user's code."""

    text: str  # of its file
    line: int
    statement: ast.stmt
    module: ast.Module
    library_frames: list[Frame]  # those under it, the innermost last

    @property
    def names(self) -> frozenset[str]:
        """The names that its statement mentions, without those of the statements inside it."""
        return syntax.words(syntax.head(self.statement))

    @property
    def loops(self) -> list[ast.stmt]:
        """The loops around it, the innermost first."""
        around = [self.statement, *syntax.ancestors(self.statement, syntax.parents([self.module]))]
        return [node for node in around if isinstance(node, syntax.Loop)]

    def is_copy_of(self, original: "OwnFrame") -> bool:
        """Whether it is at the same line as another, in a copy of that one's file with some lines changed."""
        for change, start, end, copy_start, copy_end in _line_changes(original.text, self.text):
            if not start < original.line <= end:
                continue
            if change == "equal":
                return self.line - copy_start == original.line - start
            return copy_start < self.line <= copy_end and self.names == original.names
        return False


class Source:
    """The code that an attempt ran. This base class knows none."""

    def locate(self, frame: Frame) -> tuple[str, int] | None:
        """Return the text of a frame's file and its line there, if the line is the user's."""
        return None

    def own_frames(self, stack: Sequence[Frame]) -> list[OwnFrame]:
        """Return the user's frames on a stack, the innermost last."""
        frames = [frame for frame in stack if not frame.native]
        found = []
        for depth, frame in enumerate(frames, 1):
            located = self.locate(frame)
            if located is None:
                continue
            text, line = located
            module = _parsed(text)
            statement = syntax.statement_at(module, line) if module else None
            if module and statement:
                under = [each for each in frames[depth:] if "/tfrepro/worker/" not in each.file]
                found.append(OwnFrame(text, line, statement, module, under))
        return found


class StoredSource(Source):
    """The user's code, as a run has stored it."""

    def __init__(self, code: OwnCode) -> None:
        self._code = code

    def locate(self, frame: Frame) -> tuple[str, int] | None:
        return self._code.locate(frame.file, frame.line)


class WrittenSource(Source):
    """Files that tfrepro has written, by their relative paths."""

    def __init__(self, texts: Mapping[str, str], last_lines: Mapping[str, int] | None = None) -> None:
        """`last_lines` says where the user's code ends, in the files that have more after it."""
        self._texts = texts
        self._last_lines = last_lines or {}

    def locate(self, frame: Frame) -> tuple[str, int] | None:
        file = frame.file.replace("\\", "/")
        paths = [path for path in self._texts if file.endswith(f"/{path}")]
        if not paths or "-packages" in file or frame.line is None:
            return None
        path = max(paths, key=len)
        if frame.line > self._last_lines.get(path, frame.line):
            return None
        return self._texts[path], frame.line


@functools.lru_cache(maxsize=16)
def _line_changes(text: str, copy: str) -> Sequence[tuple[str, int, int, int, int]]:
    """Align two files. Strings are left out, since a report's script has lost its private ones."""
    lines = _STRING.sub("", text).rstrip().split("\n")
    copied_lines = _STRING.sub("", copy).rstrip().split("\n")
    return difflib.SequenceMatcher(None, lines, copied_lines).get_opcodes()


@functools.lru_cache(maxsize=16)
def _parsed(text: str) -> ast.Module | None:
    return imports.parse(text)
