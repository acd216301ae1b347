# /// script
# dependencies = ["tensorflow"]
#
# [tool.tfrepro]
# title = "Metrics count the padded steps that a mask leaves out"
#
# [tool.tfrepro.change]
# remedy = """\
#   Compile with weighted_metrics in place of metrics, and pass a sample_weight of ones, one for each \
#   step."""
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
"""Any model that gives a masked sequence, as from Embedding(mask_zero=True), and reports a metric."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
import tensorflow as tf

KERAS_2 = [2.0]


def measure(remedy: bool) -> Any:
    model = tf.keras.Sequential([tf.keras.Input((2, 1)), tf.keras.layers.Masking()])
    x = np.array([[[2.0], [0.0]]])
    if remedy:
        model.compile("sgd", "mse", weighted_metrics=["mae"])
        return model.evaluate(x, 0 * x, sample_weight=np.ones((1, 2)), verbose=0)[1]
    model.compile("sgd", "mse", metrics=["mae"])
    return model.evaluate(x, 0 * x, verbose=0)[1]


def run(step: Callable[..., None], remedy: bool = False) -> None:
    values = np.ravel(measure(remedy))
    step()
    assert np.allclose(values, KERAS_2, rtol=1e-4), f"Keras 2 gave {KERAS_2}, and this gives {values}"


def undo(used: Callable[[], None]) -> None:
    """Give a metric weights of one, in the releases that apply the mask only to weights."""
    import functools
    import inspect

    import keras
    import tensorflow as tf

    update = keras.metrics.MeanMetricWrapper.update_state
    if "sample_weight is not None and mask is not None" not in inspect.getsource(update):
        return

    @functools.wraps(update)
    def masked_update(self: Any, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        mask = getattr(y_pred, "_keras_mask", None)
        if mask is not None and sample_weight is None:
            used()
            sample_weight = tf.ones_like(mask, self.dtype)
        return update(self, y_true, y_pred, sample_weight)

    keras.metrics.MeanMetricWrapper.update_state = masked_update


if __name__ == "__main__":
    run(lambda **done: None)
