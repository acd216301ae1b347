# /// script
# dependencies = ["tensorflow"]
#
# [tool.tfrepro]
# title = "Normalization ignores the statistics that it loads from an .h5 file"
# source = "https://github.com/keras-team/keras/issues/20147"
#
# [tool.tfrepro.change]
# remedy = "After loading, call finalize_state() on each Normalization layer."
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
"""Any model with an adapted Normalization that is loaded, whole or as weights, from the old HDF5 format."""

from __future__ import annotations

import tempfile
from typing import Any, Callable

import numpy as np
import tensorflow as tf

KERAS_2 = [2.0]


def build() -> Any:
    return tf.keras.Sequential([tf.keras.Input((1,)), tf.keras.layers.Normalization()])


def measure(remedy: bool) -> Any:
    trained, served = build(), build()
    trained.layers[0].adapt(np.array([[10.0], [30.0]]))
    with tempfile.TemporaryDirectory() as folder:
        trained.save(f"{folder}/model.h5")
        served.load_weights(f"{folder}/model.h5")
    if remedy:
        served.layers[0].finalize_state()
    return served(tf.constant([[40.0]]))


def run(step: Callable[..., None], remedy: bool = False) -> None:
    values = np.ravel(measure(remedy))
    step()
    assert np.allclose(values, KERAS_2, rtol=1e-4), f"Keras 2 gave {KERAS_2}, and this gives {values}"


def undo(used: Callable[[], None]) -> None:
    """Have each Normalization read its weights again once they are loaded."""
    import functools

    import keras
    import numpy as np
    from keras.src.legacy.saving import legacy_h5_format

    def refresh(model: Any) -> None:
        for layer in model._flatten_layers():
            if isinstance(layer, keras.layers.Normalization) and layer.built and layer.weights:
                before = [layer.mean, layer.variance]
                layer.finalize_state()
                if not np.array_equal(before, [layer.mean, layer.variance]):
                    used()

    def refreshing(load: Any) -> Any:
        @functools.wraps(load)
        def load_and_refresh(group: Any, model: Any, *args: Any, **kwargs: Any) -> None:
            load(group, model, *args, **kwargs)
            refresh(model)

        return load_and_refresh

    for name in ("load_weights_from_hdf5_group", "load_weights_from_hdf5_group_by_name"):
        setattr(legacy_h5_format, name, refreshing(getattr(legacy_h5_format, name)))


if __name__ == "__main__":
    run(lambda **done: None)
