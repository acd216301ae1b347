"""Refuse, without running it, a candidate that would have a bug of its own making.

Each rule takes a print of some part of the code, with all that decides its values. A candidate may lose such
a part, but not change it. Names are followed as they are written, so a rule can be too careful.
"""

import ast
import collections
import functools
import re
from collections.abc import Iterable, Iterator
from enum import Enum

from pyflakes import checker, messages

from tfrepro.investigations.reduction import syntax
from tfrepro.investigations.reduction.syntax import Function, Loop, Trees

# The calls that may make a file or take one away.
_CHANGES_FILES = re.compile(
    r"open|G?File|save\w*|export\w*|write_(file|text|bytes|graph)|to_(csv|json|parquet|pickle|hdf|excel)|tofile"
    r"|extractall|\w*Writer|create_file_writer|\w*Checkpoint(Manager)?|TensorBoard|CSVLogger|BackupAndRestore"
    r"|remove(dirs)?|unlink|rm(tree|dir)|rename|replace|move|copy(2|file|tree)|chdir"
    r"|system|[pP]open|run|call|check_(call|output)|_shell"
)


class Hazard(Enum):
    """A trouble that a reduction could cause itself, by dropping what ends a wait or frees memory."""

    HANG = "hang"
    MEMORY = "memory"


_RELEASES = {
    Hazard.HANG: re.compile(
        r"set|put\w*|release|notify\w*|start|close|shutdown|task_done|enqueue\w*|send\w*|cancel"
    ),
    Hazard.MEMORY: re.compile(r"clear\w*|pop\w*|remove|discard|collect|close|reset\w*|cache_clear"),
}
_BOUNDS = ("timeout", "maxlen", "maxsize")
SEEDING = ("seed", "set_seed", "set_random_seed", "default_rng", "RandomState", "Random")
A_FILE = "a file"

Print = tuple[str, frozenset[str]]
Key = tuple[ast.AST | None, str]  # the function that a name is local to, if any, and the name


def is_kept(node: ast.stmt, waits: Hazard | None) -> bool:
    """Whether a statement that never ran still belongs to a hang: it is what should have ended the wait."""
    releases = isinstance(node, ast.Expr) and _RELEASES[Hazard.HANG].fullmatch(syntax.callee(node.value))
    return isinstance(node, ast.Break) or (
        waits is Hazard.HANG and bool(releases or isinstance(node, ast.Return))
    )


class Guard:
    """Holds candidates against a source that has the trouble.

    `waits` is "hang" or "memory" for such a trouble. `verdict` is the user's own check, if that fails.
    `missing` is the attribute or key that an error says is not there, or A_FILE if it is about one.
    """

    def __init__(
        self, trees: Trees, waits: Hazard | None = None, verdict: ast.stmt | None = None, missing: str = ""
    ) -> None:
        self._missing = missing
        self._waits, self._verdict = waits, verdict and _print(verdict, masked=True)
        self._own = _Code(trees)

    def allows(self, trees: Trees) -> bool:
        own, new = self._own, _Code(trees)
        return (
            new.undefined <= own.undefined
            and new.signals <= own.signals
            and new.loops(self._waits is Hazard.HANG) <= own.loops(self._waits is Hazard.HANG)
            and new.breaks(own)
            and new.unseeded <= own.unseeded
            and (self._missing != A_FILE or new.file_changes == own.file_changes)
            and (not self._missing or new.providers(self._missing) >= own.providers(self._missing))
            and (not self._verdict or new.checks(self._verdict) == own.checks(self._verdict))
            and (not self._waits or self._releases(new))
        )

    def _releases(self, new: "_Code") -> bool:
        """Whether all that frees memory or ends a wait is still there, unless what it acts on has gone."""
        assert self._waits
        kept = new.releases(self._waits)
        gone = self._own.releases(self._waits) - kept
        return not any(subject in new.subjects for subject, _ in gone)


