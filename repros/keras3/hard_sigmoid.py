# /// script
# dependencies = ["tensorflow"]
#
# [tool.tfrepro]
# title = "hard_sigmoid has a slope of 1/6, and had 0.2"
# source = "https://github.com/keras-team/keras/pull/19477"
#
# [tool.tfrepro.change]
# remedy = "In its place, use lambda x: tf.clip_by_value(0.2 * x + 0.5, 0.0, 1.0)."
# deliberate = true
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
"""Any layer with the activation hard_sigmoid, such as the gates of an LSTM or GRU from early Keras."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
import tensorflow as tf

KERAS_2 = [0.1, 0.3, 0.7, 1.0]


def measure(remedy: bool) -> Any:
    layer = tf.keras.layers.Activation("hard_sigmoid")
    if remedy:
        layer = tf.keras.layers.Activation(lambda x: tf.clip_by_value(0.2 * x + 0.5, 0.0, 1.0))
    return layer(tf.constant([[-2.0, -1.0, 1.0, 2.5]]))


def run(step: Callable[..., None], remedy: bool = False) -> None:
    values = np.ravel(measure(remedy))
    step()
    assert np.allclose(values, KERAS_2, rtol=1e-4), f"Keras 2 gave {KERAS_2}, and this gives {values}"


def undo(used: Callable[[], None]) -> None:
    """Replace the op that the activation calls. keras.ops and hard_silu, which are new, keep theirs."""
    from keras.src import ops

    def hard_sigmoid(x: Any) -> Any:
        used()
        return ops.clip(ops.add(ops.multiply(x, 0.2), 0.5), 0.0, 1.0)

    ops.hard_sigmoid = hard_sigmoid


if __name__ == "__main__":
    run(lambda **done: None)
