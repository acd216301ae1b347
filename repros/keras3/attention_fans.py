# /// script
# dependencies = ["tensorflow"]
#
# [tool.tfrepro]
# title = "MultiHeadAttention and EinsumDense start from weights of another scale"
# source = "https://github.com/keras-team/keras/pull/22789"
#
# [tool.tfrepro.change]
# remedy = """\
#   As kernel_initializer, pass a subclass of tf.keras.initializers.Initializer whose __call__(self, \
#   shape, dtype=None) returns tf.keras.initializers.GlorotUniform()(shape, dtype)."""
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
"""Any model that trains MultiHeadAttention, or an EinsumDense with a kernel of 3 or more axes, from scratch.

The initializer now takes its fans from the equation. It used to treat the kernel as a convolution's.
"""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
import tensorflow as tf

KERAS_2 = [0.0685]


class ByShape(tf.keras.initializers.Initializer):  # type: ignore[misc]
    def __call__(self, shape: Any, dtype: Any = None) -> Any:
        return tf.keras.initializers.GlorotUniform()(shape, dtype)


def measure(remedy: bool) -> Any:
    layer = tf.keras.layers.MultiHeadAttention(
        4, 16, kernel_initializer=ByShape() if remedy else "glorot_uniform"
    )
    tokens = tf.ones((1, 2, 64))
    layer(tokens, tokens)
    query_kernel = layer.get_weights()[0]
    return np.abs(query_kernel).max()  # of 4,096 uniform draws, so all but their limit


def run(step: Callable[..., None], remedy: bool = False) -> None:
    values = np.ravel(measure(remedy))
    step()
    assert np.allclose(values, KERAS_2, rtol=1e-2), f"Keras 2 gave {KERAS_2}, and this gives {values}"


def undo(used: Callable[[], None]) -> None:
    """Leave the initializer without the equation's axes."""
    import functools

    import keras

    with_axes = getattr(keras.layers.EinsumDense, "_update_kernel_initializer", None)
    if with_axes is None:
        return

    @functools.wraps(with_axes)
    def without_axes(self: Any, input_axes: Any, output_axes: Any) -> Any:
        if list(input_axes) != [0] or list(output_axes) != [1]:
            used()
        return self.kernel_initializer

    keras.layers.EinsumDense._update_kernel_initializer = without_axes


if __name__ == "__main__":
    run(lambda **done: None)
