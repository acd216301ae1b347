"""Keep ops with their inputs and outputs, so that another release can run them from the same inputs."""

from __future__ import annotations

import collections
import sys
import time
from typing import Any, NamedTuple, Sequence

from . import op_values
from .op_sites import Site
from .op_values import Difference, Op, internal

MOST_BYTES = 512 << 20
MOST_BYTES_OF_ONE = 64 << 20
MOST_OPS = 20_000
ALL_OF_THE_FIRST = 2000  # ops. Of later ones, an op at one line is kept the 1st, 2nd, 4th, 8th... time.
CANCELLING = 1e-3  # a difference below this part of the inputs may be only the rounding of a sum


class Record(NamedTuple):
    """It holds only built-in values, since the other side has another NumPy."""

    type: str
    attrs: list[Any]
    inputs: list[bytes]
    outputs: list[bytes]
    site: tuple[Any, ...]
    xla: bool
    at_s: float
    gradients: list[bytes]  # of its inputs, if the script takes its gradient


def is_due(times: int) -> bool:
    """Whether something that happens for the nth time is looked at, once not all of them are."""
    return times & (times - 1) == 0


class Recorder:
    def __init__(self) -> None:
        self.too_large = 0  # ops that were left out
        self._records: list[Record] = []
        self._bytes = 0
        self._times: collections.Counter[object] = collections.Counter()
        self._differentiated: set[tuple[str, str]] = set()

    def see(self, op: Op) -> None:
        if op.site.gradient:
            self._differentiated.add((op.site.op, op.site.place))
        if len(self._records) >= MOST_OPS or not _can_run_elsewhere(op):
            return
        key = (op.type, op.site, *(tensor._shape_tuple() for tensor in op.inputs))
        self._times[key] += 1
        size = op_values.bytes_of((*op.inputs, *op.outputs))
        # The first time of each op is worth more room than another time of one.
        has_room = len(self._records) < ALL_OF_THE_FIRST and self._bytes < MOST_BYTES // 8
        is_first = self._times[key] == 1
        if not (is_first or has_room or (is_due(self._times[key]) and self._bytes < MOST_BYTES // 2)):
            return
        if size > MOST_BYTES_OF_ONE or self._bytes + size > MOST_BYTES:
            self.too_large += is_first
            return
        self._bytes += size
        attrs = op_values.plain_attrs(op.attrs)
        inputs, outputs = _packed(op.inputs), _packed(op.outputs)
        record = Record(op.type, attrs, inputs, outputs, tuple(op.site), op.xla, time.monotonic(), [])
        self._records.append(record)

    def records(self) -> list[tuple[Any, ...]]:
        """Return them all, with the gradient at the first time of each op that the script differentiated."""
        for record in self._records:
            site = Site(*record.site)
            if not site.gradient and (site.op, site.place) in self._differentiated:
                self._differentiated.remove((site.op, site.place))
                record.gradients.extend(_packed(_gradients(unpacked(record))))
        return [tuple(record) for record in self._records]


def unpacked(record: Record) -> Op:
    """Return a recorded op, with the attributes that this release gives it."""
    attrs = op_values.pairs(record.attrs)
    known = []
    for attr in _definition(record.type).attr:
        if attr.name in attrs:
            known += [attr.name, attrs[attr.name]]
    return Op(record.type, known, _tensors(record.inputs), _tensors(record.outputs), Site(*record.site))


def run_again(record: Record, limit: float) -> tuple[Op, Difference | None] | None:
    """Say how a recorded op differs from what this side gives. Returns None if it cannot run here."""
    if _definition(record.type) is None:
        return None
    theirs = unpacked(record)
    try:
        ours = theirs._replace(
            outputs=op_values.run(theirs.type, theirs.attrs, theirs.inputs, len(theirs.outputs))
        )
    except (sys.modules["tensorflow"].errors.OpError, TypeError, ValueError):
        return None
    compared = op_values.compared_outputs(theirs.type, theirs.outputs)
    found = op_values.first_difference(compared, ours.outputs, limit)
    if found and _may_cancel(found, ours.inputs) and op_values.may_be_rounding(ours, found):
        found = None
    return ours, found


def gradient_difference(record: Record, limit: float) -> Difference | None:
    """Compare the gradients, for which each release may have another formula."""
    op = unpacked(record)
    theirs = _tensors(record.gradients)
    ours = _gradients(op)
    found = op_values.first_difference(theirs, ours, limit) if len(ours) == len(theirs) else None
    is_rounding = found and found.size < 1e-5 and found.dtype != "float64"  # of a gradient that should be 0
    return None if is_rounding else found


def _may_cancel(found: Difference, inputs: Sequence[Any]) -> bool:
    sizes = [abs(op_values.largest(tensor)) for tensor in inputs if op_values.is_inexact(tensor)]
    return found.size < CANCELLING * max(sizes, default=0.0)


def _gradients(op: Op) -> list[Any]:
    """Return the gradients of an op's inputs, for a fixed gradient of its first output."""
    tf = sys.modules["tensorflow"]
    output = op.outputs[0]
    sources = [tensor for tensor in op.inputs if op_values.is_inexact(tensor)]
    if not (sources and op_values.is_inexact(output)):
        return []
    upstream = sys.modules["numpy"].random.RandomState(0).uniform(0.5, 1.5, output._shape_tuple())
    try:
        with tf.GradientTape() as tape:
            tape.watch(sources)
            internal("eager.backprop").record_gradient(op.type, op.inputs, tuple(op.attrs), op.outputs)
        found = tape.gradient(output, sources, tf.cast(tf.constant(upstream), output.dtype))
        return [tf.convert_to_tensor(gradient) for gradient in found if gradient is not None]
    except (tf.errors.OpError, LookupError, TypeError, ValueError):  # as for an attribute that is not known
        return []


def _can_run_elsewhere(op: Op) -> bool:
    definition = _definition(op.type)
    if definition is None or definition.is_stateful or op.type in op_values.PLUMBING or not op.outputs:
        return False
    if "PyFunc" in op.type or any(attr.type == "func" for attr in definition.attr):
        return False
    if op.xla and op_values.is_random(op.type):  # its numbers are XLA's own
        return False
    return not any(map(op_values.is_opaque, (*op.inputs, *op.outputs)))


def _definition(op_type: str) -> Any:
    return internal("framework.op_def_registry").get(op_type)


def _packed(tensors: Sequence[Any]) -> list[bytes]:
    tf = sys.modules["tensorflow"]
    return [tf.make_tensor_proto(op_values.array(each), each.dtype).SerializeToString() for each in tensors]


def _tensors(packed: Sequence[bytes]) -> list[Any]:
    tf = sys.modules["tensorflow"]
    protos = map(internal("framework.tensor_util").tensor_pb2.TensorProto.FromString, packed)
    return [op_values.constant(tf.make_ndarray(proto), tf.as_dtype(proto.dtype)) for proto in protos]
