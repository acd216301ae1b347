"""Start a worker, fresh or forked, read its pipes, and end it.

A keeper (worker/keeper.py) is the process in between, which kills all that the worker leaves behind.
"""

import contextlib
import json
import os
import select
import socket
import subprocess
import sys
import threading
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any, Protocol

from tfrepro import devices, temporary, worker
from tfrepro.catalog import source_of, undo_sources
from tfrepro.model import CannotRunError, Case
from tfrepro.supervisor import linux
from tfrepro.supervisor.tree import MARKER, PORTABLE, kill, marked_processes

WORKER = Path(worker.__file__).parent
KEEPER_WAIT_S = 15.0  # the keeper gives up on unkillable processes after 10
CHUNK = 1 << 20
JOB_FILE, DUMP_FILE = "job.json", "faulthandler.txt"


IMPORT_LOG_BYTES = 1 << 20


class Cancelled(Exception):
    """The caller withdrew the attempt, which leaves no record."""


@dataclass(frozen=True)
class Surroundings:
    """Where a worker runs. By default that is here, among the user's own files."""

    directory: str = "."
    inherited: Mapping[str, str] | None = None  # the variables to start from, if not this process's
    variables: Mapping[str, str] = field(default_factory=dict)  # they outrank even the workload's
    temporary: Path | None = None  # where its scratch folder is to be made
    confinement: dict[str, Any] | None = None  # the plan for worker/confinement.py
    settings: Mapping[str, object] = field(default_factory=dict)  # they go to the worker
    locate: Callable[[str], Path] = Path  # returns where this process finds a file that the worker names


@dataclass(frozen=True)
class Launch:
    """How a keeper is to start a worker."""

    argv: Sequence[str]
    variables: dict[str, str]
    directory: str
    scratch: Path  # holds JOB_FILE and DUMP_FILE
    confinement: dict[str, Any] | None = None
    leftover: Path | None = None  # what the keeper removes if the harness is killed, if not just `scratch`


@contextlib.contextmanager
def prepare(case: Case, surroundings: Surroundings, cold_caches: bool) -> Iterator[Launch]:
    """Yield the case's launch, with a scratch folder that lasts as long as the context."""
    inherited = os.environ if surroundings.inherited is None else surroundings.inherited
    parent = surroundings.temporary
    with temporary.subfolder(parent, "") if parent else temporary.folder() as scratch:
        # The order of a set of words, such as a vocabulary, is random too.
        hashing = {"PYTHONHASHSEED": "0"} if case.workload.controlled in ("controlled", "disturbed") else {}
        variables = devices.launch_variables(
            case.device,
            {**inherited, **hashing, **case.workload.variables, **surroundings.variables},
            environment=case.environment,
            memory_bytes=case.workload.memory_bytes,
            cache_dir=scratch / "caches" if cold_caches else None,
            directory=surroundings.directory,
        )
        argv = [case.environment.python, "-u", str(WORKER / "boot.py"), str(scratch / JOB_FILE)]
        leftover = None if parent else scratch.parent
        yield Launch(argv, variables, surroundings.directory, scratch, surroundings.confinement, leftover)


class Streams(Protocol):
    """The worker's standard output, standard error and events."""

    events: int | str  # the descriptor, or the file, that the worker is to write its events to
    outputs: Sequence[int]  # the descriptors on which to wait for output, where there are any
    event_readers: Sequence[int]  # likewise, for events

    def read(self, name: str) -> bytes:
        """Return what has arrived, without waiting."""

    def in_order(self) -> Sequence[str]:
        """Return "stdout" and "stderr", with the one first that has been waiting longer to be read."""


def write_job(case: Case, streams: Streams, scratch: Path, **overrides: object) -> None:
    """Write the file that tells the worker what to run, and an empty one for faulthandler."""
    workload, cap = case.workload, case.workload.memory_bytes
    job = {
        **source_of(workload).launch(),
        "scratch": str(scratch),
        "setup": workload.setup,
        "tf_keras": workload.tf_keras,
        "inspect": workload.inspect,
        "control": workload.controlled,
        "undo": undo_sources(workload.undone),
        "handover": "",
        "leads": False,
        "nudge": 0,
        "turns": None,
        "cut": None,
        "gpu": case.device.is_gpu,
        "gpu_cap_mib": cap // 2**20 if cap and case.device.is_gpu else None,
        "events": streams.events,
        "clock_origin": time.time() - time.monotonic() if PORTABLE else None,
        "dump_path": str(scratch / DUMP_FILE),
        "dump_signal": None if PORTABLE else linux.DUMP_SIGNAL,
        "supervisor_pid": os.getpid(),
    }
    with temporary.writing():
        (scratch / DUMP_FILE).touch()
        (scratch / JOB_FILE).write_text(json.dumps(job | overrides))


