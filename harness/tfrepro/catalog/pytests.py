"""Tell a file of tests from a script, and make a script that runs one test."""

import ast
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
    path = PurePath(name)
    return path.suffix.lower() == ".py" and (path.stem.startswith("test_") or path.stem.endswith("_test"))


def holds_tests(path: Path) -> bool:
    """Whether a file is meant for pytest. One that does its own work when it is started is a script."""
    tree = imports.parse_file(path)
    if tree is None:
        return False
    guards = [node for node in tree.body if isinstance(node, ast.If) and imports.is_main_guard(node)]
    if guards:
        return any("pytest.main" in ast.unparse(guard) for guard in guards)
    has_tests = _has_uncalled_tests(tree)
    works = any(map(_does_work, tree.body))
    if not named_as_tests(path.name):
        return has_tests and not works
    return has_tests or not (works or _only_imports(tree))


def _has_uncalled_tests(tree: ast.Module) -> bool:
    nodes = list(ast.walk(tree))
    called = {ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)}
    named = {node.id for node in nodes if isinstance(node, ast.Name)}
    for node in nodes:
        if isinstance(node, ast.ClassDef) and _is_test(node) and node.name not in called:
            return True
        if isinstance(node, _Function) and node.col_offset == 0 and _is_test(node) and node.name not in named:
            return True
    return False


def _does_work(node: ast.stmt) -> bool:
    if isinstance(getattr(node, "value", None), ast.Call):
        return True
    return not (isinstance(node, _DEFINITIONS) or _is_text(node))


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


def is_test_case(node: ast.AST) -> bool:
    """Whether it is a class with a base such as `unittest.TestCase`."""
    if not isinstance(node, ast.ClassDef):
        return False
    return any(ast.unparse(base).endswith("TestCase") for base in node.bases)


def standalone(source: str, test: str, conftests: Iterable[str]) -> str | None:
    """Return the file without its other tests and with a call of this one, or None if it needs pytest."""
    tree = imports.parse(source)
    if tree is None or any(map(_PREPARED.search, (source, *conftests))):
        return None
    name, _, method = test.partition("::")
    own = _definition(tree.body, name)
    others = [node for node in tree.body if node is not own]
    if isinstance(own, ast.ClassDef) and is_test_case(own) and not own.decorator_list:
        inner = _definition(own.body, method)
        if not _is_plain(inner, 1):
            return None
        call = f"{name}({json.dumps(method)}).debug()"
        others += [node for node in own.body if node is not inner]
    elif not method and _is_plain(own, 0):
        call = f"{name}()"
    else:
        return None
    guards = [node for node in tree.body if isinstance(node, ast.If) and imports.is_main_guard(node)]
    text = without(source.split("\n"), [*unused_tests(tree, others), *guards])
    return f'{text.rstrip()}\n\n\nif __name__ == "__main__":\n    {call}\n'


def _definition(body: Iterable[ast.stmt], name: str) -> ast.stmt | None:
    for node in body:
        if getattr(node, "name", None) == name:
            return node
    return None


def unused_tests(tree: ast.Module, nodes: Iterable[ast.stmt]) -> list[ast.stmt]:
    """Return those of the statements that define a test which nothing in the file refers to."""
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    names |= {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    return [node for node in nodes if _is_test(node) and getattr(node, "name", "") not in names]


def without(lines: Iterable[str], nodes: Iterable[ast.stmt]) -> str:
    """Return a source without these statements, their decorators and the blank lines before them."""
    marked = list(lines)
    for node in nodes:
        first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
        for index in range(first - 1, node.end_lineno or 0):
            marked[index] = "\0"
    return re.sub(r"\n*(?:\0\n?)+", "\n", "\n".join(marked))


def _is_plain(node: ast.stmt | None, parameters: int) -> bool:
    if not isinstance(node, ast.FunctionDef):
        return False
    return not (node.decorator_list or node.args.kwonlyargs) and len(node.args.args) == parameters


def under_pytest(arguments: Iterable[str], own_test: str | None = None) -> str:
    """Return a script that runs pytest, and ends with the exception of the first test that fails.

    `own_test` is one in the script's own file.
    """
    expressions = [repr(argument) for argument in arguments]
    if own_test is not None:
        expressions.insert(0, f"__file__ + {node_id('', own_test)!r}")
    return _UNDER_PYTEST.format(", ".join(expressions))


def node_id(path: str, test: str | None) -> str:
    """Return a test's name as pytest takes it, or the path alone if no test is named."""
    return f"{path}::{test}" if test else path
