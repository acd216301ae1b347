"""Say why an op made a NaN or an infinity of finite inputs."""

from __future__ import annotations

import sys
from typing import Any

from . import op_values
from .op_values import Op

MOST_GIVEN = 2  # values that are quoted. They are the user's data, and may be posted.
SELECTS = ("Select", "SelectV2")
# The ops that have no finite value for some finite inputs, whatever the type.
_PARTIAL_ELEMENTWISE = [
    "Acos",
    "Acosh",
    "Asin",
    "Atanh",
    "Digamma",
    "Div",
    "Erfinv",
    "FloorDiv",
    "FloorMod",
    "Inv",
    "InvGrad",
    "Lgamma",
    "Log",
    "Log1p",
    "Mod",
    "Ndtri",
    "Pow",
    "RealDiv",
    "Reciprocal",
    "ReciprocalGrad",
    "Rsqrt",
    "RsqrtGrad",
    "Sqrt",
    "SqrtGrad",
    "Xdivy",
    "Xlog1py",
    "Xlogy",
]
_PARTIAL = frozenset((*_PARTIAL_ELEMENTWISE, "Betainc", "Cholesky", "LogMatrixDeterminant", "MatrixInverse"))
_EXPONENTIAL = ("Cosh", "Exp", "Expm1", "Sinh")
_ARITHMETIC = [
    "Abs",
    "Add",
    "AddN",
    "AddV2",
    "Cast",
    "DivNoNan",
    "Maximum",
    "Minimum",
    "Mul",
    "MulNoNan",
    "Neg",
    "Square",
    "SquaredDifference",
    "Sub",
]
# Each element of the output depends only on that element of each input.
ELEMENTWISE = frozenset((*_PARTIAL_ELEMENTWISE, *_EXPONENTIAL, *_ARITHMETIC, *SELECTS))
_GREATEST = {"float16": 65504.0, "float64": 1.79e308, "complex128": 1.79e308}
_GREATEST_IN_32_BITS = 3.38e38


def reason(op: Op, output: Any, where: Any) -> str:
    """Return "overflow", "undefined" or "unknown", for the first of the output's elements `where`."""
    inputs = _inputs_at(op, where)
    if op.type in (*_EXPONENTIAL, "Cast"):
        return "overflow"
    if any(op_values.is_inexact(tensor) and not tensor._num_elements() for tensor in op.inputs):
        return "undefined"  # as the mean of nothing is
    greatest = _GREATEST.get(output.dtype.name, _GREATEST_IN_32_BITS)
    wide = _in_64_bits(op, output, where)
    if wide is not None and greatest < wide < float("inf"):
        return "overflow"
    if op.type in _PARTIAL and not (wide is not None and wide <= greatest):
        has_pole = 0 in inputs or op.type not in ("Pow", "RealDiv", "Div")
        is_nan = sys.modules["numpy"].isnan(op_values.array(output)[where].flat[0])
        return "undefined" if has_pole or is_nan else "overflow"
    if any(abs(value) > greatest**0.5 for value in inputs):
        return "overflow"  # of a product on the way
    return "unknown"


def given(op: Op, where: Any) -> tuple[str, ...]:
    """Return the inputs that tell most."""
    inputs = _inputs_at(op, where)
    if op.site.gradient and op.type in _PARTIAL and 0 in inputs:
        return ("0",)  # the other input is only the gradient so far
    return tuple(op_values.spelled(value) for value in inputs[:MOST_GIVEN])


def _inputs_at(op: Op, where: Any) -> list[Any]:
    """Return the inputs of the first element `where`, or if all the inputs bear on it, the largest."""
    np = sys.modules["numpy"]
    tensors = [tensor for tensor in op.inputs if op_values.is_inexact(tensor) and tensor._num_elements()]
    if op.type not in ELEMENTWISE:
        return sorted(map(op_values.largest, tensors), key=abs, reverse=True)[:1]
    first = int(np.argmax(where))
    values = [np.broadcast_to(op_values.array(tensor), np.shape(where)).flat[first] for tensor in tensors]
    return [complex(value) if np.iscomplexobj(value) else float(value) for value in values]


def _in_64_bits(op: Op, output: Any, where: Any) -> float | None:
    """Return the size of that element when the op computes in float64, or None if it cannot."""
    tf = sys.modules["tensorflow"]
    attrs = op_values.pairs(op_values.plain_attrs(op.attrs))
    if not output.dtype.is_floating or "T" not in attrs or len(op.outputs) != 1:
        return None
    attrs["T"] = tf.float64.as_datatype_enum
    inputs = []
    for tensor in op.inputs:
        if tensor.dtype.is_floating:
            tensor = op_values.constant(op_values.array(tensor).astype(float), tf.float64)
        inputs.append(tensor)
    try:
        [wide] = op_values.run(op.type, [part for pair in attrs.items() for part in pair], inputs, 1)
    except tf.errors.OpError:
        return None
    return abs(float(op_values.array(wide)[where].flat[0]))
