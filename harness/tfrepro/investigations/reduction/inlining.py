"""Put functions and variables that are used once in the place of their use.

Where names would clash, nothing is inlined. A tree is changed in place, and only if something is inlined.
"""

import ast
import collections
from collections.abc import Collection, Sequence

from tfrepro.catalog import syntax
from tfrepro.catalog.syntax import Function

MAX_VALUE_LENGTH = 32  # the characters of a variable's value
MAX_LINE_LENGTH = 80  # and of the statement that it goes into

CallSite = ast.Expr | ast.Assign
Assignment = tuple[str, str]  # a variable's name, and the source of its value
_NEEDS_A_FUNCTION = ast.Return | ast.Yield | ast.YieldFrom | ast.Global | ast.Nonlocal


def inline_a_function(tree: ast.Module, skip: Collection[str]) -> str | None:
    """Inline the last function that is used once and can be inlined. Returns its name, or None."""
    uses = collections.Counter(node.id for node in ast.walk(tree) if isinstance(node, ast.Name))
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    definitions = collections.Counter(function.name for function in functions)
    for function in reversed(functions):
        name = function.name
        if uses[name] == 1 and definitions[name] == 1 and name not in skip and _inline(tree, function):
            return name
    return None


def _inline(tree: ast.Module, function: ast.FunctionDef) -> bool:
    """Inline a function whose call is a whole statement at the top level, and return whether it was."""
    site = _call_site(tree, function.name)
    body, returned = _body_and_returned(function)
    if site is None or function.decorator_list or _needs_a_function(body, returned):
        return False
    assert isinstance(site.value, ast.Call)
    arguments = _arguments(function, site.value)
    if arguments is None:
        return False
    new_names = syntax.bound(*body) | set(arguments)
    if new_names & syntax.words(arguments.values()):
        return False
    position = _position(tree, function, site, new_names)
    if position is None:
        return False

    inlined: list[ast.stmt] = []
    for name, value in arguments.items():
        inlined.append(ast.Assign([ast.Name(name, ast.Store())], value))
    inlined += body
    site.value = returned or ast.Constant(None)
    if isinstance(site, ast.Assign):
        if not _assigns_to_itself(site):
            inlined.append(site)
    elif returned:
        inlined.append(site)
    tree.body.remove(site)
    tree.body[position:position] = inlined
    tree.body.remove(function)
    return True


def _call_site(tree: ast.Module, name: str) -> CallSite | None:
    """Return the top-level statement that is `name(...)` or `x = name(...)`."""
    for node in tree.body:
        if isinstance(node, CallSite) and isinstance(node.value, ast.Call):
            called = node.value.func
            if isinstance(called, ast.Name) and called.id == name:
                return node
    return None


def _body_and_returned(function: ast.FunctionDef) -> tuple[list[ast.stmt], ast.expr | None]:
    """Return a function's statements without a final `return`, and the value of that."""
    last = function.body[-1]
    if isinstance(last, ast.Return):
        return function.body[:-1], last.value
    return function.body, None


def _needs_a_function(body: Sequence[ast.stmt], returned: ast.expr | None) -> bool:
    """Whether this code has anything that cannot stand at the top level."""
    own: list[ast.AST] = [node for node in body if not isinstance(node, Function | ast.ClassDef)]
    if returned:
        own.append(returned)
    return any(isinstance(node, _NEEDS_A_FUNCTION) for node in syntax.walk(own))


def _arguments(function: ast.FunctionDef, call: ast.Call) -> dict[str, ast.expr] | None:
    """Return each parameter's value in a call, or None if they cannot be matched up.

    A parameter that is given a variable of its own name is left out.
    """
    if any(isinstance(argument, ast.Starred) for argument in call.args):
        return None
    names = [parameter.arg for parameter in function.args.args]
    values = dict(zip(reversed(names), reversed(function.args.defaults), strict=False))
    values.update(zip(names, call.args, strict=False))
    for keyword in call.keywords:
        if keyword.arg is None:  # as in `f(**options)`
            return None
        values[keyword.arg] = keyword.value
    if set(values) != set(syntax.parameters(function)):
        return None
    return {name: value for name, value in values.items() if not _reads(value, name)}


def _position(tree: ast.Module, function: ast.FunctionDef, site: CallSite, new_names: set[str]) -> int | None:
    """Return the index at which a function's body can stand, given the names that it will bind there.

    That is at its call, or else before the script's own first use of one of those names.
    """
    assigned = syntax.bound(site)
    clashing = new_names - assigned
    definitions = [node for node in tree.body if isinstance(node, syntax.Definition) and node is not function]
    if clashing & (_globals_read(definitions) | syntax.bound(*definitions)):
        return None
    call_index = tree.body.index(site)
    earlier = [node for node in tree.body[:call_index] if node is not function]
    for index, node in enumerate(earlier):
        if syntax.bound(node) & clashing:
            # The body would move up past these, which it can if neither depends on the other.
            passed = earlier[index:]
            needed = (syntax.used([function, site]) - new_names) | assigned
            if syntax.bound(*passed) & needed or syntax.used(passed) & assigned:
                return None
            return tree.body.index(node)
    return call_index


def _assigns_to_itself(node: ast.Assign) -> bool:
    return len(node.targets) == 1 and ast.unparse(node.targets[0]) == ast.unparse(node.value)


def inline_a_variable(tree: ast.Module, skip: Collection[Assignment]) -> Assignment | None:
    """Inline one variable that a later, simple statement of its block reads. Returns which, or None."""
    scopes: list[ast.Module | Function] = [tree]
    scopes += [node for node in ast.walk(tree) if isinstance(node, Function)]
    for scope in scopes:
        if inlined := _inline_a_variable_of(scope.body, skip):
            return inlined
    return None


def _inline_a_variable_of(block: list[ast.stmt], skip: Collection[Assignment]) -> Assignment | None:
    definitions = [node for node in block if isinstance(node, Function | ast.ClassDef)]
    statements = [node for node in block if node not in definitions]
    captured = _globals_read(definitions)
    for index, node in enumerate(statements):
        match node:
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                source = ast.unparse(value)
                if (name, source) in skip or name in captured or len(source) > MAX_VALUE_LENGTH:
                    continue
                reader = _only_reader(name, statements[index + 1 :])
                if reader and len(ast.unparse(reader)) + len(source) <= MAX_LINE_LENGTH:
                    _replace_reads(reader, name, value)
                    block.remove(node)
                    return name, source
    return None


def _only_reader(name: str, later: Sequence[ast.stmt]) -> ast.stmt | None:
    """Return the simple statement that alone reads a variable, and only once, before it is set again."""
    readers = []  # once for each read
    for statement in later:
        for node in ast.walk(statement):
            if _reads(node, name):
                readers.append(statement)
        if isinstance(statement, ast.Assign) and name in syntax.bound(statement):
            break
    if len(readers) == 1 and not hasattr(readers[0], "body"):
        return readers[0]
    return None


def _replace_reads(statement: ast.stmt, name: str, value: ast.expr) -> None:
    syntax.substitute(statement, lambda node: value if _reads(node, name) else None)


def _reads(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Load)


def _globals_read(definitions: Sequence[ast.stmt]) -> set[str]:
    """Return the names that these definitions mention, other than those local to their functions."""
    found = set()
    for definition in definitions:
        mentioned = set()
        local = set()
        for node in ast.walk(definition):
            if isinstance(node, ast.Name):
                mentioned.add(node.id)
            elif isinstance(node, Function):
                local |= syntax.local_names(node)
        found |= mentioned - local
    return found
