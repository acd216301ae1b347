"""Does a report's script show the trouble that the report claims?"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tfrepro.diagnosis import OwnCode, signatures
from tfrepro.investigations.exported import ExportRunner
from tfrepro.investigations.left_behind import missed_file
from tfrepro.model import (
    CannotRunError,
    Clear,
    Export,
    Failure,
    Record,
    Rerun,
    Shows,
    Trial,
    Trouble,
    TroubledCase,
    Verification,
    is_ordinary,
    shortened,
)
from tfrepro.model.undecided import OutOfTime
from tfrepro.runner import Job
from tfrepro.trouble import work
from tfrepro.trouble.attempts import Records
from tfrepro.trouble.owners import is_same, owner_of
from tfrepro.trouble.protocol import Altered, Effort, Standard
from tfrepro.trouble.sampler import Sampler
from tfrepro.trouble.source import StoredSource, WrittenSource

_LIBRARIES = "LD_LIBRARY_PATH"


@dataclass(frozen=True)
class Claim:
    """What a report says, and what it was made from."""

    case: TroubledCase  # as it is stored
    code: OwnCode  # that its attempts ran
    directory: Path  # in which they ran
    trouble: Trouble  # as the report has it, without private details
    export: Export
    scrubbed: Callable[[Record], Record]  # takes those details out of an attempt


def verify(claim: Claim, runner: ExportRunner, max_attempts: int | None = None) -> Verification:
    """Run a report's script until it shows the trouble, or has had as many attempts as that needs."""
    found = _Verifier(claim, runner).run(max_attempts)
    witness = claim.case.witness
    libraries = witness.variables.get(_LIBRARIES)
    if found.status is Rerun.SAME or not libraries or _LIBRARIES in claim.export.startup:
        return found
    if all(_progress(record) >= _progress(witness) for record in (*found.records, *found.old_records)):
        return found
    # On some machines neither Python nor CUDA loads without it. The report then says so.
    claim = replace(claim, export=_with_libraries(claim.export, libraries))
    found = _Verifier(claim, runner).run(max_attempts)
    return replace(found, detail=f"{found.detail}; to start at all, it was given {_LIBRARIES}={libraries}")


