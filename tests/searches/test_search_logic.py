"""The searches, on made-up attempts."""

import random

import pytest
import search_fakes
from search_fakes import CRASH, ERROR, OOM, UNBUILT, FakeSampler, job, ok, record

from tfrepro.investigations import bisect, shrink, switches
from tfrepro.investigations.following import follow
from tfrepro.investigations.signs import Signs
from tfrepro.investigations.workarounds import workarounds
from tfrepro.model import (
    Backend,
    CannotRunError,
    Cost,
    Culprit,
    Diagnosis,
    Explanation,
    Failure,
    Kind,
    Measure,
    Metrics,
    Outcome,
    Status,
    Suspect,
    Switch,
    Topic,
)
from tfrepro.model.undecided import NothingWrong
from tfrepro.runner.budget import Budget
from tfrepro.trouble import costs, failures
from tfrepro.trouble.rule import Rule

VERSIONS = tuple(f"2.{minor}.0" for minor in range(12))


def bisected(result, fixing=False, repeat=1):
    """`result(minor, repeat)` is how an attempt on that release ends."""
    sampler = FakeSampler(lambda case, n: result(VERSIONS.index(case.environment.label.split()[0]), n))
    span = bisect.Span("tensorflow", VERSIONS, fixing)
    return search_fakes.answer("bisect", lambda found: bisect.bisect(found, span), sampler, repeat=repeat)


@pytest.mark.parametrize("edge", range(1, 12))
def test_bisect_finds_every_first_bad_and_first_fix(edge):
    broke = bisected(lambda minor, _: CRASH if minor >= edge else ok())
    mended = bisected(lambda minor, _: CRASH if minor < edge else ok(), fixing=True)
    assert broke.headline == f"first bad: tensorflow==2.{edge}.0"
    assert mended.headline == f"first fixed: tensorflow==2.{edge}.0"
    assert len(broke.rows) <= 6


def test_bisect_steps_round_other_failures_and_unbuilt_releases():
    answer = bisected(lambda minor, _: {5: ERROR, 6: UNBUILT}.get(minor, CRASH if minor >= 9 else ok()))
    assert answer.headline == "first bad: tensorflow==2.9.0"
    assert ("2.5.0", "skipped", "error: exit status 7") in answer.rows


def test_skips_at_the_edge_leave_a_range():
    answer = bisected(lambda minor, _: {5: ERROR, 6: UNBUILT}.get(minor, CRASH if minor >= 6 else ok()))
    assert not answer.decided
    assert answer.facts["candidates"] == "2.5.0 2.6.0 2.7.0"


def test_a_release_that_passed_once_by_luck_is_caught_when_confirmed():
    answer = bisected(lambda minor, n: CRASH if minor >= 3 and (minor, n) != (5, 1) else ok())
    assert answer.headline == "first bad: tensorflow==2.3.0"


def test_a_flaky_failure_is_bisected_within_the_stated_risk():
    wrong = right = 0
    for seed in range(60):
        rng = random.Random(seed)
        answer = bisected(lambda m, _, rng=rng: CRASH if m >= 4 and rng.random() < 0.5 else ok(), repeat=6)
        right += answer.facts.get("first_bad") == "2.4.0"
        wrong += answer.decided and answer.facts["first_bad"] != "2.4.0"
    assert wrong <= 3
    assert right >= 54


@pytest.mark.parametrize("factor", [1.5, 20])
def test_a_slowdown_is_bisected_through_noise(factor):
    for seed in range(5):
        rng = random.Random(seed)
        answer = bisected(lambda m, _, rng=rng: ok((factor if m >= 7 else 1) * rng.lognormvariate(0, 0.05)))
        assert answer.headline == "first bad: tensorflow==2.7.0"


@pytest.mark.parametrize(
    ("good", "bad", "why"),
    [
        (ok(), ok(), "nothing new fails in 2.11.0, and it is no slower"),
        (CRASH, CRASH, "2.0.0 fails too"),
        (CRASH, ok(), "2.0.0 fails, and 2.11.0 does not"),
        (ERROR, CRASH, "2.0.0 fails otherwise"),
    ],
)
def test_ends_that_are_not_good_and_bad_decide_nothing(good, bad, why):
    answer = bisected(lambda minor, _: bad if minor else good)
    assert not answer.decided
    assert why in answer.headline


def test_an_end_that_cannot_run_is_not_an_answer():
    with pytest.raises(CannotRunError, match="no wheel"):
        bisected(lambda minor, _: CRASH if minor else UNBUILT)


def test_a_finding_that_could_not_be_seen_is_not_clear():
    blind = ok(unmeasured=(Kind.RECOMPILE,))
    sampler = FakeSampler(lambda case, _: blind if case.workload.tag else ok(1, Kind.RECOMPILE))
    assert follow(sampler, job()).trial(job(tag="short")).status is Status.UNKNOWN


