"""Find secrets in text, arguments and variables, by their looks or the name beside them, and remove them."""

import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from tfrepro.model.random_values import random_spans
from tfrepro.model.secrets import (
    NOUNS,
    REDACTED,
    SHORTEST,
    Secrecy,
    fingerprint,
    is_secret,
    looks_drawn,
    looks_made_up,
    redact_logins,
    secrecy,
    url_passwords,
    url_tokens,
)

Span = tuple[int, int]
SCHEME = r"(?:bearer|basic|token|digest|negotiate|ntlm|api-?key)(?![^\s\"'])[ ]*"
# Tokens that the rule about random values would miss: their random parts are too short or too
# long, or have no digits and so can read as words.
_SHAPES = (
    re.compile(r"A[KS]IA(?<![A-Za-z0-9]{5})[A-Z0-9]{16}"),
    re.compile(r"(?:hf|gh[pousr])_(?<![A-Za-z0-9]hf_)[A-Za-z0-9]{30,}"),
    re.compile(r"glpat-[\w-]{20,}"),
    re.compile(r"xox[a-z]-[\w-]{20,}"),
    re.compile(r"eyJ(?<![\w-]{4})[\w-]{8,4000}\.[\w-]{8,4000}\.[\w-]{8,}"),
    re.compile(r"-----BEGIN[A-Z ]{1,30}PRIVATE KEY-----(?:[\w\s+/=]|\\n)*(?:-----END[A-Z ]{1,30}KEY-----)?"),
)
# These patterns read text in small letters, which is several times faster than ignoring case.
# They are HTTP's header, and logins that are no URL: Oracle's, MySQL's for Go, and curl's and mysql's own.
_LOGINS = (
    re.compile(
        rf"""authorization(?:\\?["']?\]?[ \t]*[=:]|["'],(?=[ ]b?["']))[ \t]*+(?:b?\\?["'])?+(?:{SCHEME})?+
        (?![{{%$<]|\d*\.\d+\b(?!\.))(?P<secret>(?:="[^"\n]*"|[^"'\\\n])+)""",
        re.VERBOSE,
    ),
    re.compile(r"bearer (?P<secret>[\w.~+/=-]{8,})"),
    re.compile(r"""oracle:\w+:\w+/(?P<secret>[^\s@"'{<]{1,200})@"""),
    re.compile(r""":(?P<secret>[^\s:"'{<@]{1,200}+(?:@[^\s:"'{<@]{0,200}+){0,5})@(?:tcp|unix)\("""),
    re.compile(r"""curl [^\n]{0,300}?(?<= )(?:-u|--user) ["']?[\w.@-]+:(?P<secret>[^\s"'{$%<][^\s"']*)"""),
    re.compile(r"""mysql\w* [^\n]{0,300}?(?<= )-p(?P<secret>(?!\d{1,5}\s)[^\s"'{$%<][^\s"']*)"""),
)
# A name from its noun on, and what joins it to a value.
_NAMED = re.compile(
    rf"""(?P<name>(?:{NOUNS}|sig)[\w-]{{0,40}}+)
    (?:(?P<assigned>\\?["']?\]?[ \t\xa0]{{0,40}}(?:=>|=(?!=)|:)[ \t\xa0]{{0,40}})
    |["'],[ ](?=["'])|[ ](?=[^\s=:-]))""",
    re.VERBOSE,
)
# XML has the name in a tag, in an attribute, or in an element before that of the value.
_XML_TEXT = r"\s*+(?:<!\[cdata\[\s*+)?(?P<value>(?:(?!\]\]>)[^<]){1,500}?)\s*(?:\]\]>\s*)?</"
_XML_NAME = r"""\s(?:name|key)\s*=\s*["'](?P<name>[^"'<>]{1,100})["']"""
_XML_VALUE = r"""\svalue\s*=\s*(?P<quote>["'])(?P<value>[^<\n]{1,500}?)(?P=quote)"""
_XML = (
    re.compile(
        rf"<(?P<name>(?=[\w.:-]*?(?:{NOUNS}))[\w.:-]{{1,100}}+)[^<>]{{0,200}}(?<!/)>{_XML_TEXT}(?P=name)"
    ),
    re.compile(rf"<[^<>]{{1,200}}?{_XML_NAME}[^<>]{{0,200}}?{_XML_VALUE}"),
    re.compile(rf"<[^<>]{{1,200}}?{_XML_VALUE}[^<>]{{0,200}}?{_XML_NAME}"),
    re.compile(rf"<[^<>]{{1,200}}?{_XML_NAME}[^<>]{{0,200}}(?<!/)>(?:\s*<value>)?{_XML_TEXT}"),
    re.compile(rf"<(?:name|key)>\s*(?P<name>[^<>\s]{{1,100}})\s*</\w+>\s*<(?:value|string)>{_XML_TEXT}"),
)
_NAME_START = re.compile(r"(?<![\w-])[\w-]*\Z")
# Punctuation ends a value only at the end of a word, or before the next setting's name.
_PLAIN = r"""[^\s"'\\,;&(){}\[\]<>]+"""
_BARE = rf"{_PLAIN}(?:[,;&(){{}}\[\]<>]{{1,8}}(?![\w-]{{1,40}}[=:]|(?<=;)\w+ \w+=){_PLAIN})*"
# In quotes, or in quotes that are escaped since they stand inside others.
_QUOTED = r"""(?:b?"((?:[^"\\\n]|\\.){1,500})"|b?'((?:[^'\\\n]|\\.){1,500})'"""
_QUOTED += r"""|b?\\"([^"\\\n]{1,500})\\?"|b?\\'([^'\\\n]{1,500})\\?')"""
_VALUE = re.compile(rf"{_QUOTED}|\{{(?=[^}}]{{0,200}}[;@#^&]|\w*\d\w*\}};)([^{{}}\n]{{1,200}})\}}|({_BARE})")
_JUDGED = 520  # characters of a value, or a line without spaces would be read again for each name in it
_ITEM = re.compile(rf"[\[(,]\s*{_QUOTED}")
# What a script computes: a fraction, and unless it is named as a password, a call, a tensor or token ids.
_FRACTION = re.compile(r"[-+]?\d*\.\d+(?:[eE][-+]?\d+)?%?(?:,[-+\d.eE]+)*")
_CALL = re.compile(r"[A-Za-z_][\w.]*[(\[]")
_TOKEN_IDS = re.compile(r"\d{1,7}(?:,\d{1,7})*|[\d.]{1,9}[mun]?s")  # or the time that one took


