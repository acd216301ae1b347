"""Run a finished call of a `tf.function` again, op by op.

The call itself runs as it always does, so that nothing changes how its ops are fused. The replay works on
copies of the variables, and is given the batches and random numbers that the call drew.
"""

from __future__ import annotations

import collections
import functools
import sys
from typing import Any, Callable, NamedTuple, Sequence

from . import op_values
from .op_sites import Sites
from .op_values import Op, internal

MOST_OPS = 1_000_000  # of one replay
CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_BRANCHES = ("If", "StatelessIf", "Case", "StatelessCase")
_LOOPS = ("While", "StatelessWhile")
COLLECTIVES = ("Collective", "Nccl")  # they wait for other replicas
_SOURCES = ("IteratorGetNext", "MultiDeviceIteratorGetNext", "QueueDequeue", "PyFunc", "EagerPyFunc")


class CannotReplay(Exception):
    """Its text says why, and holds none of the user's data."""


class Function:
    """The graph of a function, as it was when TensorFlow was given it."""

    def __init__(self, graph: Any, inputs: Sequence[Any], outputs: Sequence[Any], *, xla: bool) -> None:
        self.graph = graph
        self.inputs = list(inputs)
        self.outputs = list(outputs)
        self.xla = xla

    def nodes(self) -> list[Any]:
        """Return its nodes in the order of their making, but each after those that it needs."""
        ordered = []
        placed = {tensor.op.name for tensor in self.inputs}
        waiting = list(reversed(self.graph.get_operations()))
        while waiting:
            node = waiting[-1]
            needed = [tensor.op for tensor in node.inputs if tensor.op.name not in placed]
            if needed:
                waiting += needed
            elif waiting.pop().name not in placed:
                placed.add(node.name)
                ordered.append(node)
        return ordered


class Call(NamedTuple):
    """What it takes to run a call again."""

    name: str
    inputs: Sequence[Any]
    outputs: Sequence[Any]
    variables: dict[int, Any]  # by the index of the input: its value before the call
    drawn: dict[object, list[Sequence[Any]]]  # by node: what it gave each time


class Frame(NamedTuple):
    """One run of one graph."""

    nodes: Sequence[Any]
    values: dict[str, Any]  # by the tensor's name
    outputs: Sequence[Any]
    xla: bool


def is_source(node: Any) -> bool:
    """Whether a node would give something else if it ran again."""
    if node.type.startswith(_SOURCES + COLLECTIVES):
        return True
    return op_values.is_random(node.type) and bool(node._is_stateful)


def is_control_flow(node: Any) -> bool:
    return node.type in (*CALLS, *_BRANCHES, *_LOOPS)


def attrs_of(node: Any) -> list[Any]:
    attrs = []
    for name in node.node_def.attr:
        if not name.startswith("_"):
            attrs += [name, node.get_attr(name)]
    return op_values.plain_attrs(attrs)


def read_variable(handle: Any) -> Any:
    """Return the value that a resource holds, or None if it is no variable."""
    described = getattr(handle, "_handle_data", None)
    if described is None or not described.shape_and_type:
        return None
    tf = sys.modules["tensorflow"]
    held = described.shape_and_type[0]
    try:
        [value] = op_values.run("ReadVariableOp", ("dtype", held.dtype), [handle], 1)
    except tf.errors.OpError:
        return None
    is_unset = not value._num_elements() and not value.shape.is_compatible_with(tf.TensorShape(held.shape))
    return None if is_unset else value


def compiled(nodes: Sequence[Any], wanted: Sequence[Any], *, xla: bool) -> Callable[[dict[str, Any]], Any]:
    """Make a graph of some nodes. The function that runs it takes the values that they do not make."""
    tf = sys.modules["tensorflow"]
    names = {node.name for node in nodes}
    fed = sorted({tensor.name for node in nodes for tensor in node.inputs if tensor.op.name not in names})

    def part(*arguments: Any) -> list[Any]:
        graph = tf.compat.v1.get_default_graph()
        copies = dict(zip(fed, arguments))
        for node in nodes:
            attrs = {name: value for name, value in node.node_def.attr.items() if not name.startswith("_")}
            copy = graph.create_op(node.type, [copies[tensor.name] for tensor in node.inputs], attrs=attrs)
            copies.update(zip((tensor.name for tensor in node.outputs), copy.outputs))
        return [copies[tensor.name] for tensor in wanted]

    function = tf.function(part, autograph=False, jit_compile=xla)

    def run(values: dict[str, Any]) -> Any:
        arguments = [values[name] for name in fed]
        return function.get_concrete_function(*arguments)(*arguments)

    return run


def _run_under_xla(node: Any, inputs: Sequence[Any]) -> list[Any]:
    values = {tensor.name: value for tensor, value in zip(node.inputs, inputs)}
    return list(_alone_under_xla(node)(values))


@functools.lru_cache(256)
def _alone_under_xla(node: Any) -> Callable[[dict[str, Any]], Any]:
    return compiled([node], node.outputs, xla=True)


