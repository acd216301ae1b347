"""Which GPUs can take a case: each is probed once for each environment, and again after a failure."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tfrepro import devices
from tfrepro.diagnosis import excused, setup_fault
from tfrepro.model import Case, Device, Diagnosis, GpuSample, Kind, Outcome, Record
from tfrepro.runner.job import Job, Listener
from tfrepro.runner.probes import BASIC, PARTS, complaint, probe
from tfrepro.supervisor import Supervised


class Fitness:
    """Each GPU is used by one thread at a time, so no entry has two writers."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._quarantined: dict[Device, str] = {}
        self._tried: dict[tuple[str, Device, str], str | None] = {}
        self._broken: dict[tuple[str, Device, str], dict[str, Record]] = {}  # the parts that failed alone

    def known_obstacle(self, case: Case, device: Device) -> str | None:
        return (
            self._quarantined.get(device)
            or self._tried.get(_trial(case, device))
            or case.workload.too_large_for(device.label, device.memory_mib)
        )

    def admit(self, job: Job, cancel: threading.Event) -> bool:
        """Probe first, so that a broken set-up is not blamed on a workload."""
        case, device, trial = job.case, job.case.device, _trial(job.case, job.case.device)
        if device.is_gpu and trial not in self._tried:
            records, where = self._probe(job, cancel, tuple(PARTS)), case.environment.label
            why = _unusable(records)
            self._tried[trial] = why and f"{device.label} is unusable in {where}: {why}"
            if reason := self._tried[trial]:
                self._listener.notice(reason)
            else:
                self._broken[trial] = {part: r for part, r in records.items() if complaint(r.result)}
                for part, record in self._broken[trial].items():
                    self._listener.notice(
                        f"{device.label} fails at {PARTS[part]} in {where}, so cases that fail for that "
                        f"reason will be not_run: {complaint(record.result)}"
                    )
        return self.known_obstacle(case, device) is None

    def judged(self, record: Record) -> Record:
        """Return the record, as not run if it failed for the GPU's set-up rather than for its own sake."""
        broken = self._broken.get(_trial(record.case, record.case.device), {})
        why = setup_fault(record, broken.values())
        return replace(record, result=excused(record.result, why)) if why else record

    def review(
        self,
        job: Job,
        seen: Supervised,
        result: Diagnosis,
        baseline: GpuSample | None,
        cancel: threading.Event,
    ) -> None:
        """After a kill, a crash or a fault, quarantine the GPU unless it proves healthy."""
        evidence, case, device = seen.evidence, job.case, job.case.device
        if evidence.survivors:
            why: str | None = f"process {evidence.survivors[0]} survived SIGKILL"
        elif not device.is_gpu:
            return
        elif evidence.stop or evidence.signal or result.finding(Kind.GPU_FAULT):
            why = devices.check_recovery(device, baseline, seen=seen.gpu_faults, pids=seen.pids)
            if why is None and result.outcome is not Outcome.SKIPPED:
                why = _unusable(self._probe(job, cancel, (BASIC,)))
        else:
            why = None
        if why and device.is_gpu:
            self._quarantined[device] = f"{device.label} is quarantined after {case.workload.label}: {why}"
            self._listener.notice(self._quarantined[device])
        elif why:
            self._listener.notice(f"{why}; it is stuck in the kernel and may disturb later timings")

    @staticmethod
    def _probe(job: Job, cancel: threading.Event, parts: Sequence[str]) -> dict[str, Record]:
        if job.case.environment.tensorflow is None:  # a script for another framework
            return {}
        return probe(job.case.environment, job.case.device, job, cancel, parts)


def _unusable(records: Mapping[str, Record]) -> str | None:
    """Why nothing should run on the GPU. A wrong number in any part is enough: no case would show it."""
    for part, record in records.items():
        raised = record.evidence and record.evidence.raised
        if (part == BASIC or (raised and raised.type == "ArithmeticError")) and (
            why := complaint(record.result)
        ):
            return why
    return None


def _trial(case: Case, device: Device) -> tuple[str, Device, str]:
    # A variable such as LD_LIBRARY_PATH or HSA_OVERRIDE_GFX_VERSION can be what makes the GPU work.
    return case.environment.key, device, repr(sorted(case.workload.variables.items()))
