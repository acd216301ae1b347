"""Tell output that shows progress, such as a count that advances, from output that only repeats."""

import itertools
import re
from collections import deque

LOOKED_AT_BYTES = 2000  # at the end of each read
REMEMBERED_LINES = 256
REMEMBERED_VALUES = 9

_NATIVE_LOG = re.compile(r"\.(?:cc|cpp|h):\d+\]|^MIOpen")
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# These advance while nothing else does.
_CLOCK = re.compile(
    r"(?:\d+-\d\d-\d\d[ T_])?\d+:\d\d(?::\d\d)?(?:[.,]\d+)?(?:Z|[-+]\d\d:?\d\d)?|\b1\d{9}(?:\d{3}|\.\d+)?\b"
    r"|\b\d[\d.]* ?(?:[mµu]?s|secs?|seconds?|min|minutes?|h|hours?)\b|\b\d[\d.]* ?\w*/s\b"
    r"|(?i:elapsed|waited|waiting for|uptime|time)\W{0,3}\d[\d.]*"
)
_NUMBER = re.compile(r"[^\W\d]*(\d+(?:\.\d+)?)\w*")


class Counts:
    """A line is progress if its words are new, or if one of its numbers keeps moving one way."""

    def __init__(self) -> None:
        self._lines: dict[str, deque[list[float]]] = {}
        self._unfinished = ""

    def advance(self, data: bytes) -> bool:
        """Take in what was printed, and return whether it shows progress."""
        text = self._unfinished + data[-LOOKED_AT_BYTES:].decode(errors="replace")
        *lines, last = re.split(r"[\r\n\b]", text)
        if len(data) > LOOKED_AT_BYTES:
            lines = lines[1:]
        # A progress bar stays unfinished until it is drawn again. Any other line may be half written.
        redrawn = text.removesuffix(last).endswith(("\r", "\b"))
        if redrawn:
            self._unfinished = ""
            lines.append(last)
        else:
            self._unfinished = last[-LOOKED_AT_BYTES:]
        advanced = [self._advances(line) for line in lines]  # all of them, since each is remembered
        return any(advanced)

    def _advances(self, line: str) -> bool:
        if _NATIVE_LOG.search(line):
            return False
        line = _CLOCK.sub("", _COLOUR.sub("", line))
        numbers = [float(digits[:300]) for digits in _NUMBER.findall(line)]
        words = " ".join(re.findall(r"[^\W_]+", _NUMBER.sub(" 0 ", line)))
        if not words:
            return False
        history = self._lines.pop(words, deque(maxlen=REMEMBERED_VALUES))
        self._lines[words] = history
        if len(self._lines) > REMEMBERED_LINES:
            del self._lines[next(iter(self._lines))]
        if history and history[-1] == numbers:
            return False
        history.append(numbers)
        return len(history) == 1 or any(map(_is_count, zip(*history, strict=False)))


def _is_count(values: tuple[float, ...]) -> bool:
    """Whether the last value moved, the way that the others did. A count may start again, once."""
    rises = [after > before for before, after in itertools.pairwise(values) if after != before]
    return values[-1] != values[-2] and min(rises.count(True), rises.count(False)) <= 1
