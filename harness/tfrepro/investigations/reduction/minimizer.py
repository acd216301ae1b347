"""Remove statements and expressions from a file, with pysource-minimize doing the search.

It is steered away from candidates that would seldom hold or would read badly.
"""

import ast
from collections.abc import Sequence
from typing import Any

from pysource_minimize._minimize_structure import MinimizeStructure

from tfrepro.catalog import syntax
from tfrepro.catalog.syntax import Definition
from tfrepro.investigations.reduction.draft import Best

# No part of one of these is a value of the same sort as the whole.
_UNLIKE_THEIR_PARTS = ast.Attribute | ast.Lambda | ast.Compare | ast.Slice | ast.Tuple | ast.Dict


def minimize(best: Best, path: str, *, expressions: bool) -> None:
    """Make one pass over a file of the draft, for whole statements or else for what is inside them."""
    _Minimizer(best, path, expressions=expressions)  # the library searches as it is constructed


class _Minimizer(MinimizeStructure):  # type: ignore[misc]
    """Its public methods override the library's."""

    def __init__(self, best: Best, path: str, *, expressions: bool) -> None:
        self._best = best
        self._path = path
        self._expressions = expressions
        self._statement_values: set[int] = set()  # the ids of the expressions that are whole statements
        super().__init__(best.draft.trees()[path], self._accepts, lambda *_: None)

    def _accepts(self, tree: ast.Module) -> bool:
        try:
            candidate = self._best.draft.with_trees({self._path: tree})
        except (AttributeError, TypeError, ValueError, IndexError):  # it is no valid tree
            return False
        return candidate == self._best.draft or self._best.offer(candidate)

    def minimize_list(self, nodes: list[Any], terminal: Any = None, minimal: int = 0) -> Any:
        if nodes and all(isinstance(node, ast.stmt) for node in nodes):
            self._minimize_block(nodes)
            return nodes
        are_clauses = all(isinstance(node, ast.alias | ast.excepthandler | ast.match_case) for node in nodes)
        if are_clauses or self._expressions:
            return super().minimize_list(nodes, terminal, minimal)
        return nodes

    def _minimize_block(self, block: Sequence[ast.stmt]) -> None:
        """Minimize uses before definitions, so that no trial is spent inside what will go anyway."""
        uses = [node for node in block if not isinstance(node, Definition)]
        if not self._expressions:
            uses = self._remove_some(uses)
        for node in reversed(uses):
            self.minimize(node)

        definitions: list[ast.stmt] = [node for node in block if isinstance(node, Definition)]
        if self._expressions:
            for node in reversed(definitions):
                self.minimize(node)
        else:
            self._minimize_definitions(definitions)

    def _minimize_definitions(self, pending: list[ast.stmt]) -> None:
        """Remove the definitions that nothing reads, and minimize the others, which may leave more unread."""
        needed: set[ast.stmt] = set()  # although nothing reads their names
        while pending:
            used = syntax.used(self._best.draft.trees().values())
            unread = [node for node in pending if node not in needed and not syntax.bound(node) & used]
            others = [node for node in pending if node not in unread]
            if unread and self.try_without(unread):
                pending = others
            elif others:
                pending.remove(others[-1])
                self.minimize(others[-1])
            else:
                pending = self._remove_some(unread)
                needed.update(pending)

    def _remove_some(self, nodes: Sequence[ast.stmt]) -> list[ast.stmt]:
        """Remove as many of these statements as can go, and return the rest."""
        if not nodes or self.try_without(nodes):
            return []
        return list(super().minimize_list(list(nodes), lambda _: None))

    def minimize_stmt(self, node: ast.AST) -> None:
        if isinstance(node, ast.Expr):
            self._statement_values.add(id(node.value))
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
        """Try to replace a node by one of its children."""
        suitable = [child for child in children if self._may_replace(node, child)]
        return bool(super().try_only(node, *suitable))

    def _may_replace(self, node: ast.AST, child: Any) -> bool:
        if not child:
            return False
        if isinstance(child, list):  # a block, in the place of its `if`, loop or `with`
            is_block = isinstance(child[0], ast.stmt)
            return is_block and not isinstance(node, Definition) and not self._expressions
        if isinstance(node, ast.stmt):  # `f()` in the place of `x = f()`
            return self._expressions and isinstance(node, ast.Assign) and isinstance(child, ast.Call)
        if id(node) in self._statement_values and not syntax.has_call(child):
            return False  # the statement would do nothing
        if isinstance(node, _UNLIKE_THEIR_PARTS):
            return False
        if any(child is getattr(node, field, None) for field in ("func", "slice", "test")):
            return False  # nor is a call like its function, an item like its index, or a choice like its test
        return isinstance(node, ast.BinOp) or not isinstance(child, ast.Constant)
