import math
import random
import runpy

import pytest
from made_up import attempts

from support.cli import REPOSITORY
from tfrepro.model import Change, ExitCode, Measure, Shift
from tfrepro.trouble import costs, failures
from tfrepro.trouble.rule import Rule

SIMULATION = runpy.run_path(str(REPOSITORY / "benchmarks" / "simulate_check.py"))
simulate = SIMULATION["simulate"]


def around(value, number=6, noise=0.01):
    return [value * (1 + noise * (index % 3 - 1)) for index in range(number)]


def test_the_interval_is_welchs_on_logarithms():
    old, new = ([math.exp(x) for x in side] for side in ([0.0, 0.1, 0.2], [1.0, 1.1, 1.2]))
    ratio = costs.compare(old, new, Rule(max_rounds=3, paired=False))
    half = 2.776445 * 0.1 * math.sqrt(2 / 3)  # Student's t for 95% and 4 degrees of freedom
    assert (ratio.low, ratio.estimate, ratio.high) == pytest.approx(
        [math.exp(1 - half), math.e, math.exp(1 + half)], rel=1e-5
    )


@pytest.mark.parametrize(
    ("old", "new", "shift"),
    [
        (around(1), around(1.3), Shift.SLOWER),
        (around(1.3), around(1), Shift.FASTER),
        (around(1), around(1.05), Shift.SAME),
        (around(1), around(1.095), Shift.UNDECIDED),
        (around(1, noise=0.3), around(1, noise=0.3), Shift.UNDECIDED),
        (around(1, 2), around(50, 2), Shift.UNDECIDED),
        (around(1, 2), around(1, 20), Shift.UNDECIDED),
        ([1, 1, 1], [1, 1, 1], Shift.SAME),
        ([1, 1, 1], [2, 2, 2], Shift.SLOWER),
        ([1, 1, 1], around(2), Shift.SLOWER),
        ([0, 0, 0], around(2), Shift.SLOWER),
    ],
)
@pytest.mark.filterwarnings("error")
def test_shifts(old, new, shift):
    assert costs.compare(old, new, Rule(paired=False)).shift is shift


def test_pairing_sees_through_a_drifting_machine():
    old = around(1, 8, 0.6)
    new = [value * factor for value, factor in zip(old, around(1.5, 8), strict=True)]
    assert costs.compare(old, new, Rule(paired=False)).shift is Shift.UNDECIDED
    assert costs.compare(old, new, Rule()).shift is Shift.SLOWER
    assert costs.compare(old, old, Rule()).shift is Shift.SAME


def test_a_round_with_a_failure_is_left_out_of_the_pairs():
    old, new = attempts(4, noise=0.5), attempts(1, "crash") + attempts(4, noise=0.5)[1:]
    ratio = costs.ratio(old, new, Measure.STEP, Rule())
    assert (ratio.samples, ratio.estimate) == ((3, 3), 1)


def test_more_comparisons_need_more_evidence():
    old, new = around(1, noise=0.05), around(1.15, noise=0.05)
    assert costs.compare(old, new, Rule(paired=False)).shift is Shift.SLOWER
    assert costs.compare(old, new, Rule(paired=False, comparisons=90)).shift is Shift.UNDECIDED


def test_a_likely_gain_is_sampled_on_but_never_blocks():
    old, new = around(2, 3, 0.1), around(1, 3, 0.1)
    assert costs.compare(old, new, Rule(paired=False, comparisons=90)).shift is Shift.UNDECIDED
    assert costs.compare(old, new, Rule(paired=False, comparisons=90, max_rounds=3)).shift is Shift.SAME


@pytest.mark.parametrize(
    ("measure", "old", "new"), [(Measure.FIRST_STEP, 0.002, 0.02), (Measure.HOST_MEMORY, 12, 24)]
)
def test_a_difference_under_the_floor_is_no_change(measure, old, new):
    assert costs.compare(around(old, noise=0.2), around(new, noise=0.2), Rule(), measure).shift is Shift.SAME
    assert costs.compare(around(old * 100), around(new * 100), Rule(), measure).shift is Shift.SLOWER


def test_the_looks_end_at_the_cap():
    assert [
        Rule(**given).looks for given in ({}, {"max_rounds": 3}, {"max_rounds": 6}, {"min_rounds": 10})
    ] == [
        (3, 5, 8, 12, 20, 30),
        (3,),
        (3, 5, 6),
        (10, 12, 20, 30),
    ]


def test_speed_is_the_step_time_or_else_the_time_after_the_import():
    stepped, plain, failed = attempts(3, noise=0), attempts(3, noise=0, step_s=None), attempts(3, "hang")
    speeds = [costs.figures(side[:1], costs.speed_measure(side)) for side in (stepped, plain, failed)]
    assert speeds == [[0.5], [17.0], []]
    assert costs.speed_measure([*stepped, *plain]) is Measure.SCRIPT
    assert costs.ratio(stepped, failed, Measure.STEP, Rule()) is None


@pytest.mark.parametrize(
    ("old", "new", "change"),
    [
        ((0, 3), (3, 3), Change.REGRESSED),
        ((3, 3), (0, 3), Change.FIXED),
        ((0, 2), (2, 2), Change.INCONCLUSIVE),
        ((0, 1), (9, 9), Change.INCONCLUSIVE),
        ((2, 10), (0, 3), Change.INCONCLUSIVE),
        ((0, 3), (2, 3), Change.INCONCLUSIVE),
        ((0, 20), (12, 20), Change.REGRESSED),
        ((12, 20), (0, 20), Change.FIXED),
        ((20, 20), (2, 20), Change.INCONCLUSIVE),
        ((3, 3), (5, 5), Change.UNCHANGED),
    ],
)
def test_rates(old, new, change):
    assert failures.compare_rates(failures.rate(*old), failures.rate(*new), alpha=0.001) is change


def test_a_mixed_rate_shows_its_exact_interval():
    assert str(failures.rate(2, 10)) == "2 of 10 (3% to 56%)"


def test_a_slowdown_at_the_threshold_rarely_passes_however_often_it_is_looked_at():
    draws, rule, passed = random.Random(0), Rule(max_rounds=30, paired=True), 0
    for _ in range(150):
        old, new = (
            [mean * draws.lognormvariate(0, 0.05) for _ in range(rule.max_rounds)] for mean in (1, 1.1)
        )
        passed += any(costs.compare(old[:n], new[:n], rule).shift is Shift.SAME for n in rule.looks)
    assert passed <= 0.05 * 150


def test_the_simulated_suite_passes_identical_environments():
    codes = simulate(10).codes
    assert codes[ExitCode.FAILURE] == 0
    assert codes[ExitCode.OK] >= 9


def test_the_simulated_suite_finds_a_fifth_more_step_time():
    assert simulate(5, slowdown=0.2).first == {Change.REGRESSED: 5}


@pytest.mark.parametrize("use", SIMULATION["USES"])
def test_every_command_finds_a_slowdown_through_the_drift_of_a_shared_machine(use):
    assert SIMULATION["found"](use, 20, slowdown=0.2, drift=0.2) >= 19
    assert SIMULATION["found"](use, 5, slowdown=0.0, drift=0.2) == 0
