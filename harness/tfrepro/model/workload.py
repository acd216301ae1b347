"""What is run: a script, its declared variants, and one resolved workload."""

import datetime
import hashlib
import json
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Self

from tfrepro.model.redaction import argument_fingerprints, is_withheld, redact_arguments, without_secrets
from tfrepro.model.secrets import REDACTED, fingerprint, redact_logins
from tfrepro.model.switch import Switch
from tfrepro.model.words import Backend, Kind, Outcome, Phase, Size, SourceKind

Value = bool | int | float | str


@dataclass(frozen=True)
class Symptom:
    """The evidence that counts as reproducing a report. An empty field allows anything."""

    summary: str
    outcomes: tuple[Outcome, ...] = (Outcome.OK,)
    phases: tuple[Phase, ...] = ()
    findings: tuple[Kind, ...] = ()  # any one of them
    match: str = ""  # a regular expression for that finding's line, or else for the outcome's summary
    backends: tuple[Backend, ...] = ()
    systems: tuple[str, ...] = ()  # as platform.system() spells them

    @property
    def needs(self) -> str:
        """The platform, in words."""
        names = {Backend.CPU: "a CPU", Backend.CUDA: "CUDA", Backend.ROCM: "ROCm"}
        parts = []
        if self.backends:
            parts.append(" or ".join(names[backend] for backend in self.backends))
        if self.systems:
            parts.append(" or ".join(self.systems))
        return " on ".join(parts) if parts else "any device"


@dataclass(frozen=True)
class Reported:
    """The reporter's own set-up."""

    platform: str
    python: str
    requirements: tuple[str, ...]
    date: datetime.date  # resolving as of this day gives the companions that the reporter had


@dataclass(frozen=True)
class Variant:
    name: str
    symptom: Symptom
    about: str = ""
    control: bool = False
    against: str | None = None  # the control that its speed is held against
    params: dict[str, Value] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    devices: tuple[Backend, ...] = ()  # where it makes sense to run; empty for anywhere


@dataclass(frozen=True)
class Fit:
    """A size as it is, or a smaller form of it, with the GPU memory that this needs."""

    memory_bytes: int
    params: dict[str, Value] = field(default_factory=dict)


@dataclass(frozen=True)
class DeclaredChange:
    """What the repro of a known change says of it, beside its title and source."""

    remedy: str = ""
    deliberate: bool = False


@dataclass(frozen=True)
class Report:
    """The `[tool.tfrepro]` table of a repro, with the defaults of its `run` function."""

    title: str
    source: str
    reported: Reported | None
    defaults: dict[str, Value]
    sizes: dict[Size, dict[str, Value]]
    memory: dict[Size, int]
    variants: tuple[Variant, ...]
    shrink: dict[str, int] | None = None  # what may shrink, and how far; None is every whole number, to 1
    workarounds: tuple[Switch, ...] = ()
    needs: dict[Size, tuple[Fit, ...]] = field(default_factory=dict)  # the largest first
    change: DeclaredChange | None = None


@dataclass(frozen=True)
class Script:
    """What a command names. It is a repro if it has a report, and a user's own work otherwise."""

    name: str
    path: Path
    sha256: str
    dependencies: tuple[str, ...] = ()
    requires_python: str | None = None
    report: Report | None = None
    kind: SourceKind = SourceKind.SCRIPT
    target: str = ""


@dataclass(frozen=True)
class WorkloadSource:
    """The code that a workload runs, with digests that tell one version of it from another."""

    name: str
    path: str
    sha256: str
    dependencies: tuple[str, ...] = ()
    _: KW_ONLY
    kind: SourceKind = SourceKind.SCRIPT  # a repro's too
    target: str = ""  # the module, the command, or the test's name within its file
    root: str = ""  # the folder of its project
    modules: str = ""  # a digest of the modules that it imports from its own folder, if any
    module_paths: tuple[str, ...] = ()  # relative to that folder
    code: str = ""  # a digest of the project's packages; a script has `modules` instead
    data: str = ""  # a digest of a saved model and its inputs
    # A reduced script and its modules, by their paths from the root. They lie in no folder of the user's.
    texts: dict[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True, kw_only=True)
class WorkloadSettings:
    """What the code is given when it runs."""

    variant: str | None = None
    size: Size | None = None
    params: dict[str, Value] = field(default_factory=dict)
    args: tuple[str, ...] = ()
    variables: dict[str, str] = field(default_factory=dict)
    setup: tuple[str, ...] = ()  # statements that run, with `tf` bound, as soon as TensorFlow is imported
    switches: tuple[str, ...] = ()  # the names of those that the settings above come from, for labels only
    tf_keras: bool = False  # its own imports of `keras` give `tf_keras`
    memory_bytes: int | None = None  # the cap
    needs_bytes: int | None = None  # of a GPU's memory, as its header declares
    reduced: dict[str, Value] = field(default_factory=dict)  # the parameters that were lowered to fit the GPU

    @property
    def arguments(self) -> tuple[str, ...]:
        """A script's arguments, or a repro's parameters as NAME=VALUE. A number is never a secret there."""
        arguments = list(self.args)
        for name, value in sorted(self.params.items()):
            text = value if isinstance(value, str) else ""
            arguments.append(f"{name}={text}")
        return tuple(arguments)


@dataclass(frozen=True, kw_only=True)
class WorkloadExpectation:
    """What a repro's header says that it will do. A user's own work is only expected to end well."""

    symptom: Symptom | None = None
    control: bool = False  # it must not show the symptom
    against: str | None = None  # the control that its speed is held against


