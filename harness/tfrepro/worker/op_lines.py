"""Compare what each of the user's lines computes on the two sides, whichever ops it takes to do so.

This finds a function of TensorFlow's that is now made of other ops, or has another default.
"""

from __future__ import annotations

import collections
import sys
import time
from typing import Any, NamedTuple, Sequence

from . import op_values
from .op_values import Difference, Op

MOST_OPS = 5000
SAMPLED = 256  # elements of one tensor
NEGLIGIBLE = 1e-3  # of a line's inputs: a result below this may be only the rounding of a sum


class LineOp(NamedTuple):
    """One op of a line. It holds only built-in values."""

    type: str
    site: tuple[Any, ...]
    xla: bool
    at_s: float
    inputs: list[Any]  # the samples of those that come from outside the line
    output: Any


class Lines:
    """A visit is the ops that one line runs, from when it is reached until another line runs one."""

    def __init__(self) -> None:
        self.visits: dict[tuple[str, bool, int], list[LineOp]] = {}  # by line, direction and count
        self._counts: collections.Counter[object] = collections.Counter()
        self._line: tuple[str, bool] | None = None
        self._made: set[int] = set()  # the tensors of this visit
        self._ops = 0

    def see(self, op: Op) -> None:
        if op.type in op_values.PLUMBING or op.site.in_keras or not op.site.place:
            return
        if not op.outputs or not _has_numbers(op.outputs[0]):
            return
        line = (op.site.place.replace("\\", "/").rpartition("/")[2], op.site.gradient)
        if line != self._line:
            if self._ops >= MOST_OPS:
                self._line = None
                return
            self._line = line
            self._counts[line] += 1
            self._made = set()
        key = (*line, self._counts[line])
        if self._ops >= 2 * MOST_OPS:  # a line that never ends has no result to compare
            self.visits.pop(key, None)
            return
        self._ops += 1
        inputs = [_sample(each) for each in op.inputs if each._id not in self._made and _has_numbers(each)]
        self._made.update(tensor._id for tensor in op.outputs)
        made = LineOp(op.type, tuple(op.site), op.xla, time.monotonic(), inputs, _sample(op.outputs[0]))
        self.visits.setdefault(key, []).append(made)


class Parting(NamedTuple):
    op: LineOp
    difference: Difference
    has_same_inputs: bool


def first_parting(new: dict[Any, list[LineOp]], old: dict[Any, list[LineOp]], limit: float) -> Parting | None:
    """Return the first op that differs in the first visit whose result differs.

    A tiny difference counts only if there is no other, and if the line runs other ops than it did.
    """
    tiny = None
    for key, ops in new.items():
        old_ops = old.get(key)
        if not old_ops:
            continue
        old_outputs = [op.output for op in old_ops]
        outputs = [op.output for op in ops]
        if _is_among(outputs[-1], old_outputs, limit) or _is_among(old_outputs[-1], outputs, limit):
            continue
        found = _difference(outputs[-1], old_outputs[-1])
        assert found
        inputs = [sample for op in ops for sample in op.inputs]
        first = next(op for op in ops if not _is_among(op.output, old_outputs, limit))
        parting = Parting(first, found, _were_given(inputs, key, old, limit))
        if found.size >= limit * NEGLIGIBLE * max(map(_size, inputs), default=0.0):
            return parting
        if tiny is None and [op.type for op in ops] != [op.type for op in old_ops]:
            tiny = parting
    return tiny


def _were_given(inputs: Sequence[Any], key: Any, old: dict[Any, list[LineOp]], limit: float) -> bool:
    """Whether the old side had these inputs at that visit. A gradient may use any of its line's values."""
    line, _, count = key
    known = []
    for op in (*old[key], *old.get((line, False, count), ())):
        known += [*op.inputs, op.output]
    # A scalar that only one side has is mostly a constant of its formula.
    arrays = [sample for sample in inputs if sample[0]] or inputs[:1]
    return all(_is_among(sample, known, limit) for sample in arrays)


def _has_numbers(tensor: Any) -> bool:
    return bool(tensor.dtype.is_floating or tensor.dtype.is_integer or tensor.dtype.is_bool)


def _sample(tensor: Any) -> Any:
    np = sys.modules["numpy"]
    values = op_values.array(tensor)
    chosen = np.linspace(0, values.size - 1, min(values.size, SAMPLED)).astype(int)
    return values.shape, tensor.dtype.name, values.flat[chosen].astype(float).tolist()


def _size(sample: Any) -> float:
    return float(max((abs(value) for value in sample[2] if abs(value) < float("inf")), default=0.0))


def _difference(new: Any, old: Any) -> Difference | None:
    if new[0] != old[0]:
        return Difference(float("inf"), float("inf"), f"shape {new[0]}", f"shape {old[0]}", new[1])
    np = sys.modules["numpy"]
    found = op_values.difference(np.array(new[2]), np.array(old[2]))
    return found and found._replace(dtype=new[1])


def _is_among(sample: Any, others: Sequence[Any], limit: float) -> bool:
    for other in others:
        found = _difference(sample, other)
        if found is None or found.error <= op_values.limit_for(found.dtype, limit):
            return True
    return False
