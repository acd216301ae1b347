"""Say where a trouble comes from. docs/explain.md has the methods."""

from tfrepro.investigations.explaining import compiles, failure, layers, memory, speed
from tfrepro.investigations.explaining.inspector import Inspector
from tfrepro.investigations.search import Investigation
from tfrepro.model import ChangedResult, Cost, Explanation, Kind, Outcome


def explain(investigation: Investigation) -> Explanation:
    tracker = investigation.follow(*investigation.jobs())
    inspector, trouble = Inspector(investigation, investigation.witness(tracker)), tracker.trouble
    if isinstance(trouble, ChangedResult):
        return layers.first_difference(inspector, trouble)
    if isinstance(trouble, Cost):
        return (speed.slower if trouble.measure.unit == "s" else memory.larger)(inspector, trouble)
    match trouble.signature.what:
        case Outcome.OOM | Kind.OOM_DEVICE | Kind.OOM_HOST:
            return memory.exhausted(inspector)
        case Kind.MEMORY_GROWTH:
            return memory.leak(inspector)
        case Kind.RECOMPILE | Kind.RETRACING:
            return compiles.repeated(inspector, trouble)
    return failure.located(inspector, trouble)
