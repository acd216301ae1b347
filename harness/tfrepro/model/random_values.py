"""Find the secrets that have no name beside them: values that look random, and are no checksum or path."""

import functools
import re
from collections import Counter
from collections.abc import Iterator

SHORTEST_RANDOM = 20
SHORTEST_OF_ONE_CASE = 25  # shorter ones are often sizes, as in oneDNN's ih224oh112kh7sh2dh0ph3
SHORTEST_PART = 11  # a name with only shorter parts between its separators is no token
LONGEST_RANDOM = 400  # a longer value is data, such as an image in base64
ENOUGH_DISORDER = 4.0
ENOUGH_WHERE_EXPECTED = 2.0  # in a URL, or after a word such as "login", or after an issuer's mark
CONTEXT = 300  # characters before a value that are read
NEAR_WORDS = 4

# The letter of an escape such as \n is no part of the value after it.
_CANDIDATE = re.compile(rf"[A-Za-z0-9_+/-](?<!\\[nrt])[A-Za-z0-9_+/-]{{{SHORTEST_RANDOM - 1},}}={{0,2}}")
_WORD = re.compile(rf"[A-Za-z0-9_+-]{{{SHORTEST_RANDOM},}}=*")
_BASE64 = re.compile(r"(?![a-z]*/|.*/[a-z]{4,}\Z)[A-Za-z0-9+/]{32,}=*")  # with no word at either end
_WRAPPED_DATA = re.compile(r"""(?:[A-Za-z0-9+/]{60,80}(?:\\n)?["']?\r?\n\s*b?["']?){2}\Z""")
_NEXT_DATA_LINE = re.compile(r"""(?:\\n)?["']?\r?\n\s*b?["']?[A-Za-z0-9+/]{60,80}(?![A-Za-z0-9+/])""")
_HEX = re.compile(r"[0-9a-f]{32,}|[0-9A-F]{32,}|(?i:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})")
_MANGLED = re.compile(r"(?<![A-Za-z\d])(?:_Z[A-Z\d]|[PKZ]*NK?\d+[a-z]{2,}\d.*E)")  # a C++ symbol or type
_ISSUER_MARK = re.compile(r"[b-df-hj-np-tv-z]{2,3}[_-].{24}")  # as in hf_, ghp_ and sk-
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_READABLE = re.compile(r"(?=.{4})[A-Z]?(?:[^aeiouy]{0,3}+[aeiouy]{1,2}+)+[^aeiouy]{0,3}")
_BOUNDARY = r"""\s"'`<>(),;"""
_UNBROKEN_END = re.compile(rf"(?<![^{_BOUNDARY}])[^{_BOUNDARY}]*\Z")
_URL_START = r"""(?:git\+)?(?:http|ws)s?://|\b(?:ur[il]|get|post|put)["':= ]+/"""
_URL = re.compile(rf"(?i)(?:{_URL_START})[^{_BOUNDARY}]*\Z")
_FILE_NAME_END = re.compile(r"/|\.[A-Za-z]")

# The nearest of these words says what a value is.
_CHECKSUM_WORDS = re.compile(r"(check|hash)?sums?|hash|sha|md|(hex)?digest|etag|fingerprint|integrity")
_ID_WORDS = re.compile(
    r"commits?|rev(ision)?|version|git\w*|gist|tree|blob|raw|resolve|archive|packages|runs?|job|tmp|uuid"
)
_LOGIN_WORDS = re.compile(r"(re)?login|auth(enticate)?|bearer|(api)?key|token|secret|password|wandb")


def random_spans(text: str, before: str = "") -> Iterator[tuple[int, int]]:
    """Where the text has such a secret. `before` is what stands before the text on its line."""
    suspects = set(filter(_may_be_secret, set(_CANDIDATE.findall(text))))
    if not suspects:
        return
    for found in _CANDIDATE.finditer(text):
        if found[0] not in suspects or _is_data(found):
            continue
        for start, end in _values_in(found):
            lead = text[max(0, start - CONTEXT) : start]
            if start < CONTEXT:
                lead = before + lead
            if _is_secret(text[start:end], lead.rpartition("\n")[2], text[end : end + 2]):
                yield start, end


def looks_random(value: str) -> bool:
    """Whether nobody could guess it, whatever it is for."""
    if len(value) < SHORTEST_RANDOM:
        return False
    return bool(_HEX.search(value)) or _disorder(value) >= ENOUGH_DISORDER


