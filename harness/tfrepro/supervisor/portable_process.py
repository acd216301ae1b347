"""Both ends of the keeper for systems other than Linux.

Windows can neither poll nor pass a pipe, so they use threads and files. Such a keeper cannot adopt
orphans, so it remembers every descendant that it has seen.
"""

import contextlib
import json
import os
import queue
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, Self

import psutil

from tfrepro.supervisor.process import CHUNK, KEEPER_WAIT_S, Launch, WorkerProcess
from tfrepro.supervisor.tree import MARKER, kill, marked_processes

QUEUED_CHUNKS = 256  # beyond these, a flooding worker waits, as it would at a full pipe
# Windows gives a pipe its legacy code page, in which a print that works on a console can raise.
UNICODE_OUTPUT = {"PYTHONIOENCODING": "utf-8:surrogateescape"}

LOOK_S = 0.1
KILL_WAIT_S = 10.0
NTSTATUS_ERROR, ACCESS_VIOLATION = 0xC0000000, 0xC0000005


class PortableProcess(WorkerProcess, contextlib.AbstractContextManager["PortableProcess"]):
    """A worker on a system other than Linux. It serves as its own `Streams`."""

    def __init__(self, scratch: Path) -> None:
        super().__init__()
        self.events: int | str = str(scratch / "events")
        self.outputs: Sequence[int] = ()
        self.event_readers: Sequence[int] = ()
        self._events = (scratch / "events").open("a+b", 0)
        self._reports = (scratch / "reports").open("a+b", 0)
        self._queues = {name: queue.Queue[bytes](QUEUED_CHUNKS) for name in ("stdout", "stderr")}
        self._readers: list[threading.Thread] = []
        self._abandoned = False

    def __exit__(self, *_: object) -> None:
        self._abandoned = True
        self._events.close()
        self._reports.close()

    def start(self, launch: Launch) -> Self:
        self._keeper = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import keeper_main; keeper_main()"],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        for name, stream in (("stdout", self._keeper.stdout), ("stderr", self._keeper.stderr)):
            self._readers.append(threading.Thread(target=self._copy, args=(stream, name), daemon=True))
            self._readers[-1].start()
        assert self._keeper.stdin
        self._commands = self._keeper.stdin
        self._launch(replace(launch, variables=UNICODE_OUTPUT | launch.variables), reports=self._reports.name)
        while "pid" not in self.facts and not self.ended:  # the keeper's start is not the workload's time
            self.wait(0.01)
        # On Windows a virtual environment's python.exe is only the keeper's parent. Measured from there,
        # the keeper's polling would pass for the workload's activity.
        self.keeper_pid = self.facts.get("keeper", self._keeper.pid)
        return self

    def in_order(self) -> Sequence[str]:
        return "stdout", "stderr"

    def read(self, name: str) -> bytes:
        if name == "events":
            return self._events.read(CHUNK) or b""
        waiting = self._queues[name]
        return b"".join(waiting.get() for _ in range(waiting.qsize()))

    def wait(self, seconds: float, wake: Sequence[int] = ()) -> None:
        time.sleep(seconds)
        self._keeper_gone = self._keeper.poll() is not None
        self._take_reports(self._reports.read() or b"")

    def end(self) -> None:
        self._tell("end\n")
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._keeper.wait(2 * KEEPER_WAIT_S)
        self._keeper.kill()
        self._commands.close()
        self.wait(0)
        self._kill_unreported()
        for reader in self._readers:
            reader.join(1)

    def _copy(self, stream: IO[bytes], name: str) -> None:
        with stream:
            while chunk := stream.read(1 << 16):
                while not self._abandoned:
                    with contextlib.suppress(queue.Full):
                        self._queues[name].put(chunk, timeout=1)
                        break


def as_posix(returncode: int) -> int:
    """Turn the exit status by which Windows reports a crash into a negative signal number."""
    if returncode < NTSTATUS_ERROR or returncode >= 0xD0000000:
        return returncode
    return -(signal.SIGSEGV if returncode == ACCESS_VIOLATION else signal.SIGABRT)


def _keep(job: dict[str, Any], must_end: threading.Event) -> None:
    def report(**fields: object) -> None:
        with contextlib.suppress(OSError), open(job["reports"], "a") as file:
            file.write(json.dumps(fields) + "\n")

    try:
        worker = subprocess.Popen(
            job["argv"],
            cwd=job["directory"],
            env=job["variables"],
            stdin=subprocess.DEVNULL,
            start_new_session=True,  # so that a signal to its own process group spares the keeper
        )
    except OSError as error:
        report(failure=str(error), survivors=[])
        return
    report(pid=worker.pid, keeper=os.getpid())
    seen: set[psutil.Process] = set()
    while worker.poll() is None and not must_end.wait(LOOK_S):
        seen = {p for p in seen if p.is_running()} | set(psutil.Process().children(recursive=True))
    ended = worker.poll() is not None
    worker.kill()
    with contextlib.suppress(subprocess.TimeoutExpired):
        report(returncode=as_posix(worker.wait(KILL_WAIT_S)))
    marker = job["variables"][MARKER]
    left = _living(seen, marker)
    report(leftovers=len(left) if ended else 0)
    give_up = time.monotonic() + KILL_WAIT_S
    while left and time.monotonic() < give_up:
        kill(left)
        time.sleep(LOOK_S)
        left = _living(left, marker)  # with any that were started between the look and the kill
    report(survivors=[process.pid for process in left])


def _living(known: set[psutil.Process], marker: str) -> set[psutil.Process]:
    return set(filter(_alive, known.union(marked_processes(marker))))


def _alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def keeper_main() -> None:
    """Be the keeper. Its standard output and error are the worker's, so it reports through a file."""
    job = json.loads(sys.stdin.buffer.readline() or "null")
    if job is None:
        return
    must_end, orphaned = threading.Event(), threading.Event()

    def listen() -> None:
        if not os.read(0, 1):
            orphaned.set()
        must_end.set()

    threading.Thread(target=listen, daemon=True).start()
    _keep(job, must_end)
    if orphaned.is_set():
        shutil.rmtree(job["leftover"] or job["scratch"], ignore_errors=True)
