"""Let an import finish before Ctrl-C takes effect.

tfrepro loads its slow libraries when it first needs them. An import that is cut short leaves some of a
library's modules loaded and drops the others, and such a library may never load again in that process:
NumPy then ends in a RecursionError. Yet the tables that are written after Ctrl-C need it.
"""

import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType

Handler = Callable[[int, FrameType | None], object]

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextlib.contextmanager
def finishing_imports() -> Iterator[None]:
    """Hold back the handlers of the stop signals while an import that began in this block is under way."""
    if threading.current_thread() is not threading.main_thread():  # no handler runs in any other
        yield
        return
    outer_imports = len(_import_frames(sys._getframe()))  # the caller may itself be being imported
    with contextlib.ExitStack() as restoring:
        for number in STOP_SIGNALS:
            handler = signal.getsignal(number)
            if callable(handler):
                restoring.callback(signal.signal, number, handler)
                signal.signal(number, _after_imports(handler, outer_imports))
        yield


def _after_imports(handler: Handler, outer_imports: int) -> Handler:
    def patient_handler(number: int, frame: FrameType | None) -> None:
        under_way = _import_frames(frame)[outer_imports:]
        if under_way:
            outermost = under_way[0]
            _when_it_returns(outermost, lambda: handler(number, outermost.f_back))
        else:
            handler(number, frame)

    return patient_handler


def _import_frames(frame: FrameType | None) -> list[FrameType]:
    """Return the frames of Python's import system that lead to a frame, the outermost first."""
    found: list[FrameType] = []
    while frame is not None:
        if frame.f_code.co_filename == "<frozen importlib._bootstrap>":
            found.insert(0, frame)
        frame = frame.f_back
    return found


def _when_it_returns(awaited: FrameType, action: Callable[[], object]) -> None:
    """Call `action` as a frame of this thread ends. What it raises is raised in that frame's caller."""

    def watch(frame: FrameType, event: str, _: object) -> None:
        if frame is awaited and event == "return":
            sys.setprofile(None)
            action()

    sys.setprofile(watch)
