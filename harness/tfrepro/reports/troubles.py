"""What the reports say about each kind of trouble. No other report asks which kind it has.

A new kind needs nothing here: `Wording` describes any trouble by its `str()`. To say more of it, add a
subclass and name it in `wording`.
"""

from dataclasses import dataclass

from tfrepro.model import (
    MAX_ROUNDS,
    MIN_ATTEMPTS,
    RISK,
    ChangedResult,
    Cost,
    Failure,
    Kind,
    Measure,
    Outcome,
    Record,
    Trouble,
    times,
)
from tfrepro.reports import text

MOST_CONFIDENCE = 0.999  # more would be rounded to 100%
_OUT_OF_MEMORY = (Outcome.OOM, Kind.OOM_DEVICE, Kind.OOM_HOST)


@dataclass(frozen=True)
class Wording:
    """The words for a trouble of any kind."""

    trouble: Trouble

    def summary(self, attempt: Record) -> str:
        """Return what is wrong, in one line. `attempt` is one that shows it."""
        return str(self.trouble)

    def method(self) -> str:
        """Return how a search's trials were judged, or "" if there is nothing to say."""
        return ""

    def boundary(self, memory_bytes: int | None) -> tuple[str, str]:
        """Return what to say of a size below the boundary, and of one above it."""
        return "is clear", "has it"

    def measure(self) -> Measure | None:
        """Return the figure of time or memory that it is about, if any."""
        return None

    def reference(self) -> str:
        """Return the label of the side that it is held against, or "" if it needs none."""
        return ""

    def curve(self) -> tuple[str, int] | None:
        """Return the key and the column of an output in which a chart would show it, if there is one."""
        return None


class FailureWording(Wording):
    trouble: Failure

    def summary(self, attempt: Record) -> str:
        failure = self.trouble
        what = failure.signature.what
        if not failure.steady:
            what += f" (in {failure.shown} of {failure.attempts} attempts)"
        return text.one_line(f"{what}: {self._evidence(attempt)}", 500)

    def method(self) -> str:
        failure = self.trouble
        clean = failure.needed(RISK, MIN_ATTEMPTS)
        confidence = min(MOST_CONFIDENCE, 1 - failure.chance_of(clean))
        return (
            f"The failure showed in {failure.shown} of {failure.attempts} attempts. At that rate, {clean} "
            f"clean attempts in a row rule it out with {confidence:.1%} confidence."
        )

    def boundary(self, memory_bytes: int | None) -> tuple[str, str]:
        if self.trouble.signature.what not in _OUT_OF_MEMORY:
            return super().boundary(memory_bytes)
        if not memory_bytes:
            return "fits", "does not"
        return f"fits in {_amount(memory_bytes)}", "does not"

    def _evidence(self, attempt: Record) -> str:
        """Return the line of the finding that the failure is, or else how the attempt ended."""
        for finding in attempt.result.findings:
            if finding.kind == self.trouble.signature.what:
                return text.message(finding.line)
        return attempt.result.summary


class CostWording(Wording):
    trouble: Cost

    def summary(self, attempt: Record) -> str:
        ratio = self.trouble.ratio
        return (
            f"{ratio.measure.words} is {times(ratio.estimate)}x that of {self.reference()}: {ratio.amounts}"
        )

    def method(self) -> str:
        return (
            f"A trial has the cost if it is above {times(self.trouble.midpoint)}x, which is midway between "
            "the two sides. It is repeated until its whole 95% interval lies above or below that. "
            f"After {MAX_ROUNDS} rounds, it is enough that the interval fits only one of the sides."
        )

    def measure(self) -> Measure:
        return self.trouble.measure

    def reference(self) -> str:
        return self.trouble.reference


class ChangedResultWording(Wording):
    trouble: ChangedResult

    def summary(self, attempt: Record) -> str:
        return f"a result changed: {self.trouble}"

    def method(self) -> str:
        return (
            "A trial has the change if `check` would find that this result differs from "
            f"{self.reference()}'s, in the same direction. "
            "A trial gets one attempt at first, and is repeated to confirm it."
        )

    def reference(self) -> str:
        return self.trouble.reference

    def curve(self) -> tuple[str, int] | None:
        change = self.trouble
        if change.unit and change.part.columns:
            return change.key, change.part.columns[0]
        return None


def wording(trouble: Trouble) -> Wording:
    """Return the words for a trouble."""
    kinds: dict[type, type[Wording]] = {
        Failure: FailureWording,
        Cost: CostWording,
        ChangedResult: ChangedResultWording,
    }
    return kinds.get(type(trouble), Wording)(trouble)


def _amount(memory_bytes: int) -> str:
    if memory_bytes % 2**30 == 0:
        return f"{memory_bytes // 2**30} GiB"
    return f"{memory_bytes / 2**20:,.0f} MiB"
