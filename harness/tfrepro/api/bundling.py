"""`bundle`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tfrepro import runner, store, temporary
from tfrepro.api.interrupts import finishing_imports
from tfrepro.api.keywords import Text, Texts
from tfrepro.api.listening import listening
from tfrepro.api.results import BundleResult
from tfrepro.diagnosis import OwnCode
from tfrepro.investigations.blame import blame_of
from tfrepro.investigations.choosing import choose
from tfrepro.investigations.exported import ExportRunner
from tfrepro.investigations.verify import Claim, as_shown, verify
from tfrepro.model import Export, Manifest, Rerun, TroubledCase, Verification, unprotected
from tfrepro.model.bounds import MOST_ATTEMPTS, require_count
from tfrepro.model.options.forms import text, texts


@finishing_imports()
def bundle(
    folder: Text,
    case: str | None = None,
    *,
    out: Text | None = None,
    repeat: int | None = None,
    include: Texts | None = None,
    no_verify: bool = False,
    writable: Texts | None = None,
    unconfined: bool = False,
    progress: bool = False,
) -> BundleResult:
    """Turn a stored trouble into a report for upstream, and verify it by running its script.

    Raises UsageError unless exactly one case is meant and `out` is free, and CannotRunError if writing fails.
    """
    require_count("--repeat", repeat, MOST_ATTEMPTS)
    folder = Path(text(folder, "folder"))
    access = runner.Access(writable=runner.writable_paths(texts(writable, "writable")), unconfined=unconfined)
    result, _ = write_bundle(
        folder,
        choose(folder, case),
        Path(text(out, "out")) if out else None,
        texts(include, "include"),
        None if no_verify else access,
        max_attempts=repeat,
        progress=progress,
    )
    return result


def write_bundle(
    folder: Path,
    chosen: TroubledCase,
    out: Path | None,
    include: Sequence[str],
    access: runner.Access | None,
    *,
    max_attempts: int | None = None,
    budget: runner.Budget | None = None,
    progress: bool = False,
) -> tuple[BundleResult, Export]:
    """Write the report of one of a folder's cases. Its script is run with `access`, or not at all if None."""
    from tfrepro.reports.bundle import ATTACHMENT_BYTES, Bundle, reserve  # Jinja is slow to load

    chosen = replace(chosen, blame=chosen.blame or blame_of(folder, chosen))
    draft = Bundle(folder, chosen, include)
    with reserve(out, folder / draft.name, draft.scrubbed) as destination, temporary.folder() as scratch:
        found = Verification(Rerun.NOT_RUN, "--no-verify was given")
        if access:
            code = OwnCode(chosen.witness.case.workload, *store.load_sources(folder, chosen.witness))
            directory = Path(store.load_file(folder, store.MANIFEST, Manifest).directory)
            claim = Claim(chosen, code, directory, draft.troubled.trouble, draft.export, draft.scrubbed)
            with store.Store(scratch) as opened, listening(progress, bool(chosen.old)) as listener:
                warm = not chosen.witness.cold_caches
                exports = ExportRunner(opened, listener, access, warm_caches=warm, budget=budget)
                found = verify(claim, exports, max_attempts)
        destination.write(draft.files(found, scratch))

    notes = _notes(chosen, draft.export, found)
    size = destination.archive.stat().st_size
    if size > ATTACHMENT_BYTES:
        notes.append(f"The zip is {size / 1e6:.0f} MB, and GitHub takes 25 MB: drop some logs from it.")
    result = BundleResult(
        exit_code=found.exit_code,
        folder=destination.folder,
        records=(*found.old_records, *found.records),
        archive=destination.archive,
        verification=found,
        notes=tuple(notes),
        blame=draft.troubled.blame,
    )
    return result, draft.export


def _notes(chosen: TroubledCase, export: Export, verification: Verification) -> list[str]:
    """Say what was bundled, and what was left out."""
    notes = [f"{chosen.witness.case.label}: {as_shown(chosen.trouble, chosen.witness)}", *export.caveats]
    notes += [f"With the answer of {answer.command}: {answer.headline}" for answer in chosen.answers]
    notes += [f"Without the answer of {command}: {why}." for command, why in chosen.mismatched]
    for isolation in {record.isolation for record in verification.records}:
        gap = unprotected(isolation)
        if gap:
            notes.append(gap)
    return notes
