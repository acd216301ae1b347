"""Make attempts on this machine: one at a time on the CPU by default, and one to each GPU."""

import datetime
import itertools
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from pathlib import Path

from tfrepro import devices
from tfrepro.diagnosis import diagnose, not_run, read_printed
from tfrepro.model import (
    CannotRunError,
    Case,
    Device,
    Evidence,
    GpuSample,
    Kind,
    Metrics,
    Record,
    Result,
    Start,
    Timeline,
    Workload,
    redaction,
    secrets,
)
from tfrepro.runner.copies import Copies
from tfrepro.runner.fitness import Fitness
from tfrepro.runner.job import Job, Listener
from tfrepro.runner.templates import Templates
from tfrepro.store import TEXT, Store, attempt_files
from tfrepro.supervisor import Observation, Pair, Seat, Session, supervise
from tfrepro.worker.private import REFUSAL

MOST_THREADS = 256
# The variables that are worth recording.
_PREFIXES = (
    *("TF_", "XLA_", "KERAS_", "ONEDNN_", "DNNL_", "MKL_", "OMP_", "KMP_", "OPENBLAS_", "MALLOC_"),
    *("CUDA_", "CUDNN_", "CUBLAS_", "NCCL_", "NVIDIA_"),
    *("ROCM_", "ROCR_", "ROCBLAS_", "HIP_", "HSA_", "MIOPEN_", "AMD_", "GPU_"),
)
_NAMES = ("LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH", "PYTHONHASHSEED", "PYTHONMALLOC")
# Terraform's and Azure Pipelines' variables share TensorFlow's prefix, and Terraform's hold secrets.
_OTHER_TOOLS = ("TF_VAR_", "TF_CLI_", "TF_CLOUD_", "TF_HTTP_", "TF_BUILD")


Batch = list[tuple[int, Job]]  # jobs that run in one process, each with its place among all


@dataclass
class _Slot:
    index: int
    job: Job
    device: Device
    neighbours: int = 0
    seat: Seat | None = None
    followers: Sequence[tuple[int, Job]] = ()  # the tests that share its process