class Replay:
    """One replay of one call. `inputs` has the copies in place of the call's variables."""

    def __init__(self, call: Call, functions: dict[str, Function], sites: Sites) -> None:
        self.inputs = list(call.inputs)
        self.ops = 0
        self.drew_anew = False  # its random numbers are not those of the call
        self.on_op: Callable[[Op], None] = lambda op: None
        self.on_frame: Callable[[Frame], None] | None = None  # with it, a frame keeps all its values
        self._call = call
        self._functions = functions
        self._sites = sites
        self._drawn = {node: collections.deque(values) for node, values in call.drawn.items()}
        self._nodes = functools.lru_cache(None)(Function.nodes)
        self._attrs = functools.lru_cache(None)(attrs_of)
        for index, value in call.variables.items():
            self.inputs[index] = _new_variable(value)
        self._copies = {self.inputs[index]._id for index in call.variables}

    def run(self) -> list[Any]:
        """Return the call's outputs. Raises CannotReplay."""
        return self._run_function(self._call.name, self.inputs, xla=False)

    def _run_function(self, name: str, inputs: Sequence[Any], *, xla: bool) -> list[Any]:
        function = self._functions.get(name)
        if function is None:
            raise CannotReplay("it calls a function whose graph is not known")
        xla = xla or function.xla
        nodes = self._nodes(function)
        values = {tensor.name: value for tensor, value in zip(function.inputs, inputs)}
        uses = collections.Counter(tensor.name for node in nodes for tensor in node.inputs)
        uses.update(tensor.name for tensor in function.outputs)
        for node in nodes:
            outputs = self._run_node(node, [values[tensor.name] for tensor in node.inputs], xla)
            values.update(zip((tensor.name for tensor in node.outputs), outputs))
            for tensor in node.inputs:
                uses[tensor.name] -= 1
                if not uses[tensor.name] and not self.on_frame:
                    del values[tensor.name]
        if self.on_frame:
            self.on_frame(Frame(nodes, values, function.outputs, xla))
        return [values[tensor.name] for tensor in function.outputs]

    def _run_node(self, node: Any, inputs: list[Any], xla: bool) -> Sequence[Any]:
        self.ops += 1
        if self.ops > MOST_OPS:
            raise CannotReplay(f"one call runs more than {MOST_OPS:,} ops")
        if is_control_flow(node):
            return self._run_control_flow(node, inputs, xla)
        if node.type in ("Identity", "IdentityN"):
            return inputs
        if not node.outputs and not (inputs and inputs[0]._id in self._copies):
            return ()  # it prints, asserts or writes, and has done so once
        attrs = () if node.type == "Const" else self._attrs(node)
        refusal = ""
        try:
            outputs = self._compute(node, attrs, inputs, xla)
        except sys.modules["tensorflow"].errors.OpError as error:
            refusal = type(error).__name__
            if not xla or any(map(op_values.is_opaque, (*node.inputs, *node.outputs))):
                raise CannotReplay(f"{node.type} raises {refusal} when it runs eagerly") from None
            outputs = _run_under_xla(node, inputs)
        self.on_op(Op(node.type, attrs, inputs, outputs, self._sites.of_node(node), xla, refusal))
        return outputs

    def _compute(self, node: Any, attrs: Sequence[Any], inputs: list[Any], xla: bool) -> Sequence[Any]:
        if node.type == "Const":
            values = sys.modules["tensorflow"].make_ndarray(node.get_attr("value"))
            return [op_values.constant(values, node.outputs[0].dtype)]
        if is_source(node):
            if self._drawn.get(node):
                return self._drawn[node].popleft()
            if not op_values.is_random(node.type):
                raise CannotReplay(f"what {node.type} gave is not known")
            self.drew_anew = True
        elif xla and op_values.is_random(node.type):  # XLA makes other numbers of the same seed
            return _run_under_xla(node, inputs)
        return op_values.run(node.type, attrs, inputs, len(node.outputs))

    def _run_control_flow(self, node: Any, inputs: list[Any], xla: bool) -> list[Any]:
        if node.type in CALLS:
            return self._run_function(node.get_attr("f").name, inputs, xla=xla)
        if node.type in _LOOPS:
            while _is_true(self._run_function(node.get_attr("cond").name, inputs, xla=xla)[0]):
                inputs = self._run_function(node.get_attr("body").name, inputs, xla=xla)
            return inputs
        if node.type.endswith("If"):
            branch = node.get_attr("then_branch" if _is_true(inputs[0]) else "else_branch")
        else:
            branches = node.get_attr("branches")
            index = int(op_values.array(inputs[0]))
            branch = branches[index if 0 <= index < len(branches) else -1]
        return self._run_function(branch.name, inputs[1:], xla=xla)


def _is_true(tensor: Any) -> bool:
    values = op_values.array(tensor)
    return bool(values.size if values.ndim else values)


def _new_variable(value: Any) -> Any:
    """Return the handle of a variable that lasts as long as the handle."""
    dtype = value.dtype.as_datatype_enum
    name = internal("eager.context").anonymous_name()
    attrs = ("dtype", dtype, "shape", value.shape.as_list(), "shared_name", name)
    [handle] = op_values.run("VarHandleOp", attrs, [], 1)
    op_values.run("AssignVariableOp", ("dtype", dtype), [handle, value], 0)
    handle._handle_data = internal("ops.handle_data_util").create_handle_data(value.shape, value.dtype)
    return handle
