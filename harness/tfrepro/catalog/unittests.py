"""Know a file that ends in `unittest.main()` or its like, and make a script that runs one of its tests."""

import ast
import json
import re
from collections.abc import Sequence

from tfrepro.catalog import imports, pytests

_KNOWN_MAIN = re.compile(
    r"unittest\.(main|TestProgram)|absl\.testing\.absltest\.main|tensorflow(\.\w+)*\.(google)?test\.main"
)
_ONE_TEST = """\
def run_one_test(program):
    unittest.TestSuite([{0}({1})]).debug()
    raise SystemExit
"""
_LOADED_TESTS = """\
def tests_in(suite):
    for test in suite:
        if isinstance(test, unittest.BaseTestSuite):
            yield from tests_in(test)
        elif (type(test).__name__ + "::" + test._testMethodName + "::").startswith({0}):
            yield test


def run_one_test(program):
    unittest.TestSuite(tests_in(program.test)).debug()
    raise SystemExit
"""
_TAKE_OVER = """\
import unittest


{0}

unittest.TestProgram.runTests = run_one_test  # so that `main` ends with this test's exception

"""


class _MainCall:
    """Finds where a file hands over to unittest."""

    def __init__(self, tree: ast.Module) -> None:
        self._tree = tree
        self._imported = _imported_names(tree)
        self._functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
        self._has_cases = any(pytests.is_test_case(node) for node in ast.walk(tree))

    def statement(self) -> ast.stmt | None:
        """Return the top-level statement that leads to the call, unless the file may do other work."""
        if self._is_benchmark():
            return None
        return self._find(self._tree.body, frozenset())

    def has_set_up(self) -> bool:
        """Whether its `__main__` block does more than make the call, which an import would leave out."""
        block = self.statement()
        if not (isinstance(block, ast.If) and imports.is_main_guard(block)):
            return False
        for node in block.body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                continue
            return not (isinstance(node, ast.Expr) and self._is_main(_without_exit(node.value)))
        return False

    def _is_benchmark(self) -> bool:
        """Whether it has only benchmarks, which `tf.test.main()` runs without unittest."""
        classes = [node for node in self._tree.body if isinstance(node, ast.ClassDef)]
        return not self._has_cases and any("Benchmark" in node.name for node in classes)

    def _find(self, body: Sequence[ast.stmt], entered: frozenset[str]) -> ast.stmt | None:
        for node in body:
            if self._leads_to_main(node, entered, is_last=node is body[-1]):
                return node
        return None

    def _leads_to_main(self, node: ast.stmt, entered: frozenset[str], *, is_last: bool) -> bool:
        if isinstance(node, ast.If):
            if imports.is_main_guard(node):
                return self._find(node.body, entered) is not None
            # With `if "--test" in sys.argv`, the other branch or what follows is the file's real work.
            if node.orelse:
                return all(self._find(branch, entered) for branch in (node.body, node.orelse))
            return is_last and self._find(node.body, entered) is not None
        if isinstance(node, ast.With | ast.Try):
            return self._find(node.body, entered) is not None
        if isinstance(node, ast.Raise) and node.exc:
            return self._calls_main(node.exc, entered)
        if isinstance(node, ast.Expr) and _goes_on(node.value) and not is_last:
            return False
        if isinstance(node, ast.Expr | ast.Assign | ast.Return) and node.value:
            return self._calls_main(node.value, entered)
        return False

    def _calls_main(self, expression: ast.expr, entered: frozenset[str]) -> bool:
        """Whether it makes the call, itself or through a function of the file's, as `app.run(main)` does."""
        for node in ast.walk(expression):
            if self._is_main(node):
                return True
            if not isinstance(node, ast.Call):
                continue
            for named in (node.func, *node.args, *(keyword.value for keyword in node.keywords)):
                name = named.id if isinstance(named, ast.Name) else ""
                function = self._functions.get(name)
                if function and name not in entered and self._find(function.body, entered | {name}):
                    return True
        return False

    def _is_main(self, node: ast.AST) -> bool:
        if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name | ast.Attribute)):
            return False
        first, dot, rest = ast.unparse(node.func).partition(".")
        if first in self._functions:
            return False
        name = self._imported.get(first, first) + dot + rest
        if _KNOWN_MAIN.fullmatch(name):
            return True
        # Libraries wrap it. But `test.main()` in a file without test cases may well evaluate a model.
        is_wrapper = name.rpartition(".")[2] in ("main", "test_main") and not name.startswith("pytest.")
        return is_wrapper and self._has_cases


