"""Join the lines that Windows PowerShell wrapped.

A join is a guess, since a program's own line can look wrapped. So a joined line keeps the lengths of its
pieces after a NUL, which no decoded text holds, and the scanner reads it both ways.
"""

import re
from itertools import accumulate

# PowerShell prints the first line of stderr as an error record: "python : text", then the error's id.
_MARKS = (b"python : ", b".exe : ", b"NativeCommandError")
_FULL_LINE = (79, 119)  # one short of the usual console widths
_SHORTEST_WRAPPED = 20
_LONGEST_JOINED = 8192
_NEW_RECORD = re.compile(rb"\d{4}-\d\d-\d\d \d|[IWEF]\d{4} \d|At line:|WARNING:|Traceback |\s")


def pieces(line: bytes) -> tuple[bytes, list[int]]:
    """Return a joined line's text, and the offsets of its pieces, with that of its end last."""
    text, _, lengths = line.partition(b"\0")
    return text, [0, *accumulate(map(int, lengths.split()))]


def _is_wrapped(text: bytes) -> bool:
    """Whether PowerShell broke this line, after a space or at the console's edge."""
    return len(text) in _FULL_LINE or (text.endswith(b" ") and len(text) >= _SHORTEST_WRAPPED)


class PowerShellLines:
    """Joins the stderr lines that Windows PowerShell wrapped. Blank lines keep the line numbers."""

    def __init__(self) -> None:
        self._active = False
        self._held = b""
        self._lengths: list[int] = []
        self._breaks = 0

    def feed(self, block: bytes, final: bool) -> bytes:
        """Return a block of whole lines, unwrapped from PowerShell's first mark on."""
        parts = []
        if not self._active:
            marks = [at for mark in _MARKS if (at := block.find(mark)) >= 0]
            if not marks:
                return block
            self._active = True
            start = max(block.rfind(b"\n", 0, min(marks)), block.rfind(b"\r", 0, min(marks))) + 1
            parts.append(block[:start])
            block = block[start:]
        for line in block.splitlines(keepends=True):
            text = line.rstrip(b"\r\n")
            if self._held and (_NEW_RECORD.match(line) or len(self._held) + len(text) > _LONGEST_JOINED):
                parts.append(self._release())
            self._held += text
            self._lengths.append(len(text))
            if line.endswith(b"\n"):
                self._breaks += 1
            if not (line.endswith(b"\n") and _is_wrapped(text)):
                parts.append(self._release())
        if final and self._held:
            parts.append(self._release())
        return b"".join(parts)

    def _release(self) -> bytes:
        joins = b"\0" + b" ".join(b"%d" % n for n in self._lengths) if len(self._lengths) > 1 else b""
        line = self._held + joins + (b"\n" * self._breaks or b"\r")
        self._held, self._lengths, self._breaks = b"", [], 0
        return line
