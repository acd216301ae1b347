"""What is run: a script, its declared variants, and one resolved workload."""

import datetime
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from tfrepro.model.redaction import argument_fingerprints, redact_arguments, without_secrets
from tfrepro.model.secrets import REDACTED, fingerprint, redact_logins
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
        backends = " or ".join(names[backend] for backend in self.backends)
        return " on ".join(filter(None, [backends, " or ".join(self.systems)])) or "any device"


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
class Switch:
    """One change to a workload that may avoid a failure."""

    name: str
    about: str = ""
    params: dict[str, Value] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    setup: tuple[str, ...] = ()
    devices: tuple[Backend, ...] = ()  # empty for anywhere


@dataclass(frozen=True)
class Fit:
    """A size as it is, or a smaller form of it, with the GPU memory that this needs."""

    memory_bytes: int
    params: dict[str, Value] = field(default_factory=dict)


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
class Workload:
    """A script's source with its resolved parameters, arguments, variables and memory cap."""

    name: str
    path: str
    sha256: str
    dependencies: tuple[str, ...] = ()
    variant: str | None = None
    size: Size | None = None
    params: dict[str, Value] = field(default_factory=dict)
    args: tuple[str, ...] = ()
    variables: dict[str, str] = field(default_factory=dict)
    memory_bytes: int | None = None
    symptom: Symptom | None = None
    control: bool = False
    against: str | None = None
    modules: str = ""  # a digest of the modules that it imports from its own folder, if any
    module_paths: tuple[str, ...] = ()  # relative to that folder
    tag: str = ""  # what an investigation changed, which tells its trials of one variant apart
    setup: tuple[str, ...] = ()  # statements that run, with `tf` bound, as soon as TensorFlow is imported
    twin_of: str = ""  # the key of the workload that its forked attempts screen for
    withheld: dict[str, str] = field(default_factory=dict)  # secret variables, each with its fingerprint
    withheld_args: dict[str, str] = field(default_factory=dict)  # likewise, by position in `arguments`
    # Where its source has a secret that it was also given: the module's path or "", the start and the end.
    secret_spans: tuple[tuple[str, int, int], ...] = ()
    # In a twin, the streams whose seeds each round shifts, if any; or "clock", which then runs fast.
    reseeded: tuple[str, ...] | None = None
    kind: SourceKind = SourceKind.SCRIPT  # a repro's too
    target: str = ""  # the module, the command, or the test's name within its file
    root: str = ""  # the folder of its project
    code: str = ""  # a digest of the project's packages; a script has `modules` instead
    data: str = ""  # a digest of a saved model and its inputs
    needs_bytes: int | None = None  # of a GPU's memory, as its header declares
    reduced: dict[str, Value] = field(default_factory=dict)  # the parameters that were lowered to fit the GPU
    # A reduced script and its modules, by their paths from the root. They lie in no folder of the user's.
    texts: dict[str, str] = field(default_factory=dict, repr=False)
    inspect: dict[str, Value] = field(default_factory=dict)  # what `explain` has the worker look at, and how

    def too_large_for(self, name: str, memory_mib: int | None) -> str | None:
        """Why a GPU cannot hold it, if so."""
        if not (self.needs_bytes and memory_mib and self.needs_bytes > memory_mib << 20):
            return None
        return (
            f"{self.name} needs {self.needs_bytes >> 20:,} MiB at {self.size} size, and {name} has "
            f"{memory_mib:,} MiB: choose smaller sizes with --param"
        )

    @property
    def arguments(self) -> tuple[str, ...]:
        """A script's arguments, or a repro's parameters as NAME=VALUE. A number is never a secret there."""
        texts = {name: value if isinstance(value, str) else "" for name, value in self.params.items()}
        return (*self.args, *(f"{name}={text}" for name, text in sorted(texts.items())))

    @property
    def stored(self) -> "Workload":
        """Without what is withheld, or is stored elsewhere. Its key stays the same."""
        args, params = self._stored_arguments()
        public = replace(self, args=args, params=params, variables=self.stored_variables, texts={})
        return replace(public, dependencies=tuple(map(without_secrets, self.dependencies)))

    @property
    def public(self) -> "Workload":
        """As tables show it: also without the secret arguments that an earlier release stored."""
        return self.withholding_arguments().stored

    def withholding_arguments(self) -> "Workload":
        found = {str(position): mark for position, mark in argument_fingerprints(self.arguments).items()}
        return replace(self, withheld_args=found | self.withheld_args) if found else self

    @property
    def stored_variables(self) -> dict[str, str]:
        return {n: REDACTED if n in self.withheld else redact_logins(v) for n, v in self.variables.items()}

    @property
    def label(self) -> str:
        label = f"{self.name}/{self.variant}" if self.variant else self.name
        return f"{label} [{self.tag}]" if self.tag else label

    @property
    def key(self) -> str:
        """Equal for equal workloads, wherever the file lies."""
        args, params = self._stored_arguments()
        parts = (self.label, self.sha256, params, args, self.stored_variables, self.memory_bytes)
        fingerprints = [v for _, v in (*sorted(self.withheld.items()), *sorted(self.withheld_args.items()))]
        return digest(*parts, *self.setup, *filter(None, [self.modules, *fingerprints, self.code, self.data]))

    def same_as(self, other: "Workload") -> bool:
        """Whether the two are equal, but for secrets of which either stored no trace."""
        both = self, other
        lost = {n: "" for w in both for n, v in w.variables.items() if v == REDACTED and n not in w.withheld}
        hidden = self.withheld.keys() | other.withheld.keys()

        def key(w: Workload) -> str:
            """Releases differ in what they withhold."""
            bare = (hidden - w.withheld.keys()) & w.variables.keys()
            withheld = w.withheld | {name: fingerprint(name, w.variables[name]) for name in bare} | lost
            return replace(w.withholding_arguments(), withheld=withheld).key

        return key(self) == key(other)

    def _stored_arguments(self) -> tuple[tuple[str, ...], dict[str, Value]]:
        if not self.withheld_args:
            return self.args, self.params
        given, count = self.arguments, len(self.args)
        public = redact_arguments(given)
        # What is stored already stays as it is, whatever a later release takes for a secret.
        kept = [
            a if REDACTED in a or str(i) not in self.withheld_args else public[i] for i, a in enumerate(given)
        ]
        pairs = zip(sorted(self.params), given[count:], kept[count:], strict=True)
        return tuple(kept[:count]), self.params | {
            n: new[len(n) + 1 :] for n, old, new in pairs if new != old
        }


def assignments(values: Mapping[str, Value]) -> str:
    return " ".join(f"{name}={value}" for name, value in values.items())


def digest(*parts: object) -> str:
    """A short, stable name for JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(data: bytes) -> str:
    """Return a short, stable name for a file's content."""
    return hashlib.sha256(data).hexdigest()[:16]
