"""TensorFlow writes from native code, which no hook in Python would see."""

import subprocess

import pytest

import tfrepro
from tfrepro import environments
from tfrepro.model import Change

pytestmark = pytest.mark.tensorflow

CHECKPOINTS = """
    import os
    import tensorflow as tf
    step = tf.Variable(0)
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(step=step), os.path.expanduser("~/runs"), 2)
    manager.restore_or_initialize()
    print("resumed at", int(step))
    for _ in range(3):
        step.assign_add(1)
        manager.save()
    if tf.io.gfile.exists("stale"):
        tf.io.gfile.rmtree("stale")
    with tf.summary.create_file_writer("logs").as_default():
        tf.summary.write("loss", 0.5, step=1)
"""


def test_checkpoints_under_the_home_folder_are_not_rotated_away(any_machine, tensorflow_python):
    machine = any_machine
    script = machine.write("train.py", CHECKPOINTS)
    subprocess.run([tensorflow_python, script], cwd=machine.folder, env=machine.environ, check=True)
    machine.fill("stale/deep", 2)
    machine.tfrepro("run", script, "--repeat", 2, python=tensorflow_python)
    assert ["resumed at 3" in log for log in machine.logs()] == [True, True]
    for record in machine.attempts():
        assert (record.ok, record.evidence.refused) == (True, ())
        assert {"stale/", "~/runs/ckpt-2.index"} <= set(record.evidence.deleted)
        assert "~/runs/ckpt-6.index" in record.evidence.created


def test_a_tree_that_tensorflow_may_not_remove_is_no_failure(docker, tensorflow_python):
    docker.fill("../elsewhere/stale", 2)
    script = docker.write("a.py", f"import tensorflow as tf\ntf.io.gfile.rmtree('{docker.elsewhere}/stale')")
    docker.tfrepro("run", script, "--repeat", 2, python=tensorflow_python)
    assert [record.result.obstructed for record in docker.attempts()] == [True, True]


@pytest.fixture(scope="session")
def keras_2():
    return environments.provide(environments.parse("2.15.1"), environments.Needs()).python


@pytest.mark.long
def test_an_export_that_keras_3_refuses_is_not_read_from_the_old_side(
    any_machine, keras_2, tensorflow_python
):
    source = """
        import os
        import tensorflow as tf
        if not os.path.isdir("served"):
            tf.keras.Sequential([tf.keras.Input((2,)), tf.keras.layers.Dense(1)]).save("served")
        tf.saved_model.load("served")
    """
    any_machine.tfrepro(
        "check", any_machine.write("a.py", source), "--new", tensorflow_python, python=keras_2
    )
    [case] = tfrepro.load(any_machine.out).comparison.cases
    assert (case.change, case.troubles[0].signature.name) == (Change.REGRESSED, "ValueError")


@pytest.mark.long
def test_weights_that_keras_3_does_not_restore_are_a_changed_result(any_machine, keras_2, tensorflow_python):
    source = """
        import tensorflow as tf
        layer = tf.keras.layers.Dense(1, kernel_initializer="ones")
        model = tf.keras.Sequential([tf.keras.Input((1,)), layer])
        manager = tf.train.CheckpointManager(tf.train.Checkpoint(model=model), "saved", 1)
        manager.restore_or_initialize()
        layer.kernel.assign(layer.kernel * 2)
        manager.save()
        print("output", float(model(tf.ones((1, 1)))[0, 0]))
    """
    machine, script = any_machine, any_machine.write("a.py", source)
    subprocess.run([keras_2, script], cwd=machine.folder, env=machine.environ, check=True)
    assert machine.tfrepro("check", script, "--new", tensorflow_python, python=keras_2).returncode == 1


def test_keras_downloads_once_for_all_attempts(machine, tensorflow_python, server):
    source = f"""
        import keras
        assert open(keras.utils.get_file("weights.h5", "{server.url}/weights")).read() == "weights"
    """
    done = machine.tfrepro("run", machine.write("a.py", source), "--repeat", 2, python=tensorflow_python)
    assert (done.returncode, server.asked) == (0, ["/weights"])
