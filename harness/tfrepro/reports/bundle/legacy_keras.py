"""Write into exported sources what the switch legacy_keras did to their imports."""

import ast

from tfrepro.catalog.imports import parse
from tfrepro.reports.bundle.sources import Sources


def importing_tf_keras(sources: Sources) -> Sources:
    """Return the sources with `tf_keras` in each import of `keras`. Every line keeps its number."""
    modules = {}
    for path, text in sources.modules.items():
        modules[path] = _rewritten(text) if path.endswith(".py") else text
    return Sources(_rewritten(sources.script), modules)


def _rewritten(source: str) -> str:
    tree = parse(source)
    if tree is None:
        return source
    lines = source.encode().split(b"\n")  # a node's columns count bytes
    edits = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                if _is_keras(alias.name):
                    edits.append((alias.lineno, alias.col_offset, _prefix(alias)))
        elif isinstance(node, ast.ImportFrom) and not node.level and _is_keras(node.module or ""):
            column = lines[node.lineno - 1].find(b"keras", node.col_offset)
            if column >= 0:
                edits.append((node.lineno, column, "tf_"))
    for number, column, prefix in sorted(edits, reverse=True):
        line = lines[number - 1]
        lines[number - 1] = line[:column] + prefix.encode() + line[column:]
    return b"\n".join(lines).decode()


def _is_keras(module: str) -> bool:
    return module.partition(".")[0] == "keras"


def _prefix(alias: ast.alias) -> str:
    """Return what to put before an imported name, so that it binds what it did."""
    if alias.asname:
        return "tf_"
    if alias.name == "keras":
        return "tf_keras as "
    return "tf_keras as keras, tf_"
