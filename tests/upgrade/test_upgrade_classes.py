from dataclasses import replace

import pytest
from made_up import ENVIRONMENT, HOST, REPRO, SCRIPT, attempts, judged, save

from tfrepro import store
from tfrepro.investigations import check
from tfrepro.model import Backend, CheckOptions, Device, Kind, Verdict
from tfrepro.runner import Job
from tfrepro.trouble.rule import Rule
from tfrepro.trouble.sampler import Sampler

OK = attempts(6)
A100 = Device(Backend.CUDA, 0, "A100", memory_mib=40960)
NAN = (Kind.NAN_LOSS,)


def known(number=3, outcome="oom", **given):
    return attempts(number, outcome, workload=REPRO, verdict=Verdict.REPRODUCED, **given)


def repro(outcome="ok", verdict=Verdict.NOT_REPRODUCED, summary=""):
    return attempts(3, outcome, summary, workload=REPRO, verdict=verdict)


def control():
    return attempts(3, "oom", workload=replace(REPRO, control=True), verdict=Verdict.REPRODUCED)


def on_gpu(mib, device=A100, **given):
    return attempts(6, device=device, peak_device_mib=mib, **given)


# name: old, new, class, exit code, and words that the reasons hold
CASES = {
    "identical": (OK, OK, "unchanged", 0, ""),
    "slower steps": (OK, attempts(6, step_s=1.0), "regressed", 1, "step time rose: 2.00x"),
    "slower first step": (OK, attempts(6, first_step_s=9.0), "regressed", 1, "first step rose"),
    "more host memory": (OK, attempts(6, peak_private_mib=1500.0), "regressed", 1, "host memory rose"),
    "more device memory": (on_gpu(900.0), on_gpu(1800.0), "regressed", 1, "device memory rose"),
    "faster": (OK, attempts(6, step_s=0.1), "fixed", 0, "step time fell"),
    "faster but larger": (OK, attempts(6, step_s=0.1, peak_private_mib=2e3), "regressed", 1, "host memory"),
    "slower import alone": (
        attempts(6, step_s=None),
        attempts(6, step_s=None, wall_s=40.0, import_s=23.0),
        "unchanged",
        0,
        "",
    ),
    "slower after the import": (
        attempts(6, step_s=None),
        attempts(6, step_s=None, wall_s=40.0),
        "regressed",
        1,
        "time after import rose",
    ),
    "noisy": (attempts(6, noise=0.3), attempts(6, noise=0.3), "inconclusive", 4, "not ruled out"),
    "one attempt each": (OK[:1], OK[:1], "inconclusive", 4, "too few attempts"),
    "two failures": (OK, attempts(2, "crash"), "inconclusive", 4, "too few attempts"),
    "new failure": (OK, attempts(3, "crash", "SIGSEGV"), "regressed", 1, "new 3 of 3: crash (SIGSEGV)"),
    "new timeout": (OK, attempts(3, "timeout"), "regressed", 1, "timeout"),
    "three unlike failures": (
        OK[:3],
        attempts(2, "crash") + attempts(1, "hang"),
        "inconclusive",
        4,
        "such as",
    ),
    "many unlike failures": (
        attempts(12),
        attempts(6, "crash") + attempts(6, "hang"),
        "regressed",
        1,
        "12 of 12",
    ),
    "one new failure": (OK, OK + attempts(1, "hang"), "inconclusive", 4, "new 1 of 7 (0% to 58%)"),
    "a flaky failure not seen": (
        attempts(8) + attempts(2, "hang"),
        OK[:3],
        "inconclusive",
        4,
        "0 of 3 (0% to 71%)",
    ),
    "cured": (attempts(3, "error"), OK, "fixed", 0, "old 3 of 3, new 0 of 6"),
    "cured but for a NaN": (
        attempts(3, "error"),
        attempts(3, found=NAN),
        "failing_differently",
        3,
        "nan_loss",
    ),
    "the same error": (attempts(3, "error"), attempts(3, "error"), "not_compared", 3, "fails on both sides"),
    "the same error once": (attempts(1, "error"), attempts(1, "error"), "not_compared", 3, "both sides"),
    "two errors": (attempts(3, "error", "A"), attempts(3, "error", "B"), "failing_differently", 3, "(B)"),
    "the same hang": (attempts(3, "hang"), attempts(3, "hang"), "not_compared", 3, "fails on both sides"),
    "timeouts": (attempts(3, "timeout"), attempts(3, "timeout"), "not_compared", 3, "fails on both sides"),
    "a hang becomes a crash": (attempts(3, "hang"), attempts(3, "crash"), "failing_differently", 1, "crash"),
    "skipped on both": (
        attempts(1, "skipped", "no x"),
        attempts(1, "skipped", "no x"),
        "not_compared",
        3,
        "no x",
    ),
    "skipped in new": (OK, attempts(3, "skipped", "no x"), "not_compared", 3, "in new it was skipped"),
    "skipped in old": (
        attempts(3, "skipped"),
        attempts(3, "error"),
        "not_compared",
        3,
        "in old it was skipped",
    ),
    "missing": (OK, [], "not_compared", 3, "in new it is missing"),
    "a report on both sides": (known(), known(), "unchanged", 0, "reproduces on both sides"),
    "a report, once each": (known(1), known(1), "inconclusive", 4, "too few"),
    "a report fixed": (known(), repro(), "fixed", 0, "oom"),
    "a report returns": (repro(), known(), "regressed", 1, "oom"),
    "a report becomes an error": (
        known(),
        repro("error", Verdict.OTHER_FAILURE),
        "failing_differently",
        1,
        "",
    ),
    "an error becomes the report": (
        repro("error", Verdict.OTHER_FAILURE),
        known(),
        "failing_differently",
        3,
        "",
    ),
    "a control fails on both": (control(), control(), "not_compared", 3, "fails on both sides"),
    "a symptom out of sight": (repro(), repro("ok", Verdict.NOT_RUN, "no log"), "not_compared", 3, "no log"),
    "new finding": (OK, attempts(6, found=NAN), "regressed", 1, "nan_loss"),
    "finding gone": (attempts(6, found=NAN), OK, "fixed", 0, "nan_loss"),
    "finding on both": (attempts(6, found=NAN), attempts(6, found=NAN), "unchanged", 0, "nan_loss"),
    "finding on both, slower": (
        attempts(6, found=NAN),
        attempts(6, found=NAN, step_s=2.0),
        "regressed",
        1,
        "step",
    ),
    "finding out of sight": (
        attempts(6, found=NAN),
        attempts(6, unmeasured=NAN),
        "not_compared",
        3,
        "in new",
    ),
    "finding without a base": (
        attempts(6, unmeasured=NAN),
        attempts(6, found=NAN),
        "not_compared",
        3,
        "in old",
    ),
    "new is blind": (OK, attempts(6, unmeasured=NAN), "not_compared", 3, "not in new: nan_loss"),
    "both are blind": (attempts(6, unmeasured=NAN), attempts(6, unmeasured=NAN), "unchanged", 0, ""),
    "steps vanish": (OK, attempts(6, step_s=None), "not_compared", 3, "step time was measured only in old"),
    "another processor": (
        OK,
        attempts(6, step_s=9.0, record={"host": replace(HOST, cpu="EPYC")}),
        "not_compared",
        3,
        "hardware differs (Xeon, x86_64, 8 cores against EPYC",
    ),
    "fewer cores": (OK, attempts(6, record={"host": replace(HOST, cores=2)}), "not_compared", 3, "2 cores"),
    "another GPU": (on_gpu(1.0), on_gpu(1.0, replace(A100, name="H100")), "not_compared", 3, "H100"),
    "a crash on other hardware": (
        OK,
        attempts(3, "crash", record={"host": replace(HOST, cpu="EPYC")}),
        "regressed",
        1,
        "crash",
    ),
    "warm caches": (
        on_gpu(1.0),
        on_gpu(1.0, record={"cold_caches": False}),
        "not_compared",
        3,
        "warm caches",
    ),
    "CPU neighbours": (OK, attempts(6, record={"neighbours": 1}), "not_compared", 3, "--jobs"),
    "GPU neighbours": (on_gpu(1.0), on_gpu(1.0, record={"neighbours": 1}), "unchanged", 0, ""),
    "edited": (OK, attempts(6, workload=replace(SCRIPT, sha256="1")), "not_compared", 3, "source differs"),
    "other parameters": (
        attempts(6, workload=replace(SCRIPT, params={"batch": 2})),
        attempts(6, "oom", workload=replace(SCRIPT, params={"batch": 64})),
        "not_compared",
        3,
        "batch is 2 against 64",
    ),
}


