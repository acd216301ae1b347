"""Have the kernel pause a process at chosen system calls, and ask a thread of the harness what to do."""

import contextlib
import os
import platform
import select
import socket
import struct
import threading
import uuid
from collections.abc import Callable, Iterator
from typing import Self

from tfrepro.runner.isolation.calls import AT_EMPTY_PATH, CALLS, Effect, Paused, SystemCall
from tfrepro.worker.libraries import UNWATCHED

_RECEIVE, _SEND = 0xC0502100, 0xC0182101  # ioctls
_NOTICE = struct.Struct("=QIIiIQ6Q")  # id, thread, flags, call, architecture, address, arguments
_RESPONSE = struct.Struct("=QqiI")  # id, value, error, flags
_CONTINUE = 1
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06  # BPF's instructions
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
# Each architecture's column in the numbers below, its mark in a filter, and its number for seccomp(2).
_ARCHITECTURES = {"x86_64": (0, 0xC000003E, 317), "aarch64": (1, 0xC00000B7, 277)}


# Returns None to let a call go on, or else its result, which for an error is minus the errno.
Judge = Callable[[Paused], int | None]


def is_supported() -> bool:
    return platform.machine() in _ARCHITECTURES


class Watcher(contextlib.AbstractContextManager["Watcher"]):
    """Answers the calls of a process that has been started with `plan`, and of all that it starts."""

    def __init__(self, judge: Judge, *, connections: bool) -> None:
        column, architecture, seccomp = _ARCHITECTURES[platform.machine()]
        self._judge, self._calls = judge, {}
        for call in CALLS:
            number = call.numbers[column]
            if number is not None and (connections or call.effect is not Effect.CONNECT):
                self._calls[number] = call
        address = f"\0tfrepro-{uuid.uuid4().hex}"
        self.plan = {
            "address": address,
            "seccomp": seccomp,
            "filter": _filter(architecture, self._calls).hex(),
        }
        self._server = socket.create_server(address, family=socket.AF_UNIX)
        self._stopped, self._stop = os.pipe()
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._stop)
        self._thread.join()
        os.close(self._stopped)
        self._server.close()

    def _serve(self) -> None:
        if not any(self._arrivals(self._server.fileno())):
            return
        with self._server.accept()[0] as link:
            listeners = socket.recv_fds(link, 1, 1)[1]
        for listener in listeners:
            try:
                for _ in self._arrivals(listener):
                    with contextlib.suppress(FileNotFoundError, InterruptedError):  # its caller was killed
                        self._answer(listener)
            finally:
                os.close(listener)

    def _arrivals(self, descriptor: int) -> Iterator[bool]:
        """Yield whenever there is something to read, until there never will be."""
        poll = select.poll()
        poll.register(descriptor, select.POLLIN)
        poll.register(self._stopped, select.POLLIN)
        while poll.poll() == [(descriptor, select.POLLIN)]:
            yield True

    def _answer(self, listener: int) -> None:
        import fcntl  # Windows lacks it

        notice = bytearray(_NOTICE.size)
        fcntl.ioctl(listener, _RECEIVE, notice)
        identifier, thread, _, number, _, _, *values = _NOTICE.unpack(notice)
        result = self._judge(Paused(self._calls[number], number, thread, tuple(values), listener, identifier))
        if result is None:
            response = _RESPONSE.pack(identifier, 0, 0, _CONTINUE)
        else:
            response = _RESPONSE.pack(identifier, max(result, 0), min(result, 0), 0)
        fcntl.ioctl(listener, _SEND, response)


def _filter(architecture: int, calls: dict[int, SystemCall]) -> bytes:
    """Return the BPF program. An instruction has its code, two distances to jump, and a constant."""
    allow, notify = (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _NOTIFY)
    program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, architecture), allow, (_LOAD, 0, 0, 0)]
    for number, call in calls.items():
        steps = [notify]
        if call.effect is Effect.CONNECT:  # a send without an address goes on
            steps = [_load(call, "n"), (_IF_ANY_BIT, 0, 1, 0xFFFFFFFF), notify, allow]
        elif call.effect is Effect.INSPECT and "f" in call.arguments:
            # So does a look at an open file, or at one of a library that is being imported.
            steps = [_load(call, "f"), (_IF_ANY_BIT, 0, 1, AT_EMPTY_PATH), allow]
            steps += [_load(call, "d"), (_IF_EQUAL, 0, 1, UNWATCHED), allow, notify]
        program += [(_IF_EQUAL, 0, len(steps), number), *steps]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in (*program, allow))


def _load(call: SystemCall, letter: str) -> tuple[int, int, int, int]:
    """Return the instruction that loads one of a call's arguments."""
    return _LOAD, 0, 0, 16 + 8 * call.arguments.index(letter)
