"""Learn what this machine's kernel allows by trying it, since versions and settings do not tell."""

import contextlib
import functools
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from tfrepro import temporary
from tfrepro.model import Isolation
from tfrepro.runner.isolation import seccomp
from tfrepro.runner.isolation.calls import Paused
from tfrepro.supervisor import PORTABLE, WORKER

TRIAL_S = 20.0  # a trial takes milliseconds, unless a network file system has stopped answering


@functools.cache
def isolation_of_copies() -> Isolation:
    """Return how well the kernel confines a process to a copy."""
    if not landlock_version():
        return Isolation.COPY
    plan = {"directory": "/", "writable": [], "altered": True, "landlock": landlock_version()}
    with temporary.folder() as scratch:
        if seccomp.is_supported() and _can_watch(plan, scratch):
            return Isolation.LANDLOCK
        return Isolation.LANDLOCK_ALONE if can_enter(plan, scratch) else Isolation.COPY


def landlock_version() -> int:
    if PORTABLE:
        return 0
    from tfrepro.worker import confinement  # it loads only on Linux

    return confinement.landlock_version()


def can_enter(plan: dict[str, Any] | None, scratch: Path) -> bool:
    """Try a plan in a process of its own."""
    command = [sys.executable, "-I", "-S", str(WORKER / "confinement.py")]
    trial = json.dumps({"plan": plan, "scratch": str(scratch)})
    try:
        done = subprocess.run(command, input=trial, text=True, capture_output=True, timeout=TRIAL_S)
    except subprocess.TimeoutExpired:
        return False
    return done.returncode == 0


def _can_watch(plan: dict[str, Any], scratch: Path) -> bool:
    """Another program may be watching already, and some machines let no process read another's memory."""
    read = []

    def read_paths(paused: Paused) -> None:
        with contextlib.suppress(OSError):
            read.append(paused.files())

    with seccomp.Watcher(read_paths, connections=False) as watcher:
        return can_enter(plan | {"watcher": watcher.plan}, scratch) and bool(read)
