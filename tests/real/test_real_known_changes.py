"""`check` from Keras 2 to Keras 3, on a script that meets a known change and a changed default."""

import pytest

import tfrepro
from support.answers import only_case
from tfrepro.model import Change, ChangedSetting, ExitCode

pytestmark = [pytest.mark.tensorflow, pytest.mark.long, pytest.mark.timeout(1800)]

SCRIPT = """
    import numpy as np
    import tensorflow as tf

    class Doubling(tf.keras.layers.Layer):  # Keras reads the arguments of the `__init__` that it inherits
        def call(self, x):
            return 2 * x

    Doubling(name="doubling").get_config()
    x = np.random.rand(8, 3).astype("float32")
    model = tf.keras.Sequential([tf.keras.Input((3,)), tf.keras.layers.Dense(2, "hard_sigmoid")])
    model.compile(tf.keras.optimizers.Lion({arguments}), "mse")
    model.fit(x, x[:, :2], epochs=2, verbose=0)
    model.predict(x, verbose=0)
"""


def test_each_cause_is_named_and_the_remedy_with_accept_passes(cli, tmp_path, tensorflow_python):
    def check(arguments, out, **options):
        script = tmp_path / cli.write("train.py", SCRIPT.format(arguments=arguments))
        sides = {"old": "2.15.1", "new": tensorflow_python, "device": "cpu"}
        return tfrepro.check(script, judge="results", out=tmp_path / out, **sides, **options)

    done = check("", "first")
    case = only_case(done.folder)
    assert case.change is Change.RESULTS_CHANGED
    assert case.known_changes == ["hard_sigmoid"]
    assert case.troubles[0].settings == (
        ChangedSetting("Lion", "learning_rate", "0.0001", "0.001", "train.py:11"),
    )
    assert done.comparison.with_keras_2.endswith("--new-switch legacy_keras")

    done = check("learning_rate=0.0001", "second", accept="hard_sigmoid")
    assert done.exit_code == ExitCode.OK
    assert only_case(done.folder).accepted == ("hard_sigmoid",)
