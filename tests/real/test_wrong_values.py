"""`explain` names the op that makes a NaN or another value, on real TensorFlow.

Each script does nothing until it is given a case, so that the attempt that stands for the trouble is cheap.
"""

import textwrap

import pytest

from tfrepro.investigations.explaining import ops, results
from tfrepro.investigations.explaining.inspector import Inspector
from tfrepro.model import Arises, Aspect, ChangedResult, Failure, Kind, Signature
from tfrepro.reports import explanation

pytestmark = pytest.mark.tensorflow

# Its layer makes NaNs and infinities in every step, and none of them does any harm.
TRAINING = """
    import os, sys
    case = os.environ.get("CASE") or sys.exit()
    import numpy as np, tensorflow as tf
    from tensorflow import keras
    x = np.random.normal(size=(64, 4)).astype("float32")
    y = x.sum(axis=1, keepdims=True)
    class Harmless(keras.layers.Layer):
        def call(self, h):
            masked = tf.nn.softmax(h + tf.constant([0, 0, 0, -np.inf]))
            logged = tf.nn.softmax(h + tf.math.log([1.0, 1, 1, 0]))
            return h + masked + logged + tf.stop_gradient(tf.where(h > 0, tf.math.log(h), 0))
    def length(h):
        return h + tf.sqrt(tf.reduce_sum(h * h, axis=1, keepdims=True))  # sqrt
    def undefined(labels, predictions):
        return tf.reduce_sum(predictions - predictions) / 0.0
    first = keras.layers.Dense(4, use_bias=False, name="first")  # first
    middle = [keras.layers.Lambda(length, name="scale"), Harmless(), keras.layers.Dropout(0.1)]
    model = keras.Sequential([keras.Input((4,)), first, *middle, keras.layers.Dense(1)])
    def fit(optimizer="adam", epochs=1, loss="mse", **settings):
        model.compile(optimizer, loss, metrics=[undefined], **settings)
        model.fit(x, y, batch_size=8, epochs=epochs, shuffle=False, verbose=0)
    optimizer = keras.optimizers.SGD(1e-3)
    def step(extra, left):
        with tf.GradientTape() as tape:
            out = model(x[:8], training=True)
            loss = tf.reduce_mean(tf.square(out - y[:8])) + 1e-6 * tf.reduce_mean(extra(out, left))
        weights = model.trainable_weights
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
        return loss
    def loop(step, extra, steps):
        for number in range(1, steps + 3):
            step(extra, tf.constant(steps - number, tf.float32))
    def guarded(out, left):
        z = tf.square(out) * left
        return tf.where(z > 0, tf.math.log(z), 0)  # log
    def attention(out, left):
        return tf.nn.softmax(out + tf.where(left > 0, 0.0, -np.inf))  # softmax
    exec(case)
"""


def line_of(source, mark):
    lines = textwrap.dedent(source).splitlines()
    [code] = [line.strip() for line in lines if line.endswith(f"# {mark}")]
    return code


@pytest.fixture
def inspect(investigate):
    def inspector_of(source, case):
        investigation = investigate(source, new_variables={"CASE": case})
        [[witness]] = investigation.sampler.sample(investigation.jobs()[1:], 1)
        return Inspector(investigation, witness)

    return inspector_of


@pytest.fixture
def nan_in(inspect):
    return lambda case: ops.of_nan_loss(inspect(TRAINING, case), Failure(Signature(Kind.NAN_LOSS), 1, 1))


@pytest.mark.parametrize("xla", [False, pytest.param(True, marks=pytest.mark.long)])
def test_a_gradient_in_fit_is_named_among_harmless_nans(nan_in, xla):
    found = nan_in(f"x[33] = 0; fit(jit_compile={xla})")
    op, wrong = found.suspects[0], found.wrong_value
    assert (op.name, op.layer, op.place.code) == ("Sqrt", "scale", line_of(TRAINING, "sqrt"))
    assert (wrong.arises, wrong.step, wrong.given, wrong.function) == (Arises.UNDEFINED, 5, ("0",), "length")
    assert (wrong.gradient, wrong.xla, wrong.in_keras, wrong.masked) == (True, xla, False, False)


def test_an_eager_gradient_is_named_where_the_forward_pass_is_masked(nan_in):
    found = nan_in("loop(step, guarded, 4)")
    op, wrong = found.suspects[0], found.wrong_value
    assert (op.name, op.place.code) == ("Log", line_of(TRAINING, "log"))
    assert (wrong.arises, wrong.step, wrong.gradient, wrong.masked) == (Arises.UNDEFINED, 4, True, True)


@pytest.mark.long
def test_a_mask_that_hides_a_whole_row_late_in_a_loop(nan_in):
    found = nan_in("loop(tf.function(step), attention, 500)")
    op, wrong = found.suspects[0], found.wrong_value
    assert (op.name, op.place.code) == ("Softmax", line_of(TRAINING, "softmax"))
    assert (wrong.value, wrong.given, wrong.step, wrong.gradient) == ("NaN", ("-inf",), 500, False)


