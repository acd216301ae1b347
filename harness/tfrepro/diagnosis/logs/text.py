"""Read one line of a log: what to strip from it, whether a program printed it, and what it names."""

import re

from tfrepro.model import Kind
from tfrepro.worker.clipping import start_of

SHOWN = 500

# Added by whatever collected the log: GitHub Actions, GitLab, Docker, Kubernetes, Jenkins, PowerShell.
_COLLECTOR = re.compile(
    r"[\ufeff\ufffd]{0,4}(?:"
    r"(?:[^\t]{1,80}\t[^\t]{1,80}\t\ufeff?)?"
    r"\[?\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z|[+-]\d\d:?\d\d)\]? "
    r"(?:std(?:out|err) [FP] |\d\d[OE][ +])?"
    r"|\[\d\d:\d\d:\d\d(?:\.\d{1,9})?\] |\d\d:\d\d:\d\d |python(?:\.exe)? : )?"
)
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0e-\x1f\x7f-\x9f\u200b-\u200f\u202a-\u202e\u2066-\u2069\ufeff]")
_RECORD_START = re.compile(r"(?=\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{6}: [IWEF] |[IWEF]\d{4} \d\d:\d\d:\d)")
_RECORD = re.compile(r":\d{1,6}\] |Error: ")
_PROSE = re.compile(
    r"\b(?:I|[Ww]e|[Yy]ou)(?:'m|'ve| am| are| have)? (?:\w{2,12} )?"
    r"(?:get|got|see|saw|hit)(?:t?ing)? [^:]{0,60}$"
    r"|\b(?:[Nn]o|[Nn]ever|[Ww]ithout|[Aa]void(?:s|ing)?|[Pp]revent(?:s|ing)?) (?:an? |any |the )?[`'\"]?$"
)
_FRAME = re.compile(r'File "[^"]{1,500}", line \d{1,9}, in ')
_SOURCE = re.compile(
    r"\s{0,80}(?:-{1,6}> {0,6}\d{1,6} |>>> |[>+] {1,80}|\d{1,6} {1,80})?"
    r"(?:raise \w|except[ :(]|(?:el)?if .{1,200}(?::$| in )|assert |return [\w\"'(]|with \w[\w.]{0,80}\("
    r"|(?:print|(?:logg(?:ing|er)|log|warnings|re)\.\w{1,20}|self\.assert\w{1,30})\("
    r"|[A-Za-z_][\w.]{0,60} = [rfb]?[\"'(\[]|# |//|(?:e?grep|echo) |CategoryInfo )"
)
_NAME = r"""["']?[A-Za-z_][\w.:]{0,80}["']?"""
_NAME_LIST = re.compile(
    rf"(?<![\w\]])[\[({{] ?({_NAME}(?:, ?{_NAME}){{1,50}}),? ?[\])}}]"
    r"""|(?i:retry[_-]on|(?:retr[iy]able|known|ignored?|handled)[_ -](?:errors|exceptions))\w{0,20}["']?"""
    rf"[ :=]{{1,3}}[\[({{]?{_NAME}(?:, ?{_NAME}){{0,50}}"
)

Details = dict[str, str | int | float]

