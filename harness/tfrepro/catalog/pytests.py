"""Tell a file of tests from a script, and make a script that runs one test."""

import ast
import contextlib
import fnmatch
import json
import re
import sys
from collections.abc import Iterable
from pathlib import Path, PurePath

from tfrepro.catalog import imports

CONFTEST = "conftest.py"
_OF_KERAS = ("test_step", "test_on_batch")
_Function = ast.FunctionDef | ast.AsyncFunctionDef
_DEFINITIONS = (_Function, ast.ClassDef, ast.Import, ast.ImportFrom, ast.Assign, ast.AnnAssign)
# With any of these, pytest does something for a test besides calling it.
_PREPARED = re.compile(
    r"autouse|pytestmark|def (?:setup_|setup\(|setUpModule|setUpClass|pytest_)|^from \.", re.MULTILINE
)
_UNDER_PYTEST = """\
import pytest


class FirstFailure:
    error = None

    def pytest_exception_interact(self, call):
        self.error = self.error or call.excinfo.value


if __name__ == "__main__":
    failure = FirstFailure()
    status = pytest.main([{}, "--capture=no", "--assert=plain"], plugins=[failure])
    raise failure.error or SystemExit(int(status))
"""


def named_as_tests(name: str) -> bool:
    return any(fnmatch.fnmatch(PurePath(name).name, pattern) for pattern in ("test_*.py", "*_test.py"))


def holds_tests(path: Path) -> bool:
    """Whether a file is meant for pytest. One that does its own work when it is started is a script."""
    tree = None
    with contextlib.suppress(*imports.UNREADABLE):
        tree = imports.parse(imports.decode(imports.read(path)))
    if tree is None:
        return False
    if guards := [node for node in tree.body if isinstance(node, ast.If) and imports.is_main_guard(node)]:
        return any("pytest.main" in ast.unparse(guard) for guard in guards)
    nodes = list(ast.walk(tree))
    called = {ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)}
    named = {node.id for node in nodes if isinstance(node, ast.Name)}
    has_tests = any(
        _is_test(node) and node.name not in (called if isinstance(node, ast.ClassDef) else named)
        for node in nodes
        if isinstance(node, _Function | ast.ClassDef)
        and (node.col_offset == 0 or isinstance(node, ast.ClassDef))
    )
    works = any(
        not (isinstance(node, _DEFINITIONS) or _is_text(node))
        or isinstance(getattr(node, "value", None), ast.Call)
        for node in tree.body
    )
    if not named_as_tests(path.name):
        return has_tests and not works
    if any(re.fullmatch(r"(unittest|.*test)\.main", name) and "pytest" not in name for name in called):
        return False
    return has_tests or not (works or _only_imports(tree))


def _only_imports(tree: ast.Module) -> bool:
    """Whether its work is to see that a library can be imported."""
    libraries = {name for _, name in imports.imports(tree)} - {"pytest", *sys.stdlib_module_names}
    plain = (isinstance(node, ast.Import) or _is_text(node) for node in tree.body)
    return bool(libraries) and all(plain)


def _is_text(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _is_test(node: ast.stmt) -> bool:
    if isinstance(node, ast.ClassDef):
        return (node.name.startswith("Test") or bool(node.bases)) and any(map(_is_test, node.body))
    return isinstance(node, _Function) and node.name.startswith("test") and node.name not in _OF_KERAS


def _is_case(node: ast.ClassDef) -> bool:
    return any(ast.unparse(base).endswith("TestCase") for base in node.bases)


def standalone(source: str, test: str, conftests: Iterable[str]) -> str | None:
    """Return the file without its other tests and with a call of this one, or None if it needs pytest."""
    tree, (name, _, method) = imports.parse(source), test.partition("::")
    if tree is None or any(map(_PREPARED.search, (source, *conftests))):
        return None
    own = next((node for node in tree.body if getattr(node, "name", None) == name), None)
    if isinstance(own, ast.ClassDef) and _is_case(own) and not own.decorator_list:
        inner = next((node for node in own.body if getattr(node, "name", None) == method), None)
        call, plain, others = f"{name}({json.dumps(method)}).debug()", _is_plain(inner, 1), [*own.body]
    else:
        call, plain, others, inner = f"{name}()", not method and _is_plain(own, 0), [], None
    if not plain:
        return None
    names = {getattr(node, "id", None) or getattr(node, "attr", None) for node in ast.walk(tree)}
    lines = source.split("\n")
    for node in (*tree.body, *others):
        spare = _is_test(node) and node not in (own, inner) and getattr(node, "name", "") not in names
        if spare or (isinstance(node, ast.If) and imports.is_main_guard(node)):
            first, last = (
                min(n.lineno for n in (node, *getattr(node, "decorator_list", ()))),
                node.end_lineno or 0,
            )
            lines[first - 1 : last] = ["\0"] * (last - first + 1)
    text = re.sub(r"\n*(?:\0\n?)+", "\n", "\n".join(lines))
    return f'{text.rstrip()}\n\n\nif __name__ == "__main__":\n    {call}\n'


def _is_plain(node: ast.stmt | None, parameters: int) -> bool:
    if not isinstance(node, ast.FunctionDef):
        return False
    return not (node.decorator_list or node.args.kwonlyargs) and len(node.args.args) == parameters


def under_pytest(arguments: Iterable[str], own_test: str | None = None) -> str:
    """Return a script that runs pytest, and ends with the exception of the first test that fails.

    `own_test` is one in the script's own file.
    """
    first = [] if own_test is None else [f"__file__ + {f'::{own_test}' if own_test else ''!r}"]
    return _UNDER_PYTEST.format(", ".join([*first, *map(repr, arguments)]))
