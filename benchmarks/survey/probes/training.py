"""What fit, evaluate and the *_on_batch methods report and train, with callbacks, and after saving."""

import os
import tempfile
from functools import partial

import numpy as np
import tensorflow as tf
from tensorflow import keras

from probes.common import fix_weights, integers, numbers, pooled

X, Y = numbers(10, 3), numbers(10, 1, seed=2)
BITS = integers(10, 1, high=2).astype("float32")
CLASSES = integers(10, high=3)
WEIGHTS = numbers(10, low=0, seed=3)
TOKENS = np.array([[1, 2, 0, 0], [3, 1, 2, 4], [2, 0, 0, 0], [4, 4, 1, 0]] * 2, "int32")


def stack(*layers, shape=(3,), dtype="float32", kind=keras.Model):
    x = inputs = keras.Input(shape, dtype=dtype)
    for layer in layers or [keras.layers.Dense(1)]:
        x = layer(x)
    model = kind(inputs, x)
    fix_weights(model)
    return model


def trained(model, x=X, y=Y, loss="mse", optimizer="sgd", fit=None, **compiled):
    """Read what evaluate and fit report. Names are left out of it, as releases name metrics otherwise."""
    model.compile(optimizer, loss, **compiled)
    fit = {"batch_size": 4, "epochs": 2, "shuffle": False, "verbose": 0, **(fit or {})}
    weights = fit.get("sample_weight")
    read = {"evaluate": model.evaluate(x, y, batch_size=4, sample_weight=weights, verbose=0)}
    history = model.fit(x, y, **fit).history
    read["history of the loss"] = history["loss"]
    others = [values for name, values in history.items() if name not in ("loss", "lr", "learning_rate")]
    read["history of the rest"] = pooled(others)
    read["weights"] = pooled([weight for weight in model.get_weights() if weight.dtype.kind == "f"])
    return read


def plain(**arguments):
    return trained(stack(), **arguments)


def classifier(units, activation, y, loss, **arguments):
    arguments.setdefault("metrics", ["accuracy"])
    return trained(stack(keras.layers.Dense(units, activation)), y=y, loss=loss, **arguments)


def two_outputs(as_dict=False, **arguments):
    """Its outputs are not in the order of their names."""
    inputs = keras.Input((3,))
    price, age = keras.layers.Dense(1, name="price")(inputs), keras.layers.Dense(1, name="age")(inputs * 2)
    model = keras.Model(inputs, {"price": price, "age": age} if as_dict else [price, age])
    fix_weights(model)
    return trained(model, **{"y": {"price": Y, "age": BITS} if as_dict else [Y, BITS], **arguments})


def two_inputs(as_dict, given_dict):
    revenue, cost = keras.Input((1,), name="revenue"), keras.Input((1,), name="cost")
    model = keras.Model({"revenue": revenue, "cost": cost} if as_dict else [revenue, cost], revenue - cost)
    return {"predict": model.predict({"revenue": Y, "cost": BITS} if given_dict else [Y, BITS], verbose=0)}


def masked(**arguments):
    layers = keras.layers.Embedding(5, 2, mask_zero=True), keras.layers.Dense(5, "softmax")
    model = stack(*layers, shape=(4,), dtype="int32")
    return trained(model, TOKENS, TOKENS[:, ::-1].copy(), "sparse_categorical_crossentropy", **arguments)


def on_batches(method):
    model = stack()
    model.compile("sgd", "mse", metrics=["mae"])
    return {"reported": [getattr(model, method)(X[at : at + 4], Y[at : at + 4]) for at in (0, 4)]}


class OwnStep(keras.Model):
    """As Keras 2's guide to customizing fit has it."""

    def train_step(self, data):
        x, y = data
        with tf.GradientTape() as tape:
            predicted = self(x, training=True)
            loss = self.compiled_loss(y, predicted, regularization_losses=self.losses)
        gradients = tape.gradient(loss, self.trainable_weights)
        self.optimizer.apply_gradients(zip(gradients, self.trainable_weights, strict=True))
        self.compiled_metrics.update_state(y, predicted)
        return {metric.name: metric.result() for metric in self.metrics}


