"""The time that a search may take."""

import time
from collections.abc import Callable

from tfrepro.investigations.undecided import OutOfTime


class Budget:
    """Time that runs from now."""

    def __init__(self, seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.seconds = seconds
        self._clock = clock
        self._began = clock()
        self._name = f"the budget of {round(seconds, 1):g} s"

    def part(self, share: float) -> "Budget":
        """Return a share of what is left."""
        part = Budget(max(0.0, self.seconds - self.spent_s) * share, self._clock)
        part._name = f"this step's share of {self._name}"
        return part

    @property
    def spent_s(self) -> float:
        return self._clock() - self._began

    def check(self) -> None:
        """Raise OutOfTime if nothing is left."""
        if self.spent_s >= self.seconds:
            raise OutOfTime(f"{self._name} ran out")
