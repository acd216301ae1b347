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
from pathlib import Path
from typing import TypeVar

from tfrepro.catalog.imports import parse
from tfrepro.model.redaction import secret_values
from tfrepro.model.secrets import REDACTED, map_strings
from tfrepro.scrubbing.scrubber import COLOUR, MARKED, SecretScrubber

T = TypeVar("T")
USER, HOST, GPU = "anonuser", "anonhost", "GPU-UUID"  # the first two are valid inside an identifier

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
_BETWEEN = r"""["']?\]?\s?[=:]\s?["']?"""
_USER_BEFORE = (
    rf"(?:(?:user(?:_?name)?|logname|login|owner){_BETWEEN}|--user(?:name)? |~|-of-"
    r"|(?:running|logged in) as |uid=\d+\("
    r"|(?<![\w.])/(?:scratch|work|data|tmp|mnt|media|lustre|gpfs|nfs|u|users?)/)"
)
_HOST_BEFORE = (
    rf"(?:(?:host|node|machine)(?:_?name)?{_BETWEEN}|--host(?:name)? |\w@|://|tfevents\.\d+\.|on host )"
)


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
        hosts = [
            socket.gethostname(),
            *(os.environ.get(name, "") for name in ("HOSTNAME", "SLURMD_NODENAME")),
        ]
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
        """`values` are secrets; `words` belong to libraries, whatever the user is called."""
        self._users.update(filter(None, users))
        self._hosts.update(name for host in hosts for name in (host, host.partition(".")[0]) if name)
        self._hosts -= {"localhost", "localhost.localdomain"}
        self._homes.update(home.rstrip("/") for home in homes if home.startswith("/"))
        self._homes -= {"", "/tmp"}
        self.learn_secrets(values)
        self._words.update(word.lower() for word in words)
        self._rules = None

    def learn_from(self, text: str, *, users: bool = True) -> None:
        """A run can come from another account or machine, which its paths and logs then give away."""
        self.learn(users=_ANY_HOME.findall(text) if users else (), hosts=_LOGGED_HOST.findall(text))

    def learn_from_source(self, source: str) -> None:
        super().learn_from_source(source)
        tree = parse(source)
        attributes = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute)] if tree else []
        own = {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
        self.learn(words={node.attr for node in attributes} - own)

    def value(self, value: T) -> T:
        """Always without colours, so that a failure reads the same with its secret and without it."""
        return map_strings(lambda text: self.text(COLOUR.sub("", text)), value)

    def _stand_in(self, secret: str) -> str:
        return REDACTED

    def _replaced(self, text: str, *, unnamed: bool) -> str:
        text = _GPU_UUID.sub(GPU, MARKED.sub(REDACTED, super()._replaced(text, unnamed=unnamed)))
        for pattern, replacement in self._compiled():
            text = pattern.sub(replacement, text)
        return text

    def _identifier(self, name: str) -> str:
        for pattern, replacement in self._compiled():
            if replacement in (USER, HOST):
                name = pattern.sub(replacement, name)
        return name

    def _compiled(self) -> list[tuple[re.Pattern[str], str]]:
        if self._rules is None:
            rules = [
                (_PATH_START + re.escape(home) + _PATH_END, "~")
                for home in _longest_first(self._homes | {"/root"})
            ]
            rules += [(_ANY_HOME.pattern, "~"), (_ENCODED_HOME, rf"\g<1>{USER}")]
            # Hosts first, since one is often named after its user.
            rules += [r for name in _longest_first(self._hosts) for r in self._name_rules(name, HOST)]
            rules += [r for name in _longest_first(self._users) for r in self._name_rules(name, USER)]
            self._rules = [(re.compile(pattern), replacement) for pattern, replacement in rules]
        return self._rules

    def _name_rules(self, name: str, stand_in: str) -> list[tuple[str, str]]:
        word = re.escape(name)
        if len(name) > 3 and name.lower() not in self._words and not name.isdigit():
            return [(rf"(?i)(?:(?<![a-z])|(?<=%[0-9a-f]{{2}})){word}(?![a-z])", stand_in)]
        before = _USER_BEFORE if stand_in == USER else _HOST_BEFORE
        # As in root@box, and in NCCL's box:1234:1250.
        after = r"@[A-Za-z]" if stand_in == USER else r":\d+:\d+ \["
        return [
            (rf"((?i:{before})){word}(?![\w-]|\.[A-Za-z])", rf"\g<1>{stand_in}"),
            (rf"(?<![\w./:-]){word}({after})", rf"{stand_in}\g<1>"),
        ]


def _longest_first(names: set[str]) -> list[str]:
    return sorted(names, key=lambda name: (-len(name), name))
