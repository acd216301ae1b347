"""Each of `explain`'s inspectors, and a reduction in forks, on real TensorFlow.

Finding a trouble takes many attempts and is tested elsewhere, so here one attempt stands for it.
"""

import json
import textwrap

import pytest

from tfrepro.api import searching
from tfrepro.investigations.explaining import compiles, layers, memory, speed
from tfrepro.investigations.explaining.inspector import Inspector
from tfrepro.model import (
    Aspect,
    ChangedResult,
    Cost,
    Culprit,
    Failure,
    Kind,
    Measure,
    Ratio,
    Shift,
    Signature,
)
from tfrepro.reports import explanation

pytestmark = pytest.mark.tensorflow


@pytest.fixture
def explained(tmp_path, monkeypatch, tensorflow_python):
    found = []

    def explain(source, method, *trouble, **keywords):
        monkeypatch.chdir(tmp_path)
        (tmp_path / "job.py").write_text(textwrap.dedent(source).lstrip("\n"))

        def search(investigation):
            [[witness]] = investigation.sampler.sample(investigation.jobs()[:1], 1)
            found.append(method(Inspector(investigation, witness), *trouble))
            return found[0]

        keywords = {"device": "cpu", "out": "out", "env": tensorflow_python, **keywords}
        searching.perform_search("explain", ("job.py",), keywords, lambda _: searching.single_search(search))
        return found[0]

    return explain


def cost(measure, old, new):
    return Cost(Ratio(measure, Shift.SLOWER, old, new, None, None, (3, 3)), 0.1, "old")


BAD = {"new_setenv": "BAD=1"}


def test_a_slowdown_is_shared_among_an_op_the_input_and_python(explained):
    source = """
        import os, time
        import tensorflow as tf
        from tensorflow import keras
        bad = "BAD" in os.environ
        def batches():
            while not time.sleep(0.15 * bad):
                yield tf.ones((1, 24, 24, 8)), tf.ones((1, 24, 24, 1))
        wide = keras.layers.Conv2D(16, 23 if bad else 1, padding="same", name="wide")
        model = keras.Sequential([keras.Input((24, 24, 8)), wide, keras.layers.Dense(1)])
        step = tf.function(lambda x: model(x))
        options = tf.data.Options()
        options.autotune.enabled = False  # or a prefetch would hide the input behind the step
        for x, _ in tf.data.Dataset.from_generator(batches, (tf.float32,) * 2).take(7).with_options(options):
            step(tf.tile(x, (96, 1, 1, 1)))
            time.sleep(0.15 * bad)
    """
    suspects = explained(source, speed.slower, cost(Measure.STEP, 0.01, 0.6), **BAD).suspects
    found = {(s.kind, s.name, s.layer, str(s.place or "")) for s in suspects}
    assert (Culprit.OP, "Conv2D", "wide", "job.py:8") in found
    assert (Culprit.PYTHON, "", "", "job.py:15") in found
    assert (Culprit.INPUT, "job.py:6") in {(s.kind, str(s.place)) for s in suspects}


def test_an_oom_names_its_line_its_op_and_what_held_the_memory(explained):
    source = """
        import tensorflow as tf
        cache = [tf.Variable(shared := tf.zeros((8, 1024, 1024))) for _ in range(3)]
        tf.ones((64, 1024, 1024))
    """
    where = explanation.where(found := explained(source, memory.exhausted, memory="256MiB"))
    assert where.startswith(
        "Fill ran out at job.py:3, asking for 256 MiB; 3 variables made at job.py:2 held 96 MiB"
    )
    assert Culprit.TENSORS not in {s.kind for s in found.suspects}  # `shared` is a variable's buffer
    assert "blocks of 32 MiB" in where


def test_a_leak_of_tensors_names_their_line(explained):
    source = """
        import tensorflow as tf
        step, kept = tf.function(lambda x: x + 1), []
        for _ in range(60):
            passing = tf.ones((1024, 1024))
            kept.append(step(passing))
            kept.append(passing[:1])
    """
    suspects = explained(source, memory.leak).suspects[:2]
    found = {str(s.place): s.detail for s in suspects if s.kind is Culprit.TENSORS and s.share > 0.3}
    assert found == {"job.py:5": "1024x1024", "job.py:6": "1x1024, which keeps all of 1024x1024 alive"}


