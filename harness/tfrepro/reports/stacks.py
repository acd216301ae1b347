"""The few frames of a stack that tell a reader where a workload was."""

import re
from collections.abc import Sequence

from tfrepro.model import Frame, ThreadStack

OWN_FRAMES = 2  # of the workload's own code
MOST_NESTING = 8  # of a C++ name's brackets
_LIBRARY = re.compile(r"site-packages|dist-packages|/lib/python\d|/Lib/|^<")
_INNERMOST_BRACKETS = re.compile(r"<[^<>]*>|\([^()]*\)")


def excerpt(threads: Sequence[ThreadStack], innermost: int = 6) -> list[str]:
    """Return, for each thread, the workload's own last lines and the innermost frames."""
    lines = []
    for thread in threads:
        lines.append(f"{thread.title}:")
        frames = [frame for frame in thread.frames if "/tfrepro/worker/" not in frame.file]
        previous = None
        for index in _chosen(frames, innermost):
            if previous is not None and index > previous + 1:
                lines.append("  ...")
            lines.append(f"  {_short(frames[index])}")
            previous = index
    return lines


def _chosen(frames: Sequence[Frame], innermost: int) -> list[int]:
    """Return the positions of the frames to show, in order."""
    own = [index for index, frame in enumerate(frames) if _is_own(frame)]
    last = range(max(0, len(frames) - innermost), len(frames))
    return sorted({*own[-OWN_FRAMES:], *last})


def _is_own(frame: Frame) -> bool:
    return not frame.native and not _LIBRARY.search(frame.file)


def _short(frame: Frame) -> str:
    """Return a frame without its folder, or without the types of a C++ function."""
    if not frame.native:
        return f"{frame.function} ({frame.file.rpartition('/')[2]}:{frame.line})"
    name = frame.function.replace("(anonymous namespace)::", "")
    for _ in range(MOST_NESTING):
        name = _INNERMOST_BRACKETS.sub("", name)
    return f"[native] {name.strip() or frame.function}"
