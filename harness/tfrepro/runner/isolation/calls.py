"""The system calls that tfrepro watches, and one of them while it waits for its answer."""

import ctypes
import enum
import os
import platform
import struct
from collections.abc import Iterator
from dataclasses import dataclass

AT_FDCWD, AT_SYMLINK_NOFOLLOW, AT_EMPTY_PATH = -100, 0x100, 0x1000
PATH_MAX = 4096
MOST_LINKS = 40  # as the kernel follows
MOST_RESULT_BYTES = 1 << 16  # of an extended attribute
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_ADD_DESCRIPTOR = 0x40182103  # an ioctl
_STAT_BYTES = 144 if platform.machine() == "x86_64" else 128


class Effect(enum.Enum):
    OPEN = enum.auto()
    WRITE = enum.auto()
    CREATE = enum.auto()
    MAKE_FOLDER = enum.auto()
    REMOVE = enum.auto()
    RENAME = enum.auto()
    ATTRIBUTES = enum.auto()  # a file's mode, owner or times
    INSPECT = enum.auto()  # it only asks about a file
    ENTER = enum.auto()
    RUN = enum.auto()
    READ_LINK = enum.auto()
    CONNECT = enum.auto()


@dataclass(frozen=True)
class SystemCall:
    """`arguments` has a letter for each, as far as they matter.

    d: the descriptor of a folder, or of the file itself if no path follows.  p: a path.
    l: a path whose last link is not followed.  o: open's flags.  f: other flags.  a, n: an address and its
    length.  b, s: a buffer for the result, and its size.  t: another text.  A dot is any other argument.
    """

    name: str
    numbers: tuple[int | None, int | None]
    effect: Effect
    arguments: str
    result_bytes: int = 0  # the size of its buffer, if no argument gives that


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
    SystemCall("stat", (4, None), Effect.INSPECT, "pb", _STAT_BYTES),
    SystemCall("lstat", (6, None), Effect.INSPECT, "lb", _STAT_BYTES),
    SystemCall("newfstatat", (262, 79), Effect.INSPECT, "dpbf", _STAT_BYTES),
    SystemCall("statx", (332, 291), Effect.INSPECT, "dpf.b", 256),
    SystemCall("statfs", (137, 43), Effect.INSPECT, "pb", 120),
    SystemCall("access", (21, None), Effect.INSPECT, "p"),
    SystemCall("faccessat", (269, 48), Effect.INSPECT, "dp"),
    SystemCall("faccessat2", (439, 439), Effect.INSPECT, "dp.f"),
    SystemCall("getxattr", (191, 8), Effect.INSPECT, "ptbs"),
    SystemCall("lgetxattr", (192, 9), Effect.INSPECT, "ltbs"),
    SystemCall("listxattr", (194, 11), Effect.INSPECT, "pbs"),
    SystemCall("llistxattr", (195, 12), Effect.INSPECT, "lbs"),
    SystemCall("chdir", (80, 49), Effect.ENTER, "p"),
    SystemCall("execve", (59, 221), Effect.RUN, "p"),
    SystemCall("readlink", (89, None), Effect.READ_LINK, "lbs"),
    SystemCall("readlinkat", (267, 78), Effect.READ_LINK, "dlbs"),
    SystemCall("connect", (42, 203), Effect.CONNECT, ".an"),
    SystemCall("sendto", (44, 206), Effect.CONNECT, "....an"),
)


