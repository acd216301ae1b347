"""What a case's answer rests on, what it could not see, and what would settle it."""

import math
import statistics
from collections.abc import Iterator, Sequence

from tfrepro.investigations import work
from tfrepro.model import Coverage, Criteria, Measure, Output, Question, Ratio, Record, Shift
from tfrepro.trouble import failures, results
from tfrepro.trouble.costs import FLOORS, Rule, is_net

Records = Sequence[Record]

MOST_NAMED = 3
NOTABLE_MIB = FLOORS[Measure.DEVICE_MEMORY]


def covered(
    old: Records, new: Records, judged: results.Judged | None, ratios: Sequence[Ratio], rule: Rule
) -> Coverage:
    """Both sides have an attempt that ended well."""
    criteria = rule.criteria
    return Coverage(
        values=judged.values if judged else 0,
        varying=judged.varying if judged else 0,
        steps=min(max(record.result.metrics.steps or 0 for record in side) for side in (old, new)),
        figures=tuple(ratio.measure for ratio in ratios if ratio.shift is not Shift.NOT_JUDGED),
        turns=min(sum(bool(record.partner) for record in side) for side in (old, new)),
        net=is_net([*old, *new]),
        unseen=(
            *_unseen(old, new, criteria),
            *(_unseen_results(old, new, judged) if criteria.asks(Question.RESULTS) else ()),
        ),
    )


def _unseen(old: Records, new: Records, criteria: Criteria) -> Iterator[str]:
    without = [
        n
        for n, side in (("old", old), ("new", new))
        if all(r.evidence and not r.evidence.build for r in side)
    ]
    if without:
        yield "the workload never imported TensorFlow" + f" in {without[0]}" * (len(without) == 1)
    if left := [question for question in Question if not criteria.asks(question)]:
        yield f"--judge left out {listed(left)}"
    if criteria.asks(Question.TIME) and not work.equally_long(old, new):
        yield "the time after import was not judged, since the number of steps varies"
    blind = failures.unmeasured(new)
    if blind and criteria.asks(Question.FAILURES) and not without:
        yield f"it could not look for {listed(blind)}"


def _unseen_results(old: Records, new: Records, judged: results.Judged | None) -> Iterator[str]:
    if judged is None:
        older = [name for name, side in (("old", old), ("new", new)) if not results.counted(side)]
        yield f"no results were compared, since an earlier tfrepro stored {' and '.join(older)} without them"
        return
    if not judged.values and not judged.ignored:
        yield "no results were compared: no loss, prediction or printed number was seen on both sides"
    for name, outputs in zip(("old", "new"), judged.lone, strict=True):
        if outputs:
            yield f"only {name} has {_named(outputs)}"
    if judged.fitful:
        yield f"only some attempts have {_named(judged.fitful)}"
    if any(output.name.endswith(" in call 8") for output in judged.compared):
        yield "arrays were compared in calls 1 to 4, 8, 16 and so on, and not between them"
    if judged.ignored:
        yield f"--ignore left out {_named(judged.ignored)}"
    if judged.clocks:
        yield f"numbers that behave like timings were left out of {_named(judged.clocks)}"
    if any(r.evidence and r.evidence.outputs and r.evidence.outputs.cut for r in (*old, *new)):
        yield "it has more results than are kept, and some were not compared"


def remarks(old: Records, new: Records, judged: results.Judged | None) -> Iterator[str]:
    """Yield what a reader should know, and what decides nothing."""
    imports = [
        [r.evidence.import_mib for r in side if r.evidence and r.evidence.import_mib] for side in (old, new)
    ]
    if (
        all(imports)
        and (more := statistics.median(imports[1]) - statistics.median(imports[0])) >= NOTABLE_MIB
    ):
        yield f"importing TensorFlow and Keras takes {more:.0f} MiB more in new, which is not judged"
    if judged and judged.excused and judged.streams and not judged.changed:
        yield "some results differ, but by no more than other random seeds move them"
    for pattern in judged.unused if judged else ():
        yield f"--ignore {pattern} matched nothing"


def too_small(ratios: Sequence[Ratio], rule: Rule) -> Iterator[str]:
    """Say why a figure passed although it is clearly above the threshold."""
    for ratio in ratios:
        if ratio.shift is Shift.SAME and (ratio.low or 0.0) > 1 + rule.threshold_for(ratio.measure):
            yield f"{ratio.measure.words} went from {ratio.amounts}, which is too little to count"


def option_for(ratio: Ratio, rule: Rule) -> str:
    """Return the one option that would settle an undecided figure, and what it means."""
    threshold, about_memory = rule.threshold_for(ratio.measure), ratio.measure.unit == "MiB"
    if ratio.high is None or ratio.estimate > 1 + threshold:
        return ""  # a wider threshold would only hide what is likely a real rise
    percent = 5 * math.ceil(100 * (ratio.high - 1) / 5 + 1e-9)
    flag = "--memory-threshold" if about_memory else "--threshold"
    what = "memory" if about_memory else "time"
    return f"{flag} {percent}% would pass it, if you can accept a rise of that much in {what}"


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _named(outputs: Sequence[Output]) -> str:
    names = [f'"{output.name}"' if output.printed else output.name for output in outputs[:MOST_NAMED]]
    return listed(names + [f"{len(outputs) - MOST_NAMED} more"] * (len(outputs) > MOST_NAMED))
