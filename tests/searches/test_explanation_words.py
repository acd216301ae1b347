"""What an explanation and a triage's advice say, from made-up findings."""

from types import SimpleNamespace

import pytest

from tfrepro.model import Culprit, Explanation, Measure, Ratio, Shift, Suspect, Topic, Workarounds
from tfrepro.reports import explanation, triage


def test_a_second_op_with_a_large_share_is_named_too():
    shares = [("Conv2D", "a", 0.35), ("Conv2D", "b", 0.25), ("MatMul", "b", 0.3), ("Relu", "a", 0.1)]
    found = Explanation(Topic.TIME, tuple(Suspect(Culprit.OP, op, layer, share=s) for op, layer, s in shares))
    assert explanation.where(found) == "Conv2D in a and b, 60% of the difference; then MatMul in b, 30%"


def test_tensors_that_multiply_are_named_beside_a_native_leak():
    suspects = Suspect(Culprit.NATIVE, new=90.0, share=0.9), Suspect(Culprit.TENSORS, "Cast", count=40)
    assert explanation.where(Explanation(Topic.LEAK, suspects)).endswith("; tensors from Cast pile up too")


@pytest.mark.parametrize(
    ("shift", "said"), [(Shift.SLOWER, "is still 1.80x"), (Shift.UNDECIDED, "clears it")]
)
def test_a_workaround_that_leaves_a_slowdown_is_not_said_to_clear_it(shift, said):
    switch = SimpleNamespace(name="off", variables={"A": "0"}, about="", params={}, setup=())
    found = SimpleNamespace(
        switch=switch, against_old=Ratio(Measure.STEP, shift, 1.0, 1.8, None, None, (3, 3))
    )
    steps = {name: SimpleNamespace(conclusion=None) for name in ("newest", "bisect", "explain")}
    steps["workarounds"] = SimpleNamespace(conclusion=Workarounds((found,), 1))
    assert said in list(triage._advice(steps))[-1]
