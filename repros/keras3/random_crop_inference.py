# /// script
# dependencies = ["tensorflow"]
#
# [tool.tfrepro]
# title = "In inference, RandomCrop passes images on at their own size, and no longer resizes them"
#
# [tool.tfrepro.change]
# remedy = "For inference, use Resizing(height, width, crop_to_aspect_ratio=True) in its place or after it."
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
"""Any model with a RandomCrop whose later layers take images of any size."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
import tensorflow as tf

KERAS_2 = [2, 2]


def measure(remedy: bool) -> Any:
    layer = tf.keras.layers.RandomCrop(2, 2)
    if remedy:
        layer = tf.keras.layers.Resizing(2, 2, crop_to_aspect_ratio=True)
    return layer(tf.ones((1, 4, 4, 1)), training=False).shape.as_list()[1:3]


def run(step: Callable[..., None], remedy: bool = False) -> None:
    values = np.ravel(measure(remedy))
    step()
    assert np.allclose(values, KERAS_2, rtol=1e-4), f"Keras 2 gave {KERAS_2}, and this gives {values}"


def undo(used: Callable[[], None]) -> None:
    """Resize what the layer has left at its own size."""
    import functools

    import keras

    transform = getattr(keras.layers.RandomCrop, "transform_images", None)
    if transform is None:
        return

    @functools.wraps(transform)
    def resizing(self: Any, images: Any, transformation: Any, training: Any = True) -> Any:
        images = transform(self, images, transformation, training)
        size = (self.height, self.width)
        if training or (images.shape[self.height_axis], images.shape[self.width_axis]) == size:
            return images
        used()
        return keras.ops.image.resize(images, size, crop_to_aspect_ratio=True, data_format=self.data_format)

    keras.layers.RandomCrop.transform_images = resizing


if __name__ == "__main__":
    run(lambda **done: None)
