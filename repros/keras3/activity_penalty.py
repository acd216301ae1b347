# /// script
# dependencies = ["tensorflow"]
#
# [tool.tfrepro]
# title = "An activity_regularizer's penalty is not divided by the batch size"
# source = "https://github.com/keras-team/keras/issues/22018"
#
# [tool.tfrepro.change]
# remedy = """\
#   In its place, follow the layer with one of your own, whose call does self.add_loss(regularizer(x) / \
#   tf.cast(tf.shape(x)[0], x.dtype))."""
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
"""Any layer with an activity_regularizer, and ActivityRegularization."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
import tensorflow as tf

KERAS_2 = [0.5]


class Penalty(tf.keras.layers.Layer):  # type: ignore[misc]
    def call(self, x: Any) -> Any:
        self.add_loss(tf.keras.regularizers.L2(0.5)(x) / tf.cast(tf.shape(x)[0], x.dtype))
        return x


def measure(remedy: bool) -> Any:
    layer = Penalty() if remedy else tf.keras.layers.ActivityRegularization(l2=0.5)
    layer(tf.ones((4, 1)))
    return layer.losses


def run(step: Callable[..., None], remedy: bool = False) -> None:
    values = np.ravel(measure(remedy))
    step()
    assert np.allclose(values, KERAS_2, rtol=1e-4), f"Keras 2 gave {KERAS_2}, and this gives {values}"


def undo(used: Callable[[], None]) -> None:
    """Divide the loss that Layer.__call__ itself adds, in the releases where it does not."""
    import functools
    import inspect
    import sys

    import keras
    import tensorflow as tf

    add_loss = keras.layers.Layer.add_loss

    @functools.wraps(add_loss)
    def add_mean_loss(self: Any, loss: Any) -> Any:
        caller = sys._getframe(1)
        code = caller.f_code
        is_activity = code.co_filename == inspect.getfile(keras.layers.Layer) and code.co_name == "__call__"
        if is_activity and "batch_size" not in code.co_varnames and caller.f_locals["output"].shape.rank:
            used()
            loss = loss / tf.cast(tf.shape(caller.f_locals["output"])[0], loss.dtype)
        return add_loss(self, loss)

    keras.layers.Layer.add_loss = add_mean_loss


if __name__ == "__main__":
    run(lambda **done: None)
