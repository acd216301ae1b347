"""Read the graph that a `Session` runs: what a call's fetches do, and which lines made its ops."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import re
import sys
from typing import Any, Collection, Iterable, Iterator

from .calls import NEAR_OPS, distance
from .inspection import is_own

_UPDATE = re.compile(r"(Resource)?(Sparse)?Apply[A-Z]")
_VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
_QUEUES = re.compile(r"\w+Queue(V2)?$")
_WAITS = re.compile(r"Queue(Dequeue|Enqueue)|ReaderRead")
_NAMED_AS_LOSS = re.compile(r"(^|[/_])(loss|cost)(_\d+)?(/value)?:0$", re.IGNORECASE)
_WRAPPERS = re.compile(r"python[\\/]util[\\/]|contextlib\.py$")
_NAMESPACES = ("", "nn", "train", "summary", "image", "math", "random", "losses", "metrics")


class Gradients:
    """What `tf.gradients` was given and gave in one graph. It holds only names, so no graph stays alive."""

    def __init__(self) -> None:
        self.targets: set[str] = set()  # tensors
        self.results: set[str] = set()  # ops


class Fetches:
    """What one call of `Session.run` does, as far as its graph tells."""

    def __init__(self, fetched: Iterable[Any], fed: Collection[str], gradients: Gradients) -> None:
        self.trains = self.has_weights = self.assigns = False
        self.waits: list[tuple[str, str]] = []  # each queue that it may wait on, and the op that would
        for op in needed_ops(fetched, fed):
            if _UPDATE.match(op.type) or op.name in gradients.results:
                self.trains = True
            if op.type in _VARIABLES:
                self.has_weights = True
            if op.type.startswith("Assign"):
                self.assigns = True
            queue = awaited_queue(op)
            if queue is not None:
                self.waits.append((queue.name, op.type))

    @property
    def kind(self) -> str:
        if self.trains:
            return "train_session"
        return "model_session" if self.has_weights else "session"


def element(graph: Any, value: Any) -> Any:
    """Return the tensor or op that a fetch or a feed stands for, or None if it stands for several."""
    try:
        is_sparse = hasattr(value, "indices") and hasattr(value, "values")
        return graph.as_graph_element(value.values if is_sparse else value)
    except (KeyError, TypeError, ValueError):
        return None


def needed_ops(fetched: Iterable[Any], fed: Collection[str] = ()) -> Iterator[Any]:
    """Yield the ops that run for some tensors and ops. What is fed is not computed."""
    pending = [getattr(each, "op", each) for each in fetched if each.name not in fed]
    seen = set()
    while pending:
        op = pending.pop()
        if op.name in seen:
            continue
        seen.add(op.name)
        yield op
        pending += [tensor.op for tensor in op.inputs if tensor.name not in fed]
        pending += op.control_inputs


def likeness(ops: Collection[Any]) -> int:
    """Return a number that is equal for two sets of ops of the same types, on the same variables."""
    variables = frozenset(op.name for op in needed_ops(ops) if op.type in _VARIABLES)
    return hash((frozenset(op.type for op in ops), variables))


def awaited_queue(op: Any) -> Any:
    """Return the op of the queue that this op waits on while it is empty or full, if there is one."""
    if _WAITS.match(op.type):
        for tensor in op.inputs:
            if _QUEUES.match(tensor.op.type):
                return tensor.op
    return None


def loss_among(fetched: list[Any], graph: Any, gradients: Gradients) -> int | None:
    """Return the index of the scalar that was differentiated, or is a few ops after it, or is named so."""
    targets = [graph.get_tensor_by_name(name) for name in gradients.targets]
    nearest, found = NEAR_OPS + 2, None
    for index, tensor in enumerate(fetched):
        if not hasattr(tensor, "dtype") or not tensor.dtype.is_floating or tensor.shape.ndims:
            continue
        distances = [distance(tensor, target) for target in targets]
        distances = [each for each in distances if each <= NEAR_OPS]
        if _NAMED_AS_LOSS.search(tensor.name):
            distances.append(NEAR_OPS + 1)
        if distances and min(distances) < nearest:
            nearest, found = min(distances), index
    return found


def origin(op: Any) -> tuple[dict[str, object] | None, str]:
    """Return the user's line that made an op, and what that line called: "tf.assign", or else the op."""
    called = None
    for frame in reversed(list(op.traceback)):
        file, line, function = frame[0], frame[1], frame[2]
        if is_own(file):
            name = _public_name(*called) if called else ""
            return stored_frame(function, file, line), name or op.type
        if not _WRAPPERS.search(file) and os.path.dirname(file) != os.path.dirname(__file__):
            called = function, file
    return None, op.type


def stored_frame(function: str, file: str, line: int) -> dict[str, object]:
    return {"function": function, "file": file.encode(errors="replace").decode(), "line": line}


@functools.lru_cache(None)
def _public_name(function: str, file: str) -> str:
    """Return a function's name in `tf.compat.v1`, or a method's own. An operator has none."""
    v1 = sys.modules["tensorflow"].compat.v1
    # A constructor's frame does not name its class, but its file often does, as saver.py.
    name = os.path.basename(file).partition(".")[0].title() if function == "__init__" else function
    for namespace in _NAMESPACES:
        with contextlib.suppress(Exception):  # it is not there, or is no Python function
            public = getattr(getattr(v1, namespace) if namespace else v1, name)
            public = public.__init__ if function == "__init__" else public
            if inspect.unwrap(public).__code__.co_filename == file:
                return ".".join(filter(None, ["tf", namespace, name]))
    if function.startswith("_") or "wrapper" in function or function.endswith("_op"):
        return ""
    return f"{function}()"
