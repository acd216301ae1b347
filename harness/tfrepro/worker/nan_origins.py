"""Follow each NaN and infinity from the op that made it, through the ops that hand it on.

A tensor that holds one has an origin for each kind. One that an op drops, as a softmax drops a mask's -inf,
goes no further, and so is never blamed.
"""

from __future__ import annotations

import sys
import time
import zlib
from typing import Any, Dict, NamedTuple, Sequence

from . import nan_reasons, op_graphs, op_values
from .nan_reasons import ELEMENTWISE, SELECTS
from .op_sites import Site
from .op_values import Op

NAN, INF, MINUS_INF = KINDS = ("NaN", "inf", "-inf")
MOST_TENSORS = 100_000  # whose origins are kept
MOST_CONTENTS = 200
_BATCHES = ("Iterator", "MultiDeviceIterator", "OptionalGetValue", "QueueDequeue")
_FEEDS = (
    *_BATCHES,
    "PyFunc",
    "EagerPyFunc",
    "Const",
    "_EagerConst",
    "Restore",
    "Parse",
    "Decode",
    "StringTo",
)
_CARRIERS = ("Optional", "AssignVariableOp", "Cast", "Reshape", "ExpandDims", "Squeeze", *_FEEDS)


class Origin(NamedTuple):
    arises: str
    value: str
    at_s: float
    site: Site | None = None  # None for data that no op has used yet
    xla: bool = False
    dtype: str = ""
    given: tuple[str, ...] = ()
    expected: str = ""
    refusal: str = ""
    source: str = ""  # of data
    is_deliberate: bool = False  # an infinity that the script wrote down
    then: Site | None = None  # the op that made a NaN of the infinity
    problem: str = ""  # why nothing is known of it


Origins = Dict[str, Origin]  # of one tensor, by kind


def kinds_in(tensor: Any) -> tuple[str, ...]:
    if not op_values.is_inexact(tensor):
        return ()
    values = op_values.array(tensor)
    if sys.modules["numpy"].isfinite(values).all():
        return ()
    return tuple(kind for kind in KINDS if _where(values, kind).any())


def _where(values: Any, kind: str) -> Any:
    np = sys.modules["numpy"]
    if kind == NAN:
        return np.isnan(values)
    return np.isinf(values) & ((values.real < 0) == (kind == MINUS_INF))


