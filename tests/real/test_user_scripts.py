"""Unchanged user scripts, on real TensorFlow."""

import subprocess

import pytest

import tfrepro
from support.attempts import attempt
from support.cli import REPOSITORY
from tfrepro.model import ExitCode, Kind, Outcome, Rerun

pytestmark = pytest.mark.tensorflow

MODEL = """
    import os
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    import numpy as np, tensorflow as tf
    x = np.ones((100, 4), "float32")
    model = tf.keras.Sequential([tf.keras.layers.Dense(1, input_shape=(4,))])
"""


def test_keras_batches_are_steps_and_a_leak_is_found_although_the_script_is_silent(
    tmp_path, tensorflow_python
):
    source = """
        held = []
        keep = lambda batch, logs: held.append(b"x" * (4 << 20))
        leak = tf.keras.callbacks.LambdaCallback(on_train_batch_end=keep)
        model.compile("sgd", "mse", jit_compile=True)
        model.fit(x, x[:, :1], batch_size=8, epochs=4, verbose=0, callbacks=[leak])
        model.evaluate(tf.data.Dataset.from_tensor_slices((x, x[:, :1])).batch(50).prefetch(1), verbose=0)
        model.predict(x, verbose=0)
    """
    done = attempt(tmp_path, MODEL, source, python=tensorflow_python)
    assert (done.result.outcome, done.result.metrics.steps) == ("ok", 4 * 13 + 2 + 4)
    assert [step.examples for step in done.timeline.steps[-8:]] == [8, 4, 50, 50, 32, 32, 32, 4]
    assert [finding.kind for finding in done.result.findings] == [Kind.MEMORY_GROWTH]
    assert done.result.metrics.growth_mib_per_step == pytest.approx(4, rel=0.25)
    assert [step.host_mib is None for step in done.timeline.steps[-4:]] == [False, True, True, True]
    assert done.timeline.steps[0].compiles == done.timeline.steps[12].compiles == 1


def test_a_stuck_generator_is_a_hang_in_the_input_pipeline(tmp_path, tensorflow_python):
    source = """
        import threading
        def batches():
            for _ in range(3):
                yield x, x[:, :1]
            threading.Event().wait()
        model.compile("sgd", "mse")
        spec = (tf.TensorSpec((100, 4)), tf.TensorSpec((100, 1)))
        model.fit(tf.data.Dataset.from_generator(batches, output_signature=spec), verbose=0)
    """
    done = attempt(tmp_path, MODEL, source, python=tensorflow_python, blocked_s=3)
    assert (done.result.outcome, done.evidence.steps) == (Outcome.HANG, 3)
    assert (done.evidence.activity, done.result.stage) == ("blocked", "input_pipeline")
    assert "[native] tensorflow::" in done.stacks


def test_the_allocators_wait_is_no_hang_even_with_a_short_limit(tmp_path, tensorflow_python):
    source = "import tensorflow as tf\ntf.random.uniform((1000, 1000, 100))"
    variables = {"TF_ENABLE_ONEDNN_OPTS": "0"}
    done = attempt(
        tmp_path, source, python=tensorflow_python, memory=64 << 20, variables=variables, blocked_s=2
    )
    assert (done.result.outcome, done.result.oom_source) == ("oom", "allocator")


def test_the_gpu_cap_reaches_the_options_that_tensorflow_would_start_with(tensorflow_python):
    """No GPU is needed: the context is told of one, and asked for its options without being started."""
    source = """if True:
        from unittest import mock
        from tfrepro.worker.imports import ImportWatcher
        from tfrepro.worker.runtime import Runtime
        watcher = ImportWatcher()
        Runtime(mock.Mock(), gpu=True, gpu_cap_mib=2048).install(watcher)
        watcher.install()
        from tensorflow.python.eager import context
        current, gpu = context.context(), context.PhysicalDevice("/physical_device:GPU:0", "GPU")
        current._physical_devices, current._visible_device_list = [gpu], [gpu]
        current._memory_growth_map, current._pluggable_devices = {gpu: True}, []
        for own in (None, 1000, 9000):
            if own:
                current._virtual_device_map = {gpu: [context.LogicalDeviceConfiguration(own)]}
            print(*current.config.gpu_options.experimental.virtual_devices[0].memory_limit_mb)
    """
    done = subprocess.run(
        [tensorflow_python, "-c", source], cwd=REPOSITORY / "harness", capture_output=True, text=True
    )
    assert done.stdout.split() == ["2048.0", "1000.0", "2048.0"], done.stderr


def test_a_bundle_that_ends_in_another_xla_error_is_not_verified(cli, tensorflow_python):
    source = """
        import os
        import tensorflow as tf
        op = (lambda x: tf.py_function(abs, [x], x.dtype)) if os.path.exists("choice") else tf.as_string
        tf.function(op, jit_compile=True)(tf.ones(2))
    """
    cli.write("choice", "")
    cli("run", cli.write("s.py", source), "--env", tensorflow_python, "--device", "cpu", "--out", "out")
    [original] = cli.records()
    assert original.result.finding(Kind.XLA_UNSUPPORTED).details["op"] == "EagerPyFunc"
    bundled = tfrepro.bundle(cli.folder / "out")
    verification = bundled.verification
    assert (bundled.exit_code, verification.status) == (ExitCode.UNDECIDED, Rerun.DIFFERENT)
    [rerun] = verification.records
    assert rerun.result.finding(Kind.XLA_UNSUPPORTED).details["op"] == "AsString"
    assert "AsString" in verification.detail


def test_compiles_are_counted_on_the_release_that_ignores_vmodule(cli):
    body = "import tensorflow as tf\nf = tf.function(tf.square, jit_compile=True)\n"
    script = cli.write("shapes.py", body + "for n in range(1, 6): f(tf.ones(n))")
    cli("run", script, "--env", "2.20.0", "--device", "cpu", "--out", "out")
    assert [(row["outcome"], row["xla_compiles"]) for row in cli.rows()] == [("ok", "5")]