class OwnLogs(keras.Model):
    def train_step(self, data):
        return {"loss": tf.reduce_mean(data[0])}

    def test_step(self, data):
        return {"loss": tf.reduce_mean(data[0]), "best": tf.reduce_max(data[0])}


class Penalized(keras.layers.Layer):
    def call(self, x):
        self.add_loss(tf.reduce_mean(tf.square(x)))
        return x


def frozen_after_compile():
    """As a GAN does with its discriminator."""
    model = stack(keras.layers.Dense(2), keras.layers.Dense(1))
    model.compile("sgd", "mse")
    model.layers[1].trainable = False
    model.train_on_batch(X, Y)
    return {"weights": pooled(model.get_weights())}


def nested_in_inference_mode():
    """As fine-tuning does with its base model."""
    base = stack(keras.layers.BatchNormalization())
    return trained(stack(partial(base, training=False), keras.layers.Dense(1)))


def mirrored():
    with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
        return trained(stack(), X[:8], Y[:8], metrics=["mae"])


def with_callback(kind, **arguments):
    """The learning rate is so large that each epoch is worse than the last."""
    fit = {"callbacks": [kind(**arguments)], "epochs": 5, "batch_size": 10}
    return plain(optimizer=keras.optimizers.SGD(0.9), fit=fit)


def batch_logs():
    seen = []
    callback = keras.callbacks.LambdaCallback(on_batch_end=lambda batch, logs: seen.append(logs["loss"]))
    plain(fit={"callbacks": [callback]})
    return {"reported": seen}


def from_batches(kind, **fit):
    class Batches(keras.utils.Sequence):
        def __len__(self):
            return 5

        def __getitem__(self, index):
            return X[2 * index : 2 * index + 2], Y[2 * index : 2 * index + 2]

    dataset = tf.data.Dataset.from_tensor_slices((X, Y)).batch(2)
    sources = {
        "Sequence": Batches(),
        "dataset": dataset,
        "repeated dataset": dataset.repeat(),
        "generator": (Batches()[index % 5] for index in range(100)),
    }
    model = stack()
    model.compile("sgd", "mse")
    history = model.fit(sources[kind], epochs=2, shuffle=False, verbose=0, **fit).history
    return {"history of the loss": history["loss"], "weights": pooled(model.get_weights())}


def reloaded(file, only_weights):
    def build():
        return stack(keras.layers.Normalization(), keras.layers.BatchNormalization(), keras.layers.Dense(1))

    model = build()
    model.layers[1].adapt(X * 5)
    model.compile("adam", keras.losses.MeanSquaredError())
    model.train_on_batch(X, Y)
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, file)
        (model.save_weights if file.endswith(".weights.h5") else model.save)(path)
        if only_weights:
            model = build()
            model.load_weights(path)
            return {"predict": model(X)}
        model = keras.models.load_model(path)
    return {"predict": model(X), "optimizer's steps": model.optimizer.iterations.numpy()}


