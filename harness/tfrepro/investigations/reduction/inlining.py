"""Put the project's modules, and functions and variables that are used once, in the place of their use.

Where names would clash, nothing is inlined.
"""

import ast
import collections
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath

from tfrepro.catalog.imports import is_main_guard
from tfrepro.investigations.reduction import syntax
from tfrepro.investigations.reduction.syntax import Function, Trees

SHORT, LONGEST_LINE = 32, 80


def _dotted(name: str) -> str:
    return name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def absolute(tree: ast.Module, name: str) -> ast.Module:
    """Make the relative imports of the module at this path absolute."""
    package = PurePosixPath(name).parent.parts
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and 0 < node.level <= len(package):
            inside = package[: len(package) - node.level + 1]
            node.module, node.level = ".".join([*inside, *filter(None, [node.module])]), 0
    return tree


def _loads(node: ast.AST) -> Iterator[str]:
    """Yield each module that an import may load, packages first."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        for parts in ((start + alias.name).split(".") for alias in node.names):
            yield from (".".join(parts[:end]) for end in range(1, len(parts) + 1))


def imported(trees: Trees, names: Mapping[str, str]) -> set[str]:
    """Return the paths of the modules that some file imports."""
    loaded = {module for node in syntax.walk(trees.values()) for module in _loads(node)}
    return {path for path, name in names.items() if _dotted(name) in loaded}


def modules(trees: Trees, names: Mapping[str, str]) -> Trees | None:
    """Return the script with its modules in it and those left empty, or None if that cannot be done."""
    main, flattener = next(iter(trees)), _Flattener({_dotted(names[p]): trees[p] for p in names})
    body = flattener.flattened(trees[main].body)
    if flattener.clash or not flattener.taken:
        return None
    unique = {
        ast.dump(node) if isinstance(node, ast.Import | ast.ImportFrom) else node: node for node in body
    }
    emptied = {path: ast.Module([], []) for path in names if _dotted(names[path]) in flattener.taken}
    return emptied | {main: ast.Module(sorted(unique.values(), key=lambda n: not syntax.is_future(n)), [])}


class _Flattener:
    def __init__(self, trees: Mapping[str, ast.Module]) -> None:
        self.taken: set[str] = set()
        self.clash = False
        self._trees = trees
        self._known = {name.rsplit(".", cut)[0] for name in trees for cut in range(name.count(".") + 1)}
        self._owners: dict[str, object] = {}  # for each global name, its file or its import

    def flattened(self, body: list[ast.stmt]) -> list[ast.stmt]:
        result: list[ast.stmt] = []
        aliases: dict[str, str] = {}  # the names by which this file knows the modules
        for statement in body:
            for module in [m for node in ast.walk(statement) for m in _loads(node)]:
                if module in self._trees and module not in self.taken:
                    self.taken.add(module)
                    inner = self._trees[module].body
                    result += self.flattened(
                        [n for n in inner if not (isinstance(n, ast.If) and is_main_guard(n))]
                    )
            holder = ast.Module([statement], [])
            syntax.rewrite(holder, lambda node: self._without_import(node, aliases))
            syntax.Substitute(lambda node: self._member(node, aliases)).visit(holder)
            for node in (node for node in holder.body if not isinstance(node, ast.Pass)):
                for name in syntax.bound(node) - {"__all__"}:
                    is_import = isinstance(node, ast.Import | ast.ImportFrom)
                    owner = _origin(node, name) if is_import else id(body)
                    self.clash |= self._owners.setdefault(name, owner) != owner
                result.append(node)
        return result

    def _without_import(self, node: ast.stmt, aliases: dict[str, str]) -> list[ast.stmt]:
        if isinstance(node, ast.Import):
            for alias in (alias for alias in node.names if alias.name in self._known):
                top = alias.name.partition(".")[0]
                aliases[alias.asname or top] = alias.name if alias.asname else top
            node.names = [alias for alias in node.names if alias.name not in self._known]
            return [node] * bool(node.names)
        if not (isinstance(node, ast.ImportFrom) and node.module in self._known):
            return [node]
        renamed: list[ast.stmt] = []
        for alias in node.names:
            if (whole := f"{node.module}.{alias.name}") in self._known:
                aliases[alias.asname or alias.name] = whole
            elif alias.asname:
                renamed += ast.parse(f"{alias.asname} = {alias.name}").body
        return renamed

    def _member(self, node: ast.expr, aliases: Mapping[str, str]) -> ast.expr | None:
        """Return `f` for `module.f`."""
        if not isinstance(node, ast.Attribute):
            return None
        first, dot, rest = ast.unparse(node.value).partition(".")
        module = f"{aliases.get(first)}{dot}{rest}"
        is_member = module in self._known and f"{module}.{node.attr}" not in self._known
        return ast.Name(node.attr, node.ctx) if is_member else None


def _origin(node: ast.stmt, name: str) -> tuple[str, ...]:
    assert isinstance(node, ast.Import | ast.ImportFrom)
    aliased = (alias.name for alias in node.names if alias.asname == name)
    return getattr(node, "module", ""), next(aliased, name)


def functions(tree: ast.Module, elsewhere: set[str]) -> Iterator[str]:
    """Yield the names of the functions that are used once."""
    uses = collections.Counter(node.id for node in ast.walk(tree) if isinstance(node, ast.Name))
    for node in reversed(tree.body):
        if isinstance(node, ast.FunctionDef) and uses[node.name] == 1 and node.name not in elsewhere:
            yield node.name


def function(tree: ast.Module, name: str) -> bool:
    """Inline a function whose call is a whole statement of the module's own, and return whether it was."""
    own = next(node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name == name)
    simple = (node for node in tree.body if isinstance(node, ast.Expr | ast.Assign))
    site = next(
        (node for node in simple if getattr(getattr(node.value, "func", None), "id", "") == name), None
    )
    *body, last = own.body
    result = last.value if isinstance(last, ast.Return) else None
    body += [] if isinstance(last, ast.Return) else [last]
    special = ast.Return | ast.Yield | ast.YieldFrom | ast.Global | ast.Nonlocal
    outside = [node for node in body if not isinstance(node, Function | ast.ClassDef)]
    if (
        site is None
        or own.decorator_list
        or any(isinstance(n, special) for n in syntax.walk([*outside, *filter(None, [result])]))
    ):
        return False
    given = _arguments(own, site.value)
    made = {name for node in body for name in syntax.bound(node)} | set(given or ())
    if given is None or made & syntax.words(given.values()) or (at := _room(tree, own, site, made)) is None:
        return False
    site.value = result or ast.Constant(None)
    idle = isinstance(site, ast.Assign) and [ast.unparse(t) for t in site.targets] == [
        ast.unparse(site.value)
    ]
    bindings = [ast.Assign([ast.Name(key, ast.Store())], value) for key, value in given.items()]
    tree.body.remove(site)
    tree.body[at:at] = [
        *bindings,
        *body,
        *[site] * (not idle and bool(result or isinstance(site, ast.Assign))),
    ]
    tree.body.remove(own)
    return True


