"""repro.py: the stored source, with everything that tfrepro did for it written into it."""

import ast
import functools
import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import jinja2

from tfrepro.catalog import source_of
from tfrepro.catalog.imports import HEADER, imports, parse
from tfrepro.devices import CACHE_VARIABLES
from tfrepro.model import REDACTED, SCRIPT, Export, Record, Series
from tfrepro.reports.bundle import setting
from tfrepro.reports.bundle.aids import Aid, meter
from tfrepro.reports.bundle.legacy_keras import importing_tf_keras
from tfrepro.reports.bundle.project import Layout
from tfrepro.reports.bundle.sources import Sources

FRAMEWORKS = ("tensorflow", "keras", "tf_keras", "keras_cv")
FLAT = Layout()
MAX_MODULES = 20  # that a caveat names
SET_UP = "_set_up_tensorflow()"  # common.py.jinja defines it
_FUTURE = re.compile(r"from __future__ import ")


def export(
    record: Record,
    sources: Sources,
    layout: Layout = FLAT,
    *,
    prints_memory: bool = False,
    prints_times: bool = True,
    prints_metrics: Sequence[str] = (),
    aid: Aid | None = None,
) -> Export:
    """Return the sources as a script that brings the attempt's packages, variables, arguments and set-up.

    Whatever is private must be gone from the record and the sources already. `prints_metrics` names the
    methods of Keras's callbacks whose metrics it prints.
    """
    workload = record.case.workload
    kind = source_of(workload)
    sources = replace(sources, script=HEADER.sub("", sources.script, count=1).lstrip("\n"))
    if workload.tf_keras:
        sources = importing_tf_keras(sources)
    own_modules = _top_level_names(sources, layout)
    distributions = setting.distributions(record, sorted(_imported_names(sources) - own_modules))
    if aid:
        record = replace(record, variables={**record.variables, **aid.variables})
    variables = setting.variables(record)

    gpu_cap_mib = None
    if workload.memory_bytes and record.case.device.is_gpu:
        gpu_cap_mib = workload.memory_bytes // 2**20
    silences_log = sources.mention("TF_CPP_MIN_LOG_LEVEL")
    uses_tensorflow = bool(record.evidence and record.evidence.build)
    set_up = uses_tensorflow and bool(workload.setup or gpu_cap_mib or silences_log)
    times = prints_times and not kind.reports_steps  # a repro's own steps are printed after it
    steps = times and _has_keras_steps(record)
    printer = meter(times=times, memory=times and prints_memory, steps=steps, metrics=prints_metrics)
    aids = [each for each in (aid, printer) if each]
    values = {
        "workload": workload,
        "layout": layout,
        "args": workload.args if kind.exports_args else (),
        "python": setting.python_minor(record.case.environment),
        "pins": setting.pins(record, distributions),
        "variables": variables.in_script,
        "startup": variables.startup,
        "gpu_cap_mib": gpu_cap_mib,
        "sets_growth": sources.mention("set_memory_growth"),
        "silences_log": silences_log,
        "prints_memory": prints_memory,
        "set_up": set_up,
        "aids": aids,
    }

    lines = sources.script.split("\n")
    start = _first_free_line(sources.script)
    body = _with_set_up(sources.script, start, own_modules) if set_up else lines[start:]
    text = _render(kind.template, values, "\n".join(lines[:start]), "\n".join(body))
    caveats = _caveats(record, variables, sorted(sources.modules))
    files = {SCRIPT: text, **sources.modules}
    for each in aids:
        files |= each.files()
    caveats = (*(each.caveat for each in aids), *caveats)
    return Export(files, distributions, variables.startup, caveats)


def _top_level_names(sources: Sources, layout: Layout) -> set[str]:
    """Return the names under which the bundle's own modules and packages can be imported."""
    names = set()
    for path in sources.modules:
        for folder in ("", *layout.folders):
            inside = path.removeprefix(f"{folder}/")
            names.add(inside.partition("/")[0].removesuffix(".py"))
    return names


def _imported_names(sources: Sources) -> set[str]:
    names: set[str] = set()
    for text in sources.texts:
        names.update(name for _, name in imports(parse(text)))
    return names