def test_a_layer_a_namesake_a_models_own_weight_and_training_are_told_apart(explained, monkeypatch):
    source = """
        import os
        import numpy as np
        from tensorflow import keras
        bad, x = "BAD" in os.environ, np.ones((4, 3), "float32")
        odd = keras.layers.Rescaling(2.0 if bad else 1.0, name="odd")
        model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(4), odd, keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        model.evaluate(np.random.rand(20, 3), np.random.rand(20))
        def tower(name, activation=None):
            hidden = keras.layers.Dense(2, activation, kernel_initializer="ones", name="hidden")
            return keras.Sequential([hidden], name=name)
        class Net(keras.Model):
            def __init__(self, activation=None, gain=1.0):
                super().__init__()
                self.item, self.user = tower("item"), tower("user", activation)
                self.gain = self.add_weight(shape=(), initializer=keras.initializers.Constant(gain))
            def call(self, x):
                return (self.item(x) + self.user(x)) * self.gain
        Net(activation="tanh" if bad else None)(x)
        Net(gain=3.0 if bad else 1.0)(x)
        model = Net()
        model.compile(keras.optimizers.SGD(0.02 if bad else 0.001), "mse")
        model.fit(x, x[:, :2])
        model(x)
    """
    uses, compare = [], layers._compare  # one recording serves every model, which saves most of the time
    monkeypatch.setattr(layers, "_compare", lambda *args: uses.append(compare(*args)) or uses[-1])
    found = explained(source, layers.first_difference, ChangedResult("", "", "", "", Aspect.VALUES), **BAD)
    assert (found, found.compared) == (uses[0], 1)
    assert [(s.kind, s.layer, str(s.place)) for use in uses for s in use.suspects] == [
        (Culprit.LAYER, "odd", "job.py:5"),
        (Culprit.LAYER, "user/hidden", "job.py:10"),
        (Culprit.WEIGHTS, "", "job.py:20"),
        (Culprit.TRAINING, "", "job.py:23"),
    ]


def test_retracing_is_seen_with_the_log_captured_and_lengths_that_are_relaxed_are_not_blamed(explained):
    source = """
        import logging
        import tensorflow as tf
        tf.get_logger().handlers[:], tf.get_logger().propagate = [logging.NullHandler()], False
        @tf.function(reduce_retracing=True)
        def sample(tokens, temperature):
            return tokens / temperature
        for n in range(14):
            sample(tf.ones(n + 1), 1.0 + n % 9)
    """

    def explain(inspector):
        assert inspector.witness.result.finding(Kind.RETRACING)
        return compiles.repeated(inspector, Failure(Signature("retracing"), 1, 1))

    assert [s.name for s in explained(source, explain).suspects] == ["temperature"]


def test_a_recompile_names_the_op_that_needs_a_constant(explained):
    source = """
        import tensorflow as tf
        @tf.function(jit_compile=True)
        def pad(x, length):
            return x + tf.reduce_sum(tf.zeros([length]))
        for n in range(5):
            pad(tf.ones(2), tf.constant(n + 1))
    """
    found = explained(source, compiles.repeated, Failure(Signature("recompile"), 1, 1))
    assert found.subject == "pad"
    assert [(s.name, str(s.place)) for s in found.suspects] == [("zeros", "job.py:4"), ("length", "job.py:6")]
    assert found.suspects[1].detail.startswith("1, then 2")


@pytest.mark.long
def test_code_that_autograph_rewrote_survives_a_reduction(cli, tensorflow_python):
    source = """
        import tensorflow as tf

        @tf.function(jit_compile=True)
        def enlarge(images):
            if images.shape[0] > 9:
                print("never")
            return tf.image.resize(images, (4, 4), method="lanczos3")

        print("starting")
        enlarge(tf.ones((1, 2, 2, 1)))
    """
    done = cli(
        "shrink", cli.write("job.py", source), "--env", tensorflow_python, "--device", "cpu", "--out", "out"
    )
    assert done.returncode == 0, done.stdout
    text = (cli.folder / "out/smallest.py").read_text()
    assert "lanczos3" in text
    assert "print" not in text
    state = json.loads((cli.folder / "out/sources/reduction.json").read_text())
    [pruned] = state["drafts"][1]["files"].values()
    assert "never" not in pruned
    assert "starting" in pruned
    assert cli("bundle", "out").returncode == 0
    [issue] = cli.folder.glob("out/bundle-*/issue.md")
    assert issue.read_text().startswith("# XLA cannot compile ScaleAndTranslate")
    assert not any(path in issue.read_text() for path in ("site-packages", "tfrepro-copy", cli.folder.name))
