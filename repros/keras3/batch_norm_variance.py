# /// script
# dependencies = ["tensorflow"]
#
# [tool.tfrepro]
# title = "BatchNormalization's moving variance of images no longer has Bessel's correction"
#
# [tool.tfrepro.change]
#
# [tool.tfrepro.symptom]
# summary = "The same code gives other values than in Keras 2"
# outcomes = ["error"]
# match = "Keras 2 gave"
#
# [tool.tfrepro.variants.as_written]
# ///
"""Any model that trains BatchNormalization on inputs of 4 or 5 axes, most of all on few and small images.

Keras 2 used the fused op there, which applies Bessel's correction. Only inference differs.
"""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
import tensorflow as tf

KERAS_2 = [1.33333]


def measure() -> Any:
    layer = tf.keras.layers.BatchNormalization(momentum=0.5)
    layer(tf.reshape(tf.range(4.0), (1, 2, 2, 1)), training=True)
    return layer.get_weights()[-1]


def run(step: Callable[..., None]) -> None:
    values = np.ravel(measure())
    step()
    assert np.allclose(values, KERAS_2, rtol=1e-4), f"Keras 2 gave {KERAS_2}, and this gives {values}"


def undo(used: Callable[[], None]) -> None:
    """Add Bessel's correction to the update, wherever Keras 2 chose the fused op."""
    import functools

    import keras
    import tensorflow as tf

    call = keras.layers.BatchNormalization.call

    def was_fused(layer: Any, rank: int) -> bool:
        if layer.synchronized or getattr(layer, "renorm", False) or layer.compute_dtype == "float64":
            return False
        return rank in (4, 5) and layer.axis % rank in (1, rank - 1)

    @functools.wraps(call)
    def corrected_call(self: Any, inputs: Any, training: Any = None, mask: Any = None) -> Any:
        updates = training and self.trainable and mask is None
        if not (updates and was_fused(self, len(inputs.shape))):
            return call(self, inputs, training=training, mask=mask)
        used()
        kept = tf.convert_to_tensor(self.moving_variance) * self.momentum
        outputs = call(self, inputs, training=training, mask=mask)
        updated = tf.convert_to_tensor(self.moving_variance)
        count = tf.cast(tf.size(inputs) // tf.size(updated), updated.dtype)
        self.moving_variance.assign(updated + tf.math.divide_no_nan(updated - kept, count - 1))
        return outputs

    keras.layers.BatchNormalization.call = corrected_call


if __name__ == "__main__":
    run(lambda **done: None)
