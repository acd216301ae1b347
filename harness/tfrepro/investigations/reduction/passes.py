"""The ways to make a source smaller. Each offers candidates, and goes on from those that are accepted.

pysource-minimize does the search. It is steered away from candidates that would seldom hold or read badly.
"""

import ast
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Protocol

from pysource_minimize._minimize_structure import MinimizeStructure

from tfrepro.investigations.reduction import inlining, syntax
from tfrepro.investigations.reduction.draft import Draft
from tfrepro.investigations.reduction.guards import SEEDING
from tfrepro.investigations.reduction.syntax import Definition

# These numbers are no sizes, or are the very wait.
_NOT_SIZES = ("axis", "seed", "verbose", "random_state", "timeout", "perm", "maxlen", "maxsize")
_NOT_SIZED = (*SEEDING, "sleep", "wait", "round", "exit")


class Best(Protocol):
    @property
    def draft(self) -> Draft: ...

    def offer(self, candidate: Draft, *, same_work: bool = False, resized: bool = False) -> bool:
        """Try a candidate, and make it the draft if it has the trouble.

        `same_work` says that it was only rewritten, and `resized` that one number changed everywhere.
        """


def unused(best: Best) -> None:
    """Remove at once all that is defined and never read."""
    trees, before = best.draft.trees(), None
    members = {m for node in syntax.walk(trees.values()) if isinstance(node, ast.ClassDef) for m in node.body}

    def keep(node: ast.stmt) -> list[ast.stmt]:
        plain = isinstance(node, ast.Assign) and all(isinstance(target, ast.Name) for target in node.targets)
        calls = any(isinstance(each, ast.Call) for each in ast.walk(node))
        spare = (plain and not calls) or isinstance(node, Definition)
        return [] if spare and node not in members and _is_unread(node, names) else [node]

    while before != (names := syntax.used(trees.values()) | _imported_names(trees)):
        before = names
        for tree in trees.values():
            syntax.rewrite(tree, keep)
    best.offer(best.draft.with_trees(trees))


def statements(best: Best) -> None:
    for path in best.draft.files:
        _Minimizer(best, path, expressions=False)


def expressions(best: Best) -> None:
    for path in best.draft.files:
        _Minimizer(best, path, expressions=True)


def modules(best: Best) -> None:
    if trees := inlining.modules(best.draft.trees(), best.draft.names):
        best.offer(best.draft.with_trees(trees), same_work=True)


def functions(best: Best) -> None:
    """Inline the script's functions that are called once, all together or else one by one."""
    main = best.draft.main
    for together in (True, False):
        tree, tried = best.draft.trees()[main], set[str]()
        while name := next((n for n in inlining.functions(tree, tried) if inlining.function(tree, n)), None):
            tried.add(name)
            if not together:
                best.offer(best.draft.with_trees({main: tree}))
                tree = best.draft.trees()[main]
        if together and (not tried or best.offer(best.draft.with_trees({main: tree}))):
            return


def variables(best: Best) -> None:
    """Put a short value in the place of the variable that holds it, if that is used once."""
    tried = set[tuple[str, str]]()
    for path in best.draft.files:
        while found := inlining.variable(tree := best.draft.trees()[path], tried):
            tried.add(found)
            best.offer(best.draft.with_trees({path: tree}))


def chains(best: Best) -> None:
    """Drop one call from a chain such as `data.shuffle(8).batch(4)`."""

    def links(trees: syntax.Trees) -> Iterator[ast.Call]:
        for node in syntax.walk(trees.values()):
            match node:
                case ast.Call(func=ast.Attribute(value=ast.Call() | ast.Name() as inner)) if (
                    isinstance(inner, ast.Call) or inner.id not in libraries
                ) and node not in alone:
                    yield node

    position = 0
    while True:
        trees = best.draft.trees()
        nodes = list(syntax.walk(trees.values()))
        libraries = {
            name for n in nodes if isinstance(n, ast.Import | ast.ImportFrom) for name in syntax.bound(n)
        }
        alone = {node.value for node in nodes if isinstance(node, ast.Expr)}
        if not (left := list(links(trees))[position:]):
            return
        for tree in trees.values():
            syntax.Substitute({left[0]: left[0].func.value}.get).visit(tree)  # type: ignore[attr-defined, arg-type]
        position += not best.offer(best.draft.with_trees(trees))


def arguments(best: Best) -> None:
    if best.draft.args:
        best.offer(replace(best.draft, args=False))


