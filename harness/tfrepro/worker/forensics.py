"""Let the supervisor read this process's stacks, and describe an exception to it."""

from __future__ import annotations

import faulthandler
import os
import sys
from types import TracebackType

from . import raisers
from .channel import await_reader
from .clipping import end_of, start_of

PR_SET_PTRACER = 0x59616D61
MESSAGE_LIMIT = 6000
END_FRAMES = 20  # that are kept of each end of a long traceback
CHAIN_LIMIT = 20  # exceptions that are followed along a chain, which can be a loop
# What a mistake in code raises. A lack of memory or of open files is the workload's, wherever it strikes.
MISTAKES = (AttributeError, LookupError, NameError, TypeError, ValueError)


def allow_stacks(dump_path: str, dump_signal: int | None, supervisor_pid: int) -> None:
    dump = os.open(dump_path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
    faulthandler.enable(dump, all_threads=True)
    if dump_signal is None:
        from .portable_stacks import answer_requests

        answer_requests(dump_path)
        return
    faulthandler.register(dump_signal, dump, all_threads=True)
    try:
        import ctypes

        prctl = ctypes.CDLL(None).prctl
    except (ImportError, AttributeError, OSError):
        return

    def admit_supervisor() -> None:
        # Under Yama only an ancestor may trace, and pystack is a cousin. A fork loses the exemption.
        prctl(PR_SET_PTRACER, ctypes.c_ulong(supervisor_pid), 0, 0, 0)

    admit_supervisor()
    os.register_at_fork(after_in_child=admit_supervisor)


def describe(error: BaseException, script: str) -> dict[str, object]:
    origin = _origin(error)
    by_tfrepro = _began_in_worker(error)
    if not by_tfrepro:
        _drop_own_frames(error)
    cause = error
    for _ in range(CHAIN_LIMIT):
        cause = cause.__cause__ or cause
    context = cause
    for _ in range(CHAIN_LIMIT):
        implicit = None if context.__suppress_context__ else context.__context__
        context = context.__cause__ or implicit or context
    where = _innermost(error.__traceback__)
    missing = isinstance(error, ModuleNotFoundError) and where == script and "." not in (error.name or ".")
    return {
        "type": type(error).__name__,
        "message": _message(error),
        "classes": [f"{c.__module__}.{c.__name__}" for e in (error, cause) for c in type(e).__mro__[:-3]],
        "cause": "" if cause is error else f"{type(cause).__name__}: {_message(cause)}",
        "context": "" if context is cause else f"{type(context).__name__}: {_message(context)}",
        "statement": _statement(error),
        "frames": [*_frames(error), *(() if cause is error else _frames(cause))],
        "missing_module": getattr(error, "name", None) if missing else None,
        "by_tfrepro": by_tfrepro,
        **origin,
    }


def _origin(error: BaseException) -> dict[str, object]:
    import linecache  # only now, so that the workload's imports are its own

    frames: list[dict[str, object]] = []
    statement = ""
    for file, line, function in raisers.first_stack(error):
        if not _is_workers_file(file):
            frames.append(
                {"function": function, "file": file.encode(errors="replace").decode(), "line": line}
            )
            statement = linecache.getline(file, line or 0)
    return {"origin": frames, "origin_statement": start_of(statement.strip(), 200)}


def _began_in_worker(error: BaseException) -> bool:
    """Whether the error is the worker's own mistake, or was raised because of one.

    The whole chain is searched, because AutoGraph raises a new exception in place of the first.
    """
    link: BaseException | None = error
    for _ in range(CHAIN_LIMIT):
        if link is None:
            break
        if _is_workers_mistake(link):
            return True
        link = link.__cause__ or link.__context__
    return False


def _is_workers_mistake(error: BaseException) -> bool:
    frames = _frames(error)
    if not frames or not isinstance(error, MISTAKES):
        return False
    file = str(frames[-1]["file"])
    if not _is_workers_file(file):
        return False
    # A call with wrong arguments fails in the caller's frame. That frame is the worker's when it starts
    # the workload or passes a call on to the library, but the mistake is still the workload's.
    starts_workload = os.path.basename(file) == "execute.py"
    passes_call_on = "original(" in _statement(error)
    return not (starts_workload or passes_call_on)


def _is_workers_file(file: str) -> bool:
    return os.path.dirname(file) == os.path.dirname(__file__)


def _frames(error: BaseException) -> list[dict[str, object]]:
    frames: list[dict[str, object]] = []
    trace = error.__traceback__
    while trace is not None:
        code = trace.tb_frame.f_code
        file = code.co_filename.encode(errors="replace").decode()
        frames.append({"function": code.co_name, "file": file, "line": trace.tb_lineno})
        trace = trace.tb_next
    return frames if len(frames) <= 2 * END_FRAMES else frames[:END_FRAMES] + frames[-END_FRAMES:]


def first_line(error: BaseException) -> str:
    line = _message(error).strip().partition("\n")[0]
    return (f"{type(error).__name__}: {line}" if line else type(error).__name__)[:300]


def describe_exit(leaving: SystemExit) -> dict[str, object]:
    reason = _statement(leaving) if isinstance(leaving.code, int) else _message(leaving)
    return {"reason": reason, "frames": _frames(leaving)}


def _statement(error: BaseException) -> str:
    import linecache  # only now, so that the workload's imports are its own

    trace = error.__traceback__
    while trace is not None and trace.tb_next is not None:
        trace = trace.tb_next
    if trace is None:
        return ""
    return start_of(linecache.getline(trace.tb_frame.f_code.co_filename, trace.tb_lineno).strip(), 200)


def print_traceback(error: BaseException) -> None:
    """Print the traceback as the interpreter would. `describe` has chosen the frames that it shows."""
    await_reader(fd=1, seconds=0.25)  # so that the traceback is logged after standard output
    sys.excepthook(type(error), error, error.__traceback__)


def _drop_own_frames(error: BaseException) -> None:
    kept = []
    trace = error.__traceback__
    while trace is not None:
        if not _is_workers_file(trace.tb_frame.f_code.co_filename):
            kept.append(trace)
        trace = trace.tb_next
    for entry in reversed(kept):
        entry.tb_next, trace = trace, entry
    error.__traceback__ = trace


def _innermost(trace: TracebackType | None) -> str:
    name = ""
    while trace is not None:
        if not trace.tb_frame.f_code.co_filename.startswith("<frozen"):
            name = trace.tb_frame.f_code.co_filename
        trace = trace.tb_next
    return name


def _message(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:  # noqa: BLE001 - the workload's own __str__
        return "<unprintable>"
    # TensorFlow puts long Python stacks around the reason. Its libraries' frames are the first to go.
    if len(text) > MESSAGE_LIMIT:
        import re  # only now, so that the workload's imports are its own

        text = re.sub(r'(?m)^ *File "[^"\n]*(?:-packages|/lib/python)[^"\n]*", line .*\n+', "", text)
    half = MESSAGE_LIMIT // 2
    return text if len(text) <= MESSAGE_LIMIT else f"{start_of(text, half)}\n...\n{end_of(text, half)}"
