"""Name the known changes of Keras 3 that account for changed results, by undoing them.

One attempt undoes them all, and tells which came into play. A result that is then equal is accounted for.
If several came into play, a further attempt for each leaves that one in, to see which results it changes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tfrepro.catalog import known_changes
from tfrepro.model import EVERY_CHANGE, Controlled, KnownChange
from tfrepro.trouble.attempts import CaseAttempts
from tfrepro.trouble.protocol import Request
from tfrepro.trouble.results import sampling
from tfrepro.trouble.results.rulings import Fate, Why
from tfrepro.trouble.results.sample import Sample, outputs_of
from tfrepro.trouble.results.verdict import Verdict, judge


@dataclass
class Causes:
    by_result: dict[str, list[KnownChange]] = field(default_factory=dict)  # by the result's key
    needs: Request | None = None


def causes(old: CaseAttempts, new: CaseAttempts, verdict: Verdict) -> Causes:
    """`verdict` is that of the controlled attempts, in which the accepted changes are undone already."""
    sample = verdict.sample
    if sample.has_one_keras or not any(side[0].ran_keras_3 for side in (sample.old, sample.new)):
        return Causes()

    def undoing(names: Sequence[str]) -> Verdict | Request | None:
        experiment = Controlled(tuple(sorted(names)))
        undone = Sample.of(old, new, experiment, sample.criteria)
        return judge(undone) if undone else sampling.first_pair(old, new, experiment)

    all_undone = undoing([EVERY_CHANGE])
    if not isinstance(all_undone, Verdict):
        return Causes(needs=all_undone)
    cured = {change.key for change in verdict.changed} & equal_keys(all_undone)
    suspects = sorted(in_play(all_undone.sample) - set(sample.undone))
    found = Causes()
    if not cured:
        return found
    for name in suspects:
        others = [other for other in suspects if other != name]
        left_in = undoing([*sample.undone, *others]) if others else verdict
        if isinstance(left_in, Request):
            return Causes(needs=left_in)
        if left_in:
            for key in cured & {ruling.subject.key for ruling in left_in.rulings if ruling.differs}:
                found.by_result.setdefault(key, []).append(known_changes()[name])
    return found


def in_play(sample: Sample) -> set[str]:
    """Return the undone changes that the script met, without any that this tfrepro no longer has."""
    names = {*outputs_of(sample.old[0]).in_play, *outputs_of(sample.new[0]).in_play}
    return names & known_changes().keys()


def equal_keys(verdict: Verdict) -> set[str]:
    """Return the keys of the results that were compared, and of which nothing differs."""
    equal = set()
    others = set()
    for ruling in verdict.rulings:
        if ruling.fate is Fate.EQUAL or ruling.why is Why.TOLERATED:
            equal.add(ruling.subject.key)
        else:
            others.add(ruling.subject.key)
    return equal - others
