# /// script
# dependencies = ["tensorflow"]
#
# [tool.tfrepro]
# title = "Recurrent layers and TimeDistributed do not pass their mask on, so padding counts after them"
#
# [tool.tfrepro.change]
# remedy = """\
#   Set supports_masking = True on each LSTM, GRU, SimpleRNN, Bidirectional and TimeDistributed before \
#   calling it."""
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
"""Any masked model with stacked recurrent layers, or with a loss or a pooling over their sequences."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
import tensorflow as tf

KERAS_2 = [1.0]


def measure(remedy: bool) -> Any:
    summing = tf.keras.layers.SimpleRNN(
        1, None, kernel_initializer="ones", recurrent_initializer="ones", return_sequences=True
    )
    if remedy:
        summing.supports_masking = True
    sums = summing(tf.keras.layers.Masking()(tf.constant([[[0.0], [1.0]]])))
    return tf.keras.layers.GlobalAveragePooling1D()(sums)


def run(step: Callable[..., None], remedy: bool = False) -> None:
    values = np.ravel(measure(remedy))
    step()
    assert np.allclose(values, KERAS_2, rtol=1e-4), f"Keras 2 gave {KERAS_2}, and this gives {values}"


def undo(used: Callable[[], None]) -> None:
    """Have these layers say that they support masking, whatever they set."""
    import functools

    import keras

    def noting(compute_mask: Any) -> Any:
        @functools.wraps(compute_mask)
        def noted(self: Any, *args: Any, **kwargs: Any) -> Any:
            masks = compute_mask(self, *args, **kwargs)
            first = masks[0] if isinstance(masks, (list, tuple)) else masks
            if first is not None and getattr(self, "_drops_mask", False):
                used()
            return masks

        return noted

    def note_setting(self: Any, supports: bool) -> None:
        self._drops_mask = not supports

    for kind in (keras.layers.RNN, keras.layers.Bidirectional, keras.layers.TimeDistributed):
        kind.supports_masking = property(lambda self: True, note_setting)
        kind.compute_mask = noting(kind.compute_mask)


if __name__ == "__main__":
    run(lambda **done: None)
