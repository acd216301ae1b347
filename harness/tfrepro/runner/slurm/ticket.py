"""A folder on the shared file system, through which one job gets its order and hands back its attempt.

Nodes never write to the run itself. A result appears by a rename that can succeed only once, so neither
a killed job nor a requeued one can leave half an attempt, or two.
"""

import contextlib
import os
import shutil
import uuid
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from tfrepro import store
from tfrepro.model import Record
from tfrepro.runner.job import Job
from tfrepro.runner.slurm.queue import PREFIX

FOLDER = f"{store.SOURCES}/.slurm"  # a job hands back copies of the code, with their secrets
VARIABLES = "TFREPRO_JOB_VARIABLES"  # the workload's, which may be secret and so travel outside any file
ARGUMENTS = "TFREPRO_JOB_ARGUMENTS"  # likewise its arguments and parameters, if they hold a secret
_ORDER, _RESULT, _DELIVERY = "order.json", "result", "delivery.json"


@dataclass(frozen=True)
class Order:
    """What a node is to run. It holds no secret."""

    job: Job
    directory: str  # absolute; it outranks the job's own, which older tickets lack
    warm_caches: bool


@dataclass(frozen=True)
class Delivery:
    record: Record
    node: str
    notices: tuple[str, ...]


@dataclass(frozen=True)
class Ticket:
    folder: Path

    @classmethod
    def issue(cls, run: Path, job: Job, warm_caches: bool) -> Self:
        """Write a new ticket under the run's folder, without the job's secrets or inherited variables."""
        public = replace(job, case=replace(job.case, workload=job.case.workload.public), inherited=None)
        order = Order(public, str(Path(job.directory).absolute()), warm_caches)
        folder = run.absolute() / FOLDER / f"{PREFIX}{uuid.uuid4().hex[:12]}"
        with store.writing(folder):
            folder.mkdir(parents=True)
            store.write_json(folder / _ORDER, order)
        return cls(folder)

    @classmethod
    def left_in(cls, run: Path) -> list[Self]:
        return [cls(folder) for folder in sorted(run.absolute().glob(f"{FOLDER}/{PREFIX}*/"))]

    @property
    def name(self) -> str:
        """The job's name in the queue."""
        return self.folder.name

    @property
    def result(self) -> Path:
        """Laid out as a run's folder with one attempt."""
        return self.folder / _RESULT

    @property
    def delivered(self) -> bool:
        # A listing, because NFS goes on denying a name that was looked up too early.
        with contextlib.suppress(OSError):
            return _RESULT in os.listdir(self.folder)
        return False

    def order(self) -> Order:
        return store.read_json(self.folder / _ORDER, Order)

    def delivery(self) -> Delivery:
        return store.read_json(self.result / _DELIVERY, Delivery)

    def deliver(self, run: Path, delivery: Delivery) -> None:
        draft, name = self.folder / f".{uuid.uuid4().hex}", delivery.record.id
        draft.mkdir()  # fails if the ticket was withdrawn
        for part in (store.attempt_folder(Path(), name), store.SOURCES):
            if (run / part).is_dir():
                shutil.copytree(run / part, draft / part)
        store.write_json(draft / _DELIVERY, delivery)
        draft.rename(self.result)

    def log(self) -> str | None:
        """What Slurm and the job printed. None if the job never reached this folder."""
        with contextlib.suppress(OSError):
            for path in self.folder.glob("*_log.out"):
                return path.read_text(errors="replace")
        return None

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        with contextlib.suppress(OSError):
            self.folder.parent.rmdir()
