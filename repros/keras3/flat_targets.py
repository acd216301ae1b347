# /// script
# dependencies = ["tensorflow"]
#
# [tool.tfrepro]
# title = "A metric or loss of your own gets targets of shape (n,) where it got (n, 1)"
#
# [tool.tfrepro.change]
# remedy = "Give the targets a second axis: y.reshape(-1, 1)."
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
"""Any model compiled with a metric function, or a subclass of Metric or Loss, and given flat targets.

Against predictions of shape (n, 1) they broadcast to (n, n), so each target meets every prediction.
"""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
import tensorflow as tf

KERAS_2 = [0.5]


def distance(y_true: Any, y_pred: Any) -> Any:
    return tf.abs(y_true - y_pred)


def measure(remedy: bool) -> Any:
    model = tf.keras.Sequential(
        [tf.keras.Input((1,)), tf.keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")]
    )
    model.compile("sgd", "mae", metrics=[distance])
    y = np.array([1.0, 6.0], "float32")
    if remedy:
        y = y.reshape(-1, 1)
    return model.evaluate(np.array([[1.0], [5.0]]), y, verbose=0)[1]


def run(step: Callable[..., None], remedy: bool = False) -> None:
    values = np.ravel(measure(remedy))
    step()
    assert np.allclose(values, KERAS_2, rtol=1e-4), f"Keras 2 gave {KERAS_2}, and this gives {values}"


def undo(used: Callable[[], None]) -> None:
    """Give flat targets a second axis, for a model whose compiled losses or metrics are not all Keras's."""
    import functools

    import keras
    import tensorflow as tf
    from keras.src.trainers.compile_utils import CompileLoss, CompileMetrics

    def own(*given: Any) -> list[Any]:
        each = [one for one in tf.nest.flatten(given) if callable(one)]
        return [one for one in each if not str(getattr(one, "__module__", "")).startswith("keras.")]

    def as_columns(y_true: Any, y_pred: Any, width_1_too: bool) -> Any:
        targets = tf.nest.flatten(y_true)
        predictions = tf.nest.flatten(y_pred)
        if len(targets) != len(predictions):
            return y_true
        for index, (target, prediction) in enumerate(zip(targets, predictions)):
            is_flat = tf.is_tensor(target) and target.shape.rank == 1 and len(prediction.shape) == 2
            if is_flat and (width_1_too or prediction.shape[1] != 1):
                used()
                targets[index] = tf.expand_dims(target, -1)
        return tf.nest.pack_sequence_as(y_true, targets)

    call = CompileLoss.call
    update = CompileMetrics.update_state

    @functools.wraps(call)
    def call_with_columns(self: Any, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        losses = own(self._user_loss)
        if losses:
            # Keras itself adds the axis for a plain function, if the predictions are a column.
            has_class = any(isinstance(loss, keras.losses.Loss) for loss in losses)
            y_true = as_columns(y_true, y_pred, width_1_too=has_class)
        return call(self, y_true, y_pred, sample_weight)

    @functools.wraps(update)
    def update_with_columns(self: Any, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        if own(self._user_metrics, self._user_weighted_metrics):
            y_true = as_columns(y_true, y_pred, width_1_too=True)
        return update(self, y_true, y_pred, sample_weight)

    CompileLoss.call = call_with_columns
    CompileMetrics.update_state = update_with_columns


if __name__ == "__main__":
    run(lambda **done: None)
