"""What a `pyproject.toml`, a `uv.lock` or a `pylock.toml` asks for, with the project itself."""

import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.dependency_groups import resolve_dependency_groups
from packaging.pylock import Package, Pylock, PylockValidationError
from packaging.utils import canonicalize_name

from tfrepro.environments import interpreter, reading, requirements, uv
from tfrepro.model import UsageError

PYPROJECT = "pyproject.toml"
MOST_BYTES = 32 << 20


@dataclass(frozen=True)
class Project:
    lines: tuple[str, ...]
    minors: tuple[str, ...]  # the Pythons that it allows, best first


def is_project_file(path: Path) -> bool:
    return bool(re.fullmatch(r"pyproject\.toml|uv\.lock|pylock(\.[^.]+)?\.toml", path.name.lower()))


def read(path: Path) -> Project:
    """Raises UsageError if the file is damaged, or a lock is stale. It never changes the project."""
    folder = path.absolute().parent
    document = _load(path)
    name = path.name.lower()
    beside = path if name == PYPROJECT else path.with_name(PYPROJECT)
    project = _load(beside) if beside.is_file() else {}
    try:
        if name == PYPROJECT:
            lines = requirements.parse([*_own(project), *_declared(project, path)], folder)
        elif name == "uv.lock":
            lines = _exported(path)
        else:
            lines = _locked(Pylock.from_dict(document), project, path)
        bounds = document.get("requires-python") or project.get("project", {}).get("requires-python")
        return Project(lines, _pinned_first(interpreter.allowed(bounds), folder))
    except (PylockValidationError, ExceptionGroup, AttributeError, TypeError) as error:
        cause = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
        raise UsageError(f"{path} is not a valid {path.name}: {cause}") from None


def _load(path: Path) -> dict[str, Any]:
    if len(data := reading.read(path, MOST_BYTES)) > MOST_BYTES:
        raise UsageError(f"{path} is too large: it can have at most {MOST_BYTES >> 20} MiB")
    try:
        return tomllib.loads(data.decode("utf-8-sig"))
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None


def _own(project: dict[str, Any]) -> list[str]:
    """As for uv, a project without a build system only has dependencies."""
    settings = project.get("tool", {}).get("uv", {})
    is_package = settings.get("package", "build-system" in project)
    return ["-e ."] if is_package else []


def _declared(project: dict[str, Any], path: Path) -> Iterator[str]:
    """Yield its dependencies and default groups, from which the TensorFlow build is known."""
    if not ("project" in project or _own(project)):
        raise UsageError(f"{path} describes no project: it has neither [project] nor [build-system]")
    settings = project.get("tool", {}).get("uv", {})
    groups = project.get("dependency-groups", {})
    chosen = settings.get("default-groups", ["dev"] if "dev" in groups else [])
    needed = project.get("project", {}).get("dependencies", [])
    elsewhere = set(map(canonicalize_name, settings.get("sources", {})))
    grouped = resolve_dependency_groups(groups, *(groups if chosen == "all" else chosen))
    for line in (*needed, *grouped, *settings.get("dev-dependencies", [])):
        if (wanted := requirements.requirement(line)) is None:
            raise UsageError(f"{path}: {line!r} is not a requirement")
        if wanted.name not in elsewhere:
            yield line
        elif not (_own(project) and line in needed):  # its bare name could bring a stranger's package
            raise UsageError(f"{wanted.name} comes from [tool.uv.sources], so give uv.lock instead of {path}")


def _exported(path: Path) -> tuple[str, ...]:
    folder = path.absolute().parent
    if not (folder / PYPROJECT).is_file():
        raise UsageError(f"{path} has no {PYPROJECT} beside it")
    try:
        text = uv.run("export", "--locked", "--no-header", "--no-annotate", "--directory", str(folder))
    except uv.BuildError as error:
        if "needs to be updated" in str(error):
            raise UsageError(
                f"{path} no longer matches {PYPROJECT} or uv's settings: run `uv lock`"
            ) from None
        raise uv.BuildError(f"cannot read {path}: {error}") from None
    return requirements.parse([text], folder)


def _locked(lock: Pylock, project: dict[str, Any], path: Path) -> tuple[str, ...]:
    folder = path.absolute().parent
    chosen = {"extras": frozenset[str](), "dependency_groups": frozenset(lock.default_groups or ())}
    lines, versions = [], dict[str, list[str]]()
    for package in lock.packages:
        marker = f" ; {package.marker}" if package.marker else ""
        if package.marker and re.search(
            r"\bin (extras|dependency_groups)", marker
        ):  # only a lock knows these
            if not package.marker.evaluate(chosen, "lock_file"):
                continue
            marker = ""
        files = filter(None, [*(package.wheels or ()), package.sdist])
        digests = [file.hashes["sha256"] for file in files if "sha256" in file.hashes]
        lines.append(_place(package) + marker + "".join(f" --hash=sha256:{each}" for each in digests))
        versions.setdefault(package.name, []).extend([str(package.version)] if package.version else [])
    for wanted in requirements.named(
        filter(requirements.applies, project.get("project", {}).get("dependencies", []))
    ):
        found = versions.get(wanted.name)
        if (found is None and not wanted.marker) or (
            found and not any(requirements.allows(wanted, v) for v in found)
        ):
            raise UsageError(f"{path} no longer matches {PYPROJECT}, which asks for {wanted}: lock it again")
    return tuple(dict.fromkeys(requirements.parse([*lines, *_own(project)], folder)))


def _place(package: Package) -> str:
    """Return a locked package's version, or where it comes from if that is no index."""
    source = package.directory or package.vcs or package.archive
    if source is None:
        return f"{package.name}=={package.version}"
    inside = f"#subdirectory={source.subdirectory}" if source.subdirectory else ""
    if package.vcs:
        vcs = package.vcs
        return f"{package.name} @ {vcs.type}+{vcs.url or vcs.path}@{vcs.commit_id}{inside}"
    return f"{package.name} @ {source.path or getattr(source, 'url', '')}{inside}"


def _pinned_first(minors: tuple[str, ...], folder: Path) -> tuple[str, ...]:
    pin = folder / ".python-version"
    found = (
        re.search(r"(?m)^[^#\n]*?(3\.\d+)", pin.read_text("utf-8-sig", "replace")) if pin.is_file() else None
    )
    return tuple(sorted(minors, key=lambda minor: not found or minor != found[1]))
