"""Tell which named values are secrets. Variables, arguments, source and logs are all judged here."""

import dataclasses
import enum
import functools
import hashlib
import os
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")
REDACTED = "<redacted>"
SHORTEST = 6  # replacing a shorter value everywhere would garble innocent text

# A name is read as words. One of these nouns makes it a secret's, unless the words around it say otherwise.
_PASSWORDS = ("password", "passwd", "passphrase", "passcode")
_ABBREVIATIONS = ("pass", "pwd", "pw", "pat", "auth", "cred")  # also the ends of other words, as in bypass
NOUNS = "|".join([*_PASSWORDS, "secret", "credential", "cookie", "token", "key", *_ABBREVIATIONS])
_NOUN = re.compile(rf"({NOUNS})(s?)(?![a-z])")


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Before the noun: who gives out keys and tokens, and what has an account.
_ISSUERS = _words("""
    access account anthropic api app auth aws azure bearer bot comet consumer decryption deploy discord
    encryption fernet gcp gemini gh github gitlab google hf hmac hub huggingface jwt kaggle license master
    neptune oauth openai private refresh secret service signing slack ssh stripe subscription telegram wandb
""")
_ACCOUNTS = _ISSUERS | _words("""
    admin database db email ftp login mail mongo mysql pg postgres proxy redis root sftp smtp sql user
""")
# Before the noun: a count, a switch, a tokenizer's token, a table's key, or a pass over something.
_SWITCHES = _words("ask disable enable has is max min n no num per prompt require skip use with")
_SPECIAL = ("pad", "bos", "eos", "unk", "cls", "sep", "oov", "mask", "start", "end")
_ORDINARY = _words("""
    back backward band blank cache class column compiler conv cur current decoder dict encoder eval feature
    final first foreign forward fusion grappler graph group high hlo image index input label last layer
    lookup low metric mlir multi next one opt optimization optimizer output padding partition pred predicted
    prev primary rewrite row second separator single sort sos special stop target text train training two
    unknown warmup word xla
""").union(_SPECIAL)
# After the noun: which of several secrets it is, or else that the name is only about one.
_WHICH = _words("""
    admin alt b backup base bytes default dev development fallback hex list live local main new old plain
    primary prod production qa raw sandbox secondary stage staging str string test v val value
""")
_ABOUT = _words("""
    algorithm arn backend col column count dim dir domain enabled endpoint env error expiry field file
    filename folder format header host id ids index label len length limit location message method mode name
    names param path pattern policy port prefix prompt provider rate re regex region required scheme scope
    size source suffix timeout ttl type uri url user username var variable version
""")
_SETTINGS = _words("""
    auto backward basic bearer default digest disabled enabled forward kerberos oauth oauth2 optional required
""")
_NUMBER = r"[-+]?\d+([.,]\d+)*(e[-+]?\d+)?"
_PLACEHOLDER = re.compile(
    r"(?i:true|false|none|null)|\**|\|[-+]?|[{<\[].*|%[sdr(].*|%\w+%|\$([{(].*|[A-Z_][A-Z\d_]*|[a-z_]+)",
    re.DOTALL,
)
_TOKEN = "".join(f"(?<!(?<![a-z]){word}[_-])" for word in _SPECIAL) + "token"
# A name that has these anywhere may hold a secret. With the second kind, a count or a flag does not.
_SUSPECT = re.compile(r"passw|passphrase|secret|credential|apikey|(^|_)(pass|pwd)($|_)", re.IGNORECASE)
_VAGUE = {
    rf"(?i){_TOKEN}(?![si])": r"(?i)[-+]?\d{1,9}(\.\d{1,9})?|true|false|none|",
    r"(?i)cookie|(^|_)(key|pat|auth|dsn)($|_)": r"(?i)\d{0,3}|true|false|none",
}
_RANDOM = r"(?=(.*?\d){2})[A-Za-z0-9+/=]{20,}"
_FAIRLY_RANDOM = rf"{_RANDOM}|(?=(.*?\d){{4}})(?=.*[A-Za-z])[A-Za-z0-9]{{12,}}"
# A password may hold a slash, but a port and a path are no password.
_URL_CREDENTIALS = re.compile(
    r"""(?<=://)(?:[^/\s]{1,500}|[^/\s:@\[]{0,200}:(?!\d{1,5}/)[^\s@"']{1,300}(?:@[^/\s"']{1,200})?)(?=@)"""
)


class Secrecy(enum.IntEnum):
    NONE = enum.auto()
    POSSIBLE = enum.auto()  # withheld from a record, though it may be an ordinary word
    CERTAIN = enum.auto()  # removed wherever it appears
    PASSWORD = enum.auto()  # likewise, however short it is


