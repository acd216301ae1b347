"""Read the tracebacks that Python prints on standard error, as they arrive."""

import re
from dataclasses import dataclass, field

from tfrepro.model import Frame, Raised
from tfrepro.worker.clipping import end_of, start_of

HEADER = "Traceback (most recent call last):"
LONGEST_LINE = 1 << 16
MESSAGE_END = 3000  # characters that are kept of each end of a long message
END_FRAMES = 20  # likewise, of a long stack
MOST_LINKS = 20

_CAUSE = "The above exception was the direct cause of the following exception:"
_CONTEXT = "During handling of the above exception, another exception occurred:"
# multiprocessing and threading put a line with a name before the traceback.
_WHO = re.compile(r"(Process|Exception in thread) (.{1,80}):$")
_FRAME = re.compile(r'  File "(.*)", line (\d+)(?:, in (.*))?$')
_EXCEPTION = re.compile(r"(?:[\w<>]+\.)*([A-Za-z_]\w*)(?:: ?(.*))?$")
# A progress bar, or another process, may not have ended its line.
_UNENDED = re.compile(r"(?<=[^\n ])(?=Traceback \(most recent call last\):$)", re.MULTILINE)
_MARKS = re.compile(r"[\s~^]*$")  # under the failing part of a line
# What a program logs while it ends, or another one logs meanwhile.
_OTHER_OUTPUT = re.compile(
    r"\d{4}-\d\d-\d\d[ T]\d\d:|[IWEF]\d{4} \d\d:|(?:DEBUG|INFO|WARNING|ERROR|CRITICAL):|Exception ignored"
    r"|\S+\.py:\d+: \w*Warning: "
)


@dataclass
class _Link:
    """One exception of a chain."""

    caused: bool = False  # it was raised from the one before, and not just while that was being handled
    frames: list[Frame] = field(default_factory=list)
    statement: str = ""
    type: str = ""
    message: str = ""
    is_mixed: bool = False  # another process began a traceback in the middle of this one

    def add_frame(self, frame: Frame) -> None:
        if self.is_mixed and frame in self.frames:  # workers that run one script fail alike
            return
        self.frames.append(frame)
        self.statement = ""
        if len(self.frames) > 2 * END_FRAMES:
            del self.frames[END_FRAMES]

    def add_line(self, line: str) -> None:
        self.message += f"\n{line}"
        if len(self.message) > 2 * MESSAGE_END + 5:
            self.message = f"{start_of(self.message, MESSAGE_END)}\n...\n{end_of(self.message, MESSAGE_END)}"

    def __str__(self) -> str:
        return f"{self.type}: {self.message.strip()}"


@dataclass
class Traceback:
    """A chain of exceptions, the innermost first. It grows while more of it arrives."""

    who: str = ""  # "Process", "Exception in thread" or nothing
    name: str = ""
    links: list[_Link] = field(default_factory=list)

    @property
    def ended_a_program(self) -> bool:
        """Whether it reached the top of a main module, as one that is printed by the interpreter does."""
        frames = self.links[-1].frames
        if self.who or not frames:
            return False
        return frames[0].function in ("<module>", "") or "runpy" in frames[0].file

    def raised(self) -> Raised:
        """Return it as the worker would describe an exception of its own."""
        links = [link for link in self.links if link.type]
        last = links[-1]
        at = len(links) - 1
        while at > 0 and links[at].caused:
            at -= 1
        cause = links[at]
        return Raised(
            last.type,
            last.message.strip(),
            cause="" if cause is last else str(cause),
            statement=last.statement,
            context=str(links[0]) if at > 0 else "",
            frames=tuple(last.frames if cause is last else last.frames + cause.frames),
        )


