"""Have the kernel keep this process, and all that it starts, from changing the user's files.

The harness makes the plan (runner/isolation), and this carries it out, before the interpreter under test
starts or right after a fork. The keeper loads it by path, so it imports no other module of the worker.
"""

from __future__ import annotations

import array
import contextlib
import ctypes
import fcntl
import json
import os
import socket
import stat
import struct
import sys
from typing import Any

# From Linux's headers. These system calls have the same number on every architecture that TensorFlow runs on.
OPEN_TREE, MOVE_MOUNT, MOUNT_SETATTR = 428, 429, 442
LANDLOCK_CREATE_RULESET, LANDLOCK_ADD_RULE, LANDLOCK_RESTRICT_SELF = 444, 445, 446
CLONE_NEWNS, CLONE_NEWUSER, CLONE_NEWNET = 0x20000, 0x10000000, 0x40000000
MS_REC, MS_PRIVATE = 0x4000, 0x40000
AT_FDCWD, AT_RECURSIVE = -100, 0x8000
OPEN_TREE_CLONE, MOVE_MOUNT_F_EMPTY_PATH, MOUNT_ATTR_RDONLY = 1, 4, 1
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
PR_SET_NO_NEW_PRIVS, CAPABILITY_VERSION = 38, 0x20080522
SECCOMP_SET_MODE_FILTER, SECCOMP_SPEC_ALLOW, SECCOMP_NEW_LISTENER = 1, 4, 8
SECCOMP_WAIT_KILLABLE = 32  # it came in Linux 5.19, as did Landlock's REFER
# Landlock's rights. Each of the last three came with a later version of it.
WRITE_FILE, MAKE_AND_REMOVE = 0x2, 0x1FF0
REFER, REFER_SINCE = 0x2000, 2
TRUNCATE, TRUNCATE_SINCE = 0x4000, 3
SCOPE_SIGNAL, SCOPE_SINCE = 2, 6

libc = ctypes.CDLL(None, use_errno=True)


def enter(plan: dict[str, Any], scratch: str) -> None:
    """Confine this process, which must have one thread. It may write in `scratch`. Raises OSError."""
    _restrict(plan, scratch)
    if plan.get("watcher"):
        _install_filter(plan["watcher"])
    if plan.get("overlays") and os.geteuid():  # a new user namespace gives its maker the rights of root
        _call("capset", struct.pack("Ii", CAPABILITY_VERSION, 0), bytes(24))


def enter_as_template(plan: dict[str, Any], scratch: str) -> int | None:
    """Confine a process that attempts are forked from. Each fork passes what this returns to `leave`."""
    outside = None
    if plan.get("overlays"):
        _unshare(CLONE_NEWNS)
        outside = os.open("/proc/self/ns/mnt", os.O_RDONLY)
    _restrict(plan, scratch)
    return outside


def leave(outside: int | None) -> None:
    """Leave a template's overlays, so that a fork can mount its own."""
    if outside is not None:
        _call("setns", outside, CLONE_NEWNS)
        os.close(outside)


