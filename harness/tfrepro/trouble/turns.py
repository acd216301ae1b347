"""When the two sides of a round may run at once and take turns, which pairs their step times closely."""

import statistics
from collections.abc import Sequence

from tfrepro.devices import GROWTH
from tfrepro.diagnosis import signatures
from tfrepro.model import MIN_ATTEMPTS, Record, Start
from tfrepro.supervisor import PORTABLE, available_mib
from tfrepro.trouble import failures

Records = Sequence[Record]

TURN_S = 0.01
FEWEST_STEPS = 3  # in a turn, so that the one that finds the caches cold is not its median
MOST_TURNS = 100
HEADROOM = 1.25
CONTEXT_MIB = 1024  # what a process takes of a GPU besides its tensors


def steps_per_turn(old: Records, new: Records) -> int:
    """Return how many steps a turn of the next round should have, or 0 if its attempts must run whole.

    The first rounds are always whole. They give the results, and show what the workload needs.
    """
    whole = [record for record in (*old, *new) if not record.partner]
    if (
        PORTABLE
        or len(old) < MIN_ATTEMPTS
        or not all(r.ok and r.evidence and r.start is Start.FRESH for r in whole)
    ):
        return 0
    if any(not record.ok for record in old) or sum(not record.ok for record in new) > 1:
        return 0  # they may be in each other's way, over a port or a lock
    steps = min(record.result.metrics.steps or 0 for record in whole)
    seconds = statistics.median(record.result.metrics.step_s or 0.0 for record in whole)
    if (
        steps < 2 * FEWEST_STEPS
        or not seconds
        or old[0].case.target != new[0].case.target
        or not _fit(old, new)
    ):
        return 0
    return max(FEWEST_STEPS, steps // MOST_TURNS, min(round(TURN_S / seconds), steps // 20))


def undisturbed(old: Records, new: Records) -> tuple[Records, Records]:
    """Leave out the rounds with a failure that comes only from taking turns.

    One that only the new side has may be a real, rare one. It must be in every such round, and be followed
    by whole rounds without it.
    """
    whole = [record for record in (*old, *new) if not record.partner]
    paired = [record for record in new if record.partner]
    cleared = len(paired) > 1 and sum(r.repeat > paired[-1].repeat for r in new) >= MIN_ATTEMPTS
    blamed = [*old, *(paired if cleared and not any(record.ok for record in paired) else ())]
    caused = [
        signature
        for record in blamed
        if record.partner and not record.ok
        for signature in signatures(record)
        if not any(failures.shows(other, signature) for other in whole)
    ]
    spoilt = {r.repeat for r in (*old, *new) if r.partner and any(failures.shows(r, s) for s in caused)}
    before, after = ([record for record in side if record.repeat not in spoilt] for side in (old, new))
    return before, after


def step_ratio(old: Record, new: Record) -> float | None:
    """Return new over old in neighbouring turns, as a trimmed mean, or None unless the two took turns."""
    if not (old.evidence and new.evidence and (old.partner, new.partner) == (new.case.key, old.case.key)):
        return None
    ratios = [b / a for a, b in zip(old.evidence.turns, new.evidence.turns, strict=False) if a and b]
    trimmed = len(ratios) // 5
    return statistics.geometric_mean(sorted(ratios)[trimmed : len(ratios) - trimmed]) if ratios else None


def idle_from_turns(record: Record, side: Records) -> float:
    """Return how much longer an attempt in turns sat idle than the least idle whole attempt of its side.

    Clocks run on while a side is stopped, so a sleep that doubles, like that of tf.data's autotuner, grows
    longer than it would alone. The workload may then wait seconds for it to end.
    """
    usual = [r.evidence.idle_s for r in side if r.ok and r.evidence and not r.partner]
    return (
        max(0.0, record.evidence.idle_s - min(usual)) if usual and record.partner and record.evidence else 0.0
    )


def _fit(old: Records, new: Records) -> bool:
    def peak(name: str) -> float:
        return float(sum(max(getattr(r.result.metrics, name) or 0.0 for r in side) for side in (old, new)))

    device = old[0].case.device
    on_device = HEADROOM * peak("peak_device_mib") + 2 * CONTEXT_MIB <= (device.memory_mib or 0)
    # Without growth, the first to start takes the whole card.
    on_device &= all(side[0].variables.get(GROWTH) == "true" for side in (old, new))
    return HEADROOM * peak("peak_host_mib") <= available_mib() and (on_device or not device.is_gpu)
