# /// script
# dependencies = ["tensorflow"]
#
# [tool.tfrepro]
# title = "compiled_loss adds self.losses in place of its regularization_losses, so a penalty can count twice"
#
# [tool.tfrepro.change]
# remedy = """\
#   Call compiled_loss(y, y_pred, regularization_losses=self.losses), and do not add self.losses again. \
#   Remove any regularizer that the step left out."""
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
"""Any train_step or test_step that calls compiled_loss, in a model with a regularizer or add_loss.

A step that adds self.losses itself counts them twice. One that left them out now trains with them.
"""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
import tensorflow as tf

KERAS_2 = [9.5]


def measure(remedy: bool) -> Any:
    dense = tf.keras.layers.Dense(
        1, use_bias=False, kernel_initializer="ones", kernel_regularizer=tf.keras.regularizers.L2(0.5)
    )
    model = tf.keras.Sequential([tf.keras.Input((1,)), dense])
    model.compile("sgd", "mse")
    y = tf.fill((2, 1), 4.0)
    y_pred = model(tf.ones((2, 1)))
    if remedy:
        return model.compiled_loss(y, y_pred, regularization_losses=model.losses)
    return model.compiled_loss(y, y_pred) + tf.add_n(model.losses)


def run(step: Callable[..., None], remedy: bool = False) -> None:
    values = np.ravel(measure(remedy))
    step()
    assert np.allclose(values, KERAS_2, rtol=1e-4), f"Keras 2 gave {KERAS_2}, and this gives {values}"


def undo(used: Callable[[], None]) -> None:
    """While compiled_loss runs, have the model's `losses` be the penalties that it was given."""
    import functools

    import keras
    import tensorflow as tf

    compiled_loss = keras.Model.compiled_loss
    own_losses = keras.Model.losses.fget
    given: dict[int, list[Any]] = {}  # by the id of a model whose compiled_loss is running
    last_read: list[Any] = []  # a regularizer gives a new tensor each time

    def losses(self: Any) -> Any:
        if id(self) in given:
            return given[id(self)]
        last_read[:] = own_losses(self)
        return list(last_read)

    @functools.wraps(compiled_loss)
    def with_given_penalties(
        self: Any, y: Any, y_pred: Any, sample_weight: Any = None, regularization_losses: Any = None
    ) -> Any:
        penalties = list(regularization_losses or ())
        were_read = set(map(id, penalties)) <= set(map(id, last_read))
        if not were_read or len(penalties) != len(own_losses(self)):
            used()
        given[id(self)] = [tf.convert_to_tensor(penalty) for penalty in penalties]
        try:
            return compiled_loss(self, y, y_pred, sample_weight, regularization_losses)
        finally:
            given.pop(id(self), None)

    keras.Model.losses = property(losses)
    keras.Model.compiled_loss = with_given_penalties


if __name__ == "__main__":
    run(lambda **done: None)
