# /// script
# dependencies = ["tensorflow"]
#
# [tool.tfrepro]
# title = "A train_step that returns only {\"loss\": value} has a loss of 0 in its history"
#
# [tool.tfrepro.change]
# remedy = "Return it under another name, such as \"step_loss\"."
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
"""Any train_step or test_step that returns its loss without a metric. EarlyStopping then sees 0 too."""

from __future__ import annotations

import unittest
from typing import Any, Callable

import numpy as np
import tensorflow as tf

KERAS_2 = [3.0]


def measure(remedy: bool) -> Any:
    name = "step_loss" if remedy else "loss"

    class OwnStep(tf.keras.Model):  # type: ignore[misc]
        def train_step(self, data: Any) -> Any:
            return {name: tf.reduce_mean(self(data))}

    inputs = tf.keras.Input((1,))
    model = OwnStep(inputs, tf.keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")(inputs))
    model.compile("sgd")
    history = model.fit(np.full((2, 1), 3.0), verbose=0).history
    if name not in history:
        raise unittest.SkipTest("this Keras keeps only metrics in the history")
    return history[name]


def run(step: Callable[..., None], remedy: bool = False) -> None:
    values = np.ravel(measure(remedy))
    step()
    assert np.allclose(values, KERAS_2, rtol=1e-4), f"Keras 2 gave {KERAS_2}, and this gives {values}"


def undo(used: Callable[[], None]) -> None:
    """Keep the step's own logs, where the tracker that would replace them was never updated."""
    import functools

    import keras
    import numpy as np

    choose = getattr(keras.Model, "_get_metrics_result_or_logs", None)
    if choose is None:
        return

    @functools.wraps(choose)
    def keep_logs(self: Any, logs: Any) -> Any:
        chosen = choose(self, logs)
        trackers = [metric for metric in self.metrics if metric.name == "loss"]
        is_unused = len(trackers) == 1 and trackers[0] is self._loss_tracker and not trackers[0].count.numpy()
        if chosen is logs or "loss" not in chosen or not is_unused:
            return chosen
        used()
        return {**chosen, "loss": np.asarray(logs["loss"]).tolist()}

    keras.Model._get_metrics_result_or_logs = keep_logs


if __name__ == "__main__":
    run(lambda **done: None)
