"""What one call of a `tf.function`, or one step under a gradient tape, turns out to do."""

from __future__ import annotations

import threading
from typing import Any

from . import turns
from .nests import first_leaf, leaves, number, rows

NEAR_OPS = 4  # a loss may be scaled, averaged or added to on its way out of a function


class Work:
    """What the watched methods saw while a step ran, or while its function was traced."""

    def __init__(self, traced: Traced | None = None, arguments: Any = None) -> None:
        self.traced, self.arguments = traced, arguments  # of a function's call
        self.began = turns.now()
        self.thread = threading.get_ident()
        self.updates = 0
        self.targets: list[Any] = []  # of gradients: a number, or while tracing, a tensor
        self.batches: list[tuple[int | None, Any]] = []  # each model call's rows, and its graph if any

    def end_trace(self, graph: Any) -> None:
        if self.traced is not None:
            self.traced.learn(self, graph)
            self.updates, self.targets, self.batches = 0, [], []

    @property
    def trains(self) -> bool:
        return bool(self.updates or self.targets)

    def loss(self) -> float | None:
        """Return the last value that was differentiated. Earlier ones belong to gradient penalties."""
        last = self.targets[-1] if self.targets else None
        return last if isinstance(last, float) else None

    def examples(self) -> int | None:
        """Return the batch size, unless the models saw several, or gradients were summed over batches."""
        sizes = {size for size, _ in self.batches}
        return sizes.pop() if len(sizes) == 1 and len(self.targets) <= 1 else None


class Traced:
    """What the traces of one function showed. It holds no tensor and no graph."""

    def __init__(self) -> None:
        self.trains = self.has_weights = False
        self._loss_paths: set[tuple[Any, ...] | None] = set()
        self._sizes: set[int | str | None] = set()  # "argument" stands for the first argument's rows

    @property
    def kind(self) -> str:
        return "train_function" if self.trains else "model_function" if self.has_weights else "function"

    def learn(self, work: Work, graph: Any) -> None:
        if not (work.trains or work.batches or graph.outputs):  # the initialisers of its variables
            return
        arguments = work.arguments
        self.trains |= work.trains
        self.has_weights |= bool(work.batches or list(graph.variables))
        self._loss_paths.add(_loss_path(graph, work.targets))
        # A model in a loop's body or on another replica sees only a part of the call's examples.
        sizes = {size if home is graph else -1 for size, home in work.batches}
        open_ended = bool(graph.inputs) and _has_free_rows(graph.inputs[0])
        if self.has_weights and rows(arguments) and sizes <= {None if open_ended else rows(arguments)}:
            self._sizes.add("argument" if sizes or open_ended else None)
        else:
            self._sizes.add(sizes.pop() if len(sizes) == 1 and -1 not in sizes else None)

    def loss(self, result: Any) -> float | None:
        path = next(iter(self._loss_paths)) if len(self._loss_paths) == 1 else None
        if path is None:
            return number(result, "loss") if isinstance(result, dict) else None
        return number(result, *path)

    def examples(self, arguments: Any) -> int | None:
        size = next(iter(self._sizes)) if len(self._sizes) == 1 else None
        return rows(arguments) if isinstance(size, str) else size


def describe_concrete(concrete: Any) -> tuple[str, bool]:
    """Return a concrete function's kind of step, and whether it is a model that takes any number of rows."""
    has_weights = bool(list(concrete.graph.variables))
    return "model" if has_weights else "function", has_weights and _has_free_rows(first_leaf(concrete.inputs))


def _has_free_rows(tensor: Any) -> bool:
    shape = getattr(tensor, "shape", None)
    return bool(getattr(shape, "rank", None)) and rows(tensor) is None


def _loss_path(graph: Any, targets: list[Any]) -> tuple[Any, ...] | None:
    """Return where the result holds the value that was differentiated, or else one a few ops from it."""
    best: tuple[int, tuple[Any, ...] | None] = (NEAR_OPS + 1, None)
    for path, output in leaves(graph.structured_outputs):
        if getattr(output, "graph", None) is not graph or not output.dtype.is_floating or output.shape.rank:
            continue
        while output.op.type == "Identity":
            output = output.op.inputs[0]
        for target in targets:
            apart = min(distance(output, target), distance(target, output))
            best = (apart, path) if apart < best[0] else best
    return best[1]


def distance(tensor: Any, source: Any) -> int:
    """Return how many ops lie between a tensor and a source of it, or more than NEAR_OPS."""
    level = [tensor] if hasattr(tensor, "graph") else []
    for apart in range(NEAR_OPS + 1):
        if any(each is source for each in level):
            return apart
        level = [before for each in level[:50] for before in each.op.inputs]
    return NEAR_OPS + 1
