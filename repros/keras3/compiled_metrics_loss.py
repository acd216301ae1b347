# /// script
# dependencies = ["tensorflow"]
#
# [tool.tfrepro]
# title = "With compiled_loss or compiled_metrics, a train_step misreports its loss and its own metrics"
#
# [tool.tfrepro.change]
# remedy = """\
#   Use loss = self.compute_loss(x, y, y_pred). That includes self.losses, so do not add them again, and \
#   remove any regularizer that the step left out. Call update_state(loss, sample_weight=tf.shape(y)[0]) \
#   on the one of self.metrics that is named "loss". In place of compiled_metrics, return \
#   self.compute_metrics(x, y, y_pred, None)."""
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
"""Any train_step or test_step written with compiled_loss and compiled_metrics, as Keras 2 taught.

compiled_loss no longer tracks the loss. compiled_metrics updates every metric, so the loss is reported as the
mean prediction. The weights are the same.
"""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
import tensorflow as tf

KERAS_2 = [9.5]


class AsWritten(tf.keras.Model):  # type: ignore[misc]
    def train_step(self, data: Any) -> Any:
        x, y = data
        y_pred = self(x, training=True)
        self.compiled_loss(y, y_pred, regularization_losses=self.losses)
        self.compiled_metrics.update_state(y, y_pred)
        return {metric.name: metric.result() for metric in self.metrics}


class Remedied(tf.keras.Model):  # type: ignore[misc]
    def train_step(self, data: Any) -> Any:
        x, y = data
        y_pred = self(x, training=True)
        loss = self.compute_loss(x, y, y_pred)
        for metric in self.metrics:
            if metric.name == "loss":
                metric.update_state(loss, sample_weight=tf.shape(y)[0])
        return self.compute_metrics(x, y, y_pred, None)


def measure(remedy: bool) -> Any:
    inputs = tf.keras.Input((1,))
    dense = tf.keras.layers.Dense(
        1, use_bias=False, kernel_initializer="ones", kernel_regularizer=tf.keras.regularizers.L2(0.5)
    )
    model = (Remedied if remedy else AsWritten)(inputs, dense(inputs))
    model.compile("sgd", "mse")
    return model.fit(np.ones((2, 1)), np.full((2, 1), 4.0), verbose=0).history["loss"]


def run(step: Callable[..., None], remedy: bool = False) -> None:
    values = np.ravel(measure(remedy))
    step()
    assert np.allclose(values, KERAS_2, rtol=1e-4), f"Keras 2 gave {KERAS_2}, and this gives {values}"


def undo(used: Callable[[], None]) -> None:
    """Track what compiled_loss returns, and have compiled_metrics update only the compiled metrics."""
    import functools
    import weakref

    import keras
    import tensorflow as tf

    compiled_loss = keras.Model.compiled_loss
    result = keras.metrics.Mean.result
    trackers: Any = weakref.WeakSet()  # those that compiled_loss has updated

    @functools.wraps(compiled_loss)
    def tracked_loss(self: Any, y: Any, y_pred: Any, *args: Any, **kwargs: Any) -> Any:
        loss = compiled_loss(self, y, y_pred, *args, **kwargs)
        self._loss_tracker.update_state(loss, sample_weight=tf.shape(tf.nest.flatten(y_pred)[0])[0])
        trackers.add(self._loss_tracker)
        return loss

    @functools.wraps(result)
    def noted_result(self: Any) -> Any:
        if self in trackers:
            used()
        return result(self)

    @functools.wraps(keras.Model._compiled_metrics_update_state)
    def update_state(self: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> None:
        used()
        if self._compile_metrics is not None:
            self._compile_metrics.update_state(y, y_pred, sample_weight)

    keras.Model.compiled_loss = tracked_loss
    keras.metrics.Mean.result = noted_result
    keras.Model._compiled_metrics_update_state = update_state


if __name__ == "__main__":
    run(lambda **done: None)
