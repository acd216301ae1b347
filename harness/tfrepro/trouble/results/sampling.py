"""Which attempts a comparison of results needs next.

One controlled pair settles a healthy case. If anything differs, a disturbed pair follows, and then as many
controlled repeats as the noise takes.
"""

from tfrepro.model import Controlled, Disturbed, Experiment, Kind, Record
from tfrepro.trouble import turns
from tfrepro.trouble.attempts import CaseAttempts
from tfrepro.trouble.protocol import Request, Sides
from tfrepro.trouble.results.rulings import LOOKS
from tfrepro.trouble.results.sample import Sample, counted


def first_pair(
    old: CaseAttempts, new: CaseAttempts, experiment: Experiment, *, at_once: bool = False
) -> Request | None:
    """Ask for one attempt a side. Old goes first, since new is handed its weights.

    `at_once` lets new do its imports meanwhile, if the two are known to get along.
    """
    if at_once and not old.of(experiment) and turns.have_taken_turns(old.repeats, new.repeats):
        return Request(experiment, 1, Sides.BOTH, in_turns=True)
    if not old.of(experiment):
        return Request(experiment, 1, Sides.OLD)
    if counted(old.of(experiment)) and not new.of(experiment):
        return Request(experiment, 1, Sides.NEW)
    return None


def next_look(old: CaseAttempts, new: CaseAttempts, sample: Sample) -> Request | None:
    """Ask for the attempts of the next look, or return None if there is none to be had."""
    experiment = sample.experiment
    if isinstance(experiment, Controlled):
        # New goes first, so that old's attempts lie on both sides of it in time, as a date would show.
        disturbed = Disturbed(experiment.undone)
        if not new.of(disturbed):
            return Request(disturbed, 1, Sides.NEW)
        if counted(new.of(disturbed)) and not old.of(disturbed):
            return Request(disturbed, 1, Sides.OLD)
    later = [look for look in LOOKS if look > sample.size]
    made = min(len(old.of(experiment)), len(new.of(experiment)))
    lost = [record for record in (*old.of(experiment), *new.of(experiment)) if not record.ok]
    if not later or len(lost) > 2:
        return None
    return Request(experiment, made + later[0] - sample.size)


def spoiled_by_control(old: CaseAttempts, new: CaseAttempts) -> str:
    """Return how a first controlled attempt went wrong where the ordinary ones do not, or "" if none did."""
    for name, side in (("old", old), ("new", new)):
        for record in side.of(Controlled())[:1]:
            if not record.ok:
                return f"{name} ends otherwise ({record.result.outcome}: {record.result.summary})"
    # A NaN on the new side alone, from the same numbers, is a change.
    if any(map(_has_nan_loss, old.of(Controlled())[:1])) and not any(map(_has_nan_loss, old.repeats)):
        return "old has a NaN loss"
    return ""


def _has_nan_loss(record: Record) -> bool:
    return record.result.finding(Kind.NAN_LOSS) is not None
