"""Have the kernel pause a process at chosen system calls, and ask a thread of the harness what to do."""

import contextlib
import ctypes
import enum
import os
import platform
import select
import socket
import struct
import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

AT_FDCWD, AT_SYMLINK_NOFOLLOW = -100, 0x100
PATH_MAX = 4096
_RECEIVE, _SEND = 0xC0502100, 0xC0182101  # ioctls
_NOTICE = struct.Struct("=QIIiIQ6Q")  # id, thread, flags, call, architecture, address, arguments
_RESPONSE = struct.Struct("=QqiI")  # id, value, error, flags
_CONTINUE = 1
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06  # BPF's instructions
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# Each architecture's column in the numbers below, its mark in a filter, and its number for seccomp(2).
_ARCHITECTURES = {"x86_64": (0, 0xC000003E, 317), "aarch64": (1, 0xC00000B7, 277)}


class Effect(enum.Enum):
    OPEN = enum.auto()
    WRITE = enum.auto()
    CREATE = enum.auto()
    MAKE_FOLDER = enum.auto()
    REMOVE = enum.auto()
    RENAME = enum.auto()
    ATTRIBUTES = enum.auto()  # a file's mode, owner or times
    ENTER = enum.auto()
    READ_LINK = enum.auto()
    CONNECT = enum.auto()


@dataclass(frozen=True)
class SystemCall:
    """`arguments` has a letter for each, as far as they matter.

    d: the descriptor of a folder, or of the file itself if no path follows.  p: a path.
    l: a path whose last link is not followed.  o: open's flags.  f: other flags.  a, n: an address and its
    length.  b, s: a buffer for the result, and its size.  A dot is any other argument.
    """

    name: str
    numbers: tuple[int | None, int | None]
    effect: Effect
    arguments: str


CALLS = (
    SystemCall("open", (2, None), Effect.OPEN, "po"),
    SystemCall("openat", (257, 56), Effect.OPEN, "dpo"),
    SystemCall("creat", (85, None), Effect.WRITE, "p"),
    SystemCall("truncate", (76, 45), Effect.WRITE, "p"),
    SystemCall("mkdir", (83, None), Effect.MAKE_FOLDER, "l"),
    SystemCall("mkdirat", (258, 34), Effect.MAKE_FOLDER, "dl"),
    SystemCall("mknod", (133, None), Effect.CREATE, "l"),
    SystemCall("mknodat", (259, 33), Effect.CREATE, "dl"),
    SystemCall("link", (86, None), Effect.CREATE, ".l"),
    SystemCall("linkat", (265, 37), Effect.CREATE, "..dl"),
    SystemCall("symlink", (88, None), Effect.CREATE, ".l"),
    SystemCall("symlinkat", (266, 36), Effect.CREATE, ".dl"),
    SystemCall("rmdir", (84, None), Effect.REMOVE, "l"),
    SystemCall("unlink", (87, None), Effect.REMOVE, "l"),
    SystemCall("unlinkat", (263, 35), Effect.REMOVE, "dl"),
    SystemCall("rename", (82, None), Effect.RENAME, "ll"),
    SystemCall("renameat", (264, 38), Effect.RENAME, "dldl"),
    SystemCall("renameat2", (316, 276), Effect.RENAME, "dldlf"),
    SystemCall("chmod", (90, None), Effect.ATTRIBUTES, "p"),
    SystemCall("fchmod", (91, 52), Effect.ATTRIBUTES, "d"),
    SystemCall("fchmodat", (268, 53), Effect.ATTRIBUTES, "dp"),
    SystemCall("fchmodat2", (452, 452), Effect.ATTRIBUTES, "dp.f"),
    SystemCall("chown", (92, None), Effect.ATTRIBUTES, "p"),
    SystemCall("fchown", (93, 55), Effect.ATTRIBUTES, "d"),
    SystemCall("lchown", (94, None), Effect.ATTRIBUTES, "l"),
    SystemCall("fchownat", (260, 54), Effect.ATTRIBUTES, "dp..f"),
    SystemCall("utime", (132, None), Effect.ATTRIBUTES, "p"),
    SystemCall("utimes", (235, None), Effect.ATTRIBUTES, "p"),
    SystemCall("futimesat", (261, None), Effect.ATTRIBUTES, "dp"),
    SystemCall("utimensat", (280, 88), Effect.ATTRIBUTES, "dp.f"),
    SystemCall("setxattr", (188, 5), Effect.ATTRIBUTES, "p"),
    SystemCall("lsetxattr", (189, 6), Effect.ATTRIBUTES, "l"),
    SystemCall("fsetxattr", (190, 7), Effect.ATTRIBUTES, "d"),
    SystemCall("removexattr", (197, 14), Effect.ATTRIBUTES, "p"),
    SystemCall("lremovexattr", (198, 15), Effect.ATTRIBUTES, "l"),
    SystemCall("fremovexattr", (199, 16), Effect.ATTRIBUTES, "d"),
    SystemCall("chdir", (80, 49), Effect.ENTER, "p"),
    SystemCall("readlink", (89, None), Effect.READ_LINK, "lbs"),
    SystemCall("readlinkat", (267, 78), Effect.READ_LINK, "dlbs"),
    SystemCall("connect", (42, 203), Effect.CONNECT, ".an"),
    SystemCall("sendto", (44, 206), Effect.CONNECT, "....an"),
)


