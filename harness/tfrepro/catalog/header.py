"""Read a file's PEP 723 header and the signature of its `run`, without running it."""

import ast
import dataclasses
import hashlib
import re
import tomllib
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from tfrepro.catalog import imports
from tfrepro.catalog.units import parse_memory, type_name
from tfrepro.model import (
    Backend,
    DeclaredChange,
    Fit,
    Report,
    Reported,
    Script,
    Size,
    Switch,
    Symptom,
    UsageError,
    Value,
    Variant,
)
from tfrepro.model.bounds import MIB, MOST_HEADER_BYTES, MOST_VARIANTS

T = TypeVar("T")


class _VariantTable(msgspec.Struct, forbid_unknown_fields=True):
    about: str = ""
    control: bool = False
    against: str | None = None
    params: dict[str, Value] = {}
    variables: dict[str, str] = {}
    devices: tuple[Backend, ...] = ()
    symptom: dict[str, Any] = {}


class _FitTable(msgspec.Struct, forbid_unknown_fields=True):
    memory: str
    params: dict[str, Value] = {}


class _ReportTable(msgspec.Struct, forbid_unknown_fields=True):
    title: str
    symptom: dict[str, Any]
    variants: dict[str, _VariantTable]
    source: str = ""
    reported: dict[str, Any] | None = None
    sizes: dict[Size, dict[str, Value]] = {}
    memory: dict[Size, str] = {}
    needs: dict[Size, list[_FitTable]] = {}
    shrink: dict[str, int] | None = None
    workarounds: dict[str, dict[str, Any]] = {}
    change: dict[str, Any] | None = None


class _Metadata(msgspec.Struct, rename="kebab"):
    dependencies: tuple[str, ...] = ()
    requires_python: str | None = None
    tool: dict[str, Any] = {}


def read_script(path: Path) -> Script:
    try:
        source = imports.read(path)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    if b"\0" in source:
        raise UsageError(f"{path} is not Python source: it holds NUL bytes (saved as UTF-16?)")
    try:
        metadata = msgspec.convert(_metadata_block(source), _Metadata)
        for dependency in metadata.dependencies:
            Requirement(dependency)
        SpecifierSet(metadata.requires_python or "")
        table = metadata.tool.get("tfrepro")
        report = None if table is None else _report(msgspec.convert(table, _ReportTable), source)
    except (
        UsageError,
        InvalidRequirement,
        InvalidSpecifier,
        msgspec.ValidationError,
        tomllib.TOMLDecodeError,
    ) as error:
        raise UsageError(f"broken header in {path}: {str(error).splitlines()[0]}") from None
    sha256 = hashlib.sha256(source).hexdigest()
    return Script(path.stem, path.absolute(), sha256, metadata.dependencies, metadata.requires_python, report)


def _metadata_block(source: bytes) -> dict[str, Any]:
    lines = [line.rstrip() for line in re.split(r"\r\n?|\n", source.decode("utf-8-sig", "replace"))]
    if "# /// script" not in lines:
        return {}
    start = lines.index("# /// script") + 1
    end = start
    while end < len(lines) and (lines[end] == "#" or lines[end].startswith("# ")):
        end += 1
    if "# ///" not in lines[start:end]:
        raise UsageError(f"the block opened on line {start} has no closing '# ///'")
    body = [line[2:] for line in lines[start : lines.index("# ///", start)]]
    if len("\n".join(body).encode()) > MOST_HEADER_BYTES:
        raise UsageError(f"a header can be at most {MOST_HEADER_BYTES // MIB} MiB")
    # The padding makes a TOML error name the file's own line.
    return tomllib.loads("\n" * start + "\n".join(body))


def _report(table: _ReportTable, source: bytes) -> Report:
    defaults, required, open_ended = _signature(source)
    sizes = {size: table.sizes.get(size, {}) for size in Size}
    known = dict(defaults)
    workarounds = tuple(_workaround(name, entry) for name, entry in table.workarounds.items())
    settings = [variant.params for variant in table.variants.values()] + [w.params for w in workarounds]
    settings += [dict(table.shrink or {}), *(fit.params for fits in table.needs.values() for fit in fits)]
    for params in (*sizes.values(), *settings):
        for name, value in params.items():
            if name not in defaults and name not in required and not open_ended:
                raise UsageError(f"run() has no parameter {name!r}")
            example = known.setdefault(name, value)
            if type(value) is not type(example) and (type(value), type(example)) != (int, float):
                raise UsageError(f"parameter {name} takes {type_name(example)}, not {value!r}")
    variants = _variants(table)
    for size, params in sizes.items():
        for variant in variants:
            if unset := sorted(required - params.keys() - variant.params.keys()):
                raise UsageError(f"{variant.name} at {size} size gives run() no {unset[0]!r}")
    reported = None if table.reported is None else _strictly(table.reported, Reported, "reported")
    memory = {size: parse_memory(text) for size, text in table.memory.items()}
    needs = {size: _fits(size, fits) for size, fits in table.needs.items()}
    return Report(
        table.title,
        table.source,
        reported,
        defaults,
        sizes,
        memory,
        variants,
        table.shrink,
        workarounds,
        needs,
        None if table.change is None else _strictly(table.change, DeclaredChange, "change"),
    )


