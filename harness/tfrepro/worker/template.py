"""Import TensorFlow once, and fork a process for each attempt before any op has run."""

from __future__ import annotations

import array
import atexit
import contextlib
import gc
import importlib
import json
import os
import socket
import sys
import threading
from typing import Any, NoReturn

from . import collector, confinement
from .keeper import Keeper, prepare_worker
from .runtime import Runtime

DESCRIPTORS = 5


def serve(job: dict[str, Any], runtime: Runtime) -> tuple[dict[str, Any], int]:
    """Fork for each request. Returns only in a fork, with its job and its events descriptor."""
    control_fd, outside = job["control_fd"], None
    if job["confinement"]:
        outside = confinement.enter_as_template(job["confinement"], job["scratch"])
    os.set_inheritable(control_fd, False)
    with collector.importing():
        for name in job["preload"]:
            importlib.import_module(name)
    if runtime.started or threading.active_count() > 1:
        sys.exit("its imports start threads, which a fork would lose")
    control = socket.socket(fileno=control_fd)
    control.send(b"ready")
    while True:
        fds = array.array("i")
        path, ancillary, _, _ = control.recvmsg(1 << 16, socket.CMSG_SPACE(DESCRIPTORS * fds.itemsize))
        if not path:
            os._exit(0)
        fds.frombytes(ancillary[0][2])
        events, stderr, stdout, commands, reports = fds
        keeper = Keeper(commands, reports)
        pid = os.fork()
        if pid == 0:
            own = _confined_job(path, outside, keeper)
            keeper.close()
            control.close()
            _become_worker(stdout, stderr)
            return own, events
        for fd in (events, stderr, stdout):
            os.close(fd)
        keeper.keep(pid, os.path.dirname(os.fsdecode(path)))
        keeper.close()


def _confined_job(path: bytes, outside: int | None, keeper: Keeper) -> Any:
    try:
        confinement.leave(outside)
        with open(path, encoding="utf-8") as file:
            job = json.load(file)
        if job["confinement"]:
            confinement.enter(job["confinement"], job["scratch"])
    except OSError as error:
        keeper.report(failure=f"it could not be isolated: {error}")
        os._exit(1)
    return job


def _become_worker(stdout: int, stderr: int) -> None:
    os.setsid()
    prepare_worker()
    for fd, standard in ((stdout, 1), (stderr, 2)):
        os.dup2(fd, standard)
        os.close(fd)
    # An unseeded repro must draw other numbers in each attempt. Python's own generator reseeds itself.
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    importlib.invalidate_caches()  # the template has listed other files than this attempt has


def leave(code: object, module: str) -> NoReturn:
    """Exit as the interpreter would, but for unloading the template's modules, which takes half a second."""
    if code is not None and not isinstance(code, int):
        print(code, file=sys.stderr)
        code = 1
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    sys.modules.pop(module, None)
    gc.collect()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
    os._exit(code or 0)