def probes():
    one_hot = np.eye(3, dtype="float32")[CLASSES]
    sparse = partial(classifier, 3, "softmax", CLASSES, "sparse_categorical_crossentropy")
    binary = partial(classifier, 1, "sigmoid", BITS, "binary_crossentropy")
    stopping = partial(
        with_callback, keras.callbacks.EarlyStopping, monitor="loss", restore_best_weights=True
    )
    dense = keras.layers.Dense
    cases = {
        "a last short batch": partial(plain, metrics=["mae"]),
        "several metrics": partial(plain, metrics=["mse", "mae"]),
        "a row of targets": partial(plain, y=Y[:, 0], metrics=["mae"]),
        "a loss function of one's own": partial(plain, loss=lambda y, p: tf.abs(y - p)),
        "a loss function of one's own, and a row of targets": partial(
            plain, y=Y[:, 0], loss=lambda y, p: tf.abs(y - p), metrics=[lambda y, p: tf.square(y - p)]
        ),
        "sample weights": partial(
            plain, metrics=["mae"], weighted_metrics=["mse"], fit={"sample_weight": WEIGHTS}
        ),
        "class weights": partial(sparse, fit={"class_weight": {0: 1.0, 1: 3.0, 2: 0.5}}),
        "class weights of bits": partial(binary, fit={"class_weight": {0: 1.0, 1: 3.0}}),
        "a validation split": partial(plain, fit={"validation_split": 0.25}),
        "validation data with weights": partial(plain, fit={"validation_data": (X, Y, WEIGHTS)}),
        "steps_per_execution": partial(plain, steps_per_execution=2),
        "steps_per_epoch of arrays": partial(plain, fit={"steps_per_epoch": 1}),
        "accuracy of bits": binary,
        "accuracy of bits from logits": partial(
            classifier, 1, None, BITS, keras.losses.BinaryCrossentropy(from_logits=True)
        ),
        "accuracy of several bits": partial(classifier, 3, "sigmoid", one_hot, "binary_crossentropy"),
        "accuracy of one-hot labels": partial(classifier, 3, "softmax", one_hot, "categorical_crossentropy"),
        "accuracy of class numbers": sparse,
        "two outputs": two_outputs,
        "two outputs with loss weights": partial(two_outputs, loss=["mse", "mae"], loss_weights=[1.0, 0.2]),
        "two outputs with metrics": partial(two_outputs, loss=["mse", "mse"], metrics=[["mae"], ["mae"]]),
        "two outputs with losses by name": partial(two_outputs, loss={"price": "mse", "age": "mae"}),
        "two outputs with targets by name": partial(
            two_outputs, y={"price": Y, "age": BITS}, loss={"price": "mse", "age": "mae"}
        ),
        "a dict of outputs": partial(two_outputs, True, loss={"price": "mse", "age": "mae"}),
        "a dict for a list of inputs": partial(two_inputs, False, True),
        "a list for a dict of inputs": partial(two_inputs, True, False),
        "a mask": partial(masked, metrics=["accuracy"]),
        "a mask and weighted metrics": partial(masked, weighted_metrics=["accuracy"]),
        "a kernel penalty": lambda: trained(stack(dense(1, kernel_regularizer="l2"))),
        "an activity penalty": lambda: trained(stack(dense(1, activity_regularizer="l2"))),
        "a constraint": lambda: trained(stack(dense(1, kernel_constraint="non_neg"))),
        "add_loss": lambda: trained(stack(dense(1), Penalized())),
        "an average of the weights": lambda: plain(optimizer=keras.optimizers.SGD(use_ema=True)),
        "train_on_batch": partial(on_batches, "train_on_batch"),
        "test_on_batch": partial(on_batches, "test_on_batch"),
        "compiled_metrics in a train_step": lambda: trained(stack(kind=OwnStep)),
        "plain values from a train_step": lambda: trained(stack(kind=OwnLogs)),
        "a layer frozen after compile": frozen_after_compile,
        "a nested model called with training=False": nested_in_inference_mode,
        "MirroredStrategy": mirrored,
        "EarlyStopping that stops": partial(stopping, patience=2),
        "EarlyStopping that does not stop": partial(stopping, patience=9),
        "ReduceLROnPlateau": partial(
            with_callback, keras.callbacks.ReduceLROnPlateau, monitor="loss", patience=1
        ),
        "LearningRateScheduler": partial(
            with_callback, keras.callbacks.LearningRateScheduler, schedule=lambda epoch, rate: rate / 2
        ),
        "a callback's logs": batch_logs,
        "a Sequence": partial(from_batches, "Sequence"),
    }
    for kind in ("Sequence", "dataset", "repeated dataset", "generator"):
        cases[f"steps_per_epoch of a {kind}"] = partial(from_batches, kind, steps_per_epoch=2)
    for file in ("model.keras", "model.h5"):
        cases[f"load_model of {file}"] = partial(reloaded, file, only_weights=False)
    for file in ("model.keras", "model.h5", "model.weights.h5"):
        cases[f"load_weights of {file}"] = partial(reloaded, file, only_weights=True)
    for name, probe in cases.items():
        yield f"training with {name}", probe
