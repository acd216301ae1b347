"""Learn where each op comes from: the user's line, the layer, and for a gradient, the forward op."""

from __future__ import annotations

import functools
import os
import re
import sys
import threading
from types import FrameType
from typing import Any, Iterable, Iterator, NamedTuple, Sequence

from . import frames, hooks
from .imports import ImportWatcher
from .inspection import is_own
from .layers import Layers
from .runtime import Runtime

MOST_REMEMBERED = 100_000  # eager tensors, whose ops a gradient may ask for
_KERAS = re.compile(r"-packages[/\\](tf_)?keras[/\\]")
# Through these a user's line calls an op, as with `keras.ops.sqrt`, or they only pass a call on.
_KERAS_OPS = re.compile(r"keras[/\\](src[/\\])?(ops|backend|legacy[/\\]backend|utils[/\\]traceback_utils)\b")


class Site(NamedTuple):
    op: str  # for a gradient, the forward op
    place: str = ""  # the user's line; for an op of one of Keras's layers, the line that made the layer
    function: str = ""  # the user's, or else Keras's with its module
    layer: str = ""
    in_keras: bool = False
    gradient: bool = False


class _Thread(threading.local):
    forward: Site | None = None  # of the op whose gradient is being taken


class Sites:
    def __init__(self, watcher: ImportWatcher, runtime: Runtime) -> None:
        self._layers = Layers(watcher, runtime)
        self._thread = _Thread()
        self._eager: dict[object, Site] = {}  # by an op's type and each of its tensors
        self._last_eager = Site("")
        registry = ["framework.registry:Registry"]
        hooks.patch(watcher, hooks.TENSORFLOW_ROOTS, registry, {"lookup": self._look_up}, "sites")
        hooks.patch(
            watcher, hooks.TENSORFLOW_ROOTS, ["eager.record"], {"record_operation": self._record}, "sites"
        )

    def of_eager(self, op_type: str, tensors: Sequence[Any]) -> Site:
        """Return the site of the op that has just run with these inputs and outputs."""
        site = self._thread.forward or self._site(op_type, _running(), self._layers.running[-1])
        if op_type not in ("Identity", "IdentityN", "_EagerConst"):
            self._last_eager = site
        if len(self._eager) > MOST_REMEMBERED:
            self._eager = dict(list(self._eager.items())[MOST_REMEMBERED // 2 :])
        for tensor in tensors:
            self._eager[op_type, tensor._id] = site
        return site

    def traced(self, node: Any) -> None:
        """Note what the stack of a graph's new node does not tell."""
        node._tfrepro_site = self._thread.forward
        node._tfrepro_layer = self._layers.running[-1]

    def of_node(self, node: Any) -> Site:
        site: Site | None = getattr(node, "_tfrepro_site", None)
        if site is None:
            # TensorFlow has mapped the lines that AutoGraph rewrote back to the user's.
            stack = [(frame.filename, frame.lineno, frame.name) for frame in node.traceback or ()]
            layer = getattr(node, "_tfrepro_layer", "")
            site = node._tfrepro_site = self._site(node.type, reversed(stack), layer)
        return site

    def _site(self, op_type: str, stack: Iterable[tuple[str, int, str]], layer: str) -> Site:
        """`stack` begins with the innermost frame."""
        keras_function = ""
        for file, line, function in stack:
            if is_own(file):
                place = f"{file}:{line}"
                if not keras_function:
                    return Site(op_type, place, "" if function.startswith("<") else function, layer)
                if layer:
                    return Site(op_type, self._layers.facts[layer]["place"] or place, "", layer, True)
                return Site(op_type, place, keras_function, "", True)
            if not keras_function and _is_keras(file) and not function.startswith("<"):
                keras_function = f"{os.path.splitext(os.path.basename(file))[0]}.{function}"
        return Site(op_type, "", keras_function, layer, bool(keras_function))

    def _look_up(self, original: Any, args: Any, kwargs: Any) -> Any:
        found = original(*args, **kwargs)
        if found is None or args[0]._name != "gradient":
            return found
        return functools.partial(self._differentiate, found)

    def _differentiate(self, gradient: Any, forward: Any, *upstream: Any) -> Any:
        return self._as_gradient_of(self._forward_site(forward), gradient, forward, *upstream)

    def _record(self, original: Any, args: Any, kwargs: Any) -> Any:
        """A library's `tf.custom_gradient` counts as that of its last op. The user's has lines of its own."""
        caller = frames.caller()
        if len(args) != 4 or not caller.f_code.co_filename.endswith("custom_gradient.py"):
            return original(*args, **kwargs)
        name, outputs, inputs, backward = args
        code = getattr(caller.f_locals.get("grad_fn"), "__code__", None)
        if not outputs or code is None or "-packages" not in code.co_filename:
            return original(*args, **kwargs)
        if type(outputs[0]).__name__ == "EagerTensor":
            site = self._last_eager
        else:
            site = self.of_node(outputs[0].op.inputs[0].op)  # through the IdentityN that holds the gradient
        backward = functools.partial(self._as_gradient_of, site, backward)
        return original(name, outputs, inputs, backward, **kwargs)

    def _as_gradient_of(self, forward: Site, original: Any, *arguments: Any) -> Any:
        outer = self._thread.forward
        self._thread.forward = forward._replace(gradient=True)
        try:
            return original(*arguments)
        finally:
            self._thread.forward = outer

    def _forward_site(self, forward: Any) -> Site:
        """A tape keeps no op, but only those of its tensors that the gradient needs."""
        if hasattr(forward, "traceback"):
            return self.of_node(forward)
        outputs = [tensor for tensor in forward.outputs or () if tensor is not None]
        inputs = [tensor for tensor in forward.inputs or () if tensor is not None]
        for tensor in (*outputs, *inputs):
            if type(tensor).__name__ == "EagerTensor":
                if (forward.type, tensor._id) in self._eager:
                    return self._eager[forward.type, tensor._id]
            elif hasattr(tensor, "consumers"):
                is_output = any(tensor is output for output in outputs)
                for node in [tensor.op] if is_output else tensor.consumers():
                    if node.type == forward.type:
                        return self.of_node(node)
        return Site(forward.type)


@functools.lru_cache(None)
def _is_keras(file: str) -> bool:
    return bool(_KERAS.search(file)) and not _KERAS_OPS.search(file)


def _running() -> Iterator[tuple[str, int, str]]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        yield frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name
        frame = frame.f_back