@pytest.mark.parametrize(("old", "new", "change", "code", "words"), CASES.values(), ids=CASES)
def test_class(old, new, change, code, words):
    case = judged(old, new, Rule(paired=False))
    assert (case.change, case.exit_code) == (change, code)
    assert words in " ".join(case.reasons)


def test_a_warning_is_mentioned_and_decides_nothing():
    case = judged(OK, attempts(6, found=[Kind.SLOW_COMPILE]), Rule())
    assert (case.change, case.notes) == ("unchanged", ("only new logged slow_compile, in 6 of 6 attempts",))


def test_a_regression_still_settles_a_likely_large_second_one():
    new = attempts(3, "ok", found=NAN, noise=0.5, step_s=2.0)
    case = judged(OK, new, Rule(paired=False))
    assert (case.change, case.open) == ("regressed", True)
    assert [note.partition(":")[0] for note in case.notes] == ["step time may have risen"]


def sampled(pairs, begun=()):
    """How many rounds the stopping rule asks of each pair of sides."""
    sides = [side for pair in pairs for side in pair]
    cases = [replace(side[0].case, target=str(index)) for index, side in enumerate(sides)]
    jobs = [Job(case, 1, sides[0][0].limits, ()) for case in cases]
    sampler = Sampler(
        lambda wanted: [replace(sides[int(j.case.target)][j.repeat - 1], case=j.case) for j in wanted]
    )
    rule = Rule(comparisons=len(pairs), max_rounds=20, paired=False)
    return [
        len(pair.old.repeats)
        for pair in check.sample(sampler, list(zip(jobs[::2], jobs[1::2], strict=True)), rule, begun)
    ]


def test_each_case_stops_as_soon_as_it_is_clear():
    quiet, noisy = attempts(20), attempts(20, noise=0.3)
    others = [quiet, attempts(20, "error"), attempts(20, "skipped"), noisy]
    assert sampled([(quiet, other) for other in others]) == [3, 3, 1, 20]


def test_a_side_that_can_no_longer_run_ends_the_case():
    noisy = attempts(20, noise=0.3)
    assert sampled([(noisy, noisy[:2] + attempts(18, "skipped"))]) == [4]


def test_a_resumed_case_is_judged_on_all_that_it_has_begun():
    assert sampled([(attempts(20), attempts(20))], begun=[4]) == [5]


def test_a_check_cut_short_between_looks_decides_nothing(tmp_path):
    records = attempts(4) + attempts(4, environment=replace(ENVIRONMENT, label="next"))
    run = store.load(save(tmp_path / "run", records))
    comparison = check.judge_check(run, CheckOptions("env", "next", 0.1, 3, 20))
    assert comparison.exit_code == 4
    assert comparison.notes == ("The check is incomplete; finish it with --resume.",)
