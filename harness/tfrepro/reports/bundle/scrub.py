"""Remove who and where, as well as secrets, from text, source code and records."""

import ast
import builtins
import contextlib
import getpass
import keyword
import os
import re
import socket
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from tfrepro.catalog.imports import parse
from tfrepro.model import Record
from tfrepro.model.redaction import secret_values
from tfrepro.model.secrets import REDACTED, map_strings
from tfrepro.scrubbing.scrubber import COLOUR, MARKED, SecretScrubber

T = TypeVar("T")
R = TypeVar("R", bound=Record)
# The stand-ins. The first two are valid inside an identifier.
USER = "anonuser"
HOST = "anonhost"
GPU = "GPU-UUID"

# Names of accounts and machines that are also words of code and logs. These, and any name of up to three
# letters, are removed only where they stand for the user or the host.
_WORDS = """
    adam admin agent amax anaconda array backend batch build cache client cloud cluster colab compute conda
    config container core cuda data debian default dense desktop device docker error fedora graph guest
    home host image intel jupyter keras layer linux local localhost login loss main mark master memory model
    nadam node notebook numpy nvidia python python3 repro rocm root runner script server service shape step
    system tensor tensorflow tesla test titan torch train trainer ubuntu user users work worker
"""
_ORDINARY = {*_WORDS.split(), *keyword.kwlist, *dir(builtins), *sys.stdlib_module_names}

_PATH_START = r"(?:(?<![\w/.~-])|(?<=file://)|(?<=-[IL]))"
_PATH_END = r"(?![\w-]|\.\w)"
_ANY_HOME = re.compile(rf"{_PATH_START}(?:/[\w.-]+){{0,6}}?/(?:home|Users)/(\w+(?:[.@-]\w+)*)")
_ENCODED_HOME = r"(?i)(%2F(?:home|Users)%2F)(?:[\w.-]|%40)+"
_GPU_UUID = re.compile(r"\b(?:GPU|MIG)-(?:GPU-)?[0-9a-f]{8}(?:(?:-?[0-9a-f]{4}){2,6})", re.IGNORECASE)
# How TensorFlow's CUDA diagnostics name the machine.
_LOGGED_HOST = re.compile(r"(?:\] hostname: |information for host: |running on this host \()([\w.-]+)")
# What stands before a name where it means the user or the host, as in `user="root"` and `http://box`.
_BETWEEN = r"""["']?\]?\s?[=:]\s?["']?"""
_USER_BEFORE = (
    rf"(?:(?:user(?:_?name)?|logname|login|owner){_BETWEEN}|--user(?:name)? |~|-of-"
    r"|(?:running|logged in) as |uid=\d+\("
    r"|(?<![\w.])/(?:scratch|work|data|tmp|mnt|media|lustre|gpfs|nfs|u|users?)/)"
)
_HOST_BEFORE = (
    rf"(?:(?:host|node|machine)(?:_?name)?{_BETWEEN}|--host(?:name)? |\w@|://|tfevents\.\d+\.|on host )"
)
_USER_AFTER = r"@[A-Za-z]"  # as in root@box
_HOST_AFTER = r":\d+:\d+ \["  # as in NCCL's box:1234:1250


