# /// script
# dependencies = ["tensorflow"]
#
# [tool.tfrepro]
# title = "Binary cross-entropy of a probability at 0 or 1 is about 16.1, and was 15.4"
#
# [tool.tfrepro.change]
# remedy = """\
#   Write the loss out: clip p to [1e-7, 1 - 1e-7], and take the mean of -y * log(p + 1e-7) - (1 - y) * \
#   log(1 - p + 1e-7)."""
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
"""Any binary cross-entropy of probabilities that do not come straight from a sigmoid, once they near 0 or 1.

Keras 2 clipped them and then also added epsilon inside the logarithm. Keras 3 only clips.
"""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
import tensorflow as tf

KERAS_2 = [15.4249]


def as_before(y: Any, p: Any) -> Any:
    p = tf.clip_by_value(p, 1e-7, 1 - 1e-7)
    return -tf.reduce_mean(y * tf.math.log(p + 1e-7) + (1 - y) * tf.math.log(1 - p + 1e-7), -1)


def measure(remedy: bool) -> Any:
    loss = as_before if remedy else tf.keras.losses.binary_crossentropy
    return loss(tf.ones((1, 1)), tf.zeros((1, 1)))


def run(step: Callable[..., None], remedy: bool = False) -> None:
    values = np.ravel(measure(remedy))
    step()
    assert np.allclose(values, KERAS_2, rtol=1e-4), f"Keras 2 gave {KERAS_2}, and this gives {values}"


def undo(used: Callable[[], None]) -> None:
    """Add epsilon inside the logarithms, wherever Keras finds no logits to use."""
    import functools
    import sys

    import keras
    import tensorflow as tf
    from keras.src import backend

    holder = getattr(backend, "ops", backend).nn
    crossentropy = holder.binary_crossentropy
    find_logits = sys.modules[crossentropy.__module__]._get_logits

    @functools.wraps(crossentropy)
    def with_epsilon(target: Any, output: Any, from_logits: bool = False) -> Any:
        loss = crossentropy(target, output, from_logits)
        if from_logits or find_logits(tf.convert_to_tensor(output), False, "Sigmoid", "")[1]:
            return loss
        used()
        epsilon = keras.config.epsilon()
        y = tf.cast(target, loss.dtype)
        p = tf.clip_by_value(tf.cast(output, loss.dtype), epsilon, 1 - epsilon)
        return -(y * tf.math.log(p + epsilon) + (1 - y) * tf.math.log(1 - p + epsilon))

    holder.binary_crossentropy = with_epsilon


if __name__ == "__main__":
    run(lambda **done: None)
