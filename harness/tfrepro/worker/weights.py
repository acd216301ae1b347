"""Follow every weight from its making: read how it starts and how it moves, and keep it with the other side.

A weight's key is its layer's class, its place in that layer, and the layer's rank among those of its class.
Names would not do, since each release makes up its own.
"""

from __future__ import annotations

import collections
import contextlib
import statistics
import sys
import threading
import zlib
from typing import Any, Iterator

from . import arrays, frames
from .draws import Draws, has_eager_mode
from .handover import Handover
from .hooks import KERAS_ROOTS, LAYERS, TENSORFLOW_ROOTS, patch, wrap
from .imports import ImportWatcher
from .readings import Reader, Reading

MOST_WEIGHTS, MOST_BYTES = 5000, 4 << 30
# The relative size of a nudge: a few roundings in the type that a layer computes in.
NUDGES = {"float64": 1e-15, "float32": 4e-7, "tf32": 2e-4, "float16": 5e-4, "bfloat16": 4e-3}
# An update this much smaller than the usual one of its step comes of a gradient that is all rounding.
NEGLIGIBLE = 1e-3


class Weight:
    def __init__(self, variable: Any, key: str, name: str, computes_in: str, steps: int) -> None:
        self.variable = variable
        self.key = key
        self.name = name
        self.computes_in = computes_in
        self.made_at = steps
        self.start: Any = None  # its own first value, until that has been reported
        self.agreed: Any = None  # the leading attempt's value when they last met
        self.last: Any = None  # what it was then set to
        self.moved: Any = None  # by its own training, since that was last reported
        self.was_updated = False
        self.is_shared = False  # the leading attempt has it too

    def read(self) -> Any:
        value = sys.modules["numpy"].array(self.variable.numpy())
        return value if value.dtype.name == "float64" else value.astype("float32")


class _Thread(threading.local):
    making = False


