"""Find the stack on which an exception was first raised.

TensorFlow and Keras take their own frames out of a traceback, and raise some exceptions anew with more words.
Both hide who raised it.
"""

from __future__ import annotations

import sys
from typing import Any, List, Tuple

from . import hooks
from .imports import ImportWatcher

MOST_FRAMES = 60
CHAIN_LIMIT = 20  # exceptions that are followed along a chain, which can be a loop
_KEPT = "_tfrepro_stack"
Stack = List[Tuple[str, int, str]]  # file, line and function; the innermost last


def install(watcher: ImportWatcher) -> None:
    filtering = {"_process_traceback_frames": _before_filtering}
    hooks.patch(watcher, hooks.TENSORFLOW_ROOTS, ("util.traceback_utils",), filtering, "raisers")
    hooks.patch(watcher, hooks.KERAS_ROOTS, ("utils.traceback_utils",), filtering, "raisers")


def first_stack(error: BaseException) -> Stack:
    """Return the stack of the exception that this one repeats, or else its own."""
    for _ in range(CHAIN_LIMIT):
        earlier = error.__cause__ or error.__context__
        if earlier is None or earlier.__traceback__ is None or not _repeats(error, earlier):
            break
        error = earlier
    return _stack_of(error)


def _before_filtering(original: Any, args: Any, kwargs: Any) -> Any:
    error = sys.exc_info()[1]
    if error is not None:
        vars(error)[_KEPT] = _stack_of(error)  # plain values, so that it can still be pickled
    return original(*args, **kwargs)


def _stack_of(error: BaseException) -> Stack:
    kept: Stack | None = vars(error).get(_KEPT)
    trace = error.__traceback__
    if kept or trace is None:
        return kept or []
    stack = []
    caller = trace.tb_frame.f_back
    while caller is not None:
        stack.append((caller.f_code.co_filename, caller.f_lineno, caller.f_code.co_name))
        caller = caller.f_back
    stack.reverse()
    while trace is not None:
        code = trace.tb_frame.f_code
        stack.append((code.co_filename, trace.tb_lineno, code.co_name))
        trace = trace.tb_next
    return stack[-MOST_FRAMES:]


def _repeats(error: BaseException, earlier: BaseException) -> bool:
    """Whether an exception quotes the first line of an earlier one."""
    try:
        first_line = str(earlier).strip().partition("\n")[0]
        return bool(first_line) and first_line in str(error)
    except Exception:  # noqa: BLE001 - the workload's own __str__
        return False
