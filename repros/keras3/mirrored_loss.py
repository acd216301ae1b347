# /// script
# dependencies = ["tensorflow"]
#
# [tool.tfrepro]
# title = "Under MirroredStrategy, the reported loss and the update depend on the number of replicas"
# source = "https://github.com/keras-team/keras/issues/19891"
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
"""Any fit or evaluate under a distribution strategy.

It has no `undo`: the mending spans the loss, the optimizer and the variables of every metric.
"""

from __future__ import annotations

import contextlib
import unittest
from typing import Any, Callable

import numpy as np
import tensorflow as tf

KERAS_2 = [5.0, 0.0]


def measure() -> Any:
    cpu = tf.config.list_physical_devices("CPU")[0]
    with contextlib.suppress(RuntimeError):  # TensorFlow has started, and its devices are settled
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    devices = tf.config.list_logical_devices("CPU")
    if len(devices) < 2:
        raise unittest.SkipTest("TensorFlow has already started with one CPU device")
    with tf.distribute.MirroredStrategy(devices[:2]).scope():
        model = tf.keras.Sequential(
            [tf.keras.Input((1,)), tf.keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")]
        )
        model.compile(tf.keras.optimizers.SGD(0.1), "mse")
    history = model.fit(np.array([[1.0], [3.0]]), np.zeros((2, 1)), shuffle=False, verbose=0).history
    return [*history["loss"], model.get_weights()[0].item()]


def run(step: Callable[..., None]) -> None:
    values = np.ravel(measure())
    step()
    assert np.allclose(values, KERAS_2, rtol=1e-4, atol=1e-6), (
        f"Keras 2 gave {KERAS_2}, and this gives {values}"
    )


if __name__ == "__main__":
    run(lambda **done: None)
