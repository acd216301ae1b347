"""Which package each frame of a stack belongs to."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tfrepro.diagnosis.raisers import passes_on
from tfrepro.investigations.blame.clues import Clues
from tfrepro.model import Frame, Project

PROJECTS = tuple(Project)
_INSTALLED = re.compile(r".*-packages/(\w+)")
_CHECKED_OUT = re.compile(r"/(tensorflow)/python/|/(keras|tf_keras)/src/")
_PYTHONS_OWN = re.compile(r"^<(?!ipython-input|cell)|/lib/python[\d.]+/|/Lib/")
_CYTHON = re.compile(r"(?!/|\w:).*\.(?:pyx|pxd|pxi)$")  # named from where its package was built


@dataclass(frozen=True)
class Stack:
    """The part of a stack from the user's innermost line on. Python's own frames count as their caller's."""

    place: str  # that line, if it is known
    frames: tuple[Frame, ...]  # of the libraries under it, the innermost last
    packages: tuple[str, ...]  # of each of those frames
    entered: tuple[str, ...] = ()  # the packages of all frames there, with those that only hand the call on

    @property
    def called(self) -> str:
        """The package that the user's line called, or "" if it called none."""
        return self.packages[0] if self.packages else ""

    @property
    def innermost(self) -> str:
        return self.packages[-1] if self.packages else ""

    @property
    def functions(self) -> set[str]:
        return {frame.function for frame in self.frames}


def read_stack(frames: Sequence[Frame], clues: Clues) -> Stack:
    below: list[Frame] = []
    packages: list[str] = []
    entered: list[str] = []
    for frame in frames:
        if frame.native:
            continue
        package = _package_of(frame, clues)
        if package is None:
            below, packages, entered = [], [], []
        elif package:
            entered.append(package)
            if not passes_on(frame):
                below.append(frame)
                packages.append(package)
    place = clues.code.innermost(frames)
    return Stack(str(place) if place else "", tuple(below), tuple(packages), tuple(entered))


def project_of(package: str, clues: Clues) -> str:
    """Return the project that an imported name belongs to, or else that name."""
    if package == Project.KERAS:
        return clues.keras
    return Project.TENSORFLOW if package == "tensorflow_core" else package


def _package_of(frame: Frame, clues: Clues) -> str | None:
    """Return a frame's package, "" for Python's own, or None for the user's code, converted or not."""
    file = frame.file.replace("\\", "/")
    if clues.code.own(file, frame.line):
        return None
    if installed := _INSTALLED.match(file):
        return "" if installed[1] == "tfrepro" else project_of(installed[1], clues)
    if checked_out := _CHECKED_OUT.search(file):
        return project_of(checked_out[1] or checked_out[2], clues)
    if _CYTHON.match(file):
        folder, slash, _ = file.removeprefix("src/").partition("/")
        return project_of(folder if slash else frame.function.partition(".")[0], clues)
    return "" if _PYTHONS_OWN.search(file) or "/tfrepro/worker/" in file else None
