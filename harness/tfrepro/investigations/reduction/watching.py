"""Learn from one run which statements ran and what the settings were, and cut the source down by that.

A setting is a command-line option or an entry of a configuration file. Each node is known by its number in
the order of `ast.walk`, which is the same whenever one draft is parsed.
"""

import ast
import json
import re
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from tfrepro.catalog import syntax
from tfrepro.catalog.syntax import Function, Trees
from tfrepro.investigations.reduction import guards
from tfrepro.investigations.reduction.draft import Draft
from tfrepro.investigations.reduction.guards import Hazard
from tfrepro.model import is_withheld

# A tracer would miss what AutoGraph has rewritten. It leaves subscripts alone, so the probes are those:
# `ran[number]` before a statement, and `saw[number, value]` around a setting.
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
_OPTION_PARSERS = ("parse_args", "parse_known_args")
_CONFIG_LOADERS = ("safe_load", "full_load", "load", "loads")
_CONFIG_MODULES = ("yaml", "json", "toml", "tomllib")
MAX_VALUE_LENGTH = 24  # the characters of a value that is put in a setting's place


@dataclass
class _Log:
    """What the probes wrote, by the numbers of the nodes."""

    ran: set[int] = field(default_factory=set)
    values: dict[int, set[str]] = field(default_factory=dict)  # the repr of each, or "" if it is not plain


class Watched:
    """A draft with probes that write to a log, and what a run of it has shown."""

    def __init__(self, draft: Draft, log: Path) -> None:
        self._draft = draft
        self._log = log

    def probed(self) -> Draft:
        """Return the draft with a probe before each statement and around each setting."""
        trees = self._draft.trees()
        numbers = _numbers(trees)
        probed_settings: dict[ast.expr, ast.expr] = {}
        for node in _settings(trees):
            probed_settings[node] = _probe("saw", ast.Tuple([ast.Constant(numbers[node]), node]))

        def with_probe(node: ast.stmt) -> list[ast.stmt]:
            if syntax.is_future(node) or syntax.is_docstring(node):  # nothing may come before these
                return [node]
            return [ast.Expr(_probe("ran", ast.Constant(numbers[node]))), node]

        for tree in trees.values():
            syntax.substitute(tree, probed_settings.get)
            syntax.rewrite(tree, with_probe)
            futures = [count for count, node in enumerate(tree.body, 1) if syntax.is_future(node)]
            tree.body.insert(max(futures, default=0), ast.Import([ast.alias(_PROBE)]))
        draft = self._draft.with_trees(trees)
        helper = str(PurePosixPath(draft.main).with_name(f"{_PROBE}.py"))
        return replace(draft, files=draft.files | {helper: _PROBE_SOURCE.format(log=str(self._log))})

    def pruned(self, hazard: Hazard | None, *, values: bool) -> Draft:
        """Return the draft without what never ran, and if asked, with each setting's value in its place."""
        log = _read_log(self._log)
        trees = self._draft.trees()
        numbers = _numbers(trees)
        parent_of = syntax.parents(trees.values())
        ran = {node for node, number in numbers.items() if number in log.ran}
        called = {node for node in numbers if isinstance(node, Function) and ran.intersection(node.body)}

        def constant_value(node: ast.expr) -> ast.expr | None:
            seen = list(log.values.get(numbers[node], ()))
            return _literal(node, seen[0]) if len(seen) == 1 else None

        def is_needed(node: ast.stmt) -> bool:
            if _does_nothing(node):
                return False
            if node in ran or syntax.is_future(node):
                return True
            function = _enclosing_function(node, parent_of)
            if function and function not in called:
                return False
            inner = [each for each in ast.walk(node) if isinstance(each, ast.stmt)]
            return any(guards.is_way_out(statement, hazard) for statement in inner)

        for tree in trees.values():
            if values:
                syntax.substitute(tree, constant_value)
            syntax.rewrite(tree, lambda node: [node] if is_needed(node) else [])
        return self._draft.with_trees(trees)


def _numbers(trees: Trees) -> dict[ast.AST, int]:
    return {node: number for number, node in enumerate(syntax.walk(trees.values()))}


def _probe(name: str, index: ast.expr) -> ast.expr:
    return ast.Subscript(ast.Attribute(ast.Name(_PROBE), name), index)


def _read_log(path: Path) -> _Log:
    log = _Log()
    for line in path.read_text().splitlines():
        try:
            entry = json.loads(line)
        except ValueError:  # it was killed as it wrote
            continue
        if isinstance(entry, list):
            number, value = entry
            log.values.setdefault(number, set()).add(value)
        else:
            log.ran.add(entry)
    return log


def _enclosing_function(node: ast.AST, parent_of: syntax.Parents) -> Function | None:
    for outer in syntax.ancestors(node, parent_of):
        if isinstance(outer, Function):
            return outer
    return None


def _does_nothing(node: ast.stmt) -> bool:
    if isinstance(node, ast.If):
        effects = ast.Call | ast.NamedExpr | ast.Subscript  # of which the last can raise
        test_has_effect = any(isinstance(each, effects) for each in ast.walk(node.test))
        return isinstance(node.body[0], ast.Pass) and not node.orelse and not test_has_effect
    return isinstance(node, ast.Pass) or syntax.is_docstring(node)


def _settings(trees: Trees) -> list[ast.expr]:
    """Return each reading of a setting, such as `args.size` or `config["model"]["depth"]`."""
    holders = {"FLAGS"}  # the variables that hold settings
    for node in syntax.walk(trees.values()):
        if isinstance(node, ast.Assign) and _loads_settings(node.value):
            holders |= syntax.bound(node)
    found: list[ast.expr] = []
    for node, parent in syntax.parents(trees.values()).items():
        if isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Load):
            start = syntax.root(node)
            if start and start.id in holders and not syntax.has_call(node) and _ends_chain(node, parent):
                found.append(node)
    return found


def _loads_settings(node: ast.expr) -> bool:
    called = syntax.callee(node)
    if called in _CONFIG_LOADERS:
        module = syntax.root(node)
        return module is not None and module.id in _CONFIG_MODULES
    return called in _OPTION_PARSERS


def _ends_chain(node: ast.expr, parent: ast.AST) -> bool:
    """Whether a value is used as it is, rather than called or looked into."""
    if isinstance(parent, ast.Attribute | ast.Subscript):
        return parent.value is not node
    if isinstance(parent, ast.Call):
        return parent.func is not node
    return True


def _literal(setting: ast.expr, text: str) -> ast.expr | None:
    """Return a setting's value from its repr, unless it is long, a path of this machine or maybe a secret."""
    if len(text) > MAX_VALUE_LENGTH:
        return None
    try:
        value = str(ast.literal_eval(text))
    except (ValueError, SyntaxError):
        return None
    name = re.sub(r"\W", "_", ast.unparse(setting)).strip("_")
    if is_withheld(name, value) or value.startswith(("/", "~")):
        return None
    return ast.parse(text, mode="eval").body