def test_after_two_of_ten_three_clean_attempts_are_not_enough():
    sampler = FakeSampler(lambda case, n: CRASH if n in (2, 7) and not case.workload.tag else ok())
    trial = follow(sampler, job()).trial(job(tag="other"))
    assert trial.status is Status.CLEAR
    assert len(trial.records) > 10


def shrunk(result, start, least, budget=1e9, old=None):
    sampler = FakeSampler(lambda case, n: result(n=n, version=case.environment.label, **case.workload.params))

    def search(found):
        a_second_each = Budget(budget, lambda: len(sampler.records))
        return shrink.shrink(shrink.Resizer(found, a_second_each), least)

    return search_fakes.answer("shrink", search, sampler, old=old, params=start)


def test_shrink_finds_each_least_value_among_rejected_ones():
    def result(height, batch, **_):
        return ERROR if height % 8 else CRASH if height > 50 and batch >= 3 else ok()

    answer = shrunk(result, {"height": 480, "batch": 20}, {"height": 1, "batch": 1})
    assert answer.headline == "smallest: height=56 batch=3"


def test_shrink_stops_at_its_budget_and_still_confirms():
    answer = shrunk(lambda size, **_: CRASH if size > 70 else ok(), {"size": 1000}, {"size": 1}, budget=9)
    assert answer.headline == "smallest: size=256"
    assert ("size=256", "shows", "in 3 of 3") in answer.rows
    assert "the budget ran out" in " ".join(answer.lines)


def test_a_budget_that_allows_no_trial_decides_nothing():
    assert not shrunk(lambda **_: CRASH, {"size": 9}, {"size": 1}, budget=0.5).decided


def test_shrink_holds_a_slowdown_against_the_old_side_at_the_same_size():
    def result(size, version, n):
        return ok(size * (1 + n / 100) * (10 if version == "2.19.0" and size >= 5 else 1))

    assert shrunk(result, {"size": 100}, {"size": 1}, old="2.18.0").headline == "smallest: size=5"


def bounded(result, start):
    sampler = FakeSampler(lambda case, _: result(case.workload.params["batch"]))

    def search(found):
        return shrink.boundary(shrink.Resizer(found, Budget(1e9)), "batch", 1)

    return search_fakes.answer("shrink", search, sampler, params={"batch": start}, memory_bytes=6 * 2**30)


@pytest.mark.parametrize("start", [1, 3, 20, 21, 500])
def test_the_boundary_is_found_from_either_side(start):
    answer = bounded(lambda batch: OOM if batch > 20 else ok(), start)
    assert answer.headline == "batch 20 fits in 6 GiB, batch 21 does not"


def test_another_failure_beside_the_boundary_never_fits():
    answer = bounded(lambda batch: OOM if batch > 3 else CRASH if batch == 3 else ok(), 8)
    assert answer.headline == "batch 2 fits in 6 GiB, batch 4 does not"
    assert answer.lines[0].startswith("Not settled: batch 3.")


def test_an_unsettled_least_value_leaves_it_open_whether_there_is_a_boundary():
    answer = bounded(lambda batch: OOM if batch > 1 else CRASH, 4)
    assert (answer.decided, answer.headline) == (False, "undecided: batch 2 has it, and none below was clear")


def test_there_may_be_no_boundary():
    assert bounded(lambda _: OOM, 4).headline == "no boundary: even batch 1 has it"
    assert bounded(lambda _: ok(), 1).headline == "undecided: nothing is wrong with batch up to 4096"


def worth_trying(start, result=CRASH):
    return switches.choose(Signs(record(start.case, result))).worth_trying


def names(start, result=CRASH):
    return {switch.name for switch in worth_trying(start, result)}


def test_switches_apply_only_to_their_device_and_version():
    cpu, cuda, rocm = (names(job(backend=backend)) for backend in Backend)
    assert "onednn_off" in cpu - cuda - rocm
    assert "async_allocator" in cuda - cpu - rocm
    assert "miopen_fast_find" in rocm - cpu - cuda
    assert "xla_autotune_off" in cuda - names(job("2.0.0", Backend.CUDA))
    assert {"autotune_off", "small_workspace"} <= cuda - rocm
    assert "autotune_off" in names(job("2.0.0", Backend.ROCM))
    assert "xla_off" in cpu - names(job(), ok())
    assert "onednn_off" not in names(job(variables={"TF_ENABLE_ONEDNN_OPTS": "0"}))
    assert names(job("2.19.0.dev0+selfbuilt")) == cpu


