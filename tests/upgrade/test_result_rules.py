"""When two sides' results count as changed, on attempts that no process made."""

import math
import random
from dataclasses import replace

import pytest
from made_up import ENVIRONMENT, attempts

from tfrepro.diagnosis import read_printed
from tfrepro.investigations import check
from tfrepro.model import Backend, Change, Criteria, Device, Draws, Evidence, Output, Outputs, Question
from tfrepro.runner import Job
from tfrepro.trouble.results.owner import ResultOwner
from tfrepro.trouble.rule import Rule
from tfrepro.trouble.sampler import Sampler

BLANK = attempts(1)[0]


def array(*values, dtype="float32", shape=None):
    return Outputs((Output("p", "predict()", "t.py:3", "", (1,), values, dtype, shape or (len(values),)),))


def curve(values, draws=Draws()):  # noqa: B008
    rows = tuple(range(1, len(values) + 1))
    return Outputs(
        (Output("l", "loss", "", "step", rows, tuple(values)),), draws, trained=True, losses=("l",)
    )


def judged(old, new, device=BLANK.case.device, **criteria):
    """Each side is its outputs, or a function from an attempt's round and the shift of its seeds to them."""

    def attempt(job):
        side = {"old": old, "new": new}[job.case.environment.label]
        outputs = side(job.repeat, job.repeat * bool(job.case.workload.reseeded)) if callable(side) else side
        return replace(BLANK, case=job.case, repeat=job.repeat, evidence=Evidence(1.0, outputs=outputs))

    cases = (replace(BLANK.case, environment=replace(ENVIRONMENT, label=name)) for name in ("old", "new"))
    first, second = (Job(case, 1, BLANK.limits, ()) for case in cases)
    second = replace(second, case=replace(second.case, device=device))
    sampler = Sampler(lambda jobs: list(map(attempt, jobs)))
    rule = Rule(max_rounds=3, criteria=Criteria(judge=(Question.RESULTS,), **criteria))
    [pair] = check.sample(sampler, [(first, second)], rule)
    found = ResultOwner().find(pair.old, pair.new, rule)
    assert all(observation.change is Change.RESULTS_CHANGED for observation in found.observations)
    return [change.amounts for change in found.troubles]


@pytest.mark.parametrize(
    ("dtype", "harmless", "wrong"),
    [("float64", 1e-9, 1e-6), ("float32", 1e-6, 1e-3), ("float16", 2e-3, 5e-2), ("bfloat16", 2e-2, 0.2)],
)
def test_rounding_follows_the_dtype(dtype, harmless, wrong):
    assert not judged(array(7.0, dtype=dtype), array(7 * (1 + harmless), dtype=dtype))
    assert judged(array(7.0, dtype=dtype), array(7 * (1 + wrong), dtype=dtype))


def test_a_gpu_may_use_tf32():
    gpu = Device(Backend.CUDA, name="A GPU")
    assert not judged(array(7.0), array(7.02), gpu)
    assert judged(array(7.0), array(7.5), gpu) == ["7 to 7.5"]


@pytest.mark.parametrize(
    ("new", "words"),
    [
        (array(1.0, math.nan), "2 to NaN"),
        (array(1.0, 2.0, shape=(2, 1)), "shape (2,) to (2, 1)"),
        (array(1.0, 2.0, dtype="float64"), "dtype float32 to float64"),
    ],
)
def test_forms_and_nans_count_whatever_the_tolerance(new, words):
    assert judged(array(1.0, 2.0), new, tolerance=0.5) == [words]


def test_a_known_change_can_be_accepted():
    old, new = array(100.0), array(101.0)
    assert judged(old, new, tolerance=0.005) == ["100 to 101"]
    assert not judged(old, new, tolerance=0.02)
    assert not judged(old, new, ignore=(r"t\.py:3",))


def test_the_first_step_that_differs_is_named():
    assert judged(curve([4.0, 3.0, 2.0, 1.0]), curve([4.0, 3.5, 3.0, 2.5])) == [
        "1 to 2.5 at step 4; they part at step 2, with 3 to 3.5"
    ]


def training(stream, end=0.3, seeded=True):
    """A loss that falls to `end`, with noise that its release's stream of random numbers decides."""
    fresh = random.Random(stream)

    def outputs(_, shift):
        draw = random.Random(f"{stream} {shift}") if seeded else fresh
        luck = draw.gauss(1, 0.05)
        values = [luck * (end + math.exp(-step / 10)) * draw.gauss(1, 0.03) for step in range(60)]
        return curve(values, Draws(f"{stream}", unseeded=not seeded))

    return outputs


