# /// script
# dependencies = ["tensorflow"]
#
# [tool.tfrepro]
# title = "RandomFlip flips an image both ways or not at all, and never only one way"
#
# [tool.tfrepro.change]
# remedy = "Use two layers: RandomFlip(\"horizontal\") and RandomFlip(\"vertical\")."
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
"""Any RandomFlip in its default mode, "horizontal_and_vertical"."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
import tensorflow as tf

KERAS_2 = [4]


def measure(remedy: bool) -> Any:
    """Return how many different images come of one."""
    images = tf.tile(tf.reshape(tf.range(4.0), (1, 2, 2, 1)), (200, 1, 1, 1))
    for mode in ("horizontal", "vertical") if remedy else ("horizontal_and_vertical",):
        images = tf.keras.layers.RandomFlip(mode)(images, training=True)
    return len(np.unique(images, axis=0))


def run(step: Callable[..., None], remedy: bool = False) -> None:
    values = np.ravel(measure(remedy))
    step()
    assert np.allclose(values, KERAS_2, rtol=1e-4), f"Keras 2 gave {KERAS_2}, and this gives {values}"


def undo(used: Callable[[], None]) -> None:
    """Flip each way in turn, in the releases that draw once for both."""
    import functools

    import keras

    if not hasattr(keras.layers.RandomFlip, "_flip_inputs"):
        return
    call = keras.layers.RandomFlip.call

    @functools.wraps(call)
    def call_twice(self: Any, data: Any, training: Any = True) -> Any:
        if self.mode != "horizontal_and_vertical" or not training:
            return call(self, data, training)
        used()
        try:
            for mode in ("horizontal", "vertical"):
                self.mode = mode
                data = call(self, data, training)
        finally:
            self.mode = "horizontal_and_vertical"
        return data

    keras.layers.RandomFlip.call = call_twice


if __name__ == "__main__":
    run(lambda **done: None)
