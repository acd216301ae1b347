"""Every file of a bundle, as text. All that comes from the run passes through one scrubber first."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import TypeVar

import msgspec

from tfrepro import store
from tfrepro.catalog import imports, source_of
from tfrepro.diagnosis import signatures
from tfrepro.model import (
    OLD_SCRIPT,
    SCRIPT,
    Answer,
    Export,
    Failure,
    Kind,
    Manifest,
    Outcome,
    Record,
    TroubledCase,
    UsageError,
    Verification,
    argument_secrets,
    map_strings,
)
from tfrepro.model.names import file_name
from tfrepro.reports.bundle import description, issue, notebook, project, script, setting
from tfrepro.reports.bundle.scrub import Scrubber
from tfrepro.reports.text import plain
from tfrepro.scrubbing import secrets_of_files, secrets_of_settings
from tfrepro.store.codec import FORMAT
from tfrepro.trouble import failures

T = TypeVar("T")
MOST_ATTEMPTS = 20  # of each case
MOST_CHARACTERS = 10_000_000  # likewise; the attempt that passes it is the last
MOST_PATHS = 5
OWN_FILES = (SCRIPT, OLD_SCRIPT, "repro.ipynb", "issue.md", "requirements.txt", store.VERIFICATION)
_ABOUT_MEMORY = (Outcome.OOM, Kind.MEMORY_GROWTH, Kind.RECOMPILE)


class Bundle:
    def __init__(self, folder: Path, troubled: TroubledCase, include: Sequence[str] = ()) -> None:
        workload, witness_id = troubled.witness.case.workload, troubled.witness.id
        stored, siblings, imported = store.load_sources(folder, troubled.witness)
        kind, directory = source_of(workload), store.load_file(folder, store.MANIFEST, Manifest).directory
        home = project.Project(troubled.witness, directory)
        included = home.include(include)
        alone = kind.standalone(stored, kind.own(imported.files, stored), Path(directory))
        text, modules = alone.text, {home.place(path): code for path, code in alone.modules.items()}
        modules.pop(SCRIPT, None)  # a caveat says that it is left out
        modules |= {name: included.texts.pop(name) for name in list(included.texts) if name.endswith(".py")}
        _require_free([*modules, *included.texts, *included.binary])
        left = [
            name
            for name in (imports.siblings(text, Path(workload.path))[1] if text == stored else ())
            if not any(name in PurePosixPath(path).with_suffix("").parts for path in modules)
        ]
        siblings |= modules
        taken = [*included.texts, *included.binary]
        layout = home.layout(
            imported.folders if modules else (), kind.working_folder, has_files=bool(taken or modules)
        )
        read = home.read([text, *siblings.values()], kind.working_folder)
        moved = tuple(home.relocated(record, taken) for record in troubled.old[:1]) + troubled.old[1:]
        troubled = replace(troubled, witness=home.relocated(troubled.witness, taken), old=moved)
        groups = {"case": troubled.records, "old": troubled.old, "control": troubled.control}
        self._evidence = {
            name: item
            for group, records in groups.items()
            for name, item in _read(folder, group, records, troubled).items()
        }
        self._scrubber = scrubber = _scrubber([text, *siblings.values()], self._evidence)
        scrubber.learn(values=store.stored_secrets(folder, [troubled.witness]))
        scrubber.learn(values=secrets_of_files(home.paths(read)))
        for content in included.texts.values():
            scrubber.learn(values=secrets_of_settings(content))
        caveats = _caveats(troubled, [text, *siblings.values()], left, siblings)
        caveats += [*filter(None, [alone.caveat]), *project.caveats(read, included)]
        self.troubled = troubled = self._scrubbed_case(troubled)
        self.name = f"bundle-{file_name(troubled.witness.case.workload.label, 80)}"
        memory = (
            troubled.ratio.measure.unit == "MiB"
            if troubled.ratio
            else troubled.signature and troubled.signature.what in _ABOUT_MEMORY
        )
        code = {scrubber.text(path): scrubber.source(code) for path, code in siblings.items()}
        code = {"": scrubber.source(text), **code}
        if troubled.change and (hidden := script.show(troubled.change, code, kind)):
            caveats.append(hidden)
        main, layout = code.pop(""), scrubber.value(layout)
        data = {name: included.encoded(name, scrubber.settings(t)) for name, t in included.texts.items()}
        data = {scrubber.text(name): content for name, content in (data | included.binary).items()}
        plain_error = bool(troubled.signature and troubled.signature.what == Outcome.ERROR)
        options = {"about_memory": bool(memory), "timed": not plain_error}
        export = script.export(troubled.witness, main, code, layout, **options)
        if troubled.sides_differ:
            old = script.export(troubled.old[0], main, code, layout, **options)
            export = replace(export, old=replace(old, included=data))
            caveats.append(f"{OLD_SCRIPT} is the same script with the old side's settings.")
        attempt = store.attempt_folder(folder, witness_id)
        if unread := [path.name for path in store.attempt_files(attempt) if path.suffix not in store.TEXT]:
            caveats.append(
                f"These files of the attempt cannot be scrubbed, and are left out: {', '.join(unread)}."
            )
        kept = sum(isinstance(item, Record) for item in self._evidence.values())
        if kept < (made := sum(map(len, groups.values()))):
            caveats.append(f"The zip holds {kept} of the {made} attempts, the failing ones first.")
        self.export: Export = replace(
            export,
            included=data,
            left_out=scrubber.value(project.left_out(read, included)),
            caveats=export.caveats + scrubber.value(tuple(caveats)),
        )

    def scrubbed(self, value: T) -> T:
        """Return a text or a record without its private details."""
        if isinstance(value, Record):  # a fingerprint would let a reader test guesses at a secret
            workload = replace(value.case.workload, withheld={}, withheld_args={}, secret_spans=())
            case = replace(value.case, workload=workload)
            evidence = value.evidence and replace(value.evidence, outputs=None)  # a model's outputs are data
            return self._scrubber.value(replace(value, case=case, evidence=evidence))
        return self._scrubber.value(value)

    def files(self, verification: Verification, verified_in: Path) -> dict[str, str | bytes]:
        """By relative path. `verified_in` is the folder that holds the verification's attempts."""
        troubled, export = self.troubled, self.export
        evidence = self._evidence | _read(verified_in, "verification", verification.records, troubled)
        evidence |= _read(verified_in, "verification-old", verification.old_records, troubled)
        verification = self._scrubber.value(replace(verification, records=(), old_records=()))
        witness = troubled.witness
        own = setting.Command(export.startup, setting.uv_arguments(witness, export.pinned, SCRIPT))
        runs, scripts = {description.release(witness.case.environment): own}, export.files
        if troubled.old:
            other, name = (export.old, OLD_SCRIPT) if export.old else (export, SCRIPT)
            old = setting.Command(other.startup, setting.uv_arguments(troubled.old[0], other.pinned, name))
            runs = dict(zip(description.sides(troubled), (old, own), strict=True))
            scripts = scripts | {name: other.files[SCRIPT]}
        on_gpu = any(record.case.device.is_gpu for record in (witness, *troubled.old[:1]))
        files: dict[str, str | bytes] = {
            **export.included,
            **scripts,
            "issue.md": issue.render(troubled, export, verification, runs),
            "repro.ipynb": notebook.render(
                description.title(troubled), scripts | _as_text(export.included), runs, gpu=on_gpu
            ),
            "requirements.txt": setting.requirements(witness.case.environment),
            store.VERIFICATION: _json({"status": verification.status, "detail": verification.detail}),
        }
        if troubled.old:
            files["requirements-old.txt"] = setting.requirements(troubled.old[0].case.environment)
        for number, answer in enumerate(troubled.answers, 1):
            name = f"answers/{number}-{re.sub(r'[^a-z]', '', answer.command)}.json"
            files[name] = _json(replace(answer, workload_key=""))  # the key holds the fingerprints
        for name, item in evidence.items():
            scrubbed = self.scrubbed(item)
            files[name] = scrubbed if isinstance(scrubbed, str) else _json(scrubbed)
        return files

    def _scrubbed_case(self, raw: TroubledCase) -> TroubledCase:
        """A signature rewrites a secret beyond recognition, so it is taken anew from a clean record."""
        if not isinstance(raw.trouble, Failure):
            return self._scrubber.value(raw)
        alike = (
            failures.same(s, raw.trouble.signature, raw.witness.case.workload)
            for s in signatures(raw.witness)
        )
        signature = signatures(self.scrubbed(raw.witness))[list(alike).index(True)]
        clean = Failure(signature, raw.trouble.shown, raw.trouble.attempts)
        case = self._scrubber.value(replace(raw, answers=tuple(_reworded(a, clean) for a in raw.answers)))
        return replace(case, trouble=clean, answers=tuple(replace(a, trouble=clean) for a in case.answers))