def without_secrets(text: str, before: str = "") -> str:
    """`before` is what stands before the text on its line."""
    text = redact_logins(text)
    return cut(text, [*named_spans(text), *random_spans(text, before)])


def redact_urls(text: str) -> str:
    """An option such as a requirement, without the logins and the tokens in its URLs."""
    return re.sub(r"[\w+]+://\S+", lambda url: without_secrets(url[0]), text)


def secrets_in(text: str, before: str = "") -> list[str]:
    """What `without_secrets` removes, except for the user names in URLs."""
    rest = redact_logins(text)
    return [*named_secrets_in(text), *(rest[start:end] for start, end in random_spans(rest, before))]


def named_secrets_in(text: str) -> list[str]:
    """Without the values that only look random."""
    rest = redact_logins(text)
    return [*url_passwords(text), *url_tokens(text), *(rest[start:end] for start, end in named_spans(rest))]


@functools.lru_cache(maxsize=64)
def redact_arguments(arguments: tuple[str, ...]) -> tuple[str, ...]:
    """A command line or NAME=VALUE pairs, with everything kept but the secrets themselves."""
    public = []
    for argument, (name, value), before in zip(arguments, _named(arguments), _leads(arguments), strict=True):
        public.append(argument.removesuffix(value) + REDACTED if name else without_secrets(argument, before))
    return tuple(public)


def argument_secrets(arguments: Sequence[str]) -> Iterator[str]:
    for (name, value), before in zip(_named(arguments), _leads(arguments), strict=True):
        yield from [value] if name else secrets_in(value, before)


def argument_fingerprints(arguments: tuple[str, ...]) -> dict[int, str]:
    """The position of each argument that holds a secret, with its fingerprint if it gets one."""
    rows = zip(arguments, redact_arguments(arguments), _named(arguments), strict=True)
    return {
        position: fingerprint(name, value) if name else ""
        for position, (argument, public, (name, value)) in enumerate(rows)
        if public != argument
    }


def is_withheld(name: str, value: str) -> bool:
    """Whether a variable is kept out of records. The login in a URL can be left out by itself."""
    if secrecy(name.upper(), value) is not Secrecy.NONE:
        return True
    return without_secrets(value, f"{name}=") != redact_logins(value)


def redact(variables: Mapping[str, str]) -> dict[str, str]:
    return {n: REDACTED if is_withheld(n, value) else redact_logins(value) for n, value in variables.items()}


