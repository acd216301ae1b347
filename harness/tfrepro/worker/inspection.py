"""An attempt that `explain` makes looks at one thing closely, and leaves what it saw in a file."""

from __future__ import annotations

import contextlib
import functools
import importlib
import json
import os
import sys
import threading
from types import FrameType
from typing import Any, Iterator

from .clipping import start_of
from .imports import ImportWatcher
from .runtime import Runtime
from .steps import Stepper

INSPECTION_FILE = "inspection.json"
_INSPECTORS = {
    "time": "profiler:Profiler",
    "memory": "ledger:Ledger",
    "layers": "replay:Replay",
    "nans": "nans:Nans",
    "ops": "op_differences:OpDifferences",
    "traces": "traces:Traces",
    "crash": "inspection:Crash",
    "printing": "origins:Printing",
    "writing": "origins:Writing",
    "loading": "origins:Loading",
}
_NOT_OWN = ("site-packages", "dist-packages", "__autograph_generated", os.path.dirname(__file__) + os.sep)


class Inspection:
    """Looks at nothing. The others override what they need."""

    def __init__(
        self, job: dict[str, Any], watcher: ImportWatcher, stepper: Stepper, runtime: Runtime
    ) -> None:
        self.options, self.stepper, self.runtime = job["inspect"], stepper, runtime
        self.scratch, self._pid = job["scratch"], os.getpid()
        self._seen: dict[str, Any] = {}
        self._saving = threading.Lock()
        self.install(watcher)

    def install(self, watcher: ImportWatcher) -> None:
        """Before any import."""

    def begin(self) -> None:
        """Just before the workload."""

    def finish(self) -> None:
        """Just after it, unless it is killed."""

    def save(self, **fields: Any) -> None:
        if os.getpid() == self._pid:
            with self._saving:
                self._seen.update(fields)
                path = os.path.join(self.scratch, INSPECTION_FILE)
                with open(path + ".part", "w", encoding="utf-8") as file:
                    file.write(json.dumps(self._seen))
                os.replace(path + ".part", path)

    @contextlib.contextmanager
    def trying(self) -> Iterator[None]:
        """Report what goes wrong in the inspection, and let the workload go on."""
        try:
            yield
        except Exception as error:  # noqa: BLE001
            self.save(problem=self._seen.get("problem") or start_of(f"{type(error).__name__}: {error}", 300))


class Crash(Inspection):
    """Makes a thread that crashes sleep where it is, so that its native stack can be read from outside."""

    def begin(self) -> None:
        import ctypes

        from .keeper import CRASHES

        libc = ctypes.CDLL(None)
        for number in CRASHES:
            libc.signal(number, ctypes.cast(libc.pause, ctypes.c_void_p))


def inspector(job: dict[str, Any], watcher: ImportWatcher, stepper: Stepper, runtime: Runtime) -> Inspection:
    kind = Inspection
    if job["inspect"]:
        module, _, name = _INSPECTORS[job["inspect"]["what"]].partition(":")
        kind = getattr(importlib.import_module(f"{__package__}.{module}"), name)
    return kind(job, watcher, stepper, runtime)


@functools.lru_cache(None)
def is_own(file: str) -> bool:
    """Whether a file is the user's, rather than a library's, Python's or this package's."""
    return not (
        file.startswith(("<", os.path.dirname(os.__file__))) or any(part in file for part in _NOT_OWN)
    )


def own_line(frame: FrameType | None = None) -> str:
    """Return the user's innermost line on a stack, by default the caller's, as FILE:LINE."""
    frame = frame or sys._getframe(1)
    while frame is not None and not is_own(frame.f_code.co_filename):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else ""
