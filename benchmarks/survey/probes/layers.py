"""Every public layer: starting weights, inference, training, gradients, updates and masks."""

import re
from functools import partial

import numpy as np
import tensorflow as tf
from tensorflow import keras

from probes.common import classes, dense, fix_weights, fixed_draws, integers, numbers, pooled, settings

REQUIRED = {
    **dict.fromkeys(["units", "filters", "output_dim", "n", "num_bins"], 3),
    **dict.fromkeys(["kernel_size", "pool_size", "groups", "num_heads", "key_dim", "size"], 2),
    **dict.fromkeys(["rate", "stddev", "factor", "height_factor", "width_factor", "scale"], 0.3),
    **dict.fromkeys(["height", "width", "input_dim", "num_tokens"], 4),
    "equation": "abc,cde->abde",
    "output_shape": (None, 2, 3),
    "target_shape": (-1,),
    "dims": (2, 1),
    "axes": -1,
}
# Where the name of an argument means something else, or nothing is built without it.
OWN = {
    "Activation": {"activation": "softmax"},
    "ActivityRegularization": {"l1": 0.1, "l2": 0.1},
    "Discretization": {"bin_boundaries": [-1.0, 0.0, 1.0], "num_bins": None},
    "IntegerLookup": {"vocabulary": [3, 1]},
    "MultiHeadAttention": {"output_shape": None},
    "StringLookup": {"vocabulary": ["b", "a"]},
    "TextVectorization": {"vocabulary": ["b", "a", "cat"]},
}
CHOICES = {
    "activity_regularizer": ["l2"],
    "axis": [1],
    "data_format": ["channels_first"],
    "depth_multiplier": [2],
    "dilation_rate": [2],
    "dropout": [0.4],
    "fill_mode": ["constant", "nearest"],
    "interpolation": ["nearest", "bilinear", "bicubic"],
    "kernel_regularizer": ["l1"],
    "max_value": [1.0],
    "negative_slope": [0.1],
    "ngrams": [2],
    "output_mode": ["one_hot", "multi_hot", "count"],
    "padding": ["same", "causal"],
    "recurrent_dropout": [0.4],
    "score_mode": ["concat"],
    "strides": [2],
    "threshold": [0.5],
}
PAIRED = r"^(Add|Average|Concatenate|Dot|Maximum|Minimum|Multiply|Subtract)$|Attention"
RANDOM = r"^Random|Dropout|Noise|dropout="
COPIES = 4000  # of one example, for the statistics of a random layer
MASK = np.array([[1, 1, 1, 0, 0], [1, 0, 1, 1, 1], [0, 0, 1, 1, 1]], bool)


def probes():
    for name, kind in classes(keras.layers, keras.layers.Layer).items():
        required = {**REQUIRED, **OWN.get(name, {})}
        if "Conv" in name:
            required["groups"] = 1
        if name.endswith("Normalization"):
            required["scale"] = True
        if name.startswith("ConvLSTM"):  # each takes seconds, so only one setting is tried
            make = partial(kind, 2, 2, recurrent_activation="sigmoid")
            yield from probes_of(f"{name}(recurrent_activation='sigmoid')", make)
            continue
        for label, arguments in settings(kind, required, CHOICES):
            yield from probes_of(f"{name}({label})", partial(kind, **arguments))
    for label, make in WRAPPED.items():
        yield from probes_of(label, make)
    for name in ("Normalization", "Discretization", "IntegerLookup", "TextVectorization"):
        yield f"layer {name} adapted", partial(adapted, name)
    yield "layer Normalization after set_weights", copied_statistics


def probes_of(label, make):
    name = label.partition("(")[0]
    for form, x in inputs_of(name).items():
        if re.search(RANDOM, label):
            yield f"layer {label} on {form}", partial(statistics, name, make, x)
            continue
        yield f"layer {label} on {form}", partial(behaviour, name, make, x)
        if form == "sequences":
            yield f"layer {label} on masked sequences", partial(behaviour, name, make, x, MASK)


def inputs_of(name):
    if re.search("Embedding|Encoding|Hashing|IntegerLookup", name):
        return {"integers": integers(3, 5), "a column": integers(3, 1)}
    if re.search("StringLookup|TextVectorization", name):
        return {"text": np.array([["a"], ["The cat, b!"], [""], ["B a"]])}
    if rank := re.search(r"(\d)D", name):
        axes = int(rank[1]) + 1 if "LSTM" in name else int(rank[1])
        form = "sequences" if axes == 1 else "images"
        return {form: numbers(3, *[5, 6, 4, 3][:axes], 4)}
    if re.search("LSTM|GRU|RNN|Attention|Bidirectional", name):
        return {"sequences": numbers(3, 5, 4)}
    if re.search("^Random|Crop|Resizing", name):
        return {"images": numbers(3, 5, 6, 3, low=0, high=4)}
    return {"rows": numbers(3, 4), "sequences": numbers(3, 5, 4), "images": numbers(3, 5, 6, 4)}


def called(name, layer, x, training, mask=None):
    def masked(tensor, keep):
        return tensor if mask is None else keras.layers.Masking()(tensor * keep[..., None])

    first = masked(x, mask)
    if not re.search(PAIRED, name):
        return layer(first, training=training)
    second = masked(tf.sin(x), None if mask is None else mask[::-1])
    if name == "MultiHeadAttention":
        return layer(first, second, training=training)
    return layer([first, second], training=training)


