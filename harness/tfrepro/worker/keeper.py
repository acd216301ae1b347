"""A small process between the harness and the worker, which sees to it that nothing outlives the attempt.

It adopts every orphan of the tree, so that neither `setsid` nor a double fork escapes it. Its standard
input is a pipe from the harness: when that closes, because the harness wants the attempt ended or has itself
been killed, it kills the tree. It is started by path with `python -I -S`, so it imports no module of the
worker by name. A template uses `Keeper` for the attempts that it forks.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import runpy
import select
import shutil
import signal
import subprocess
import time

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
KILL_WAIT_S = 10.0
CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)

prctl = ctypes.CDLL(None).prctl


def prepare_worker() -> None:
    prctl(PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    # If the kernel has to kill for memory, it should take the workload and spare the harness.
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")


def descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for entry in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{entry}/stat", "rb") as stat:
            children.setdefault(int(stat.read().rpartition(b")")[2].split()[1]), []).append(int(entry))
    found = list(children.pop(os.getpid(), ()))
    for pid in found:
        found.extend(children.pop(pid, ()))
    return found


class Keeper:
    """Waits for a worker and kills what it leaves. Create it first, so that it misses no orphan."""

    def __init__(self, commands: int, reports: int) -> None:
        self._commands, self._reports = commands, reports
        prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._wake, self._waker = os.pipe()
        os.set_blocking(self._waker, False)
        signal.set_wakeup_fd(self._waker, warn_on_full_buffer=False)
        numbers = (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
        self._handlers = {number: signal.signal(number, lambda *_: None) for number in numbers}

    def close(self) -> None:
        signal.set_wakeup_fd(-1)
        for number, handler in self._handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        for fd in (self._wake, self._waker, self._commands, self._reports):
            os.close(fd)

    def report(self, **fields: object) -> None:
        with contextlib.suppress(OSError):  # the harness may be gone
            os.write(self._reports, json.dumps(fields).encode() + b"\n")

    def keep(self, worker: int, scratch: str) -> None:
        try:
            self.report(pid=worker)
            self._wait(worker)
        finally:
            self.report(survivors=self._kill_all(worker))
        if select.select([self._commands], [], [], 0)[0] and not os.read(self._commands, 1):
            shutil.rmtree(scratch, ignore_errors=True)  # the harness is gone and cannot tidy up

    def _wait(self, worker: int) -> None:
        while True:
            ended, others = self._reap(worker)
            if ended:
                self.report(leftovers=len(descendants()) if others else 0)
                return
            if self._commands in select.select([self._commands, self._wake], [], [])[0]:
                return
            if set(os.read(self._wake, 4096)) - {signal.SIGCHLD}:
                self.report(signalled=True)
                return

    def _reap(self, worker: int) -> tuple[bool, bool]:
        """Collect the dead. Returns whether the worker was among them, and whether any child is left."""
        ended = False
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return ended, False
            if pid == 0:
                return ended, True
            if pid == worker:
                ended = True
                code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
                self.report(returncode=code, peak_kib=usage.ru_maxrss)
            elif os.WIFSIGNALED(status) and os.WTERMSIG(status) in CRASHES:  # no parent waited for it
                self.report(orphan_signal=os.WTERMSIG(status))

    def _kill_all(self, worker: int) -> list[int]:
        """Kill until nothing is left. Returns what a stuck driver call kept alive."""
        give_up = time.monotonic() + KILL_WAIT_S
        while self._reap(worker)[1]:
            pids = descendants()
            if time.monotonic() > give_up:
                return pids
            for pid in pids:
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.01)
        return []


def main() -> None:
    # Unbuffered, or an "end" that follows the job at once would be swallowed with it.
    job = json.loads(os.fdopen(0, "rb", 0, closefd=False).readline() or "null")
    if job is None:
        return
    keeper = Keeper(commands=0, reports=os.dup(1))  # by the time that `prepare` runs, 1 is the worker's

    def prepare() -> None:
        if job["confinement"]:
            confinement = runpy.run_path(os.path.join(os.path.dirname(__file__), "confinement.py"))
            try:
                confinement["enter"](job["confinement"], job["scratch"])
            except OSError as error:
                keeper.report(failure=f"it could not be isolated: {error}", survivors=[])
                os._exit(1)
        prepare_worker()

    try:
        worker = subprocess.Popen(
            job["argv"],
            cwd=job["directory"],
            env=job["variables"],
            stdin=subprocess.DEVNULL,
            stdout=job["stdout"],
            stderr=job["stderr"],
            pass_fds=job["inherit"],
            start_new_session=True,
            preexec_fn=prepare,
        )
    except OSError as error:
        keeper.report(failure=str(error), survivors=[])
        return
    for fd in (job["stdout"], job["stderr"], *job["inherit"]):
        os.close(fd)
    keeper.keep(worker.pid, job["leftover"] or job["scratch"])


if __name__ == "__main__":
    main()
