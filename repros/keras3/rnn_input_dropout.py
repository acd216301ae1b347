# /// script
# dependencies = ["tensorflow"]
#
# [tool.tfrepro]
# title = "The dropout of an LSTM or GRU drops the same inputs at every time step, not new ones at each"
# source = "https://github.com/keras-team/keras/issues/19993"
#
# [tool.tfrepro.change]
# remedy = "Leave out dropout=, and put a Dropout layer of that rate before the LSTM or GRU."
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
"""Any LSTM or GRU with dropout, no recurrent_dropout, and otherwise the arguments that cuDNN supports."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
import tensorflow as tf

KERAS_2 = [1.0]


def measure(remedy: bool) -> Any:
    """Return the share of the input's features that are dropped at some steps and kept at others."""
    lstm = tf.keras.layers.LSTM(2, dropout=0.0 if remedy else 0.5, return_sequences=True)
    x = tf.ones((1, 40, 4))
    with tf.GradientTape() as tape:
        tape.watch(x)
        kept = tf.keras.layers.Dropout(0.5)(x, training=True) if remedy else x
        y = lstm(kept, training=True)
    dropped = tape.gradient(y, x).numpy()[0] == 0
    return np.mean(dropped.any(axis=0) & ~dropped.all(axis=0))


def run(step: Callable[..., None], remedy: bool = False) -> None:
    values = np.ravel(measure(remedy))
    step()
    assert np.allclose(values, KERAS_2, rtol=1e-4), f"Keras 2 gave {KERAS_2}, and this gives {values}"


def undo(used: Callable[[], None]) -> None:
    """Drop from the whole sequence before the layer, wherever Keras 2 did."""
    import functools

    import keras
    import tensorflow as tf

    def fits_cudnn(cell: Any) -> bool:
        has_tanh = cell.activation in (keras.activations.tanh, tf.tanh)
        has_sigmoid = cell.recurrent_activation in (keras.activations.sigmoid, tf.sigmoid)
        has_biases = cell.use_bias and getattr(cell, "reset_after", True)
        return bool(has_tanh and has_sigmoid and has_biases and not cell.recurrent_dropout)

    def dropping_first(call: Any) -> Any:
        @functools.wraps(call)
        def dropping_call(self: Any, sequences: Any, *args: Any, **kwargs: Any) -> Any:
            rate = self.cell.dropout
            if not (kwargs.get("training") and rate and fits_cudnn(self.cell)) or self.unroll:
                return call(self, sequences, *args, **kwargs)
            used()
            sequences = keras.random.dropout(sequences, rate, seed=self.cell.seed_generator)
            self.cell.dropout = 0.0
            try:
                return call(self, sequences, *args, **kwargs)
            finally:
                self.cell.dropout = rate

        return dropping_call

    for kind in (keras.layers.LSTM, keras.layers.GRU):
        kind.call = dropping_first(kind.call)


if __name__ == "__main__":
    run(lambda **done: None)