def _room(tree: ast.Module, function: ast.FunctionDef, site: ast.stmt, made: set[str]) -> int | None:
    """Return where a function's body can stand: at its call, or before the script's own use of its names."""
    others = [node for node in tree.body if node is not function]
    definitions = [node for node in others if isinstance(node, syntax.Definition)]
    if (made - syntax.bound(site)) & (_globals_read(definitions).union(*map(syntax.bound, definitions))):
        return None
    here = tree.body.index(site)
    earlier = [node for node in tree.body[:here] if node is not function]
    first = next((node for node in earlier if syntax.bound(node) & made - syntax.bound(site)), None)
    if first is None:
        return here
    passed = earlier[earlier.index(first) :]
    needed = (syntax.used([function, site]) - made) | syntax.bound(site)
    depends = any(syntax.bound(node) & needed or syntax.used([node]) & syntax.bound(site) for node in passed)
    return None if depends else tree.body.index(first)


def _only_reader(name: str, later: list[ast.stmt]) -> ast.stmt | None:
    """Return the simple statement that alone reads a variable, and only once, before it is set again."""
    readers = []
    for node in later:
        readers += [node for each in ast.walk(node) if _reads(each, name)]
        if isinstance(node, ast.Assign) and name in syntax.bound(node):
            break
    return readers[0] if len(readers) == 1 and not hasattr(readers[0], "body") else None


def _reads(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Load)


def variable(tree: ast.Module, tried: set[tuple[str, str]]) -> tuple[str, str] | None:
    """Inline one variable that a later, simple statement of its block reads. Returns its name and value."""
    for scope in (tree, *(node for node in ast.walk(tree) if isinstance(node, Function))):
        own = [node for node in scope.body if not isinstance(node, Function | ast.ClassDef)]
        captured = _globals_read([node for node in scope.body if node not in own])
        for at, node in enumerate(own):
            match node:
                case ast.Assign(targets=[ast.Name(id=name)], value=value):
                    found = name, ast.unparse(value)
                    reader = _only_reader(name, own[at + 1 :])
                    if found in tried or name in captured or not reader:
                        continue
                    if len(found[1]) <= SHORT and len(ast.unparse(reader) + found[1]) <= LONGEST_LINE:
                        reads = {n: value for n in ast.walk(reader) if _reads(n, name)}
                        syntax.Substitute(reads.get).visit(reader)
                        scope.body.remove(node)
                        return found
    return None


def _globals_read(nodes: Sequence[ast.stmt]) -> set[str]:
    found = set()
    for node in nodes:
        inner = [each for each in ast.walk(node) if isinstance(each, Function)]
        local = {name for each in inner for name in syntax.parameters(each)}
        local |= {name for each in inner for statement in each.body for name in syntax.bound(statement)}
        found |= {each.id for each in ast.walk(node) if isinstance(each, ast.Name)} - local
    return found


def _arguments(function: ast.FunctionDef, call: ast.expr) -> dict[str, ast.expr] | None:
    """Return the parameters that are given anything but a variable of their own name."""
    assert isinstance(call, ast.Call)
    names = [each.arg for each in function.args.args]
    given = dict(zip(reversed(names), reversed(function.args.defaults), strict=False))
    given |= dict(zip(names, call.args, strict=False)) | {str(k.arg): k.value for k in call.keywords}
    if set(given) != set(syntax.parameters(function)) or any(isinstance(a, ast.Starred) for a in call.args):
        return None
    return {name: value for name, value in given.items() if getattr(value, "id", "") != name}
