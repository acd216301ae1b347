"""The root cause of an exception or a crash, from under what TensorFlow and Keras wrap around it."""

import re
import signal
from dataclasses import dataclass, replace

from tfrepro.model import Evidence, Kind, Raised
from tfrepro.worker.clipping import end_of, start_of

LONGEST = 330  # characters of a cause, in words
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# What follows the reason: where the op was made, a layer's arguments, advice.
_TRAILER = re.compile(
    r"\n\s*(?:The op is created at|(?:Call a|A)rguments received|Original stack trace|Caused by op"
    r"|Errors may have originated|Hint: If you want|Function call stack|\d+ successful operations)"
)
# A frame of a Python stack, with the lines of source that are indented under it.
_FRAME = re.compile(r'^( *)(?:File ".*", line \d+|\S+\.py:\d+ ).*(?:\n\1 +\S.*)*', re.MULTILINE)
_WRAPPER = re.compile(
    r"^\s*(?:Graph execution error:|in (?:user|converted) code:|Traceback \(most.*|Detected at node.*"
    r"|Node: '.*|<stack traces unavailable>|\d+ root error\(s\) found\."
    r"|(?:\w+: )?Exception encountered when calling.*)$|^\s*\(0\) [\w ]+: +",
    re.MULTILINE,
)
_CHAINED = re.compile(r"\n\n(?:The above exception was the direct cause|During handling of the above).*")
_KERAS_QUOTES = re.compile(r"\nException encountered: |Error encountered:\n")
_EXCEPTION = re.compile(r"(?:\w+\.)*(\w+(?:Error|Exception)): (.*)", re.DOTALL)
_END = re.compile(r"\n\s*(?:\[\[|\(1\) )")
_GRAPH_NAMES = re.compile(r"\{\{function_node [^}]*\}\} *|\[_Xla[^\]]*\]| *\[Op:[^\]]*\](?: name:.*)?")
_OP = (
    r"No registered '(\w+)' OpKernel",
    r"\}\} = (\w+)\[",
    r"\[Op:(?!__)(\w+)\]",
    r"(?:\{\{node|\[\[node|Detected at node) '?(?:[^\s}]*/)?([A-Za-z]\w*?)(?:_\d+)?\b",
)
# The elements of a tensor or an array, which can fill a message and push its end out of sight.
_ELEMENTS = re.compile(r"(?<=<tf\.Tensor): shape=[^<>]*(?=>)|(?<=\barray\()\[[^()]{40,}(?=\))")
# What native code says before it aborts. The file that says it moves between releases, so it is left out.
_FATAL = re.compile(
    r"(?:(?:^F\d{4} |: F )[^\]\n]*\] |(?=Check failed|LLVM ERROR)|what\(\): +)(.+)", re.MULTILINE
)


@dataclass(frozen=True)
class Cause:
    type: str
    message: str
    op: str = ""
    opening: str = ""  # the message's first line, with the lines that it runs on into

    def __str__(self) -> str:
        what = f"{self.type} in {self.op}" if self.op else self.type
        text = f"{what}: {self.message}".rstrip(": ")
        if len(text) > LONGEST // 2:
            text = _ELEMENTS.sub("...", text)
        if len(text) <= LONGEST:
            return text
        end = LONGEST // 3  # a long message often ends in its reason
        return f"{start_of(text, LONGEST - end - 5)} ... {end_of(text, end)}".rstrip()


def root_cause(raised: Raised) -> Cause:
    """The innermost exception: the one that it was raised from, or that its message quotes."""
    cause = _unwrapped(raised.cause or f"{raised.type}: {raised.message}")
    handled = _unwrapped(raised.context or "")
    if handled.message and handled.message == cause.message:  # raised again under another type
        return replace(cause, type=handled.type)
    return cause if cause.message else Cause(cause.type, raised.statement, opening=raised.statement)


def being_handled(raised: Raised) -> Cause | None:
    """Another exception that was being handled then. It may be the real cause, or merely expected."""
    handled = _unwrapped(raised.context or "")
    return handled if raised.context and handled.message not in root_cause(raised).message else None


def whole_cause(raised: Raised) -> str:
    """Word an exception by its root cause, with what it was raised as and what was being handled."""
    cause = root_cause(raised)
    words = str(cause)
    if raised.type != cause.type:
        words += f" (raised as {raised.type})"
    handled = being_handled(raised)
    if handled:
        words += f"; it was handling {handled}"
    return words


def signal_name(number: int) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"


def fatal_line(evidence: Evidence) -> str:
    """The last words of native code. A long backtrace can push them out of the end of the log."""
    logged = [finding.line for finding in evidence.log_findings if finding.kind is Kind.NATIVE_ABORT]
    return cause_in("\n".join([*logged, evidence.log_tail]))


def cause_in(log: str) -> str:
    """The last thing in a log that native code said before it aborted."""
    return str(next(reversed(_FATAL.findall(log)), "")).strip()


def _unwrapped(exception: str) -> Cause:
    """`exception` is "Type: message"."""
    name, _, whole = _COLOUR.sub("", exception).partition(": ")
    if name.endswith("RemoteTraceback"):  # a pool quotes what its worker printed
        whole = _CHAINED.split(whole.strip().strip("'\""))[0]
    op = next((found[1] for pattern in _OP if (found := re.search(pattern, whole))), "")
    text = _KERAS_QUOTES.split(_GRAPH_NAMES.sub("", _TRAILER.split(whole)[0]))[-1]
    parts = _FRAME.split(text)
    before, after = (_WRAPPER.sub("", part).strip() for part in (parts[0], parts[-1]))
    # The reason follows a stack, unless it came first and no exception ends the stack.
    text = after if not before or _EXCEPTION.match(after) else before
    if inner := _EXCEPTION.match(text):
        name, text = inner.groups()
    message = _END.split(text)[0].strip()
    return Cause(name, " ".join(message.split()), op, _opening(message))


def _opening(message: str) -> str:
    """A line runs on while a bracket is open, or if it ends in a colon or a comma."""
    lines = []
    open_brackets = 0
    for line in _ELEMENTS.sub("...", message).split("\n"):
        lines.append(line.strip())
        open_brackets += sum(map(line.count, "([{")) - sum(map(line.count, ")]}"))
        if open_brackets <= 0 and not lines[-1].endswith((":", ",")):
            return " ".join(lines)
    return lines[0]
