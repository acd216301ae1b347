# /// script
# dependencies = ["tensorflow"]
#
# [tool.tfrepro]
# title = "Normalization ignores the statistics that set_weights gives it"
#
# [tool.tfrepro.change]
# remedy = "After set_weights, call finalize_state() on each Normalization layer."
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
"""Any script that copies weights into a model with a Normalization, as after clone_model."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
import tensorflow as tf

KERAS_2 = [2.0]


def build() -> Any:
    return tf.keras.Sequential([tf.keras.Input((1,)), tf.keras.layers.Normalization()])


def measure(remedy: bool) -> Any:
    trained, served = build(), build()
    trained.layers[0].adapt(np.array([[10.0], [30.0]]))
    served.set_weights(trained.get_weights())
    if remedy:
        served.layers[0].finalize_state()
    return served(tf.constant([[40.0]]))


def run(step: Callable[..., None], remedy: bool = False) -> None:
    values = np.ravel(measure(remedy))
    step()
    assert np.allclose(values, KERAS_2, rtol=1e-4), f"Keras 2 gave {KERAS_2}, and this gives {values}"


def undo(used: Callable[[], None]) -> None:
    """Have each Normalization read its weights again once they are set."""
    import functools

    import keras
    import numpy as np

    set_weights = keras.layers.Layer.set_weights

    @functools.wraps(set_weights)
    def set_and_refresh(self: Any, weights: Any) -> None:
        set_weights(self, weights)
        for layer in self._flatten_layers():
            if isinstance(layer, keras.layers.Normalization) and layer.built and layer.weights:
                before = [layer.mean, layer.variance]
                layer.finalize_state()
                if not np.array_equal(before, [layer.mean, layer.variance]):
                    used()

    keras.layers.Layer.set_weights = set_and_refresh


if __name__ == "__main__":
    run(lambda **done: None)
