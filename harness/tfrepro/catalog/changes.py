"""The known changes of Keras 3. Each is a repro in `repros/keras3`, with a function that undoes it."""

import ast
import functools
from collections.abc import Collection, Iterable

from tfrepro.catalog.header import read_script
from tfrepro.catalog.workloads import change_paths
from tfrepro.model import EVERY_CHANGE, KnownChange, UsageError
from tfrepro.model.choices import unknown_choice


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


def undo_sources(names: Collection[str]) -> dict[str, str]:
    """Return the source of each change's function `undo`, which needs nothing else of its file."""
    if not names:
        return {}
    return {
        name: source for name, source in _undo_sources().items() if name in names or EVERY_CHANGE in names
    }


def require_acceptable(names: Iterable[str]) -> None:
    """Raise UsageError unless each name is that of a known change which can be undone."""
    for name in names:
        if name not in known_changes():
            raise unknown_choice("change", name, _undo_sources())
        if name not in _undo_sources():
            raise UsageError(
                f"{name} cannot be undone, so --accept cannot tell it from other changes; use --ignore"
            )


@functools.cache
def _undo_sources() -> dict[str, str]:
    sources = {}
    for name, path in change_paths().items():
        text = path.read_text(encoding="utf-8")
        for node in ast.parse(text).body:
            if isinstance(node, ast.FunctionDef) and node.name == "undo":
                sources[name] = ast.get_source_segment(text, node) or ""
    return sources
