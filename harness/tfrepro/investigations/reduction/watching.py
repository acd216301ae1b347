"""Learn from one run which statements ran and what the settings were, and cut the source down by that."""

import ast
import contextlib
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

from tfrepro.investigations.reduction import guards, syntax
from tfrepro.investigations.reduction.draft import Draft
from tfrepro.investigations.reduction.syntax import Function, Trees
from tfrepro.model import is_withheld

# A tracer would miss what AutoGraph has rewritten. It leaves subscripts alone, so the probes are those.
_PROBE = "_tfrepro_probe"
_PROBE_SOURCE = """\
import json


class Seen(dict):
    def __missing__(self, key):
        self[key] = None
        with open({log!r}, "a") as file:
            file.write(json.dumps(key) + "\\n")


class Values:
    def __getitem__(self, pair):
        number, value = pair
        plain = type(value) in (bool, int, float, str, type(None))
        ran[number, repr(value) if plain else ""]
        return value


ran, saw = Seen(), Values()
"""
_READERS = ("parse_args", "parse_known_args", "safe_load", "full_load", "load", "loads")
_PARSERS = ("yaml", "json", "toml", "tomllib")
LONGEST_TEXT = 24


class Watched:
    """What a run of `probed()` has shown about a draft."""

    def __init__(self, draft: Draft, log: Path) -> None:
        self._draft, self._log = draft, log

    def probed(self) -> Draft:
        trees = self._draft.trees()
        numbers = self._numbers(trees)
        settings = set(_settings(trees))

        def value(node: ast.expr) -> ast.expr | None:
            return (
                ast.Subscript(_probe("saw"), ast.Tuple([ast.Constant(numbers[node]), node]))
                if node in settings
                else None
            )

        def mark(node: ast.stmt) -> list[ast.stmt]:
            before = ast.Expr(ast.Subscript(_probe("ran"), ast.Constant(numbers[node])))
            return [node] if syntax.is_future(node) or syntax.is_text(node) else [before, node]

        for tree in trees.values():
            syntax.Substitute(value).visit(tree)
            syntax.rewrite(tree, mark)
            futures = [at for at, node in enumerate(tree.body, 1) if syntax.is_future(node)]
            tree.body.insert(max(futures, default=0), ast.Import([ast.alias(_PROBE)]))
        draft = self._draft.with_trees(trees)
        helper = str(PurePosixPath(draft.main).with_name(f"{_PROBE}.py"))
        return replace(draft, files=draft.files | {helper: _PROBE_SOURCE.format(log=str(self._log))})

    def pruned(self, waits: guards.Hazard | None, *, values: bool) -> Draft:
        """Return the draft without what never ran, and if asked, with each setting's value in its place."""
        trees, ran, seen = self._draft.trees(), set(), dict[int, set[str]]()
        for line in self._log.read_text().splitlines():
            with contextlib.suppress(ValueError):  # it was killed as it wrote
                if isinstance(entry := json.loads(line), list):
                    seen.setdefault(entry[0], set()).add(entry[1])
                else:
                    ran.add(entry)
        numbers = self._numbers(trees)
        entered = {
            node for node in numbers if isinstance(node, Function) and ran & {numbers[n] for n in node.body}
        }
        above = syntax.parents(trees.values())

        def value(node: ast.expr) -> ast.expr | None:
            return (
                _literal(node, *found)
                if values and len(found := seen.get(numbers.get(node, -1), ())) == 1
                else None
            )

        def keep(node: ast.stmt) -> list[ast.stmt]:
            if syntax.is_text(node) or isinstance(node, ast.Pass):
                return []
            if isinstance(node, ast.If) and not (node.orelse or _does_anything(node)):
                return []
            if numbers[node] in ran or syntax.is_future(node):
                return [node]
            home = next((f for f in syntax.ancestors(node, above) if isinstance(f, Function)), None)
            inner = (each for each in ast.walk(node) if isinstance(each, ast.stmt))
            return [node] * (
                (home is None or home in entered) and any(guards.is_kept(n, waits) for n in inner)
            )

        for tree in trees.values():
            syntax.Substitute(value).visit(tree)
            syntax.rewrite(tree, keep)
        return self._draft.with_trees(trees)

    @staticmethod
    def _numbers(trees: Trees) -> dict[ast.AST, int]:
        return {node: number for number, node in enumerate(syntax.walk(trees.values()))}


def _does_anything(node: ast.If) -> bool:
    effects = ast.Call | ast.NamedExpr | ast.Subscript  # of which the last can raise
    return any(isinstance(n, effects) for n in ast.walk(node.test)) or not isinstance(node.body[0], ast.Pass)


def _probe(name: str) -> ast.expr:
    return ast.Attribute(ast.Name(_PROBE), name)


def _settings(trees: Trees) -> Iterator[ast.expr]:
    """Yield each reading of a command-line option or of a configuration file's entry."""
    names, above = {"FLAGS"}, syntax.parents(trees.values())
    for node in syntax.walk(trees.values()):
        if isinstance(node, ast.Assign) and syntax.callee(node.value) in _READERS:
            start = syntax.root(node.value)
            if syntax.callee(node.value).startswith("parse") or (start and start.id in _PARSERS):
                names |= syntax.bound(node)
    for node, outer in above.items():
        if isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Load):
            start, called = syntax.root(node), any(isinstance(each, ast.Call) for each in ast.walk(node))
            chained = isinstance(outer, ast.Attribute | ast.Subscript) and outer.value is node
            if (
                start
                and start.id in names
                and not (called or chained or getattr(outer, "func", None) is node)
            ):
                yield node


def _literal(node: ast.expr, text: str) -> ast.expr | None:
    """Return a setting's value, unless it is long, a path of this machine or perhaps a secret."""
    with contextlib.suppress(ValueError, SyntaxError):
        value, name = ast.literal_eval(text), "".join(c if c.isalnum() else "_" for c in ast.unparse(node))
        private = is_withheld(name.strip("_"), str(value)) or str(value).startswith(("/", "~"))
        if len(text) <= LONGEST_TEXT and not private:
            return ast.parse(text, mode="eval").body
    return None