class Runner:
    def __init__(
        self, store: Store, listener: Listener, *, jobs: int | None = None, warm_caches: bool = False
    ) -> None:
        self._store, self._listener = store, listener
        self._jobs, self._cold = jobs, not warm_caches
        self._fitness = Fitness(listener)
        self._templates = Templates(listener, cold_caches=self._cold)
        self._copies = Copies(listener)
        self._baselines: dict[Device, GpuSample | None] = {}
        self._host = devices.describe_host()

    def close(self) -> None:
        """End the processes that attempts were forked from, and remove the copies that they ran in."""
        self._templates.close()
        self._copies.close()

    def run(self, jobs: Sequence[Job]) -> list[Record]:
        """A record for each job, in their order. Each is stored as it ends."""
        self._listener.expect(len(jobs))
        pairs = [(n, n + 1) for n, (a, b) in enumerate(itertools.pairwise(jobs)) if _are_partners(a, b)]
        paired = {index for pair in pairs for index in pair}
        pending = _batches((index, job) for index, job in enumerate(jobs) if index not in paired)
        running: dict[Future[dict[int, Record]], _Slot] = {}
        records: dict[int, Record] = {}
        cancel = threading.Event()
        with ThreadPoolExecutor(MOST_THREADS) as threads:
            try:
                for pair in pairs:
                    made = self._in_turns([(index, jobs[index]) for index in pair], threads, cancel)
                    records |= made
                    pending += [[(index, jobs[index])] for index in pair if index not in made]
                # CPU cases never run beside GPU cases, whose input pipelines they would starve.
                pending.sort(key=lambda batch: batch[0][1].case.device.is_gpu)
                while pending or running:
                    while slot := self._take(pending, list(running.values())):
                        running[threads.submit(self._attempts, slot, cancel)] = slot
                        for busy in running.values():
                            busy.neighbours = max(busy.neighbours, len(running) - 1)
                    # Windows heeds Ctrl-C only between waits.
                    for future in wait(running, 1.0, FIRST_COMPLETED).done:
                        slot = running.pop(future)
                        records |= future.result()
                        batch = (slot.index, slot.job), *slot.followers
                        # Its GPU may have proved unusable, and another of the pool may do.
                        pending[:0] = _batches(item for item in batch if item[0] not in records)
            finally:
                cancel.set()
        return [records[index] for index in range(len(jobs))]

    def _in_turns(
        self, jobs: Sequence[tuple[int, Job]], threads: ThreadPoolExecutor, cancel: threading.Event
    ) -> dict[int, Record]:
        """Make two attempts at once on one device. Returns none if no device is fit for both."""

        def admits(device: Device) -> bool:
            moved = (replace(job, case=replace(job.case, device=device)) for _, job in jobs)
            return all(
                not (job.obstacle or self._fitness.known_obstacle(job.case, device))
                and self._fitness.admit(job, cancel)
                for job in moved
            )

        def attempt(number: int, index: int, job: Job, device: Device) -> Record | None:
            try:
                with Seat(pair, number) as seat:
                    return self._attempt(_Slot(index, job, device, seat=seat), cancel)
            finally:
                pair.leave(number)

        first = jobs[0][1]
        pair, device = Pair(first.turn_steps), next(filter(admits, first.pool), None)
        futures = {i: threads.submit(attempt, n, i, job, device) for n, (i, job) in enumerate(jobs) if device}
        while wait(futures.values(), 1.0, FIRST_EXCEPTION).not_done:
            for future in filter(Future.done, futures.values()):
                future.result()
        return {index: record for index, future in futures.items() if (record := future.result())}

    def _take(self, pending: list[Batch], running: list[_Slot]) -> _Slot | None:
        """Remove and return the first job that can start now."""
        if not pending:
            return None
        on_gpus = pending[0][0][1].case.device.is_gpu
        most = min(self._jobs or (MOST_THREADS if on_gpus else 1), MOST_THREADS)
        if len(running) >= most or any(slot.device.is_gpu != on_gpus for slot in running):
            return None
        taken = {slot.device for slot in running if slot.device.is_gpu}
        for position, ((index, job), *followers) in enumerate(pending):
            fit = [device for device in job.pool if not self._fitness.known_obstacle(job.case, device)]
            if free := [device for device in fit or job.pool if device not in taken]:
                del pending[position]
                return _Slot(index, job, free[0], followers=followers)
        return None

    def _attempts(self, slot: _Slot, cancel: threading.Event) -> dict[int, Record]:
        """Make a slot's attempts in order, for as long as its device is fit."""
        made: dict[int, Record] = {}
        batch = [(slot.index, slot.job), *slot.followers]
        with Session() as session:
            for at, (index, job) in enumerate(batch, 1):
                session.upcoming = [job.case.workload for _, job in batch[at:]]
                own = replace(slot, index=index, job=job) if at > 1 else slot
                if not (record := self._attempt(own, cancel, session)):
                    break
                made[index] = record
        return made

    def _attempt(self, slot: _Slot, cancel: threading.Event, session: Session | None = None) -> Record | None:
        job = slot.job
        case = replace(job.case, device=slot.device)
        obstacle = job.obstacle or self._fitness.known_obstacle(case, case.device)
        if obstacle is None and not self._fitness.admit(replace(job, case=case), cancel):
            return None
        with self._store.draft(case, job.repeat) as folder:
            started = datetime.datetime.now(datetime.UTC)
            record = Record(
                folder.name, case, job.repeat, started, self._host, job.limits, not_run(obstacle or "")
            )
            if obstacle is None:
                return self._execute(slot, case, record, folder, cancel, session)
            return self._commit(job, folder, record, Timeline())

    def _execute(
        self,
        slot: _Slot,
        case: Case,
        blank: Record,
        folder: Path,
        cancel: threading.Event,
        session: Session | None,
    ) -> Record:
        job = slot.job
        if not (session and session.running):  # a shared process holds memory already
            self._baselines[case.device] = devices.snapshot(case.device)
        baseline = self._baselines[case.device]
        try:
            with (
                self._copies.lend(replace(job, case=case)) as placed,
                self._templates.lend(placed.job, cancel) as template,
            ):
                seen = supervise(
                    placed.job.case,
                    job.limits,
                    folder,
                    directory=placed.job.directory,
                    inherited=job.inherited,
                    cold_caches=self._cold,
                    gpu_baseline=baseline,
                    template=template,
                    seat=slot.seat,
                    session=session,
                    settings={"seed_shift": job.repeat} | placed.settings,
                    cancel=cancel,
                    report=lambda progress: self._listener.progress(job, progress),
                )
        except CannotRunError as error:
            return self._commit(job, folder, replace(blank, result=not_run(str(error))), Timeline())
        if job.private:
            seen = _as_at_home(seen, folder, placed.restored)
        evidence, result = self._conclude(case, seen, _remove_secrets(folder, case.workload, seen.variables))
        record = replace(
            blank,
            result=result,
            evidence=replace(evidence, code=self._store.save_code(seen.code)),
            variables=_relevant(seen.variables),
            neighbours=slot.neighbours,
            cold_caches=self._cold,
            start=Start.FORK if template else Start.FRESH,
            partner=job.partner if slot.seat else "",
        )
        stored = self._commit(job, folder, self._fitness.judged(record), seen.timeline)
        if slot.seat:  # a GPU is reviewed once nothing else is on it
            slot.seat.pair.leave(slot.seat.number)
        if session and (not session.running or result.finding(Kind.GPU_FAULT)):
            session.close()
        self._fitness.review(replace(job, case=case), seen, record.result, baseline, cancel)
        return stored

    def _conclude(self, case: Case, seen: Observation, hide: Callable[[str], str]) -> tuple[Evidence, Result]:
        """Judged as it was seen, since a password can be a word that the diagnosis looks for."""
        result = diagnose(case, seen.evidence, seen.timeline, self._host.system)
        if (raised := seen.evidence.raised) and REFUSAL in raised.message + raised.cause:
            why = (raised.cause or raised.message).partition(REFUSAL)[2].splitlines()[0]
            result = not_run(
                f"a cut-down script may change files only in a copy of its folder, and not this{why}"
            )
        elif case.workload.inspect:  # its figures are those of the inspection
            result = replace(result, metrics=Metrics(wall_s=result.metrics.wall_s))
        evidence = secrets.map_strings(hide, seen.evidence)
        if evidence != seen.evidence:  # the summary is cut short, perhaps inside a secret
            clean = diagnose(case, evidence, seen.timeline, self._host.system)
            result = replace(result, summary=clean.summary) if clean.outcome is result.outcome else result
        if outputs := evidence.outputs:
            texts = {stream: hide(text) for stream, text in seen.printed.items()}
            printed, cut = read_printed(texts, case.environment.packages)
            outputs = replace(
                outputs, items=outputs.items + printed, cut=outputs.cut or cut or seen.printed_more
            )
        return replace(evidence, outputs=outputs), secrets.map_strings(hide, result)

    def _commit(self, job: Job, folder: Path, record: Record, timeline: Timeline) -> Record:
        stored = self._store.commit(folder, record, timeline)
        self._listener.finished(job, stored)
        return stored


