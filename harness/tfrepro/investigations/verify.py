"""Run an exported script as a maintainer would: in an empty folder, with only what the report states."""

import contextlib
import hashlib
import os
import re
import site
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from tfrepro import devices, environments, temporary
from tfrepro.catalog import source_of
from tfrepro.model import (
    MAX_ROUNDS,
    MIN_ATTEMPTS,
    RISK,
    SCRIPT,
    CannotRunError,
    ChangedResult,
    Cost,
    Criteria,
    Device,
    Export,
    Failure,
    Record,
    Rerun,
    Shift,
    TroubledCase,
    UsageError,
    Verification,
    Workload,
    from_to,
)
from tfrepro.runner import Access, Job, Listener, Runner, library_folders
from tfrepro.store import Store
from tfrepro.trouble import costs, failures, results
from tfrepro.trouble.sampler import Sampler

LAUNCHER = "_launch.py"
# What every shell has, and how this one reaches the network. No other variable of the user's is passed on.
_BASICS = re.compile(
    r"PATH|TMPDIR|TE?MP|LANG|SYSTEMROOT|WINDIR|COMSPEC|PATHEXT|(HTTPS?|NO)_PROXY|SSL_CERT_(FILE|DIR)|\w+_CA_BUNDLE",
    re.IGNORECASE,
)
_LIBRARIES = "LD_LIBRARY_PATH"


def verify(
    case: TroubledCase,
    export: Export,
    scrubbed: Callable[[Record], Record],
    store: Store,
    listener: Listener,
    access: Access,
    most: int | None = None,
) -> Verification:
    """Run the export until it shows the case's trouble. `store` takes the attempts.

    The script has lost its private details, so its failure is matched as `scrubbed`, on both sides.
    """
    found = _Verifier(export, store, listener, access).run(case, scrubbed, most)
    libraries = case.witness.variables.get(_LIBRARIES)
    unstarted = any(_started(r) < _started(case.witness) for r in (*found.records, *found.old_records))
    if found.status is Rerun.SAME or not (libraries and unstarted) or _LIBRARIES in export.startup:
        return found
    # On some machines neither Python nor CUDA loads without it. The report then says so.
    old = export.old and replace(export.old, startup={_LIBRARIES: libraries} | export.old.startup)
    export = replace(export, startup=export.startup | {_LIBRARIES: libraries}, old=old)
    found = _Verifier(export, store, listener, access).run(case, scrubbed, most)
    return replace(found, detail=f"{found.detail}; to start at all, it was given {_LIBRARIES}={libraries}")


def confirm_failure(
    sampler: Sampler, job: Job, failure: Failure, most: int | None, scrubbed: Callable[[Record], Record]
) -> tuple[bool, str]:
    """Return whether the failure showed again, in as many attempts as its rate needs, and the evidence."""
    wanted, records = failure.signature, []
    for attempts in range(1, (most or (1 if failure.steady else min(failure.needed(RISK), MAX_ROUNDS))) + 1):
        records.append(scrubbed(sampler.sample([job], attempts)[0][-1]))
        if failures.shows(records[-1], wanted):
            return True, f"{wanted}, in 1 of {attempts} attempts" if attempts > 1 else str(wanted)
    return False, f"expected {wanted}, but {_endings(records)}"


def confirm_cost(sampler: Sampler, old: Job, new: Job, cost: Cost, most: int | None) -> tuple[bool, str]:
    """Return whether the cost showed again by the rule of `check`, and the evidence."""
    words, rule = cost.measure.words, costs.Rule(cost.threshold, cap=max(most or MAX_ROUNDS, MIN_ATTEMPTS))
    if (ratio := sampler.ratio(old, new, cost.measure, rule)) is None:
        before, after = sampler.sample([old, new], 1)
        return (
            False,
            f"no {words} to compare: on the old side {_endings(before)}; on the new {_endings(after)}",
        )
    doubt = ", which decides nothing" if ratio.shift is Shift.UNDECIDED else ""
    evidence = f"{words} {ratio} of the old one's, over {ratio.samples[1]} attempts a side{doubt}"
    return ratio.shift is Shift.SLOWER, evidence


def confirm_result(sampler: Sampler, old: Job, new: Job, change: ChangedResult) -> tuple[bool, str]:
    """Return whether the result changed again, and towards the same values, by the rule of `check`."""
    judged = results.settle(sampler, old, new, MIN_ATTEMPTS, Criteria(tolerance=change.tolerance), change.key)
    before, after = sampler.sample([old, new], MIN_ATTEMPTS)
    leans = [results.leans_new(change, side) for side in (before, after)]
    if judged is None or None in leans:
        return (
            False,
            f"the result was not seen: on the old side {_endings(before)}; on the new {_endings(after)}",
        )
    values = results.values_in(change, before, after)
    if judged.changed and leans == [False, True]:
        return True, f"the result went from {values}"
    return (
        False,
        f"expected {from_to(change.old, change.new) if change.old else change.amounts}, but got {values}",
    )


