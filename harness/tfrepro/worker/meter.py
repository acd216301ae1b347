"""Print a script's times, memory and Keras's metrics as it runs. A report's script also runs without it."""

from __future__ import annotations

import atexit
import sys
import threading
import time
from typing import Any, Sequence

from . import hooks
from .imports import ImportWatcher

FIRST_STEPS = 20  # that are all printed; after them, one a second is


def install(
    times: bool = False, memory: bool = False, steps: bool = False, metrics: Sequence[str] = ()
) -> None:
    """`metrics` names the methods of Keras's callbacks at which to print its metrics."""
    watcher = ImportWatcher()
    for moment in metrics:
        hooks.patch(
            watcher, hooks.KERAS_ROOTS, hooks.CALLBACK_LISTS, {moment: _print_metrics}, "meter_metrics"
        )
    for mode in ("train", "test", "predict") if steps else ():
        clock = _StepClock(mode)
        edges = {f"on_{mode}_batch_begin": clock.begin, f"on_{mode}_batch_end": clock.end}
        hooks.patch(watcher, hooks.KERAS_ROOTS, hooks.CALLBACK_LISTS, edges, "meter_steps")
    if steps or metrics:
        watcher.install()

    is_spawned_child = getattr(sys.modules.get("__mp_main__"), "__name__", "") == "__mp_main__"
    if times and not is_spawned_child:
        _time_the_script()
    if memory and not is_spawned_child:
        threading.Thread(target=_watch_memory, daemon=True).start()
        atexit.register(_print_memory)


class _StepClock:
    """Times the batches of fit, evaluate or predict."""

    def __init__(self, mode: str) -> None:
        self._mode = mode
        self._steps = 0
        self._began = time.perf_counter()
        self._printed = 0.0

    def begin(self, original: Any, args: Any, kwargs: Any) -> Any:
        self._began = time.perf_counter()
        return original(*args, **kwargs)

    def end(self, original: Any, args: Any, kwargs: Any) -> Any:
        loss = _logs(args, kwargs).get("loss")
        result = "" if loss is None else f", loss {float(loss):.6g}"  # which waits for a GPU
        now = time.perf_counter()
        self._steps += 1
        if self._steps <= FIRST_STEPS or now - self._printed >= 1:
            self._printed = now
            print(f"{self._mode} step {self._steps} took {now - self._began:.4g} s{result}", flush=True)
        return original(*args, **kwargs)


def _print_metrics(original: Any, args: Any, kwargs: Any) -> Any:
    number = args[1] if len(args) > 1 else kwargs.get("batch", kwargs.get("epoch", 0))
    values = [f"{name}={value}" for name, value in sorted(_logs(args, kwargs).items())]
    print(original.__name__, number + 1, *values)
    return original(*args, **kwargs)


def _logs(args: Any, kwargs: Any) -> Any:
    logs = args[2] if len(args) > 2 else kwargs.get("logs")
    return logs or {}


def _time_the_script() -> None:
    reconfigure = getattr(sys.stdout, "reconfigure", None)
    if reconfigure:  # or a pipe would hold back the last words before a hang
        reconfigure(line_buffering=True)
    started = time.perf_counter()
    atexit.register(lambda: print(f"ended after {time.perf_counter() - started:.2f} s", file=sys.__stderr__))


def _watch_memory() -> None:
    while True:
        time.sleep(1)
        _print_memory()


def _print_memory() -> None:
    import resource  # Windows lacks it

    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    print(f"peak host memory so far: {peak_mib} MiB", file=sys.__stderr__)
