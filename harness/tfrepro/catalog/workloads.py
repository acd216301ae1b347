"""Find the scripts that a command names, and resolve them with the user's choices into workloads."""

import difflib
import io
import os
import re
import tokenize
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tfrepro.catalog import imports, models, project, pytests, unittests
from tfrepro.catalog.header import read_script
from tfrepro.catalog.sources import source_of
from tfrepro.catalog.units import parse_like
from tfrepro.model import Backend, Fit, Report, Script, Size, SourceKind, UsageError, Value, Variant, Workload
from tfrepro.model.choices import unknown_choice
from tfrepro.model.options.tables import WorkloadTable

CHANGES = "keras3"  # the folder of Keras 3's known changes, and the name that stands for them all


def repros_folder() -> Path:
    """Inside the package in a wheel; in a checkout, the live files beside `harness/`."""
    package = Path(__file__).resolve().parents[1]
    return package / "repros" if (package / "repros").is_dir() else package.parents[1] / "repros"


def builtin() -> list[Script]:
    return [read_script(path) for path in _builtin_paths().values()]


def find(
    names: Sequence[str], base: Path = Path(), modules: Sequence[str] = (), commands: Sequence[str] = ()
) -> list[Script]:
    """The scripts for these repro names, paths, modules and commands, each once; every repro for none."""
    if not (names or modules or commands):
        return builtin()
    expanded: list[str] = []
    for name in names:
        if name == CHANGES:
            expanded += change_paths().keys()
        else:
            expanded.append(name)
    located = (_locate(name, base) for name in expanded)
    places = {((base / path).resolve(), test): (path, test) for path, test in located}.values()
    scripts = [_read(path, test, base) for path, test in places]
    stems = [script.name for script in scripts]
    scripts = [
        replace(script, name=str(path.with_suffix(""))) if stems.count(script.name) > 1 else script
        for script, (path, _) in zip(scripts, places, strict=True)
    ]
    scripts += [_module(name, base) for name in dict.fromkeys(modules)]
    scripts += [_command(name, base) for name in dict.fromkeys(commands)]
    for name, number in Counter(script.name for script in scripts).items():
        if number > 1:
            raise UsageError(f"two workloads are named {name}; run them apart")
    return scripts


def _read(path: Path, test: str | None, base: Path) -> Script:
    full, name = base / path, path.as_posix()
    if models.is_model(full):
        return _of_project(SourceKind.MODEL, name, full, name, base)
    if full.suffix.lower() == ".ipynb":
        return _of_project(SourceKind.NOTEBOOK, name, full, "", base)
    if full.is_dir():
        if not any(pytests.named_as_tests(p.name) or pytests.holds_tests(p) for p in full.glob("**/*.py")):
            raise UsageError(
                f"{name!r} is a folder with neither tests for pytest nor a SavedModel; name the files to run"
            )
        return _of_project(SourceKind.TEST, name, full, "", base)
    name = pytests.node_id(name, test)
    tree = imports.parse_file(full)
    if test is not None and not unittests.runs_own_tests(tree, test):
        return _of_project(SourceKind.TEST, name, full, test, base)
    script = read_script(full)
    if script.report is not None and test is None:
        return script
    if unittests.runs_own_tests(tree):
        tests = _with_header(_of_project(SourceKind.UNITTEST, name, full, test or "", base), script)
        if any(module == "pytest" for _, module in imports.imports(tree)):
            return replace(tests, dependencies=(*tests.dependencies, "pytest"))
        return tests
    if pytests.holds_tests(full) or unittests.calls_main(tree):  # the latter cannot start as a script
        return _of_project(SourceKind.TEST, name, full, "", base)
    return script


def _with_header(tests: Script, as_script: Script) -> Script:
    """Return the tests with what their file's own header asks for, in place of what the project does."""
    if as_script.dependencies or as_script.requires_python:
        return replace(tests, dependencies=as_script.dependencies, requires_python=as_script.requires_python)
    return tests


def _module(name: str, base: Path) -> Script:
    if not all(map(str.isidentifier, parts := name.split("."))):
        raise UsageError(f"-m takes a module's name, as in pkg.train, not {name!r}")
    folders = (base, *project.import_folders(project.root_of(base, base)))
    # Any other module may be the environment's, which only a run can tell.
    if home := next((each for each in folders if (each / parts[0] / "__init__.py").is_file()), None):
        path = home.joinpath(*parts)
        if not (path.is_dir() or any(path.parent.glob(f"{path.name}.*"))):
            files = (each.relative_to(home).with_suffix("") for each in (home / parts[0]).glob("**/[!_]*.py"))
            raise unknown("module", name, [".".join(each.parts) for each in sorted(files)] or parts[:1])
    return _of_project(SourceKind.MODULE, name, base, name, base)