def _may_be_secret(candidate: str) -> bool:
    """A quick test without the words around it, since a log has many long names and paths."""
    if len(candidate) > LONGEST_RANDOM:
        return False
    if _BASE64.fullmatch(candidate) and looks_random(candidate):
        return True
    for word in _WORD.findall(candidate):
        if _HEX.search(word) or _disorder(word) >= ENOUGH_WHERE_EXPECTED:
            return True
    return False


def _is_data(found: re.Match[str]) -> bool:
    """Whether it is a line of a block of base64."""
    text, start, end = found.string, found.start(), found.end()
    if 60 <= len(found[0]) <= 80 and _NEXT_DATA_LINE.match(text, end):
        return True
    return bool(_WRAPPED_DATA.search(text, max(0, start - CONTEXT), start))


def _values_in(found: re.Match[str]) -> list[tuple[int, int]]:
    """A slash is a digit of base64, or else it parts the values of a path."""
    text, start, end = found.string, found.start(), found.end()
    is_whole = text[start - 1 : start] not in (".", "@") and not _FILE_NAME_END.match(text, end)
    is_base64 = _BASE64.fullmatch(found[0]) and not _HEX.search(found[0])
    if is_whole and is_base64 and looks_random(found[0]):
        return [(start, end)]
    return [word.span() for word in _WORD.finditer(text, start, end)]


def _is_secret(value: str, lead: str, after: str) -> bool:
    url = _URL.search(lead)
    if value.isdecimal() or (not url and _is_part_of_a_name(lead, after)):
        return False
    digits = _HEX.search(value)
    prefix = value[: digits.start()] if digits else ""
    if digits and "-" in digits[0]:  # a UUID
        is_marked = False
    else:  # as its issuer's, which a checksum or an id never is
        is_marked = bool(_ISSUER_MARK.match(value)) or (len(prefix) > 1 and prefix.isalpha())
    words = _words(url[0]) if url else _words(lead)[-NEAR_WORDS:]
    if digits and is_marked:
        words = []
    is_expected = is_marked or bool(url)
    for word in reversed(words + _words(prefix)):
        if _CHECKSUM_WORDS.fullmatch(word) or (digits and _ID_WORDS.fullmatch(word)):
            return False
        if _LOGIN_WORDS.fullmatch(word):
            is_expected = True
            break
    if digits:  # by themselves, hex digits are a checksum or an id
        return is_expected
    return _disorder(value) >= (ENOUGH_WHERE_EXPECTED if is_expected else ENOUGH_DISORDER)


def _is_part_of_a_name(lead: str, after: str) -> bool:
    """That of a file, a folder or a C++ symbol."""
    unbroken = _UNBROKEN_END.search(lead)
    assert unbroken  # it may be empty
    return bool(re.search(r"/[^=]*\Z|\\\Z|\b_Z[A-Z\d]", unbroken[0]) or _FILE_NAME_END.match(after))


def _words(text: str) -> list[str]:
    return [piece.lower() for piece in _PIECE.findall(_HEX.sub(" ", text)) if piece.isalpha()]


@functools.lru_cache(maxsize=4096)
def _disorder(value: str) -> float:
    """How unlike a name it is. Names stay near or below 0, and 32 random letters and digits come to 17.

    A token may have words at its front, so each long part between separators is also judged alone.
    """
    parts = re.split(r"[_-]", value)
    longest = max(parts, key=len)
    if len(longest) < SHORTEST_PART or _MANGLED.search(value):
        return 0
    if _has_both_cases(longest):
        alone = _score([longest]) if len(longest) >= SHORTEST_RANDOM else 0
        return max(alone, _score(parts))
    return _score([longest]) if len(longest) >= SHORTEST_OF_ONE_CASE else 0


def _has_both_cases(text: str) -> bool:
    capitals, small = sum(map(str.isupper, text)), sum(map(str.islower, text))
    return min(capitals, small) >= 0.15 * (capitals + small) > 0


def _score(parts: list[str]) -> float:
    """Each change between capitals, small letters and digits adds 1. Words and separators take some off."""
    whole = "".join(parts)
    commonest = Counter(whole.lower()).most_common(1)[0][1]
    if commonest > 0.4 * len(whole):  # a formula or a pattern, such as the molecule CC1CCC2C3CCC4CC
        return 0
    score = -0.5 * (len(parts) - 1)
    for part in filter(None, parts):
        pieces = _PIECE.findall(part)
        score += len(pieces) - 1
        for piece in pieces:
            if _READABLE.fullmatch(piece):
                score -= 0.3 * len(piece)
    return score
