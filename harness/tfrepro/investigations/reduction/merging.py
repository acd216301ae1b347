"""Merge a project's modules into its script. Where their names would clash, nothing is merged.

`names` always gives each module's path from the folder that it is imported from, by its path in the project.
"""

import ast
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from tfrepro.catalog import syntax
from tfrepro.catalog.imports import is_main_guard
from tfrepro.catalog.syntax import Import, Trees

_SCRIPT = "__main__"
# What a global name belongs to: the module that binds it, or the module and name that it is imported from.
_Owner = str | tuple[str | None, str]


def make_imports_absolute(tree: ast.Module, path: str) -> None:
    """Rewrite the relative imports of the module that is imported from this path."""
    package = PurePosixPath(path).parent.parts
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and 0 < node.level <= len(package):
            parts = list(package[: len(package) - node.level + 1])
            if node.module:
                parts.append(node.module)
            node.module = ".".join(parts)
            node.level = 0


def imported(trees: Trees, names: Mapping[str, str]) -> set[str]:
    """Return the paths of the modules that some file imports."""
    loaded: set[str] = set()
    for tree in trees.values():
        loaded.update(_modules_loaded_by(tree))
    return {path for path, name in names.items() if _dotted(name) in loaded}


def merge(trees: Trees, names: Mapping[str, str]) -> Trees | None:
    """Return the script with its modules in it and those left empty, or None if that cannot be done.

    The script is the first of the trees, all of which may be changed.
    """
    main = next(iter(trees))
    merger = _Merger({_dotted(name): trees[path] for path, name in names.items()})
    body = merger.expand(_SCRIPT, trees[main].body)
    if merger.has_clash or not merger.merged:
        return None
    changed = {main: ast.Module(_with_tidy_imports(body), [])}
    for path, name in names.items():
        if _dotted(name) in merger.merged:
            changed.setdefault(path, ast.Module([], []))
    return changed


class _Merger:
    def __init__(self, modules: Mapping[str, ast.Module]) -> None:
        self.merged: set[str] = set()
        self.has_clash = False
        self._modules = modules  # by their dotted names
        self._own: set[str] = set()  # those names, and the packages above them
        for name in modules:
            self._own.update(_with_packages(name))
        self._owners: dict[str, _Owner] = {}

    def expand(self, module: str, body: list[ast.stmt]) -> list[ast.stmt]:
        """Return a module's statements, with each of the project's modules where it is first imported."""
        expanded: list[ast.stmt] = []
        aliases: dict[str, str] = {}  # the project's modules, by the names that this one knows them by
        for statement in body:
            for loaded in list(_modules_loaded_by(statement)):
                if loaded in self._modules and loaded not in self.merged:
                    self.merged.add(loaded)
                    expanded += self.expand(loaded, _without_main_block(self._modules[loaded]))
            for node in self._without_own_modules(statement, aliases):
                self._claim_names(node, module)
                expanded.append(node)
        return expanded

    def _without_own_modules(self, statement: ast.stmt, aliases: dict[str, str]) -> list[ast.stmt]:
        """Return a statement without imports of the project's modules, and with `f` for `module.f`."""
        holder = ast.Module([statement], [])
        syntax.rewrite(holder, lambda node: self._without_import(node, aliases))
        syntax.substitute(holder, lambda node: self._unqualified(node, aliases))
        return [node for node in holder.body if not isinstance(node, ast.Pass)]

    def _without_import(self, node: ast.stmt, aliases: dict[str, str]) -> list[ast.stmt]:
        """Return what is left of a statement once it imports none of the project. Adds to `aliases`."""
        if isinstance(node, ast.Import):
            for alias in node.names:
                if alias.name in self._own and alias.asname:
                    aliases[alias.asname] = alias.name
                elif alias.name in self._own:
                    package = alias.name.partition(".")[0]
                    aliases[package] = package
            node.names = [alias for alias in node.names if alias.name not in self._own]
            return [node] if node.names else []
        if not (isinstance(node, ast.ImportFrom) and node.module in self._own):
            return [node]
        assignments: list[ast.stmt] = []
        for alias in node.names:
            submodule = f"{node.module}.{alias.name}"
            if submodule in self._own:
                aliases[alias.asname or alias.name] = submodule
            elif alias.asname:
                assignments += ast.parse(f"{alias.asname} = {alias.name}").body
        return assignments

    def _unqualified(self, node: ast.expr, aliases: Mapping[str, str]) -> ast.expr | None:
        """Return `f` for `module.f`, and None for any other expression."""
        if not isinstance(node, ast.Attribute):
            return None
        first, dot, rest = ast.unparse(node.value).partition(".")
        if first not in aliases:
            return None
        module = aliases[first] + dot + rest
        if module in self._own and f"{module}.{node.attr}" not in self._own:
            return ast.Name(node.attr, node.ctx)
        return None

    def _claim_names(self, node: ast.stmt, module: str) -> None:
        """Note a clash if a statement binds a global name that means something else in another module."""
        for name in syntax.bound(node) - {"__all__"}:
            owner = _imported_from(node, name) if isinstance(node, Import) else module
            if self._owners.setdefault(name, owner) != owner:
                self.has_clash = True


def _imported_from(node: Import, name: str) -> _Owner:
    module = node.module if isinstance(node, ast.ImportFrom) else ""
    for alias in node.names:
        if alias.asname == name:
            return module, alias.name
    return module, name


def _without_main_block(tree: ast.Module) -> list[ast.stmt]:
    return [node for node in tree.body if not (isinstance(node, ast.If) and is_main_guard(node))]


def _with_tidy_imports(body: list[ast.stmt]) -> list[ast.stmt]:
    """Return the statements with each import only once, and those from `__future__` first."""
    futures: list[ast.stmt] = []
    others: list[ast.stmt] = []
    seen = set()
    for node in body:
        if isinstance(node, Import):
            if ast.dump(node) in seen:
                continue
            seen.add(ast.dump(node))
        if syntax.is_future(node):
            futures.append(node)
        else:
            others.append(node)
    return futures + others


def _modules_loaded_by(tree: ast.AST) -> Iterator[str]:
    """Yield each module that the imports in a tree may load, packages first."""
    for node in ast.walk(tree):
        if isinstance(node, Import):
            package = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                yield from _with_packages(package + alias.name)


def _with_packages(module: str) -> list[str]:
    """Return `a`, `a.b` and `a.b.c` for `a.b.c`."""
    parts = module.split(".")
    return [".".join(parts[:end]) for end in range(1, len(parts) + 1)]


def _dotted(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
