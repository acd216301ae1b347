"""Change the text in Python source so that it stays valid."""

import ast
import io
import re
import tokenize
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence

from tfrepro.catalog.imports import parse

Change = Callable[[str], str]
_BINDS_TIGHTER = ("*", "%", ".", "[")  # than the + between two strings


def rewrite(source: str, change: Change, rename: Change) -> str:
    """Apply `change` to literals and comments, and `rename` to identifiers.

    It goes token by token, so that no replacement can reach across a quote or an operator.
    """
    lines = io.StringIO(source).readlines()
    starts = [0]
    for line in lines:
        starts.append(starts[-1] + len(line))
    try:
        tokens = list(tokenize.generate_tokens(io.StringIO(source).readline))
    except (tokenize.TokenError, SyntaxError):
        return change(source)
    spans = [
        [starts[min(row - 1, len(lines))] + column for row, column in (token.start, token.end)]
        for token in tokens
    ]
    texts = [source[start:end] for start, end in spans]
    clean = [_token(token.type, text, change, rename) for token, text in zip(tokens, texts, strict=True)]
    for run in _added_up(tokens, _adjacent_strings(tokens)):
        joined = _joined([texts[index] for index in run], [clean[index] for index in run], change)
        for index, text in zip(run, joined, strict=True):
            clean[index] = text
    parts, done = [], 0
    for (start, end), text, scrubbed in zip(spans, texts, clean, strict=True):
        if scrubbed != text:
            parts += [source[done:start], scrubbed]
            done = end
    return "".join([*parts, source[done:]])


def _joined(literals: list[str], clean: list[str], change: Change) -> list[str]:
    """A secret that is split over several literals, or spelt with escapes, shows only in their value."""
    value, left = _evaluated(literals), _evaluated(clean)
    if value is None:
        return clean
    if isinstance(value, bytes):
        wanted: str | bytes = change(value.decode("latin-1")).encode("latin-1", "replace")
    else:
        wanted = change(value)
    return clean if wanted in (value, left) else [repr(wanted), *[repr(wanted[:0])] * (len(clean) - 1)]


def _token(kind: int, text: str, change: Change, rename: Change) -> str:
    if kind == tokenize.NAME:
        return rename(text)
    if kind == tokenize.COMMENT or tokenize.tok_name[kind].endswith("_MIDDLE"):
        return change(text)
    parts = re.fullmatch(r"""(\w*("{3}|'{3}|"|'))(.*)\2""", text, re.DOTALL)
    if not (kind == tokenize.STRING and parts):
        return text
    clean = parts[1] + change(parts[3]) + parts[2]
    if clean == text or parse(clean):
        return clean
    pieces = re.split(r"(\{[^{}]*\})", parts[3])  # the code in an f-string was taken for text
    pieces[::2] = map(change, pieces[::2])
    pieces[1::2] = (rewrite(code, change, rename) for code in pieces[1::2])
    return parts[1] + "".join(pieces) + parts[2]


def _adjacent_strings(tokens: Sequence[tokenize.TokenInfo]) -> Iterator[list[int]]:
    """The positions of plain literals that Python joins into one."""
    run: list[int] = []
    for index, token in enumerate(tokens):
        if token.type == tokenize.STRING and not re.match(r"(?i)r?f", token.string):
            run.append(index)
        elif run and token.type not in (tokenize.NL, tokenize.COMMENT):
            yield run
            run = []


def _added_up(tokens: Sequence[tokenize.TokenInfo], runs: Iterable[list[int]]) -> Iterator[list[int]]:
    """Join the runs of literals that have only a + between them."""

    def beside(index: int, step: int) -> int:
        index += step
        while tokens[index].type in (tokenize.NL, tokenize.COMMENT):
            index += step
        return index

    joined: list[int] = []
    open_at = None  # the + that follows them
    for run in runs:
        before, after = beside(run[0], -1), beside(run[-1], 1)
        free = all(tokens[index].string not in _BINDS_TIGHTER for index in (before, after))
        if joined and not (free and before == open_at):
            yield joined
            joined = []
        joined += run
        open_at = after if free and tokens[after].string == "+" else None
    yield from filter(None, [joined])


def _evaluated(literals: Sequence[str]) -> str | bytes | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            value: str | bytes = ast.literal_eval(" ".join(literals))
    except (SyntaxError, ValueError):
        return None
    return value