@functools.lru_cache(maxsize=4096)  # a log repeats itself
def secrecy(name: str, value: str) -> Secrecy:
    """Classify the value of a variable, an option or a name in source code."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|[^A-Za-z]+", " ", name).lower()
    # PASSWORD_KEY = "password" names an entry of a table.
    echo = spaced.endswith(" key") and set(value.lower().split("_")) <= set(spaced.split())
    kinds = [] if echo else [_by_noun(name, noun, value) for noun in _NOUN.finditer(spaced)]
    vague = (re.search(word, name) and not re.fullmatch(setting, value) for word, setting in _VAGUE.items())
    return max([*kinds, Secrecy.POSSIBLE if _SUSPECT.search(name) or any(vague) else Secrecy.NONE])


def is_secret(name: str, value: str) -> bool:
    """Whether this is a secret written out, rather than a placeholder, a flag or a phrase."""
    if _PLACEHOLDER.fullmatch(value):
        return False
    kind = secrecy(name, value)
    return kind is Secrecy.PASSWORD or (kind is Secrecy.CERTAIN and " " not in value)


def looks_made_up(value: str) -> bool:
    """Whether it mixes letters and digits, other than as `conv_1` or `data/v2.csv` do."""
    mixed = len(value) >= SHORTEST and re.search(r"\d", value) and re.search("[A-Za-z]", value)
    return bool(mixed) and not re.fullmatch(rf"[a-z\d]*([_./:-][a-z\d]+)+|{_NUMBER}|.*\s.*", value)


def looks_drawn(value: str) -> bool:
    return len(value) >= 2 * SHORTEST and (not value.isalpha() or len(value) >= 4 * SHORTEST)


def _by_noun(name: str, found: re.Match[str], value: str) -> Secrecy:
    noun, plural, lead = found[1], bool(found[2]), found.string[: found.start()]
    before, after = "".join(lead.split()[-1:]), set(found.string[found.end() :].split()) - _WHICH
    if after & _ABOUT or (noun in _ABBREVIATIONS and lead[-1:].isalpha() and before not in _ACCOUNTS):
        return Secrecy.NONE
    if noun in _PASSWORDS:
        sure = before not in _SWITCHES or looks_made_up(value)
    elif before in _SWITCHES or before in _ORDINARY:
        sure = noun in ("key", "token") and not (after or plural) and bool(re.fullmatch(_RANDOM, value))
    elif noun in ("pass", "pwd", "pw"):
        sure = _is_password(name, noun, before, bool(after or plural), value)
    else:
        sure = _is_credential(noun, plural, before, after, value)
    if not sure:
        return Secrecy.NONE
    if not after and (noun in (*_PASSWORDS, "pwd") or (noun in ("pass", "pw") and before in _ACCOUNTS)):
        return Secrecy.PASSWORD
    return Secrecy.CERTAIN if len(value) >= SHORTEST and value.lower() not in _SETTINGS else Secrecy.POSSIBLE


def _is_password(name: str, noun: str, before: str, remote: bool, value: str) -> bool:
    """`pwd` is also a working folder, `pw` a width, and `pass` a compiler's."""
    if before in _ACCOUNTS:
        return True
    if re.match(r"[/~.]|[A-Za-z]:[\\/]", value):
        return False
    if remote:
        return bool(re.fullmatch(_FAIRLY_RANDOM, value))
    named = bool(before) or name.startswith("--") or name.isupper()
    made_up = looks_made_up(value) and not value.endswith("Pass")  # as in AccumulateNV2RemovePass
    return noun == "pwd" or made_up or (named and not re.fullmatch(_NUMBER, value))


def _is_credential(noun: str, plural: bool, before: str, after: set[str], value: str) -> bool:
    """A key is mostly a dictionary's and tokens a text's, so those need an issuer or a random value."""
    if noun in ("key", "pat") or (noun == "token" and (plural or after)):
        issued = before in _ISSUERS or (bool(after) and after <= _ISSUERS and looks_made_up(value))
        counted = (plural or bool(after)) and re.fullmatch(_NUMBER, value)
        return not counted and (issued or bool(re.fullmatch(_FAIRLY_RANDOM, value)))
    return not after or looks_made_up(value)


@functools.cache
def fingerprint(name: str, value: str) -> str:
    """What tells one withheld value from another, in case it is a setting. It is slow to guess from.

    It is empty for a password or a random token: a new one of those does not make a new workload.
    """
    if re.search(r"(?i)pass|pwd|(^|[_-])(pin|pw)($|[_-])", name) or looks_drawn(value):
        return ""
    return hashlib.scrypt(os.fsencode(value), salt=os.fsencode(name), n=2**14, r=8, p=1, dklen=4).hex()


def redact_logins(text: str) -> str:
    return _URL_CREDENTIALS.sub(REDACTED, text) if "://" in text and "@" in text else text


def url_passwords(text: str) -> Iterator[str]:
    passwords = (found.partition(":")[2] for found in _URL_CREDENTIALS.findall(text))
    return (password for password in passwords if password and "{" not in password)


def url_tokens(text: str) -> Iterator[str]:
    return filter(looks_drawn, _URL_CREDENTIALS.findall(text))


def map_strings(change: Callable[[str], str], value: T) -> T:
    """Every string inside a record. Field names and enums stay, so it can still be read back."""
    result: Any = value
    if isinstance(value, str) and not isinstance(value, enum.Enum):
        result = change(value)
    elif isinstance(value, tuple | list):
        result = type(value)(map_strings(change, item) for item in value)
    elif isinstance(value, dict):
        result = {map_strings(change, key): map_strings(change, item) for key, item in value.items()}
    elif isinstance(value, msgspec.Struct):
        result = type(value)(*map_strings(change, msgspec.structs.astuple(value)))
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {name: map_strings(change, item) for name, item in vars(value).items()}
        result = dataclasses.replace(value, **fields)
    return result  # type: ignore[no-any-return]
