"""Does one side need more time or memory than another? One process is one sample."""

import math
import statistics
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field

from tfrepro.model import MAX_ROUNDS, MIN_ATTEMPTS, THRESHOLD, Criteria, Measure, Ratio, Record, Shift
from tfrepro.trouble import turns

FALSE_ALARMS = 0.01  # over every look at every comparison
MISSES = 0.05  # outside the reported interval, over every look
_SCHEDULE = (5, 8, 12, 20, 30, 50, 80, 120, 200)

# A difference smaller than this is never a change, whatever the ratio.
FLOORS = {
    Measure.STEP: 0.0001,
    Measure.SCRIPT: 0.5,
    Measure.FIRST_STEP: 1.0,
    Measure.HOST_MEMORY: 64.0,
    Measure.DEVICE_MEMORY: 32.0,
}
# Beside a step time, these are paid once and are noisy. Each has its least threshold, and its floor.
ONE_OFF = {Measure.FIRST_STEP: (0.5, 1.0), Measure.SCRIPT: (0.25, 2.0)}
LEAST_MIB = 8.0  # that a workload is taken to add, or a ratio of next to nothing would be wild
GAIN_ROUNDS = 8  # the most that are spent on confirming a gain


@dataclass(frozen=True)
class Rule:
    """The answer stays valid if sampling stops at any of `looks`, which share both error rates."""

    threshold: float = THRESHOLD
    comparisons: int = 1  # the questions that share the chance of a false alarm
    cap: int = MAX_ROUNDS
    least: int = MIN_ATTEMPTS  # the first look
    # The sides took turns, so each sample is held against that of its own round. This cancels the drift
    # of a shared machine, at the price of half the degrees of freedom.
    paired: bool = True
    turns: bool = True  # the sides of a round may take turns at blocks of steps
    criteria: Criteria = field(default_factory=Criteria)

    def threshold_for(self, measure: Measure) -> float:
        own = self.criteria.memory_threshold if measure.unit == "MiB" else None
        return own or self.threshold

    @property
    def looks(self) -> tuple[int, ...]:
        """The numbers of attempts a side at which to ask."""
        between = (n for n in _SCHEDULE if self.least < n < self.cap)
        return tuple(sorted({min(self.least, self.cap), *between, self.cap}))

    @property
    def alpha(self) -> float:
        """The one-sided p-value below which one look at one comparison shows a change."""
        return FALSE_ALARMS / self.comparisons / len(self.looks)


def compare(
    old: Sequence[float],
    new: Sequence[float],
    rule: Rule,
    measure: Measure = Measure.STEP,
    *,
    stepped: bool = True,
) -> Ratio:
    """New over old, by a t-test on logarithms: Welch's, or the paired one. Neither side may be empty."""
    least, floor = ONE_OFF[measure] if stepped and measure in ONE_OFF else (0.0, FLOORS[measure])
    threshold = max(least, rule.threshold_for(measure))
    a, b = ([math.log(max(value, floor / 1000)) for value in side] for side in (old, new))
    before, after = math.exp(statistics.fmean(a)), math.exp(statistics.fmean(b))
    sizes = len(a), len(b)
    if min(sizes) < MIN_ATTEMPTS:
        return Ratio(measure, Shift.UNDECIDED, before, after, None, None, sizes)
    low, high, p = _test(a, b, 1 - MISSES / len(rule.looks), rule.paired)
    worst = before + max(before * threshold, floor)
    if after > worst:
        shift = Shift.SLOWER if p < rule.alpha else Shift.UNDECIDED
    elif before > after + max(after * threshold, floor) and p < rule.alpha:
        shift = Shift.FASTER
    elif before > after + max(after * threshold, floor) and max(sizes) < min(rule.cap, GAIN_ROUNDS):
        shift = Shift.UNDECIDED  # "same" would be safe, but would hide a likely gain
    else:
        shift = Shift.SAME if before * high < worst else Shift.UNDECIDED
    return Ratio(measure, shift, before, after, low, high, sizes)


def ratio(old: Sequence[Record], new: Sequence[Record], measure: Measure, rule: Rule) -> Ratio | None:
    """Compare the attempts that measured it, and if they are paired, only the rounds in which both did."""
    if rule.paired:
        before, after = ({r.repeat: r for r in side if figures([r], measure)} for side in (old, new))
        rounds = sorted(before.keys() & after.keys())
        old, new = [before[n] for n in rounds], [after[n] for n in rounds]
    net = is_net([*old, *new])
    a, b = figures(old, measure, net=net), figures(new, measure, net=net)
    if rule.paired and measure is Measure.STEP:
        close = list(map(turns.step_ratio, old, new))
        pairs = [(x, x * near if near else y, near) for x, y, near in zip(a, b, close, strict=True)]
        # Whole attempts are so much noisier that they would only blur enough rounds in turns.
        kept = [pair for pair in pairs if pair[2]] if sum(map(bool, close)) >= MIN_ATTEMPTS else pairs
        a, b = [pair[0] for pair in kept], [pair[1] for pair in kept]
    stepped = speed_measure([*old, *new]) is Measure.STEP
    return compare(a, b, rule, measure, stepped=stepped) if a and b else None


def is_net(records: Sequence[Record]) -> bool:
    """Whether the import's memory can be taken off. The releases that kept no results did not measure it."""
    return all(record.evidence and record.evidence.outputs for record in records if record.ok)


def speed_measure(records: Sequence[Record]) -> Measure:
    """Step time if every attempt that ended well has one. The two kinds of figure are never mixed."""
    finished = [record for record in records if record.ok]
    stepped = all(record.result.metrics.step_s is not None for record in finished)
    return Measure.STEP if stepped else Measure.SCRIPT


def figures(records: Sequence[Record], measure: Measure, *, net: bool = False) -> list[float]:
    """One for each attempt that ended well and measured it. `net` takes the import's memory off."""
    if net and measure is Measure.HOST_MEMORY:
        peaks = ((r.result.metrics.peak_private_mib, r.evidence) for r in records if r.ok)
        return [max(LEAST_MIB, peak - (seen.import_mib or 0.0)) for peak, seen in peaks if peak and seen]
    finished = [(record, record.result.metrics) for record in records if record.ok]
    if measure is Measure.SCRIPT:
        timed = ((m.wall_s - (m.import_s or 0.0), r) for r, m in finished if m.wall_s is not None)
        return [seconds - turns.idle_from_turns(record, records) for seconds, record in timed]
    return [value for _, metrics in finished if (value := getattr(metrics, measure.value)) is not None]


def _test(
    a: Sequence[float], b: Sequence[float], confidence: float, paired: bool
) -> tuple[float, float, float]:
    """The ratio's interval, and the one-sided p-value in the direction of the estimate."""
    scattered = [[y - x for x, y in zip(a, b, strict=True)]] if paired else [a, b]
    if all(len(set(values)) == 1 for values in scattered):  # an allocator's peak can repeat to the byte
        exact = math.exp(b[0] - a[0])
        return exact, exact, float(a[0] == b[0])
    from scipy import stats  # slow to load, and a search that follows a failure never needs it

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Precision loss", RuntimeWarning)  # one side is constant
        test = stats.ttest_rel(b, a) if paired else stats.ttest_ind(b, a, equal_var=False)
    interval = test.confidence_interval(confidence)
    return math.exp(interval.low), math.exp(interval.high), float(test.pvalue) / 2
