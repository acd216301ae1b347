"""repro.py: the stored source, with everything that tfrepro did for it written into it."""

import ast
import functools
import json
import re
from collections.abc import Mapping, Sequence

import jinja2

from tfrepro.catalog import Source, source_of
from tfrepro.catalog.imports import HEADER, imports, parse
from tfrepro.devices import CACHE_VARIABLES
from tfrepro.model import REDACTED, SCRIPT, ChangedResult, Export, Record, Series
from tfrepro.reports.bundle import setting
from tfrepro.reports.bundle.project import Layout

FRAMEWORKS = ("tensorflow", "keras", "tf_keras", "keras_cv")
FLAT = Layout()
MOST_NAMED = 20
SET_UP = "_set_up_tensorflow()"
_PRINTED = b'(lambda value: print("%s gave", value) or value)('
_FUTURE = re.compile(r"from __future__ import ")


def export(
    record: Record,
    source: str,
    siblings: Mapping[str, str],
    layout: Layout = FLAT,
    *,
    about_memory: bool,
    timed: bool = True,
) -> Export:
    """Whatever is private must be gone from the arguments already. An error needs no `timed` steps."""
    workload, evidence = record.case.workload, record.evidence
    kind = source_of(workload)
    source = HEADER.sub("", source, count=1).lstrip("\n")
    inside = (path.removeprefix(f"{folder}/") for path in siblings for folder in ("", *layout.folders))
    own = {path.partition("/")[0].removesuffix(".py") for path in inside}
    modules = {name for text in (source, *siblings.values()) for _, name in imports(parse(text))}
    names = setting.distributions(record, sorted(modules - own))
    given = setting.variables(record)
    usable = {name: value for name, value in given.items() if REDACTED not in value}
    cap = workload.memory_bytes if record.case.device.is_gpu else None
    uses_tensorflow = bool(evidence and evidence.build)
    own_loop = Series.of((evidence and evidence.series) or "").detected
    values = {
        "workload": workload,
        "layout": layout,
        "args": () if kind.is_test else workload.args,
        "python": setting.minor(record.case.environment),
        "pins": setting.pins(record, names),
        "variables": {name: value for name, value in usable.items() if not setting.is_startup(name)},
        "startup": (startup := {name: value for name, value in usable.items() if setting.is_startup(name)}),
        "gpu_cap_mib": cap and cap // 2**20,
        "sets_growth": any("set_memory_growth" in text for text in (source, *siblings.values())),
        "silences_log": any("TF_CPP_MIN_LOG_LEVEL" in text for text in (source, *siblings.values())),
        "keras_steps": bool(
            timed and not kind.reports_steps and evidence and evidence.steps and not own_loop
        ),
        "timed": timed,
        "about_memory": about_memory,
    }
    wanted = workload.setup or any(values[name] for name in ("gpu_cap_mib", "silences_log", "keras_steps"))
    values["set_up"] = wanted and uses_tensorflow
    parts, own_parts = (
        vars(_templates().get_template(n).make_module(values)) for n in ("common.py.jinja", kind.template)
    )
    lines = source.split("\n")
    start = _first_free_line(source)
    body = _with_set_up(source, start, own) if wanted and uses_tensorflow else lines[start:]
    pieces = [
        parts["header"]() + "\n".join(lines[:start]),
        parts["preamble"](own_parts["before"]()),
        "\n".join(body),
    ]
    text = "\n\n".join(piece.strip("\n") for piece in pieces if piece.strip()) + "\n"
    text += f"\n\n{after}" if (after := own_parts["after"]()) else ""
    caveats = _caveats(record, sorted(given.keys() - usable.keys()), sorted(siblings), startup)
    return Export({SCRIPT: text, **siblings}, names, startup, caveats)


