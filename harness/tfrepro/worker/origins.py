"""Find the user's lines that print a line of text, write a file or load saved state."""

from __future__ import annotations

import os
import re
import sys
from typing import Any, Callable

from . import hooks
from .imports import ImportWatcher
from .inspection import Inspection, own_line

MOST_LINES = 6
SAVERS = ("checkpoint.checkpoint:TrackableSaver", "training.tracking.util:TrackableSaver")
LOADERS = ("saving.saving_api", "saving.save")


class _Origins(Inspection):
    def install(self, watcher: ImportWatcher) -> None:
        self._lines: list[str] = []

    def note(self) -> None:
        """Keep the user's line that is running."""
        line = own_line()
        if line and line not in self._lines and len(self._lines) < MOST_LINES:
            self._lines.append(line)
            self.save(lines=self._lines)


class Printing(_Origins):
    """Its option `text` is an example of the line, or the beginning of one if it ends in three dots."""

    def begin(self) -> None:
        sys.stdout = LineStream(sys.stdout, self._see)
        sys.stderr = LineStream(sys.stderr, self._see)

    def _see(self, line: str) -> None:
        if is_like(line, self.options["text"]):
            self.note()


class Writing(_Origins):
    """Its option `text` is the file's name. Only what Python itself opens is seen, from 3.8 on."""

    def begin(self) -> None:
        self._wanted = _form(os.path.abspath(self.options["text"]))
        if hasattr(sys, "addaudithook"):
            sys.addaudithook(self._audit)

    def _audit(self, event: str, args: Any) -> None:
        if event != "open" or isinstance(args[0], int) or not args[2] & (os.O_WRONLY | os.O_RDWR):
            return
        if _form(os.path.abspath(os.fsdecode(args[0]))) == self._wanted:
            self.note()


class Loading(_Origins):
    def install(self, watcher: ImportWatcher) -> None:
        super().install(watcher)
        hooks.patch(watcher, hooks.TENSORFLOW_ROOTS, SAVERS, {"restore": self._load}, "origins")
        hooks.patch(watcher, hooks.KERAS_ROOTS, hooks.MODELS, {"load_weights": self._load}, "origins")
        hooks.patch(watcher, hooks.KERAS_ROOTS, LOADERS, {"load_model": self._load}, "origins")

    def _load(self, original: Any, args: Any, kwargs: Any) -> Any:
        self.note()
        return original(*args, **kwargs)


class LineStream:
    """Shows each whole line to `see`."""

    def __init__(self, stream: Any, see: Callable[[str], None]) -> None:
        self._stream = stream
        self._see = see
        self._unfinished = ""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> Any:
        written = self._stream.write(text)
        *lines, self._unfinished = re.split("[\r\n]", self._unfinished + text)
        for line in lines:
            self._see(line)
        return written


def is_like(line: str, example: str) -> bool:
    """Whether a line differs from an example only in its numbers."""
    form = _form(line.rstrip(". "))
    wanted = _form(example.rstrip(". "))
    is_its_end = example.endswith("...") and form.startswith(wanted)
    is_its_start = line.count("[") > line.count("]") and wanted.startswith(form)  # of an array
    return form == wanted or is_its_end or is_its_start


def _form(text: str) -> str:
    """Return a text without its spaces, and with one sign for each number."""
    return "".join(re.sub(r"-?\d[\d.]*(?:e[-+]?\d+)?", "#", text).split())
