"""Saved models as workloads, on real TensorFlow."""

import re
import subprocess

import pytest

from tfrepro.catalog import models

pytestmark = pytest.mark.tensorflow

LAYERS = """
    import keras

    class Twice(keras.layers.Layer):
        def call(self, x):
            return 2 * x
"""
# One process saves the models and runs tfrepro's script on most, since each import takes seconds.
SAVE = """
    import runpy, sys
    import keras, numpy as np
    from layers import Twice

    words, extra = keras.Input((None,), name="words"), keras.Input((3,), name="extra")
    pooled = keras.layers.GlobalAveragePooling1D()(keras.layers.Embedding(50, 4)(words))
    both = keras.layers.Concatenate()([pooled, Twice()(extra)])
    keras.Model({"words": words, "extra": extra}, both).save("two.keras")
    plain = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    plain.save("plain.h5")
    plain.export("exported", verbose=False)
    for name in ("code.keras", "code.h5"):
        keras.Sequential([keras.Input((2,)), keras.layers.Lambda(lambda x: x, output_shape=(2,))]).save(name)
    np.savez("named.npz", words=np.ones((2, 5)), extra=np.ones((2, 3)))
    np.savez("other.npz", a=np.ones(1), b=np.ones(1))

    script = sys.argv[1]
    for line in sys.argv[2:]:
        sys.argv = [script, "--steps", "2", *line.split()]
        try:
            runpy.run_path(script, run_name="__main__")
            print("=", "ran")
        except BaseException as error:
            print("=", " ".join(str(error).split()))
"""
ENDINGS = {
    "plain.h5": "ran",
    "exported": "ran",
    "exported --signature other": "serving_default",
    "two.keras": "Twice",
    "two.keras --import layers --inputs named.npz": "ran",
    "two.keras --import layers --inputs other.npz": "extra, words.*--inputs.*a, b",
    "code.keras": "safe_mode",
    "code.h5": "--unsafe",
    "code.keras --unsafe": "ran",
}


def test_a_model_is_loaded_fed_and_timed(cli, tensorflow_python):
    cli.write("layers.py", LAYERS)
    command = [tensorflow_python, cli.write("save.py", SAVE), models.SCRIPT, *ENDINGS]
    done = subprocess.run(command, cwd=cli.folder, capture_output=True, text=True)
    endings = [line for line in done.stdout.splitlines() if line.startswith("= ")]
    assert len(endings) == len(ENDINGS), done.stderr
    for line, expected in zip(endings, ENDINGS.values(), strict=True):
        assert re.search(expected, line)

    cli(
        "run",
        "two.keras",
        "--env",
        tensorflow_python,
        "--device",
        "cpu",
        "--out",
        "out",
        "--",
        "--import",
        "layers",
    )
    [record] = cli.records()
    assert (record.ok, record.result.metrics.steps) == (True, 50)
    assert {output.shape for output in record.evidence.outputs.items} == {(8, 7)}
