# /// script
# dependencies = ["tensorflow"]
#
# [tool.tfrepro]
# title = "Each output's reported loss does not weigh a last short batch by its size"
#
# [tool.tfrepro.change]
# remedy = "Evaluate with a batch_size that divides the number of examples."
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
"""Any model with several outputs, where the batch size does not divide the number of examples."""

from __future__ import annotations

import unittest
from typing import Any, Callable

import numpy as np
import tensorflow as tf

KERAS_2 = [3.0]


def measure(remedy: bool) -> Any:
    inputs = tf.keras.Input((1,))
    price = tf.keras.layers.Rescaling(1.0, name="price")(inputs)
    age = tf.keras.layers.Rescaling(2.0, name="age")(inputs)
    model = tf.keras.Model(inputs, [price, age])
    model.compile("sgd", ["mae", "mae"])
    x = np.array([[1.0], [1.0], [1.0], [6.0], [6.0]])
    logs = model.evaluate(x, [0 * x, 0 * x], batch_size=5 if remedy else 3, return_dict=True, verbose=0)
    if "price_loss" not in logs:
        raise unittest.SkipTest("this Keras does not report each output's loss")
    return logs["price_loss"]


def run(step: Callable[..., None], remedy: bool = False) -> None:
    values = np.ravel(measure(remedy))
    step()
    assert np.allclose(values, KERAS_2, rtol=1e-4), f"Keras 2 gave {KERAS_2}, and this gives {values}"


def undo(used: Callable[[], None]) -> None:
    """Give the outputs' trackers the batch's size, where Keras gives them None for a size that varies."""
    import functools

    import keras
    import tensorflow as tf
    from keras.src.backend.common.stateless_scope import in_stateless_scope
    from keras.src.trainers.compile_utils import CompileLoss

    call = CompileLoss.call
    update = keras.metrics.Mean.update_state
    running = []  # the compiled losses that are being called, each with its predictions

    @functools.wraps(call)
    def noted_call(self: Any, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        if in_stateless_scope():  # Keras is only building the model
            return call(self, y_true, y_pred, sample_weight)
        running.append((self, y_pred))
        try:
            return call(self, y_true, y_pred, sample_weight)
        finally:
            running.pop()

    @functools.wraps(update)
    def weighed_update(self: Any, values: Any, sample_weight: Any = None) -> Any:
        for loss, y_pred in running:
            if sample_weight is None and any(self is tracker for tracker in getattr(loss, "metrics", ())):
                used()
                sample_weight = tf.shape(tf.nest.flatten(y_pred)[0])[0]
        return update(self, values, sample_weight)

    CompileLoss.call = noted_call
    keras.metrics.Mean.update_state = weighed_update


if __name__ == "__main__":
    run(lambda **done: None)