def show(change: ChangedResult, code: dict[str, str], kind: Source) -> str:
    """Make the call that returns a changed result print it. Returns a caveat if a reader will not see it.

    `code` has the script under "" and its modules under their paths, and is changed in place.
    """
    if change.printed or change.key.endswith("/loss by step"):
        return ""
    file, line = change.where.rpartition(":")[0], kind.line_in(code[""], change.where)
    path, name = next((p for p in code if p.rpartition("/")[2] == file), ""), change.key.split()[0]
    nodes = ast.walk(parse(code[path]) or ast.Pass())
    calls = [n for n in nodes if isinstance(n, ast.Call) and line in map(str, _lines_of(n.func))]
    named = [call for call in calls if ast.unparse(call.func).rpartition(".")[2] == name] or calls
    if len(named) != 1:
        return f"{SCRIPT} may not print the value that changed: {change.origin}."
    [call], lines = named, [text.encode() for text in code[path].split("\n")]
    edges = (
        (call.end_lineno, call.end_col_offset, b")"),
        (call.lineno, call.col_offset, _PRINTED % name.encode()),
    )
    for number, column, text in edges:
        index = (number or call.lineno) - 1
        lines[index] = lines[index][:column] + text + lines[index][column:]
    code[path] = b"\n".join(lines).decode()
    return ""


def _lines_of(node: ast.expr) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


def _first_free_line(source: str) -> int:
    """Nothing may come before the docstring and the `__future__` imports."""
    tree = parse(source)
    if tree is None:
        return max((n for n, line in enumerate(source.split("\n"), 1) if _FUTURE.match(line)), default=0)
    leading = [node for node in tree.body if isinstance(node, ast.ImportFrom) and node.module == "__future__"]
    last = leading[-1] if leading else tree.body[0] if ast.get_docstring(tree) is not None else None
    return (last.end_lineno or 0) if last else 0


def _with_set_up(source: str, start: int, own: set[str]) -> list[str]:
    """Call the set-up where the script imports TensorFlow and no sooner, since it may set variables first."""
    lines = source.split("\n")
    found = [
        (node, name)
        for node, name in imports(parse(source))
        if node.lineno > start and not lines[node.lineno - 1].encode()[: node.col_offset].strip()
    ]
    nodes = [node for node, name in found if name in FRAMEWORKS] or [
        node for node, name in found if name in own
    ]
    top = [node.lineno for node in nodes if node.col_offset == 0]
    numbers = {node.lineno for node in nodes if node.lineno <= min(top, default=len(lines))}
    if not numbers:
        return [SET_UP, *lines[start:]]
    for number in sorted(numbers, reverse=True):
        line = lines[number - 1]
        lines.insert(number - 1, line[: len(line) - len(line.lstrip())] + SET_UP)
    return lines[start:]


def _caveats(
    record: Record, secret: Sequence[str], siblings: Sequence[str], startup: Mapping[str, str]
) -> tuple[str, ...]:
    caveats = [
        (secret, "These variables held secrets, and are left out"),
        (
            [*siblings[:MOST_NAMED], *["more"] * bool(siblings[MOST_NAMED:])],
            f"{SCRIPT} needs these files beside it",
        ),
        (list(startup), f"These must be set before Python starts, so {SCRIPT} cannot set them itself"),
        (
            [name for name in setting.local_variables(record) if name not in CACHE_VARIABLES],
            "These variables named files of the machine, and are left out",
        ),
    ]
    found = [f"{lead}: {', '.join(names)}." for names, lead in caveats if names]
    if any(REDACTED in text for text in record.case.workload.arguments):
        found.append(f"Its arguments held secrets, and {SCRIPT} passes {REDACTED} in their place.")
    return tuple(found)


def _literal(value: object) -> str:
    """Python source for a value, in double quotes like the code around it."""
    if isinstance(value, float) and not repr(value)[-1].isdigit():
        return f'float("{value}")'
    return json.dumps(value) if isinstance(value, str) and value.isascii() else repr(value)


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tfrepro.reports.bundle"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["literal"] = _literal
    return environment