def _fits(size: Size, tables: list[_FitTable]) -> tuple[Fit, ...]:
    fits = sorted((Fit(parse_memory(t.memory), t.params) for t in tables), key=lambda fit: -fit.memory_bytes)
    if not fits or fits[0].params:
        raise UsageError(f"the largest entry of needs.{size} must be the size itself, with no params")
    return tuple(fits)


def _workaround(name: str, entry: dict[str, Any]) -> Switch:
    switch = _strictly(entry | {"name": name}, Switch, f"workaround {name}")
    if not (switch.params or switch.variables or switch.setup):
        raise UsageError(f"workaround {name} changes nothing: give it params, variables or setup")
    try:
        ast.parse("\n".join(switch.setup))
    except SyntaxError as error:
        raise UsageError(f"the setup of workaround {name} is not valid Python: {error.msg}") from None
    return switch


def _variants(table: _ReportTable) -> tuple[Variant, ...]:
    if not table.variants:
        raise UsageError("it declares no variant")
    if len(table.variants) > MOST_VARIANTS:
        raise UsageError(f"a repro can have at most {MOST_VARIANTS:,} variants, not {len(table.variants):,}")
    return tuple(_variant(name, table) for name in table.variants)


def _variant(name: str, table: _ReportTable) -> Variant:
    entry = table.variants[name]
    if not re.fullmatch(r"[\w.-]+", name):
        raise UsageError(f"variant name {name!r} may hold only letters, digits, '_', '.' and '-'")
    symptom = _strictly(table.symptom | entry.symptom, Symptom, "symptom")
    if not symptom.findings and set(symptom.outcomes) & {"ok", "skipped"}:
        raise UsageError("the symptom needs `findings`, or `outcomes` that are all failures")
    try:
        re.compile(symptom.match)
    except re.error as error:
        raise UsageError(f"the symptom's `match` is no regular expression: {error}") from None
    controls = [other for other, candidate in table.variants.items() if candidate.control]
    if entry.against is not None and entry.against not in controls:
        raise UsageError(f"{name} is held against {entry.against!r}, which is not a control")
    against = None if entry.control else entry.against or next(iter(controls), None)
    return Variant(
        name, symptom, entry.about, entry.control, against, entry.params, entry.variables, entry.devices
    )


def _strictly(table: dict[str, Any], kind: type[T], name: str) -> T:
    """msgspec ignores a dataclass's unknown keys, and a misspelt one would change verdicts unnoticed."""
    fields = {field.name for field in dataclasses.fields(kind)}  # type: ignore[arg-type]
    if unknown := sorted(table.keys() - fields):
        raise UsageError(f"{name} has no key {unknown[0]!r}; it has {', '.join(sorted(fields))}")
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        raise UsageError(f"{name}: {error}") from None


def _signature(source: bytes) -> tuple[dict[str, Value], set[str], bool]:
    """The defaults of `run`, its parameters without one, and whether it takes `**params`."""
    try:
        module = ast.parse(source)
    except SyntaxError as error:
        raise UsageError(f"line {error.lineno} is not valid Python: {error.msg}") from None
    runs = [node for node in module.body if isinstance(node, ast.FunctionDef) and node.name == "run"]
    if not runs or not (positional := runs[-1].args.posonlyargs + runs[-1].args.args):
        raise UsageError("a repro must define run(step, ...)")
    arguments = runs[-1].args
    nodes = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults + arguments.kw_defaults
    defaults: dict[str, Value] = {}
    required: set[str] = set()
    for argument, node in list(zip(positional + arguments.kwonlyargs, nodes, strict=True))[1:]:
        if node is None:
            required.add(argument.arg)
        else:
            defaults[argument.arg] = _literal(argument.arg, node)
    return defaults, required, arguments.kwarg is not None


def _literal(name: str, node: ast.expr) -> Value:
    try:
        value = ast.literal_eval(node)
    except ValueError:
        value = None
    if not isinstance(value, Value):
        raise UsageError(f"the default of {name} in run() must be a literal number, string or boolean")
    return value
