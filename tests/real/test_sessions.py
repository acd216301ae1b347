"""`Session.run` on real TensorFlow: its steps, its cut, a graph that grows and a wait on a queue."""

from pathlib import Path

import pytest

from support.attempts import attempt
from tfrepro.investigations.explaining import memory
from tfrepro.investigations.explaining.inspector import Inspector
from tfrepro.model import Culprit, Kind, Series, Stage

pytestmark = pytest.mark.tensorflow

SCRIPT = Path(__file__).with_name("sessions_script.py")
V1 = """
    import numpy as np, tensorflow.compat.v1 as tf
    tf.disable_eager_execution()
"""


def test_each_way_to_run_a_graph_has_steps_losses_and_results(tmp_path, tensorflow_python, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = attempt(tmp_path, SCRIPT.read_text(), python=tensorflow_python)
    assert (done.result.outcome, done.result.findings) == ("ok", ())

    found = done.timeline.series()
    assert [(Series.of(steps[0].series).kind, [step.examples for step in steps]) for steps in found] == [
        ("session", [None] * 6),
        ("train_session", [8] * 6),
        ("train_session", [5] * 3),
        ("model_session", [7] * 3),
        ("train_session", [2] * 4),
    ]
    printed = (tmp_path / "stdout.txt").read_text().split()
    assert [step.loss for step in found[1]] == [float(word) for word in printed[1::2]]
    assert [step.loss for step in found[2] + found[3]] == [None] * 6
    assert found[4][0].loss == 9
    assert done.result.metrics.steps == 6
    assert (7, 1) in [item.shape for item in done.evidence.outputs.items if item.where == "script.py:34"]


def test_a_pass_of_several_calls_is_one_step_of_the_cut_and_a_loss_fetched_apart_is_seen(
    tmp_path, tensorflow_python
):
    source = """
        weight = tf.Variable(1.0)
        root = tf.sqrt(weight)
        train = tf.train.GradientDescentOptimizer(0.1).minimize(root)
        session, passes = tf.Session(), 0
        session.run(tf.global_variables_initializer())
        while True:
            session.run(weight)
            session.run(train)
            if passes % 10 == 9:
                session.run(root)
            passes += 1
        print(passes)
    """
    done = attempt(tmp_path, V1, source, python=tensorflow_python, max_steps=30)
    assert (done.result.outcome, done.evidence.cut.step, done.result.metrics.steps) == ("ok", 30, 30)
    assert (tmp_path / "stdout.txt").read_text() == "30\n"
    assert done.result.finding(Kind.NAN_LOSS).details == {"step": 20}
    assert Kind.NAN_LOSS not in done.result.unmeasured


def inspector_of(investigation):
    [[witness]] = investigation.sampler.sample(investigation.jobs()[:1], 1)
    return Inspector(investigation, witness)


def test_a_graph_that_grows_is_a_leak_at_the_line_that_adds_to_it(investigate):
    source = """
        image = tf.Variable(np.zeros(4, "float32"))
        with tf.Session() as session:
            session.run(tf.global_variables_initializer())
            for number in range(25):
                session.run(tf.assign(image, np.ones(4, "float32")))
                if number < 4:
                    tf.train.Saver()
    """
    inspector = inspector_of(investigate(V1.replace("    ", " " * 8) + source))
    assert inspector.witness.result.finding(Kind.MEMORY_GROWTH)
    lines = inspector.witness.evidence.graph_growth
    # When the savers begin and when they stop, what is added is new, and so starts no round.
    assert [(growth.by, growth.times) for growth in lines] == [("tf.assign", 23), ("tf.train.Saver", 4)]
    [suspect] = [each for each in memory.leak(inspector).suspects if each.kind is Culprit.GRAPH_GROWTH]
    assert (suspect.name, suspect.count) == ("tf.assign", 23)  # savers were made only early on
    assert suspect.place.code.startswith("session.run(tf.assign")


def test_a_pass_through_the_variables_adds_to_the_graph_once(tmp_path, tensorflow_python):
    source = """
        x = tf.placeholder(tf.float32, ())
        weights = [tf.Variable(0.0) for _ in range(22)]
        y = x * tf.add_n(weights)
        session = tf.Session()
        for checkpoint in range(2):
            for weight in weights:
                session.run(weight.assign(1.0))
                session.run(tf.abs(weight))
        for weight in weights:
            session.run(tf.assign(weight, x), {x: 2.0})
        for weight in weights[:5]:
            session.run(y + weight, {x: 1.0})
    """
    done = attempt(tmp_path, V1, source, python=tensorflow_python)
    assert (done.result.outcome, done.result.findings) == ("ok", ())
    most, *others = done.evidence.graph_growth
    assert most.times == 5  # the model is fed between these
    assert {growth.times for growth in others} == {2}


QUEUES = """
    point = tf.train.slice_input_producer([np.ones((9, 2), "float32")])
    points = tf.train.batch(point, 3, name="batch")
    session = tf.Session()
"""


@pytest.mark.parametrize(
    ("lines", "queue", "missing_runners"),
    [
        ("session.run(points)", "batch/fifo_queue", ["batch/fifo_queue", "input_producer/input_producer"]),
        pytest.param(
            "tf.get_collection('queue_runners')[1].create_threads(session, daemon=True, start=True)\n"
            "session.run(points)",
            "batch/fifo_queue",
            ["input_producer/input_producer"],
            marks=pytest.mark.long,
        ),
        pytest.param(
            "tf.train.start_queue_runners(session)\nsession.run(points)\n"
            "session.run(tf.FIFOQueue(1, 'int32', name='own').dequeue())",
            "own",
            [],
            marks=pytest.mark.long,
        ),
    ],
)
def test_a_hang_names_the_queue_and_the_runners_that_did_not_start(
    tmp_path, tensorflow_python, lines, queue, missing_runners
):
    done = attempt(tmp_path, V1, QUEUES, lines, python=tensorflow_python, blocked_s=2)
    assert (done.result.outcome, done.result.stage) == ("hang", Stage.QUEUE_WAIT)
    queues = done.evidence.queues
    assert [use.queue for use in queues if not use.upstream] == [queue]
    assert [use.queue for use in queues if use.runner_missing] == missing_runners
    assert queues[0].called_at.line == len((tmp_path / "script.py").read_text().splitlines())


@pytest.mark.long
def test_a_thread_that_polls_the_session_hides_no_hang(tmp_path, tensorflow_python):
    source = """
        import threading, time
        def poll(size=tf.get_collection("queue_runners")[1].queue.size()):
            while not time.sleep(0.5):
                session.run(size)
        threading.Thread(target=poll, daemon=True).start()
        session.run(points)
    """
    done = attempt(tmp_path, V1, QUEUES, source, python=tensorflow_python, blocked_s=2, deadline_s=60)
    assert (done.result.outcome, done.result.stage, done.evidence.steps) == ("hang", Stage.QUEUE_WAIT, 0)