class Reader:
    """Nothing marks the end of a message. Python writes it at once, so it ends where the output pauses."""

    def __init__(self) -> None:
        self._unfinished = b""
        self._previous = ""  # the last line that was not blank, outside any traceback
        self._who = "", ""  # what the last such line with a name said, until a traceback takes it
        self._traceback = Traceback()
        self._link: _Link | None = None  # whose frames or message are arriving
        self._next: _Link | None = None  # that a line between two tracebacks has announced
        self._adjoins = False  # nothing else has been printed since the last traceback

    def read(self, stderr: bytes) -> list[Traceback]:
        """Return the tracebacks whose first exception has now been named."""
        whole, _, unfinished = (self._unfinished + stderr).rpartition(b"\n")
        had_line = len(unfinished) < len(self._unfinished) + len(stderr)
        self._unfinished = unfinished[:LONGEST_LINE]
        if not had_line:
            return []
        text = whole.decode(errors="replace").replace("\r\n", "\n").removesuffix("\r")
        lines = _UNENDED.sub("\n", text).split("\n")
        if self._link is None and HEADER not in text and "above exception" not in text:
            lines = lines[-3:]  # most output is no traceback, and there can be a flood of it
        found = []
        for line, following in zip(lines, [*lines[1:], None], strict=True):
            if self._take(line, following):
                found.append(self._traceback)
        if self._link and self._link.type and not unfinished:
            self._link = None
        return found

    def _take(self, line: str, following: str | None) -> bool:
        """Take one line, and return whether it names the first exception of a traceback."""
        link = self._link
        if link and not link.type:
            return self._take_frame(link, line)
        if link and not self._ends_message(link, line, following):
            link.add_line(line)
            return False
        self._link = None
        if line == HEADER:
            self._begin()
        elif line in (_CAUSE, _CONTEXT):
            return self._chain(caused=line == _CAUSE)
        elif who := _WHO.match(line):
            self._who, self._adjoins = (who[1], who[2]), False
        elif line.strip():
            if not (_EXCEPTION.match(line) or _OTHER_OUTPUT.match(line)):
                self._who = "", ""
            self._previous, self._adjoins, self._next = line, False, None
        return False

    def _take_frame(self, link: _Link, line: str) -> bool:
        if frame := _FRAME.match(line):
            link.add_frame(Frame(frame[3] or "", frame[1], int(frame[2])))
        elif line == HEADER:
            link.is_mixed = True
        elif line.startswith(" ") and not _MARKS.match(line):
            link.statement = link.statement or start_of(line.strip(), 200)
        elif link.frames and not _OTHER_OUTPUT.match(line) and (exception := _EXCEPTION.match(line)):
            link.type, link.message = exception[1], (exception[2] or "")[: 2 * MESSAGE_END]
            self._previous, self._adjoins = "", True
            return len(self._traceback.links) == 1
        return False

    @staticmethod
    def _ends_message(link: _Link, line: str, following: str | None) -> bool:
        if line == HEADER:
            return following != ""  # TensorFlow quotes a Python function's traceback with blank lines in it
        first_line = link.message.partition("\n")[0]
        is_a_siblings = line.endswith(f"{link.type}: {first_line}") and not line.startswith(" ")
        return (
            is_a_siblings or line in (_CAUSE, _CONTEXT) or bool(_WHO.match(line) or _OTHER_OUTPUT.match(line))
        )

    def _begin(self) -> None:
        if self._next is None:
            self._traceback, self._who = Traceback(*self._who), ("", "")
        self._link, self._next = self._next or _Link(), None
        links = self._traceback.links
        links.append(self._link)
        if len(links) > MOST_LINKS:
            del links[1]

    def _chain(self, *, caused: bool) -> bool:
        self._next = _Link(caused)
        if self._adjoins:
            return False
        # An exception that was made but never raised is printed without a traceback.
        exception = _EXCEPTION.match(self._previous)
        first = _Link(type=exception[1], message=exception[2] or "") if exception else _Link(type="Exception")
        self._traceback = Traceback(*self._who, links=[first])
        self._who = "", ""
        return True
