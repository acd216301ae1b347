"""Raise many real errors in one process, and print what the worker says of each, as JSON.

Its argument is the folder that holds the package `worker`.
"""

# ruff: noqa: E402
import json
import os
import sys
import tempfile

sys.path.append(sys.argv[1])
from worker import forensics, raisers
from worker.imports import ImportWatcher

sys.path.pop()
watcher = ImportWatcher()
raisers.install(watcher)
watcher.install()

import numpy as np
import tensorflow as tf
from tensorflow import keras

layers = keras.layers
X = np.ones((8, 4), "float32")
Y = np.ones((8, 1), "float32")
FOLDER = tempfile.mkdtemp()
CASES = {}


def case(function):
    CASES[function.__name__] = function


def model(units=1, loss="mse", **options):
    made = keras.Sequential([keras.Input((4,)), layers.Dense(units)])
    made.compile("sgd", loss, **options)
    return made


def fit(made, x=X, y=Y, **options):
    return made.fit(x, y, verbose=0, **options)


# Mistakes, which every release refuses.
CASES.update(
    undefined_name=lambda: undefined,  # noqa: F821
    missing_file=lambda: np.load("no_such_rows.npy"),
    missing_model=lambda: keras.models.load_model("no_such_model.keras"),
    missing_record=lambda: list(tf.data.TFRecordDataset("no_such.tfrecord")),
    missing_package=lambda: __import__("no_such_package"),
    bad_json=lambda: json.loads("{"),
    bad_index=lambda: X[9],
    bad_reshape=lambda: np.reshape(X, (3, 3)),
    misspelt_layer=lambda: layers.Dens(3),
    misspelt_argument=lambda: layers.Dense(3, activaton="relu"),
    misspelt_op_argument=lambda: tf.reduce_sum(X, axes=0),
    misspelt_activation=lambda: layers.Dense(3, activation="rleu"),
    misspelt_loss=lambda: fit(model(loss="msee")),
    missing_argument=lambda: layers.Conv2D(3),
    negative_units=lambda: layers.Dense(-1),
    wrong_width=lambda: fit(model(), np.ones((8, 5))),
    wrong_rank=lambda: layers.Conv2D(2, 3)(keras.Input((4,))),
    wrong_count=lambda: fit(model(), X, Y[:5]),
    wrong_targets=lambda: fit(model(3, "categorical_crossentropy"), X, np.ones((8, 2))),
    wrong_loss_shapes=lambda: fit(model(3), X, np.ones((8, 2))),
    label_too_large=lambda: fit(model(3, "sparse_categorical_crossentropy"), X, Y * 7),
    not_compiled=lambda: fit(keras.Sequential([layers.Dense(1)])),
    eager_matmul=lambda: tf.matmul(X, X),
    eager_dtypes=lambda: tf.constant(1) + tf.constant(1.0),
    eager_gather=lambda: tf.gather(X, [99]),
    traced_matmul=lambda: tf.function(lambda x: tf.matmul(x, x))(tf.constant(X)),
    traced_numpy=lambda: tf.function(lambda x: x.numpy())(tf.constant(X)),
    traced_variable=lambda: tf.function(lambda: tf.Variable(1.0) + 1)(),
    ragged_constant=lambda: tf.constant([[1], [1, 2]]),
    no_gradients=lambda: keras.optimizers.SGD().apply_gradients([(None, tf.Variable(1.0))]),
    tf1_placeholder=lambda: tf.placeholder(tf.float32),
)


@case
def mistake_in_a_layer():
    class Scale(layers.Layer):
        def call(self, x):
            return x * self.factor

    fit(keras.Sequential([Scale()])(X))


@case
def mistake_in_a_traced_function():
    @tf.function
    def step(x):
        return x * {}["rate"]

    step(tf.constant(X))


@case
def mistake_in_a_generator():
    def rows():
        yield 1 / 0

    list(tf.data.Dataset.from_generator(rows, output_signature=tf.TensorSpec(())))


@case
def tape_used_twice():
    x = tf.Variable(1.0)
    with tf.GradientTape() as tape:
        y = x * x
    tape.gradient(y, x)
    tape.gradient(y, x)


# What Keras 2 took, and Keras 3 does not.
CASES.update(
    lr=lambda: keras.optimizers.Adam(lr=0.1),
    workers=lambda: fit(model(), workers=1),
    checkpoint_name=lambda: keras.callbacks.ModelCheckpoint("a.ckpt", save_weights_only=True),
    save_to_folder=lambda: model().save(os.path.join(FOLDER, "saved")),
    save_format=lambda: model().save(os.path.join(FOLDER, "m"), save_format="tf"),
    weights_name=lambda: model().save_weights(os.path.join(FOLDER, "w")),
    legacy_optimizer=lambda: keras.optimizers.legacy.Adam(),
    removed_layer=lambda: layers.LocallyConnected1D(2, 2),
    removed_module=lambda: layers.experimental.preprocessing.Rescaling(2.0),
    removed_method=lambda: keras.metrics.Mean().reset_states(),
    removed_attribute=lambda: keras.optimizers.Adam().lr,
    removed_property=lambda: model().layers[0].output_shape,
    removed_function=lambda: keras.backend.set_learning_phase(0),
    batch_input_shape=lambda: layers.LSTM(2, batch_input_shape=(1, 2, 3)),
    op_on_keras_tensor=lambda: tf.reduce_sum(keras.Input((4,))),
    slash_in_name=lambda: layers.Dense(1, name="a/b"),
    weight_by_position=lambda: layers.Layer().add_weight("kernel", shape=(1,)),
    loss_reduction=lambda: keras.losses.MeanSquaredError(reduction="auto"),
    monitor_without_mode=lambda: fit(
        model(metrics=["mae"]), callbacks=[keras.callbacks.EarlyStopping(monitor="other")]
    ),
)


@case
def removed_import():
    from keras.preprocessing.text import Tokenizer  # noqa: F401


@case
def removed_name():
    from keras.layers import ThresholdedReLU  # noqa: F401


@case
def renamed_history():
    callback = keras.callbacks.ReduceLROnPlateau(monitor="loss")
    return fit(model(), callbacks=[callback]).history["lr"]


# Errors that do not say whose they are, and upstream's.
@case
def own_assertion():
    assert float(tf.reduce_sum(X)) == 0


@case
def fused_bias():
    def product(a, shift):
        return tf.matmul(a, a, transpose_a=True) + shift

    tf.function(product)(tf.constant(X), tf.ones((1, 4)))


@case
def no_xla_kernel():
    resize = tf.function(lambda x: tf.image.resize(x, (2, 2), method="lanczos3"), jit_compile=True)
    resize(tf.ones((1, 4, 4, 1)))


@case
def python_under_xla():
    tf.function(lambda x: tf.numpy_function(np.sin, [x], tf.float32), jit_compile=True)(tf.constant(X))


@case
def config_of_keras_2():
    config = layers.DepthwiseConv2D(3).get_config()
    layers.DepthwiseConv2D.from_config({**config, "gro" + "ups": 1})


found = {}
for name, function in CASES.items():
    try:
        function()
        found[name] = None
    except Exception as error:  # noqa: BLE001
        found[name] = forensics.describe(error, __file__)
print(json.dumps(found))
