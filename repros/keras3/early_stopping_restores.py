# /// script
# dependencies = ["tensorflow"]
#
# [tool.tfrepro]
# title = "EarlyStopping restores the best weights even when it did not stop the training"
# source = "https://github.com/keras-team/keras/pull/18822"
#
# [tool.tfrepro.change]
# remedy = """\
#   Subclass EarlyStopping, with an on_train_end that calls super().on_train_end(logs) only if \
#   self.stopped_epoch."""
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
"""Any fit with EarlyStopping(restore_best_weights=True) that reaches its last epoch."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
import tensorflow as tf

KERAS_2 = [4.0]


class OnlyIfStopped(tf.keras.callbacks.EarlyStopping):  # type: ignore[misc]
    def on_train_end(self, logs: Any = None) -> None:
        if self.stopped_epoch:
            super().on_train_end(logs)


def measure(remedy: bool) -> Any:
    model = tf.keras.Sequential(
        [tf.keras.Input((1,)), tf.keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")]
    )
    model.compile(tf.keras.optimizers.SGD(1.5), "mse")  # so large that the second epoch is worse
    kind = OnlyIfStopped if remedy else tf.keras.callbacks.EarlyStopping
    stopping = kind("loss", patience=5, restore_best_weights=True)
    model.fit(np.ones((1, 1)), np.zeros((1, 1)), epochs=2, callbacks=[stopping], verbose=0)
    return model.get_weights()


def run(step: Callable[..., None], remedy: bool = False) -> None:
    values = np.ravel(measure(remedy))
    step()
    assert np.allclose(values, KERAS_2, rtol=1e-4), f"Keras 2 gave {KERAS_2}, and this gives {values}"


def undo(used: Callable[[], None]) -> None:
    """Leave the last weights in place, unless the callback stopped the training."""
    import functools

    import keras
    import numpy as np

    end = keras.callbacks.EarlyStopping.on_train_end

    @functools.wraps(end)
    def on_train_end(self: Any, logs: Any = None) -> None:
        if self.stopped_epoch or not self.restore_best_weights or self.best_weights is None:
            end(self, logs)
        elif not all(map(np.array_equal, self.best_weights, self.model.get_weights())):
            used()

    keras.callbacks.EarlyStopping.on_train_end = on_train_end


if __name__ == "__main__":
    run(lambda **done: None)
