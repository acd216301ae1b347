"""Supervise one script in this process, and build model objects for tests that start none."""

import platform
import sys
import textwrap
from dataclasses import dataclass, replace
from pathlib import Path

from tfrepro import catalog
from tfrepro.diagnosis import diagnose
from tfrepro.model import Backend, Case, Device, Diagnosis, Environment, Evidence, Limits, Timeline, Workload
from tfrepro.supervisor import supervise

CPU = Device(Backend.CPU, name="Test CPU")
HERE = Environment("here", sys.executable, platform.python_version())

# pthread_mutex_lock on a mutex that this thread holds. PyDLL keeps the GIL during the call.
NATIVE_DEADLOCK = """
import ctypes
def deadlock():
    libc, mutex = ctypes.PyDLL(None), ctypes.create_string_buffer(128)
    libc.pthread_mutex_lock(mutex)
    libc.pthread_mutex_lock(mutex)
"""
# It keeps printing, so that a short stall limit cannot get there before the host guard.
HOG = """
import time
held = [print(flush=True) or b'x' * (10 << 20) for _ in range(40)]
while True: print(flush=True); time.sleep(0.1)
"""


@dataclass
class Attempt:
    result: Diagnosis
    evidence: Evidence
    timeline: Timeline
    folder: Path

    @property
    def log(self):
        return (self.folder / "log.txt").read_text(errors="replace")

    @property
    def stacks(self):
        return (self.folder / "stacks.txt").read_text()


def attempt(folder, *sources, python=None, args=(), variables=None, memory=None, **limits):
    """Limits default to ones that no healthy test script meets, however loaded the machine is."""
    path = folder / "script.py"
    path.write_text("\n".join(textwrap.dedent(source) for source in sources).lstrip("\n"))
    choices = catalog.Choices(args=tuple(args), memory_bytes=memory)
    workload = catalog.resolve([catalog.read_script(path)], choices)[0].changed({}, variables or {})
    case = Case(workload, replace(HERE, python=str(python or sys.executable)), CPU, "cpu")
    seen = supervise(case, replace(Limits(60, 120, None, 240), **limits), folder)
    return Attempt(
        diagnose(case, seen.evidence, seen.timeline, "Linux"), seen.evidence, seen.timeline, folder
    )


def case_of(symptom=None, device=CPU, packages=None, **workload):
    environment = replace(HERE, packages=packages or {})
    return Case(
        Workload("w", "w.py", "0" * 64, symptom=symptom, **workload), environment, device, device.label
    )
