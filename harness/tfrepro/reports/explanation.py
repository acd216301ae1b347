"""Put an explanation into words: one sentence on where the trouble is, and a table of the suspects."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from tfrepro.model import Culprit, Explanation, Suspect, Topic, Value, figure
from tfrepro.reports.text import count

MOST_NAMED = 3
LARGE_SHARE = 0.2  # of a slowdown, from which a kind of work is named beside the foremost
_NAMES = {
    Culprit.INPUT: "the input pipeline",
    Culprit.TRACING: "tracing",
    Culprit.COMPILING: "compiling",
    Culprit.RUNTIME: "TensorFlow's runtime, between ops",
    Culprit.PYTHON: "Python",
    Culprit.NATIVE: "native memory",
    Culprit.LINE: "your code",
}
_THINGS = {
    Culprit.TENSORS: "tensor",
    Culprit.VARIABLES: "variable",
    Culprit.ARRAYS: "NumPy array",
    Culprit.OBJECTS: "Python object",
    Culprit.GRAPHS: "graph",
    Culprit.OUTPUTS: "output",
    Culprit.BLOCKS: "block",
}
_DIFFERENCES = {
    Culprit.INPUTS: "the layers agree, but the model is given other inputs",
    Culprit.WEIGHTS: "the layers agree, but {} has other weights by then",
    Culprit.TRAINING: "the layers agree, but training leaves {} with other weights",
    Culprit.STRUCTURE: "{} has another set of weights",
    Culprit.WIRING: "the layer {} is handed other values from the same model input",
    Culprit.LAYER: "the layer {} is the first to differ, with the same weights and input",
    Culprit.MODEL: "the layers agree, but what the model makes of their outputs differs",
    Culprit.LOSS: "the layers agree, but the loss differs",
    Culprit.GRADIENTS: "the layers and the loss agree, but the gradients of {} differ",
    Culprit.GRAPH: "the layers agree one by one, but the model differs when it runs as a graph",
}


def wording(found: Explanation) -> tuple[str, list[str], dict[str, Value]]:
    """Return the headline, further lines and the flat facts."""
    if found.doubt:
        at = f" (the result comes from {found.place})" if found.place and found.topic is Topic.RESULT else ""
        return f"undecided: the evidence points nowhere: {found.doubt}{at}", _code(found), {}
    place = next((suspect.place for suspect in found.suspects if suspect.place), found.place)
    facts: dict[str, Value] = {"cause": cause(found), **({"place": str(place)} if place else {})}
    return f"where: {where(found)}", [*_code(found), *_method(found), *advice(found)], facts


def cause(found: Explanation) -> str:
    """Return the foremost suspect in a few words, without a place."""
    first = found.suspects[0]
    if found.topic is Topic.RESULT:
        whole = f"the layer {first.layer}" if first.kind is Culprit.STRUCTURE else first.layer
        return _DIFFERENCES[first.kind].format(whole if first.layer else "the model itself")
    if found.topic in (Topic.RETRACING, Topic.RECOMPILING):
        again = f"{found.subject} is {'traced' if found.topic is Topic.RETRACING else 'compiled'} again"
        if first.kind is Culprit.CONSTANT:
            return f"{again}, because {first.layer or first.name} needs changing values as constants"
        why = "it is made anew" if first.kind is Culprit.FUNCTION else f"{first.name} changes"
        return f"{again}, because {why}"
    return name(first)


def where(found: Explanation) -> str:
    first, *others = found.suspects
    if found.topic is Topic.TIME:
        return _of_time(found)
    if found.topic in (Topic.MEMORY, Topic.LEAK):
        return _of_memory(found)
    if found.topic is Topic.FAILURE:
        inner = next((s for s in others if s.kind is Culprit.FRAME), None)
        line = next((s for s in found.suspects if s.place and s.place.code), None)
        if first.kind is Culprit.LINE:
            return f"{first.place}{f', in {inner.name}' if inner else ''}"
        return f"{name(first)}{_at(line or first)}"
    changes = f": {first.detail}" * (first.kind in (Culprit.ARGUMENT, Culprit.STRUCTURE))
    place = f" ({first.place})" * bool(first.place) if found.topic is Topic.RESULT else _at(first)
    return f"{cause(found)}{place}{changes}"


def name(suspect: Suspect) -> str:
    if thing := _THINGS.get(suspect.kind):
        things = count(suspect.count, thing) if suspect.count else f"{thing}s"
        if suspect.kind is Culprit.BLOCKS:
            return f"{things} of {_mib((suspect.new or 0) / (suspect.count or 1))}"
        return things + f" from {suspect.name}" * bool(suspect.name)
    if suspect.kind is Culprit.INPUT and suspect.name:
        return f"{suspect.name} in the input pipeline"
    return _NAMES.get(suspect.kind) or suspect.name or suspect.kind.value


def units(found: Explanation) -> tuple[int, str, tuple[str, str]]:
    """Return the factor and the unit that amounts are shown with, and what the two of a suspect are."""
    scale, unit = {Topic.TIME: (1000, "ms"), Topic.RESULT: (100, "% apart")}.get(found.topic, (1, "MiB"))
    return scale, unit, ("early", "late") if found.topic is Topic.LEAK else ("old", "new")


def table(found: Explanation) -> tuple[tuple[str, ...], tuple[tuple[str, ...], ...]]:
    """Return the header and the rows, without the columns that are empty."""
    scale, unit, names = units(found)
    paired = any(suspect.old is not None for suspect in found.suspects)
    header = (
        "what",
        "layer",
        "place",
        "detail",
        *(f"{name} {unit}" if paired else unit for name in names),
        "share",
    )
    rows = [
        (
            name(s),
            s.layer,
            str(s.place or ""),
            s.detail,
            *("" if amount is None else figure(amount * scale) for amount in (s.old, s.new)),
            "" if s.share is None else f"{s.share:.0%}",
        )
        for s in found.suspects
    ]
    kept = [at for at in range(len(header)) if any(row[at] for row in rows)]
    return tuple(header[at] for at in kept), tuple(tuple(row[at] for at in kept) for row in rows)


def _of_time(found: Explanation) -> str:
    groups: dict[tuple[Culprit, str], list[Suspect]] = {}
    for s in found.suspects:
        if (s.share or 0) > 0:
            groups.setdefault((s.kind, s.name * (s.kind is not Culprit.INPUT)), []).append(s)
    parts: list[str] = []
    for (kind, _), alike in groups.items():
        share = min(1.0, sum(s.share or 0 for s in alike))
        if share >= LARGE_SHARE or not parts:
            layers = _listed(s.layer for s in alike if kind is Culprit.OP)
            ops = _listed(s.name for s in alike if kind is Culprit.INPUT)
            what = _NAMES[kind] if kind is Culprit.INPUT else name(alike[0]) + f" in {layers}" * bool(layers)
            amount = f"{share:.0%}" + " of the difference" * (not parts)
            parts.append(f"{what}{_at(*alike)}, {amount}" + f", with {ops}" * bool(ops))
    return "; then ".join(parts[:MOST_NAMED]) or name(found.suspects[0])


def _of_memory(found: Explanation) -> str:
    failing = next((s for s in found.suspects if s.kind in (Culprit.OP, Culprit.LINE)), None)
    holder = next((s for s in found.suspects if s.kind in _THINGS or s.kind is Culprit.NATIVE), None)
    blocks = next((s for s in found.suspects if s.kind is Culprit.BLOCKS and s is not holder), None)
    parts = []
    if failing:
        asked = f", asking for {_mib(failing.new)}" if failing.new else ""
        parts.append(f"{failing.name or 'it'} ran out{_at(failing)}{asked}")
    if holder and holder.kind is Culprit.NATIVE:
        parts.append("the leak is native: no tensor, array, graph or Python object accounts for most of it")
        if lesser := next((s for s in found.suspects if s.kind is Culprit.TENSORS), None):
            parts.append(
                f"{name(replace(lesser, count=None))}{' made' * bool(lesser.place)}{_at(lesser)} pile up too"
            )
    elif holder:
        amount, made = (
            _mib((holder.new or 0) - (holder.old or 0)),
            f" made at {holder.place}" * bool(holder.place),
        )
        if found.topic is Topic.LEAK:
            parts.append(f"what piles up is {name(replace(holder, count=None))}{made}")
        else:
            parts.append(f"{name(holder)}{made} held {amount}{' more' * (holder.old is not None)}")
    if blocks:
        parts.append(f"the allocator had {name(blocks)} in use")
    return "; ".join(parts) or name(found.suspects[0])


def _code(found: Explanation) -> list[str]:
    places = [*(suspect.place for suspect in found.suspects), found.place]
    return [f"{place} is: {place.code}" for place in dict.fromkeys(places) if place and place.code][:6]


def _method(found: Explanation) -> list[str]:
    if found.topic is Topic.TIME and found.compared:
        return [f"Times are for one step, over {count(found.compared, 'profiled step')} a side."]
    if found.topic is Topic.LEAK and found.compared:
        return [f"Early and late are {count(found.compared, 'step')} apart."]
    if found.topic is Topic.RESULT:
        agreed = f" {count(found.compared, 'layer')} agreed before it." * bool(found.compared)
        return [f"The model was replayed, without training, on the first batch at {found.place}.{agreed}"]
    return []


def advice(found: Explanation) -> list[str]:
    """Return what to look at first, where the cause can lie in the user's own code."""
    first = found.suspects[0] if found.decided else None
    if first and found.topic is Topic.LEAK and first.kind in _THINGS and first.place and first.place.code:
        return [f"See whether your own code keeps what {first.place} makes, as in a list or a cache."]
    if first and first.kind is Culprit.TRAINING:
        return [
            "Compare the optimizer, the callbacks and the order of the data, which the replay does not see."
        ]
    return []


def _at(*suspects: Suspect) -> str:
    places = _listed(str(suspect.place or "") for suspect in suspects)
    return f" at {places}" * bool(places)


def _mib(amount: float) -> str:
    return f"{amount:,.0f} MiB" if amount >= 10 else f"{amount:.2g} MiB"


def _listed(names: Iterable[str]) -> str:
    distinct: Sequence[str] = list(dict.fromkeys(filter(None, names)))
    if len(distinct) > MOST_NAMED + 1:
        distinct = [*distinct[:MOST_NAMED], f"{len(distinct) - MOST_NAMED} more"]
    return " and ".join(filter(None, [", ".join(distinct[:-1]), *distinct[-1:]]))