class Pipes(contextlib.AbstractContextManager["Pipes"]):
    NAMES = ("events", "stderr", "stdout")

    def __init__(self) -> None:
        pairs = {name: linux.large_pipe() for name in self.NAMES}
        self.readers = {name: pair[0] for name, pair in pairs.items()}
        self.writers = {name: pair[1] for name, pair in pairs.items()}
        self.events: int | str = self.writers["events"]
        self.outputs: Sequence[int] = self.readers["stderr"], self.readers["stdout"]
        self.event_readers: Sequence[int] = (self.readers["events"],)
        self._arrivals = select.epoll()  # it lists descriptors in the order in which they became ready
        for reader in self.outputs:
            self._arrivals.register(reader, select.EPOLLIN | select.EPOLLET)

    def __exit__(self, *_: object) -> None:
        self._arrivals.close()
        self.close_writers()
        while self.readers:
            os.close(self.readers.popitem()[1])

    def close_writers(self) -> None:
        while self.writers:
            os.close(self.writers.popitem()[1])

    def in_order(self) -> Sequence[str]:
        first = [reader for reader, event in self._arrivals.poll(0) if event & select.EPOLLIN][:1]
        return ("stderr", "stdout") if first == [self.readers["stderr"]] else ("stdout", "stderr")

    def read(self, name: str) -> bytes:
        try:
            return os.read(self.readers[name], CHUNK)
        except BlockingIOError:
            return b""


class WorkerProcess(ABC):
    """A worker under a keeper. The keeper takes commands and sends reports, a line for each."""

    keeper_pid: int
    _commands: IO[bytes]

    def __init__(self, marker: str = "") -> None:
        self.marker = marker or uuid.uuid4().hex  # a variable that all of the attempt's processes inherit
        self.facts: dict[str, Any] = {}  # what the keeper has reported
        self._pending = b""
        self._keeper_gone = False

    @property
    def ended(self) -> bool:
        return self._keeper_gone or "returncode" in self.facts

    @abstractmethod
    def wait(self, seconds: float, wake: Sequence[int] = ()) -> None:
        """Sleep and take in the keeper's reports. A report, or data on a `wake` descriptor, may end it."""

    @abstractmethod
    def end(self) -> None:
        """Kill whatever is left, waiting a bounded time."""

    def _launch(self, launch: Launch, **more: object) -> None:
        variables = {**launch.variables, MARKER: self.marker}
        self._tell(json.dumps(vars(launch) | {"variables": variables} | more, default=str) + "\n")

    def _tell(self, text: str) -> None:
        data = text.encode()
        with contextlib.suppress(OSError):
            while data:
                data = data[self._commands.write(data) :]

    def _take_reports(self, data: bytes) -> None:
        *lines, self._pending = (self._pending + data).split(b"\n")
        for line in lines:
            self.facts.update(json.loads(line))
        if "failure" in self.facts:
            raise CannotRunError(f"cannot start the workload: {self.facts.pop('failure')}")

    def _kill_unreported(self) -> None:
        """Kill the attempt's processes, if the keeper died before it could."""
        if "survivors" not in self.facts:
            kill(marked_processes(self.marker))


class LinuxProcess(WorkerProcess):
    """A worker whose keeper is reached through two unbuffered pipes."""

    def __init__(self, keeper_pid: int, commands: IO[bytes], reports: IO[bytes], marker: str = "") -> None:
        super().__init__(marker)
        self.keeper_pid, self._commands, self._reports = keeper_pid, commands, reports

    def wait(self, seconds: float, wake: Sequence[int] = ()) -> None:
        if self._keeper_gone:
            return
        reports = self._reports.fileno()
        if reports in select.select([reports, *wake], [], [], seconds)[0]:
            data = os.read(reports, 65536)
            self._keeper_gone = not data
            self._take_reports(data)

    def end(self) -> None:
        self._tell("end\n")
        give_up = time.monotonic() + KEEPER_WAIT_S
        with self._commands, self._reports:
            while not self._keeper_gone and time.monotonic() < give_up:
                self.wait(0.05)
        self._kill_unreported()


