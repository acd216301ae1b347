"""Which cost is the largest? The one by which the whole job loses the most seconds."""

import math
import statistics

from tfrepro.model import Measure, Ratio
from tfrepro.trouble import work
from tfrepro.trouble.attempts import Records
from tfrepro.trouble.costs import ratios
from tfrepro.trouble.protocol import Observation
from tfrepro.trouble.rule import Rule

# Among equals, the figure that says more comes first.
_ORDER = (Measure.STEP, Measure.FIRST_STEP, Measure.SCRIPT)


def largest_first(observations: list[Observation], new: Records, rule: Rule) -> list[Observation]:
    """Put the times that look to have risen first, the largest loss foremost. The rest keep their order."""
    stepped = ratios.speed_measure(new) is Measure.STEP
    rises = {}
    for observation in observations:
        ratio = observation.ratio
        if ratio and ratio.measure in _ORDER and _is_past_threshold(ratio, rule, stepped):
            rises[ratio.measure] = ratio.new - ratio.old
    lost = _seconds_lost(rises, new)
    leading = sorted(lost, key=lambda measure: (-lost[measure], _ORDER.index(measure)))

    def rank(observation: Observation) -> int:
        if observation.ratio and observation.ratio.measure in leading:
            return leading.index(observation.ratio.measure)
        return len(leading)

    return sorted(observations, key=rank)


def _is_past_threshold(ratio: Ratio, rule: Rule, stepped: bool) -> bool:
    threshold, floor = ratios.least_change(ratio.measure, rule, stepped=stepped)
    return ratio.new - ratio.old > max(ratio.old * threshold, floor)


def _seconds_lost(rises: dict[Measure, float], new: Records) -> dict[Measure, float]:
    """The time after import holds the other two, so it is charged only with what they leave over."""
    steps = statistics.median(record.result.metrics.steps or 0 for record in new)
    in_later_steps = rises.get(Measure.STEP, 0.0) * max(0, steps - 1)
    lost = dict(rises)
    if Measure.SCRIPT in rises:
        lost[Measure.SCRIPT] -= in_later_steps + rises.get(Measure.FIRST_STEP, 0.0)
    if Measure.STEP in rises:
        lost[Measure.STEP] = max(in_later_steps, rises[Measure.STEP]) * _times_as_long(new)
    return lost


def _times_as_long(new: Records) -> float:
    """Return the whole job's steps over those that ran. With no end in sight, steps outweigh all else."""
    cut = work.cut_of(new)
    if cut is None:
        return 1.0
    if not cut.planned or cut.outer_loops:
        return math.inf
    return max(1.0, cut.planned / cut.step)