def numbers(best: Best) -> None:
    """Lower each size to 1 or a small power of two: first wherever it stands, since shapes must agree."""

    def lower(value: int, chosen: Callable[[list[ast.Constant]], list[ast.Constant]], resized: bool) -> None:
        start, options = best.draft, [1 << shift for shift in range((value - 1).bit_length())]
        low, high = 0, len(options)
        while low < high:
            middle, trees = 0 if low == 0 else min(2 * low, (low + high) // 2), start.trees()
            for node in chosen(_sizes(trees)):
                node.value = options[middle]
            low, high = (
                (low, middle) if best.offer(start.with_trees(trees), resized=resized) else (middle + 1, high)
            )

    values = [_value(node) for node in _sizes(best.draft.trees())]
    for value in sorted({value for value in values if value > 2}, reverse=True):
        lower(value, lambda nodes, value=value: [n for n in nodes if n.value == value], True)  # type: ignore[misc]
    values = [_value(node) for node in _sizes(best.draft.trees())]
    for at, value in enumerate(values):
        if value > 4 and values.count(value) > 1:
            lower(value, lambda nodes, at=at: [nodes[at]], False)  # type: ignore[misc]


def _value(node: ast.Constant) -> int:
    assert isinstance(node.value, int)
    return node.value


def _sizes(trees: syntax.Trees) -> list[ast.Constant]:
    nodes = list(syntax.walk(trees.values()))
    fixed = [n for n in nodes if getattr(n, "arg", "") in _NOT_SIZES or syntax.callee(n) in _NOT_SIZED]
    left = set(syntax.walk([*fixed, *(n for n in nodes if isinstance(n, ast.UnaryOp))]))
    return [n for n in nodes if isinstance(n, ast.Constant) and type(n.value) is int and n not in left]


def _imported_names(trees: syntax.Trees) -> set[str]:
    """Return the names that are read under another."""
    return {node.name for node in syntax.walk(trees.values()) if isinstance(node, ast.alias) and node.asname}


def _is_unread(node: ast.stmt, names: set[str]) -> bool:
    own = syntax.bound(node)
    return not (
        own & names or "*" in own or syntax.is_future(node) or getattr(node, "name", "").startswith("test")
    )


class _Minimizer(MinimizeStructure):  # type: ignore[misc]
    """Makes one pass over a file as it is constructed."""

    def __init__(self, best: Best, path: str, *, expressions: bool) -> None:
        trees = best.draft.trees()
        self._best, self._path, self._expressions = best, path, expressions
        self._wholes = set[int]()  # the calls that are statements of their own
        super().__init__(trees[path], self._check, lambda *_: None)

    def _check(self, tree: ast.Module) -> bool:
        try:
            candidate = self._best.draft.with_trees({self._path: tree})
        except (AttributeError, TypeError, ValueError, IndexError):  # it is no valid tree
            return False
        return candidate == self._best.draft or self._best.offer(candidate)

    def minimize_list(self, nodes: list[Any], terminal: Any = None, minimal: int = 0) -> Any:
        if not (nodes and all(isinstance(node, ast.stmt) for node in nodes)):
            always = all(isinstance(node, ast.alias | ast.excepthandler | ast.match_case) for node in nodes)
            return super().minimize_list(nodes, terminal, minimal) if always or self._expressions else nodes
        # Uses come before definitions, so that no trial is spent on the inside of what will go anyway.
        work = [node for node in nodes if not isinstance(node, Definition)]
        for node in reversed(work if self._expressions else self._remove(work)):
            self.minimize(node)
        pending: list[ast.stmt] = [node for node in nodes if isinstance(node, Definition)]
        needed = set[ast.stmt]()  # although nothing reads their names
        while pending:
            names = syntax.used(self._best.draft.trees().values())
            spare = [n for n in pending if not (self._expressions or n in needed or syntax.bound(n) & names)]
            if spare and self.try_without(spare):
                pending = [node for node in pending if node not in spare]
            elif read := [node for node in pending if node not in spare]:
                pending.remove(read[-1])
                self.minimize(read[-1])
            else:
                needed.update(pending := self._remove(spare))
        return nodes

    def _remove(self, nodes: Sequence[ast.stmt]) -> list[ast.stmt]:
        if not nodes or self.try_without(nodes):
            return []
        return list(super().minimize_list(list(nodes), lambda _: None))

    def minimize_stmt(self, node: ast.AST) -> None:
        if isinstance(node, ast.Expr):
            self._wholes.add(id(node.value))
        super().minimize_stmt(node)

    def minimize_expr(self, node: ast.AST) -> None:
        if self._expressions:
            super().minimize_expr(node)

    def minimize_pattern(self, node: ast.AST) -> None:
        """Leave a `case` as it is. The library does not know every pattern."""

    def minimize_args_of(self, node: ast.AST) -> bool:
        return False  # a parameter can go only together with the arguments for it

    def try_node(self, old: ast.AST, new: ast.AST) -> bool:
        return False  # each of these invents a value or a name

    def try_only(self, node: ast.AST, *children: Any) -> bool:
        return bool(
            super().try_only(node, *(child for child in children if self._may_stand_for(node, child)))
        )

    def _may_stand_for(self, node: ast.AST, child: Any) -> bool:
        if isinstance(child, list):
            unwraps = bool(child) and isinstance(child[0], ast.stmt) and not isinstance(node, Definition)
            return unwraps and not self._expressions
        if isinstance(node, ast.stmt):
            return self._expressions and isinstance(node, ast.Assign) and isinstance(child, ast.Call)
        parts = (getattr(node, name, None) for name in ("func", "slice", "test"))
        idle = id(node) in self._wholes and not any(
            isinstance(each, ast.Call) for each in ast.walk(child or node)
        )
        unlike = isinstance(node, ast.Attribute | ast.Lambda | ast.Compare | ast.Slice | ast.Tuple | ast.Dict)
        return not (
            idle
            or unlike
            or child in parts
            or (isinstance(child, ast.Constant) and not isinstance(node, ast.BinOp))
        )