@dataclass(frozen=True, kw_only=True)
class WorkloadSecrets(WorkloadSettings):
    """Which of the settings are secrets.

    Each has a fingerprint, which stands for its value in the key. That of a password or a random token is
    empty, so a new one makes no new workload. It is None if nothing about the value was recorded.
    """

    withheld: dict[str, str | None] = field(default_factory=dict)  # the variables, by name
    withheld_args: dict[str, str] = field(default_factory=dict)  # by position in `arguments`
    # Where its source has a secret that it was also given: the module's path or "", the start and the end.
    secret_spans: tuple[tuple[str, int, int], ...] = ()

    def with_secrets_marked(self) -> Self:
        """Return it with a fingerprint for each secret that has none yet. The values stay."""
        withheld = dict(self.withheld)
        for name, value in self.variables.items():
            if name not in withheld and is_withheld(name, value):
                withheld[name] = fingerprint(name, value)
        withheld_args = dict(self.withheld_args)
        for position, found in argument_fingerprints(self.arguments).items():
            withheld_args.setdefault(str(position), found)
        return replace(self, withheld=withheld, withheld_args=withheld_args)

    @property
    def fingerprints(self) -> list[str]:
        """Those that tell values apart, in a fixed order."""
        marked = [*sorted(self.withheld.items()), *sorted(self.withheld_args.items())]
        return [found for _, found in marked if found]

    @property
    def public_variables(self) -> dict[str, str]:
        public = {}
        for name, value in self.variables.items():
            public[name] = REDACTED if name in self.withheld else redact_logins(value)
        return public

    @property
    def public_args(self) -> tuple[str, ...]:
        args = list(self.args)
        for position, text in self._redacted_arguments().items():
            if position < len(args):
                args[position] = text
        return tuple(args)

    @property
    def public_params(self) -> dict[str, Value]:
        redacted = self._redacted_arguments()
        params = dict(self.params)
        for position, name in enumerate(sorted(params), start=len(self.args)):
            if position in redacted:
                params[name] = redacted[position].removeprefix(f"{name}=")
        return params

    def _redacted_arguments(self) -> dict[int, str]:
        """Return each of `arguments` that still holds its secret, without that, by its position."""
        if not self.withheld_args:
            return {}
        given = self.arguments
        redacted = {}
        for position, public in enumerate(redact_arguments(given)):
            # Redacting a second time could take out more, which would change the key.
            is_clean = REDACTED in given[position] or public == given[position]
            if str(position) in self.withheld_args and not is_clean:
                redacted[position] = public
        return redacted


@dataclass(frozen=True, kw_only=True)
class WorkloadExperiment:
    """How an investigation varied a workload. All of it is empty in the one that the user named."""

    tag: str = ""  # what was changed, which tells the trials of one variant apart
    twin_of: str = ""  # the key of the workload that it is an experiment on
    controlled: str = ""  # "controlled", "disturbed" or "watched", if it is made for its results
    undone: tuple[str, ...] = ()  # the known changes of Keras 3 that are undone in it
    reseeded: tuple[str, ...] | None = None  # the streams whose seeds an earlier release shifted
    inspect: dict[str, Value] = field(default_factory=dict)  # what `explain` has the worker look at, and how


@dataclass(frozen=True)
class Workload(WorkloadExperiment, WorkloadExpectation, WorkloadSecrets, WorkloadSource):
    """A source with its settings. Its parts are base classes, since its stored fields are flat."""

    @property
    def label(self) -> str:
        label = f"{self.name}/{self.variant}" if self.variant else self.name
        return f"{label} [{self.tag}]" if self.tag else label

    @property
    def key(self) -> str:
        """Equal for equal workloads, wherever the file lies. Plans store it, so its recipe cannot change."""
        settings = (self.public_params, self.public_args, self.public_variables, self.memory_bytes)
        digests = [self.modules, *self.fingerprints, self.code, self.data]
        if self.tf_keras:
            digests.append("tf_keras")
        present = [each for each in digests if each]
        return digest(self.label, self.sha256, *settings, *self.setup, *present)

    @property
    def public(self) -> "Workload":
        """As it is stored and shown: without its secrets, and without `texts`. Its key stays the same."""
        return replace(
            self,
            dependencies=tuple(map(without_secrets, self.dependencies)),
            args=self.public_args,
            params=self.public_params,
            variables=self.public_variables,
            texts={},
        )

    def same_as(self, other: "Workload") -> bool:
        """Whether the two have one key, if a value of which nothing was recorded may be any value."""
        unknown: dict[str, str | None] = {}
        for name, found in (*self.withheld.items(), *other.withheld.items()):
            if found is None:
                unknown[name] = None
        own_key = replace(self, withheld=self.withheld | unknown).key
        other_key = replace(other, withheld=other.withheld | unknown).key
        return own_key == other_key

    def too_large_for(self, name: str, memory_mib: int | None) -> str | None:
        """Return why the GPU of this name and size cannot hold it, or None if it can."""
        if not self.needs_bytes or not memory_mib or self.needs_bytes <= memory_mib << 20:
            return None
        return (
            f"{self.name} needs {self.needs_bytes >> 20:,} MiB at {self.size} size, and {name} has "
            f"{memory_mib:,} MiB: choose smaller sizes with --param"
        )


def assignments(values: Mapping[str, Value]) -> str:
    return " ".join(f"{name}={value}" for name, value in values.items())


def digest(*parts: object) -> str:
    """A short, stable name for JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(data: bytes) -> str:
    """Return a short, stable name for a file's content."""
    return hashlib.sha256(data).hexdigest()[:16]
