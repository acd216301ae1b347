"""The known changes of Keras 3. Each is a repro in `repros/keras3`, with a function that undoes it."""

import ast
import functools

from tfrepro.catalog.header import read_script
from tfrepro.catalog.workloads import change_paths
from tfrepro.model import KnownChange


@functools.cache
def known_changes() -> dict[str, KnownChange]:
    changes = {}
    for name, path in change_paths().items():
        report = read_script(path).report
        assert report
        change = report.change
        assert change
        changes[name] = KnownChange(name, report.title, change.remedy, change.deliberate, report.source)
    return changes


@functools.cache
def undo_source(name: str) -> str:
    """Return the source of a known change's function `undo`, which needs nothing else of its file."""
    source = change_paths()[name].read_text(encoding="utf-8")
    [function] = [
        node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef) and node.name == "undo"
    ]
    return ast.get_source_segment(source, function) or ""
