"""When a queue is blamed for a hang, and when a graph that grows is a finding."""

from dataclasses import replace

import pytest

from support.attempts import case_of
from tfrepro.diagnosis import diagnose
from tfrepro.model import (
    Activity,
    Evidence,
    Frame,
    GraphGrowth,
    Kind,
    QueueUse,
    Stage,
    Stop,
    ThreadStack,
    Timeline,
)

CALL = Frame("<module>", "/job/train.py", 16)
ELSEWHERE = Frame("<module>", "/job/train.py", 30)
JOIN = Frame("join", "/lib/python3.11/threading.py", 1)
PY_FUNC = Frame("__call__", "/site-packages/tensorflow/python/ops/script_ops.py", 1)
HUNG = Evidence(9.0, stop=Stop.STALL, activity=Activity.BLOCKED, queues=(QueueUse("jobs", CALL),))


def threads(*stacks):
    return tuple(ThreadStack(1, number, "python", frames) for number, frames in enumerate(stacks, 1))


@pytest.mark.parametrize(
    ("changes", "is_blamed"),
    [
        ({"threads": threads((CALL,))}, True),
        ({"threads": threads((ELSEWHERE, JOIN), (CALL,))}, True),
        ({"threads": threads((ELSEWHERE,), (CALL,))}, False),
        ({"threads": threads((CALL,), (PY_FUNC,))}, False),
        ({"threads": threads((CALL,)), "activity": Activity.BUSY}, False),
    ],
)
def test_a_queue_is_blamed_only_if_it_holds_the_script_up(changes, is_blamed):
    result = diagnose(case_of(), replace(HUNG, **changes), Timeline(), "Linux")
    assert (result.stage is Stage.QUEUE_WAIT) == is_blamed


@pytest.mark.parametrize(
    ("times", "last_step", "is_found"), [(99, 99, True), (5, 99, False), (40, 10, False)]
)
def test_a_graph_must_keep_growing_to_be_a_finding_by_itself(times, last_step, is_found):
    growth = GraphGrowth(CALL, "tf.assign", times, last_step)
    evidence = Evidence(9.0, started=True, exit_status=0, steps=100, graph_growth=(growth,))
    assert bool(diagnose(case_of(), evidence, Timeline(), "Linux").finding(Kind.MEMORY_GROWTH)) == is_found