def _require_free(names: Sequence[str]) -> None:
    for name in names:
        if name in OWN_FILES:
            raise UsageError(f"the project's {name} cannot go into a bundle, which has a file of that name")


def _reworded(answer: Answer, trouble: Failure) -> Answer:
    return map_strings(lambda text: text.replace(answer.followed, str(trouble)), answer)


def _caveats(
    troubled: TroubledCase, sources: Sequence[str], left: Sequence[str], modules: Iterable[str]
) -> list[str]:
    """What the script had here, also while it is verified, and a maintainer will not."""
    caveats = [f"It imports {name} from its own folder, which is not in the bundle." for name in left]
    if paths := setting.local_paths(
        troubled.witness.case.workload, filter(None, map(imports.parse, sources))
    ):
        more = f" and {len(paths) - MOST_PATHS} more" if len(paths) > MOST_PATHS else ""
        listed = ", ".join(paths[:MOST_PATHS]) + more
        caveats.append(f"It may need these paths of the machine, which are not in the bundle: {listed}.")
    sides = (troubled.witness, *troubled.old[:1])
    taken = {part.replace("_", "-").lower() for path in modules for part in path.split("/")[:-1]} | {
        "tfrepro"
    }
    if direct := sorted({name for record in sides for name in record.case.environment.direct} - taken):
        lead = "These packages came from a file, folder or URL, so they are neither pinned nor in the bundle"
        caveats.append(f"{lead}: {', '.join(direct)}.")
    return caveats