class _Verifier:
    def __init__(self, claim: Claim, runner: ExportRunner) -> None:
        self._claim = claim
        self._runner = runner
        self._made: list[Record] = []

    def run(self, max_attempts: int | None) -> Verification:
        try:
            trial = self._assess(max_attempts)
        except CannotRunError as error:
            return self._verification(Rerun.NOT_RUN, str(error))
        except OutOfTime as why:
            return self._verification(Rerun.NOT_RUN, f"{why}; `tfrepro bundle` verifies it without one")
        missed = self._missed_file()
        claimed = as_shown(self._claim.trouble, self._claim.scrubbed(self._claim.case.witness))
        if isinstance(trial, Shows) and missed:
            detail = f"it failed alike, but for want of {missed}, which --include would take into the report"
            return self._verification(Rerun.DIFFERENT, detail)
        if isinstance(trial, Shows):
            return self._verification(Rerun.SAME, _as_seen(trial, self._claim.trouble, claimed))
        return self._verification(
            Rerun.DIFFERENT, f"expected {claimed}, but {_instead(trial, self._claim.trouble)}"
        )

    def _assess(self, max_attempts: int | None) -> Trial:
        case, export = self._claim.case, self._claim.export
        job = self._runner.job(case.witness, export)
        old = None
        if case.trouble.needs_old_side:
            old = self._runner.job(case.old[0], export.old or export)
        owner = owner_of(case.trouble)
        examples = [record for record in case.records if owner.witness(case.trouble, [record])]
        witness = self._comparable(case.witness)
        altered = Altered(
            witness=witness,
            source=WrittenSource(export.files),
            examples=[self._comparable(record) for record in examples],
            examples_source=StoredSource(self._claim.code),
            same_sizes_as=witness,
        )
        standard = Standard(Effort.VERIFY, max_attempts=max_attempts, altered=altered)
        return Sampler(self._attempt).assess(self._claim.trouble, old, job, standard)

    def _missed_file(self) -> str:
        """Return a file of the user's that the script's last attempt failed to find, if there is one."""
        witness = self._claim.case.witness
        workload = witness.case.workload
        folders = [self._claim.directory, Path(workload.path).parent]
        if workload.root:
            folders.append(Path(workload.root))
        return missed_file(self._made[-1], self._claim.export, witness, folders)

    def _attempt(self, jobs: Sequence[Job]) -> list[Record]:
        earlier = list(self._made)
        made = self._runner.run(jobs)
        self._made += made
        for record in made:
            if record.result.obstructed:
                after = f", after {_endings(earlier)}" if earlier else ""
                raise CannotRunError(record.result.summary + after)
        return [self._comparable(record) for record in made]

    def _comparable(self, record: Record) -> Record:
        """Return an attempt worded as the report's trouble is. Its stacks and results stay as they are."""
        scrubbed = self._claim.scrubbed(record)
        own, evidence = record.evidence, scrubbed.evidence
        if own and evidence:
            evidence = replace(
                evidence, outputs=own.outputs, threads=own.threads, exit_frames=own.exit_frames
            )
            if own.raised and evidence.raised:
                evidence = replace(evidence, raised=replace(evidence.raised, frames=own.raised.frames))
        return replace(record, result=scrubbed.result, evidence=evidence)

    def _verification(self, status: Rerun, detail: str) -> Verification:
        new_side = self._claim.case.witness.case.environment
        made = [record for record in self._made if is_ordinary(record.case.workload)]
        new = tuple(record for record in made if record.case.environment == new_side)
        old = tuple(record for record in made if record.case.environment != new_side)
        cut = work.cut_of(made)
        if cut:
            detail += f"; tfrepro cut its loop at step {cut.step:,}, and by itself the script runs on"
        return Verification(status, detail, new, old)


def _with_libraries(export: Export, libraries: str) -> Export:
    old = export.old
    if old:
        old = replace(old, startup={_LIBRARIES: libraries} | old.startup)
    return replace(export, startup=export.startup | {_LIBRARIES: libraries}, old=old)


def _progress(record: Record) -> int:
    """Count how many of these worked: the device, the interpreter, and the import of TensorFlow."""
    if record.evidence is None or record.skipped:
        return 0
    if not record.evidence.started:
        return 1
    return 3 if record.evidence.build else 2


def as_shown(trouble: Trouble, witness: Record) -> str:
    """Word a trouble with the message that an attempt gave, since a signature's has lost its numbers."""
    for signature in signatures(witness):
        if signature.message and is_same(trouble, Failure(signature, 1, 1), witness.case.workload):
            lines = [finding.line for finding in witness.result.findings if finding.kind == signature.what]
            return f"{signature.what} ({shortened(lines[0] if lines else witness.result.summary, 200)})"
    return str(trouble)


def _as_seen(trial: Shows, trouble: Trouble, claimed: str) -> str:
    """Word the trouble, and how it showed unless one attempt says it all."""
    if len(trial.records) == 1 and not trouble.needs_old_side:
        return claimed
    return f"{claimed}; this time {trial}"


def _instead(trial: Trial, trouble: Trouble) -> str:
    """Word what the script showed in the place of the trouble."""
    if isinstance(trial, Clear) and not trouble.needs_old_side:
        return _endings(trial.records)
    said = str(trial)
    for record in trial.records:
        for signature in signatures(record):
            said = said.replace(str(signature), as_shown(Failure(signature, 1, 1), record))
    return f"got {said}"


def _endings(records: Records) -> str:
    endings = []
    for record in records:
        if record.ok:
            endings.append(", ".join(signature.what for signature in signatures(record)) or "ok")
        else:
            endings.append(f"{record.result.outcome} ({record.result.summary})")
    subject = "it" if len(records) == 1 else f"{len(records)} attempts"
    return f"{subject} ended: {'; '.join(dict.fromkeys(endings))}"
