"""Small questions about syntax trees, and small changes to them."""

import ast
from collections.abc import Callable, Iterable, Iterator

Function = ast.FunctionDef | ast.AsyncFunctionDef
Import = ast.Import | ast.ImportFrom
Loop = ast.For | ast.AsyncFor | ast.While
Definition = Function | ast.ClassDef | Import
Trees = dict[str, ast.Module]  # by their files' paths
Parents = dict[ast.AST, ast.AST]


def walk(trees: Iterable[ast.AST]) -> Iterator[ast.AST]:
    for tree in trees:
        yield from ast.walk(tree)


def parents(trees: Iterable[ast.AST]) -> Parents:
    found = {}
    for node in walk(trees):
        for child in ast.iter_child_nodes(node):
            found[child] = node
    return found


def ancestors(node: ast.AST, parent_of: Parents) -> Iterator[ast.AST]:
    """Yield the nodes around a node, the innermost first."""
    while node in parent_of:
        node = parent_of[node]
        yield node


def rewrite(tree: ast.AST, change: Callable[[ast.stmt], Iterable[ast.stmt]]) -> None:
    """Replace each statement by those that `change` returns, the inner ones first.

    A block that is left empty gets a `pass`, unless it is an `else`, which goes.
    """
    for node in reversed(list(ast.walk(tree))):
        for field in ("body", "orelse", "finalbody"):
            block = getattr(node, field, None)
            if not (isinstance(block, list) and block):
                continue
            changed: list[ast.stmt] = []
            for statement in block:
                changed += change(statement)
            if not changed and field != "orelse":
                changed.append(ast.Pass())
            block[:] = changed


def substitute(tree: ast.AST, change: Callable[[ast.expr], ast.expr | None]) -> None:
    """Replace each expression for which `change` returns another, the outer ones first."""
    _Substitution(change).visit(tree)


class _Substitution(ast.NodeTransformer):
    def __init__(self, change: Callable[[ast.expr], ast.expr | None]) -> None:
        self._change = change

    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.expr):
            replacement = self._change(node)
            if replacement is not None:
                return replacement
        return self.generic_visit(node)


def head(node: ast.AST) -> list[ast.AST]:
    """Return what a statement consists of, without the statements inside it."""
    if not (isinstance(node, ast.stmt) and hasattr(node, "body")):
        return [node]
    inner = ast.stmt | ast.excepthandler | ast.match_case
    return [child for child in ast.iter_child_nodes(node) if not isinstance(child, inner)]


def words(nodes: Iterable[ast.AST]) -> frozenset[str]:
    """Return the names and attributes that these nodes mention."""
    found = set()
    for node in walk(nodes):
        if isinstance(node, ast.Name):
            found.add(node.id)
        elif isinstance(node, ast.Attribute):
            found.add(node.attr)
    return frozenset(found)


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


def bound(*nodes: ast.AST) -> set[str]:
    """Return the names that these statements bind in their own scope."""
    found = set()
    for node in nodes:
        if isinstance(node, Function | ast.ClassDef):
            found.add(node.name)
        elif isinstance(node, Import):
            found.update(alias.asname or alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.Name):
            if isinstance(node.ctx, ast.Store):
                found.add(node.id)
        elif not isinstance(node, ast.Lambda | ast.comprehension):  # which have a scope of their own
            found |= bound(*ast.iter_child_nodes(node))
    return found


def imported_names(nodes: Iterable[ast.AST]) -> set[str]:
    """Return the names that the imports among these nodes bind."""
    imports = [node for node in nodes if isinstance(node, Import)]
    return bound(*imports)


def parameters(function: Function) -> list[str]:
    return [node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)]


def local_names(function: Function) -> set[str]:
    """Return a function's parameters and the names that it binds, even those that it declares global."""
    return set(parameters(function)) | bound(*function.body)


def root(node: ast.AST) -> ast.Name | None:
    """Return the name at the start of a chain such as `a.b[1].c()`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call | ast.Starred):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node if isinstance(node, ast.Name) else None


def callee(node: ast.AST) -> str:
    """Return the last name of what a call calls, or "" for any other node."""
    match node:
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
            return name
    return ""


def has_call(node: ast.AST) -> bool:
    return any(isinstance(each, ast.Call) for each in ast.walk(node))


def is_docstring(node: ast.stmt) -> bool:
    """Whether a statement is a bare constant, which does nothing."""
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def is_future(node: ast.stmt) -> bool:
    return isinstance(node, ast.ImportFrom) and node.module == "__future__"


def statement_at(tree: ast.AST, line: int) -> ast.stmt | None:
    """Return the innermost statement that spans a line."""
    statements = [node for node in ast.walk(tree) if isinstance(node, ast.stmt)]
    around = [node for node in statements if node.lineno <= line <= (node.end_lineno or 0)]
    return max(around, key=lambda node: (node.lineno, node.col_offset), default=None)
