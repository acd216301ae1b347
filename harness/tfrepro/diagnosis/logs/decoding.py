"""Turn bytes in any saved form into blocks of whole UTF-8 lines of bounded length.

Every step gives the same lines wherever the input was cut into chunks.
"""

import codecs
import json
import re
from collections.abc import Callable

from tfrepro.diagnosis.logs.powershell import PowerShellLines

LINE_LIMIT = 64 * 1024
_MARGIN = 2048  # more than any pattern spans on either side of its cue
_HEAD = 4  # the bytes that show the encoding
_OPENING = 1024  # bytes
_MAGIC = 8  # characters that open a format, of which one may happen to be a line feed
_WITH_A_MARK = ("utf-8-sig", "utf-16", "utf-32")  # of their byte order
_INVALID = "\ufffd"
# No terminal has a use for these, and they are a twelfth of any compressed data.
CONTROLS = bytes([*range(1, 7), *range(0x10, 0x1B), *range(0x1C, 0x20)])
_HOLE = re.compile(rb"\A\0{2,}")  # what is left of the start of a log that was rotated while open

# Colour and cursor sequences, then titles and hyperlinks. None may cross a line break.
_ESCAPE = re.compile(rb"\x1b(?:\[[0-?]{0,64}[ -/]{0,4}[@-~]|\][^\x07\x1b\r\n]{0,512}(?:\x07|\x1b\\)|\([AB0])")


class Utf8:
    """Converts a stream of text to UTF-8 without NULs."""

    def __init__(self) -> None:
        self._head = b""
        self._encoding = ""
        self._opening = b""  # the start of the text, with its NULs

    def feed(self, data: bytes, final: bool = False) -> bytes:
        if not self._encoding:
            seen = self._head + data
            self._head, data = seen[-2 * _HEAD :], _HOLE.sub(b"", seen)
            if len(data) < _HEAD and not final:
                return b""
            self._encoding = json.detect_encoding(data)
            self._decoder = codecs.getincrementaldecoder(self._encoding)("replace")
        if self._encoding != "utf-8":  # decoding and encoding it again would cost a fifth of the scan
            data = self._decoder.decode(data, final).encode()
        self._opening += data[: _OPENING - len(self._opening)]
        # Without its NULs, UTF-16 that PowerShell's >> appended to a UTF-8 file reads as ASCII.
        return data.replace(b"\0", b"")

    def began_as_text(self) -> bool:
        """Whether what it was fed begins as a log could, and not with the header of some binary format."""
        if self._encoding in _WITH_A_MARK:
            return True
        text = self._opening.decode(errors="replace")
        first_line = text.partition("\n")[0]
        if "\0" in first_line:
            return False
        # UTF-16 or UTF-32 is then a guess, which any header with a small number invites.
        if self._encoding != "utf-8" and _INVALID in text[:-1]:
            return False
        # A log may have a control character or a legacy code page, but hardly both in its first line.
        start = text[: max(len(first_line), _MAGIC)]
        has_control = any(chr(byte) in start for byte in CONTROLS)
        return not (has_control and ("\0" in start or _INVALID in start))


class LineDecoder:
    """Lines end in LF, CRLF or CR. An overlong line is broken with CRs, so it keeps its line number."""

    def __init__(self, matters: Callable[[bytes], bool]) -> None:
        """`matters` says whether a stretch of text must not be broken."""
        self._matters = matters
        self._utf8 = Utf8()
        self._powershell = PowerShellLines()
        self._pending = bytearray()

    def feed(self, data: bytes, final: bool = False) -> bytes:
        """Return the lines that `data` completes."""
        pending = self._pending
        pending += self._utf8.feed(data, final)
        # A last CR waits for the next byte, so that CRLF is never split between blocks.
        waiting = b"\r" if pending.endswith(b"\r") and not final else b""
        del pending[len(pending) - len(waiting) :]
        block = self._take_lines()
        pending += waiting
        if final and pending:
            block += pending + b"\n"
            pending.clear()
        if b"\x1b" in block:
            block = _ESCAPE.sub(b"", block)
        if b"\xa0" in block:  # a log copied from a web page or a mail has no-break spaces
            block = block.replace(b"\xc2\xa0", b" ")
        return self._powershell.feed(block, final)

    def _take_lines(self) -> bytes:
        pending = self._pending
        parts = []
        while True:
            end = max(pending.rfind(b"\n", 0, LINE_LIMIT), pending.rfind(b"\r", 0, LINE_LIMIT)) + 1
            if end:
                parts.append(pending[:end])
            elif len(pending) >= LINE_LIMIT:
                end = self._place_to_break()
                parts.append(pending[:end] + b"\r")
            else:
                return b"".join(parts)
            del pending[:end]

    def _place_to_break(self) -> int:
        places = range(LINE_LIMIT - _MARGIN, LINE_LIMIT // 2, -2 * _MARGIN)
        for place in places:
            if not self._matters(bytes(self._pending[place - _MARGIN : place + _MARGIN])):
                return place
        return places[0]
