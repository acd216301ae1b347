"""Find the secrets in a file of settings. In INI and YAML a value runs to the end of its line, or further."""

import codecs
import contextlib
import functools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from tfrepro.model.redaction import Span, is_alias, secrets_in
from tfrepro.model.secrets import NOUNS, is_secret

MOST_FILE_BYTES = 1 << 20
MOST_BYTES_READ = 2 << 20  # of all the files of one attempt
MOST_SECRETS = 50  # a file with more is data, such as a vocabulary or a table of ids

_SETTING = re.compile(
    r"""(?<![^\r\n])(?P<indent>\ufeff?[ \t]*(?:-[ \t]+)?)
    ["']?(?P<name>[\w.-]++(?:[ ][\w.-]++){0,2})["']?[ \t\xa0]*[=:]""",
    re.VERBOSE,
)
# Kubernetes and others write a setting as two.
_NAME_THEN_VALUE = re.compile(
    r"""\b(?:name|key):[ \t]*["']?(?P<name>[\w.-]+)["']?[ \t]*\r?\n(?P<indent>[ \t]*)value:"""
)
_LINE = re.compile(r"(?P<indent>[ \t\xa0]*)(?P<rest>[^\r\n]*)(?:\r?\n|\r|\Z)")
_ITEM_START = re.compile(r"""(?:-[ \t]+)?(?:["']?(?P<name>[\w.-]+)["']?:(?:[ \t]+|$))?""")
_TEXT_BLOCK = re.compile(r"""[ \t]*(?:[&!]\S*[ \t]+)*(?:[|>][-+\d]{0,2}|"{3}|'{3})[ \t]*(?:#.*)?""")
# After YAML's anchors and tags, and before a comment.
_VALUE = re.compile(
    r"""[ \t]*+(?:(?:&|!!)[\w-]+(?:[ \t]+|$))*+
    (?:"{3}(.+?)"{3}|'{3}(.+?)'{3}|"((?:[^"\\]|\\.)+)"|'((?:[^']|'')+)'
    |(?![#"'])(\S.*?)(?=[ \t]+[#;]|[ \t]*$))""",
    re.VERBOSE,
)
_NOUN = re.compile(NOUNS, re.IGNORECASE)


def decode_settings(data: bytes) -> tuple[str, str] | None:
    """Return a file's text and the encoding that gives its bytes back, or None if it is no text."""
    for mark, encoding in ((codecs.BOM_UTF16_LE, "utf-16-le"), (codecs.BOM_UTF16_BE, "utf-16-be")):
        if data.startswith(mark):
            with contextlib.suppress(UnicodeError):
                return data.decode(encoding), encoding
    if b"\0" in data:
        return None
    return data.decode(errors="surrogateescape"), "utf-8"  # a single-byte encoding keeps its bytes


def secrets_of_files(paths: Iterable[Path]) -> set[str]:
    """The secrets of those files that are small and are text. A workload that read one may print them."""
    found: set[str] = set()
    room = MOST_BYTES_READ
    sizes = {}
    for path in paths:
        with contextlib.suppress(OSError):
            if path.is_file():
                sizes[path] = path.stat().st_size
    for path in sorted(sizes, key=sizes.__getitem__):
        room -= sizes[path]
        if room < 0 or sizes[path] > MOST_FILE_BYTES:
            break
        with contextlib.suppress(OSError):
            if decoded := decode_settings(path.read_bytes()):
                found |= secrets_of_settings(decoded[0])
    return found


@functools.lru_cache(maxsize=128)  # every attempt reads the same files
def secrets_of_settings(text: str) -> frozenset[str]:
    """Without numbers, which may be ids in a vocabulary and would be removed from results too."""
    values = {*secrets_in(text), *(text[start:end] for start, end in setting_spans(text))}
    if len(values) > MOST_SECRETS:
        return frozenset()
    return frozenset(value for value in values if not re.fullmatch(r"[\d.,]{1,7}", value))


def setting_spans(text: str) -> Iterator[Span]:
    """Where the text has the value of a secret setting: after its name, and in the lines under that."""
    for pattern in (_SETTING, _NAME_THEN_VALUE):
        for found in pattern.finditer(text):
            if _NOUN.search(found["name"]):
                yield from _values(text, found)


def _values(text: str, setting: re.Match[str]) -> Iterator[Span]:
    name, depth = setting["name"], len(setting["indent"].lstrip("\ufeff"))
    lines = _LINE.finditer(text, setting.end())
    first = next(lines)
    is_text = bool(_TEXT_BLOCK.fullmatch(first["rest"]))
    if not is_text:
        yield from _value(name, text, *first.span("rest"))
    if closing := re.search(r"""("{3}|'{3})\s*$""", first["rest"]) if is_text else None:  # as TOML has it
        lines = _LINE.finditer(text, first.end(), max(first.end(), text.find(closing[1], first.end())))
        depth = -1
    for line in lines:
        if not line["rest"]:
            continue
        is_own_item = line["rest"].startswith("- ") and len(line["indent"]) == depth
        if len(line["indent"]) <= depth and not is_own_item:
            return
        start, end = line.span("rest")
        if is_text:
            if is_secret(name, line["rest"].rstrip()):
                yield start, start + len(line["rest"].rstrip())
        elif item := _ITEM_START.match(text, start, end):
            yield from _value(f"{name} {item['name'] or ''}".strip(), text, item.end(), end)


def _value(name: str, text: str, start: int, end: int) -> Iterator[Span]:
    value = _VALUE.match(text, start, end)
    if not (value and value.lastindex):
        return
    written = value[0].strip()
    is_code = re.fullmatch(r"[A-Za-z_][\w.]*[(\[].*[)\]],?|~", written) or is_alias(written, text)
    if not is_code and is_secret(name, value[value.lastindex]):
        yield value.span(value.lastindex)
