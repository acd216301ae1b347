# /// script
# dependencies = ["tensorflow"]
#
# [tool.tfrepro]
# title = "A layer frozen or unfrozen after compile trains by its present state, not that at compile"
#
# [tool.tfrepro.change]
# remedy = "Before each fit or train_on_batch, set trainable to what it was when that model was compiled."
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
"""Any script that changes trainable without compiling again.

In the classic GAN, the discriminator is frozen for the combined model, and so never learns.
"""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
import tensorflow as tf

KERAS_2 = [0.8]


def measure(remedy: bool) -> Any:
    discriminator = tf.keras.Sequential(
        [tf.keras.Input((1,)), tf.keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")]
    )
    discriminator.compile(tf.keras.optimizers.SGD(0.1), "mse")
    discriminator.trainable = False
    if remedy:
        discriminator.trainable = True
    discriminator.train_on_batch(np.ones((1, 1)), np.zeros((1, 1)))
    return discriminator.get_weights()


def run(step: Callable[..., None], remedy: bool = False) -> None:
    values = np.ravel(measure(remedy))
    step()
    assert np.allclose(values, KERAS_2, rtol=1e-4), f"Keras 2 gave {KERAS_2}, and this gives {values}"


def undo(used: Callable[[], None]) -> None:
    """Note what is trainable at compile, and bring that back while the model trains."""
    import functools
    import weakref

    import keras

    compile_model = keras.Model.compile
    compiled: Any = weakref.WeakKeyDictionary()

    def states_of(model: Any) -> Any:
        return weakref.WeakKeyDictionary({layer: layer.trainable for layer in model._flatten_layers()})

    def restore(model: Any, states: Any) -> None:
        for layer in model._flatten_layers():  # parents come first, and pass their state to their children
            if layer in states and layer.trainable != states[layer]:
                layer.trainable = states[layer]

    @functools.wraps(compile_model)
    def noting_compile(self: Any, *args: Any, **kwargs: Any) -> Any:
        compiled[self] = states_of(self)
        return compile_model(self, *args, **kwargs)

    def as_compiled(method: Any) -> Any:
        @functools.wraps(method)
        def train(self: Any, *args: Any, **kwargs: Any) -> Any:
            then = compiled.get(self, {})
            if all(layer.trainable == trainable for layer, trainable in then.items()):
                return method(self, *args, **kwargs)
            used()
            now = states_of(self)
            restore(self, then)
            try:
                return method(self, *args, **kwargs)
            finally:
                restore(self, now)

        return train

    keras.Model.compile = noting_compile
    keras.Model.fit = as_compiled(keras.Model.fit)
    keras.Model.train_on_batch = as_compiled(keras.Model.train_on_batch)


if __name__ == "__main__":
    run(lambda **done: None)