class FreshProcess(LinuxProcess):
    """A new interpreter, under a keeper of its own."""

    def __init__(self, launch: Launch, pipes: Pipes, inherit: Sequence[int] = ()) -> None:
        self._keeper = keeper = subprocess.Popen(
            [sys.executable, "-I", "-S", str(WORKER / "keeper.py")],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[*pipes.writers.values(), *inherit],
            start_new_session=True,  # out of reach of a signal to the harness's process group
        )
        assert keeper.stdin
        assert keeper.stdout
        super().__init__(keeper.pid, keeper.stdin, keeper.stdout)
        self._launch(launch, inherit=[pipes.writers["events"], *inherit], **pipes.writers)
        pipes.close_writers()

    def end(self) -> None:
        try:
            super().end()
        finally:
            self._keeper.kill()
            self._keeper.wait()


class Unforkable(Exception):
    """No template can be had. A fresh process will show what is wrong, if anything is."""


class Template:
    """A process that has imported TensorFlow and forks one attempt at a time. Raises `Unforkable`."""

    def __init__(
        self,
        case: Case,
        preload: Sequence[str],
        *,
        cold_caches: bool,
        patience_s: float,
        cancel: threading.Event,
        surroundings: contextlib.AbstractContextManager[Surroundings],
    ) -> None:
        self.import_log = b""  # belongs at the head of each attempt's log
        self._last: LinuxProcess | None = None
        with contextlib.ExitStack() as stack:
            place = stack.enter_context(surroundings)  # it is left when the template is closed
            launch = stack.enter_context(prepare(case, place, cold_caches))
            self._pipes = pipes = stack.enter_context(Pipes())
            self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            stack.enter_context(self._control)
            with theirs:
                fd = theirs.fileno()
                own = {"control_fd": fd, "preload": preload, "setup": [], "confinement": launch.confinement}
                write_job(case, pipes, launch.scratch, **place.settings, **own)
                # It confines itself, since it would lose at an exec the right to mount its forks' overlays.
                self._process = FreshProcess(replace(launch, confinement=None), pipes, [fd])
            stack.callback(self._process.end)
            self._await_import(time.monotonic() + patience_s, cancel)
            self.close = stack.pop_all().close

    @property
    def usable(self) -> bool:
        """Whether it is alive, and its last attempt left no process that would count against the next."""
        self._process.wait(0)
        facts = self._last.facts if self._last else {"survivors": []}
        return not self._process.ended and facts.get("survivors") == [] and "signalled" not in facts

    def fork(self, scratch: Path, pipes: Pipes) -> LinuxProcess:
        """Start the job that was written to `scratch`. The template itself is the fork's keeper."""
        (their_commands, commands), (reports, their_reports) = os.pipe(), os.pipe()
        ours = os.fdopen(commands, "wb", 0), os.fdopen(reports, "rb", 0)
        self._last = LinuxProcess(self._process.facts["pid"], *ours, self._process.marker)
        fds = [*(pipes.writers[name] for name in Pipes.NAMES), their_commands, their_reports]
        try:
            socket.send_fds(self._control, [os.fsencode(scratch / JOB_FILE)], fds)
        except OSError as error:
            raise CannotRunError(f"the process to fork from is gone: {error.strerror}") from None
        finally:
            os.close(their_commands)
            os.close(their_reports)
            pipes.close_writers()
        return self._last

    def _await_import(self, give_up: float, cancel: threading.Event) -> None:
        while True:
            answered = select.select([self._control], [], [], 0.1)[0]
            self._pipes.read("events")
            self.import_log += self._pipes.read("stdout") + self._pipes.read("stderr")
            if cancel.is_set():
                raise Cancelled
            if answered:
                break
            if time.monotonic() > give_up or len(self.import_log) > IMPORT_LOG_BYTES:
                raise Unforkable("its imports do not come to an end")
        if not self._control.recv(16):
            last = self.import_log.decode(errors="replace").strip().rpartition("\n")[2]
            raise Unforkable(last or "its imports failed")
        while "pid" not in self._process.facts and not self._process.ended:
            self._process.wait(0.1)
