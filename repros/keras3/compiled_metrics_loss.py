# /// script
# dependencies = ["tensorflow"]
#
# [tool.tfrepro]
# title = "A train_step that calls compiled_metrics.update_state reports the mean prediction as its loss"
#
# [tool.tfrepro.change]
# remedy = """\
#   Use loss = self.compute_loss(x, y, y_pred), and call update_state(loss, \
#   sample_weight=tf.shape(y)[0]) on the one of self.metrics that is named "loss". In place of \
#   compiled_metrics, return self.compute_metrics(x, y, y_pred, None)."""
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
"""Any train_step or test_step written with compiled_loss and compiled_metrics, as Keras 2 taught."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
import tensorflow as tf

KERAS_2 = [9.0]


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
    model = (Remedied if remedy else AsWritten)(
        inputs, tf.keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")(inputs)
    )
    model.compile("sgd", "mse")
    return model.fit(np.ones((2, 1)), np.full((2, 1), 4.0), verbose=0).history["loss"]


def run(step: Callable[..., None], remedy: bool = False) -> None:
    values = np.ravel(measure(remedy))
    step()
    assert np.allclose(values, KERAS_2, rtol=1e-4), f"Keras 2 gave {KERAS_2}, and this gives {values}"


def undo(used: Callable[[], None]) -> None:
    """Have compiled_loss track the loss, and compiled_metrics update only the compiled metrics."""
    import functools

    import keras
    import tensorflow as tf

    @functools.wraps(keras.Model.compiled_loss)
    def compiled_loss(
        self: Any, y: Any, y_pred: Any, sample_weight: Any = None, regularization_losses: Any = None
    ) -> Any:
        used()
        losses = [tf.reduce_sum(tf.cast(loss, keras.config.floatx())) for loss in regularization_losses or ()]
        if self._compile_loss is not None:
            losses.append(self._compile_loss(y, y_pred, sample_weight))
        total = sum(losses)
        self._loss_tracker.update_state(total, sample_weight=tf.shape(tf.nest.flatten(y_pred)[0])[0])
        return total

    @functools.wraps(keras.Model._compiled_metrics_update_state)
    def update_state(self: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> None:
        used()
        if self._compile_metrics is not None:
            self._compile_metrics.update_state(y, y_pred, sample_weight)

    keras.Model.compiled_loss = compiled_loss
    keras.Model._compiled_metrics_update_state = update_state


if __name__ == "__main__":
    run(lambda **done: None)
