"""The default of each argument of each public class, and of the methods that train."""

import inspect

from tensorflow import keras

from probes.common import classes, functions, parameters

FAMILIES = [
    (keras.layers, keras.layers.Layer),
    (keras.losses, keras.losses.Loss),
    (keras.metrics, keras.metrics.Metric),
    (keras.optimizers, keras.optimizers.Optimizer),
    (keras.optimizers.schedules, keras.optimizers.schedules.LearningRateSchedule),
    (keras.initializers, keras.initializers.Initializer),
    (keras.regularizers, keras.regularizers.Regularizer),
    (keras.constraints, keras.constraints.Constraint),
    (keras.callbacks, keras.callbacks.Callback),
]
METHODS = ["compile", "fit", "evaluate", "predict"]


def read():
    owners = {f"Model.{name}": getattr(keras.Model, name) for name in METHODS}
    for module, base in FAMILIES:
        owners.update(classes(module, base))
    for module in (keras.activations, keras.losses, keras.utils):
        owners.update(functions(module))
    found = {}
    for owner, function in owners.items():
        for name, default in parameters(function).items():
            if default is not inspect.Parameter.empty and not callable(default):
                found[f"{owner}({name})"] = repr(default)
    return found
