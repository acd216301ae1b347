"""Make an error's message and stack fit for a title."""

import re
from collections.abc import Sequence

from tfrepro.diagnosis.places import is_library
from tfrepro.diagnosis.raisers import passes_on
from tfrepro.model import Frame
from tfrepro.reports.text import one_line

LONGEST = 110  # characters of a headline, to which the device and the release are added
_BRACKETS = {"(": ")", "[": "]", "{": "}"}
_LONG_ASIDE = 30  # characters
# Keras leaves out the space before "Received", and TensorFlow quotes the whole node of an op that it refuses.
_SENTENCE_END = re.compile(r"(?<=[\w`'\")\]])\.(?: [A-Z`']|Received)| for '\{\{node")
_CLAUSE_END = re.compile(r"[:;] |, (?=[a-z]{2})")


def gist(text: str, most: int = LONGEST) -> str:
    """Return a message's first sentence. One that is too long loses its asides, and then its last clauses."""
    text = _SENTENCE_END.split(one_line(text, 2000))[0].removesuffix(".")
    if len(text) > most:
        text = _without_asides(text)
    if len(text) <= most:
        return text
    least = max(most // 3, text.find(": ") + 1)  # the first colon only ends the error's type
    ends = [found.start() for found in _CLAUSE_END.finditer(text[:most]) if found.start() > least]
    if ends:
        return text[: ends[-1]]
    start = text[: most - 4]
    return f"{_without_asides(start.rpartition(' ')[0] or start)} ..."


def is_public(function: str) -> bool:
    """Whether a reader would know a function by this name."""
    last = function.rpartition("::")[2]
    return bool(last) and last[0].isalpha() and len(function) <= 40


def called_function(frames: Sequence[Frame]) -> str:
    """Return the library's public function that the user's innermost line called, or ""."""
    called: list[str] = []
    for frame in frames:
        if not is_library(frame.file):
            called = []
        elif not passes_on(frame):
            called.append(frame.function)
    return called[0] if called and is_public(called[0]) else ""


def _without_asides(text: str) -> str:
    """Drop each long stretch in brackets, and one that the text ends inside."""
    kept = ""
    aside = ""
    depth = 0
    for character in text:
        if character in _BRACKETS:
            depth += 1
        if depth == 0:
            kept += character
            continue
        aside += character
        if character in _BRACKETS.values():
            depth -= 1
        if depth == 0:
            kept += aside if len(aside) <= _LONG_ASIDE else ""
            aside = ""
    return " ".join(kept.split()).rstrip(":")