def _imported_names(tree: ast.Module) -> dict[str, str]:
    """Return the full name of whatever an import binds under a shorter one."""
    names = {}
    for node, _ in imports.imports(tree):
        if isinstance(node, ast.Import):
            names.update({alias.asname: alias.name for alias in node.names if alias.asname})
        elif isinstance(node, ast.ImportFrom):
            names.update({alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names})
    return names


def _without_exit(expression: ast.expr) -> ast.expr:
    """Return the `main()` of `sys.exit(main())`, and any other expression as it is."""
    if isinstance(expression, ast.Call) and ast.unparse(expression.func) == "sys.exit" and expression.args:
        return expression.args[0]
    return expression


def _goes_on(expression: ast.expr) -> bool:
    """Whether it is a call with `exit=False`."""
    return isinstance(expression, ast.Call) and "exit=False" in map(ast.unparse, expression.keywords)


def calls_main(tree: ast.Module | None) -> bool:
    return tree is not None and _MainCall(tree).statement() is not None


def has_set_up(tree: ast.Module | None) -> bool:
    """Whether a `__main__` block prepares for the tests before it calls `main`."""
    return tree is not None and _MainCall(tree).has_set_up()


def left_to_pytest(tree: ast.Module | None) -> list[str]:
    """Return the names of the file's tests that unittest passes over."""
    if tree is None:
        return []
    tests = pytests.unused_tests(tree, tree.body)
    return [getattr(node, "name", "") for node in tests if not getattr(node, "bases", None)]


def runs_own_tests(tree: ast.Module | None, test: str | None = None) -> bool:
    """Whether Python can start the file, and it then has unittest run its tests, or the one that is named."""
    if tree is None:
        return False
    if any(isinstance(node, ast.ImportFrom) and node.level for node in tree.body):
        return False
    if test is not None and not _may_be_loaded(tree, test):
        return False
    return calls_main(tree)


def _may_be_loaded(tree: ast.Module, test: str) -> bool:
    """Whether unittest may know what follows `::`. Only pytest runs functions and classes without a base."""
    if not test:
        return False
    for node in tree.body:
        if getattr(node, "name", None) == test.partition("::")[0].partition("[")[0]:
            return isinstance(node, ast.ClassDef) and bool(node.bases)
    return True


def standalone(source: str, test: str) -> str:
    """Return the file with a `main` that runs only this test, and without the others where that is safe."""
    tree = imports.parse(source)
    call = _MainCall(tree).statement() if tree else None
    if tree is None or call is None:
        return source
    case, _, method = test.partition("::")
    defined = {getattr(node, "name", ""): node for node in tree.body}
    spare: list[ast.stmt] = []
    if method and case in defined and "load_tests" not in defined:
        runner = _ONE_TEST.format(case, json.dumps(method))
        spare = _other_tests(tree, defined[case], method)
    else:
        runner = _LOADED_TESTS.format(json.dumps(f"{test}::" if test else ""))
    lines = source.split("\n")
    lines[call.lineno - 1] = _TAKE_OVER.format(runner) + lines[call.lineno - 1]
    return pytests.without(lines, spare)


def _other_tests(tree: ast.Module, case: ast.stmt, method: str) -> list[ast.stmt]:
    """Return the tests that nothing refers to. A parameterized test's name begins with its function's."""
    spare = [node for node in tree.body if pytests.is_test_case(node) and node is not case]
    siblings = [node for node in getattr(case, "body", ()) if isinstance(node, ast.FunctionDef)]
    if any(method.startswith(node.name) for node in siblings):
        spare += [node for node in siblings if not method.startswith(node.name)]
    return pytests.unused_tests(tree, spare)
