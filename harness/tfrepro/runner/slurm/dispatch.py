"""Submit jobs to Slurm, follow each to its end, and store the attempts that they deliver."""

import contextlib
import datetime
import re
import shutil
import sys
import time
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tfrepro import devices, store
from tfrepro.diagnosis import not_run
from tfrepro.model import CannotRunError, Record, RunOptions, Timeline
from tfrepro.runner.job import Job, Listener
from tfrepro.runner.slurm import queue, submit
from tfrepro.runner.slurm.ticket import Ticket

LATE_FILES_S = 90.0  # NFS can hide a new file for a minute
UNLISTED_S = 3.0
OVERDUE_S = 300.0
SCHEDULED_S = 90.0  # Slurm schedules at least once a minute
# Reasons for which a job stays pending until somebody steps in.
_NEVER_STARTS = re.compile(
    r"DependencyNeverSatisfied|Invalid(Account|QOS)|JobHoldMaxRequeue"
    r"|launch.failed.requeued.held|job.requeued.in.held.state"
)
_NEVER_STARTS_IN_PARTITION = re.compile(
    r"Partition(TimeLimit|NodeLimit|Config)|BadConstraints|MaxMemPerLimit|(Account|QOS)NotAllowed"
    r"|(QOS|Assoc)Max\w+Per(Job|Node)(Limit)?|QOSMin\w+"  # not limits on a user's total, which clear in time
)

QUEUED = 16  # without --jobs
POLL_S = 0.5, 10.0  # right after a change, and at most
HEARTBEAT_S = 60.0
SILENCE_S = 900.0  # outlasts a restart of the controller
LOG_FILE = "slurm.txt"


@dataclass
class Submission:
    """One job, from its submission to its end."""

    ticket: Ticket
    job: Job
    id: str = ""
    adopted: bool = False  # left by a harness that was killed, and not yet seen alive by this one
    status: queue.QueueEntry | None = None
    since: float | None = None  # when it was first seen in its state
    neighbours: int = 0

    def ending(self, status: queue.QueueEntry | None, now: float) -> str | None:
        """Note the job's latest status. Return how the job ended, or None to go on waiting."""
        if self.since is None or (status and status.state) != (self.status and self.status.state):
            self.since = now
        self.status, waited = status, now - self.since
        if status is None:
            over = self.adopted or self.ticket.delivered or waited >= UNLISTED_S
            return "vanished from the queue" if over else None
        self.id = status.id
        if status.ended:
            late = status.state == "COMPLETED" and not self.ticket.delivered and waited < LATE_FILES_S
            return None if late and not self.adopted else self._explained(status)
        if status.state == "PENDING" and _will_never_start(status, waited):
            return f"cannot start ({status.reason}); see --partition, --timeout and --sbatch"
        if status.state in ("SUSPENDED", "STOPPED"):  # it would drop its attempt on waking, perhaps in days
            return f"was cut short by a suspension on {status.node}"
        if status.state in queue.HELD:
            return f"is held ({status.state}) until somebody releases it"
        if status.state not in queue.FINISHING:
            self.adopted = False
        limit = OVERDUE_S
        if status.state in queue.RUNNING:
            limit += submit.seconds(self.job)
        if status.state in queue.RUNNING + queue.FINISHING and waited > limit:
            return f"was still {status.state.lower()} on {status.node} after {waited:.0f} s"
        return None

    def _explained(self, status: queue.QueueEntry) -> str:
        ending = queue.ENDINGS[status.state] + (f" on {status.node}" if status.node else "")
        if status.state not in ("COMPLETED", "FAILED"):
            return ending
        log = self.ticket.log()
        if log is None:
            return f"{ending} and left no log: the run's folder must be on a file system that the nodes share"
        last = log.strip().rpartition("\n")[2]
        explanation = f"{ending} with no result: {last or 'it printed nothing'}"
        if any(sign in last for sign in ("No such file", "not found", "No module named")):
            explanation += "; tfrepro itself must be on a file system that the nodes share"
        return explanation


def _will_never_start(status: queue.QueueEntry, waited: float) -> bool:
    if status.reason == "PartitionConfig" and waited < SCHEDULED_S:  # the scheduler may name a better cause
        return False
    # Of several partitions Slurm gives the reason of any one, while the job waits its turn in another.
    confined = "," not in status.partitions and _NEVER_STARTS_IN_PARTITION.fullmatch(status.reason)
    return bool(confined or _NEVER_STARTS.fullmatch(status.reason))


