"""Every command reaches a kind of trouble through its owner, and through nothing else."""

import ast
from dataclasses import replace

import pytest
import search_fakes
from search_fakes import CRASH, ERROR, FakeSampler, job, ok

from support.cli import REPOSITORY
from tfrepro.investigations import bisect, check, shrink
from tfrepro.investigations.following import follow
from tfrepro.investigations.judgement import judge
from tfrepro.investigations.workarounds import workarounds
from tfrepro.model import (
    BaseTrouble,
    Change,
    Clear,
    Controlled,
    Disturbed,
    Fork,
    Inspection,
    Measure,
    OtherTrouble,
    Repeat,
    Shows,
    Unknown,
    Watched,
    experiment_of,
)
from tfrepro.runner.budget import Budget
from tfrepro.trouble.attempts import by_case
from tfrepro.trouble.owners import OWNERS
from tfrepro.trouble.protocol import Effort, Found, Needs, Observation, Owner, Request, Sides, Standard
from tfrepro.trouble.rule import Rule
from tfrepro.trouble.sampler import experiment_job


class Compiling(BaseTrouble, frozen=True, tag="compiling"):
    """A kind of trouble that tfrepro does not have."""

    def __str__(self):
        return "it compiles with XLA"


def compiles(records):
    return [record for record in records if record.result.metrics.xla_compiles]


class CompilingOwner(Owner):
    kind = Compiling

    def find(self, old, new, rule):
        if not compiles(new.repeats) or (old and compiles(old.repeats)):
            return Found()
        return Found([Compiling()], observations=[Observation(Change.REGRESSED, "XLA", trouble=Compiling())])

    def assess(self, trouble, old, new, standard):
        if not new.repeats:
            return Needs(Request(Repeat(), 1, Sides.NEW))
        answer = Shows if compiles(new.repeats) else Clear
        return answer("by its count of compiles", tuple(new.repeats))

    def is_same(self, a, b, workload):
        return True

    def witness(self, trouble, records):
        return next(iter(compiles(records)), None)


@pytest.fixture
def sampler():
    """From 2.17.0 on, batches of more than 5 are compiled unless a switch forbids it."""

    def attempt(case, _):
        workload = case.workload
        is_new = case.environment.label >= "2.17.0" and workload.params.get("batch", 9) > 5
        return ok(compiles=int(is_new and workload.tag != "xla_off"))

    OWNERS.append(CompilingOwner())
    yield FakeSampler(attempt)
    OWNERS.pop()


def test_check_finds_a_new_kind_of_trouble(sampler):
    [pair] = check.sample(sampler, [(job("2.16.0"), job("2.17.0"))], Rule())
    case = judge(pair, Rule()).case
    assert (case.change, case.troubles) == (Change.REGRESSED, (Compiling(),))


def test_the_searches_follow_a_new_kind_of_trouble(sampler):
    span = bisect.Span("tensorflow", ("2.15.0", "2.16.0", "2.17.0", "2.18.0"), False)
    edge = search_fakes.answer("bisect", lambda found: bisect.bisect(found, span), sampler)
    assert (edge.trouble, edge.conclusion.first) == (Compiling(), "2.17.0")

    switches = search_fakes.answer("workarounds", workarounds, sampler).conclusion
    assert [workaround.switch.name for workaround in switches.found] == ["xla_off"]

    def smallest(found):
        return shrink.shrink(shrink.Resizer(found, Budget(1e9)), {"batch": 1})

    assert search_fakes.answer("shrink", smallest, sampler, params={"batch": 64}).conclusion.params == {
        "batch": 6
    }


KINDS = {"Failure", "Cost", "ChangedResult"}


def asks_for_a_kind(node):
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance":
        return bool(KINDS & set(ast.unparse(node.args[1]).split(" | ")))
    return isinstance(node, ast.MatchClass) and ast.unparse(node.cls) in KINDS


def test_no_investigation_asks_which_kind_of_trouble_it_holds():
    """Only two things depend on the kind: the method that explains it, and the clues to whose it is."""
    package = REPOSITORY / "harness/tfrepro"
    asking = []
    for folder in ("investigations", "api", "cli"):
        for path in (package / folder).rglob("*.py"):
            if any(map(asks_for_a_kind, ast.walk(ast.parse(path.read_text())))):
                asking.append(path.relative_to(package).as_posix())
    assert sorted(asking) == ["investigations/blame/clues.py", "investigations/explaining/__init__.py"]