def secret_values(variables: Mapping[str, str]) -> set[str]:
    """What `redact` withholds, as far as it can be told from ordinary words in a log."""
    found: set[str] = set()
    for name, value in variables.items():
        found.update([*url_passwords(value), *url_tokens(value)])
        found.update(filter(looks_made_up, secrets_in(value, f"{name}=")))
        kind = secrecy(name.upper(), value)
        # AUTH_MODE=default and SSH_AUTH_SOCK are withheld from a record, but are no secrets.
        if kind is not Secrecy.NONE and not (os.path.isabs(value) and os.path.exists(value)):
            found.update(filter(looks_drawn, [value, *value.splitlines()]))
            found.update([] if kind is Secrecy.POSSIBLE else [value.strip()])
    return {value for value in with_quoted(found) if len(value) >= SHORTEST}


def with_quoted(values: Iterable[str]) -> set[str]:
    """Each value, and each as an exception may quote it."""
    return {spelling for value in values for spelling in (value, repr(value)[1:-1])}


def _leads(arguments: Sequence[str]) -> list[str]:
    """What stands before each argument."""
    return [f"{previous} " for previous in ("", *arguments)][: len(arguments)]


def _named(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    """For each argument, the name that makes it a secret and that secret, or else no name and all of it."""
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        name, _, value = argument.partition("=")
        if re.fullmatch(r"-[\w.-]+", previous) and not _is_option(argument) and is_secret(previous, argument):
            yield previous, argument
        elif re.fullmatch(r"[\w.+ -]+", name) and is_secret(name, value):
            yield name, value
        else:
            yield "", argument


def _is_option(argument: str) -> bool:
    return bool(re.fullmatch(r"--.*|-[A-Za-z][a-z_-]*(=.*)?", argument))


def named_spans(text: str) -> Iterator[Span]:
    """Where the text has a secret that its name or its shape gives away."""
    for pattern in _SHAPES:
        yield from (found.span() for found in pattern.finditer(text))
    small = text.replace("İ", "I").lower()  # the one letter whose small form is longer
    for pattern in _LOGINS:
        yield from (found.span("secret") for found in pattern.finditer(small))
    if "</" in text or "/>" in text:
        yield from _xml_spans(text, small)
    done = 0
    for found in _NAMED.finditer(small):
        for span in _values_after(text, found) if found.start() >= done else ():
            done = span[1]
            yield span


def _xml_spans(text: str, small: str) -> Iterator[Span]:
    for pattern in _XML:
        for found in pattern.finditer(small):
            name, value = text[slice(*found.span("name"))], text[slice(*found.span("value"))]
            if is_secret(name, value) and value != "&lt;redacted&gt;":
                yield found.span("value")


def _values_after(text: str, found: re.Match[str]) -> Iterator[Span]:
    lead = text[max(0, found.start() - 60) : found.start()]
    if not (found["assigned"] or "--" in lead):  # spares the rest for most of a log's words
        return
    begun = _NAME_START.search(lead)
    assert begun  # it may be empty
    name, mark = begun[0] + text[slice(*found.span("name"))], lead[: begun.start()][-1:]
    if not (found["assigned"] or name.startswith("--")):  # prose, or a list
        return
    if mark in ("?", "&") and re.fullmatch(r"(?i)key|sig|(.*-)?signature", name):  # in a URL's query
        name = "token"
    values: list[re.Match[str]] = []
    while item := _ITEM.match(text, values[-1].end() if values else found.end()):
        values.append(item)
    values = values or list(filter(None, [_VALUE.match(text, found.end(), found.end() + _JUDGED)]))
    if len(values) == 2 and is_login(name):
        name, values = "password", values[1:]
    for value in values:
        group = value.lastindex or 0
        if is_secret(name, value[group]) and not (_is_computed(name, value[0]) or is_alias(value[0], text)):
            yield (value.re.match(text, value.start()) or value).span(group)


def is_alias(value: str, text: str) -> bool:
    """Whether it is YAML's way to repeat a value from elsewhere in the text."""
    return value.startswith("*") and f"&{value[1:]}" in text


def _is_computed(name: str, value: str) -> bool:
    """Results are compared by what was printed, so they must stay."""
    if _FRACTION.fullmatch(value):
        return True
    if secrecy(name, value) is Secrecy.PASSWORD:
        return False
    return bool(_CALL.match(value) or (name.lower().endswith("token") and _TOKEN_IDS.fullmatch(value)))


def is_login(name: str) -> bool:
    """Whether a pair of this name is a user and a password."""
    return bool(re.search(r"(?i)(?<![a-z])(auth|login|cred(ential)?s?)$", name))


def cut(text: str, spans: Iterable[Span], stand_in: Callable[[str], str] = lambda _: REDACTED) -> str:
    """Put a stand-in in the place of each span. Spans that overlap are one."""
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    parts, done = [], 0
    for start, end in merged:
        parts += [text[done:start], stand_in(text[start:end])]
        done = end
    return "".join([*parts, text[done:]])
