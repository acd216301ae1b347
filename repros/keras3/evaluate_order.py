# /// script
# dependencies = ["tensorflow"]
#
# [tool.tfrepro]
# title = "With several outputs, evaluate lists the losses and metrics in another order"
#
# [tool.tfrepro.change]
# remedy = "Pass return_dict=True, and read the values by name."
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
"""Any script that reads evaluate or *_on_batch by position, for a model with several outputs."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
import tensorflow as tf

KERAS_2 = [1.0, 4.0]


def measure(remedy: bool) -> Any:
    inputs = tf.keras.Input((1,))
    price = tf.keras.layers.Rescaling(1.0, name="price")(inputs)
    age = tf.keras.layers.Rescaling(2.0, name="age")(inputs)
    model = tf.keras.Model(inputs, [price, age])
    model.compile("sgd", ["mae", "mae"], metrics=[["mse"], ["mse"]])
    x = np.ones((2, 1))
    if remedy:
        logs = model.evaluate(x, [0 * x, 0 * x], batch_size=2, return_dict=True, verbose=0)
        return [logs["price_mse"], logs["age_mse"]]
    return model.evaluate(x, [0 * x, 0 * x], batch_size=2, verbose=0)[-2:]


def run(step: Callable[..., None], remedy: bool = False) -> None:
    values = np.ravel(measure(remedy))
    step()
    assert np.allclose(values, KERAS_2, rtol=1e-4), f"Keras 2 gave {KERAS_2}, and this gives {values}"


def undo(used: Callable[[], None]) -> None:
    """List the total loss, each output's loss, and then each output's metrics."""
    import functools

    import keras
    import numpy as np

    flatten = keras.Model._flatten_metrics_in_order

    def outputs_of(model: Any) -> list[str]:
        outputs = getattr(model, "_outputs_struct", None)
        return sorted(map(str, outputs)) if isinstance(outputs, dict) else getattr(model, "output_names", [])

    @functools.wraps(flatten)
    def flatten_by_output(self: Any, logs: Any) -> Any:
        listed = flatten(self, logs)
        outputs = outputs_of(self) or []
        if len(outputs) < 2 or len(logs) < 2:
            return listed
        metrics = self._compile_metrics
        compiled = list(metrics.result()) if metrics and metrics.built else []
        names = ["loss", *(f"{output}_loss" for output in outputs)]
        for output in outputs:
            longer = tuple(f"{other}_" for other in outputs if other.startswith(f"{output}_"))
            names += [
                name for name in compiled if name.startswith(f"{output}_") and not name.startswith(longer)
            ]
        names += [*compiled, *(metric.name for metric in self.metrics), *sorted(logs)]
        values = [logs[name] for name in dict.fromkeys(names) if name in logs]
        if not all(map(np.array_equal, values, listed)):
            used()
        return values

    keras.Model._flatten_metrics_in_order = flatten_by_output


if __name__ == "__main__":
    run(lambda **done: None)