EXPERIMENTS = [Fork(), Controlled(), Disturbed(), Watched(), Inspection("seen", (("a", 1),))]


@pytest.mark.parametrize("experiment", EXPERIMENTS, ids=str)
def test_an_experiment_is_a_case_of_its_own_and_is_read_back(experiment):
    made = experiment_job(job(), experiment)
    assert experiment_of(made.case.workload) == experiment
    assert made.case.key != job().case.key


def test_stored_experiments_are_grouped_under_their_case():
    sampler = FakeSampler(lambda *_: ok())
    old, new = job("2.18.0"), job()
    sampler.sample([old, new], 3)
    sampler.sample([experiment_job(new, Controlled())], 2)
    grouped = by_case(sampler.records.values())
    assert [(len(case.repeats), len(case.of(Controlled()))) for case in grouped] == [(3, 0), (3, 2)]


def slowdown(factor):
    sampler = FakeSampler(
        lambda case, n: ok((factor if case.environment.label == "2.19.0" else 1) + n / 1000)
    )
    return follow(sampler, job(), job("2.18.0")).trouble


@pytest.mark.parametrize("effort", Effort)
@pytest.mark.parametrize(("factor", "answer"), [(20, Shows), (12, Shows), (1.3, Clear), (1, Clear)])
def test_every_command_draws_the_same_line_for_a_cost(effort, factor, answer):
    """A step that is a third slower is not the step that was twenty times as slow."""
    sampler = FakeSampler(
        lambda case, n: ok((factor if case.environment.label == "2.19.0" else 1) + n / 1000)
    )
    assert type(sampler.assess(slowdown(20), job("2.18.0"), job(), Standard(effort))) is answer


@pytest.mark.parametrize("effort", Effort)
@pytest.mark.parametrize(
    ("ending", "answer"),
    [(CRASH, Shows), (ok(), Clear), (ERROR, OtherTrouble), (search_fakes.UNBUILT, Unknown)],
)
def test_every_command_reads_a_failure_alike(effort, ending, answer):
    crash = follow(FakeSampler(lambda *_: CRASH), job()).trouble
    assert type(FakeSampler(lambda *_: ending).assess(crash, None, job(), Standard(effort))) is answer


def test_a_verification_looks_past_other_failures_for_an_intermittent_one():
    crash = follow(FakeSampler(lambda _, n: CRASH if n % 3 == 1 else ok()), job()).trouble
    sampler = FakeSampler(lambda _, n: {1: ERROR, 3: CRASH}.get(n, ok()))
    standard = Standard(Effort.VERIFY)
    assert type(sampler.assess(crash, None, job(), standard)) is Shows
    assert type(sampler.assess(crash, None, job(), replace(standard, max_attempts=2))) is OtherTrouble


def test_a_search_waits_for_a_noisy_step_time_although_memory_is_certain():
    def attempt(case, n):
        factor = 1.3 if case.environment.label == "2.19.0" else 1
        result = ok(factor * (1 + factor * (n % 3) / 10) ** (factor > 1))
        return replace(result, metrics=replace(result.metrics, peak_private_mib=1000 * factor))

    assert follow(FakeSampler(attempt), job(), job("2.18.0")).trouble.is_about_time


def test_a_failure_is_followed_although_its_side_can_no_longer_run():
    def attempt(case, n):
        if case.environment.label == "2.18.0":
            return ok()
        return CRASH if n == 1 else search_fakes.UNBUILT

    assert follow(FakeSampler(attempt), job(), job("2.18.0")).trouble.signature.what == CRASH.outcome


def test_a_search_follows_the_time_that_more_steps_take():
    def attempt(case, n):
        steps = 40 if case.environment.label == "2.19.0" else 10
        return replace(ok(), metrics=replace(ok().metrics, steps=steps, wall_s=steps + n / 100))

    assert follow(FakeSampler(attempt), job(), job("2.18.0")).trouble.measure is Measure.SCRIPT


def test_one_attempt_screens_a_clear_slowdown():
    sampler = FakeSampler(lambda case, n: ok((3 if case.environment.label == "2.19.0" else 1) + n / 1000))
    tracker = follow(sampler, job(), job("2.18.0"))
    made = len(sampler.records)
    assert (type(tracker.trial(job(tag="a switch"))), len(sampler.records) - made) == (Shows, 1)