class Weights:
    def __init__(self, draws: Draws) -> None:
        self.reader = Reader()
        self.handover = Handover()
        self.nudge = 0  # which pattern of nudges it gets. The opposite number gets the opposite ones.
        self.on_gpu = False
        self.steps = 0
        self.bytes = 0
        self.has_new = False  # some have been made since the sides last met
        self._draws = draws
        self._thread = _Thread()
        self._weights: dict[int, Weight] = {}  # by the variable's id
        self._deferred: dict[int, Weight] = {}
        self._layers: dict[int, tuple[Any, int]] = {}  # each is kept, with its rank
        self._counts: dict[object, int] = collections.Counter()
        self._met_at = self._reported_at = 0

    def install(self, watcher: ImportWatcher) -> None:
        patch(watcher, KERAS_ROOTS, LAYERS, {"add_weight": self._add_weight}, "weights")
        patch(
            watcher, TENSORFLOW_ROOTS, ["ops.variables:VariableMetaclass"], {"__call__": self._own}, "weights"
        )

    def follow(self, variable: Any) -> None:
        """Follow a variable that no layer made: one of the script's own, or one that was loaded."""
        if id(variable) in self._weights or not _is_followable(variable):
            return
        place = frames.place_of(frames.user_frame())
        name = _name_of(variable)
        if name.lower().startswith("variable"):
            name = f"the variable at {place}"
        # By its shape too, so that one side's extra variable shifts few others.
        kind = "Variable/" + "x".join(map(str, variable.shape))
        key = f"{kind} #{self._next(kind)}"
        self._begin(Weight(variable, key, name, arrays.dtype_of(variable), self.steps))

    def meet(self, moment: str, *, nudged: bool) -> None:
        """Note how each weight has moved, and then take over the leading attempt's weights."""
        trained = self.steps > self._met_at
        self._met_at, self.has_new = self.steps, False
        changed = {}
        assigned = {}
        for weight in list(self._weights.values()):
            value = weight.read()
            if weight.last is None:  # it was made in a graph, which had yet to run
                weight.start = weight.last = weight.agreed = changed[weight.key] = value
            is_same = value.shape == weight.last.shape and value.tobytes() == weight.last.tobytes()
            if not is_same:
                changed[weight.key] = value
            if weight.start is not None:
                is_loaded = not is_same and self.steps == weight.made_at
                self._report_start(weight, value if is_loaded else weight.start)
                is_same = is_same or is_loaded
            if not is_same and value.shape == weight.last.shape:
                with sys.modules["numpy"].errstate(all="ignore"):
                    if trained:
                        weight.moved = value - weight.last + (0 if weight.moved is None else weight.moved)
                    else:
                        assigned[weight] = value - weight.last
            weight.last = value
        self._report_changes(f"set {moment}", assigned, "the change that was assigned to {}", 1)
        self._take_over(self.handover.meet(moment, changed), nudged)

    def report_updates(self) -> None:
        """Report what training has done to each weight, from the last report until the sides last met."""
        first, last = self._reported_at + 1, self._met_at
        if last < first:
            return
        self._reported_at = last
        steps = f"in step {last}" if first == last else f"over steps {first} to {last}"
        moved = {weight: weight.moved for weight in self._weights.values() if weight.moved is not None}
        self._report_changes(f"update {first} {last}", moved, "the update of {} " + steps, last - first + 1)
        for weight in moved:
            weight.moved, weight.was_updated = None, True

    def _next(self, what: object) -> int:
        self._counts[what] += 1
        return self._counts[what]

    def _add_weight(self, original: Any, args: Any, kwargs: Any) -> Any:
        layer = args[0]
        if is_metric(layer) or self._thread.making or not has_eager_mode():
            return original(*args, **kwargs)
        kind = type(layer).__name__
        if id(layer) not in self._layers:
            self._layers[id(layer)] = layer, self._next(kind)
        key = f"{kind}/{self._next(id(layer))} #{self._layers[id(layer)][1]}"
        with self._making(key):
            variable = original(*args, **kwargs)
            if not _is_followable(variable):
                return variable
            name = _name_of(variable)
            if "/" not in name:
                name = f"{layer.name}/{name}"
            weight = Weight(variable, key, name, str(getattr(layer, "compute_dtype", "")), self.steps)
            if getattr(variable, "_value", True) is None:  # Keras 3 gives it a value later
                self._deferred[id(variable)] = weight
                wrap(type(variable), {"_deferred_initialize": self._initialise}, "weights")
            else:
                self._begin(weight)
        return variable

    def _initialise(self, original: Any, args: Any, kwargs: Any) -> Any:
        weight = self._deferred.pop(id(args[0]), None)
        if weight is None:
            return original(*args, **kwargs)
        with self._making(weight.key):
            original(*args, **kwargs)
            return self._begin(weight)

    def _own(self, original: Any, args: Any, kwargs: Any) -> Any:
        variable = original(*args, **kwargs)
        if not self._thread.making and frames.is_users(frames.caller()) and has_eager_mode():
            self.follow(variable)
        return variable

    @contextlib.contextmanager
    def _making(self, key: str) -> Iterator[None]:
        """Make a weight outside any graph, so that its first value can be read before a step changes it."""
        tf = sys.modules["tensorflow"]
        outside = contextlib.nullcontext() if tf.executing_eagerly() else tf.init_scope()
        self._thread.making = True
        try:
            with outside, self._draws.scope(key):
                yield
        finally:
            self._thread.making = False

    def _begin(self, weight: Weight) -> None:
        size = 4 * arrays.size_of(weight.variable.shape)
        if len(self._weights) >= MOST_WEIGHTS or self.bytes + size > MOST_BYTES:
            self.reader.missed("it has more weights than can be followed")
            return
        self._weights[id(weight.variable)] = weight
        self.bytes += size
        self.has_new = True
        if not sys.modules["tensorflow"].executing_eagerly():
            return
        weight.start = weight.last = weight.agreed = weight.read()
        theirs = self.handover.exchange(f"start {weight.key}", {"value": weight.start})
        if theirs and theirs["value"].shape == weight.start.shape:
            weight.agreed, weight.is_shared = theirs["value"], True
            self._set(weight, nudged=True)

    def _take_over(self, theirs: dict[str, Any] | None, nudged: bool) -> None:
        if self.handover.is_full:
            self.reader.missed("its weights were too large to be handed to the new side throughout")
        for weight in self._weights.values():
            if theirs is not None and weight.key in theirs:
                weight.is_shared = theirs[weight.key].shape == weight.last.shape
            if theirs is not None and weight.is_shared:
                weight.agreed = theirs.get(weight.key, weight.agreed)
                self._set(weight, nudged)
            else:
                weight.agreed = weight.last

    def _set(self, weight: Weight, nudged: bool) -> None:
        numpy = sys.modules["numpy"]
        value = weight.agreed
        if nudged and self.nudge and value.size > 1 and weight.variable.trainable:
            pattern = numpy.random.RandomState([abs(self.nudge), zlib.crc32(weight.key.encode()), self.steps])
            nudges = pattern.standard_normal(value.shape) * numpy.sign(self.nudge) * self._nudge_size(weight)
            value = (value * (1 + nudges)).astype(value.dtype)
        if value.tobytes() == weight.last.tobytes():
            return
        # Within one replica of a strategy it cannot be set. It is when the sides next meet.
        with contextlib.suppress(ValueError, RuntimeError):
            weight.variable.assign(sys.modules["tensorflow"].cast(value, arrays.dtype_of(weight.variable)))
            weight.last = weight.read()

    def _nudge_size(self, weight: Weight) -> float:
        may_use_tf32 = self.on_gpu and weight.computes_in == "float32"
        return NUDGES.get("tf32" if may_use_tf32 else weight.computes_in, NUDGES["float32"])

    def _report_start(self, weight: Weight, value: Any) -> None:
        weight.start = None
        self.reader.read(
            Reading(
                f"weights {weight.key} start",
                f"the starting values of {weight.name}",
                arrays.sampled(value.reshape(-1), of_sizes=True),
                arrays.dtype_of(weight.variable),
                value.shape,
            )
        )

    def _report_changes(self, moment: str, changes: dict[Weight, Any], title: str, steps: int) -> None:
        numpy = sys.modules["numpy"]
        sizes = [_largest(change) for weight, change in changes.items() if weight.variable.trainable]
        negligible = NEGLIGIBLE * statistics.median(sizes or [0.0])
        for weight, change in changes.items():
            name = title.format(weight.name)
            if moment.startswith("update") and not weight.was_updated:
                name = name.replace("the update", "the first update", 1)
            dtype = arrays.dtype_of(weight.variable)
            # The weight was rounded as each step was added to it.
            rounded = 2 * NUDGES.get(dtype, 0.0) * _largest(weight.last) * steps**0.5
            allowance = max(rounded, negligible if _largest(change) < 10 * negligible else 0.0)
            values = arrays.sampled(numpy.reshape(change, -1), of_sizes=True)
            key = f"weights {weight.key} {moment}"
            self.reader.read(Reading(key, name, values, dtype, numpy.shape(change), allowance, moment))
        self.reader.reached(moment)


def is_metric(layer: Any) -> bool:
    """In Keras 2 a metric is a layer too."""
    return hasattr(layer, "update_state") and hasattr(layer, "result")


def _largest(array: Any) -> float:
    numpy = sys.modules["numpy"]
    return float(numpy.max(abs(array), initial=0.0, where=numpy.isfinite(array)))


def _name_of(variable: Any) -> str:
    return str(getattr(variable, "path", None) or variable.name).partition(":")[0]


def _is_followable(variable: Any) -> bool:
    if not (hasattr(variable, "assign") and "float" in arrays.dtype_of(variable)):
        return False
    return getattr(variable.shape, "rank", 0) is not None and None not in tuple(variable.shape)
