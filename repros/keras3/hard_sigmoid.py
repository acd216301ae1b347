# /// script
# dependencies = ["tensorflow"]
#
# [tool.tfrepro]
# title = "hard_sigmoid has a slope of 1/6, and had 0.2"
#
# [tool.tfrepro.change]
# remedy = "In its place, use lambda x: tf.clip_by_value(0.2 * x + 0.5, 0.0, 1.0)."
#
# [tool.tfrepro.symptom]
# summary = "The same input gives other values than in Keras 2"
# outcomes = ["error"]
# match = "Keras 2 gave"
#
# [tool.tfrepro.variants.as_written]
#
# [tool.tfrepro.variants.remedy]
# control = true
# params = { remedy = true }
# ///
"""A layer with the activation hard_sigmoid computes something else in Keras 3."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
import tensorflow as tf

KERAS_2 = [0.1, 0.3, 0.7, 1.0]


def run(step: Callable[..., None], remedy: bool = False) -> None:
    layer = tf.keras.layers.Activation("hard_sigmoid")
    if remedy:
        layer = tf.keras.layers.Activation(lambda x: tf.clip_by_value(0.2 * x + 0.5, 0.0, 1.0))
    values = np.asarray(layer(tf.constant([[-2.0, -1.0, 1.0, 2.5]])))[0]
    step()
    assert np.allclose(values, KERAS_2, rtol=1e-4), f"Keras 2 gave {KERAS_2}, and this gives {values}"


def undo(used: Callable[[], None]) -> None:
    """Make Keras 3 compute as Keras 2 did, and call `used` whenever that comes into play."""
    import tensorflow as tf
    from keras.src import backend

    def hard_sigmoid(x: Any) -> Any:
        used()
        return tf.clip_by_value(0.2 * tf.convert_to_tensor(x) + 0.5, 0.0, 1.0)

    backend.nn.hard_sigmoid = hard_sigmoid


if __name__ == "__main__":
    run(lambda **done: None)
