"""Every public activation, loss, metric, regularizer, constraint and initializer, and some utilities."""

from functools import partial

import numpy as np
import tensorflow as tf
from tensorflow import keras

from probes.common import classes, fixed_draws, functions, integers, numbers, settings

REQUIRED = {
    **dict.fromkeys(["precision", "recall", "sensitivity", "specificity"], 0.5),
    "num_classes": 4,
    "k": 2,
}
CHOICES = {
    "alpha": [0.3],
    "average": ["micro", "macro", "weighted"],
    "axis": [0],
    "class_id": [1],
    "curve": ["PR"],
    "delta": [0.3],
    "distribution": ["uniform", "untruncated_normal"],
    "ignore_class": [1],
    "label_smoothing": [0.2],
    "max_value": [1.0],
    "mode": ["fan_out", "fan_avg"],
    "reduction": ["sum", "none"],
    "threshold": [0.3],
    "thresholds": [0.3],
    "top_k": [2],
}


def examples():
    """Labels and predictions of each kind, with the shapes and values at which implementations part."""
    scores = numbers(6, 4)
    chances = np.exp(scores) / np.exp(scores).sum(-1, keepdims=True)
    labels, bits = integers(6), integers(6, 4, high=2).astype("float32")
    column = numbers(6, 1, low=0.05, high=0.95)
    return {
        "real numbers": (numbers(6, 4, seed=1), scores),
        "bits": (bits, numbers(6, 4, low=0.05, high=0.95)),
        "one-hot labels": (np.eye(4, dtype="float32")[labels], chances),
        "soft labels": (chances[::-1], chances),
        "certain predictions": (np.eye(4, dtype="float32")[labels], np.eye(4, dtype="float32")[labels[::-1]]),
        "class numbers": (labels, chances),
        "class numbers in a column": (labels[:, None], chances),
        "unnormalized chances": (labels, chances * 0.5),
        "predicted class numbers": (labels, labels[::-1].astype("float32")),
        "a row against a column": (bits[:, 0], column),
        "a column against a row": (bits[:, :1], column[:, 0]),
        "two rows": (bits[:, 0], column[:, 0]),
        "sequences": (bits.reshape(3, 2, 4), chances.reshape(3, 2, 4)),
        "sequences of class numbers": (labels.reshape(3, 2), chances.reshape(3, 2, 4)),
    }


def probes():
    for name, function in functions(keras.activations).items():
        for label, arguments in settings(function, {}, CHOICES):
            yield f"activation {name}({label})", partial(with_gradient, partial(function, **arguments))
    yield from scoring_probes()
    for name, kind in classes(keras.regularizers, keras.regularizers.Regularizer).items():
        yield f"regularizer {name}", partial(of_weights, kind, {})
    for name in ("l1", "l2", "l1_l2"):
        yield f"regularizer {name!r}", partial(of_weights, partial(keras.regularizers.get, name), {})
    for name, kind in classes(keras.constraints, keras.constraints.Constraint).items():
        yield f"constraint {name}", partial(of_weights, kind, {})
    for name, kind in classes(keras.initializers, keras.initializers.Initializer).items():
        for label, arguments in settings(kind, {}, CHOICES):
            for shape in [(5,), (4, 6), (6, 4), (2, 3, 4, 5)]:
                yield f"initializer {name}({label}) of {shape}", partial(initial, kind, arguments, shape)
    for name, utility in UTILITIES.items():
        yield f"utility {name}", lambda utility=utility: {"value": utility(), "shape": np.shape(utility())}


def scoring_probes():
    for form, pair in examples().items():
        for name, kind in classes(keras.losses, keras.losses.Loss).items():
            for label, arguments in settings(kind, {}, CHOICES):
                yield f"loss {name}({label}) on {form}", partial(loss, kind, arguments, *pair)
        for name, kind in classes(keras.metrics, keras.metrics.Metric).items():
            for label, arguments in settings(kind, {**REQUIRED, "target_class_ids": [0, 1]}, CHOICES):
                yield f"metric {name}({label}) on {form}", partial(metric, kind, arguments, *pair)
        for name, function in functions(keras.metrics).items():
            if name.islower() and len(name) > 4:  # the others are short spellings of these
                yield f"function {name} on {form}", partial(scored, function, *pair)
    for activation, name in [("sigmoid", "binary_crossentropy"), ("softmax", "categorical_crossentropy")]:
        yield f"loss {name} after a saturated {activation}", partial(saturated, activation, name)


def with_gradient(function):
    x = tf.constant([[-30.0, -3.0, -2.5, -1.0, -1e-3], [0.0, 0.5, 2.5, 6.0, 30.0]])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
        total = y * numbers(*y.shape)
    return {"value": y, "gradient": tape.gradient(total, x)}


def loss(kind, arguments, labels, predictions):
    function = kind(**arguments)
    labels, predictions = tf.constant(labels), tf.constant(predictions)
    with tf.GradientTape() as tape:
        tape.watch(predictions)
        value = function(labels, predictions)
    weights = numbers(*labels.shape[: max(1, predictions.ndim - 1)], low=0)
    return {
        "value": value,
        "gradient": tape.gradient(value, predictions),
        "weighted": function(labels, predictions, tf.constant(weights)),
    }


def metric(kind, arguments, labels, predictions):
    plain, weighted = kind(**arguments), kind(**arguments)
    weights = numbers(*labels.shape[: max(1, predictions.ndim - 1)], low=0)
    for part in (slice(0, 2), slice(2, None)):
        pair = tf.constant(labels[part]), tf.constant(predictions[part])
        plain.update_state(*pair)
        weighted.update_state(*pair, sample_weight=tf.constant(weights[part]))
    return {"value": plain.result(), "weighted": weighted.result()}


def scored(function, labels, predictions):
    return {"value": function(tf.constant(labels), tf.constant(predictions))}


def saturated(activation, name):
    labels = tf.constant([[1.0, 0.0, 0.0, 0.0, 0.0]] * 2)
    return with_gradient(lambda x: keras.losses.get(name)(labels, keras.layers.Activation(activation)(x)))


def of_weights(kind, arguments):
    return with_gradient(lambda x: tf.convert_to_tensor(kind(**arguments)(x), "float32"))


def initial(kind, arguments, shape):
    with fixed_draws():
        return {"value": kind(**arguments)(shape)}


def windows(**arguments):
    data = keras.utils.timeseries_dataset_from_array(np.arange(12), np.arange(12), 3, **arguments)
    return np.concatenate([np.ravel(part) for batch in data for part in batch])


UTILITIES = {
    "to_categorical": lambda: keras.utils.to_categorical(integers(3, 1), 4),
    "to_categorical of sequences": lambda: keras.utils.to_categorical(integers(3, 2), 4),
    "normalize": lambda: keras.utils.normalize(numbers(3, 4)),
    "pad_sequences": lambda: keras.utils.pad_sequences([[1], [1, 2, 3]], maxlen=2),
    "timeseries_dataset_from_array": windows,
    "timeseries_dataset_from_array with strides": partial(windows, sequence_stride=2, sampling_rate=2),
}
