"""`--accept`: compare with some known changes undone, and say what that hides."""

from dataclasses import dataclass, field

from tfrepro.model import Controlled, listed
from tfrepro.trouble.attempts import CaseAttempts, first_failed
from tfrepro.trouble.protocol import Request
from tfrepro.trouble.results import coverage, known, sampling
from tfrepro.trouble.results.sample import Sample
from tfrepro.trouble.results.verdict import Verdict, judge


@dataclass
class Accepted:
    verdict: Verdict  # that the case is judged by
    needs: Request | None = None
    hidden: list[str] = field(default_factory=list)  # a phrase, if anything is hidden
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

    verdict = judge(sample)
    in_play = known.in_play(sample)
    accepted = Accepted(verdict, notes=[_needless(name) for name in names if name not in in_play])
    equal = known.equal_keys(verdict)
    hidden = [change for change in (*as_written.changed, *as_written.open) if change.key in equal]
    if hidden and in_play:
        phrase = f"--accept {listed(sorted(in_play))} hides what differs in {coverage.named(hidden)}"
        # Weights that are handed over keep a change small. This is what it comes to.
        shown = [change for change in coverage.consequences(untouched) if change.key in equal]
        if shown:
            phrase += f" (where each side trains by itself, {shown[0]})"
        else:
            phrase += f" (such as {min(hidden, key=lambda change: change.of_weights)})"
        accepted.hidden.append(phrase)
    return accepted


def _needless(name: str) -> str:
    return f"--accept {name} was not needed"
