# /// script
# dependencies = ["tensorflow"]
#
# [tool.tfrepro]
# title = "A dict of inputs reaches a model with a list of inputs in alphabetical order, not by name"
# source = "https://github.com/keras-team/keras/issues/20136"
#
# [tool.tfrepro.change]
# remedy = "Build the model on a dict of its inputs, with the same keys."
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
"""Any functional model that is built on a list of named inputs and given a dict."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
import tensorflow as tf

KERAS_2 = [7.0]


def measure(remedy: bool) -> Any:
    revenue = tf.keras.Input((1,), name="revenue")
    cost = tf.keras.Input((1,), name="cost")
    inputs = {"revenue": revenue, "cost": cost} if remedy else [revenue, cost]
    model = tf.keras.Model(inputs, tf.keras.layers.Subtract()([revenue, cost]))
    return model({"revenue": tf.constant([[10.0]]), "cost": tf.constant([[3.0]])})


def run(step: Callable[..., None], remedy: bool = False) -> None:
    values = np.ravel(measure(remedy))
    step()
    assert np.allclose(values, KERAS_2, rtol=1e-4), f"Keras 2 gave {KERAS_2}, and this gives {values}"


def undo(used: Callable[[], None]) -> None:
    """Pick the inputs by name, in the releases that only flatten them."""
    import functools

    from keras.src.models.functional import Functional

    flatten = getattr(Functional, "_flatten_to_reference_inputs", None)
    if flatten is None or "isinstance" in flatten.__code__.co_names:
        return

    @functools.wraps(flatten)
    def by_name(self: Any, inputs: Any) -> Any:
        if isinstance(inputs, dict) and isinstance(self._inputs_struct, (list, tuple)):
            names = [each.name for each in self._inputs]
            if set(names) <= set(inputs) and names != sorted(inputs):
                used()
                return [inputs[name] for name in names]
        return flatten(self, inputs)

    Functional._flatten_to_reference_inputs = by_name


if __name__ == "__main__":
    run(lambda **done: None)
