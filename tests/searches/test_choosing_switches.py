"""Which switches the evidence leaves open, and what stands when the budget runs out."""

from dataclasses import replace

import pytest
import search_fakes
from search_fakes import CRASH, FakeSampler, job, ok, record

from support.answers import switches_of
from tfrepro.investigations import switches
from tfrepro.investigations.signs import Signs
from tfrepro.investigations.workarounds import workarounds
from tfrepro.model import (
    Build,
    Death,
    Diagnosis,
    Evidence,
    Frame,
    GpuUse,
    Metrics,
    Outcome,
    Raised,
    Raiser,
    Status,
    Unmet,
)
from tfrepro.model.undecided import OutOfTime

OWN = Frame("<module>", "/work/train.py", 3)
IN_KERAS = Frame("__init__", "/env/site-packages/keras/src/optimizers/base_optimizer.py", 90)
IN_NUMPY = Frame("reshape", "/env/site-packages/numpy/core/fromnumeric.py", 9)
TRACER = Frame("func_graph_from_py_func", "/env/site-packages/tensorflow/python/framework/func_graph.py", 1)
OP_ERROR = ("tensorflow.python.framework.errors_impl.OpError",)
OF_OPS = {"onednn_off", "onednn_on", "one_intra_op_thread", "one_inter_op_thread", "bfc_allocator"}


def error(kind="ValueError", message="no", frame=OWN, **fields):
    fields.setdefault("classes", (f"builtins.{kind}",))
    return Raised(kind, message, frames=(OWN, frame), **fields)


def with_keras(attempt, tensorflow="2.19.0", keras="3.9.0", **packages):
    packages |= {"tensorflow": tensorflow, "keras": keras}
    environment = replace(attempt.case.environment, packages=packages)
    return replace(attempt, case=replace(attempt.case, environment=environment))


def failed(raised, *, traces=0, ran_ops=True, layers=(), compiles=0, **fields):
    evidence = Evidence(
        1.0,
        raised=raised,
        traces=traces,
        build=Build("2.19.0", keras=layers),
        gpu=GpuUse(count=0 if ran_ops else None),
        **fields,
    )
    result = Diagnosis(Outcome.ERROR, metrics=Metrics(xla_compiles=compiles))
    return with_keras(replace(record(job().case, result), evidence=evidence))


def chosen(attempt, old=None):
    return [switch.name for switch in switches.choose(Signs(attempt, old)).worth_trying]


@pytest.mark.parametrize(
    ("attempt", "raiser"),
    [
        (failed(error(statement="int('x')")), Raiser.PYTHON),
        (failed(error(frame=IN_NUMPY, statement="raise ValueError")), Raiser.PYTHON),
        (failed(error(statement="raise ValueError('no')"), ran_ops=False), Raiser.PYTHON),
        (failed(error("OSError"), traces=3), Raiser.PYTHON),
        (failed(error("ImportError", "no module named yaml"), traces=3), Raiser.IMPORT),
    ],
)
def test_no_switch_is_tried_on_an_error_that_tensorflow_had_no_part_in(attempt, raiser):
    choice = switches.choose(Signs(attempt))
    assert (Signs(attempt).raiser, choice.worth_trying) == (raiser, [])
    why = {switch.name: switch.why for switch in choice.left_out}
    assert why["xla_off"] is why["grappler_off"] is why["onednn_off"] is Unmet.NO_OP
    assert (why["eager"], why["legacy_keras"]) == (Unmet.NO_FUNCTION, Unmet.NO_KERAS_3)


def test_eager_is_kept_for_an_error_in_a_trace_or_after_one():
    in_trace = failed(error("TypeError", origin=(OWN, TRACER, OWN)), traces=1)
    assert (Signs(in_trace).raiser, chosen(in_trace)) == (Raiser.TRACING, ["eager"])
    assert chosen(failed(error("IndexError"), traces=1)) == ["eager"]
    under_xla = failed(error(message="in user code: XLA needs maximum_iterations"), traces=1)
    assert chosen(under_xla)[:2] == ["xla_off", "eager"]


@pytest.mark.parametrize(
    "raised",
    [
        error("AssertionError", frame=IN_NUMPY),
        error(message="they differ", statement="if gap > 1e-3: raise ValueError(text)"),
        error(message="Input contains NaN.", frame=IN_NUMPY),
    ],
)
def test_a_check_of_computed_values_keeps_what_computed_them(raised):
    assert {"xla_off", "eager", "remapping_off", *OF_OPS} <= set(chosen(failed(raised, traces=1, compiles=1)))
    assert "xla_off" not in chosen(failed(raised, traces=1))


def test_an_own_raise_that_speaks_of_no_value_gets_only_the_broadest_switches():
    refusal = error(message="unknown split: dev", statement="raise ValueError(text)")
    assert chosen(failed(refusal, traces=4)) == ["eager", "onednn_off", "grappler_off"]


