"""Make a call in an exported source print what it returns."""

import ast
from dataclasses import replace
from pathlib import PurePosixPath

from tfrepro.catalog.imports import parse
from tfrepro.reports.bundle.sources import Sources


def print_call(sources: Sources, file: str, line: str, function: str) -> Sources | None:
    """Return the sources with the call on a line made to print its value, or None if it cannot be told.

    `file` is the name of one of the modules, or else stands for the script.
    """
    for path, text in sources.modules.items():
        if PurePosixPath(path).name == file:
            changed = _with_print(text, line, function)
            return replace(sources, modules=sources.modules | {path: changed}) if changed else None
    changed = _with_print(sources.script, line, function)
    return replace(sources, script=changed) if changed else None


def _with_print(source: str, line: str, function: str) -> str | None:
    call = _call_on(source, line, function)
    if call is None:
        return None
    assert call.end_lineno is not None
    assert call.end_col_offset is not None
    lines = source.encode().split(b"\n")  # a node's columns count bytes
    # The end comes first, since an insertion moves all that follows it.
    _insert(lines, call.end_lineno, call.end_col_offset, ")")
    _insert(lines, call.lineno, call.col_offset, f'(lambda value: print("{function} gave", value) or value)(')
    return b"\n".join(lines).decode()


def _call_on(source: str, line: str, function: str) -> ast.Call | None:
    """Return the line's only call of this function, or its only call of all."""
    tree = parse(source)
    if tree is None or not line.isdecimal():
        return None
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call) and _spans(node.func, int(line))]
    named = [call for call in calls if ast.unparse(call.func).rpartition(".")[2] == function]
    candidates = named if named else calls
    return candidates[0] if len(candidates) == 1 else None


def _spans(node: ast.expr, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or node.lineno)


def _insert(lines: list[bytes], number: int, column: int, text: str) -> None:
    line = lines[number - 1]
    lines[number - 1] = line[:column] + text.encode() + line[column:]
