"""Which function is traced or compiled again and again, and what changes between its calls."""

import collections
import re
from collections.abc import Iterator, Sequence

from tfrepro.investigations.explaining.inspector import Inspected, Inspector, Trace
from tfrepro.model import Culprit, Explanation, Failure, Kind, Suspect, Topic

REPEATS = 3
MOST_VALUES, MOST_ARGUMENTS = 3, 4
# These make XLA log each compile's arguments, and why it needs some of them as constants.
_LOGGERS = "device_compiler=3,xla_compilation_cache=3,const_analysis=4"
_COMPILE = re.compile(
    r"\] num_inputs=\d+\n(.*?)\] Compilation cache entry hit: (\d) signature: (?:__inference_)?([\w<>]+)",
    re.DOTALL,
)
_ARGUMENT = re.compile(
    r"\] (\d+): kind=([\w-]+)(?: name=(\S+))? type=(\w+) shape=(\[.*?\])(?:.*? values: (.*))?"
)
_ANALYSIS = re.compile(r"must-be-const (node|inputs of) (\S+)|(\S+) must be const \(is ")


def repeated(inspector: Inspector, failure: Failure) -> Explanation:
    compiles = failure.signature.what == Kind.RECOMPILE
    topic, own = Topic.RECOMPILING if compiles else Topic.RETRACING, inspector.witness.variables
    variables = {"TF_CPP_VMODULE": ",".join(filter(None, [_LOGGERS, own.get("TF_CPP_VMODULE")]))}
    look = inspector.look("calls recorded", {"what": "traces"}, variables=variables if compiles else {})
    # Each trace is compiled, so retracing explains both.
    found = _retraced(inspector, look.seen.traces)
    if compiles and not (found and found.decided):
        found = _recompiled(inspector, look.seen, inspector.log(look.record)) or found
    return found or Explanation(
        topic, doubt=f"no function was seen to be made {REPEATS} times: {look.problem}"
    )


def _retraced(inspector: Inspector, traces: Sequence[Trace]) -> Explanation | None:
    groups = collections.defaultdict(list)
    for trace in traces:
        groups[trace.name, trace.defined].append(trace)
    if len(group := max(groups.values(), key=len, default=[])) < REPEATS:
        return None
    last, place = group[-1], inspector.code.place(group[-1].place)
    if len({trace.number for trace in group}) * 2 > len(group):
        suspects = [
            Suspect(
                Culprit.FUNCTION,
                last.name,
                place=inspector.code.place(last.defined) or place,
                count=len(group),
            )
        ]
    else:
        values = {name: [trace.arguments.get(name, "nothing") for trace in group] for name in last.arguments}
        suspects = [
            Suspect(Culprit.ARGUMENT, name, place=place, detail=_listed(each), count=len(set(each)))
            for name, each in values.items()
            if len(set(each)) > 1
        ]
    suspects.sort(key=lambda suspect: -(suspect.count or 0))
    doubt = f"{last.name} is traced again, but its arguments look alike" * (not suspects)
    return Explanation(Topic.RETRACING, tuple(suspects[:MOST_ARGUMENTS]), doubt, last.name, place)


def _recompiled(inspector: Inspector, seen: Inspected, log: str) -> Explanation | None:
    compiles: dict[str, list[list[tuple[str, ...]]]] = collections.defaultdict(list)
    for arguments, hit, name in _COMPILE.findall(log):
        compiles[name] += [_ARGUMENT.findall(arguments)] * (hit == "0")
    name = max(compiles, key=lambda name: len(compiles[name]), default="")
    if len(compiles[name]) < REPEATS:
        return None
    function = re.sub(r"_\d+$", "", name)
    graph = seen.functions.get(function)
    place = inspector.code.place(graph.place) if graph else None
    shapes, constants, inputs = [], [], []
    for index, calls in enumerate(zip(*compiles[name], strict=False)):
        node = graph.inputs[index] if graph and index < len(graph.inputs) else f"argument {index + 1}"
        label = re.sub(r"/\d+$", "", calls[0][2]) or node
        sizes, values = [f"{call[3]} {call[4]}" for call in calls], [call[5].rstrip(">") for call in calls]
        if len(set(sizes)) > 1:
            shapes.append(Suspect(Culprit.ARGUMENT, label, "", place, _listed(sizes), count=len(set(sizes))))
        elif len(set(values)) > 1:
            constants.append(
                Suspect(Culprit.ARGUMENT, label, "", place, _listed(values), count=len(set(values)))
            )
            inputs.append(re.sub(r"\W", "_", node).lower())
    needs = [] if shapes else list(_needing(inspector, seen, log, inputs))
    changing = shapes or constants
    if len(changing) > MOST_ARGUMENTS:
        changing = [
            Suspect(Culprit.ARGUMENT, f"{changing[0].name} and {len(changing) - 1} more", place=place)
        ]
    suspects = (*needs[:MOST_ARGUMENTS], *changing)
    doubt = f"{function} is compiled again, but what the log shows of its arguments is alike" * (not suspects)
    return Explanation(Topic.RECOMPILING, suspects, doubt, function, place)


def _needing(inspector: Inspector, seen: Inspected, log: str, inputs: Sequence[str]) -> Iterator[Suspect]:
    """Yield the ops for whose sake these inputs of the function are constants, by how many each needs."""
    askers: dict[str, set[tuple[bool, str]]] = collections.defaultdict(
        set
    )  # whether each needs it for itself
    asker = False, ""
    for role, node, needed in _ANALYSIS.findall(log):
        if node:
            asker = role == "inputs of", node
        elif needed:
            askers[needed].add(asker)
    votes: collections.Counter[str] = collections.Counter()
    for start in inputs:
        pending, visited, found = [(start, "")], {start}, set()
        while pending:
            node, scoped = pending.pop(0)
            for needs, other in sorted(askers[node]):
                # A gradient's node is made by no line, so the last one on the way with a scope stands for it.
                named = other if _is_placed(other, seen, needs and "PartitionedCall" not in other) else scoped
                found |= {named or other} if needs else set()
                pending += [(other, named)] * (not needs and other not in visited)
                visited |= {other} if not needs else set()
        votes.update(found)
    for node, count in votes.most_common():
        made, own = (inspector.code.place(where) for where in seen.nodes.get(node, ("", "")))
        scope, _, op = node.rpartition("/")
        yield Suspect(Culprit.CONSTANT, op, scope, made or own, count=count)


def _is_placed(node: str, seen: Inspected, direct: bool) -> bool:
    return not node.startswith("gradient") and ("/" in node or (direct and node in seen.nodes))


def _listed(values: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(values))
    return ", then ".join(distinct[:MOST_VALUES]) + " and so on" * (len(distinct) > MOST_VALUES)