@dataclass(frozen=True)
class Named:
    """A file that a call names."""

    path: str  # absolute, but with its links not yet followed
    follows: bool  # whether a link at its end is followed
    by_descriptor: bool


@dataclass(frozen=True)
class Paused:
    """A call that waits for its answer. Reading its paths or its address raises OSError if it is gone."""

    call: SystemCall
    thread: int
    values: tuple[int, ...]

    def value(self, letter: str) -> int:
        """Return the argument with this letter, or 0 if it has none."""
        return self.values[self.call.arguments.index(letter)] if letter in self.call.arguments else 0

    def address(self) -> bytes:
        return self._read(self.value("a"), min(self.value("n") & 0xFFFFFFFF, 128))

    def answer(self, result: bytes) -> int:
        """Put a result into the call's buffer, and return its length."""
        memory = os.open(f"/proc/{self.thread}/mem", os.O_WRONLY)
        try:
            return os.pwrite(memory, result[: self.value("s")], self.value("b"))
        finally:
            os.close(memory)

    def files(self) -> list[Named]:
        no_follow = self.value("f") & AT_SYMLINK_NOFOLLOW or self.value("o") & os.O_NOFOLLOW
        found, descriptor = [], AT_FDCWD
        for letter, value in zip(self.call.arguments, self.values, strict=False):
            if letter == "d":
                descriptor = ctypes.c_int(value).value
            elif letter in "pl":
                name = self._read(value, PATH_MAX).partition(b"\0")[0] if value else b""
                found.append(self._named(descriptor, name, follows=letter == "p" and not no_follow))
        return found or [self._named(descriptor, b"", follows=True)]

    def _named(self, descriptor: int, name: bytes, *, follows: bool) -> Named:
        start = "cwd" if descriptor == AT_FDCWD else f"fd/{descriptor}"
        path = os.path.join(f"/proc/{self.thread}/{start}", os.fsdecode(name))
        return Named(path, follows or not name, descriptor != AT_FDCWD and not name.startswith(b"/"))

    def _read(self, address: int, size: int) -> bytes:
        memory = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            return os.pread(memory, size, address)
        finally:
            os.close(memory)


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
        if not self._wait_for(self._server.fileno()):
            return
        with self._server.accept()[0] as link:
            listeners = socket.recv_fds(link, 1, 1)[1]
        for listener in listeners:
            try:
                while self._wait_for(listener):
                    with contextlib.suppress(FileNotFoundError, InterruptedError):  # its caller was killed
                        self._answer(listener)
            finally:
                os.close(listener)

    def _wait_for(self, descriptor: int) -> bool:
        """Return whether there is something to read. If not, there never will be."""
        poll = select.poll()
        poll.register(descriptor, select.POLLIN)
        poll.register(self._stopped, select.POLLIN)
        events = dict(poll.poll())
        return self._stopped not in events and bool(events[descriptor] & select.POLLIN)

    def _answer(self, listener: int) -> None:
        import fcntl  # Windows lacks it

        notice = bytearray(_NOTICE.size)
        fcntl.ioctl(listener, _RECEIVE, notice)
        identifier, thread, _, number, _, _, *values = _NOTICE.unpack(notice)
        result = self._judge(Paused(self._calls[number], thread, tuple(values)))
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
        # Only an open that may write or list is paused, and only a send that has an address.
        for letter, bits in (("o", WRITING | os.O_DIRECTORY), ("n", 0xFFFFFFFF)):
            if letter in call.arguments:
                offset = 16 + 8 * call.arguments.index(letter)
                steps = [(_LOAD, 0, 0, offset), (_IF_ANY_BIT, 0, 1, bits), notify, allow]
        program += [(_IF_EQUAL, 0, len(steps), number), *steps]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in (*program, allow))