def _read(
    folder: Path, group: str, records: Sequence[Record], troubled: TroubledCase
) -> dict[str, str | Record]:
    """Attempts are filed by role and number: their own names come from the user's."""
    chosen = sorted(
        records,
        key=lambda record: (record.id != troubled.witness.id, not description.hits(troubled, [record])),
    )
    found: dict[str, str | Record] = {}
    for record in chosen[:MOST_ATTEMPTS]:
        if sum(len(item) for item in found.values() if isinstance(item, str)) > MOST_CHARACTERS:
            break
        prefix = f"attempts/{group}-{record.repeat}"
        found[f"{prefix}/record.json"] = record
        try:
            for path in store.attempt_files(store.attempt_folder(folder, record.id)):
                if path.suffix in store.TEXT:  # without colour codes, which could split a name in two
                    found.setdefault(
                        f"{prefix}/{path.name}", plain(path.read_bytes().decode(errors="replace"))
                    )
        except OSError as error:
            raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None
    return found


def _scrubber(sources: Sequence[str], evidence: dict[str, str | Record]) -> Scrubber:
    scrubber = Scrubber.of_this_machine()
    for source in sources:
        scrubber.learn_from_source(source)
    for item in evidence.values():
        if isinstance(item, str):
            scrubber.learn_from(item, users=False)  # a wheel's log has its builder's /home/conda and the like
            continue
        workload, environment = item.case.workload, item.case.environment
        scrubber.learn_from(
            os.pathsep.join([workload.path, workload.root, environment.python, *item.variables.values()])
        )
        named = [f"{name}={value}" for name, value in (workload.params | workload.variables).items()]
        uuid = (item.case.device.uuid or "").removeprefix("GPU-")
        scrubber.learn(values=[*argument_secrets([*workload.args, *named]), uuid], words=environment.packages)
    return scrubber


def _as_text(files: dict[str, bytes]) -> dict[str, str]:
    return {name: data.decode(errors="replace") for name, data in files.items() if b"\0" not in data}


def _json(value: object) -> str:
    return json.dumps({"format": FORMAT, **msgspec.to_builtins(value)}, indent=1) + "\n"
