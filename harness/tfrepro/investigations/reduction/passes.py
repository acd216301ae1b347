"""The ways to make a source smaller. Each offers candidates, and goes on from those that are accepted."""

import ast
from collections.abc import Sequence
from dataclasses import replace

from tfrepro.catalog import syntax
from tfrepro.catalog.syntax import Function, Trees
from tfrepro.investigations.reduction import inlining, merging, minimizer
from tfrepro.investigations.reduction.draft import Best
from tfrepro.investigations.reduction.guards import SEEDING

# The numbers that these keywords and calls are given are no sizes, or are the very wait.
_FIXED_KEYWORDS = ("axis", "seed", "verbose", "random_state", "timeout", "perm", "maxlen", "maxsize")
_FIXED_CALLS = (*SEEDING, "sleep", "wait", "round", "exit")


def unused(best: Best) -> None:
    """Remove at once all that is defined and never read."""
    trees = best.draft.trees()
    members: set[ast.stmt] = set()  # of classes, which a library may read
    for node in syntax.walk(trees.values()):
        if isinstance(node, ast.ClassDef):
            members.update(node.body)

    def unless_unused(node: ast.stmt) -> list[ast.stmt]:
        if node not in members and _only_defines(node) and syntax.bound(node).isdisjoint(read):
            return []
        return [node]

    read = _names_read(trees)
    while True:  # each removal can leave more unread
        for tree in trees.values():
            syntax.rewrite(tree, unless_unused)
        still_read = _names_read(trees)
        if still_read == read:
            break
        read = still_read
    best.offer(best.draft.with_trees(trees))


def _names_read(trees: Trees) -> set[str]:
    """Return the names that are read, also those that are imported under another."""
    nodes = syntax.walk(trees.values())
    renamed = {node.name for node in nodes if isinstance(node, ast.alias) and node.asname}
    return syntax.used(trees.values()) | renamed


def _only_defines(node: ast.stmt) -> bool:
    """Whether a statement matters only through the names that it is seen to bind."""
    if isinstance(node, ast.Assign):
        return all(isinstance(target, ast.Name) for target in node.targets) and not syntax.has_call(node)
    if isinstance(node, syntax.Import):
        return "*" not in syntax.bound(node) and not syntax.is_future(node)
    return isinstance(node, Function | ast.ClassDef) and not node.name.startswith("test")


def statements(best: Best) -> None:
    for path in best.draft.files:
        minimizer.minimize(best, path, expressions=False)


def expressions(best: Best) -> None:
    for path in best.draft.files:
        minimizer.minimize(best, path, expressions=True)


def modules(best: Best) -> None:
    """Merge the project's modules into the script."""
    if trees := merging.merge(best.draft.trees(), best.draft.names):
        best.offer(best.draft.with_trees(trees), same_work=True)


def functions(best: Best) -> None:
    """Inline the script's functions that are called once, all together or else one by one."""
    main = best.draft.main
    tree = best.draft.trees()[main]
    tried: set[str] = set()
    while name := inlining.inline_a_function(tree, skip=tried):
        tried.add(name)
    if not tried or best.offer(best.draft.with_trees({main: tree})):
        return

    tried.clear()
    while True:
        tree = best.draft.trees()[main]
        name = inlining.inline_a_function(tree, skip=tried)
        if name is None:
            return
        tried.add(name)
        best.offer(best.draft.with_trees({main: tree}))


def variables(best: Best) -> None:
    """Put a short value in the place of the variable that holds it, if that is used once."""
    tried: set[inlining.Assignment] = set()
    for path in best.draft.files:
        while True:
            tree = best.draft.trees()[path]
            assignment = inlining.inline_a_variable(tree, skip=tried)
            if assignment is None:
                break
            tried.add(assignment)
            best.offer(best.draft.with_trees({path: tree}))


def chains(best: Best) -> None:
    """Drop one call at a time from chains such as `data.shuffle(8).batch(4)`."""
    kept = 0  # how many calls, from the first on, have been found to be needed
    while True:
        trees = best.draft.trees()
        links = _chain_links(trees)
        if kept >= len(links):
            return
        call, receiver = links[kept]
        for tree in trees.values():
            syntax.substitute(tree, {call: receiver}.get)
        if not best.offer(best.draft.with_trees(trees)):
            kept += 1


def _chain_links(trees: Trees) -> list[tuple[ast.expr, ast.expr]]:
    """Return each call of a method whose value is used, with the call or variable that it is made on."""
    nodes = list(syntax.walk(trees.values()))
    libraries = syntax.imported_names(nodes)
    whole_statements = {node.value for node in nodes if isinstance(node, ast.Expr)}
    links: list[tuple[ast.expr, ast.expr]] = []
    for node in nodes:
        if node in whole_statements:
            continue
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            receiver = node.func.value
            is_variable = isinstance(receiver, ast.Name) and receiver.id not in libraries
            if is_variable or isinstance(receiver, ast.Call):
                links.append((node, receiver))
    return links


def arguments(best: Best) -> None:
    """Drop the command-line arguments."""
    if best.draft.args:
        best.offer(replace(best.draft, args=False))


def numbers(best: Best) -> None:
    """Lower each size to 1 or a small power of two: first wherever it stands, since shapes must agree."""
    for value in sorted(set(_size_values(best)), reverse=True):
        if value > 2:
            everywhere = [index for index, size in enumerate(_size_values(best)) if size == value]
            _lower(best, value, everywhere, resized=True)
    values = _size_values(best)
    for index, value in enumerate(values):
        if value > 4 and values.count(value) > 1:
            _lower(best, value, [index], resized=False)


def _lower(best: Best, value: int, indices: Sequence[int], *, resized: bool) -> None:
    """Search for the least power of two below `value` that will do for the sizes at these indices."""
    start = best.draft
    # The exponents from `low` up to `high` are still open.
    low = 0
    high = (value - 1).bit_length()
    while low < high:
        # A small size most often does, and is quick to run. So it doubles from 0 before it bisects.
        exponent = min(2 * low, (low + high) // 2)
        trees = start.trees()
        sizes = _sizes(trees)
        for index in indices:
            sizes[index].value = 2**exponent
        if best.offer(start.with_trees(trees), resized=resized):
            high = exponent
        else:
            low = exponent + 1


def _size_values(best: Best) -> list[int]:
    return [ast.literal_eval(node) for node in _sizes(best.draft.trees())]


def _sizes(trees: Trees) -> list[ast.Constant]:
    """Return the integer literals that may be sizes."""
    nodes = list(syntax.walk(trees.values()))
    fixed = set(syntax.walk(node for node in nodes if _holds_no_size(node)))
    integers = [node for node in nodes if isinstance(node, ast.Constant) and type(node.value) is int]
    return [node for node in integers if node not in fixed]


def _holds_no_size(node: ast.AST) -> bool:
    if isinstance(node, ast.keyword | ast.arg):
        return node.arg in _FIXED_KEYWORDS
    return isinstance(node, ast.UnaryOp) or syntax.callee(node) in _FIXED_CALLS
