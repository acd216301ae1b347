"""Every public optimizer, with dense and sparse gradients, and every schedule."""

from functools import partial

import numpy as np
import tensorflow as tf
from tensorflow import keras

from probes.common import classes, numbers, settings

CHOICES = {
    "clipnorm": [0.5],
    "clipvalue": [0.5],
    "global_clipnorm": [0.5],
    "jit_compile": [],
    "l1_regularization_strength": [0.1],
    "l2_shrinkage_regularization_strength": [0.1],
    "momentum": [0.9],
    "warmup_target": [0.5],
    "weight_decay": [0.5],
}
SCHEDULE = {
    **dict.fromkeys(["decay_steps", "first_decay_steps"], 4),
    "initial_learning_rate": 0.1,
    "decay_rate": 0.5,
    "boundaries": [2, 5],
    "values": [0.3, 0.2, 0.1],
    "warmup_steps": 2,
}
# The rows that each step's gradient has. None is a dense gradient.
GRADIENTS = {
    "dense gradients": [None] * 4,
    "sparse gradients": [[0, 1], [1, 2], [3], [0, 2]],
    "sparse gradients with repeated rows": [[0, 0, 1], [1, 2, 1], [3, 3], [0, 2]],
}


def probes():
    for name, kind in classes(keras.optimizers, keras.optimizers.Optimizer).items():
        for label, arguments in settings(kind, {"learning_rate": 0.1}, CHOICES):
            if label == "nesterov=True":
                arguments["momentum"] = 0.9
            for form, steps in GRADIENTS.items():
                yield f"optimizer {name}({label}) with {form}", partial(updates, kind, arguments, steps)
        yield f"optimizer {name} with a schedule", partial(scheduled, kind)
    schedules = keras.optimizers.schedules
    for name, kind in classes(schedules, schedules.LearningRateSchedule).items():
        for label, arguments in settings(kind, SCHEDULE, CHOICES):
            yield f"schedule {name}({label})", partial(rates, kind, arguments)


def updates(kind, arguments, steps):
    optimizer = kind(**arguments)
    layer = keras.layers.Dense(2)
    layer.build((None, 4))
    start = [numbers(4, 2), numbers(2)]
    layer.set_weights(start)
    moves = []
    for step, rows in enumerate(steps):
        gradient = tf.constant(numbers(len(rows or range(4)), 2, seed=step + 1))
        if rows:
            gradient = tf.IndexedSlices(gradient, tf.constant(rows), tf.constant([4, 2]))
        optimizer.apply_gradients(
            [(gradient, layer.kernel), (tf.constant(numbers(2, seed=step)), layer.bias)]
        )
        moves.append(layer.get_weights()[0] - start[0])
    optimizer.finalize_variable_values(layer.weights)
    return {"updates": moves, "final weights": np.concatenate(layer.get_weights(), axis=None)}


def scheduled(kind):
    schedule = keras.optimizers.schedules.ExponentialDecay(0.1, 1, 0.5)
    return updates(kind, {"learning_rate": schedule, "weight_decay": 0.5}, GRADIENTS["dense gradients"])


def rates(kind, arguments):
    schedule = kind(**arguments)
    return {"rates": [schedule(step) for step in range(12)]}
