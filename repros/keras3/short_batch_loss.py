# /// script
# dependencies = ["tensorflow"]
#
# [tool.tfrepro]
# title = "The reported loss counts a last short batch as much as a full one"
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
"""Any fit or evaluate whose batch size does not divide the number of examples. The weights are the same."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
import tensorflow as tf

KERAS_2 = [3.0]


def measure(remedy: bool) -> Any:
    model = tf.keras.Sequential(
        [tf.keras.Input((1,)), tf.keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")]
    )
    model.compile("sgd", "mae")
    x = np.array([[1.0], [1.0], [7.0]])
    return model.evaluate(x, np.zeros((3, 1)), batch_size=3 if remedy else 2, verbose=0)


def run(step: Callable[..., None], remedy: bool = False) -> None:
    values = np.ravel(measure(remedy))
    step()
    assert np.allclose(values, KERAS_2, rtol=1e-4), f"Keras 2 gave {KERAS_2}, and this gives {values}"


def undo(used: Callable[[], None]) -> None:
    """Weigh each batch's loss by its size, in the releases that do not."""
    import functools
    import inspect

    import keras
    import tensorflow as tf
    from keras.src.backend.tensorflow.trainer import TFEpochIterator

    if "_loss_tracker.update_state(loss)" not in inspect.getsource(keras.Model.test_step):
        return

    def weighing(method: Any) -> Any:
        @functools.wraps(method)
        def step(self: Any, data: Any) -> Any:
            tracker = self._loss_tracker
            size = tf.shape(tf.nest.flatten(data)[0])[0]
            weighed = functools.partial(type(tracker).update_state, tracker, sample_weight=size)
            vars(tracker)["update_state"] = weighed
            try:
                return method(self, data)
            finally:
                vars(tracker).pop("update_state", None)

        return step

    enumerate_epoch = TFEpochIterator.enumerate_epoch

    @functools.wraps(enumerate_epoch)
    def noted_epoch(self: Any) -> Any:
        try:
            has_short_batch = self.data_adapter.has_partial_batch
        except NotImplementedError:
            has_short_batch = None
        if has_short_batch is not False:  # None where it is not known
            used()
        return enumerate_epoch(self)

    TFEpochIterator.enumerate_epoch = noted_epoch
    keras.Model.train_step = weighing(keras.Model.train_step)
    keras.Model.test_step = weighing(keras.Model.test_step)


if __name__ == "__main__":
    run(lambda **done: None)