_NUMBER = r"\d{1,20}(?:\.\d{1,12})?"
_NODE = (
    r"\{\{node ([^\s}]{1,300})\}\}",
    r"\[\[(?:[Nn]ode:? )?([^\s\[\]{}]{1,300})(?: = | \(defined at|\]\])",
    r"requested by op ([^\s]{1,300})",
    r"(?:\b[Nn]ode:?|operation) [`']([^`'\s]{1,300})[`']",
    r"fanin shape in ?([^\s]{1,300})",
)
_OP = (r"\[Op:(\w{1,100})\]", r"No registered '(\w{1,100})' OpKernel", r"with op (\w{1,100}) must")
_ERROR = (r"\b((?:CUDA_ERROR|HSA_STATUS_ERROR|HIP_ERROR|CU[A-Z]{3,6}_STATUS)\w{0,60}|hipError\w{3,40})",)
_MEMORY = {
    "node": _NODE,
    "op": _OP,
    "shape": (r"with shape ?[\[(]([\d, ]{0,200})[\])]",),
    "dtype": (r"and (?:data )?type (\w{1,30})",),
    "allocator": (r"(?:by|with) allocator (\w{1,60})", r"Allocator \((\w{1,60})\)"),
    "device": (r" to /job:\S{1,80}/device:([A-Z_]{3,10}:\d{1,3})", r"device:([A-Z_]{3,10}:\d{1,3})"),
    "process": (r"Kill(?:ed)? process \d{1,10} \(([^)]{1,40})\)",),
}
_TEXT: dict[Kind, dict[str, tuple[str, ...]]] = {
    Kind.OOM_DEVICE: _MEMORY,
    Kind.OOM_HOST: _MEMORY,
    Kind.MEMORY_PRESSURE: _MEMORY,
    Kind.GPU_FAULT: {"node": _NODE, "error": _ERROR},
    Kind.GPU_SETUP: {
        "node": _NODE,
        "library": (r"\b(lib[\w+-]{1,60}\.(?:so(?:\.\d{1,5}){0,4}|10\.bc|dylib)|\w{1,60}\.dll)",),
        "error": _ERROR,
        "architecture": (r"\b(gfx[0-9a-f]{3,4})", r"[Cc]ompute capability:? (\d{1,2}\.\d)"),
    },
    Kind.IMPORT_FAILURE: {
        "module": (r"No module named '?([\w.]{1,200})", r"cannot import name \S{1,100} from '([\w.]{1,200})"),
        "library": (r"([\w+.-]{1,100}\.(?:so(?:\.\d{1,5}){0,4}|dylib|dll))\b",),
    },
    Kind.COLLECTIVE_FAILURE: {"node": _NODE},
    Kind.XLA_UNSUPPORTED: {"node": _NODE, "op": _OP},
    Kind.DATA_LOSS: {
        "node": _NODE,
        "op": _OP,
        "file": (r"(?:open table file|TensorBundle at) ([^\s]{1,300}?):? ",),
    },
    Kind.NAN_LOSS: {},
    Kind.NATIVE_ABORT: {
        "signal": (r"\b(SIG[A-Z]{3,4})\b",),
        "status": (r"\b(0x[Cc]0000[0-9A-Fa-f]{3})\b",),
        "location": (r"\b(\w{1,80}\.(?:cc|h|cpp):\d{1,6})\]",),
    },
    Kind.GRAPPLER_FAILURE: {
        "pass": (
            r"\] (\w{1,60})(?:\{[^}]{0,400}\})? failed",
            r"\b(\w{1,40}_optimizer)\.cc",
            r"(\w{1,60}) failed:",
        ),
        "node": _NODE,
    },
    Kind.RESTORE_FAILURE: {"value": (r"(\(root\)[^\s,]{0,300}?)(?:'s state|[\s,]|$)",)},
    Kind.SLOW_AUTOTUNE: {
        "algorithm": (r"Trying algorithm (\S{1,120})", r"Solver <([^>]{1,120})>"),
        "op": (r"auto-tune for ([\w-]{1,40})", r'custom_call_target="([^"]{1,80})"'),
        "shape": (r"for conv [^\[]{1,120}\[([\d,]{1,200})\]",),
    },
    Kind.SLOW_COMPILE: {
        "module": (r"Compiling module ([^\s\]]{1,200})",),
        "architecture": (r"compute capability (\d{1,2}\.\d)",),
    },
    Kind.RETRACING: {"function": (r"calls to <(?:function|bound method) (\S{1,200})",)},
    Kind.LOOP_FALLBACK: {"op": (r"for converting (\w{1,100})",)},
    Kind.INPUT_MISMATCH: {},
}
_INTEGERS = {
    "xid": r"Xid \([^)]{1,40}\): (\d{1,4})",
    "offset": r"record at (\d{1,18})",
    "traces": r"(\d{1,6}) out of the last \d",
    "calls": r"out of the last (\d{1,6}) calls",
}
_EXACT_BYTES = (
    r"(?:rounded to|Allocation of|memory of size:|workspace required:) (\d{1,20})\b(?![.\w]\d| ?[KMGTPE]i?B)",
    r"(?:alloc\w{0,5}|request for) (?:\S{1,20} \()?(\d{1,20}) ?(?:bytes|B\b)",
)
_ROUNDED_BYTES = rf"(?:allocat\w{{1,3}}|request for) ({_NUMBER})\.? ?([KMGTPE])(?:i?B)?\b"
_DURATION = rf"(?:took|time =|taking >) ((?:{_NUMBER}(?:ms|us|h|m|s)){{1,3}})"
_UNIT_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6}


