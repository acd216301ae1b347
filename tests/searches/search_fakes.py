"""Attempts that are made up by a function, so that a search runs without any process."""

import datetime
from dataclasses import replace
from pathlib import Path

from tfrepro import environments
from tfrepro.catalog import Entry
from tfrepro.investigations.search import Investigation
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
    Metrics,
    OomSource,
    Outcome,
    Record,
    Report,
    RunOptions,
    Script,
    SearchOptions,
    Workload,
)
from tfrepro.reports.answer import word
from tfrepro.runner import Job, Side, Target
from tfrepro.trouble.sampler import Sampler

HOST = Host("Linux", "6", "x86_64", "a CPU", 2, 8192)
CRASH = Diagnosis(Outcome.CRASH, "SIGSEGV in step 2")
ERROR = Diagnosis(Outcome.ERROR, "exit status 7")
OOM = Diagnosis(Outcome.OOM, "ran out", oom_source=OomSource.ALLOCATOR)
UNBUILT = Diagnosis(Outcome.SKIPPED, "it has no wheel", obstructed=True)


def ok(step_s=1.0, *kinds, compiles=0, **fields):
    findings = tuple(Finding(kind, "a line") for kind in kinds)
    metrics = Metrics(wall_s=9.0, step_s=step_s, xla_compiles=compiles)
    return Diagnosis(Outcome.OK, findings=findings, metrics=metrics, **fields)


def job(version="2.19.0", backend=Backend.CPU, **workload):
    environment = Environment(version, "python", "3.11.0", {"tensorflow": version.split()[0]})
    case = Case(Workload("w", "w.py", "0", **workload), environment, Device(backend), backend.value)
    return Job(case, 1, Limits.of(None), (case.device,))


def record(case, result, repeat=1):
    started = datetime.datetime(2025, 1, 1)
    variables = case.workload.variables
    evidence = Evidence(1.0, signal=11 * (result is CRASH) or None, exit_status=7 * (result is ERROR))
    return Record(
        f"{case.key}-{repeat}", case, repeat, started, HOST, Limits.of(None), result, evidence, variables
    )


class FakeSampler(Sampler):
    def __init__(self, attempt):
        """`attempt(case, repeat)` returns a Diagnosis."""
        super().__init__(lambda jobs: [record(j.case, attempt(j.case, j.repeat), j.repeat) for j in jobs])

    def attempts(self, tag):
        return sum(record.case.workload.tag == tag for record in self.records.values())


def answer(command, search, sampler, *, old=None, repeat=1, declared=(), backend=Backend.CPU, **workload):
    """Run a search from TensorFlow 2.19.0, and return its worded answer."""

    def side(version):
        return Side(environments.parse(version), Target(backend.value, (Device(backend),)))

    def make(entry, side):
        blank = job(side.spec.label, backend)
        return replace(blank, case=replace(blank.case, workload=side.apply(entry)))

    script = Script("w", Path("w.py"), "0", report=Report("", "", None, {}, {}, {}, (), None, declared))
    entry = Entry(script, job(**workload).case.workload)
    investigation = Investigation(entry, side("2.19.0"), make, sampler, old and side(old), repeat)
    return word(command, investigation.conclude(search), RunOptions(), SearchOptions(old=old))
