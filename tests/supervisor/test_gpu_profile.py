"""Sharing out a GPU's time. The events are named as in traces that JAX made on an NVIDIA H200 and H100."""

import pytest

from tfrepro.worker.xplane import Event, shares


def test_a_kernel_is_charged_to_its_scope_and_the_runtimes_bookkeeping_is_no_op():
    stats = {"tf_op": "XlaModule:", "name": "jit(step)/wide/dot_general", "hlo_op": "custom-call.1"}
    kernel = Event(1, 3, "sm90_xmma_gemm_f32f32_tf32f32_f32_nn_n", stats)
    callback = Event(3, 4, "ThenExecuteCallback:GetEventForComputeStreamSyncPoint", {})
    lines = [("GPU", [kernel]), ("pjrt_async_work_runner/3970882581730570553", [callback])]
    assert shares(lines, [(0, 5)]) == {
        ("op", "custom-call.1", "jit(step)/wide/dot_general"): pytest.approx(2),
        ("python", "", ""): pytest.approx(3),
    }


def test_the_kernels_of_a_cuda_graph_are_told_apart():
    stats = {"tf_op": "XlaModule:", "hlo_op": "command_buffer_1"}
    kernels = [Event(0, 1, "wrapped_tanh", stats), Event(1, 3, "input_reduce_fusion", stats)]
    assert shares([("GPU", kernels)], [(0, 3)]) == {
        ("op", "wrapped_tanh", ""): pytest.approx(1),
        ("op", "input_reduce_fusion", ""): pytest.approx(2),
    }