def _command(name: str, base: Path) -> Script:
    if not re.fullmatch(r"[\w.-]+", name):
        raise UsageError(f"--entry takes a command's name, with its arguments after --, not {name!r}")
    return _of_project(SourceKind.COMMAND, name, base, name, base)


def _of_project(kind: SourceKind, name: str, path: Path, target: str, base: Path) -> Script:
    """The project's dependencies stand in for a script's header."""
    declared = project.declared(project.root_of(path, base))
    needs = declared.dependencies
    if kind in (SourceKind.TEST, SourceKind.UNITTEST):
        needs += declared.for_tests
    if kind is SourceKind.TEST:
        needs += ("pytest",)
    return Script(name, Path(os.path.abspath(path)), "", needs, declared.requires_python, None, kind, target)


def declares_repro(path: Path) -> bool:
    """A quick look, which a broken header passes too. A header inside a string does not."""
    source = path.read_bytes()
    if b"[tool.tfrepro" not in source:
        return False
    try:
        tokens = tokenize.tokenize(io.BytesIO(source).readline)
        return any(t.type == tokenize.COMMENT and t.string.startswith("# [tool.tfrepro") for t in tokens)
    except (SyntaxError, ValueError, tokenize.TokenError):
        return True


def unknown(what: str, name: str, choices: Iterable[str]) -> UsageError:
    known = list(dict.fromkeys(choices))
    if not known:
        return UsageError(f"unknown {what} {name!r}; only repros have any, and none is selected")
    return unknown_choice(what, name, known)


def _builtin_paths() -> dict[str, Path]:
    return {path.stem: path for path in sorted(repros_folder().glob("[!_.]*.py"))}


def change_paths() -> dict[str, Path]:
    """The repros of Keras 3's known changes, which run only when they are named."""
    return {path.stem: path for path in sorted((repros_folder() / CHANGES).glob("[!_.]*.py"))}


def _locate(name: str, base: Path) -> tuple[Path, str | None]:
    """Return a name's path, and what follows `::` if it is there."""
    repros = _builtin_paths() | change_paths()
    file, colons, test = name.partition("::")
    if name in repros:
        return repros[name], None
    path = Path(name)
    try:
        if name and ((base / path).is_file() or (base / path).is_dir()):
            return path, None
        if colons and (base / file).is_file():
            return Path(file), test
        if name and (base / path).exists():
            raise UsageError(
                f"{name} is a pipe or a device; save the script to a file, since it is read again"
            )
    except OSError as error:
        raise UsageError(f"cannot read {name}: {error.strerror}") from None
    if path.suffix or len(path.parts) > 1:
        raise UsageError(f"no such file: {name}")
    # The known changes are too many to list, unless one of them was meant.
    near = difflib.get_close_matches(name, change_paths())
    raise unknown("repro", name, [*_builtin_paths(), CHANGES, *near])


RUN_LENGTH = ("steps", "epochs")


@dataclass(frozen=True)
class Choices:
    variants: tuple[str, ...] = ()
    size: Size = Size.SMOKE
    params: dict[str, str] = field(default_factory=dict)  # as typed
    memory_bytes: int | None = None
    args: tuple[str, ...] = ()
    directory: Path = Path()
    gpu_mib: int | None = None  # the memory of the smallest GPU that it will run on


@dataclass(frozen=True)
class Entry:
    """A workload, with what is needed to find it an environment and a device."""

    script: Script
    workload: Workload
    backends: tuple[Backend, ...] = tuple(Backend)
    distinctive: dict[str, Value] = field(default_factory=dict)  # the settings that set its variant apart
    position: int = 0  # a test's, in its suite's order
    table: WorkloadTable | None = None  # the one that lists it, or its suite

    def changed(self, params: Mapping[str, Value], variables: Mapping[str, str]) -> Workload:
        """The workload with these settings. A control stops being one if they undo what sets it apart."""
        own, changes = self.workload, {**params, **variables}
        intact = all(changes.get(name, value) == value for name, value in self.distinctive.items())
        params, variables = {**own.params, **params}, {**own.variables, **variables}
        return replace(own, params=params, variables=variables, control=own.control and intact)


def resolve(scripts: Sequence[Script], choices: Choices) -> list[Entry]:
    """A variant or parameter applies to the repros that have it, and at least one must."""
    require_variants(scripts, choices.variants)
    entries = entries_of(scripts, choices)
    require_params(entries, choices.params)
    return entries


def require_variants(scripts: Sequence[Script], names: Iterable[str]) -> None:
    """Raise UsageError for a variant that none of the scripts has."""
    reports = [script.report for script in scripts if script.report]
    variants = [variant.name for report in reports for variant in report.variants]
    for name in names:
        if name not in variants:
            raise unknown("variant", name, variants)


