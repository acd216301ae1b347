# /// script
# dependencies = ["tensorflow"]
#
# [tool.tfrepro]
# title = "use_ema starts its average from the weights after the first step, not those before it"
#
# [tool.tfrepro.change]
#
# [tool.tfrepro.symptom]
# summary = "The same code gives other values than in Keras 2"
# outcomes = ["error"]
# match = "Keras 2 gave"
#
# [tool.tfrepro.variants.as_written]
# ///
"""Any optimizer with use_ema=True. The difference fades by ema_momentum at each step."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
import tensorflow as tf

KERAS_2 = [0.9]


def measure() -> Any:
    model = tf.keras.Sequential(
        [tf.keras.Input((1,)), tf.keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")]
    )
    model.compile(tf.keras.optimizers.SGD(0.1, use_ema=True, ema_momentum=0.5), "mse")
    model.fit(np.ones((1, 1)), np.zeros((1, 1)), verbose=0)
    return model.get_weights()


def run(step: Callable[..., None]) -> None:
    values = np.ravel(measure())
    step()
    assert np.allclose(values, KERAS_2, rtol=1e-4), f"Keras 2 gave {KERAS_2}, and this gives {values}"


def undo(used: Callable[[], None]) -> None:
    """After the first step, mix the starting weights into the average."""
    import functools

    import tensorflow as tf
    from keras.src.backend.tensorflow.optimizer import TFOptimizer

    apply = TFOptimizer.apply

    @functools.wraps(apply)
    def apply_from_start(self: Any, grads: Any, trainable_variables: Any = None) -> Any:
        if not self.use_ema:
            return apply(self, grads, trainable_variables)
        used()
        variables = list(self._trainable_variables if trainable_variables is None else trainable_variables)
        starts = [tf.convert_to_tensor(variable) for variable in variables]
        is_first = tf.equal(self.iterations, 0)
        result = apply(self, grads, trainable_variables)
        for variable, start in zip(variables, starts):
            average = self._model_variables_moving_average[self._get_variable_index(variable)]
            if average is not None:
                share = tf.cast(is_first, start.dtype) * self.ema_momentum
                average.assign(share * start + (1 - share) * tf.convert_to_tensor(average))
        return result

    TFOptimizer.apply = apply_from_start


if __name__ == "__main__":
    run(lambda **done: None)
