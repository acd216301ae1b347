"""`--accept`: compare with some known changes undone, and say what that hides."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tfrepro.model import ChangedResult, Controlled, listed
from tfrepro.trouble.attempts import CaseAttempts, first_failed
from tfrepro.trouble.protocol import Request
from tfrepro.trouble.results import coverage, known, reasons, sampling
from tfrepro.trouble.results.sample import Sample
from tfrepro.trouble.results.verdict import Verdict, judge


@dataclass
class Accepted:
    verdict: Verdict  # that the case is judged by
    needs: Request | None = None
    names: tuple[str, ...] = ()  # of the changes, if accepting them hides anything
    notes: list[str] = field(default_factory=list)


def accept(old: CaseAttempts, new: CaseAttempts, as_written: Verdict, untouched: Verdict) -> Accepted:
    """`as_written` is the verdict on the controlled attempts, and `untouched` that on the ordinary ones."""
    criteria = as_written.sample.criteria
    names = tuple(sorted(set(criteria.accept)))
    if not names:
        return Accepted(as_written)
    if not (as_written.changed or as_written.open):
        return Accepted(as_written, notes=[_needless(name) for name in names])

    experiment = Controlled(names)
    if request := sampling.first_pair(old, new, experiment):
        return Accepted(as_written, request)
    sample = Sample.of(old, new, experiment, criteria)
    failed = first_failed([*old.of(experiment)[:1], *new.of(experiment)[:1]])
    if failed or sample is None:
        how = f" ({failed.result.summary})" if failed else ""
        return Accepted(
            as_written, notes=[f"nothing was accepted, since it fails with {listed(names)} undone{how}"]
        )

    in_play = tuple(sorted(known.in_play(sample)))
    notes = [_needless(name) for name in names if name not in in_play]
    if not in_play:  # whatever differed has another cause, even if it stayed away this time
        return Accepted(as_written, notes=notes)
    verdict = judge(sample)
    equal = known.equal_keys(verdict)
    hidden = [change for change in (*as_written.changed, *as_written.open) if change.key in equal]
    if not hidden:
        return Accepted(verdict, notes=notes)
    notes.insert(0, _hides(in_play, hidden))
    # Handing over the weights keeps a change small. The ordinary attempts show what it comes to.
    shown = [change for change in coverage.consequences(untouched) if change.key in equal]
    if shown and not verdict.changed and any(change.of_weights for change in hidden):
        notes.insert(1, f"where each side trains by itself, that comes to {_briefly(shown[0])}")
    return Accepted(verdict, names=in_play, notes=notes)


def _hides(names: Sequence[str], hidden: Sequence[ChangedResult]) -> str:
    distinct = reasons.without_echoes(hidden)
    lead = f"accepting {listed(names)} hides a difference in"
    if len(distinct) == 1:
        return f"{lead} {_briefly(distinct[0])}"
    of_weights = [change for change in distinct if change.of_weights]
    others = [change for change in distinct if not change.of_weights]
    examples = [_briefly(change) for change in (*of_weights[:1], *others[:1])]
    return f"{lead} {len(distinct):,} results, such as {'; and '.join(examples)}"


def _briefly(change: ChangedResult) -> str:
    return f"{change.origin}: {change.brief_amounts}"


def _needless(name: str) -> str:
    return f"--accept {name} was not needed"