def test_a_flag_joins_those_already_set():
    start = job(backend=Backend.CUDA, variables={"XLA_FLAGS": "--mine"})
    [switch] = [s for s in worth_trying(start) if s.name == "xla_autotune_off"]
    assert switch.variables == {"XLA_FLAGS": "--mine --xla_gpu_autotune_level=0"}


def test_only_a_switch_that_holds_and_breaks_nothing_is_a_workaround():
    def result(case, n):
        lucky = ok() if n == 1 else CRASH
        others = {"remapping_off": ERROR, "eager": ok(1, Kind.NAN_LOSS), "grappler_off": lucky}
        return (others | {"onednn_off": ok()}).get(case.workload.tag, CRASH)

    sampler = FakeSampler(result)
    answer = search_fakes.answer("workarounds", workarounds, sampler)
    assert answer.headline == "workaround: onednn_off"
    assert answer.facts["paste"] == "# onednn_off\nexport TF_ENABLE_ONEDNN_OPTS=0"
    assert ("eager", "fails otherwise", "nan_loss") in answer.rows
    assert sampler.attempts("onednn_off") >= 3
    assert sampler.attempts("constant_folding_off") == 1


def test_the_switches_that_were_left_out_are_counted():
    sampler = FakeSampler(lambda case, _: ok() if case.workload.tag in ("onednn_off", "eager") else CRASH)
    answer = search_fakes.answer(
        "workarounds", lambda found: workarounds(found, only={"onednn_off"}), sampler
    )
    assert (answer.headline, sampler.attempts("eager")) == ("workaround: onednn_off", 0)
    assert f"{answer.conclusion.left} other switches were not tried" in answer.lines[1]


def test_a_kernel_of_onednn_points_to_its_switch():
    healthy = Signs(record(job().case, ok()))

    def likely(kernel):
        return list(switches.likely(healthy, Explanation(Topic.TIME, (Suspect(Culprit.OP, kernel=kernel),))))

    assert (likely("_MklNativeConv2D"), likely("")) == (["onednn_off"], [])


def test_a_switch_that_lifts_the_cap_is_not_tried():
    declared = [Switch("roomy", variables={"TF_CPU_BFC_MEM_LIMIT_IN_MB": "9999"})]
    sampler = FakeSampler(lambda case, _: ok() if case.workload.tag in ("roomy", "async_allocator") else OOM)
    answer = search_fakes.answer(
        "workarounds", workarounds, sampler, declared=declared, backend=Backend.CUDA, memory_bytes=2**30
    )
    assert answer.headline.startswith("no workaround")
    assert sampler.attempts("roomy") == sampler.attempts("async_allocator") == 0


def test_a_slowdowns_workaround_is_priced_against_both_sides():
    def result(case, _):
        return ok(1 if case.environment.label == "2.18.0" else 2 if case.workload.tag == "onednn_off" else 40)

    answer = search_fakes.answer("workarounds", workarounds, FakeSampler(result), old="2.18.0")
    assert answer.headline == "workaround: onednn_off"
    assert "step time 2 s, 0.05" in answer.lines[0]
    assert answer.lines[0].endswith("that of 2.18.0.")


def test_a_search_follows_more_memory_too():
    def result(minor, _):
        return Diagnosis(
            Outcome.OK, metrics=Metrics(wall_s=9.0, peak_private_mib=900.0 if minor >= 5 else 500.0)
        )

    answer = bisected(result)
    assert (answer.headline, answer.measure) == ("first bad: tensorflow==2.5.0", Measure.HOST_MEMORY)


def test_a_search_keeps_the_threshold_at_which_a_check_found_the_cost():
    sampler = FakeSampler(lambda case, _: ok(1.07 if case.environment.label == "2.19.0" else 1))
    with pytest.raises(NothingWrong):
        follow(sampler, job(), job("2.18.0"))
    old, new = sampler.sample([job("2.18.0"), job()], 3)
    known = Cost(costs.ratio(old, new, Measure.STEP, Rule(0.05)), 0.05, "2.18.0")
    assert follow(sampler, job(), job("2.18.0"), known=known).trouble == known


def test_a_search_looks_as_long_as_a_known_failures_rate_needs():
    sampler = FakeSampler(lambda _, n: CRASH if n % 8 == 0 else ok())
    with pytest.raises(NothingWrong):
        follow(sampler, job())
    [seen] = failures.found_in([record(job().case, CRASH)])
    assert follow(sampler, job(), known=Failure(seen.signature, 3, 24)).trouble.signature == seen.signature


def test_the_sides_take_turns_at_going_first():
    order = []
    FakeSampler(lambda case, _: order.append(case.environment.label) or ok()).sample([job("a"), job("b")], 3)
    assert "".join(order) == "abbaab"