def plain(raw: bytes) -> str:
    """Return the line as its program printed it, indentation included."""
    text = raw.decode(errors="replace").rstrip()
    added = _COLLECTOR.match(text)
    return text[added.end() :] if added else text


def records(text: str) -> list[str]:
    """Split a long line into log records, in case their line breaks were lost."""
    return _RECORD_START.split(text) if len(text) > 1000 else [text]


def printable(text: str) -> str:
    return " ".join(_UNPRINTABLE.sub("", text).split())


def excerpt(text: str, at: int) -> str:
    """At most SHOWN printable characters that include the match starting at `at`."""
    start = at - 100 if len(text) > SHOWN and at > SHOWN // 2 else 0
    shown = ("..." if start else "") + printable(text[start : at + 4 * SHOWN])
    return shown if len(shown) <= SHOWN else start_of(shown, SHOWN - 3) + "..."


def is_prose(text: str, at: int) -> bool:
    """Whether the match at `at` is quoted within someone's sentence, as in a pasted bug report."""
    return not _RECORD.search(text, 0, at) and _PROSE.search(text, max(0, at - 120), at) is not None


def without_name_lists(text: str) -> str:
    """Blank out lists of errors' names, as a program prints them among its settings."""

    def blank(found: re.Match[str]) -> str:
        repeats_one = found[1] and len(set(found[1].replace(" ", "").split(","))) == 1  # as each worker said
        return found[0] if repeats_one or _RECORD.search(text, 0, found.start()) else " " * len(found[0])

    return _NAME_LIST.sub(blank, text)


def is_source(text: str) -> bool:
    """Whether the line reads as code, which notebooks and test runners echo, rather than as a message."""
    return _SOURCE.match(text) is not None


def is_echoed(line: bytes, previous: bytes) -> bool:
    """Whether the line is the source that Python indents under a traceback's frame."""
    frame = _FRAME.search(plain(previous)) if b'File "' in previous else None
    if frame is None or frame.start() == 0:
        return False
    # By column, since a launcher's prefix is equally wide on both lines.
    return plain(line)[frame.start() - 1 : frame.start() + 2] == "   "


def _first(patterns: tuple[str, ...], text: str) -> str | None:
    return next((found[1] for pattern in patterns if (found := re.search(pattern, text))), None)


def node_in(text: str) -> str | None:
    return printable(_first(_NODE, text) or "") or None


def seconds_in(text: str) -> float | None:
    """Return the seconds of a duration as Abseil prints it, such as 1m2.5s."""
    duration = re.search(_DURATION, text)
    if not duration:
        return None
    parts = re.findall(rf"({_NUMBER})(ms|us|h|m|s)", duration[1])
    return round(sum(float(number) * _UNIT_SECONDS[unit] for number, unit in parts), 6)


def _bytes_in(text: str) -> int | None:
    if exact := _first(_EXACT_BYTES, text):
        return int(exact)
    size = re.search(_ROUNDED_BYTES, text)
    return int(float(size[1]) * 2 ** (10 + 10 * "KMGTPE".index(size[2]))) if size else None


def extract(kind: Kind, text: str, at: int) -> Details:
    """Return the figures and names around the match that starts at `at`."""
    text = printable(text[max(0, at - 500) : at + 2000])
    details: Details = {}
    for key, patterns in _TEXT[kind].items():
        if (value := _first(patterns, text)) is not None:
            details[key] = f"[{value.replace(' ', '').rstrip(',')}]" if key == "shape" else value
    for key, pattern in _INTEGERS.items():
        if found := re.search(pattern, text):
            details[key] = int(found[1])
    if kind is Kind.NAN_LOSS:  # the rest of its line is the script's own
        return details
    if (size := _bytes_in(text)) is not None:
        details["bytes"] = size
    if (seconds := seconds_in(text)) is not None:
        details["seconds"] = seconds
    return details
