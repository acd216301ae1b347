"""Make one run out of several, such as the shards of a CI matrix. The originals are only read."""

import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tfrepro.model import Manifest, Planned, Record, Run, UsageError, Verdict
from tfrepro.store import merge_notes, reader, shards
from tfrepro.store.codec import replace_file
from tfrepro.store.writer import Store, writing

Runs = Mapping[Path, Run]
Place = tuple[str, str, str]


def merge(folders: Sequence[Path], out: Path | None) -> Path:
    """Merge the runs in these folders into a new one, and return its folder."""
    runs = _open(folders, out)
    owners = _owners(runs)
    kept = {}
    for folder, run in runs.items():
        kept[folder] = [record for record in run.records if owners[record.case.place] == folder]
    manifest = _manifest(runs, owners, merge_notes.notes(runs, kept))
    if out and reader.holds_run(out):
        raise UsageError(f"{out} already holds a run; merge into a new folder")
    with Store(out) as merged:
        # The plan comes first, so that a merge that is cut short reads as incomplete.
        merged.save_manifest(manifest)
        with writing(merged.folder):
            for folder, run in runs.items():
                _copy_sources(folder, merged.folder, kept[folder])
                for record in kept[folder]:
                    _copy_attempt(folder, merged.folder, record.id)
                for attempt in run.damaged:  # so that the merged run names them too
                    _copy_attempt(folder, merged.folder, attempt)
        return merged.folder


def _open(folders: Sequence[Path], out: Path | None) -> Runs:
    runs: dict[Path, Run] = {}
    destination = (out or Path()).resolve()
    for folder in folders:
        run = reader.load(folder)
        if run.manifest.command != "run":
            raise UsageError(f"cannot merge {folder}: `tfrepro {run.manifest.command}` made it")
        if destination.is_relative_to(folder.resolve()):
            raise UsageError(f"the merged run would lie in {folder}; name another folder with --out")
        if not any(folder.samefile(other) for other in runs):
            runs[folder] = run
    return runs


def _owners(runs: Runs) -> dict[Place, Path]:
    """Return the folder that each case is taken from.

    A case comes whole from one folder, so that no cell mixes machines or counts a round twice.
    """
    offers: dict[Place, dict[Path, list[Record]]] = {}
    for folder, run in runs.items():
        for place, records in _by_place(run).items():
            offers.setdefault(place, {})[folder] = records
    owners = {}
    for place, offered in offers.items():
        _require_one_case(place, offered)
        ranks = {folder: _rank(records) for folder, records in offered.items()}
        owners[place] = max(ranks, key=lambda folder: ranks[folder])
    return owners


def _by_place(run: Run) -> dict[Place, list[Record]]:
    cases: dict[Place, list[Record]] = {case.place: [] for case in run.manifest.planned if case.key}
    for record in run.records:
        cases.setdefault(record.case.place, []).append(record)
    return cases


def _require_one_case(place: Place, offered: Mapping[Path, Sequence[Record]]) -> None:
    """Raise UsageError if the folders ran different things under one name."""
    versions = {}
    for folder, records in offered.items():
        for record in _unobstructed(records):
            versions[record.case.workload.key, record.case.environment.key] = folder
    if len(versions) > 1:
        workload, target, _ = place
        raise UsageError(
            f"cannot merge {merge_notes.listed(versions.values())}: they ran {workload} on {target} with "
            "different sources, parameters or packages; `tfrepro compare` holds two runs against each other"
        )


def _rank(records: Sequence[Record]) -> tuple[bool, bool, int, int]:
    """Rank a folder's attempts of a case. A luckier try must hide neither a failure nor a reproduction."""
    made = _unobstructed(records)
    failed = any(record.failed for record in made)
    reproduced = any(record.result.verdict is Verdict.REPRODUCED for record in made)
    return failed, reproduced, len(made), len(records)


def _unobstructed(records: Iterable[Record]) -> list[Record]:
    return [record for record in records if not record.result.obstructed]


def _manifest(runs: Runs, owners: Mapping[Place, Path], new_notes: Iterable[str]) -> Manifest:
    manifests = [run.manifest for run in runs.values()]
    first = manifests[0]
    planned, missing = shards.complete_plan(_planned(runs, owners), manifests)
    notes: list[str] = []
    fail_on: list[str] = []
    sources: dict[str, str] = {}
    absent = first.absent
    for manifest in manifests:
        notes += manifest.notes
        fail_on += manifest.options.fail_on
        sources |= manifest.sources
        absent = {backend: why for backend, why in absent.items() if backend in manifest.absent}
    executors = [manifest.options.executor for manifest in manifests if manifest.options.on_cluster]
    executor = executors[0] if executors else None
    return replace(
        first,
        created=min(manifest.created for manifest in manifests),
        options=replace(first.options, shard=None, executor=executor, fail_on=tuple(dict.fromkeys(fail_on))),
        planned=tuple(planned),
        elsewhere=(),
        absent=absent,
        sources=sources,
        merged=tuple(map(str, runs)),
        missing=tuple(missing),
        notes=tuple(dict.fromkeys([*notes, *new_notes])),
    )


def _planned(runs: Runs, owners: Mapping[Place, Path]) -> list[Planned]:
    """Return each case as its owner planned it."""
    plans = {}
    for folder, run in runs.items():
        plans[folder] = {case.place: case for case in run.manifest.planned if case.key}
    return [plans[folder][place] for place, folder in owners.items() if place in plans[folder]]


def _copy_sources(folder: Path, out: Path, records: Iterable[Record]) -> None:
    sources = set()
    for record in records:
        sources.add(reader.source_file(folder, record.case.workload.sha256))
        sources.add(reader.modules_file(folder, record.case.workload.modules))
        if record.evidence:
            sources.add(reader.modules_file(folder, record.evidence.code))
    for source in sources:
        if source.is_file():
            copy = out / source.relative_to(folder)
            copy.parent.mkdir(exist_ok=True)
            replace_file(copy, source.read_bytes())


def _copy_attempt(folder: Path, out: Path, name: str) -> None:
    attempt = reader.attempt_folder(folder, name)
    final = reader.attempt_folder(out, name)
    is_plain_name = Path(name).name == name
    if not is_plain_name or not attempt.is_dir() or final.exists():
        return
    draft = final.with_name(f".{name}")
    draft.mkdir(parents=True)
    for path in reader.attempt_files(attempt):
        shutil.copyfile(path, draft / path.name)  # without modes: a downloaded artifact may be read-only
    draft.rename(final)
