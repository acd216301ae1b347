"""Sample which of the user's lines Python's time, and the input pipeline's, is spent at."""

from __future__ import annotations

import collections
import re
import sys
import threading
import time
from types import FrameType

from .inspection import own_line

_IN_AN_OP = re.compile(r"(execute|gen_\w+_ops|session)\.py$|framework.ops\.py$")
_WAITING = re.compile(r"[\\/](threading|queue|selectors|connection)\.py$")
_CALLED_BY_AN_OP = "script_ops.py"  # which runs generators, py_function and numpy_function


class Samples:
    def __init__(self) -> None:
        self.python: dict[str, int] = collections.Counter()  # while the main thread runs no op
        self.called: dict[str, int] = collections.Counter()  # in functions that TensorFlow calls back
        self._main = threading.main_thread().ident or 0
        self._clocks = self._read_clocks()

    def counts(self) -> tuple[dict[str, int], dict[str, int]]:
        return dict(self.python), dict(self.called)

    def take(self) -> None:
        frames = sys._current_frames()
        main, before, self._clocks = frames.pop(self._main, None), self._clocks, self._read_clocks()
        wall, own, everyone = (now - then for now, then in zip(self._clocks, before))
        others = [frame for frame in frames.values() if not _is_in(_WAITING, frame) and own_line(frame)]
        for frame in filter(_is_called_back, [*others, *filter(None, [main])]):
            self.called[own_line(frame)] += 1
        if main and not _is_in(_IN_AN_OP, main):
            # It waits for another thread's result, or for the interpreter's lock.
            held_up = _is_in(_WAITING, main) or (own < wall / 4 and everyone > wall / 2)
            for frame in others if held_up and others else [main]:
                self.python[own_line(frame)] += 1

    def _read_clocks(self) -> tuple[float, float, float]:
        """Return the time, the main thread's CPU time where the system has it, and the process's."""
        now, clock = time.monotonic(), getattr(time, "pthread_getcpuclockid", None)
        return now, time.clock_gettime(clock(self._main)) if clock else now, time.process_time()


def _is_in(files: re.Pattern[str], frame: FrameType) -> bool:
    return bool(files.search(frame.f_code.co_filename))


def _is_called_back(frame: FrameType | None) -> bool:
    while frame and not frame.f_code.co_filename.endswith(_CALLED_BY_AN_OP):
        frame = frame.f_back
    return frame is not None
