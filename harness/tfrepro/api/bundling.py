"""`bundle`."""

import os
from dataclasses import replace
from pathlib import Path

from tfrepro import runner, store, temporary
from tfrepro.api.interrupts import finishing_imports
from tfrepro.api.keywords import Text, Texts
from tfrepro.api.listening import listening
from tfrepro.api.results import BundleResult
from tfrepro.investigations import stored, verify
from tfrepro.model import Rerun, Verification, unprotected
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
    from tfrepro.reports.bundle import ATTACHMENT_BYTES, Bundle, reserve

    require_count("--repeat", repeat, MOST_ATTEMPTS)
    folder = Path(text(folder, "folder"))
    paths = tuple(os.path.abspath(path) for path in runner.writable_paths(texts(writable, "writable")))
    access = runner.Access(writable=paths, unconfined=unconfined)
    chosen = stored.choose(folder, case)
    draft = Bundle(folder, chosen, texts(include, "include"))
    with (
        reserve(Path(text(out, "out")) if out else None, folder / draft.name, draft.scrubbed) as destination,
        temporary.folder() as scratch,
    ):
        found = Verification(Rerun.NOT_RUN, "--no-verify was given")
        if not no_verify:
            with store.Store(scratch) as opened, listening(progress, bool(chosen.old)) as listener:
                expected = replace(chosen, trouble=draft.troubled.trouble)
                found = verify.verify(
                    expected, draft.export, draft.scrubbed, opened, listener, access, repeat
                )
        destination.write(draft.files(found, scratch))
    notes = [f"{chosen.witness.case.label}: {chosen.trouble}", *draft.export.caveats]
    notes += [f"With the result of {answer.command}: {answer.headline}" for answer in chosen.answers]
    notes += [f"Without the result of {command}: {why}." for command, why in chosen.mismatched]
    for isolation in {record.isolation for record in found.records}:
        if gap := unprotected(isolation):
            notes.append(gap)
    if (size := destination.archive.stat().st_size) > ATTACHMENT_BYTES:
        notes.append(f"The zip is {size / 1e6:.0f} MB, and GitHub takes 25 MB: drop some logs from it.")
    return BundleResult(
        exit_code=found.exit_code,
        folder=destination.folder,
        records=(*found.old_records, *found.records),
        archive=destination.archive,
        verification=found,
        notes=tuple(notes),
    )