def behaviour(name, make, x, mask=None):
    x = tf.constant(x)
    with fixed_draws():
        layer = make()
        called(name, layer, x, False, mask)
    floats = [weight for weight in layer.weights if tf.as_dtype(weight.dtype).is_floating]
    read = {"starting weights": pooled(floats)}
    fix_weights(layer)
    outputs = tf.nest.flatten(called(name, layer, x, False, mask))
    read["inference"] = joined(outputs)
    read["shape"] = [size for output in outputs for size in output.shape]
    read["penalty"] = sum(layer.losses)
    if mask is not None:
        kept = getattr(outputs[0], "_keras_mask", None)
        read["mask"] = [] if kept is None else kept
    if not dense(outputs[0]).dtype.is_floating or not (x.dtype.is_floating or layer.trainable_weights):
        return read

    sources = [getattr(weight, "_value", weight) for weight in layer.trainable_weights]
    with tf.GradientTape() as tape:
        if x.dtype.is_floating:
            tape.watch(x)
            sources.append(x)
        outputs = joined(tf.nest.flatten(called(name, layer, x, True, mask)))
        loss = tf.reduce_sum(outputs * numbers(*outputs.shape))
    read["training"] = outputs
    read["gradients"] = pooled(tape.gradient(loss, sources))
    read["updated weights"] = pooled(floats)
    return read


def joined(outputs):
    return tf.concat([tf.reshape(tf.cast(dense(each), "float32"), [-1]) for each in outputs], 0)


def statistics(name, make, x):
    """Read a random layer's mean and spread at each place, over calls and over the examples of a batch."""
    keras.utils.set_random_seed(0)
    layer = make()
    read = {}
    one = tf.constant(x[:1])
    called(name, layer, one, False)
    fix_weights(layer)
    read["inference"] = joined(tf.nest.flatten(called(name, layer, one, False)))
    calls = 8
    batch = tf.repeat(one, COPIES // calls, axis=0)
    draws = np.array([tf.nest.flatten(called(name, layer, batch, True))[0] for _ in range(calls)])
    spread = draws.std(axis=1).mean(axis=0)
    read["sampled spread within a batch"] = spread.mean() / np.abs(draws).mean()
    if re.search("LSTM|GRU|RNN", name):
        read["sampled share of inputs dropped at only some steps"] = dropped_by_step(layer, batch)
    if spread.mean() > 1e-4:
        read["sampled mean"] = draws.mean(axis=(0, 1)) / np.abs(draws).mean()
    return read


def dropped_by_step(layer, batch):
    with tf.GradientTape() as tape:
        tape.watch(batch)
        outputs = layer(batch, training=True)
    dropped = tape.gradient(outputs, batch).numpy() == 0
    return np.mean(dropped.any(axis=1) & ~dropped.all(axis=1))


def adapted(name):
    if name == "TextVectorization":
        layer, data = keras.layers.TextVectorization(output_mode="tf_idf"), np.array(["a b b", "b c", "d"])
    elif name == "IntegerLookup":
        layer, data = keras.layers.IntegerLookup(), integers(40, 2, high=9)
    elif name == "Discretization":
        layer, data = keras.layers.Discretization(num_bins=4), numbers(100, 2)
    else:
        layer, data = keras.layers.Normalization(), numbers(100, 2) * [1, 0]
    layer.adapt(data)
    return {"inference": layer(data)}


def copied_statistics():
    source, copy = keras.layers.Normalization(), keras.layers.Normalization()
    source.adapt(numbers(9, 2))
    copy.build((None, 2))
    copy.set_weights(source.get_weights())
    return {"inference": copy(numbers(3, 2))}


def bidirectional(merge_mode="concat", **arguments):
    return keras.layers.Bidirectional(keras.layers.GRU(3, **arguments), merge_mode)


def nested(*layers):
    return keras.Sequential([make() for make in layers])


WRAPPED = {
    "Bidirectional(GRU)": bidirectional,
    "Bidirectional(GRU, sum)": partial(bidirectional, "sum", return_sequences=True),
    "Bidirectional(GRU, states)": partial(bidirectional, return_sequences=True, return_state=True),
    "RNN(two cells)": lambda: keras.layers.RNN([keras.layers.LSTMCell(3), keras.layers.GRUCell(2)]),
    "TimeDistributed(Dense)": lambda: keras.layers.TimeDistributed(keras.layers.Dense(2)),
    "TimeDistributed(BatchNormalization)": lambda: keras.layers.TimeDistributed(
        keras.layers.BatchNormalization()
    ),
    "Dense(activity_regularizer)": partial(keras.layers.Dense, 2, activity_regularizer="l2"),
    "SpectralNormalization(Dense)": lambda: keras.layers.SpectralNormalization(keras.layers.Dense(2)),
    "Lambda(square)": partial(keras.layers.Lambda, tf.square),
    "Sequential(Dense, BatchNormalization)": partial(
        nested, partial(keras.layers.Dense, 2), keras.layers.BatchNormalization
    ),
}
