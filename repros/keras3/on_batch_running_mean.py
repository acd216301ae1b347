# /// script
# dependencies = ["tensorflow"]
#
# [tool.tfrepro]
# title = "train_on_batch and test_on_batch return a running mean, not this batch's values"
# source = "https://github.com/keras-team/keras/pull/22617"
#
# [tool.tfrepro.change]
# remedy = "Call model.reset_metrics() before each train_on_batch and test_on_batch."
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
"""Any loop over train_on_batch or test_on_batch that reads their results. The weights are the same."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
import tensorflow as tf

KERAS_2 = [100.0, 4.0]


def measure(remedy: bool) -> Any:
    model = tf.keras.Sequential([tf.keras.Input((2,)), tf.keras.layers.Dense(1, kernel_initializer="ones")])
    model.compile("sgd", "mse")
    losses = []
    for target in (12.0, 4.0):
        if remedy:
            model.reset_metrics()
        losses.append(model.test_on_batch(np.ones((2, 2)), np.full((2, 1), target)))
    return losses


def run(step: Callable[..., None], remedy: bool = False) -> None:
    values = np.ravel(measure(remedy))
    step()
    assert np.allclose(values, KERAS_2, rtol=1e-4), f"Keras 2 gave {KERAS_2}, and this gives {values}"


def undo(used: Callable[[], None]) -> None:
    """Reset the metrics before each call, in the releases that do not."""
    import functools
    import inspect

    import keras
    import numpy as np

    def resetting(method: Any) -> Any:
        @functools.wraps(method)
        def on_batch(self: Any, *args: Any, **kwargs: Any) -> Any:
            if any(np.any(variable.numpy()) for variable in self.metrics_variables):
                used()
                self.reset_metrics()
            return method(self, *args, **kwargs)

        return on_batch

    for name in ("train_on_batch", "test_on_batch"):
        method = getattr(keras.Model, name)
        if "reset_metrics" not in inspect.unwrap(method).__code__.co_names:
            setattr(keras.Model, name, resetting(method))


if __name__ == "__main__":
    run(lambda **done: None)