def landlock_version() -> int:
    """Return 0 if this kernel has no Landlock."""
    try:
        return _syscall(LANDLOCK_CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def _restrict(plan: dict[str, Any], scratch: str) -> None:
    writable = [*plan["writable"], scratch]
    if plan.get("overlays"):
        _unshare(CLONE_NEWNS | CLONE_NEWNET if plan["altered"] else CLONE_NEWNS)
        _mount_overlays(plan["overlays"], writable)
        if plan["altered"]:
            _start_loopback()
    if plan.get("landlock"):
        _apply_landlock(plan["landlock"], writable)
    if plan["altered"] and landlock_version() >= SCOPE_SINCE:  # `pkill -f $NAME` is the same accident
        _restrict_self(_syscall(LANDLOCK_CREATE_RULESET, struct.pack("QQQ", 0, 0, SCOPE_SIGNAL), 24, 0))
    os.chdir(plan["directory"])  # the old working folder lies under the overlay, not in it


def _unshare(namespaces: int) -> None:
    """Root needs no user namespace, and in one would lose its rights to other users' files."""
    user, group = os.geteuid(), os.getegid()
    try:
        _call("unshare", namespaces)
    except PermissionError:
        _call("unshare", namespaces | CLONE_NEWUSER)
        settings = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in settings.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    _call("mount", None, b"/", None, MS_REC | MS_PRIVATE, None)


def _mount_overlays(plan: dict[str, Any], writable: list[str]) -> None:
    """Make every mount read-only, and put the overlays and the writable paths on top."""
    # Handles are taken first, while each path still leads to the real thing.
    real = {path: _clone(path) for path in ["/proc", *writable]}
    sockets = {}
    for path, source in plan["sockets"].items():
        with contextlib.suppress(OSError):  # it has been closed meanwhile
            sockets[path] = _clone(source)
    _mount_tmpfs(os.path.join(plan["layers"], "memory"), plan["memory_bytes"])
    layers = os.open(plan["layers"], os.O_PATH)

    mounted = []
    for folder, layer in plan["folders"].items():
        try:
            _mount_overlay(folder, f"/proc/self/fd/{layers}/{layer}")
            mounted.append(folder)
        except OSError:  # some file systems take no overlay, and stay read-only
            if folder in plan["required"]:
                raise
    os.close(layers)
    _syscall(MOUNT_SETATTR, AT_FDCWD, b"/", AT_RECURSIVE, struct.pack("4Q", MOUNT_ATTR_RDONLY, 0, 0, 0), 32)
    for folder in mounted:
        attributes = struct.pack("4Q", 0, MOUNT_ATTR_RDONLY, 0, 0)
        _syscall(MOUNT_SETATTR, AT_FDCWD, os.fsencode(folder), 0, attributes, 32)

    for path, tree in sockets.items():
        with contextlib.suppress(OSError):
            _attach(tree, path)
    # The hidden folder holds other attempts' layers. It may lie in a writable folder, and holds some itself.
    hidden = plan["hidden"]
    inner = [path for path in real if path.startswith(hidden + "/")]
    for path in sorted(real.keys() - inner):
        _attach(real[path], path)
    _mount_tmpfs(hidden, 1 << 20)
    for path in inner:
        os.makedirs(path, exist_ok=True)
        _attach(real[path], path)


def _mount_overlay(folder: str, layer: str) -> None:
    for part in ("upper", "work"):
        os.makedirs(f"{layer}/{part}", exist_ok=True)
    # The top of an overlay is always the user's own, but must be no more writable than the folder is.
    mode = stat.S_IMODE(os.stat(folder).st_mode)
    os.chmod(f"{layer}/upper", mode if os.access(folder, os.W_OK) else mode & ~0o222)
    lower = os.open(folder, os.O_PATH)  # by its handle, since a name may hold the options' separators
    try:
        # Without `volatile`, the end of every attempt would wait for the whole disk to be flushed.
        options = (
            f"lowerdir=/proc/self/fd/{lower},upperdir={layer}/upper,workdir={layer}/work,userxattr,volatile"
        )
        _call("mount", b"overlay", os.fsencode(folder), b"overlay", 0, options.encode())
    finally:
        os.close(lower)


def _mount_tmpfs(folder: str, size: int) -> None:
    _call("mount", b"tmpfs", os.fsencode(folder), b"tmpfs", 0, f"size={size},mode=700".encode())


def _clone(path: str) -> int:
    return _syscall(OPEN_TREE, AT_FDCWD, os.fsencode(path), OPEN_TREE_CLONE | AT_RECURSIVE | os.O_CLOEXEC)


def _attach(tree: int, path: str) -> None:
    try:
        _syscall(MOVE_MOUNT, tree, b"", AT_FDCWD, os.fsencode(path), MOVE_MOUNT_F_EMPTY_PATH)
    finally:
        os.close(tree)


def _start_loopback() -> None:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def _apply_landlock(version: int, writable: list[str]) -> None:
    on_files = WRITE_FILE | TRUNCATE if version >= TRUNCATE_SINCE else WRITE_FILE
    on_folders = on_files | MAKE_AND_REMOVE
    if version >= REFER_SINCE:
        on_folders |= REFER
    # CUDA opens its devices for writing, and names its threads under /proc.
    rights = {"/dev": on_files, "/proc": on_files}
    for path in filter(os.path.exists, ["/dev/shm", *writable]):
        rights[path] = on_folders if os.path.isdir(path) else on_files
    ruleset = _syscall(LANDLOCK_CREATE_RULESET, struct.pack("Q", on_folders), 8, 0)
    for path, allowed in rights.items():
        handle = os.open(path, os.O_PATH)
        _syscall(LANDLOCK_ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed, handle), 0)
        os.close(handle)
    _restrict_self(ruleset)


def _restrict_self(ruleset: int) -> None:
    _call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _syscall(LANDLOCK_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _install_filter(watcher: dict[str, Any]) -> None:
    """Install a seccomp filter, and hand the harness the descriptor on which the filtered calls arrive."""
    code = bytes.fromhex(watcher["filter"])
    instructions = ctypes.create_string_buffer(code)
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(instructions))
    with socket.socket(socket.AF_UNIX) as link:
        link.connect(watcher["address"])
        # Without SPEC_ALLOW, older kernels slow a filtered process down against Spectre.
        flags = SECCOMP_NEW_LISTENER | SECCOMP_SPEC_ALLOW
        if landlock_version() >= REFER_SINCE:  # then no signal interrupts a call that is being answered
            flags |= SECCOMP_WAIT_KILLABLE
        listener = _syscall(watcher["seccomp"], SECCOMP_SET_MODE_FILTER, flags, program)
        link.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [listener]))])
        os.close(listener)


def _syscall(number: int, *arguments: int | bytes | None) -> int:
    return _call("syscall", number, *arguments)


def _call(function: str, *arguments: int | bytes | None) -> int:
    widened = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result: int = getattr(libc, function)(*widened)
    if result < 0:
        number = ctypes.get_errno()
        name = f"system call {arguments[0]!r}" if function == "syscall" else function
        raise OSError(number, f"{name}: {os.strerror(number)}")
    return result


if __name__ == "__main__":  # the harness tries a plan this way, to learn whether this machine allows it
    trial = json.load(sys.stdin)
    enter(trial["plan"], trial["scratch"])
    with open(os.path.join(trial["scratch"], "entered"), "w"):
        pass