@pytest.mark.long
def test_a_nan_in_the_data_is_no_op_s_fault(nan_in):
    found = nan_in("x[33, 1] = np.nan; fit()")
    op, wrong = found.suspects[0], found.wrong_value
    assert (op.layer, op.place.code) == ("first", line_of(TRAINING, "first"))
    assert (wrong.arises, wrong.source, wrong.step, wrong.in_keras) == (Arises.DATA, "batch", 5, True)


@pytest.mark.long
def test_training_that_diverges_overflows(nan_in):
    wrong = nan_in("fit(keras.optimizers.SGD(2.0), epochs=20)").wrong_value
    assert (wrong.arises, wrong.dtype) == (Arises.OVERFLOW, "float32")
    assert wrong.losses[1] > 1000 * wrong.losses[0]


@pytest.mark.long
def test_a_label_out_of_range_that_xla_does_not_refuse(nan_in):
    case = "y = 0 * y; y[33] = 7; model.add(keras.layers.Dense(3, 'softmax'))\n"
    case += "fit(loss='sparse_categorical_crossentropy', jit_compile=True)"
    found = nan_in(case)
    wrong = found.wrong_value
    assert found.suspects[0].name == "SparseSoftmaxCrossEntropyWithLogits"
    assert (wrong.refusal, wrong.step, wrong.xla) == ("InvalidArgumentError", 5, True)


def printed(old, new):
    return ChangedResult("line 1", new, "stdout", "", Aspect.TEXT, forms=(old, new), exact=True)


def test_a_printed_nan_is_traced_to_its_op_and_not_to_another(inspect):
    source = """
        import os, sys
        case = os.environ.get("CASE") or sys.exit()
        import tensorflow as tf
        print("unused", float(tf.constant(0.0) / 0.0))
        for left in (1.0, -1.0):
            print("root", float(tf.function(lambda x: tf.sqrt(x))(left)))  # sqrt
    """
    found = results.changed(inspect(source, "1"), printed("root 1.0", "root nan"))
    assert (found.suspects[0].name, found.suspects[0].place.code) == ("Sqrt", line_of(source, "sqrt"))
    assert (found.wrong_value.arises, found.wrong_value.given) == (Arises.UNDEFINED, ("-1",))


@pytest.mark.long
def test_an_infinity_that_only_xla_makes(inspect):
    source = """
        import os, sys
        case = os.environ.get("CASE") or sys.exit()
        import tensorflow as tf
        @tf.function(jit_compile=True)
        def total(x):
            return tf.reduce_sum(2 * tf.math.lgamma(x))  # lgamma
        print("total", float(total(tf.constant([3.0, 1e-39]))))
    """
    found = results.changed(inspect(source, "1"), printed("total 209.3", "total inf"))
    op, wrong = found.suspects[0], found.wrong_value
    assert (op.name, op.place.code) == ("Lgamma", line_of(source, "lgamma"))
    assert (wrong.arises, wrong.value, wrong.xla) == (Arises.COMPILED, "inf", True)


COMPUTING = """
    import os
    import tensorflow as tf
    case = os.environ.get("CASE")
    x = tf.random.normal((4, 5))
    @tf.function(jit_compile=case == "xla")
    def peaks(values):
        scaled = values * 2 + 1
        highest = tf.math.unsorted_segment_max(scaled, [0, 0, 1], 2)  # max
        return highest - 1
    print(peaks(tf.constant([8.0, float("nan"), 3.0])))
    gram = tf.matmul(x, x, transpose_b=True)
    bent = tf.nn.leaky_relu(gram - 9, alpha=0.3 if case == "alpha" else 0.2)  # relu
    print(tf.reduce_sum(bent))
"""


def test_an_op_that_differs_under_xla(inspect):
    found = ops.first_to_differ(inspect(COMPUTING, "xla"), 1e-3)
    [op], wrong = found.suspects, found.wrong_value
    assert (op.name, op.place.code) == ("UnsortedSegmentMax", line_of(COMPUTING, "max"))
    assert (wrong.arises, wrong.xla, wrong.value, wrong.expected) == (Arises.COMPILED, True, "17", "NaN")
    assert not wrong.is_mathematical
    assert explanation.foremost_place(found) == op.place


@pytest.mark.long
def test_a_line_that_runs_another_op_on_each_side(inspect):
    found = ops.first_to_differ(inspect(COMPUTING, "alpha"), 1e-3)
    assert (found.suspects[0].name, found.suspects[0].place.code) == ("LeakyRelu", line_of(COMPUTING, "relu"))
    assert found.wrong_value.arises is Arises.REWRITTEN


@pytest.mark.long
def test_no_op_is_named_where_the_sides_agree(inspect):
    found = ops.first_to_differ(inspect(COMPUTING, "same"), 1e-3)
    assert not found.decided
    assert not found.suspects
