"""Record a model's weights, one batch and each layer's values on one side, and replay them on another."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import os
import sys
import zlib
from typing import Any, Iterator

from .hooks import KERAS_ROOTS, LAYERS, MODELS, patch
from .imports import ImportWatcher
from .inspection import Inspection, own_line
from .layers import Layers
from .nests import leaves

METHODS = ("fit", "evaluate", "predict", "train_on_batch", "test_on_batch", "predict_on_batch", "__call__")
MOST_USES, ROWS = 6, 8


class Replay(Inspection):
    """Each first use of a model at a line is one file in `folder`, which it makes if it `records`."""

    def install(self, watcher: ImportWatcher) -> None:
        self._layers = Layers(watcher, self.runtime)
        self._uses: list[dict[str, Any]] = []
        self._places: set[str] = set()
        self._depth = 0
        self._use: _Use | None = None
        self._fitted: dict[int, str] = {}  # by a checksum of the weights that a fit left: its line
        hooks = {name: functools.partial(self._used, name) for name in METHODS}
        patch(watcher, KERAS_ROOTS, MODELS, hooks, "replay")
        patch(watcher, KERAS_ROOTS, LAYERS, {"__call__": self._layer}, "replay_layers")

    def _used(self, method: str, original: Any, args: Any, kwargs: Any) -> Any:
        self._depth += 1
        try:
            if self._depth == 1 and self.runtime.eager() and len(self._uses) < MOST_USES:
                with self.trying():
                    self._examine(method, args, kwargs)
            result = original(*args, **kwargs)
            if self._depth == 1 and method == "fit":
                with self.trying():
                    self._fitted[_checksum(args[0])] = own_line()
            return result
        finally:
            self._depth -= 1

    def _examine(self, method: str, args: Any, kwargs: Any) -> None:
        place, given = own_line(), dict(zip(("x", "y"), args[1:]), **kwargs)
        x, y = given.get("x", given.get("inputs")), None if "predict" in method else given.get("y")
        if place in self._places or any("KerasTensor" in type(leaf).__name__ for _, leaf in leaves(x)):
            return
        self._places.add(place)
        path = os.path.join(self.options["folder"], f"{len(self._uses)}.npz")
        use = _Use(args[0], path, self.options["records"])
        fitted = self._fitted.get(_checksum(args[0]), "") if self._fitted and args[0].built else ""
        self._uses.append({"place": place, "name": method.strip("_"), "checks": use.checks, "fitted": fitted})
        try:
            self._use = use
            use.run(*_batch(x, None if method == "__call__" else y))
        finally:
            self._use = None
            for check in use.checks:
                check.update(self._layers.about(use.parts.get(check["layer"])))
            self.save(uses=self._uses)

    def _layer(self, original: Any, args: Any, kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        if self._use:
            self._use.called(args[0], (args[1:], kwargs.get("inputs")), result)
        return result


class _Use:
    def __init__(self, model: Any, path: str, records: bool) -> None:
        self.checks: list[dict[str, Any]] = []  # in the order in which one difference would lead to the next
        self.parts: dict[str, Any] = {}  # its layers and the models within it, and under "", itself
        self._model, self._path, self._records = model, path, records
        self._np, self._tf = sys.modules["numpy"], sys.modules["tensorflow"]
        self._values: dict[str, Any] = {} if records else dict(self._np.load(path))
        self._units: dict[int, str] = {}
        self._calls: dict[str, int] = {}

    def run(self, x: Any, y: Any) -> None:
        model = self._model
        x, y = self._shared("x", x), self._shared("y", y)
        if not model.built:
            model(x, training=False)
        own = [(weight, weight.numpy()) for weight in model.weights]
        try:
            self.parts = _parts(model)
            for name, part in self.parts.items():
                self._share_weights(name, part)
            self._compute(x, y)
        finally:
            for weight, value in own:
                weight.assign(value)
            if self._records:
                self._np.savez(self._path, **self._values)

    def called(self, layer: Any, inputs: Any, result: Any) -> None:
        name = self._units.get(id(layer))
        if name:
            call = self._calls[name] = self._calls.get(name, 0) + 1
            self._check("wiring", name, f"input {name} {call}", inputs)
            self._check("layer", name, f"output {name} {call}", result)

    def _compute(self, x: Any, y: Any) -> None:
        model = self._model
        self._units = {id(part): name for name, part in self.parts.items() if not hasattr(part, "fit")}
        trains = y is not None and getattr(model, "loss", None) and hasattr(model, "compute_loss")
        with self._tf.GradientTape() as tape:
            result = model(x, training=False)
            self._units = {}
            self._check("model", "", "result", result)
            loss = model.compute_loss(x=x, y=y, y_pred=result) if trains else None
        if trains:
            self._check("loss", "", "loss", loss)
            weights = [_own(part, "trainable_weights") for part in self.parts.values()]
            # From the last layer back, which is the way that a wrong gradient spreads.
            for name, found in reversed(list(zip(self.parts, tape.gradient(loss, weights)))):
                dense = [self._tf.convert_to_tensor(one) for one in found if one is not None]
                self._check("gradients", name, f"gradients {name}", dense)
        self._check("graph", "", "graph", model.predict_on_batch(x))

    def _shared(self, name: str, nest: Any) -> Any:
        """Return a batch with the recorded values in it."""
        self._check("inputs", "", name, nest)
        numbers = itertools.count()

        def recorded(leaf: Any) -> Any:
            value = None if leaf is None else self._values.get(f"{name}/{next(numbers)}")
            return leaf if value is None or leaf.dtype.name == "string" else self._tf.cast(value, leaf.dtype)

        return self._tf.nest.map_structure(recorded, nest)

    def _share_weights(self, name: str, part: Any) -> None:
        for group in ("trainable_weights", "non_trainable_weights"):
            weights, key = _own(part, group), f"{group} {name}"
            self._check("weights", name, key, weights)
            if not self._records:
                recorded = self._recorded(key)
                if [tuple(weight.shape) for weight in weights] != [value.shape for value in recorded]:
                    detail = f"{len(recorded)} {group.replace('_', ' ')} became {len(weights)}"
                    if len(recorded) == len(weights):
                        detail += ", of other shapes"
                    kind = "structure" if f"{key}/known" in self._values else "unknown"
                    self.checks.append({"kind": kind, "layer": name, "error": 1.0, "detail": detail})
                    continue
                for weight, value in zip(weights, recorded):
                    weight.assign(self._tf.cast(value, weight.dtype))

    def _recorded(self, key: str) -> list[Any]:
        names = itertools.takewhile(self._values.__contains__, (f"{key}/{n}" for n in itertools.count()))
        return [self._values[name] for name in names]

    def _check(self, kind: str, layer: str, key: str, nest: Any) -> None:
        arrays = [self._array(leaf) for leaf in self._tf.nest.flatten(nest) if hasattr(leaf, "dtype")]
        if self._records:
            self._values.update({f"{key}/{n}": array for n, array in enumerate(arrays)})
            self._values[f"{key}/known"] = self._np.ones(())
        elif f"{key}/known" in self._values and arrays:
            recorded = self._recorded(key)
            before, after = ([list(array.shape) for array in side] for side in (recorded, arrays))
            error = max(map(self._error, recorded, arrays)) if before == after else 1.0
            detail = "" if before == after else f"shapes {before} became {after}"
            self.checks.append({"kind": kind, "layer": layer, "error": error, "detail": detail})

    def _array(self, leaf: Any) -> Any:
        leaf = getattr(leaf, "flat_values", leaf.values if hasattr(leaf, "dense_shape") else leaf)
        array = self._np.array(leaf.numpy() if hasattr(leaf, "numpy") else leaf)
        return array.astype({"O": "S", "V": "float32"}.get(array.dtype.kind, array.dtype))

    def _error(self, old: Any, new: Any) -> float:
        """Return the size of the difference over that of the larger side. It is 1 for a new NaN."""
        np = self._np
        if "S" in (old.dtype.kind, new.dtype.kind) or not old.size:
            return float(not np.array_equal(old, new))
        old, new = old.astype(complex), new.astype(complex)
        finite = np.isfinite(old)
        if not np.array_equal(finite, np.isfinite(new)):
            return 1.0
        size = max(np.linalg.norm(old[finite]), np.linalg.norm(new[finite]), 1e-6 * old.size**0.5)
        return float(np.linalg.norm(old[finite] - new[finite]) / size)


def _parts(model: Any) -> dict[str, Any]:
    """Return a model, the models within it and their layers, each under a name that no other has."""
    found = list({id(part): (path, part) for path, part in _walk(model, "")}.values())
    namesakes = collections.Counter(part.name for _, part in found)
    parts = {"": model}
    for path, part in found:
        name = path if namesakes[part.name] > 1 else str(part.name)
        parts[f"{name} no. {len(parts)}" if name in parts else name] = part
    return parts


def _walk(model: Any, path: str) -> Iterator[tuple[str, Any]]:
    """It does not go into layers, since their parts vary between releases."""
    for layer in model.layers:
        if type(layer).__name__ != "InputLayer":
            yield path + layer.name, layer
        if hasattr(layer, "fit"):
            yield from _walk(layer, f"{path}{layer.name}/")


def _own(part: Any, group: str) -> list[Any]:
    """Return a layer's weights, or those of a model that none of its layers has."""
    theirs = {id(weight) for layer in part.layers for weight in layer.weights} if hasattr(part, "fit") else ()
    return [weight for weight in getattr(part, group) if id(weight) not in theirs]


