"""Write a run, so that a finished attempt is never lost and an unfinished one is never seen."""

import contextlib
import datetime
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Self

import filelock

from tfrepro.catalog import source_of
from tfrepro.model import (
    Answer,
    CannotRunError,
    Case,
    Code,
    Manifest,
    Record,
    Run,
    Sample,
    Step,
    Timeline,
    UsageError,
    Workload,
    digest,
    redact,
)
from tfrepro.model.names import file_name
from tfrepro.scrubbing import SecretScrubber
from tfrepro.store import reader, secrets
from tfrepro.store.codec import replace_file, write_csv, write_json
from tfrepro.temporary import FULL

DEFAULT_PARENT = Path("results")
LOCK = ".lock"
PARTIAL = f"{reader.SOURCES}/.partial"  # an attempt's log has its secrets until the attempt ends
SET_ASIDE = "damaged"


def latest_folder() -> Path:
    runs = sorted(DEFAULT_PARENT.glob(f"[0-9]*/{reader.MANIFEST}"))
    if not runs:
        raise UsageError(f"there is no run under {DEFAULT_PARENT}/ to resume; name its folder with --out")
    return runs[-1].parent


class Store:
    """The only writer of a run's folder, for as long as it is open."""

    def __init__(self, folder: Path | None = None, *, resume: bool = False) -> None:
        self._made: list[Path] = []  # the folders that were not there before, innermost first
        self._scrubbers: dict[Path, SecretScrubber] = {}  # of the attempts under way, by their folders
        self._learned = SecretScrubber()  # from the attempts that were committed
        try:
            self.folder = self._make(folder) if folder else self._make_dated()
            self._refuse_unless_fit(resume)
            tempfile.TemporaryFile(dir=self.folder).close()
            self._lock = filelock.FileLock(self.folder / LOCK, timeout=0, thread_local=False)
            self._lock.acquire()
        except filelock.Timeout:
            raise UsageError(f"another tfrepro is writing to {self.folder}") from None
        except OSError as error:
            message = f"cannot write to {folder or DEFAULT_PARENT}: {error.strerror}"
            if error.errno in FULL:
                raise CannotRunError(message) from None
            raise UsageError(message) from None
        try:
            self._refuse_unless_fit(resume)  # again, now that nobody else can be starting here
        except UsageError:
            self._lock.release()
            raise
        shutil.rmtree(self.folder / PARTIAL, ignore_errors=True)
        self._begun = self.has_run
        self._reader = reader.Reader(self.folder)  # a search loads its run again for every trial

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        shutil.rmtree(self.folder / PARTIAL, ignore_errors=True)
        self._lock.release()
        if self._made and not self.has_run:  # leave no empty folder behind a refused run
            with contextlib.suppress(OSError):
                (self.folder / LOCK).unlink(missing_ok=True)
                for path in self._made:
                    path.rmdir()

    @property
    def has_run(self) -> bool:
        return reader.holds_run(self.folder)

    def load(self) -> Run:
        self._require_intact()
        return self._reader.run()

    def save(self, name: str, value: object) -> None:
        """Write one of the run's own JSON files. An answer quotes source, so it loses its secrets."""
        self._require_intact()
        if isinstance(value, Answer):
            value = self.scrubbed_answer(value)
        with writing(self.folder):
            (self.folder / name).parent.mkdir(exist_ok=True)
            write_json(self.folder / name, value)

    def scrubber(self) -> SecretScrubber:
        """Return a scrubber that knows the secrets of the whole run."""
        scrubber = SecretScrubber()
        scrubber.learn_all_of(self._learned)
        records = self.load().records if self.has_run else ()
        scrubber.learn_secrets(secrets.stored_secrets(self.folder, records))
        return scrubber

    def scrubber_of(self, draft: Path) -> SecretScrubber:
        """Return the scrubber that `commit` will apply to an attempt's files, so that it can learn more."""
        return self._scrubbers[draft]

    def scrubbed_answer(self, answer: Answer) -> Answer:
        return secrets.scrubbed_answer(answer, self.scrubber())

    def save_manifest(self, manifest: Manifest) -> None:
        self.save(reader.MANIFEST, manifest)
        self._begun = True

    def save_source(self, workload: Workload) -> None:
        """Copy a script and the modules beside it, unless they have changed since it was resolved."""
        copy = reader.source_file(self.folder, workload.sha256)
        modules_copy = reader.modules_file(self.folder, workload.modules)
        if copy.exists() and (modules_copy.exists() or not workload.modules):
            return
        try:
            data, modules = source_of(workload).read()
        except CannotRunError:  # its attempts will say so
            return
        with writing(self.folder):
            copy.parent.mkdir(exist_ok=True)
            replace_file(copy, data)
            if modules:
                write_json(modules_copy, Code(modules))

    def save_code(self, code: Code) -> str:
        """Keep the project's modules that an attempt imported, and return their digest, if it has any."""
        if not code.files:
            return ""
        name = digest(code.files, code.folders)
        copy = reader.modules_file(self.folder, name)
        if not copy.exists():
            self._require_intact()
            with writing(self.folder):
                copy.parent.mkdir(exist_ok=True)
                write_json(copy, code)
        return name

    def set_aside(self, attempt: str) -> None:
        """Move a damaged attempt out of the run, so that it can be made again."""
        with writing(self.folder):
            aside = self.folder / SET_ASIDE / attempt
            if aside.exists():
                aside = aside.with_name(f"{attempt}.{uuid.uuid4().hex[:6]}")
            aside.parent.mkdir(exist_ok=True)
            reader.attempt_folder(self.folder, attempt).rename(aside)

    @contextlib.contextmanager
    def draft(self, case: Case, repeat: int) -> Iterator[Path]:
        """Yield a hidden folder for an attempt's files. Its name is the attempt's id."""
        words = (case.workload.label, case.target, case.environment.label)
        name = "-".join(file_name(word, 50, also="_.") for word in words)
        path = self.folder / PARTIAL / f"{name}-{repeat}-{uuid.uuid4().hex[:6]}"
        self._require_intact()
        self._scrubbers[path] = secrets.scrubber_for(self.folder, case.workload)
        try:
            with writing(self.folder):
                path.mkdir(parents=True)
                try:
                    yield path
                except OSError:
                    self._require_intact(path, case)
                    raise
        finally:
            del self._scrubbers[path]
            shutil.rmtree(path, ignore_errors=True)

    def commit(self, draft: Path, record: Record, timeline: Timeline) -> Record:
        """Make the attempt visible, all at once and without its secrets. Returns the record as stored."""
        self._require_intact(draft, record.case)
        case = replace(record.case, workload=record.case.workload.public)
        stored = replace(record, case=case, variables=redact(record.variables))
        scrubber = self._scrubbers[draft]
        secrets.scrub_files(draft, scrubber)
        self._learned.learn_all_of(scrubber)
        if record.evidence:
            write_csv(draft / reader.STEPS, Step, timeline.steps)
            write_csv(draft / reader.SAMPLES, Sample, timeline.samples)
        else:  # why it did not run, perhaps in the words of an installer
            stored = replace(stored, result=scrubber.value(stored.result))
        write_json(draft / reader.RECORD, stored, checksum=True)
        final = reader.attempt_folder(self.folder, record.id)
        final.parent.mkdir(exist_ok=True)
        draft.rename(final)
        return stored

    def _require_intact(self, draft: Path | None = None, running: Case | None = None) -> None:
        """Raise CannotRunError if the run's files are gone. Scripts often clear a folder named `results`."""
        lost_run = self._begun and not self.has_run
        lost_draft = draft is not None and not os.path.isdir(draft)
        if lost_run or lost_draft:
            when = f"while {running.workload.label} ran" if running else "during the run"
            raise CannotRunError(
                f"tfrepro's files in {self.folder} were deleted or moved {when}, probably by a script that "
                "clears its output folder; give --out a folder that the script leaves alone"
            )

    def _make(self, folder: Path) -> Path:
        if folder.exists() and not folder.is_dir():
            raise UsageError(f"cannot write to {folder}: it is a file, not a folder")
        missing = [path for path in (folder, *folder.parents) if not path.exists()]
        folder.mkdir(parents=True, exist_ok=True)
        self._made += missing
        return folder

    def _make_dated(self) -> Path:
        stamp = datetime.datetime.now().strftime("%Y%m%d-%H%M%S")
        self._make(DEFAULT_PARENT)
        folder = DEFAULT_PARENT / stamp
        number = 1
        while True:
            with contextlib.suppress(FileExistsError):
                folder.mkdir()
                self._made.insert(0, folder)
                return folder
            number += 1
            folder = DEFAULT_PARENT / f"{stamp}-{number}"

    def _refuse_unless_fit(self, resume: bool) -> None:
        if self.has_run and not resume:
            raise UsageError(f"{self.folder} already holds a run; pass --resume or choose another folder")
        ours = (LOCK, f".{reader.MANIFEST}")
        if not self.has_run and any(not name.startswith(ours) for name in os.listdir(self.folder)):
            raise UsageError(f"{self.folder} holds other files; choose a new or empty folder")


@contextlib.contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Turn a full or failing disk into one line."""
    try:
        yield
    except OSError as error:
        where = error.filename or folder
        if error.errno in FULL:  # the error of a copy names the file that was being read
            where = _fuller(folder)
        raise CannotRunError(f"cannot write {where}: {error.strerror or error}") from None


def _fuller(folder: Path) -> Path:
    """Return the run's folder or the temporary one, whichever has less room. An attempt writes to both."""
    with contextlib.suppress(OSError):
        scratch = Path(tempfile.gettempdir())
        if scratch.stat().st_dev != folder.stat().st_dev:
            return min(folder, scratch, key=lambda path: shutil.disk_usage(path).free)
    return folder
