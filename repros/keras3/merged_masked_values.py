# /// script
# dependencies = ["tensorflow"]
#
# [tool.tfrepro]
# title = "Multiply, Maximum and Minimum leave masked values out of their result"
#
# [tool.tfrepro.change]
# remedy = """\
#   Merge in a Lambda, as in Lambda(lambda x: x[0] * x[1]). Compute the mask yourself, and pass it as \
#   mask= to the layer after the merge."""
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
"""Any model that gives one of these layers a masked input, and then uses the masked steps."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
import tensorflow as tf

KERAS_2 = [1.0, 1.0]


def measure(remedy: bool) -> Any:
    embedding = tf.keras.layers.Embedding(2, 1, embeddings_initializer="ones", mask_zero=True)
    embedded = embedding(tf.constant([[1, 0]]))
    merge = tf.keras.layers.Lambda(lambda x: x[0] * x[1]) if remedy else tf.keras.layers.Multiply()
    return merge([embedded, embedded])


def run(step: Callable[..., None], remedy: bool = False) -> None:
    values = np.ravel(measure(remedy))
    step()
    assert np.allclose(values, KERAS_2, rtol=1e-4), f"Keras 2 gave {KERAS_2}, and this gives {values}"


def undo(used: Callable[[], None]) -> None:
    """Merge the values as if they had no masks, and keep the mask that Keras gives the result."""
    import functools

    import keras
    import tensorflow as tf
    from keras.src.layers.merging.base_merge import Merge

    if not hasattr(Merge, "_apply_merge_op_and_or_mask"):
        return

    def mask_of(x: Any) -> Any:
        return getattr(x, "_keras_mask", None)

    def ignoring_masks(merge: Any) -> Any:
        @functools.wraps(merge)
        def merged(self: Any, inputs: Any) -> Any:
            masked = merge(self, inputs)
            if all(mask_of(x) is None for x in inputs):
                return masked
            used()
            values = merge(self, [tf.identity(x) for x in inputs])
            values._keras_mask = mask_of(masked)
            return values

        return merged

    for kind in (keras.layers.Multiply, keras.layers.Maximum, keras.layers.Minimum):
        kind._merge_function = ignoring_masks(kind._merge_function)


if __name__ == "__main__":
    run(lambda **done: None)
