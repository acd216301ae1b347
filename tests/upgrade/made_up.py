"""Records and stored runs that no process made, so that nothing here depends on a clock."""

import datetime
import uuid
from dataclasses import replace

from tfrepro import store
from tfrepro.investigations.judgement import judge
from tfrepro.investigations.pairs import Pair
from tfrepro.model import (
    Backend,
    Case,
    Device,
    Diagnosis,
    Environment,
    Evidence,
    Finding,
    Host,
    Limits,
    Manifest,
    Metrics,
    Outcome,
    Planned,
    Raised,
    Record,
    Symptom,
    Timeline,
    Workload,
)
from tfrepro.trouble.attempts import CaseAttempts
from tfrepro.trouble.rule import Rule

NOW = datetime.datetime(2025, 1, 1, tzinfo=datetime.UTC)
HOST = Host("Linux", "6.1", "x86_64", "Xeon", 8, 32768)
CPU = Device(Backend.CPU, name="Xeon")
SCRIPT = Workload("train", "train.py", "0" * 64)
REPRO = replace(SCRIPT, variant="bad", symptom=Symptom("It fails", (Outcome.OOM,)))
ENVIRONMENT = Environment("env", "python", "3.11.9", {"tensorflow": "2.21.0"})
HEALTHY = {"wall_s": 20.0, "import_s": 3.0, "step_s": 0.5, "first_step_s": 5.0, "peak_private_mib": 1000.0}


def attempts(
    number,
    outcome="ok",
    summary="",
    *,
    verdict=None,
    found=(),
    unmeasured=(),
    workload=SCRIPT,
    environment=ENVIRONMENT,
    device=CPU,
    noise=0.002,
    record=None,
    **figures,
):
    """The figures step through -noise, 0 and +noise. `record` sets fields of the Record itself."""
    case, made = Case(workload, environment, device, device.label), []
    findings = tuple(Finding(kind, f"a line about {kind}") for kind in found)
    for index in range(number):
        factor = 1 + noise * (index % 3 - 1)
        metrics = Metrics(**{name: value and value * factor for name, value in (HEALTHY | figures).items()})
        result = Diagnosis(
            Outcome(outcome),
            summary,
            findings=findings,
            unmeasured=unmeasured,
            verdict=verdict,
            verdict_reason=summary,
            metrics=metrics,
        )
        evidence = Evidence(1.0, raised=Raised("ValueError", summary)) if outcome == "error" else None
        blank = Record(uuid.uuid4().hex, case, index + 1, NOW, HOST, Limits.of(None), result, evidence)
        made.append(replace(blank, **(record or {})))
    return made


def judged(old, new, rule=None, **keywords):
    """The class of one case. A side is its records, or a CaseAttempts if it has experiments too."""
    old, new = (side if isinstance(side, CaseAttempts) else CaseAttempts(side) for side in (old, new))
    return judge(Pair("train", "cpu", old, new), rule or Rule(), **keywords).case


def save(folder, records, command="run"):
    planned = {r.case.place: Planned(r.case.key, *r.case.place, r.repeat) for r in records}
    with store.Store(folder) as opened:
        opened.save_manifest(Manifest(NOW, "0", command, planned=tuple(planned.values())))
        for record in records:
            with opened.draft(record.case, record.repeat) as draft:
                opened.commit(draft, record, Timeline())
    return folder
