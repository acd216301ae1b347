"""When the two sides of a round may run at once and take turns, which pairs their step times closely."""

import statistics

from tfrepro.devices import GROWTH
from tfrepro.diagnosis import signatures
from tfrepro.model import MIN_ATTEMPTS, Record, Signature, Start
from tfrepro.supervisor import PORTABLE, available_mib
from tfrepro.trouble import failures
from tfrepro.trouble.attempts import Records

TURN_S = 0.01
MIN_TURN_STEPS = 3  # so that the step that finds the caches cold is not a turn's median
MAX_TURNS = 100
HEADROOM = 1.25
CONTEXT_MIB = 1024  # what a process takes of a GPU besides its tensors


def whole(records: Records) -> list[Record]:
    """Return the attempts that ran alone."""
    return [record for record in records if not record.partner]


def in_turns(records: Records) -> list[Record]:
    return [record for record in records if record.partner]


def steps_per_turn(old: Records, new: Records) -> int:
    """Return how many steps a turn of the next round should have, or 0 if its attempts must run whole.

    The first rounds are always whole. They give the results, and show what the workload needs.
    """
    if PORTABLE or len(old) < MIN_ATTEMPTS or old[0].case.target != new[0].case.target:
        return 0
    alone = whole([*old, *new])
    if not all(record.ok and record.evidence and record.start is Start.FRESH for record in alone):
        return 0
    failed_new = [record for record in new if not record.ok]
    if len(failed_new) > 1 or not all(record.ok for record in old):
        return 0  # they may be in each other's way, over a port or a lock
    steps = min(record.result.metrics.steps or 0 for record in alone)
    step_s = statistics.median(record.result.metrics.step_s or 0.0 for record in alone)
    if steps < 2 * MIN_TURN_STEPS or not step_s or not _both_fit(old, new):
        return 0
    filling_a_turn = min(round(TURN_S / step_s), steps // 20)
    return max(MIN_TURN_STEPS, steps // MAX_TURNS, filling_a_turn)


def undisturbed(old: Records, new: Records) -> tuple[Records, Records]:
    """Return both sides without the rounds that have a failure which comes only from taking turns."""
    caused = _caused_by_turns(old, new)
    spoilt = set()
    for record in in_turns([*old, *new]):
        if any(failures.shows(record, signature) for signature in caused):
            spoilt.add(record.repeat)
    old = [record for record in old if record.repeat not in spoilt]
    new = [record for record in new if record.repeat not in spoilt]
    return old, new


def step_ratio(old: Record, new: Record) -> float | None:
    """Return new over old in neighbouring turns, as a trimmed mean, or None unless the two took turns."""
    if not (old.partner and old.evidence and new.evidence):
        return None
    if old.partner != new.case.key or new.partner != old.case.key:
        return None
    ratios = []
    for old_s, new_s in zip(old.evidence.turns, new.evidence.turns, strict=False):
        if old_s and new_s:
            ratios.append(new_s / old_s)
    if not ratios:
        return None
    trimmed = len(ratios) // 5
    return statistics.geometric_mean(sorted(ratios)[trimmed : len(ratios) - trimmed])


def idle_from_turns(record: Record, side: Records) -> float:
    """Return how much longer an attempt in turns sat idle than the least idle whole attempt of its side.

    Clocks run on while a side is stopped, so a sleep that doubles, like that of tf.data's autotuner, grows
    longer than it would alone. The workload may then wait seconds for it to end.
    """
    if not (record.partner and record.evidence):
        return 0.0
    usual = [other.evidence.idle_s for other in whole(side) if other.ok and other.evidence]
    if not usual:
        return 0.0
    return max(0.0, record.evidence.idle_s - min(usual))


def _caused_by_turns(old: Records, new: Records) -> list[Signature]:
    suspects = in_turns(old)
    if _fails_only_in_turns(new):
        suspects += in_turns(new)
    alone = whole([*old, *new])
    caused = []
    for record in suspects:
        if record.ok:
            continue
        for signature in signatures(record):
            if not any(failures.shows(other, signature) for other in alone):
                caused.append(signature)
    return caused


def _fails_only_in_turns(new: Records) -> bool:
    """Whether every round in turns failed, and whole rounds followed. One may be a real, rare failure."""
    paired = in_turns(new)
    if len(paired) < 2 or any(record.ok for record in paired):
        return False
    later = [record for record in new if record.repeat > paired[-1].repeat]
    return len(later) >= MIN_ATTEMPTS


def _both_fit(old: Records, new: Records) -> bool:
    host_mib = 0.0
    device_mib = 0.0
    for side in (old, new):
        host_mib += max(record.result.metrics.peak_host_mib or 0.0 for record in side)
        device_mib += max(record.result.metrics.peak_device_mib or 0.0 for record in side)
    if HEADROOM * host_mib > available_mib():
        return False
    device = old[0].case.device
    if not device.is_gpu:
        return True
    if any(side[0].variables.get(GROWTH) != "true" for side in (old, new)):
        return False  # without growth, the first to start takes the whole card
    return HEADROOM * device_mib + 2 * CONTEXT_MIB <= (device.memory_mib or 0)