class _Code:
    def __init__(self, trees: Trees) -> None:
        self._trees = list(trees.values())
        self._nodes, self._above = list(syntax.walk(self._trees)), syntax.parents(self._trees)
        self._calls = [node for node in self._nodes if isinstance(node, ast.Call)]
        self._locals: dict[ast.AST, set[str]] = {}

    @functools.cached_property
    def undefined(self) -> set[str]:
        kinds = (messages.UndefinedName, messages.UndefinedLocal)
        found = (message for tree in self._trees for message in checker.Checker(tree).messages)
        return {message.message_args[0] for message in found if isinstance(message, kinds)}

    @functools.cached_property
    def unseeded(self) -> int:
        """How many generators are given no seed, which would make a script behave differently each time."""
        return sum(syntax.callee(c) in SEEDING and not (c.args or c.keywords) for c in self._calls)

    @functools.cached_property
    def file_changes(self) -> set[Print]:
        """The calls that may make or remove a file, with the first things that they are told."""
        found = set()
        for call in self._calls:
            name = syntax.callee(call)
            if _CHANGES_FILES.fullmatch(name) and not _only_reads(call):
                told = [call.func, *call.args[:2], *(keyword.value for keyword in call.keywords)]
                found.add((", ".join(map(ast.unparse, told)), self._deciding(told[1:])))
        return found

    @functools.cached_property
    def signals(self) -> set[Print]:
        """The calls that send a signal. With a smaller number as its target, one would hit other programs."""
        calls = [call for call in self._calls if syntax.callee(call) in ("kill", "killpg")]
        return {(ast.unparse(call), self._deciding(call.args)) for call in calls}

    def providers(self, missing: str) -> int:
        """Count what could provide the attribute or key of this name."""
        used = syntax.used(self._trees)
        return sum(
            missing in (getattr(node, "name", None), getattr(node, "value", None), getattr(node, "arg", None))
            or (getattr(node, "attr", None) == missing and not isinstance(node.ctx, ast.Load))  # type: ignore[attr-defined]
            for node in self._nodes
            if not self._is_dead(node, used)
        )

    def _is_dead(self, node: ast.AST, used: set[str]) -> bool:
        """Whether it lies in a function or class that nothing uses."""
        outer = (f for f in syntax.ancestors(node, self._above) if isinstance(self._above.get(f), ast.Module))
        return any(isinstance(f, Function | ast.ClassDef) and f.name not in used for f in outer)

    def loops(self, deep: bool) -> set[Print]:
        """The loops that end on a condition, with their ways out. `deep` adds all that decides those."""
        found = set()
        for loop in (node for node in self._nodes if isinstance(node, Loop)):
            inside = list(syntax.walk(loop.body))
            ends = ast.Break | ast.Return | ast.Raise if isinstance(loop, ast.While) else ast.Break
            exits = [node for node in inside if isinstance(node, ends)]
            if exits or isinstance(loop, ast.While):
                tests = [test for node in exits for test in self._controls(node) if test in inside]
                heads = [part for node in (loop, *tests) for part in syntax.head(node)]
                within = None if deep else set(inside)
                found.add((" ".join(type(node).__name__ for node in exits), self._deciding(heads, within)))
        return found

    def breaks(self, before: "_Code") -> bool:
        """Whether each `for` loop that had a `break` still has one. It may run over something endless."""
        guarded = before._for_loops(breaking=True) - before._for_loops(breaking=False)
        return not guarded & self._for_loops(breaking=False)

    def _for_loops(self, breaking: bool) -> set[str]:
        loops = (node for node in self._nodes if isinstance(node, ast.For))
        chosen = (n for n in loops if any(isinstance(each, ast.Break) for each in ast.walk(n)) == breaking)
        return {ast.unparse(loop.target) for loop in chosen}

    def checks(self, statement: str) -> set[frozenset[str]]:
        """A check of the user's, with all that decides whether it fails. Any breakage fails an assertion."""
        found = set()
        for node in self._nodes:
            if isinstance(node, ast.Assert | ast.Raise | ast.Expr) and _print(node, masked=True) == statement:
                around = list(self._controls(node))
                texts = self._deciding([node, *around], masked=isinstance(node, ast.Raise), free=around)
                found.add(texts)
        return found

    def releases(self, waits: Hazard) -> collections.Counter[tuple[str, str]]:
        """What frees memory or ends a wait, each with what it acts on. In an unused function it does not."""
        found: collections.Counter[tuple[str, str]] = collections.Counter()
        used = syntax.used(self._trees)
        for node in self._nodes:
            if isinstance(node, ast.Call | ast.Delete) and self._is_dead(node, used):
                continue
            if isinstance(node, ast.Delete):
                found.update((name.id, "del") for name in map(syntax.root, node.targets) if name)
            elif isinstance(node, ast.Call):
                if (name := syntax.root(node)) and _RELEASES[waits].fullmatch(syntax.callee(node)):
                    found[name.id, syntax.callee(node)] += isinstance(node.func, ast.Attribute)
                found.update((ast.unparse(node.func), k.arg) for k in node.keywords if k.arg in _BOUNDS)
        return found

    @functools.cached_property
    def subjects(self) -> set[str]:
        names = {node.id for node in self._nodes if isinstance(node, ast.Name)}
        return names | {ast.unparse(call.func) for call in self._calls}

    def _controls(self, node: ast.AST) -> Iterator[ast.stmt]:
        for outer in syntax.ancestors(node, self._above):
            if isinstance(outer, Function):
                return
            if isinstance(outer, ast.If | Loop):
                yield outer

    def _deciding(
        self,
        nodes: Iterable[ast.AST],
        within: set[ast.AST] | None = None,
        *,
        masked: bool = False,
        free: Iterable[ast.AST] = (),
    ) -> frozenset[str]:
        """Return these nodes as text, with all that gives their names a value, if it is `within`.

        Whole numbers are left out if `masked`, and otherwise only in the `free` loops.
        """
        pending, seen = list(nodes), set()
        while pending:
            if (node := pending.pop()) not in seen:
                seen.add(node)
                for key in self._keys(syntax.head(node)):
                    givers = [each for each in self._givers.get(key, ()) if within is None or each in within]
                    pending += givers
                    pending += [] if within else [test for giver in givers for test in self._controls(giver)]
        loose = {node for node in free if isinstance(node, ast.For)}
        return frozenset(_print(node, masked or within is not None or node in loose) for node in seen)

    def _keys(self, nodes: Iterable[ast.AST]) -> Iterator[Key]:
        for node in syntax.walk(nodes):
            if isinstance(node, ast.Name):
                yield self._key(node, node.id)
            elif isinstance(node, ast.Attribute):
                yield None, f".{node.attr}"

    def _key(self, node: ast.AST, name: str) -> Key:
        for outer in syntax.ancestors(node, self._above):
            if isinstance(outer, Function):
                if outer not in self._locals:
                    shared = (n.names for n in ast.walk(outer) if isinstance(n, ast.Global | ast.Nonlocal))
                    own = {*syntax.parameters(outer), *(n for each in outer.body for n in syntax.bound(each))}
                    self._locals[outer] = own.difference(*shared)
                if name in self._locals[outer]:
                    return outer, name
        return None, name

    @functools.cached_property
    def _givers(self) -> dict[Key, list[ast.AST]]:
        """For each name, what assigns to it, calls its methods, or is passed or returned as it."""
        found: dict[Key, list[ast.AST]] = collections.defaultdict(list)
        imports = (node for node in self._nodes if isinstance(node, ast.Import | ast.ImportFrom))
        libraries = {"self"}.union(*map(syntax.bound, imports))
        for node in self._nodes:
            if isinstance(node, Function):
                results = [each for each in ast.walk(node) if isinstance(each, ast.Return | ast.Yield)]
                found[self._key(node, node.name)] += results
                found[None, f".{node.name}"] += results
                name = getattr(self._above[node], "name", "") if node.name == "__init__" else node.name
                calls = [call for call in self._calls if syntax.callee(call) == name]
                for parameter in syntax.parameters(node):
                    found[node, parameter] += [*calls, *node.args.defaults]
            elif isinstance(node, ast.stmt) and not isinstance(node, ast.ClassDef):
                for target in _targets(node):
                    if isinstance(target, ast.Attribute):
                        found[None, f".{target.attr}"].append(node)
                    if (start := syntax.root(target)) and start.id not in libraries:
                        found[self._key(start, start.id)].append(node)
        return found


def _targets(node: ast.stmt) -> Iterator[ast.AST]:
    """Yield what a statement may change."""
    for part in syntax.walk(syntax.head(node)):
        if isinstance(getattr(part, "ctx", None), ast.Store | ast.Del):
            yield part
    match node:
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=receiver))):
            yield receiver


def _print(node: ast.AST, masked: bool) -> str:
    text = " ".join([type(node).__name__, *map(ast.unparse, syntax.head(node))])
    return re.sub(r"(?<![\w.])\d+(?![\w.])", "N", text) if masked else text


def _only_reads(call: ast.Call) -> bool:
    modes = [*call.args[1:2], *(keyword.value for keyword in call.keywords if keyword.arg == "mode")]
    plain = isinstance(call.func, ast.Name) and call.func.id == "open"
    return plain and all(isinstance(mode, ast.Constant) and mode.value in ("r", "rb", "rt") for mode in modes)