def test_an_op_keeps_the_switches_of_the_way_that_it_ran():
    eager = error(message="{{function_node __wrapped__MatMul}} bad [Op:MatMul]", classes=OP_ERROR)
    assert set(chosen(failed(eager))) == OF_OPS
    assert "grappler_off" in chosen(failed(eager, traces=1))
    in_graph = error(message="Graph execution error: bad [Op:__inference_f_9]", classes=OP_ERROR)
    assert chosen(failed(in_graph, traces=1))[:4] == ["eager", "onednn_off", "grappler_off", "xla_off"]
    in_session = error(message="bad [[{{node MatMul}}]]", classes=OP_ERROR)
    assert "grappler_off" in set(chosen(failed(in_session))) - {"eager"}


def test_every_switch_is_kept_where_the_evidence_does_not_tell():
    everything = set(chosen(with_keras(record(job().case, CRASH))))
    assert set(chosen(failed(error(), deaths=(Death("process", signal=11),)))) == everything
    assert set(chosen(failed(error(), traces=None))) == everything


def test_legacy_keras_is_tried_where_the_trouble_may_lie_in_keras_3():
    well = record(job().case, ok())
    keras_2 = with_keras(well, "2.15.1", "2.15.0")
    crashed = with_keras(record(job().case, CRASH))
    assert chosen(crashed, keras_2)[0] == "legacy_keras"
    assert "legacy_keras" not in chosen(crashed)
    assert chosen(failed(error(frame=IN_KERAS))) == ["legacy_keras"]
    renamed = failed(error("KeyError", "'lr'"), layers=("keras",))
    assert chosen(renamed) == ["legacy_keras"]
    assert chosen(failed(error(), traces=1, layers=("keras",))) == ["eager", "legacy_keras"]
    under_keras = error(frame=IN_NUMPY, origin=(OWN, IN_KERAS, IN_NUMPY))
    assert chosen(failed(under_keras, traces=1)) == ["legacy_keras", "eager"]

    assert switches.legacy_keras_applies(keras_2, crashed)
    assert not switches.legacy_keras_applies(with_keras(well, "2.18.0", "3.5.0"), crashed)
    assert not switches.legacy_keras_applies(keras_2, failed(error(), layers=("tf_keras",)))


def test_xla_off_reaches_tf_keras_too():
    plain = with_keras(record(job().case, CRASH))
    legacy = with_keras(plain, **{"tf-keras": "2.19.0"})
    setups = [switches.named("xla_off", attempt.case, {}, ()).setup for attempt in (plain, legacy)]
    assert setups[1] == switches.named("xla_off", job("2.15.1").case, {}, ()).setup != setups[0]


def cut_short(result, ends):
    """Return the answer of a search whose budget runs out at the first attempt for which `ends` holds."""

    def attempt(case, repeat):
        if ends(case.workload.tag, repeat):
            raise OutOfTime("the budget ran out")
        return result(case.workload.tag, repeat)

    return search_fakes.answer("workarounds", workarounds, FakeSampler(attempt))


def two_help(tag, _):
    return ok() if tag in ("eager", "onednn_off") else CRASH


def test_a_switch_that_only_passed_screening_is_offered_as_unconfirmed():
    answer = cut_short(two_help, lambda tag, _: tag == "remapping_off")
    found = answer.conclusion
    assert [each.switch.name for each in found.unconfirmed] == ["eager", "onednn_off"]
    assert (found.found, found.out_of_time, answer.decided) == ((), True, False)
    assert found.left > 0
    assert Status.CLEAR not in answer.statuses
    assert answer.facts["workarounds"] == ""
    assert "TF_ENABLE_ONEDNN_OPTS=0" in answer.facts["paste"]


def test_what_was_confirmed_before_the_budget_ran_out_stands():
    found = cut_short(two_help, lambda tag, repeat: tag == "eager" and repeat > 1).conclusion
    assert (switches_of(found), found.decided) == (["onednn_off"], True)
    assert [each.switch.name for each in found.unconfirmed] == ["eager"]


def test_a_search_that_was_cut_short_never_says_that_there_is_no_workaround():
    found = cut_short(lambda *_: CRASH, lambda tag, _: tag == "remapping_off").conclusion
    assert (found.tried > 0, found.decided) == (True, False)


def test_the_old_release_is_named_as_the_good_side():
    sampler = FakeSampler(lambda case, _: ok() if case.environment.label == "2.18.0" else CRASH)
    good = search_fakes.answer("workarounds", workarounds, sampler, old="2.18.0").conclusion.good_side
    assert (good.releases, good.switch, good.device) == ({"TensorFlow": "2.18.0"}, None, "")