class _Verifier:
    def __init__(self, export: Export, store: Store, listener: Listener, access: Access) -> None:
        self._export, self._store, self._listener = export, store, listener
        self._access = replace(access, without_variables=True)
        self._files: dict[str, dict[str, bytes]] = {}  # of each side, by its label
        self._warm = False
        self._made: list[Record] = []

    def run(self, case: TroubledCase, scrubbed: Callable[[Record], Record], most: int | None) -> Verification:
        sampler, self._warm = Sampler(self._attempt), not case.witness.cold_caches
        try:
            job = self._job(case.witness, self._export)
            if isinstance(case.trouble, Failure):
                same, detail = confirm_failure(sampler, job, case.trouble, most, scrubbed)
            else:
                old = self._job(case.old[0], self._export.old or self._export)
                same, detail = (
                    confirm_cost(sampler, old, job, case.trouble, most)
                    if isinstance(case.trouble, Cost)
                    else confirm_result(sampler, old, job, case.trouble)
                )
            status = Rerun.SAME if same else Rerun.DIFFERENT
        except CannotRunError as error:
            status, detail = Rerun.NOT_RUN, str(error)
        made = [record for record in self._made if record.case.workload.reseeded is None]
        new = tuple(r for r in made if r.case.environment == case.witness.case.environment)
        return Verification(status, detail, new, tuple(record for record in made if record not in new))

    def _job(self, record: Record, export: Export) -> Job:
        self._require_environment(record)
        device, original, path = _device(record.case.device), record.case.workload, SCRIPT
        files = self._files[record.case.environment.label] = export.included | {
            name: text.encode() for name, text in export.files.items()
        }
        if launcher := source_of(original).launcher:
            path, files[LAUNCHER] = LAUNCHER, launcher.encode()
        # No parameters, arguments, set-up or cap: the script has to bring its own.
        sha256 = hashlib.sha256(files[path]).hexdigest()
        workload = Workload(SCRIPT, path, sha256, variables=export.startup, symptom=original.symptom)
        case = replace(record.case, workload=workload, device=device, target=device.label)
        return Job(case, 1, record.limits, (device,), access=self._access)

    def _require_environment(self, record: Record) -> None:
        then = record.case.environment
        if not os.path.isfile(then.python):
            raise CannotRunError(f"the interpreter of {then.label} is gone")
        try:
            now = environments.provide(environments.parse(then.python), environments.Needs())
        except UsageError as error:
            raise CannotRunError(str(error)) from None
        was, found = ({"python": e.python_version, **e.packages} for e in (then, now))
        for name in ("python", *self._export.pinned):
            if was.get(name) != found.get(name):
                change = f"{was.get(name, 'absent')} to {found.get(name, 'absent')}"
                raise CannotRunError(f"{name} in {then.label} has changed from {change} since the run")

    def _attempt(self, jobs: Sequence[Job]) -> list[Record]:
        earlier = list(self._made)
        with contextlib.ExitStack() as stack:
            placed = [self._placed(job, stack) for job in jobs]
            runner = Runner(self._store, self._listener, warm_caches=self._warm)
            made = stack.enter_context(contextlib.closing(runner)).run(placed)
        self._made += made
        if record := next((record for record in made if record.result.obstructed), None):
            raise CannotRunError(record.result.summary + (f", after {_endings(earlier)}" if earlier else ""))
        return made

    def _placed(self, job: Job, stack: contextlib.ExitStack) -> Job:
        """Give a job a new working folder and home, so that it finds no checkpoints and no settings."""
        scratch = stack.enter_context(temporary.folder())
        folder, home = scratch / "work", scratch / "home"
        home.mkdir()
        _link_downloads(home)
        for relative, data in self._files[job.case.environment.label].items():
            (folder / relative).parent.mkdir(parents=True, exist_ok=True)
            (folder / relative).write_bytes(data)
        inherited = {name: value for name, value in os.environ.items() if _BASICS.fullmatch(name)}
        # The interpreter may keep its packages in the real home.
        inherited |= {"HOME": str(home), "USERPROFILE": str(home), "PYTHONUSERBASE": site.getuserbase()}
        workload = replace(job.case.workload, path=str(folder / job.case.workload.path))
        return replace(
            job, case=replace(job.case, workload=workload), directory=str(folder), inherited=inherited
        )


def _link_downloads(home: Path) -> None:
    """A maintainer's run would download its data sets and weights. This one has no network."""
    temp = Path(tempfile.gettempdir())
    users_folders = library_folders(os.environ, Path.home(), temp)
    links = {}  # where each library will look, with the user's folder of that library
    for library, usual in library_folders({}, home, temp).items():
        if library in users_folders:
            links[usual] = users_folders[library]
    for name in ("datasets", "models"):
        links[home / ".keras" / name] = Path(os.environ.get("KERAS_HOME") or Path.home() / ".keras", name)
    for link, folder in links.items():
        if link.is_relative_to(home) and os.path.isdir(folder):
            link.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(OSError):  # Windows lets few users make links
                link.symlink_to(folder.absolute())


def _started(record: Record) -> int:
    """Count how many of these worked: the device, the interpreter, and the import of TensorFlow."""
    evidence, usable = record.evidence, not record.skipped
    return 1 + evidence.started + bool(evidence.build) if evidence and usable else 0


def _endings(records: Sequence[Record]) -> str:
    endings = dict.fromkeys(
        ", ".join(map(str, failures.found_in([record]))) or "ok"
        if record.ok
        else f"{record.result.outcome} ({record.result.summary})"
        for record in records
    )
    return f"{'it' if len(records) == 1 else f'{len(records)} attempts'} ended: {'; '.join(endings)}"


def _device(then: Device) -> Device:
    """GPUs can be numbered differently today, so look for the model."""
    found = devices.discover([then.backend]).select(devices.DeviceChoice(then.backend))
    alike = [device for device in found if not then.is_gpu or device.name == then.name]
    if not alike:
        raise CannotRunError(f"it ran on {then.name}, and there is none here")
    return next((device for device in alike if device.uuid == then.uuid), alike[0])
