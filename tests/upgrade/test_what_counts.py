"""Which rises in time and memory count, and what an answer says of itself."""

from dataclasses import replace

import pytest
from made_up import attempts, judged

from tfrepro.model import Backend, Controlled, Criteria, Device, Evidence, Outputs, Question
from tfrepro.trouble.attempts import CaseAttempts
from tfrepro.trouble.rule import Rule


def side(import_mib=500.0, number=8, **more):
    evidence = Evidence(1.0, outputs=Outputs(), import_mib=import_mib)
    repeats = attempts(number, record={"evidence": evidence}, **more)
    return CaseAttempts(repeats, {Controlled(): repeats[:1]})


def case(old, new, **criteria):
    return judged(old, new, Rule(criteria=Criteria(**criteria)))


def test_a_larger_import_is_a_note():
    found = case(side(peak_private_mib=600.0), side(645.0, peak_private_mib=745.0))
    assert found.change == "unchanged"
    assert found.notes == ("importing TensorFlow and Keras takes 145 MiB more in new, which is not judged",)


def test_memory_has_a_threshold_of_its_own():
    old, new = side(), side(peak_private_mib=1100.0)
    assert case(old, new).change == "regressed"
    assert case(old, new, memory_threshold=0.25).change == "unchanged"
    assert case(old, side(step_s=0.6), memory_threshold=0.25).change == "regressed"


def test_a_large_ratio_of_small_amounts_is_explained():
    found = case(side(peak_private_mib=530.0), side(peak_private_mib=560.0))
    assert (found.change, "too little to count" in found.notes[0]) == ("unchanged", True)


@pytest.mark.parametrize(
    ("figures", "change"),
    [
        ({"first_step_s": 7.0}, "unchanged"),
        ({"first_step_s": 8.0}, "regressed"),
        ({"wall_s": 23.0}, "unchanged"),
        ({"wall_s": 26.0}, "regressed"),
    ],
)
def test_one_off_times_need_a_large_rise(figures, change):
    assert case(side(), side(**figures)).change == change


def test_what_is_not_judged_is_reported_and_needs_three_attempts():
    found = case(side(number=3), side(number=3, step_s=5.0, noise=0.5), judge=(Question.FAILURES,))
    assert (found.change, found.open, found.ratios[0].shift) == ("unchanged", False, "not_judged")


def test_speed_is_not_judged_across_devices():
    gpu = side(step_s=5.0, device=Device(Backend.CUDA, name="A GPU"))
    found = judged(side(), gpu, Rule(), own_settings=True)
    assert (found.change, round(found.ratios[0].estimate)) == ("unchanged", 10)
    assert "time and memory are not judged across devices" in found.coverage.unseen


def test_an_open_case_says_what_is_open_and_what_would_help():
    quiet = side()
    noisy = [
        replace(
            r, result=replace(r.result, metrics=replace(r.result.metrics, step_s=0.5 * 1.2 ** (n % 3 - 1)))
        )
        for n, r in enumerate(quiet.repeats)
    ]
    advice = case(quiet, replace(quiet, repeats=noisy)).advice
    assert advice.startswith(
        "Open: step time. Settled: failures, time after import, first step and host memory."
    )
    assert "--threshold 20% would pass it" in advice


def test_a_cost_says_which_thresholds_would_accept_it():
    old, new = side(), side(step_s=0.66, peak_private_mib=1520.0)
    assert "--threshold 35% --memory-threshold 105%" in case(old, new).advice
    rule = Rule(0.35, criteria=Criteria(memory_threshold=1.05))
    assert judged(old, new, rule).change == "unchanged"
