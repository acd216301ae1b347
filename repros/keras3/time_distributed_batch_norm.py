# /// script
# dependencies = ["tensorflow"]
#
# [tool.tfrepro]
# title = "In TimeDistributed, BatchNormalization normalizes each time step by itself"
#
# [tool.tfrepro.change]
# remedy = """\
#   In place of TimeDistributed, reshape the batch and time axes into one, call the inner layer, and \
#   reshape back."""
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
"""Any model that trains TimeDistributed around BatchNormalization, or around a model that has one."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
import tensorflow as tf

KERAS_2 = [-1.0, 1.0, -1.0, 1.0]


def measure(remedy: bool) -> Any:
    x = tf.constant([[[0.0], [100.0]], [[0.0], [100.0]]])
    inner = tf.keras.layers.BatchNormalization()
    if remedy:
        return tf.reshape(inner(tf.reshape(x, (-1, 1)), training=True), (2, 2, 1))
    return tf.keras.layers.TimeDistributed(inner)(x, training=True)


def run(step: Callable[..., None], remedy: bool = False) -> None:
    values = np.ravel(measure(remedy))
    step()
    assert np.allclose(values, KERAS_2, rtol=1e-4), f"Keras 2 gave {KERAS_2}, and this gives {values}"


def undo(used: Callable[[], None]) -> None:
    """Fold the time steps into the batch, and call the inner layer once.

    That would also change an inner activity_regularizer's penalty, so a layer with one is left as it is.
    """
    import functools

    import keras
    from keras import ops

    call = keras.layers.TimeDistributed.call

    def fold(x: Any) -> Any:
        return ops.reshape(x, (-1, *ops.shape(x)[2:]))

    @functools.wraps(call)
    def call_once(self: Any, inputs: Any, training: Any = None, mask: Any = None) -> Any:
        inner = list(self.layer._flatten_layers())
        normalizes = any(
            isinstance(each, keras.layers.BatchNormalization) and each.trainable for each in inner
        )
        has_penalty = any(each.activity_regularizer for each in inner)
        if not (training and normalizes) or has_penalty:
            return call(self, inputs, training=training, mask=mask)
        used()
        masks = {"mask": fold(mask)} if mask is not None and self.layer._call_has_mask_arg else {}
        outputs = self.layer(fold(inputs), training=training, **masks)
        return ops.reshape(outputs, (-1, ops.shape(inputs)[1], *ops.shape(outputs)[1:]))

    keras.layers.TimeDistributed.call = call_once


if __name__ == "__main__":
    run(lambda **done: None)
