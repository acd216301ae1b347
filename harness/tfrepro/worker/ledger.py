"""Keep account of who holds memory: tensors, variables, graphs, arrays and Python's own objects."""

from __future__ import annotations

import collections
import contextlib
import functools
import os
import sys
import threading
import time
import tracemalloc
from typing import Any

from . import memory, xplane
from .buffers import Buffers, Key, Totals, size_of
from .hooks import TENSORFLOW_ROOTS, patch
from .imports import ImportWatcher
from .inspection import Inspection, is_own, own_line
from .layers import Layers
from .steps import FRAMEWORKS

MIB = 2**20
LEAST_RISE, RISE_SHARE = 4 * MIB, 0.15  # a census is taken each time that memory has risen by both
MOST_ROWS = 60
TRACED_STEPS = 3  # that the allocator's events are recorded for
NUMPY_DOMAIN = 389047


class Ledger(Inspection):
    """With `host`, Python's allocations are traced from the step `after` on, `depth` frames deep.

    With `allocator`, so are those of TensorFlow's allocator, which sees inside graphs.
    """

    def install(self, watcher: ImportWatcher) -> None:
        self._layers = Layers(watcher, self.runtime)
        self._buffers = Buffers()
        self._steps = self._importing = 0
        self._assigned: int | None = None  # the id of the tensor that a variable was last given
        self._marks: dict[str, tuple[float, float]] = {}  # each gauge's first level, and its last counted
        self._censuses: list[dict[str, Any]] = []
        self._counting = threading.Lock()
        self._session: xplane.Session | None = None
        self._open = False
        self._python: tuple[int, Totals] = 0, {}  # the bytes that were traced at their last count, and that
        self.stepper.on_step, outer = self._step, self.runtime.on_trace
        self.runtime.on_trace = lambda graph: self._graph(outer, graph)
        for name in FRAMEWORKS:
            watcher.before(name, functools.partial(self._import, 1))
            watcher.finally_(name, functools.partial(self._import, -1))
        watcher.after("tensorflow", self._watch_ops)
        variables = ("ops.resource_variable_ops:BaseResourceVariable",)
        patch(watcher, TENSORFLOW_ROOTS, variables, {"__init__": self._variable}, "ledger")
        constants = {"convert_to_eager_tensor": self._constant}
        patch(watcher, TENSORFLOW_ROOTS, ("framework.constant_op:",), constants, "ledger")

    def begin(self) -> None:
        self._reopen()
        threading.Thread(target=self._watch, daemon=True).start()

    def finish(self) -> None:
        self._count()
        self._open = False
        tracemalloc.stop()
        self._stop_allocator()

    def _import(self, step: int) -> None:
        """A framework's import is no part of the account, and would take minutes to trace."""
        self._importing += step
        self._reopen()

    def _reopen(self) -> None:
        with self._counting:
            self._open = not self._importing and self._steps >= self.options["after"]
            self._marks, self._censuses, self._python = {}, [], (0, {})
            tracemalloc.stop()
            if self._open and self.options["host"]:
                tracemalloc.start(self.options["depth"])
        self._count()

    def _step(self, *_: object) -> None:
        self._steps += 1
        if self._steps == self.options["after"]:
            self._reopen()
        if self._steps == TRACED_STEPS:
            self._stop_allocator()
        self._look()

    def _watch(self) -> None:
        while True:
            time.sleep(0.02)
            self._look()

    def _gauges(self) -> dict[str, float]:
        resident = (memory.private_mib() or 0) * MIB - tracemalloc.get_tracemalloc_memory()
        return {"resident": resident, "known": self._known()}

    def _known(self) -> int:
        return self._buffers.bytes + tracemalloc.get_traced_memory()[0]

    def _look(self) -> None:
        if any(self._has_risen(name, level) for name, level in self._gauges().items()):
            self._count()

    def _has_risen(self, gauge: str, level: float) -> bool:
        first, last = self._marks.get(gauge, (level, level))
        return level - last >= max(LEAST_RISE, RISE_SHARE * (last - first))

    def _count(self) -> None:
        with self.trying(), self._counting:
            if not self._open:
                return
            gauges, totals = (
                self._gauges(),
                {key: [*sums] for key, sums in dict(self._buffers.totals).items()},
            )
            traced = tracemalloc.get_traced_memory()[0]
            if abs(traced - self._python[0]) >= LEAST_RISE / 2:  # since counting them is slow
                self._python = traced, _python_totals()
            totals.update(self._python[1])
            for name, level in gauges.items():
                first, last = self._marks.get(name, (level, level))
                self._marks[name] = first, max(last, level)
            largest = sorted(totals.items(), key=lambda item: (item[0][0] != "graphs", -item[1][1]))
            rows = [_row(key, *sums) for key, sums in largest if sums[0]][:MOST_ROWS]
            self._censuses.append({"step": self._steps, "resident": gauges["resident"] / MIB, "rows": rows})
            self.save(censuses=self._censuses)

    def _watch_ops(self, module: Any) -> None:
        with self.trying():
            sys.modules["tensorflow.python.framework.op_callbacks"].add_op_callback(self._op)
            if self.options["allocator"]:
                self._session = xplane.Session()

    def _stop_allocator(self) -> None:
        session, self._session = self._session, None
        with self.trying():
            totals: Totals = collections.defaultdict(lambda: [0, 0])
            for block in xplane.at_peak(session.stop()) if session else ():
                node, _, kernel = str(block.get("tf_op") or "").partition(":")
                layer, shape = self._layers.of(node), str(block.get("shape") or "").strip("[]")
                place, op = (
                    self._layers.facts.get(layer, {}).get("place", ""),
                    kernel or node.rpartition("/")[2],
                )
                sums = totals["outputs", place, xplane.op_type(op), layer, shape.replace(",", "x")]
                sums[:] = sums[0] + 1, sums[1] + block["requested_bytes"]
            if totals:
                largest = sorted(totals.items(), key=lambda item: -item[1][1])[:MOST_ROWS]
                self.save(allocated=[_row(key, *sums) for key, sums in largest])

    def _op(
        self, op: Any, inputs: Any, attrs: Any, outputs: Any, op_name: Any = None, graph: Any = None
    ) -> None:
        if graph is None:
            op = op.decode() if isinstance(op, bytes) else op  # a function's name
            if op == "AssignVariableOp":
                self._assigned = id(inputs[1])
            for tensor in outputs or ():
                self._tensor(tensor, "tensors", op.partition("__inference_")[2] or op, inputs)

    def _constant(self, original: Any, args: Any, kwargs: Any) -> Any:
        tensor = original(*args, **kwargs)
        self._tensor(tensor, "tensors", "Const")
        return tensor

    def _variable(self, original: Any, args: Any, kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        assigned, self._assigned = self._assigned, None
        if type(args[0]).__name__ != "_UnreadVariable":  # which an assignment returns
            with contextlib.suppress(Exception):  # a shape that is not known
                self._buffers.take_over(args[0], _key(args[0], "variables", ""), assigned)
                self._look_at_known()
        return result

    def _tensor(self, tensor: Any, kind: str, op: str, inputs: Any = ()) -> None:
        with contextlib.suppress(Exception):  # whatever an op returns
            self._buffers.add(tensor, _key(tensor, kind, op), size_of(tensor), inputs)
            self._look_at_known()

    def _look_at_known(self) -> None:
        if self._has_risen("known", self._known()):
            self._count()

    def _graph(self, outer: Any, graph: Any) -> None:
        outer(graph)
        self._buffers.add(graph, ("graphs", own_line(), str(graph.name), "", ""), 0)


def _key(tensor: Any, kind: str, op: str) -> Key:
    shape = "x".join(map(str, tensor.shape.as_list()))
    return kind, own_line(), op.rstrip("_0123456789") if "_" in op else op, "", shape


def _python_totals() -> Totals:
    totals: Totals = collections.defaultdict(lambda: [0, 0])
    places: dict[int, str] = {}
    here = os.path.dirname(__file__)
    # The public snapshot makes several objects for each block, and there can be millions.
    blocks: dict[Any, int] = collections.Counter(tracemalloc._get_traces())  # type: ignore[attr-defined]
    for (domain, size, frames, *_), count in blocks.items():
        if id(frames) not in places:
            file, line = next((frame for frame in frames if is_own(frame[0])), frames[0])
            places[id(frames)] = "" if frames[0][0].startswith(here) else f"{file}:{line}"
        if places[id(frames)]:
            sums = totals["arrays" if domain == NUMPY_DOMAIN else "objects", places[id(frames)], "", "", ""]
            sums[0] += count
            sums[1] += count * size
    return totals


def _row(key: Key, count: int, size: int) -> dict[str, Any]:
    return {
        **dict(zip(("kind", "place", "name", "layer", "shapes"), key)),
        "count": count,
        "amount": size / MIB,
    }
