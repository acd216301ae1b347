"""Habits of style that no rule of ruff's keeps out."""

import ast

from support.cli import REPOSITORY

PREDICATES = {"bool", "any", "all", "isinstance", "startswith", "endswith", "exists", "is_file", "is_dir"}


def is_boolean(node):
    """Whether it evidently is one. `size or 0` is not: it gives a number."""
    if isinstance(node, ast.BoolOp):
        return not isinstance(node.values[-1], ast.Constant)
    if isinstance(node, ast.UnaryOp):
        return isinstance(node.op, ast.Not)
    if isinstance(node, ast.Call):
        return ast.unparse(node.func).rpartition(".")[2] in PREDICATES
    return isinstance(node, ast.Compare)


def misuses_a_boolean(node):
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
        return is_boolean(node.left) or is_boolean(node.right)
    if isinstance(node, ast.AugAssign) and isinstance(node.op, ast.Mult):
        return is_boolean(node.value)
    if isinstance(node, ast.Subscript) and isinstance(node.value, ast.Tuple | ast.List):
        return is_boolean(node.slice)
    return False


def lines_of_misuse(source):
    return sorted(node.lineno for node in ast.walk(ast.parse(source)) if misuses_a_boolean(node))


def test_nothing_is_multiplied_or_indexed_by_a_boolean():
    paths = [*REPOSITORY.glob("repros/*.py"), *REPOSITORY.glob("harness/**/*.py")]
    found = {str(path): lines_of_misuse(path.read_text()) for path in paths}
    assert {path: lines for path, lines in found.items() if lines} == {}


def test_each_form_is_seen():
    source = "'s' * (n > 1)\n(not a) * b\nn *= bool(a)\n[1] * (a and b)\n(a, b)[a < b]\n(size or 0) * MIB"
    assert lines_of_misuse(source) == [1, 2, 3, 4, 5]
