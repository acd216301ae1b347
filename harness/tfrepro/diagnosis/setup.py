"""Whether an attempt failed because of how its GPU is set up, which says nothing about the workload."""

from collections.abc import Collection
from dataclasses import replace

from tfrepro.diagnosis.diagnosing import not_run
from tfrepro.diagnosis.logs import scan_text
from tfrepro.diagnosis.outcome import raised_findings
from tfrepro.diagnosis.signature import signatures
from tfrepro.model import Activity, Diagnosis, Evidence, Kind, Outcome, Record, Stage, Verdict

# The rows of signatures.toml that no workload can bring about. Memory that is full, a custom op or a defect
# in a compiler can cause the other lines of gpu_setup, so those count only if the probe met them too.
_OF_THE_MACHINE = {"cudnn_mismatch", "driver_mismatch", "library_required"}
_LAST_LINES = 20


def setup_fault(record: Record, failed_probes: Collection[Record]) -> str | None:
    """Return why the attempt's failure is the set-up's, or None if it is the workload's own."""
    result, evidence, device = record.result, record.evidence, record.case.device
    if not (evidence and device.is_gpu) or record.ok or record.skipped:
        return None
    if _still_compiling(record, evidence):
        return (
            f"this TensorFlow has no kernels for {device.label}, and the driver may still have been "
            "compiling them: use --warm-caches with a longer --stall, or a newer build"
        )
    if result.verdict is Verdict.REPRODUCED:
        return None
    where, setup = f"{device.label} in {record.case.environment.label}", result.finding(Kind.GPU_SETUP)
    if setup and _fatal_rows(record) & _OF_THE_MACHINE.union(*map(_fatal_rows, failed_probes)):
        return f"a library that it needs does not work on {where}: {setup.line}"
    own = signatures(record)[0]  # without a message, two failures may be alike by chance
    if own.message and any(
        own == replace(signatures(p)[0], reported=False) for p in failed_probes if not p.skipped
    ):
        return f"even tfrepro's small probe fails in this way on {where}: {result.summary}"
    return None


def excused(result: Diagnosis, why: str) -> Diagnosis:
    """Return the result as not run, with its findings."""
    return replace(not_run(why), findings=result.findings, setup_failed=True)


def _fatal_rows(record: Record) -> set[str]:
    """Return the rows of gpu_setup that explain an attempt's end. One that it got round is no such row."""
    evidence, logged = record.evidence, record.result.finding(Kind.GPU_SETUP)
    if not (evidence and logged) or evidence.stop:
        return set()
    lines = evidence.log_tail.partition("Fatal Python error")[0].splitlines(keepends=True)
    last = raised_findings(evidence.raised) if evidence.raised else scan_text("".join(lines[-_LAST_LINES:]))
    fatal = [finding for finding in last[:1] if finding.kind is Kind.GPU_SETUP]
    return {str(finding.details.get("signature")) for finding in (*fatal, logged)} if fatal else set()


def _still_compiling(record: Record, evidence: Evidence) -> bool:
    """On such a GPU every run logs the warning, so native stacks, where there are any, must agree."""
    slow = record.result.finding(Kind.SLOW_COMPILE)
    if not (record.cold_caches and slow and slow.details.get("signature") == "ptx_jit"):
        return False
    native = [frame.file for thread in evidence.threads for frame in thread.frames if frame.native]
    in_driver = not native or record.result.stage is Stage.COMPILING or any("ptxjit" in f for f in native)
    busy = record.result.outcome is Outcome.HANG and evidence.activity is Activity.BUSY
    return busy and in_driver and not evidence.steps
