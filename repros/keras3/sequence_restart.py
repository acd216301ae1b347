# /// script
# dependencies = ["tensorflow"]
#
# [tool.tfrepro]
# title = "With steps_per_epoch, a Sequence goes on where the last epoch ended, and does not restart"
#
# [tool.tfrepro.change]
# remedy = "Leave out steps_per_epoch, and have the Sequence's __len__ return that number."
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
"""Any fit on a keras.utils.Sequence, such as the iterators of ImageDataGenerator, with steps_per_epoch."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
import tensorflow as tf

KERAS_2 = [1.0, 1.0]


class Batches(tf.keras.utils.Sequence):  # type: ignore[misc]
    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Any:
        if index >= self.count:
            raise IndexError(index)
        return np.full((1, 1), index + 1.0), np.zeros((1, 1))


def measure(remedy: bool) -> Any:
    model = tf.keras.Sequential(
        [tf.keras.Input((1,)), tf.keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")]
    )
    model.compile(tf.keras.optimizers.SGD(0.0), "mae")
    batches, steps = (Batches(1), None) if remedy else (Batches(3), 1)
    return model.fit(batches, steps_per_epoch=steps, epochs=2, shuffle=False, verbose=0).history["loss"]


def run(step: Callable[..., None], remedy: bool = False) -> None:
    values = np.ravel(measure(remedy))
    step()
    assert np.allclose(values, KERAS_2, rtol=1e-4), f"Keras 2 gave {KERAS_2}, and this gives {values}"


def undo(used: Callable[[], None]) -> None:
    """Drop a Sequence's iterator before each epoch."""
    import functools

    from keras.src.backend.tensorflow.trainer import TFEpochIterator
    from keras.src.trainers.data_adapters.py_dataset_adapter import PyDatasetAdapter

    counts_steps = hasattr(TFEpochIterator, "_enumerate_iterator")  # and restarts at the Sequence's end
    name = "_enumerate_iterator" if counts_steps else "enumerate_epoch"
    enumerate_epoch = getattr(TFEpochIterator, name)

    @functools.wraps(enumerate_epoch)
    def restarting(self: Any) -> Any:
        adapter = self.data_adapter
        if self.steps_per_epoch and isinstance(adapter, PyDatasetAdapter) and adapter.num_batches:
            is_begun = self._steps_seen if counts_steps else self._current_iterator is not None
            if is_begun:
                used()
                self._current_iterator = None
        return enumerate_epoch(self)

    setattr(TFEpochIterator, name, restarting)


if __name__ == "__main__":
    run(lambda **done: None)
