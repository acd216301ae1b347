"""Report the threads and child processes that die, which the script's exit status may hide.

A child's exception is not seen here. The supervisor reads it from standard error.
"""

from __future__ import annotations

import os
import signal
import sys
import threading
from typing import Any

from . import forensics, hooks
from .channel import Channel, await_reader
from .clipping import start_of
from .imports import ImportWatcher
from .runtime import Runtime

# A shell reports its command's crash as 128 plus the signal.
CRASHES = [getattr(signal, name, 0) for name in ("SIGSEGV", "SIGABRT", "SIGBUS", "SIGILL", "SIGFPE")]


class Children:
    def __init__(self, channel: Channel, runtime: Runtime) -> None:
        self._channel, self._runtime = channel, runtime
        self._sent: set[tuple[int, int]] = set()  # a pid, or 0 for a group, and the signal sent to it
        self._failure_unread = False  # a child has ended with status 1, and the supervisor may not know yet

    def install(self, watcher: ImportWatcher) -> None:
        hooks.wrap(threading, {"excepthook": self._thread_died}, "children")  # from Python 3.8
        if not hasattr(os, "register_at_fork"):
            return
        os.register_at_fork(after_in_child=self._forked)
        printers = {"print_exception": self._before_traceback, "format_exception": self._before_traceback}
        hooks.patch_module(watcher, "traceback", printers, "children")
        watched = {"kill": self._kill, "killpg": self._kill_group, "system": self._system}
        watched.update(dict.fromkeys(("wait", "waitpid", "wait3", "wait4"), self._wait))
        hooks.wrap(os, watched, "children")
        for name in watched:  # pickle looks each up in the module that defines it
            setattr(sys.modules[os.name], name, getattr(os, name))
        hooks.patch(
            watcher, ["multiprocessing"], ["popen_forkserver:Popen"], {"poll": self._poll}, "children"
        )

    def _kill(self, original: Any, args: Any, kwargs: Any) -> Any:
        if len(args) == 2 and isinstance(args[0], int):
            self._sent.add((max(args[0], 0), args[1]))
        return original(*args, **kwargs)

    def _kill_group(self, original: Any, args: Any, kwargs: Any) -> Any:
        if len(args) == 2:
            self._sent.add((0, args[1]))
        return original(*args, **kwargs)

    def _system(self, original: Any, args: Any, kwargs: Any) -> Any:
        status = original(*args, **kwargs)
        self._ended(-1, status)
        return status

    def _wait(self, original: Any, args: Any, kwargs: Any) -> Any:
        found = original(*args, **kwargs)
        self._ended(found[0], found[1])
        return found

    def _poll(self, original: Any, args: Any, kwargs: Any) -> Any:
        """Read the status of a fork server's child, which that server waits for."""
        child = args[0]
        was_running = child.returncode is None
        code = original(*args, **kwargs)
        if was_running and code is not None and code < 0:
            self._ended(child.pid, -code)
        return code

    def _thread_died(self, original: Any, args: Any, kwargs: Any) -> None:
        death = args[0]
        if not issubclass(death.exc_type, SystemExit):
            raised = forensics.describe(death.exc_value or death.exc_type(), script="")
            if self._channel.is_forked:  # which shares the pipe, so that its events must be short
                raised = {"type": raised["type"], "message": start_of(str(raised["message"]), 300)}
            name = getattr(death.thread, "name", "")
            self._channel.send_from_any("thread_died", name=name[:80], **raised)
        original(*args, **kwargs)

    def _before_traceback(self, original: Any, args: Any, kwargs: Any) -> Any:
        """Hold back the script's traceback until the supervisor has heard that a child failed.

        The supervisor takes the latest traceback on standard error for that of the child, unless it is told
        that the script has handled that exception.
        """
        if self._failure_unread:
            self._failure_unread = False
            self._channel.await_supervisor()
        handled = sys.exc_info()[1]
        if handled is not None:
            self._channel.send("handled", exception=forensics.first_line(handled))
        return original(*args, **kwargs)

    def _forked(self) -> None:
        if self._runtime.started:
            self._channel.send_from_any("late_fork", pid=os.getpid())

    def _ended(self, pid: int, status: int) -> None:
        """`status` is what wait(2) gave. A pid of 0 says that no child had ended."""
        code = os.WEXITSTATUS(status) if os.WIFEXITED(status) else 0
        number = 0
        if os.WIFSIGNALED(status):
            number = os.WTERMSIG(status)
        elif code - 128 in CRASHES:
            number = code - 128
        # A closed pipe is how a parent ends a child that has written enough.
        on_purpose = number == signal.SIGPIPE or {(pid, number), (0, number)} & self._sent
        if pid and ((number and not on_purpose) or code == 1):
            self._channel.send_from_any("child_ended", signal=number)
            if code == 1:
                await_reader(fd=2, seconds=0.25)  # or what the script prints next would join its message
                self._failure_unread = True
                # Hooked this late because the script may have replaced `sys.excepthook`.
                hooks.wrap(sys, {"excepthook": self._before_traceback}, "children")
