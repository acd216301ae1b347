# /// script
# dependencies = ["tensorflow"]
#
# [tool.tfrepro]
# title = "A functional model overrides the training= that a layer was called with"
#
# [tool.tfrepro.change]
# remedy = """\
#   Put the layer inside a Layer of your own, whose call(self, x) passes the training argument to it."""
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
"""Fine-tuning with base(x, training=False), whose BatchNormalization then updates its statistics.

Also Monte Carlo dropout with Dropout(rate)(x, training=True), which predict then turns off.
"""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
import tensorflow as tf

KERAS_2 = [0.0]


class Inference(tf.keras.layers.Layer):  # type: ignore[misc]
    def __init__(self, inner: Any) -> None:
        super().__init__()
        self.inner = inner

    def call(self, x: Any) -> Any:
        return self.inner(x, training=False)


def measure(remedy: bool) -> Any:
    base = tf.keras.Sequential([tf.keras.Input((1,)), tf.keras.layers.BatchNormalization(momentum=0.5)])
    inputs = tf.keras.Input((1,))
    outputs = Inference(base)(inputs) if remedy else base(inputs, training=False)
    tf.keras.Model(inputs, outputs)(tf.constant([[2.0], [6.0]]), training=True)
    return base.layers[0].moving_mean.numpy()


def run(step: Callable[..., None], remedy: bool = False) -> None:
    values = np.ravel(measure(remedy))
    step()
    assert np.allclose(values, KERAS_2, rtol=1e-4), f"Keras 2 gave {KERAS_2}, and this gives {values}"


def undo(used: Callable[[], None]) -> None:
    """Keep a `training` that the graph recorded, unless Keras itself may have filled it in.

    Keras records a layer's default too, so Dropout(rate)(x, training=False) cannot be told from no argument.
    """
    import functools
    import inspect
    import weakref

    import keras
    from keras.src.backend.common import global_state
    from keras.src.models import functional

    overriding = getattr(functional, "operation_fn", None)
    if overriding is None:
        return
    symbolic_call = keras.layers.Layer.symbolic_call
    inherited: Any = weakref.WeakSet()  # layers that joined a graph within another's call, and took its value

    @functools.wraps(symbolic_call)
    def noted_call(self: Any, *args: Any, **kwargs: Any) -> Any:
        context = global_state.get_global_attribute("current_call_ctx")
        if context is not None and context.entry_layer is not self:
            inherited.add(self)
        return symbolic_call(self, *args, **kwargs)

    def was_given(operation: Any, recorded: Any) -> bool:
        if recorded is None or operation in inherited:
            return False
        parameter = inspect.signature(operation.call).parameters.get("training")
        return parameter is not None and recorded is not parameter.default

    @functools.wraps(overriding)
    def operation_fn(operation: Any, training: Any = None, **context: Any) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            chosen = training
            recorded = kwargs.get("training")
            if training is not None and recorded is not training and was_given(operation, recorded):
                used()
                chosen = recorded
            return overriding(operation, training=chosen, **context)(*args, **kwargs)

        return call

    keras.layers.Layer.symbolic_call = noted_call
    functional.operation_fn = operation_fn


if __name__ == "__main__":
    run(lambda **done: None)
