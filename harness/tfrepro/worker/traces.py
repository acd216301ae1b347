"""Record what each tf.function was called with when it was traced, and where its ops were made."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import os
import re
import weakref
from typing import Any

from .hooks import FUNCTIONS, TENSORFLOW_ROOTS, patch
from .imports import ImportWatcher
from .inspection import Inspection, is_own, own_line
from .nests import leaves

MOST_TRACES, MOST_LEAVES, MOST_NODES = 300, 40, 50_000
_RELAXES = ("_reduce_retracing", "_experimental_relax_shapes")
_FRAMEWORK = re.compile(r"[\\/](tensorflow|tensorflow_core|keras|tf_keras|optree)[\\/]|^<|__autograph")


class Traces(Inspection):
    def install(self, watcher: ImportWatcher) -> None:
        self._traces: list[dict[str, Any]] = []
        self._functions: dict[str, dict[str, Any]] = {}
        self._nodes: dict[str, list[str]] = {}
        self._numbers: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._count, self._depth = itertools.count(1), 0
        patch(watcher, TENSORFLOW_ROOTS, FUNCTIONS, {"__call__": self._call}, "traces")
        graphs = {"func_graph_from_py_func": self._trace}
        patch(watcher, TENSORFLOW_ROOTS, ("framework.func_graph:",), graphs, "traces")

    def _call(self, original: Any, args: Any, kwargs: Any) -> Any:
        function, before = args[0], self.runtime.traces
        self._depth += 1
        try:
            return original(*args, **kwargs)
        finally:
            self._depth -= 1
            if not self._depth and self.runtime.traces != before and len(self._traces) < MOST_TRACES:
                with self.trying():
                    self._traced(function, args[1:], kwargs)

    def _traced(self, function: Any, args: Any, kwargs: Any) -> None:
        inner, named = function.python_function, {"argument": args, **kwargs}
        with contextlib.suppress(TypeError, ValueError):  # a method, whose `self` is bound elsewhere
            named = dict(inspect.signature(inner).bind(*args, **kwargs).arguments)
        code = getattr(inspect.unwrap(inner), "__code__", None)
        defined = f"{code.co_filename}:{code.co_firstlineno}" if code and is_own(code.co_filename) else ""
        relaxed = any(getattr(function, name, False) for name in _RELAXES)
        arguments = {
            "/".join(map(str, path)): self._describe(leaf, relaxed)
            for path, leaf in itertools.islice(leaves(named), MOST_LEAVES)
        }
        trace = {"name": str(function._name), "defined": defined, "place": own_line(), "arguments": arguments}
        self._traces.append({**trace, "number": self._number(function)})
        self.save(traces=self._traces, functions=self._functions, nodes=self._nodes)

    def _number(self, thing: Any) -> int:
        """Tell objects apart, although a new one may have the address of one that has gone."""
        try:
            return self._numbers.get(thing) or self._numbers.setdefault(thing, next(self._count))
        except TypeError:
            return id(thing)

    def _describe(self, value: Any, relaxed: bool) -> str:
        """A `relaxed` function soon has one trace for all lengths, so they are not why it is traced."""
        if hasattr(value, "shape") and hasattr(value, "dtype"):
            lengths = ",".join("?" if relaxed else str(length) for length in value.shape)
            return f"{getattr(value.dtype, 'name', value.dtype)} [{lengths}]"
        if value is None or isinstance(value, (bool, int, float, str, bytes)):
            return repr(value)[:40]
        return f"{type(value).__name__} no. {self._number(value)}"

    def _trace(self, original: Any, args: Any, kwargs: Any) -> Any:
        place, graph = own_line(), original(*args, **kwargs)
        with self.trying():
            inputs = [tensor.op.name for tensor in graph.inputs]
            self._functions[str(graph.name)] = {"place": place, "inputs": inputs}
            for op in graph.get_operations()[: max(0, MOST_NODES - len(self._nodes))]:
                frames = [(frame[0], frame[1]) for frame in map(tuple, op.traceback or ())][::-1]
                outside = (f for f in frames if not (_FRAMEWORK.search(f[0]) or _is_the_workers(f[0])))
                found = next(outside, None), next((f for f in frames if is_own(f[0])), None)
                self._nodes[op.name] = [f"{frame[0]}:{frame[1]}" if frame else "" for frame in found]
        return graph


def _is_the_workers(file: str) -> bool:
    return file.startswith(
        (os.path.dirname(__file__), os.path.join(os.path.dirname(os.__file__), "contextlib"))
    )
