"""Which function is traced or compiled again and again, and what changes between its calls."""

import collections
import re
from collections.abc import Sequence
from typing import NamedTuple

from tfrepro.investigations.explaining.inspector import Inspected, Inspector, Trace
from tfrepro.model import Culprit, Explanation, Failure, Kind, Place, Suspect, Topic

MIN_REPEATS = 3  # the traces or compiles of one function that make it a suspect
MAX_VALUES = 3  # that are listed of one argument
MAX_ARGUMENTS = 4
# These make XLA log each compile's arguments, and why it needs some of them as constants.
_LOGGERS = "device_compiler=3,xla_compilation_cache=3,const_analysis=4"
_COMPILE = re.compile(
    r"\] num_inputs=\d+\n(.*?)\] Compilation cache entry hit: (\d) signature: (?:__inference_)?([\w<>]+)",
    re.DOTALL,
)
_ARGUMENT = re.compile(r"\] \d+: kind=[\w-]+(?: name=(\S+))? type=(\w+) shape=(\[.*?\])(?:.*? values: (.*))?")
_ANALYSIS = re.compile(r"must-be-const (node|inputs of) (\S+)|(\S+) must be const \(is ")


class _Argument(NamedTuple):
    """One argument of one compile, as XLA logged it."""

    name: str
    dtype: str
    shape: str
    values: str  # only of a constant


class _Reader(NamedTuple):
    """A node of the graph that needs one of its inputs to be a constant."""

    for_itself: bool  # or else only because its own output must be one
    node: str


def repeated(inspector: Inspector, failure: Failure) -> Explanation:
    """Explain a function that is traced or compiled again and again."""
    recompiles = failure.signature.what == Kind.RECOMPILE
    variables = {}
    if recompiles:
        own_loggers = inspector.witness.variables.get("TF_CPP_VMODULE")
        variables["TF_CPP_VMODULE"] = f"{_LOGGERS},{own_loggers}" if own_loggers else _LOGGERS
    look = inspector.look("calls recorded", {"what": "traces"}, variables=variables)

    # Each trace is compiled, so retracing explains both.
    retraced = _retraced(inspector, look.seen.traces)
    if retraced and retraced.decided:
        return retraced
    if recompiles:
        recompiled = _recompiled(inspector, look.seen, inspector.log(look.record))
        if recompiled:
            return recompiled
    if retraced:
        return retraced
    topic = Topic.RECOMPILING if recompiles else Topic.RETRACING
    return Explanation(topic, doubt=f"no function was seen to be made {MIN_REPEATS} times: {look.problem}")


def _retraced(inspector: Inspector, all_traces: Sequence[Trace]) -> Explanation | None:
    """Explain the function that was traced most often. Returns None if none was traced often."""
    by_function = collections.defaultdict(list)
    for trace in all_traces:
        by_function[trace.name, trace.defined].append(trace)
    traces = max(by_function.values(), key=len, default=[])
    if len(traces) < MIN_REPEATS:
        return None
    last = traces[-1]
    place = inspector.code.place(last.place)
    function_objects = {trace.number for trace in traces}
    if len(function_objects) > len(traces) / 2:  # the tf.function itself is made anew
        defined = inspector.code.place(last.defined) or place
        suspects = [Suspect(Culprit.FUNCTION, last.name, place=defined, count=len(traces))]
    else:
        suspects = []
        for name in last.arguments:
            values = [trace.arguments.get(name, "nothing") for trace in traces]
            if len(set(values)) > 1:
                suspects.append(_changing(name, values, place))
        suspects.sort(key=lambda suspect: suspect.count or 0, reverse=True)
    doubt = "" if suspects else f"{last.name} is traced again, but its arguments look alike"
    return Explanation(Topic.RETRACING, tuple(suspects[:MAX_ARGUMENTS]), doubt, last.name, place)


