"""Open a stored run."""

import os
from pathlib import Path
from typing import TypeVar

from tfrepro.catalog import imports
from tfrepro.model import Code, Manifest, Record, Run, Sample, Step, Timeline, UsageError, Workload
from tfrepro.store.codec import Unreadable, read_csv, read_json

T = TypeVar("T")
MANIFEST = "run.json"
ANSWER = "answer.json"
CHECK = "check.json"
COMPARISON = "comparison.json"
VERIFICATION = "verification.json"
SEARCH = "search.json"
SOURCES = "sources"  # the one part of a run's folder that may hold secrets
REDUCTION = f"{SOURCES}/reduction.json"
RECORD = "record.json"
STEPS = "steps.csv"
SAMPLES = "samples.csv"
TEXT = (".txt", ".csv", ".json")  # an attempt's files that secrets can be removed from


def attempt_folder(folder: Path, record_id: str) -> Path:
    return folder / "attempts" / record_id


def attempt_files(attempt: Path) -> list[Path]:
    """Whatever an attempt left in its folder, without following links out of it."""
    return [path for path in sorted(attempt.iterdir()) if path.is_file() and not path.is_symlink()]


def source_file(folder: Path, sha256: str) -> Path:
    return folder / SOURCES / f"{sha256[:16]}.py"


def modules_file(folder: Path, digest: str) -> Path:
    return folder / SOURCES / f"{digest}.json"


def holds_run(folder: Path) -> bool:
    return os.path.isfile(folder / MANIFEST)


def load(folder: Path, known: dict[str, Record] | None = None) -> Run:
    """Every readable attempt, in the order of the plan. A damaged one is named and left out.

    Records in `known` are not read again, and those that are read are added to it.
    """
    known = {} if known is None else known
    if not holds_run(folder):
        why = f"it has no {MANIFEST}" if os.path.isdir(folder) else "there is no such folder"
        raise UsageError(f"{folder} is not a tfrepro run: {why}")
    manifest = load_file(folder, MANIFEST, Manifest)
    records, damaged = [], {}
    for path in sorted(folder.glob("attempts/[!.]*/")):
        try:
            records.append(known.get(path.name) or known.setdefault(path.name, _read_record(path)))
        except Unreadable as error:
            damaged[path.name] = str(error)
    order = {case.place: index for index, case in enumerate(manifest.planned)}
    current = _without_superseded(records)
    current.sort(key=lambda record: (order.get(record.case.place, len(order)), record.repeat, record.started))
    return Run(manifest, tuple(current), damaged)


def load_file(folder: Path, name: str, kind: type[T]) -> T:
    """Read one of a folder's own JSON files. Raises UsageError if it is missing or damaged."""
    try:
        return read_json(folder / name, kind)
    except Unreadable as error:
        raise UsageError(f"cannot open {folder}: {error}") from None


def answered(folder: Path) -> list[Path]:
    """Return the folders of the searches that have an answer: this one, and those stored in it."""
    return [path.parent for path in (*folder.glob(ANSWER), *sorted(folder.glob(f"*/{ANSWER}")))]


def load_modules(folder: Path, workload: Workload) -> dict[str, str]:
    """The sources that a script imported from its own folder, by their relative paths."""
    return read_json(modules_file(folder, workload.modules), Code).files if workload.modules else {}


def load_code(folder: Path, record: Record) -> Code:
    """The project's modules that an attempt imported. Raises Unreadable."""
    name = record.evidence and record.evidence.code
    return read_json(modules_file(folder, name), Code) if name else Code()


def load_sources(folder: Path, record: Record) -> tuple[str, dict[str, str], Code]:
    """Return an attempt's script, the modules beside it, and the project's. Raises UsageError."""
    workload = record.case.workload
    try:
        script = imports.decode(source_file(folder, workload.sha256).read_bytes())
        return script, load_modules(folder, workload), load_code(folder, record)
    except (*imports.UNREADABLE, Unreadable) as error:
        why = getattr(error, "strerror", error)
        raise UsageError(f"{folder} has lost the source of {workload.label}: {why}") from None


def load_timeline(folder: Path, record: Record) -> Timeline:
    path = attempt_folder(folder, record.id)
    return Timeline(read_csv(path / STEPS, Step), read_csv(path / SAMPLES, Sample))


def _read_record(attempt: Path) -> Record:
    record = read_json(attempt / RECORD, Record)
    if record.id != attempt.name:  # a copy, which must not count twice
        raise Unreadable(f"{RECORD} is that of another attempt, {record.id}")
    return record


def _without_superseded(records: list[Record]) -> list[Record]:
    """A resumed run tries an obstructed attempt again. The old record stays on disk but no longer counts."""
    # One that ran counts as the later, whatever the clocks of a cluster's hosts say.
    ordered = sorted(records, key=lambda record: (not record.result.obstructed, record.started))
    latest = {(record.case.place, record.repeat): record for record in ordered}
    return [r for r in records if not r.result.obstructed or latest[r.case.place, r.repeat] is r]