def _checksum(model: Any) -> int:
    return hash(tuple(zlib.crc32(weight.numpy().tobytes()) for weight in model.trainable_weights))


def _batch(x: Any, y: Any) -> tuple[Any, Any]:
    """Return the first few rows as tensors. Raises TypeError for data that can be read only once."""
    tf = sys.modules["tensorflow"]
    is_sequence = hasattr(x, "on_epoch_end")
    if hasattr(x, "element_spec") or is_sequence:
        first = x[0] if is_sequence else next(iter(x))
        x, y = (*first, None)[:2] if isinstance(first, tuple) else (first, None)
    elif hasattr(x, "__next__"):
        raise TypeError("a batch cannot be taken from a generator without changing the run")

    def rows(leaf: Any) -> Any:
        with contextlib.suppress(TypeError, IndexError):  # it has no rows
            leaf = leaf[:ROWS]
        plain = leaf is None or hasattr(leaf, "flat_values") or hasattr(leaf, "dense_shape")
        return leaf if plain else tf.convert_to_tensor(getattr(leaf, "values", leaf))

    def whole(data: Any) -> Any:
        listed = isinstance(data, list) and not any(hasattr(leaf, "shape") for _, leaf in leaves(data))
        return sys.modules["numpy"].array(data) if listed else data

    return tf.nest.map_structure(rows, whole(x)), tf.nest.map_structure(rows, whole(y))
