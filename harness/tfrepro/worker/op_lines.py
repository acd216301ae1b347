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


class Step(NamedTuple):
    """One op of a line. It holds only built-in values."""

    site: tuple[Any, ...]
    xla: bool
    at_s: float
    inputs: list[Any]  # the samples of those that come from outside the line
    output: Any


class Lines:
    """A visit is the ops that one line runs, from when it is reached until another line runs one."""

    def __init__(self) -> None:
        self.visits: dict[tuple[str, bool, int], list[Step]] = {}  # by line, direction and count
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
        step = Step(tuple(op.site), op.xla, time.monotonic(), inputs, _sample(op.outputs[0]))
        self.visits.setdefault(key, []).append(step)


class Parting(NamedTuple):
    step: Step
    difference: Difference
    has_same_inputs: bool


def first_parting(new: dict[Any, list[Step]], old: dict[Any, list[Step]], limit: float) -> Parting | None:
    """Return the first op that differs in the first visit whose result differs."""
    for key, steps in new.items():
        old_steps = old.get(key)
        if not old_steps:
            continue
        outputs = [step.output for step in old_steps]
        new_outputs = [step.output for step in steps]
        if _is_among(new_outputs[-1], outputs, limit) or _is_among(outputs[-1], new_outputs, limit):
            continue
        found = _difference(new_outputs[-1], outputs[-1])
        inputs = [sample for step in steps for sample in step.inputs]
        assert found
        if found.size < limit * NEGLIGIBLE * max(map(_size, inputs), default=0.0):
            continue
        known = outputs + [sample for step in old_steps for sample in step.inputs]
        # A scalar that only one side has is mostly a constant of its formula.
        arrays = [sample for sample in inputs if sample[0] and "float" in sample[1]] or inputs[:1]
        has_same_inputs = all(_is_among(sample, known, limit) for sample in arrays)
        first = next(step for step in steps if not _is_among(step.output, outputs, limit))
        return Parting(first, found, has_same_inputs)
    return None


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
