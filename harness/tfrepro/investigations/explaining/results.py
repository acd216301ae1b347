"""Explain a changed result: by the op that made a NaN, by the first layer to differ, or by the first op."""

from msgspec import structs

from tfrepro.investigations.explaining import layers, ops
from tfrepro.investigations.explaining.inspector import Inspector
from tfrepro.model import Arises, Aspect, ChangedResult, Culprit, Explanation

# The old side may have been fed the same NaN and have dropped it, so these do not say what has changed.
_WEAK = (Arises.DATA, Arises.UNKNOWN)


def changed(inspector: Inspector, change: ChangedResult) -> Explanation:
    of_nan = ops.of_nan_result(inspector, change) if ops.not_finite(change) else None
    if of_nan and of_nan.wrong_value and of_nan.wrong_value.arises not in _WEAK:
        return of_nan

    by_layer = layers.first_difference(inspector, change)
    if by_layer.decided and by_layer.suspects[0].kind is not Culprit.GRAPH:
        return by_layer
    is_of_values = change.aspect in (Aspect.VALUES, Aspect.SHAPE) or of_nan is not None
    if not (is_of_values and _uses_tensorflow(inspector)):
        return by_layer

    by_op = ops.first_to_differ(inspector, layers.limit_for(inspector, change))
    if by_op.decided:
        return by_op
    if by_layer.decided:
        return by_layer
    if of_nan and of_nan.decided:
        return of_nan
    doubts = [found.doubt for found in (of_nan, by_layer, by_op) if found and found.doubt != layers.NO_MODEL]
    return structs.replace(by_layer, doubt="; ".join(dict.fromkeys(doubts)))


def _uses_tensorflow(inspector: Inspector) -> bool:
    evidence = inspector.witness.evidence
    return bool(evidence and evidence.build)
