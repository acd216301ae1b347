# /// script
# dependencies = ["tensorflow"]
#
# [tool.tfrepro]
# title = "Add, Concatenate and other merges no longer mask a step that only one of their inputs masks"
# source = "https://github.com/keras-team/keras/pull/19685"
#
# [tool.tfrepro.change]
# remedy = """\
#   Compute the mask yourself, as with embedding.compute_mask(tokens), and pass it as mask= to the layer \
#   after the merge."""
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
"""Any model that merges a masked input with another, as when it adds positions to padded tokens."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
import tensorflow as tf

KERAS_2 = [3.0]


def measure(remedy: bool) -> Any:
    x = tf.constant([[[2.0], [0.0]]])
    masking = tf.keras.layers.Masking()
    merged = tf.keras.layers.Add()([masking(x), tf.ones_like(x)])
    if remedy:
        return tf.keras.layers.GlobalAveragePooling1D()(merged, mask=masking.compute_mask(x))
    return tf.keras.layers.GlobalAveragePooling1D()(merged)


def run(step: Callable[..., None], remedy: bool = False) -> None:
    values = np.ravel(measure(remedy))
    step()
    assert np.allclose(values, KERAS_2, rtol=1e-4), f"Keras 2 gave {KERAS_2}, and this gives {values}"


def undo(used: Callable[[], None]) -> None:  # noqa: C901 - its helpers must be inside it
    """Keep only the steps that every mask keeps."""
    import functools

    import keras
    import tensorflow as tf
    from keras import ops
    from keras.src.layers.merging.base_merge import Merge

    def mask_of(x: Any) -> Any:
        return getattr(x, "_keras_mask", None)

    def common(layer: Any, inputs: Any, masks: Any) -> Any:
        if not isinstance(layer, keras.layers.Concatenate):
            return functools.reduce(ops.logical_and, [mask for mask in masks if mask is not None])
        kept = [ops.ones_like(x, dtype="bool") for x in inputs]
        for index, mask in enumerate(masks):
            if mask is not None:
                is_by_step = len(mask.shape) < len(inputs[index].shape)
                kept[index] = ops.logical_and(kept[index], ops.expand_dims(mask, -1) if is_by_step else mask)
        return ops.all(ops.concatenate(kept, layer.axis), -1)

    def masking_any(compute_mask: Any) -> Any:
        @functools.wraps(compute_mask)
        def masked(self: Any, inputs: Any, mask: Any = None) -> Any:
            masks = mask or [mask_of(x) for x in inputs]  # early releases do not pass them
            is_same = all(each is masks[0] for each in masks)
            if is_same and (mask or masks[0] is None):
                return compute_mask(self, inputs, mask)
            used()
            return common(self, inputs, masks)

        return masked

    def without_own_mask(merge: Any) -> Any:
        """Keras does not call compute_mask for a result that has a mask already."""

        @functools.wraps(merge)
        def merged(self: Any, inputs: Any) -> Any:
            result = merge(self, inputs)
            is_same = all(mask_of(x) is mask_of(inputs[0]) for x in inputs)
            return result if is_same else tf.identity(result)

        return merged

    for kind in (Merge, keras.layers.Concatenate):
        kind.compute_mask = masking_any(kind.compute_mask)
    if hasattr(Merge, "_apply_merge_op_and_or_mask"):
        for kind in (keras.layers.Multiply, keras.layers.Maximum, keras.layers.Minimum):
            kind._merge_function = without_own_mask(kind._merge_function)


if __name__ == "__main__":
    run(lambda **done: None)