def _recompiled(inspector: Inspector, seen: Inspected, log: str) -> Explanation | None:
    """Explain the function that was compiled most often. Returns None if none was compiled often."""
    logged_name, compiles = _most_compiled(log)
    if len(compiles) < MIN_REPEATS:
        return None
    function = re.sub(r"_\d+$", "", logged_name)
    graph = seen.functions.get(function)
    place = inspector.code.place(graph.place) if graph else None

    changing_shapes = []
    changing_constants = []
    constant_nodes = []
    for index, versions in enumerate(zip(*compiles, strict=False)):  # of one argument
        node = graph.inputs[index] if graph and index < len(graph.inputs) else f"argument {index + 1}"
        name = re.sub(r"/\d+$", "", versions[0].name) or node
        shapes = [f"{argument.dtype} {argument.shape}" for argument in versions]
        values = [argument.values.rstrip(">") for argument in versions]
        if len(set(shapes)) > 1:
            changing_shapes.append(_changing(name, shapes, place))
        elif len(set(values)) > 1:
            changing_constants.append(_changing(name, values, place))
            constant_nodes.append(re.sub(r"\W", "_", node).lower())

    if changing_shapes:
        suspects = _summarised(changing_shapes)
    else:
        ops = _ops_that_need(inspector, seen, log, constant_nodes)
        suspects = ops[:MAX_ARGUMENTS] + _summarised(changing_constants)
    doubt = ""
    if not suspects:
        doubt = f"{function} is compiled again, but what the log shows of its arguments is alike"
    return Explanation(Topic.RECOMPILING, tuple(suspects), doubt, function, place)


def _most_compiled(log: str) -> tuple[str, list[list[_Argument]]]:
    """Return the function that XLA compiled most often, and the arguments of each of its compiles."""
    compiles: dict[str, list[list[_Argument]]] = collections.defaultdict(list)
    for arguments, cache_hit, name in _COMPILE.findall(log):
        if cache_hit == "0":
            compiles[name].append([_Argument(*found) for found in _ARGUMENT.findall(arguments)])
    name = max(compiles, key=lambda name: len(compiles[name]), default="")
    return name, compiles[name]


def _changing(name: str, values: Sequence[str], place: Place | None) -> Suspect:
    """Return an argument that took these values or shapes in turn."""
    distinct = list(dict.fromkeys(values))
    detail = ", then ".join(distinct[:MAX_VALUES])
    if len(distinct) > MAX_VALUES:
        detail += " and so on"
    return Suspect(Culprit.ARGUMENT, name, place=place, detail=detail, count=len(distinct))


def _summarised(arguments: list[Suspect]) -> list[Suspect]:
    """Return the arguments, or one suspect for them all if they are too many."""
    if len(arguments) <= MAX_ARGUMENTS:
        return arguments
    first = arguments[0]
    return [Suspect(Culprit.ARGUMENT, f"{first.name} and {len(arguments) - 1} more", place=first.place)]


def _ops_that_need(inspector: Inspector, seen: Inspected, log: str, inputs: Sequence[str]) -> list[Suspect]:
    """Return the ops for whose sake these inputs of the function are constants, by how many each needs."""
    readers = _readers_of_constants(log)
    counts: collections.Counter[str] = collections.Counter()
    for node in inputs:
        counts.update(sorted(_final_readers(node, readers, seen)))
    suspects = []
    for node, count in counts.most_common():
        made_at, users_line = seen.nodes.get(node, ("", ""))
        place = inspector.code.place(made_at) or inspector.code.place(users_line)
        scope, _, op = node.rpartition("/")
        suspects.append(Suspect(Culprit.CONSTANT, op, scope, place, count=count))
    return suspects


def _readers_of_constants(log: str) -> dict[str, set[_Reader]]:
    """Return, for each node that must be a constant, the nodes that need it to be one.

    XLA's analysis logs a reader, and then each of the nodes that this needs.
    """
    readers = collections.defaultdict(set)
    reader = _Reader(for_itself=False, node="")
    for role, reading_node, constant_node in _ANALYSIS.findall(log):
        if reading_node:
            reader = _Reader(for_itself=role == "inputs of", node=reading_node)
        else:
            readers[constant_node].add(reader)
    return readers


def _final_readers(start: str, readers: dict[str, set[_Reader]], seen: Inspected) -> set[str]:
    """Follow a constant through the graph, and return the nodes that need it for themselves.

    A gradient's node is made by no line, so the last node on the way that has a place stands for it.
    """
    found = set()
    visited = {start}
    pending = collections.deque([(start, "")])
    while pending:
        node, last_placed = pending.popleft()
        for reader in sorted(readers.get(node, ())):
            placed = reader.node if _has_place(reader, seen) else last_placed
            if reader.for_itself:
                found.add(placed or reader.node)
            elif reader.node not in visited:
                visited.add(reader.node)
                pending.append((reader.node, placed))
    return found


def _has_place(reader: _Reader, seen: Inspected) -> bool:
    """Whether a node tells the user where to look: it lies in a scope, or is an op that a known line made."""
    node = reader.node
    if node.startswith("gradient"):
        return False
    if "/" in node:
        return True
    return reader.for_itself and "PartitionedCall" not in node and node in seen.nodes