@dataclass(frozen=True)
class Named:
    """A file that a call names."""

    path: str  # absolute, but with its links not yet followed
    thread: int  # the one that names it
    follows: bool  # whether a link at its end is followed
    by_descriptor: bool = False

    def real_path(self) -> str | None:
        """Ask the kernel where it leads, if to anything. That is much faster than `steps`."""
        try:
            descriptor = os.open(self.path, os.O_PATH if self.follows else os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            return None
        try:
            return os.readlink(f"/proc/self/fd/{descriptor}")
        finally:
            os.close(descriptor)

    def steps(self) -> Iterator[tuple[str, list[str]]]:
        """Follow the path as the kernel will, and yield each path on the way. The last is where it leads.

        With each come the names that are left, the next one last. A link may be replaced when it is yielded.
        """
        current, links = "", 0
        pending = _names(self.path)
        while pending and links < MOST_LINKS:
            name = pending.pop()
            if current == "/proc" and name in ("self", "thread-self"):
                name = str(self.thread)
            path = current.rpartition("/")[0] if name == ".." else f"{current}/{name}"
            yield path or "/", pending
            if not ((pending or self.follows) and os.path.islink(path)):
                current = path
            elif path.startswith("/proc/") and not os.stat(path).st_nlink:  # an open file without a name
                return
            else:
                leads_to = os.readlink(path)
                pending += _names(leads_to)
                current, links = "" if leads_to.startswith("/") else current, links + 1
        yield current or "/", []


@dataclass(frozen=True)
class Paused:
    """A call that waits for its answer. Reading its paths or its address raises OSError if it is gone."""

    call: SystemCall
    number: int  # the call's, on this architecture
    thread: int
    values: tuple[int, ...]
    listener: int
    identifier: int

    def value(self, letter: str) -> int:
        """Return the argument with this letter, or 0 if it has none."""
        return self.values[self.call.arguments.index(letter)] if letter in self.call.arguments else 0

    def address(self) -> bytes:
        return self._read(self.value("a"), min(self.value("n") & 0xFFFFFFFF, 128))

    def answer(self, result: bytes) -> int:
        """Put a result into the call's buffer, and return its length."""
        memory = os.open(f"/proc/{self.thread}/mem", os.O_WRONLY)
        try:
            return os.pwrite(memory, result[: self._room], self.value("b"))
        finally:
            os.close(memory)

    def inspect_instead(self, path: str) -> int:
        """Make this call, which must change nothing, on another absolute path. Returns its result."""
        buffer = ctypes.create_string_buffer(self._room)
        arguments: list[object] = [ctypes.c_ulong(value) for value in self.values]
        for index, letter in enumerate(self.call.arguments):
            if letter in "pl":
                arguments[index] = os.fsencode(path)
            elif letter == "t":
                arguments[index] = self._text(self.values[index])
            elif letter == "b":
                arguments[index] = buffer
            elif letter == "s":
                arguments[index] = ctypes.c_ulong(self._room)
        result: int = ctypes.CDLL(None, use_errno=True).syscall(ctypes.c_long(self.number), *arguments)
        if result < 0:
            return -ctypes.get_errno()
        if self._room:
            self.answer(buffer.raw[: self.call.result_bytes or result])
        return result

    def read_instead(self, path: str) -> int:
        """Open another path for reading, give the process that descriptor, and return its number there."""
        import fcntl  # Windows lacks it

        flags = ctypes.c_int(self.value("o")).value
        kept = flags & (os.O_DIRECTORY | os.O_NOFOLLOW)
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | kept)  # a pipe would wait for its writer
        try:
            os.set_blocking(descriptor, not flags & os.O_NONBLOCK)
            request = struct.pack("=QIIII", self.identifier, 0, descriptor, 0, flags & os.O_CLOEXEC)
            return int(fcntl.ioctl(self.listener, _ADD_DESCRIPTOR, bytearray(request)))
        finally:
            os.close(descriptor)

    def files(self) -> list[Named]:
        no_follow = self.value("f") & AT_SYMLINK_NOFOLLOW or self.value("o") & os.O_NOFOLLOW
        found, descriptor = [], AT_FDCWD
        for letter, value in zip(self.call.arguments, self.values, strict=False):
            if letter == "d":
                descriptor = ctypes.c_int(value).value
            elif letter in "pl":
                name = self._text(value) if value else b""
                found.append(self._named(descriptor, name, follows=letter == "p" and not no_follow))
        return found or [self._named(descriptor, b"", follows=True)]

    @property
    def _room(self) -> int:
        return self.call.result_bytes or min(self.value("s"), MOST_RESULT_BYTES)

    def _text(self, address: int) -> bytes:
        return self._read(address, PATH_MAX).partition(b"\0")[0]

    def _named(self, descriptor: int, name: bytes, *, follows: bool) -> Named:
        start = "cwd" if descriptor == AT_FDCWD else f"fd/{descriptor}"
        path = os.path.join(f"/proc/{self.thread}/{start}", os.fsdecode(name))
        by_descriptor = descriptor != AT_FDCWD and not name.startswith(b"/")
        return Named(path, self.thread, follows or not name, by_descriptor)

    def _read(self, address: int, size: int) -> bytes:
        memory = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            return os.pread(memory, size, address)
        finally:
            os.close(memory)


def _names(path: str) -> list[str]:
    """Return a path's names, the first one last."""
    return [name for name in reversed(path.split("/")) if name not in ("", ".")]