class Scrubber(SecretScrubber):
    """Tell it what is private, then pass everything through it."""

    def __init__(self) -> None:
        super().__init__()
        self._users: set[str] = set()
        self._hosts: set[str] = set()
        self._homes: set[str] = set()
        self._words = set(_ORDINARY)
        self._rules: list[tuple[re.Pattern[str], str]] | None = None

    @classmethod
    def of_this_machine(cls) -> "Scrubber":
        scrubber = cls()
        users = [os.environ.get(name, "") for name in ("USER", "LOGNAME", "SUDO_USER")]
        with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
            users.append(getpass.getuser())
        hosts = [os.environ.get(name, "") for name in ("HOSTNAME", "SLURMD_NODENAME")]
        hosts.append(socket.gethostname())
        home = os.path.expanduser("~")
        scrubber.learn(
            users=users,
            hosts=hosts,
            homes=[home, str(Path(home).resolve())],
            values=secret_values(os.environ),
        )
        return scrubber

    def learn(
        self,
        *,
        users: Iterable[str] = (),
        hosts: Iterable[str] = (),
        homes: Iterable[str] = (),
        values: Iterable[str] = (),
        words: Iterable[str] = (),
    ) -> None:
        """Add to what is private. `values` are secrets; `words` belong to libraries, and are no names."""
        self._users.update(users)
        self._users.discard("")
        for host in hosts:
            self._hosts.add(host)
            self._hosts.add(host.partition(".")[0])
        self._hosts -= {"", "localhost", "localhost.localdomain"}
        self._homes.update(home.rstrip("/") for home in homes if home.startswith("/"))
        self._homes -= {"", "/tmp"}
        self.learn_secrets(values)
        self._words.update(word.lower() for word in words)
        self._rules = None

    def learn_from(self, text: str, *, users: bool = True) -> None:
        """Learn the hosts and users that a path or a log gives away. A run can come from elsewhere."""
        self.learn(hosts=_LOGGED_HOST.findall(text))
        if users:
            self.learn(users=_ANY_HOME.findall(text))

    def learn_from_source(self, source: str) -> None:
        """Learn a source's secrets, and take the attributes that it never sets for words of libraries."""
        super().learn_from_source(source)
        tree = parse(source)
        if tree is None:
            return
        attributes = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
        own = {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
        self.learn(words={node.attr for node in attributes} - own)

    def value(self, value: T) -> T:
        """Scrub every string in a value.

        Colours always go, so that a failure reads the same with its secret and without it.
        """
        return map_strings(lambda text: self.text(COLOUR.sub("", text)), value)

    def record(self, record: R) -> R:
        """Scrub a record, and drop what is private without being text."""
        # A fingerprint would let a reader test guesses at a secret.
        workload = replace(record.case.workload, withheld={}, withheld_args={}, secret_spans=())
        record = replace(record, case=replace(record.case, workload=workload))
        if record.evidence:  # a model's outputs are data
            record = replace(record, evidence=replace(record.evidence, outputs=None))
        return self.value(record)

    def _stand_in(self, secret: str) -> str:
        return REDACTED

    def _replaced(self, text: str, *, unnamed: bool) -> str:
        text = super()._replaced(text, unnamed=unnamed)
        text = MARKED.sub(REDACTED, text)
        text = _GPU_UUID.sub(GPU, text)
        for pattern, replacement in self._compiled():
            text = pattern.sub(replacement, text)
        return text

    def _identifier(self, name: str) -> str:
        for pattern, replacement in self._compiled():
            if replacement in (USER, HOST):
                name = pattern.sub(replacement, name)
        return name

    def _compiled(self) -> list[tuple[re.Pattern[str], str]]:
        """Return each pattern with its replacement, in the order in which they apply."""
        if self._rules is None:
            rules = []
            for home in _longest_first(self._homes | {"/root"}):
                rules.append((_PATH_START + re.escape(home) + _PATH_END, "~"))
            rules.append((_ANY_HOME.pattern, "~"))
            rules.append((_ENCODED_HOME, rf"\g<1>{USER}"))
            # Hosts first, since one is often named after its user.
            for host in _longest_first(self._hosts):
                rules += self._name_rules(host, HOST, _HOST_BEFORE, _HOST_AFTER)
            for user in _longest_first(self._users):
                rules += self._name_rules(user, USER, _USER_BEFORE, _USER_AFTER)
            self._rules = [(re.compile(pattern), replacement) for pattern, replacement in rules]
        return self._rules

    def _name_rules(self, name: str, stand_in: str, before: str, after: str) -> list[tuple[str, str]]:
        """Return rules that remove a distinctive name anywhere, and an ordinary one only in context."""
        word = re.escape(name)
        is_distinctive = len(name) > 3 and name.lower() not in self._words and not name.isdigit()
        if is_distinctive:
            return [(rf"(?i)(?:(?<![a-z])|(?<=%[0-9a-f]{{2}})){word}(?![a-z])", stand_in)]
        return [
            (rf"((?i:{before})){word}(?![\w-]|\.[A-Za-z])", rf"\g<1>{stand_in}"),
            (rf"(?<![\w./:-]){word}({after})", rf"{stand_in}\g<1>"),
        ]


def _longest_first(names: set[str]) -> list[str]:
    return sorted(names, key=lambda name: (-len(name), name))
