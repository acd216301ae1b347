"""`check` and the searches lead with the cost by which the whole job loses the most seconds."""

import pytest
from made_up import attempts, judged

from tfrepro.model import Criteria, Cut, Evidence, Frame, Measure, Question
from tfrepro.trouble.attempts import CaseAttempts
from tfrepro.trouble.costs.owner import CostOwner
from tfrepro.trouble.rule import Rule

STEP, FIRST, SCRIPT = Measure.STEP, Measure.FIRST_STEP, Measure.SCRIPT


def side(steps, cut, step_s=0.01, first_step_s=1.0, rest_s=1.0, **figures):
    wall_s = 3.0 + first_step_s + (steps - 1) * step_s + rest_s
    record = {"evidence": Evidence(wall_s, cut=cut)}
    times = {"wall_s": wall_s, "step_s": step_s, "first_step_s": first_step_s}
    return attempts(8, steps=steps, record=record, **times, **figures)


@pytest.mark.parametrize(
    ("steps", "cut", "more", "order"),
    [
        (8, None, {}, [FIRST, STEP, SCRIPT]),
        (8, None, {"peak_private_mib": 3000.0}, [FIRST, STEP, SCRIPT, Measure.HOST_MEMORY]),
        (8000, None, {}, [STEP, FIRST, SCRIPT]),
        (8, None, {"rest_s": 60.0}, [SCRIPT, FIRST, STEP]),
        (100, Cut(100, planned=200), {}, [FIRST, STEP, SCRIPT]),
        (100, Cut(100, planned=50_000), {}, [STEP, FIRST, SCRIPT]),
        (100, Cut(100), {}, [STEP, FIRST, SCRIPT]),
        (100, Cut(100, planned=200, outer_loops=(Frame("main"),)), {}, [STEP, FIRST, SCRIPT]),
    ],
)
def test_the_largest_loss_comes_first(steps, cut, more, order):
    old = side(steps, cut)
    new = side(steps, cut, step_s=0.04, first_step_s=19.0, **more)
    criteria = Criteria(judge=(Question.TIME, Question.MEMORY))
    checked = judged(old, new, Rule(criteria=criteria))
    assert [cost.measure for cost in checked.troubles] == order
    assert checked.reasons[0].startswith(order[0].words)
    followed = CostOwner().find(CaseAttempts(old), CaseAttempts(new), Rule(for_search=True))
    assert [cost.measure for cost in followed.troubles] == order


def test_a_search_still_follows_the_cost_that_it_was_given():
    old, new = CaseAttempts(side(8, None)), CaseAttempts(side(8, None, step_s=0.04, first_step_s=19.0))
    step_cost = CostOwner().find(old, new, Rule()).troubles[1]
    assert CostOwner().find(old, new, Rule(for_search=True, known=step_cost)).troubles[0].measure is STEP
