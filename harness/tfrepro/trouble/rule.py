"""What counts as a trouble in one comparison, and after how many rounds to look for it."""

from dataclasses import dataclass, field

from tfrepro.model import MAX_ROUNDS, MIN_ATTEMPTS, THRESHOLD, Criteria, Measure, Trouble

FALSE_ALARMS = 0.01  # over every look at every comparison
_USUAL_LOOKS = (5, 8, 12, 20, 30, 50, 80, 120, 200)


@dataclass(frozen=True)
class Rule:
    """An answer stays valid if sampling stops at any of the `looks`, since they share its error rates."""

    threshold: float = THRESHOLD
    comparisons: int = 1  # the statistical tests that share the chance of a false alarm
    max_rounds: int = MAX_ROUNDS
    min_rounds: int = MIN_ATTEMPTS
    # The sides ran back to back, so each sample is held against that of its own round. This cancels the
    # drift of a shared machine, at the price of half the degrees of freedom.
    paired: bool = True
    turns: bool = True  # the sides of a round may run at once, and take turns
    fewer_if_clear: bool = False  # a case that is clear may be judged before `min_rounds`
    criteria: Criteria = field(default_factory=Criteria)
    across_devices: bool = False  # the sides were given different devices on purpose
    for_search: bool = False  # the foremost trouble will be followed, so it has to be known well
    names_causes: bool = True  # further attempts may be made to name the known change behind a result
    known: Trouble | None = None  # what an earlier command found, which comes first if it is there again

    def threshold_for(self, measure: Measure) -> float:
        if measure.is_memory and self.criteria.memory_threshold:
            return self.criteria.memory_threshold
        return self.threshold

    @property
    def looks(self) -> tuple[int, ...]:
        """The numbers of rounds after which an answer may be given."""
        looks = {min(self.min_rounds, self.max_rounds), self.max_rounds}
        for rounds in _USUAL_LOOKS:
            if self.min_rounds < rounds < self.max_rounds:
                looks.add(rounds)
        return tuple(sorted(looks))

    def next_look(self, rounds: int) -> int | None:
        """Return the first look after so many rounds, or None if the last has been reached."""
        for look in self.looks:
            if look > rounds:
                return look
        return None

    @property
    def alpha(self) -> float:
        """The one-sided p-value below which one look at one comparison shows a change."""
        return FALSE_ALARMS / self.comparisons / len(self.looks)
