# /// script
# dependencies = ["tensorflow"]
#
# [tool.tfrepro]
# title = "MeanIoU and the other IoU metrics round sample weights down to whole numbers"
#
# [tool.tfrepro.change]
# remedy = "Pass dtype=\"float32\" to the metric."
#
# [tool.tfrepro.symptom]
# summary = "The same code gives other values than in Keras 2"
# outcomes = ["error"]
# match = "Keras 2 gave"
#
# [tool.tfrepro.variants.as_written]
#
# [tool.tfrepro.variants.remedy]
# control = true
# params = { remedy = true }
# ///
"""Any IoU among weighted_metrics, with sample or class weights that have fractions."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
import tensorflow as tf

KERAS_2 = [0.375]


def measure(remedy: bool) -> Any:
    metric = tf.keras.metrics.MeanIoU(2, dtype="float32" if remedy else None)
    metric.update_state(tf.constant([0, 1]), tf.constant([0, 0]), sample_weight=tf.constant([1.5, 0.5]))
    return metric.result()


def run(step: Callable[..., None], remedy: bool = False) -> None:
    values = np.ravel(measure(remedy))
    step()
    assert np.allclose(values, KERAS_2, rtol=1e-4), f"Keras 2 gave {KERAS_2}, and this gives {values}"


def undo(used: Callable[[], None]) -> None:
    """Count in float32, in the releases whose default is a whole number."""
    import functools
    import inspect

    from keras.src.metrics.iou_metrics import _IoUBase

    init = _IoUBase.__init__
    update = _IoUBase.update_state
    if "int" not in inspect.unwrap(init).__code__.co_consts:
        return

    @functools.wraps(init)
    def init_as_float(self: Any, *args: Any, dtype: Any = None, **kwargs: Any) -> None:
        init(self, *args, dtype=dtype or "float32", **kwargs)
        self._would_round = dtype is None

    @functools.wraps(update)
    def noted_update(self: Any, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        if sample_weight is not None and self._would_round:
            used()
        return update(self, y_true, y_pred, sample_weight)

    _IoUBase.__init__ = init_as_float
    _IoUBase.update_state = noted_update


if __name__ == "__main__":
    run(lambda **done: None)
