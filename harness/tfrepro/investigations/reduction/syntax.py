"""Small questions about syntax trees."""

import ast
from collections.abc import Callable, Iterable, Iterator

Function = ast.FunctionDef | ast.AsyncFunctionDef
Loop = ast.For | ast.AsyncFor | ast.While
Definition = Function | ast.ClassDef | ast.Import | ast.ImportFrom
Trees = dict[str, ast.Module]


def walk(trees: Iterable[ast.AST]) -> Iterator[ast.AST]:
    return (node for tree in trees for node in ast.walk(tree))


def parents(trees: Iterable[ast.AST]) -> dict[ast.AST, ast.AST]:
    return {child: node for node in walk(trees) for child in ast.iter_child_nodes(node)}


def ancestors(node: ast.AST, above: dict[ast.AST, ast.AST]) -> Iterator[ast.AST]:
    while node in above:
        yield (node := above[node])


def blocks(tree: ast.AST) -> Iterator[list[ast.stmt]]:
    for node in ast.walk(tree):
        for name in ("body", "orelse", "finalbody"):
            if isinstance(block := getattr(node, name, None), list) and block:
                yield block


def rewrite(tree: ast.AST, change: Callable[[ast.stmt], Iterable[ast.stmt]]) -> None:
    """Replace each statement by those that `change` returns, the inner ones first."""
    for node in reversed(list(ast.walk(tree))):
        for name in ("body", "orelse", "finalbody"):
            if isinstance(block := getattr(node, name, None), list) and block:
                new = [each for statement in block for each in change(statement)]
                block[:] = new or [ast.Pass()] * (name != "orelse")


def head(node: ast.AST) -> list[ast.AST]:
    """Return what a statement consists of, without the statements inside it."""
    inner = ast.stmt | ast.excepthandler | ast.match_case
    own = [child for child in ast.iter_child_nodes(node) if not isinstance(child, inner)]
    return own if hasattr(node, "body") and isinstance(node, ast.stmt) else [node]


def words(nodes: Iterable[ast.AST]) -> frozenset[str]:
    """Return the names and attributes that these nodes mention."""
    found = (getattr(node, "id", None) or getattr(node, "attr", None) for node in walk(nodes))
    return frozenset(filter(None, found))


def used(trees: Iterable[ast.AST]) -> set[str]:
    """Return the names that are read, as names or as attributes."""
    found = set()
    for node in walk(trees):
        match node:
            case ast.Name(id=name, ctx=ast.Load() | ast.Del()) | ast.Attribute(attr=name):
                found.add(name)
            case ast.AugAssign(target=ast.Name(id=name)):
                found.add(name)
    return found


def bound(node: ast.AST) -> set[str]:
    """Return the names that a statement binds in its own scope."""
    if isinstance(node, Function | ast.ClassDef):
        return {node.name}
    if isinstance(node, ast.Import | ast.ImportFrom):
        return {alias.asname or alias.name.partition(".")[0] for alias in node.names}
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Store) else set()
    scoped = isinstance(node, ast.Lambda | ast.comprehension)
    return set() if scoped else {name for child in ast.iter_child_nodes(node) for name in bound(child)}


def parameters(function: Function) -> list[str]:
    return [node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)]


def root(node: ast.AST) -> ast.Name | None:
    """Return the name at the start of a chain such as `a.b[1].c()`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call | ast.Starred):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node if isinstance(node, ast.Name) else None


def callee(node: ast.AST) -> str:
    """Return the last name of what a call calls, or "" for any other node."""
    function = node.func if isinstance(node, ast.Call) else None
    return str(getattr(function, "attr", None) or getattr(function, "id", ""))


def is_text(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def is_future(node: ast.stmt) -> bool:
    return isinstance(node, ast.ImportFrom) and node.module == "__future__"


def statement_at(tree: ast.AST, line: int) -> ast.stmt | None:
    statements = (node for node in ast.walk(tree) if isinstance(node, ast.stmt))
    around = (node for node in statements if node.lineno <= line <= (node.end_lineno or 0))
    return max(around, key=lambda node: (node.lineno, node.col_offset), default=None)


class Substitute(ast.NodeTransformer):
    """Replaces each expression for which `change` returns another."""

    def __init__(self, change: Callable[[ast.expr], ast.expr | None]) -> None:
        self._change = change

    def visit(self, node: ast.AST) -> ast.AST:
        return (isinstance(node, ast.expr) and self._change(node)) or self.generic_visit(node)
