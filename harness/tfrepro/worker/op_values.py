"""Run one of TensorFlow's ops on tensors that are at hand, and tell whether two results agree."""

from __future__ import annotations

import functools
import importlib
import math
import sys
from typing import Any, NamedTuple, Sequence

from .op_sites import Site

# They hand values on, and compute nothing.
PLUMBING = frozenset(
    [
        "Const",
        "_EagerConst",
        "Identity",
        "IdentityN",
        "ReadVariableOp",
        "StopGradient",
        "Shape",
        "ShapeN",
        "EnsureShape",
    ]
)
_RANDOM = ("Random", "TruncatedNormal", "Multinomial")
NUDGE = 100  # rounding errors, by which inputs are moved to see how much an op magnifies them
MARGIN = 10  # over what that does


class Op(NamedTuple):
    """An op that has run."""

    type: str
    attrs: Sequence[Any]  # names and values in turn
    inputs: Sequence[Any]
    outputs: Sequence[Any]
    site: Site
    xla: bool = False  # the script runs it under XLA
    refusal: str = ""  # the error that it raises eagerly, where XLA does not check its inputs


class Difference(NamedTuple):
    error: float  # relative; infinite for another shape, or where only one of them is finite
    size: float  # of the largest difference
    value: str  # the element that differs most
    expected: str
    dtype: str


@functools.lru_cache(None)
def internal(name: str) -> Any:
    """Return one of TensorFlow's own modules, once it has been imported."""
    return importlib.import_module(f"tensorflow.python.{name}")


def run(op_type: str, attrs: Sequence[Any], inputs: Sequence[Any], outputs: int) -> list[Any]:
    """Run an op eagerly, unseen by any tape or callback."""
    context = internal("eager.context").context()
    execute = internal("eager.execute").quick_execute
    return list(execute(op_type.encode(), outputs, list(inputs), tuple(attrs), context) or ())


def plain_attrs(attrs: Sequence[Any] | None) -> list[Any]:
    """Return an op's attributes as built-in values, without those that are left to their defaults."""
    plain = []
    for name, value in pairs(attrs or ()).items():
        if value is not None and not name.startswith("_"):
            plain += [name, _plain(value)]
    return plain


def pairs(attrs: Sequence[Any]) -> dict[str, Any]:
    return dict(zip(attrs[::2], attrs[1::2]))


def _plain(value: Any) -> Any:
    if hasattr(value, "as_datatype_enum"):
        return value.as_datatype_enum
    if type(value).__name__ in ("TensorShape", "TensorShapeProto"):
        shape = sys.modules["tensorflow"].TensorShape(value)
        return None if shape.rank is None else shape.as_list()
    if isinstance(value, (list, tuple)):
        return [_plain(each) for each in value]
    return value.tolist() if hasattr(value, "tolist") else value


def constant(values: Any, dtype: Any) -> Any:
    context = internal("eager.context").context()
    return internal("framework.constant_op").convert_to_eager_tensor(values, context, dtype)


def is_random(op_type: str) -> bool:
    return any(word in op_type for word in _RANDOM)


def is_opaque(tensor: Any) -> bool:
    """Whether it stands for something else, such as a variable or a list of tensors."""
    return tensor.dtype.name in ("resource", "variant")


def is_inexact(tensor: Any) -> bool:
    dtype = tensor.dtype
    return bool(dtype.is_floating or dtype.is_complex)


def array(tensor: Any) -> Any:
    """Return a tensor's values, without a copy and without counting as the script's reading of them."""
    return sys.modules["numpy"].asarray(tensor._numpy_internal())


def bytes_of(tensors: Sequence[Any]) -> int:
    return sum(tensor._num_elements() * tensor.dtype.size for tensor in tensors if not is_opaque(tensor))


def largest(tensor: Any) -> float:
    """Return the finite element of the greatest magnitude, or 0."""
    np = sys.modules["numpy"]
    values = array(tensor).real.ravel()
    values = values[np.isfinite(values)]
    return float(values[np.abs(values).argmax()]) if values.size else 0.0


def spelled(number: Any, digits: int = 4) -> str:
    if isinstance(number, complex):
        return f"{number:.{digits}g}"
    return "NaN" if math.isnan(number) else f"{number + 0:.{digits}g}"


def compared_outputs(op_type: str, outputs: Sequence[Any]) -> Sequence[Any]:
    """Leave out the scratch space that each kernel fills in its own way."""
    if op_type.startswith("FusedBatchNorm"):
        return outputs[:3] if "Grad" in op_type else outputs[:1]
    return outputs


def first_difference(got: Sequence[Any], expected: Sequence[Any], limit: float) -> Difference | None:
    """Return how the first pair of tensors differs that does so beyond `limit`, which is for 32 bits."""
    for one, other in zip(got, expected):
        if is_opaque(one) or one.dtype.name == "string":
            continue
        found = difference(array(one), array(other))
        if found and found.error > limit_for(found.dtype, limit):
            return found
    return None


def limit_for(dtype: str, limit: float) -> float:
    if dtype in ("float16", "bfloat16"):
        return max(limit, 0.05)
    if dtype in ("float64", "complex128"):
        return limit * 1e-6
    return limit if dtype in ("float32", "complex64") else 0.0


def difference(got: Any, expected: Any) -> Difference | None:
    """Compare two arrays."""
    np = sys.modules["numpy"]
    dtype = got.dtype.name
    if got.shape != expected.shape:
        return Difference(math.inf, math.inf, f"shape {got.shape}", f"shape {expected.shape}", dtype)
    if np.array_equal(got, expected):
        return None
    wide = complex if "c" in (got.dtype.kind, expected.dtype.kind) else float
    got, expected = got.astype(wide).ravel(), expected.astype(wide).ravel()
    with np.errstate(all="ignore"):
        same = (got == expected) | (np.isnan(got) & np.isnan(expected))
        gaps = np.where(same, 0, np.abs(got - expected))
        gaps[np.isnan(gaps)] = math.inf
        worst = gaps.argmax()
        size = float(gaps[worst])
        if not size:
            return None
        error = math.inf
        if math.isfinite(size):
            finite = np.isfinite(got)
            scale = max(np.linalg.norm(got[finite] / size), np.linalg.norm(expected[finite] / size))
            error = float(np.linalg.norm(gaps / size) / scale)
    value, other = got[worst].item(), expected[worst].item()
    digits = 4
    while digits < 17 and spelled(value, digits) == spelled(other, digits):
        digits += 1
    return Difference(error, size, spelled(value, digits), spelled(other, digits), dtype)


def may_be_rounding(op: Op, found: Difference) -> bool:
    """Whether rounding errors in its inputs move an op's result as far, as in a sum that cancels."""
    if math.isinf(found.error):
        return False
    np = sys.modules["numpy"]
    signs = np.random.RandomState(0)
    nudged = []
    for tensor in op.inputs:
        if is_inexact(tensor):
            step = {"float16": 1e-3, "bfloat16": 8e-3}.get(tensor.dtype.name)
            step = step or NUDGE * float(np.finfo(tensor.dtype.as_numpy_dtype).eps)
            values = array(tensor)
            moved = values * (1 + step * signs.choice([-1, 1], values.shape))
            tensor = constant(np.asarray(moved).astype(values.dtype), tensor.dtype)
        nudged.append(tensor)
    outputs = run(op.type, op.attrs, nudged, len(op.outputs))
    for moved, output in zip(compared_outputs(op.type, outputs), op.outputs):
        noise = difference(array(moved), array(output))
        if noise and math.isfinite(noise.size) and found.size <= MARGIN * noise.size:
            return True
    return False