class SlurmRunner:
    def __init__(self, opened: store.Store, listener: Listener, options: RunOptions) -> None:
        self._store, self._listener = opened, listener
        self._most, self._warm = options.jobs or QUEUED, options.warm_caches
        self._settings = submit.chosen(options)
        self._waiting: deque[Job] = deque()
        self._submitted: dict[str, Submission] = {}
        self._unwanted: set[str] = set()  # jobs that are still to be cancelled
        self._silent_since: dict[str, float] = {}  # by command
        self._changed_at = self._said_at = time.monotonic()

    def run(self, jobs: Sequence[Job]) -> None:
        """Store a record for each job. However this ends, short of SIGKILL, it cancels what is left."""
        self._listener.expect(len(jobs))
        self._warn_of_local_disks(jobs)
        try:
            self._adopt(jobs)
            while self._waiting or self._submitted:
                self._fill_queue()
                if self._waiting or self._submitted:
                    time.sleep(min(POLL_S[0] + (time.monotonic() - self._changed_at) / 10, POLL_S[1]))
                    self._poll()
        finally:
            self._cancel_all()

    def _warn_of_local_disks(self, jobs: Sequence[Job]) -> None:
        paths = [str(self._store.folder), sys.executable, *(job.case.environment.python for job in jobs)]
        if jobs and (local := submit.on_local_disks(filter(None, paths))):
            self._listener.notice(
                f"On a local disk, which other nodes may not see: {', '.join(local)}. The run's folder, "
                "tfrepro and the environments (TFREPRO_CACHE) must be on a shared file system."
            )

    def _adopt(self, jobs: Sequence[Job]) -> None:
        """Take over the jobs of a harness that was killed, and cancel those that are no longer wanted."""
        wanted = {(job.case.key, job.repeat): job for job in jobs}
        for ticket in Ticket.left_in(self._store.folder):
            try:
                earlier = ticket.order().job
                job = wanted.pop((earlier.case.key, earlier.repeat), None)
            except store.Unreadable:
                job = None
            if job:
                self._submitted[ticket.name] = Submission(ticket, job, adopted=True)
            else:
                self._drop(ticket)
        self._waiting.extend(wanted.values())

    def _fill_queue(self) -> None:
        while self._waiting and len(self._submitted) < self._most:
            job = self._waiting.popleft()
            if job.obstacle:
                self._store_not_run(job, job.obstacle)
                continue
            ticket = Ticket.issue(self._store.folder, job, self._warm)
            submission = self._submitted[ticket.name] = Submission(ticket, job)
            try:
                with store.writing(ticket.folder):
                    submission.id = submit.submit(ticket, job, self._settings)
            except queue.NoAnswer as error:
                self._drop(ticket)  # sbatch can time out on a job that the controller did take
                self._waiting.appendleft(job)
                self._wait_for_answer("sbatch", error)
                return
            except submit.Refused as error:
                self._drop(ticket)
                if "MaxSubmit" in str(error) and self._submitted:  # the site's bound is lower than ours
                    self._most = len(self._submitted)
                    self._waiting.appendleft(job)
                else:
                    self._store_not_run(job, f"Slurm refused the job: {error}")
            self._silent_since.pop("sbatch", None)
            self._changed_at = time.monotonic()

    def _poll(self) -> None:
        try:
            listed = queue.statuses()
        except queue.NoAnswer as error:
            self._wait_for_answer("squeue", error)
            return
        self._silent_since.pop("squeue", None)
        self._cancel_unwanted()
        now = time.monotonic()
        for name, submission in list(self._submitted.items()):
            ending = submission.ending(listed.get(name), now)
            submission.neighbours = max(submission.neighbours, queue.neighbours(name, listed))
            if submission.since == now:
                self._changed_at = now
            if ending:
                self._conclude(submission, ending)
        if now - self._said_at > HEARTBEAT_S and self._submitted:
            self._said_at = now
            states = Counter(_describe(submission.status) for submission in self._submitted.values())
            tally = ", ".join(f"{number} {state}" for state, number in states.items())
            self._listener.notice(f"Slurm at {datetime.datetime.now():%a %H:%M}: {tally}")

    def _wait_for_answer(self, command: str, error: queue.NoAnswer) -> None:
        now = time.monotonic()
        if now - self._silent_since.setdefault(command, now) > SILENCE_S:
            raise CannotRunError(f"Slurm has not answered for {SILENCE_S:.0f} s: {error}") from None
        self._listener.notice(f"Waiting for Slurm to answer: {error}")

    def _conclude(self, submission: Submission, ending: str) -> None:
        ticket = submission.ticket
        if submission.status and not submission.status.ended:
            self._cancel_unwanted(ticket.name)
        # Forgotten first: after Ctrl-C in between, --resume finds either the ticket or the record.
        del self._submitted[ticket.name]
        try:
            fault = None if self._collect(submission) else ending
        except store.Unreadable as error:
            fault = f"left a result that cannot be read: {error}"
        if fault and submission.adopted:
            self._waiting.appendleft(submission.job)
        elif fault:
            self._store_not_run(submission.job, f"Slurm job {submission.id} {fault}", ticket.log())
        ticket.discard()

    def _collect(self, submission: Submission) -> bool:
        """Store the attempt that the job delivered, if it did."""
        ticket = submission.ticket
        if not ticket.delivered:
            return False
        delivery = ticket.delivery()
        record = delivery.record
        if submission.adopted and record.result.obstructed:  # --resume tries those again
            return False
        timeline = store.load_timeline(ticket.result, record)
        self._store.save_code(store.load_code(ticket.result, record))
        for text in delivery.notices:
            self._listener.notice(f"{delivery.node}: {text}")
        log = f"job {submission.id or ticket.name} on {delivery.node}\n{ticket.log() or ''}"
        record = replace(record, neighbours=max(record.neighbours, submission.neighbours))
        self._commit(submission.job, record, timeline, log, store.attempt_folder(ticket.result, record.id))
        return True

    def _store_not_run(self, job: Job, reason: str, log: str | None = None) -> None:
        now = datetime.datetime.now(datetime.UTC)
        record = Record("", job.case, job.repeat, now, devices.describe_host(), job.limits, not_run(reason))
        self._listener.notice(reason)
        self._commit(job, record, Timeline(), log)

    def _commit(
        self, job: Job, record: Record, timeline: Timeline, log: str | None, files: Path | None = None
    ) -> None:
        with self._store.draft(record.case, record.repeat) as draft:
            for path in files.glob("*.txt") if files else ():  # the store writes the rest itself
                shutil.copyfile(path, draft / path.name)
            if log:
                (draft / LOG_FILE).write_text(log, errors="replace")
            stored = self._store.commit(draft, replace(record, id=draft.name), timeline)
        self._listener.finished(job, stored)

    def _drop(self, ticket: Ticket) -> None:
        self._cancel_unwanted(ticket.name)
        self._submitted.pop(ticket.name, None)
        ticket.discard()

    def _cancel_unwanted(self, *more: str) -> None:
        """Cancel these jobs now, or when Slurm answers again. Without tickets they can deliver nothing."""
        self._unwanted.update(more)
        if self._unwanted:
            with contextlib.suppress(queue.NoAnswer):
                queue.cancel(self._unwanted)
                self._unwanted.clear()

    def _cancel_all(self) -> None:
        """Cancel what is in the queue, and keep what has finished."""
        self._cancel_unwanted()
        if self._unwanted:
            names = " ".join(sorted(self._unwanted))
            self._listener.notice(f"Slurm may still hold jobs named {names}; end each with scancel --name.")
        if not self._submitted:
            return
        try:
            queue.cancel(self._submitted)
        except queue.NoAnswer as error:
            ids = " ".join(submission.id or name for name, submission in self._submitted.items())
            self._listener.notice(f"Cannot cancel the Slurm jobs {ids} ({error}); --resume takes them over.")
            return
        while self._submitted:
            submission = self._submitted.popitem()[1]
            with contextlib.suppress(store.Unreadable):
                self._collect(submission)
            submission.ticket.discard()


def _describe(status: queue.QueueEntry | None) -> str:
    if status is None:
        return "unlisted"
    return status.state.lower() + (f" ({status.reason})" if status.state == "PENDING" else "")
