# /// script
# dependencies = ["tensorflow"]
#
# [tool.tfrepro]
# title = "A dict of losses or targets meets a list of outputs in alphabetical order, not by name"
# source = "https://github.com/keras-team/keras/issues/20596"
#
# [tool.tfrepro.change]
# remedy = "Give the losses, their weights and the targets as lists, in the order of the outputs."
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
"""Any model with a list of named outputs that is compiled with losses by name, or given targets by name."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
import tensorflow as tf

KERAS_2 = [7.0]


def measure(remedy: bool) -> Any:
    inputs = tf.keras.Input((1,))
    price = tf.keras.layers.Rescaling(2.0, name="price")(inputs)
    age = tf.keras.layers.Rescaling(3.0, name="age")(inputs)
    model = tf.keras.Model(inputs, [price, age])
    model.compile("sgd", ["mse", "mae"] if remedy else {"price": "mse", "age": "mae"})
    x = np.ones((2, 1))
    return model.evaluate(x, [0 * x, 0 * x], batch_size=2, verbose=0, return_dict=True)["loss"]


def run(step: Callable[..., None], remedy: bool = False) -> None:
    values = np.ravel(measure(remedy))
    step()
    assert np.allclose(values, KERAS_2, rtol=1e-4), f"Keras 2 gave {KERAS_2}, and this gives {values}"


def undo(used: Callable[[], None]) -> None:
    """Name the outputs, and all that is listed beside them, in the releases that only flatten them."""
    import functools

    from keras.src.trainers.compile_utils import CompileLoss

    if not hasattr(CompileLoss, "_filter_unused_inputs"):
        return
    call = CompileLoss.call

    @functools.wraps(call)
    def call_by_name(self: Any, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        names = list(self.output_names or ())

        def named(values: Any) -> Any:
            is_listed = isinstance(values, (list, tuple)) and len(values) == len(names)
            return dict(zip(names, values)) if is_listed else values

        given = (y_true, sample_weight, self._user_loss, self._user_loss_weights)
        has_names = any(isinstance(each, dict) for each in given)
        if not has_names or not isinstance(y_pred, (list, tuple)) or names == sorted(names):
            return call(self, y_true, y_pred, sample_weight)
        used()
        vars(self).update(
            _user_loss=named(self._user_loss), _user_loss_weights=named(self._user_loss_weights)
        )
        return call(self, named(y_true), named(y_pred), named(sample_weight))

    CompileLoss.call = call_by_name


if __name__ == "__main__":
    run(lambda **done: None)
