"""Which statements decide the value of an expression.

Names are followed as they are written, with no regard to order or to aliases.
"""

import ast
import collections
import functools
from collections.abc import Iterable, Iterator

from tfrepro.catalog import syntax
from tfrepro.catalog.syntax import Function, Loop, Trees

# The function that a name is local to, if any, and the name. All attributes of one name are one variable,
# whose name starts with a dot.
Variable = tuple[Function | None, str]


class DataFlow:
    def __init__(self, trees: Trees) -> None:
        self.nodes = list(syntax.walk(trees.values()))
        self.calls = [node for node in self.nodes if isinstance(node, ast.Call)]
        self.parent_of = syntax.parents(trees.values())
        self._locals: dict[Function, set[str]] = {}

    def conditions(self, node: ast.AST) -> list[ast.stmt]:
        """Return the `if` statements and loops around a node, within its function."""
        found: list[ast.stmt] = []
        for outer in syntax.ancestors(node, self.parent_of):
            if isinstance(outer, Function):
                break
            if isinstance(outer, ast.If | Loop):
                found.append(outer)
        return found

    def deciding(self, nodes: Iterable[ast.AST], within: set[ast.AST] | None = None) -> set[ast.AST]:
        """Return these nodes, all that gives their variables a value, and the conditions under which it does.

        With `within`, only the writers among those nodes are followed, and no conditions.
        """
        found = set()
        pending = list(nodes)
        while pending:
            node = pending.pop()
            if node in found:
                continue
            found.add(node)
            for writer in self._writers_for(node):
                if within is None:
                    pending += [writer, *self.conditions(writer)]
                elif writer in within:
                    pending.append(writer)
        return found

    def _writers_for(self, node: ast.AST) -> Iterator[ast.AST]:
        """Yield what gives a value to the variables that a node mentions, outside any block of its own."""
        for part in syntax.walk(syntax.head(node)):
            if isinstance(part, ast.Name):
                yield from self._writers.get(self._variable(part.id, part), ())
            elif isinstance(part, ast.Attribute):
                yield from self._writers.get(_attribute(part.attr), ())

    @functools.cached_property
    def _writers(self) -> dict[Variable, list[ast.AST]]:
        """For each variable, what assigns to it, calls its methods, or is passed or returned as it."""
        found: dict[Variable, list[ast.AST]] = collections.defaultdict(list)
        for node in self.nodes:
            if isinstance(node, Function):
                returns = [each for each in ast.walk(node) if isinstance(each, ast.Return | ast.Yield)]
                found[self._variable(node.name, node)] += returns
                found[_attribute(node.name)] += returns
                arguments = [*self._calls_of(node), *node.args.defaults]
                for parameter in syntax.parameters(node):
                    found[node, parameter] += arguments
            elif isinstance(node, ast.stmt) and not isinstance(node, ast.ClassDef):
                for variable in self._changed_by(node):
                    found[variable].append(node)
        return found

    def _calls_of(self, function: Function) -> list[ast.Call]:
        name = function.name
        if name == "__init__":  # it is called by its class's name
            name = getattr(self.parent_of[function], "name", "")
        return [call for call in self.calls if syntax.callee(call) == name]

    def _changed_by(self, statement: ast.stmt) -> Iterator[Variable]:
        for target in _targets(statement):
            if isinstance(target, ast.Attribute):
                yield _attribute(target.attr)
            name = syntax.root(target)
            # A change to `self` or a module would tie every use of it to every other.
            if name and name.id != "self" and name.id not in self._imported:
                yield self._variable(name.id, name)

    @functools.cached_property
    def _imported(self) -> set[str]:
        return syntax.imported_names(self.nodes)

    def _variable(self, name: str, at: ast.AST) -> Variable:
        """Return the variable that a name means where this node stands."""
        for outer in syntax.ancestors(at, self.parent_of):
            if isinstance(outer, Function) and name in self._locals_of(outer):
                return outer, name
        return None, name

    def _locals_of(self, function: Function) -> set[str]:
        if function not in self._locals:
            names = syntax.local_names(function)
            for node in ast.walk(function):
                if isinstance(node, ast.Global | ast.Nonlocal):
                    names.difference_update(node.names)
            self._locals[function] = names
        return self._locals[function]


def _attribute(name: str) -> Variable:
    return None, f".{name}"


def _targets(statement: ast.stmt) -> Iterator[ast.AST]:
    """Yield what a statement may change: what it assigns to or deletes, or whose method it calls."""
    for part in syntax.walk(syntax.head(statement)):
        if isinstance(getattr(part, "ctx", None), ast.Store | ast.Del):
            yield part
    match statement:
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=receiver))):
            yield receiver