def _has_keras_steps(record: Record) -> bool:
    """Whether an attempt made steps, and Keras made them rather than a loop of the script's own."""
    evidence = record.evidence
    if evidence is None or not evidence.steps:
        return False
    return not Series.of(evidence.series or "").detected


def _render(template: str, values: Mapping[str, Any], opening: str, body: str) -> str:
    """Put the templates' parts around a source, whose `opening` has to stay before any other statement."""
    common = _macros("common.py.jinja", values)
    own = _macros(template, values)
    pieces = [common.header() + opening, common.preamble(own.before()), body]
    text: str = "\n\n".join(piece.strip("\n") for piece in pieces if piece.strip()) + "\n"
    if after := own.after():
        text += f"\n\n{after}"
    return text


def _first_free_line(source: str) -> int:
    """Return how many lines the docstring and the `__future__` imports take. Nothing may come before them."""
    tree = parse(source)
    last = 0
    if tree is None:
        for number, line in enumerate(source.split("\n"), 1):
            if _FUTURE.match(line):
                last = number
        return last
    if ast.get_docstring(tree) is not None:
        last = tree.body[0].end_lineno or 0
    for node in tree.body:
        if isinstance(node, ast.ImportFrom) and node.module == "__future__":
            last = node.end_lineno or 0
    return last


def _with_set_up(source: str, start: int, own_modules: set[str]) -> list[str]:
    """Return the lines from `start` on, with a call of the set-up where TensorFlow is imported.

    It comes no sooner, since the script may set variables first.
    """
    lines = source.split("\n")
    numbers = _first_imports(source, start, set(FRAMEWORKS))
    if not numbers:  # one of its own modules may import it
        numbers = _first_imports(source, start, own_modules)
    if not numbers:
        return [SET_UP, *lines[start:]]
    for number in sorted(numbers, reverse=True):
        line = lines[number - 1]
        indent = line.removesuffix(line.lstrip())
        lines.insert(number - 1, indent + SET_UP)
    return lines[start:]


def _first_imports(source: str, start: int, modules: set[str]) -> set[int]:
    """Return the lines that may be the first to import one of these modules.

    They are the first such import at the top level, and the indented ones before it.
    """
    lines = source.split("\n")
    nodes = []
    for node, name in imports(parse(source)):
        starts_line = not lines[node.lineno - 1].encode()[: node.col_offset].strip()
        if name in modules and node.lineno > start and starts_line:
            nodes.append(node)
    first_at_top = min((node.lineno for node in nodes if node.col_offset == 0), default=len(lines))
    return {node.lineno for node in nodes if node.lineno <= first_at_top}


def _caveats(record: Record, variables: setting.Variables, modules: Sequence[str]) -> tuple[str, ...]:
    found = []
    if variables.secret:
        found.append(f"These variables held secrets, and are left out: {', '.join(variables.secret)}.")
    if modules:
        listed = ", ".join(modules[:MAX_MODULES])
        if len(modules) > MAX_MODULES:
            listed += ", more"
        found.append(f"{SCRIPT} needs these files beside it: {listed}.")
    if variables.startup:
        lead = f"These must be set before Python starts, so {SCRIPT} cannot set them itself"
        found.append(f"{lead}: {', '.join(variables.startup)}.")
    if local := [name for name in variables.local if name not in CACHE_VARIABLES]:
        found.append(f"These variables named files of the machine, and are left out: {', '.join(local)}.")
    if any(REDACTED in text for text in record.case.workload.arguments):
        found.append(f"Its arguments held secrets, and {SCRIPT} passes {REDACTED} in their place.")
    return tuple(found)


def _literal(value: object) -> str:
    """Return Python source for a value, in double quotes like the code around it."""
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, str) and value.isascii():
        return json.dumps(value)
    return repr(value)


def _macros(template: str, values: Mapping[str, Any]) -> Any:
    """Return an object whose methods are a template's macros."""
    return _templates().get_template(template).make_module(dict(values))


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tfrepro.reports.bundle"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["literal"] = _literal
    return environment
