from dataclasses import replace

import pytest
from log_fixtures import TEXT

from support.attempts import case_of
from tfrepro.diagnosis import diagnose
from tfrepro.diagnosis.logs import scan_text
from tfrepro.model import Backend, Evidence, Timeline


@pytest.mark.parametrize(
    ("cap", "backend", "text", "about_cap"),
    [
        (512 << 20, Backend.CPU, TEXT["oom_host-101"], True),
        (512 << 20, Backend.CUDA, TEXT["oom_device-01"], True),
        (512 << 20, Backend.CUDA, TEXT["oom_host-101"], False),
        (512 << 20, Backend.CPU, "MemoryError", False),
        (None, Backend.CPU, TEXT["oom_host-101"], False),
    ],
)
def test_only_an_oom_of_the_capped_allocator_is_about_the_cap(cap, backend, text, about_cap):
    case = case_of(None)
    case = replace(
        case, workload=replace(case.workload, memory_bytes=cap), device=replace(case.device, backend=backend)
    )
    evidence = Evidence(1.0, started=True, exit_status=1, log_findings=scan_text(text))
    (finding,) = diagnose(case, evidence, Timeline(), "Linux").findings
    assert ("512 MiB" in finding.next_step) == about_cap
    assert (finding.next_step == evidence.log_findings[0].next_step) != about_cap