def _batches(jobs: Iterable[tuple[int, Job]]) -> list[Batch]:
    """The tests of one suite, side and round go together, in pytest's order. Any other job is alone."""
    batches: dict[object, Batch] = {}
    for index, job in jobs:
        case, workload = job.case, job.case.workload
        setting = job.suite, workload.args, workload.variables, workload.setup, workload.reseeded
        shared = repr((*setting, workload.tag, case.environment.python, case.place[1:], job.repeat))
        batches.setdefault(shared if job.suite else index, []).append((index, job))
    return [sorted(batch, key=lambda item: item[1].position) for batch in batches.values()]


def _are_partners(a: Job, b: Job) -> bool:
    return bool(a.partner) and (a.partner, b.partner, a.repeat) == (b.case.key, a.case.key, b.repeat)


def _relevant(variables: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in sorted(variables.items())
        if name in _NAMES or (name.startswith(_PREFIXES) and not name.startswith(_OTHER_TOOLS))
    }


def _remove_secrets(folder: Path, workload: Workload, variables: Mapping[str, str]) -> Callable[[str], str]:
    """Remove secrets from the attempt's files, and return a function that removes them from other text."""
    values = redaction.secret_values(variables)
    values |= redaction.with_quoted(redaction.argument_secrets(workload.arguments))
    remove = redaction.remover(values)
    if values:
        _rewrite(folder, remove)
    return remove


def _as_at_home(seen: Observation, folder: Path, restored: Callable[[str], str]) -> Observation:
    """Put the user's paths in place of a private copy's, in the attempt's files too."""
    _rewrite(folder, restored)
    texts = {name: getattr(seen, name) for name in ("evidence", "variables", "printed", "code")}
    return replace(seen, **secrets.map_strings(restored, texts))


def _rewrite(folder: Path, change: Callable[[str], str]) -> None:
    for path in (path for path in attempt_files(folder) if path.suffix in TEXT):
        text = path.read_bytes().decode(errors="surrogateescape")
        if (changed := change(text)) != text:
            path.write_bytes(changed.encode(errors="surrogateescape"))
