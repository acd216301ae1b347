"""Learn which Keras layer each op belongs to, since the scopes in op names differ between releases."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

from .hooks import KERAS_ROOTS, LAYERS, patch
from .imports import ImportWatcher
from .inspection import is_own, own_line
from .nests import first_leaf
from .runtime import Runtime

MARK = "tfrepro layer "  # names the profiler's event around a layer that runs eagerly


class Layers:
    def __init__(self, watcher: ImportWatcher, runtime: Runtime) -> None:
        self.facts: dict[str, dict[str, str]] = {}  # by name: where it was made, and its shapes
        self._inside = [False]  # for each layer that is running, whether it is one of Keras's own
        self.running = [""]  # their names
        self.marks = False
        self._runtime = runtime
        self._scopes: dict[str, str] = {}
        self._made: dict[int, str] = {}
        self._shapes: dict[int, str] = {}
        self._namesakes: dict[str, list[str]] = {}  # the lines that made the layers of one name
        patch(watcher, KERAS_ROOTS, LAYERS, {"__init__": self._init, "__call__": self._call}, "layers")

    def of(self, node: str) -> str:
        """Return the layer of a graph's node or of its gradient, or ""."""
        scopes = [scope for scope in self._scopes if f"/{scope}/" in f"/{node}"]
        return self._scopes[max(scopes, key=len)] if scopes else ""

    def about(self, layer: Any) -> dict[str, str]:
        return {"place": self._made.get(id(layer), ""), "shapes": self._shapes.get(id(layer), "")}

    def _label(self, layer: Any) -> str:
        """Layers of one name are numbered, if they were made at different lines."""
        place = self._made.get(id(layer), "")
        places = self._namesakes.setdefault(str(layer.name), [])
        if place not in places:
            places.append(place)
        if place == places[0]:
            return str(layer.name)
        return f"{layer.name} no. {places.index(place) + 1}"

    def _init(self, original: Any, args: Any, kwargs: Any) -> Any:
        frame: Any = sys._getframe(1)
        while frame and (frame.f_code.co_name == "__init__" or not is_own(frame.f_code.co_filename)):
            if frame.f_code.co_name == "__init__" and frame.f_locals.get("self", args[0]) is not args[0]:
                break  # the constructor of what holds it, rather than its own
            frame = frame.f_back
        self._made[id(args[0])] = own_line(frame)
        return original(*args, **kwargs)

    def _call(self, original: Any, args: Any, kwargs: Any) -> Any:
        layer = args[0]
        # A model is known by its layers, and the parts of one of Keras's own layers by the whole.
        if hasattr(layer, "fit") or self._inside[-1]:
            return original(*args, **kwargs)
        name, graph = self._label(layer), self._runtime.graph()
        facts = self.facts.setdefault(name, self.about(layer))
        self._inside.append(type(layer).__module__.startswith(("keras.", "tf_keras.", "tensorflow.")))
        self.running.append(name)
        try:
            trace = sys.modules["tensorflow"].profiler.experimental.Trace if self.marks else None
            with trace(MARK + name) if trace else contextlib.nullcontext():
                result = original(*args, **kwargs)
        finally:
            self._inside.pop()
            self.running.pop()
        with contextlib.suppress(Exception):  # whatever a layer takes and returns
            shapes = [f"{type(layer).__name__}, input {_shape(first_leaf(args[1:]))}"]
            shapes += [f"weights {_shape(weight)}" for weight in layer.weights[:1]]
            facts["shapes"] = self._shapes[id(layer)] = ", ".join(shapes)
            if graph is not None:
                parts = first_leaf(result).op.name.split("/")[:-1]
                last = max(at for at, part in enumerate(parts) if part.startswith(layer.name))
                self._scopes["/".join(parts[: last + 1])] = name
        return result


def _shape(tensor: Any) -> str:
    return "x".join("?" if length is None else str(length) for length in tensor.shape) or "scalar"