class Tracker:
    def __init__(self) -> None:
        self.masked: set[tuple[str, str]] = set()  # each op and line whose value a tf.where has dropped
        # By a tensor's number. A list of tensors has one entry for them all, and an optional one for each.
        self._origins: dict[int, Sequence[Origins]] = {}
        self._by_content: dict[object, Origins] = {}  # for a tensor that was copied without an op

    def held(self, tensor: Any) -> Sequence[Origins]:
        """Return what is noted for a tensor, in a form for `hold`."""
        return self._origins.get(tensor._id, ())

    def hold(self, tensor: Any, parts: Sequence[Origins]) -> None:
        self._origins.pop(tensor._id, None)
        if not any(parts):
            return
        _keep(self._origins, tensor._id, parts, MOST_TENSORS)
        if not op_values.is_opaque(tensor):
            _keep(self._by_content, _content(tensor), parts[0], MOST_CONTENTS)

    def of(self, tensor: Any) -> Origins:
        """Return a tensor's origins. What no op has made was fed in."""
        merged: Origins = {}
        for part in self.held(tensor):
            merged = {**part, **merged}
        kinds = () if merged else kinds_in(tensor)
        if not kinds:
            return merged
        return self._by_content.get(_content(tensor)) or {kind: self._fed(tensor, kind) for kind in kinds}

    def see(self, op: Op) -> None:
        if op.type in SELECTS and self._origins:
            self._note_masked(op)
        if op.type == "OptionalFromValue":
            self.hold(op.outputs[0], [self.of(tensor) for tensor in op.inputs])
        elif not op.outputs:
            self._see_update(op)
        else:
            for index, output in enumerate(op.outputs):
                self._see_output(op, index, output)

    def _see_output(self, op: Op, index: int, output: Any) -> None:
        if output.dtype.name == "variant":
            merged: Origins = {}
            for tensor in () if "Dataset" in op.type else op.inputs:
                merged = {**self.of(tensor), **merged}
            self.hold(output, [merged])
            return
        kinds = kinds_in(output)
        if not kinds:
            return
        parts = self.held(op.inputs[0]) if op.type == "OptionalGetValue" else ()
        if len(parts) == len(op.outputs) and parts[index]:
            self.hold(output, [parts[index]])
        else:
            self.hold(output, [{kind: self._origin(op, output, kind) for kind in kinds}])

    def _see_update(self, op: Op) -> None:
        """An op without outputs may have written to its variables."""
        cause = op._replace(inputs=op.inputs[1:]) if op.type == "AssignVariableOp" else op
        written = []
        for tensor in op.inputs:
            value = op_graphs.read_variable(tensor) if tensor.dtype.name == "resource" else None
            if value is not None:
                written.append((tensor, {kind: self._origin(cause, value, kind) for kind in kinds_in(value)}))
        for handle, origins in written:
            self.hold(handle, [origins])

    def _note_masked(self, op: Op) -> None:
        if op.site.gradient or kinds_in(op.outputs[0]):
            return
        for tensor in op.inputs:
            for origin in self.of(tensor).values():
                if origin.site and not origin.site.gradient and origin.arises != "data":
                    self.masked.add((origin.site.op, origin.site.place))

    def _origin(self, op: Op, output: Any, kind: str) -> Origin:
        """Say where the elements of one kind in an op's output come from."""
        unexplained = _where(op_values.array(output), kind)
        inherited = []
        # A mask is made of -inf, so another infinity is the likelier cause.
        for cause in (kind, *(each for each in (INF, MINUS_INF) if each != kind)):
            for index, tensor in enumerate(op.inputs):
                origin = self.of(tensor).get(cause)
                if origin is None:
                    continue
                reached = _reach(op, index, cause, unexplained)
                if not reached.any():
                    continue
                if kind == NAN and cause != NAN:
                    origin = self._made_nan(op, output, reached, origin)
                inherited.append(origin)
                if op.type in ELEMENTWISE:
                    unexplained = unexplained & ~reached
            if inherited and op.type not in ELEMENTWISE:
                break
        if not inherited or (op.type in ELEMENTWISE and unexplained.any()):
            inherited.append(self._made(op, output, kind, unexplained))
        origin = min(inherited, key=lambda each: (bool(each.problem), each.is_deliberate, each.at_s))
        if origin.site is None and not op.type.startswith(_CARRIERS) and op.type not in op_values.PLUMBING:
            return origin._replace(site=op.site, xla=op.xla, at_s=time.monotonic())
        return origin

    def _made_nan(self, op: Op, output: Any, where: Any, infinity: Origin) -> Origin:
        if not infinity.is_deliberate:
            return infinity._replace(then=infinity.then or op.site)
        given = nan_reasons.given(op, where) if op.type in ELEMENTWISE else (infinity.value,)
        return Origin("undefined", NAN, time.monotonic(), op.site, op.xla, output.dtype.name, given)

    def _made(self, op: Op, output: Any, kind: str, where: Any) -> Origin:
        if op.type.startswith(op_graphs.COLLECTIVES):
            return Origin("unknown", kind, time.monotonic(), problem="it comes from another replica")
        if op.type.startswith(_BATCHES):
            return self._fed(output, kind, "batch")
        if op.type in ("ReadVariableOp", "ResourceGather"):
            return self._fed(output, kind, "variable")
        if op.type.startswith(_FEEDS) or (op.outputs and any(map(op_values.is_opaque, op.inputs))):
            return self._fed(output, kind)
        if op.refusal:
            now = time.monotonic()
            return Origin("undefined", kind, now, op.site, op.xla, output.dtype.name, refusal=op.refusal)
        arises = nan_reasons.reason(op, output, where)
        given = nan_reasons.given(op, where)
        return Origin(arises, kind, time.monotonic(), op.site, op.xla, output.dtype.name, given)

    def _fed(self, tensor: Any, kind: str, source: str = "") -> Origin:
        values = op_values.array(tensor)
        is_mask = kind != NAN and not values[sys.modules["numpy"].isfinite(values)].any()
        dtype = tensor.dtype.name
        return Origin("data", kind, time.monotonic(), dtype=dtype, source=source, is_deliberate=is_mask)


def _reach(op: Op, index: int, kind: str, wanted: Any) -> Any:
    """Return those of the wanted elements of the output that an input's elements of one kind can reach."""
    if op.type not in ELEMENTWISE:
        return wanted
    reached = wanted & _where(op_values.array(op.inputs[index]), kind)
    if op.type in SELECTS:
        chosen = op_values.array(op.inputs[0])
        if op.type == "Select":  # its condition may choose whole rows
            chosen = chosen.reshape(chosen.shape + (1,) * (wanted.ndim - chosen.ndim))
        return reached & (chosen if index == 1 else ~chosen)
    return reached


def _content(tensor: Any) -> object:
    values = op_values.array(tensor)
    return values.shape, values.dtype.name, zlib.crc32(values.tobytes())


def _keep(entries: dict[Any, Any], key: object, value: object, most: int) -> None:
    entries[key] = value
    if len(entries) > most:
        for oldest in list(entries)[: most // 2]:
            del entries[oldest]
