"""Every variant of every repro, on real TensorFlow."""

import pytest

from tfrepro.model import Kind

pytestmark = pytest.mark.tensorflow


@pytest.fixture
def run(cli, tensorflow_python):
    """Runs a repro, and returns the results by variant. Forking saves an import of TensorFlow for each."""

    def run(name, start="fork"):
        done = cli(
            "run", name, "--env", tensorflow_python, "--device", "cpu", "--start", start, "--out", start
        )
        assert done.returncode == 0, done.stdout + done.stderr
        assert {record.start for record in cli.records(start)} == {start}
        return {record.case.workload.variant: record.result for record in cli.records(start)}

    return run


def test_center_pillar_compiles_in_every_step_only_with_the_vectorised_loss(cli, run):
    # XLA compiles just as often without LLVM's optimisations, in half the time.
    cli.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
    results = run("center_pillar")
    storm = results["xla_on"]
    assert storm.verdict == "reproduced"
    assert storm.metrics.xla_compiles == storm.metrics.steps
    assert storm.metrics.traces == 1
    assert (results["xla_off"].verdict, results["xla_off"].metrics.xla_compiles) == ("not_reproduced", 0)
    assert results["xla_on_unvectorized"].metrics.xla_compiles == 1


def test_conv_lstm_shows_the_real_grappler_line_on_the_virtual_gpu(run):
    results = run("conv_lstm")
    virtual = results["virtual_gpu"]
    assert (virtual.outcome, virtual.verdict, virtual.metrics.examples_per_s) == ("ok", "reproduced", None)
    assert "detected edge(s) creating cycle(s)" in virtual.finding(Kind.GRAPPLER_FAILURE).line
    assert results["virtual_gpu_layout_off"].verdict == "not_reproduced"
    assert results["layout_on"].verdict == "not_applicable"


@pytest.mark.long
def test_a_fork_gives_the_answers_of_a_fresh_process(run):
    def answers(results):
        return {name: (r.outcome, r.verdict, r.metrics.xla_compiles) for name, r in results.items()}

    assert answers(run("transpose_conv_oom", "fork")) == answers(run("transpose_conv_oom", "fresh"))


def test_transpose_conv_runs_out_under_the_cap_and_a_smaller_batch_fits(run):
    results = run("transpose_conv_oom")
    oom = results["batch_4"]
    assert (oom.outcome, oom.oom_source, oom.verdict, oom.phase) == (
        "oom",
        "allocator",
        "reproduced",
        "first_step",
    )
    assert {"node", "shape", "allocator"} <= oom.finding(Kind.OOM_HOST).details.keys()
    assert "imposed cap" in oom.summary
    assert results["batch_1"].outcome == "ok"


@pytest.mark.parametrize(
    ("name", "platform"), [("unet_merge", "ROCm"), ("third_order_loss", "CUDA on Windows")]
)
def test_the_hangs_run_healthy_and_name_the_platform_that_they_need(run, name, platform):
    for result in run(name).values():
        assert (result.outcome, result.verdict, result.findings) == ("ok", "not_applicable", ())
        assert platform in result.verdict_reason
        assert result.metrics.examples_per_s > 0
