"""Give a draft its control: the failing call of a `tf.function`, made eagerly just before.

If that call works, the script shows by itself that the graph is at fault and the input is not.
"""

import ast
import copy
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from tfrepro.investigations.reduction.draft import Draft
from tfrepro.model import Frame
from tfrepro.trouble.source import OwnFrame, WrittenSource

LABEL = "eagerly:"
_SIMPLE = (ast.Expr, ast.Assign, ast.AugAssign, ast.Return)


@dataclass(frozen=True)
class Controlled:
    draft: Draft
    line: int  # of the eager call, in the script as it runs

    def fails_in_control(self, stack: Sequence[Frame]) -> bool:
        return any(frame.line == self.line for frame in _script_frames(self.draft, stack))


def with_control(draft: Draft, stack: Sequence[Frame]) -> Controlled | None:
    """Return a draft with an eager call before the one that fails, or None if its script makes no such call.

    `stack` is the traceback of that failure.
    """
    for frame in _script_frames(draft, stack):  # the outermost first, since a graph holds all that it calls
        if not isinstance(frame.statement, _SIMPLE):
            continue
        call = _eager_call(frame.statement, _compiled_names(frame.module))
        if call is None:
            continue
        before = _statement_before(frame)
        if isinstance(before, _SIMPLE) and any(_is_same(node, call) for node in ast.walk(before)):
            return Controlled(draft, before.lineno)  # the script has it already
        lines = draft.files[draft.main].split("\n")
        line = frame.statement.lineno
        control = f"{' ' * frame.statement.col_offset}print({LABEL!r}, {ast.unparse(call)})"
        lines.insert(line - 1 - draft.header.count("\n"), control)
        trees = draft.trees() | {draft.main: ast.parse("\n".join(lines))}
        return Controlled(draft.with_trees(trees), line)
    return None


def _script_frames(draft: Draft, stack: Sequence[Frame]) -> list[OwnFrame]:
    last_own_line = draft.header.count("\n") + draft.files[draft.main].count("\n")
    source = WrittenSource({draft.main: draft.texts()[draft.main]}, {draft.main: last_own_line})
    return source.own_frames(stack)


def _statement_before(frame: OwnFrame) -> ast.stmt | None:
    """Return the statement just before a frame's, if both are at the top level."""
    for before, statement in itertools.pairwise(frame.module.body):
        if statement is frame.statement:
            return before
    return None


def _is_same(node: ast.AST, call: ast.Call) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node) == ast.unparse(call)


def _eager_call(statement: ast.stmt, compiled: set[str]) -> ast.Call | None:
    """Return a statement's only call of a `tf.function`, rewritten to call the Python function instead."""
    calls = []
    for node in ast.walk(statement):
        if not isinstance(node, ast.Call):
            continue
        eager = copy.deepcopy(node)
        if isinstance(node.func, ast.Call) and _is_tf_function(node.func) and node.func.args:
            eager.func = node.func.args[0]
        elif isinstance(node.func, ast.Name) and node.func.id in compiled:
            eager.func = ast.Attribute(node.func, "python_function", ast.Load())
        else:
            continue
        calls.append(eager)
    return calls[0] if len(calls) == 1 else None


def _compiled_names(module: ast.Module) -> set[str]:
    """Return the names that a script gives to `tf.function`s."""
    names = set()
    for node in ast.walk(module):
        if isinstance(node, ast.FunctionDef) and any(map(_is_tf_function, node.decorator_list[:1])):
            names.add(node.name)
        elif isinstance(node, ast.Assign) and _is_tf_function(node.value):
            names.update(target.id for target in node.targets if isinstance(target, ast.Name))
    return names


def _is_tf_function(node: ast.expr) -> bool:
    named = node.func if isinstance(node, ast.Call) else node
    return ast.unparse(named) in ("tf.function", "tensorflow.function")