def require_params(entries: Sequence[Entry], names: Iterable[str]) -> None:
    """Raise UsageError for a parameter that none of the entries has."""
    params = [name for entry in entries for name in entry.workload.params]
    for name in names:
        if name not in params:
            raise unknown("parameter", name, params)


def entries_of(scripts: Sequence[Script], choices: Choices) -> list[Entry]:
    """Return the scripts' entries, each with the choices that apply to it. Raises UsageError."""
    ranks = [args_rank(script) for script in scripts]
    if choices.args and not any(ranks):
        raise UsageError("arguments after -- are for your own scripts; a repro takes --param NAME=VALUE")
    entries = []
    for script, rank in zip(scripts, ranks, strict=True):
        entries += _entries(script, choices if rank == max(ranks) else replace(choices, args=()))
    return entries


def args_rank(script: Script) -> int:
    """Arguments go to the selected scripts that rank highest. One of rank 0 takes none."""
    return 0 if script.report else source_of(_bare(script)).args_rank


def holds_tests(script: Script) -> bool:
    return source_of(_bare(script)).is_test


def tests_of(suite: Entry, found: Iterable[tuple[str, str]], directory: Path) -> list[Entry]:
    """Return an entry for each of the tests, given by path and name, that the suite's own name selects."""
    entries: list[Entry] = []
    files: dict[str, Workload] = {}
    for path, test in found:
        if not _overlap(test, suite.workload.target):
            continue
        if path not in files:
            files[path] = source_of(replace(suite.workload, path=path)).identified(directory)
        relative = Path(os.path.relpath(path, os.path.realpath(directory))).as_posix()
        workload = replace(files[path], name=pytests.node_id(relative, test), target=test)
        entries.append(Entry(suite.script, workload, position=len(entries), table=suite.table))
    # A file that fails to load on one side is known by the tests that it has on the other.
    with_tests = {entry.workload.path for entry in entries if entry.workload.target}
    return [entry for entry in entries if entry.workload.target or entry.workload.path not in with_tests]


def _overlap(one: str, other: str) -> bool:
    """Whether either name within a file takes in the other. An empty name is the whole file."""
    outer, inner = sorted((one, other), key=len)
    return not outer or inner == outer or inner.startswith((f"{outer}::", f"{outer}["))


def _bare(script: Script) -> Workload:
    path, kind, target = str(script.path), script.kind, script.target
    return Workload(script.name, path, script.sha256, script.dependencies, kind=kind, target=target)


def _entries(script: Script, choices: Choices) -> list[Entry]:
    base = _bare(script)
    if script.report is None:
        root = str(project.root_of(script.path, choices.directory))
        base = replace(base, root=root, args=choices.args, memory_bytes=choices.memory_bytes)
    base = source_of(base).identified(choices.directory)
    if script.report is None:
        return [Entry(script, base)]
    chosen = (v for v in script.report.variants if not choices.variants or v.name in choices.variants)
    return [_of_variant(script, base, script.report, variant, choices) for variant in chosen]


def _fit(report: Report, choices: Choices) -> Fit | None:
    """Return the largest form of the size that the GPU holds, or else the smallest.

    What the user has sized, with a parameter or a cap, stays as it is, and its needs are not known.
    """
    fits = report.needs.get(choices.size, ())
    sizing = {*report.sizes[choices.size], *(name for fit in fits for name in fit.params)} - {*RUN_LENGTH}
    if not fits or choices.memory_bytes or sizing & choices.params.keys():
        return None
    return next((f for f in fits if not choices.gpu_mib or f.memory_bytes <= choices.gpu_mib << 20), fits[-1])


def _of_variant(script: Script, base: Workload, report: Report, variant: Variant, choices: Choices) -> Entry:
    fit = _fit(report, choices)
    reduced = {n: value for n, value in (fit.params if fit else {}).items() if n not in variant.params}
    declared = report.defaults | report.sizes[choices.size] | reduced | variant.params
    chosen = {
        name: parse_like(name, text, report.defaults.get(name, declared[name]))
        for name, text in choices.params.items()
        if name in declared
    }
    workload = replace(
        base,
        variant=variant.name,
        size=choices.size,
        params=declared,
        variables=variant.variables,
        memory_bytes=choices.memory_bytes or report.memory.get(choices.size),
        symptom=variant.symptom,
        control=variant.control,
        against=variant.against,
        needs_bytes=fit.memory_bytes if fit else None,
        reduced=reduced,
    )
    own, first = ({**v.params, **v.variables} for v in (variant, report.variants[0]))
    distinctive = {n: value for n, value in own.items() if first.get(n) != value and n not in RUN_LENGTH}
    entry = Entry(script, workload, variant.devices or tuple(Backend), distinctive)
    return replace(entry, workload=entry.changed(chosen, {}))
