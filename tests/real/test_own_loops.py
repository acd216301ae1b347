"""Loops that a script writes itself, on real TensorFlow."""

import subprocess
from pathlib import Path

import pytest

from support.attempts import attempt
from tfrepro.model import Kind, Series

pytestmark = pytest.mark.tensorflow

SCRIPT = Path(__file__).with_name("loops_script.py")


def test_each_style_of_loop_has_steps_and_computes_what_it_would_unwatched(tmp_path, tensorflow_python):
    done = attempt(tmp_path, SCRIPT.read_text(), python=tensorflow_python)
    printed = (tmp_path / "stdout.txt").read_text()
    assert printed == subprocess.run([tensorflow_python, SCRIPT], capture_output=True, text=True).stdout
    assert (done.result.outcome, done.result.findings) == ("ok", ())

    found = done.timeline.series()
    assert [(Series.of(steps[0].series), [step.examples for step in steps]) for steps in found] == [
        (Series("update"), [6] * 5),
        (Series("function", "prepare"), [None] * 14),
        (Series("train_function", "train"), [8, 8, 3, 8, 8, 3, 8]),
        (Series("train_on_batch"), [5] * 4),
        (Series("train"), [2] * 3),
        (Series("model"), [2] * 3),
        (Series("model"), [7] * 2),
    ]
    for word, steps in (("eager", found[0]), ("compiled", found[2])):
        losses = [float(line.split()[1]) for line in printed.splitlines() if line.startswith(word)]
        assert [step.loss for step in steps] == losses
    assert found[3][0].loss == 4
    assert (Series.of(done.evidence.series).name, done.result.metrics.steps) == ("train", 7)


def test_two_optimizers_are_two_series(tmp_path, tensorflow_python):
    source = """
        import tensorflow as tf
        weight, first, second = tf.Variable(1.0), tf.keras.optimizers.SGD(), tf.keras.optimizers.SGD()
        for step in range(6):
            first.apply_gradients([(tf.constant(1.0), weight)])
            if step % 2:
                second.apply_gradients([(tf.constant(1.0), weight)])
    """
    found = attempt(tmp_path, source, python=tensorflow_python).timeline.series()
    assert [len(steps) for steps in found] == [6, 3]


def test_a_cache_that_fills_is_no_leak_and_hides_none_once_it_is_full(tmp_path, tensorflow_python):
    source = """
        import tensorflow as tf
        data = tf.data.Dataset.range(100).map(lambda _: tf.random.normal([512, 512])).cache()
        total, kept = tf.function(tf.reduce_sum), []
        for epoch in range(2):
            for batch in data:
                total(batch)
                kept.append(b"x" * (epoch * 3 << 20))
        print(*map(batch_size, [ones.batch(64).rebatch(4).prefetch(1), ones.batch(8).unbatch(), windows]))
    """
    sizes = """
        import tensorflow as tf
        from _tfrepro_worker.datasets import batch_size
        ones = tf.data.Dataset.from_tensor_slices(tf.ones((128, 3))).map(lambda x: x[x > 0])
        windows = ones.batch(16).flat_map(lambda x: tf.data.Dataset.from_tensor_slices(x).batch(2))
    """
    done = attempt(tmp_path, sizes, source, python=tensorflow_python)
    assert done.result.finding(Kind.MEMORY_GROWTH).details["mib_per_step"] == pytest.approx(3, rel=0.2)
    assert {step.host_mib for step in done.timeline.steps[:100]} == {None}
    assert "cache" in done.evidence.notes[0]
    assert (tmp_path / "stdout.txt").read_text() == "4 None None\n"


def test_a_hang_names_the_fork_that_was_made_after_tensorflow_started(tmp_path, tensorflow_python):
    source = """
        import os, tensorflow as tf
        total = lambda: tf.data.Dataset.range(9).prefetch(1).reduce(tf.constant(0, "int64"), tf.add)
        total()
        os.wait() if os.fork() else total()
    """
    done = attempt(tmp_path, source, python=tensorflow_python, blocked_s=2)
    assert (done.result.outcome, done.evidence.stuck_fork) == ("hang", True)
    assert "forked" in done.result.summary