@pytest.mark.parametrize("seeded", [True, False])
def test_other_random_numbers_are_no_change_but_a_collapse_is(seeded):
    for n in range(0, 60, 2):
        assert not judged(training(n, seeded=seeded), training(n + 1, seeded=seeded))
    for n in range(0, 20, 2):
        assert judged(training(n, seeded=seeded), training(n + 1, end=0.9, seeded=seeded))


def test_a_value_that_no_seed_moves_is_held_to_rounding():
    old, new = (replace(array(v), draws=Draws(seeds)) for v, seeds in ((7.0, "a"), (7.01, "b")))
    assert judged(old, new) == ["7 to 7.01"]


def descent(stops=99, swell=0.0):
    """The same draws on both sides. Updates may stop, or a rounding error may swell, either way."""

    def outputs(_, shift):
        rate, sign = random.Random(shift).uniform(0.02, 0.2), (-1) ** shift
        errors = (min(0.2, swell * 1.5**step) for step in range(60))
        values = [math.exp(-rate * min(n, stops)) * (1 + sign * error) for n, error in enumerate(errors)]
        return curve(values, Draws("same"))

    return outputs


def test_losses_that_part_abruptly_have_changed_but_not_those_that_drift():
    [words] = judged(descent(), descent(stops=10))
    assert "they part at step 12" in words
    assert not judged(descent(), descent(swell=1e-8))


def test_a_drift_that_goes_one_way_with_every_seed_is_a_change():
    def worse(repeat, shift):
        [loss] = descent()(repeat, shift).items
        most = random.Random(-shift - 0.5).uniform(0.05, 0.5)
        return curve([v * (1 + min(most, 1e-8 * 1.5**n)) for n, v in enumerate(loss.values)], Draws("same"))

    assert judged(descent(), worse)


def score(stream, factor=lambda _: 1.0, **outputs):
    """A figure whose sign the seed decides."""

    def made(_, shift):
        value = random.Random(f"{stream} {shift}").gauss(0, 1) * factor(shift)
        return replace(array(value), **outputs)

    return made


@pytest.mark.parametrize("factor", [3.0, -1.0, 0.5, 0.0])
@pytest.mark.parametrize("seeds", ["same", "other"])
def test_a_factor_counts_although_the_sign_varies_with_the_seed(factor, seeds):
    for n in range(10):
        old = score(n, draws=Draws("same"), trained=True)
        assert judged(old, score(n, lambda _: factor, draws=Draws(seeds), trained=True))


def test_a_size_that_grows_with_every_seed_counts():
    setting = {"draws": Draws("same"), "trained": True}
    assert judged(score(0, **setting), score(0, lambda shift: 1.1 + shift % 4, **setting))


def test_signed_figures_from_other_random_numbers_are_no_change():
    for n in range(0, 200, 2):
        assert not judged(score(n, draws=Draws("a")), score(n + 1, draws=Draws("b")))


def printing(text, stream="stdout"):
    return Outputs(read_printed({stream: text})[0])


@pytest.mark.parametrize("new", ["accuracy: None", "FAILED: error 12.5", ""])
def test_a_result_that_is_gone_has_changed(new):
    assert judged(printing("rows 100\naccuracy: 0.93"), printing(f"rows 100\n{new}")) == [
        "a value to nothing"
    ]


def test_a_new_line_counts_only_with_a_nan_and_a_lost_warning_does_not():
    assert not judged(printing(""), printing("hint 5"))
    assert judged(printing(""), printing("loss is nan")) == ["nothing to NaN"]
    assert not judged(printing("skipped 5 rows", "stderr"), printing(""))


def test_a_list_whose_length_varies_is_compared_by_its_mean():
    def scores(mean):
        return lambda repeat, _: printing(f"scores {[mean + repeat / 100] * (1 + repeat % 3)}")

    assert not judged(scores(1), scores(1))
    assert judged(scores(1), scores(-50))


def test_a_printed_number_that_varies_beside_a_steady_model_still_counts():
    def estimate(mean):
        return lambda repeat, _: Outputs(array(7.0).items + printing(f"pi {mean + repeat / 1000}").items)

    assert judged(estimate(3.14), estimate(0.28))
