"""What Keras is known, or seen, to do otherwise in another release."""

from dataclasses import dataclass

EVERY_CHANGE = "every known change"  # stands for all their names


@dataclass(frozen=True)
class KnownChange:
    """A change in Keras 3 that has a repro. It is named after that repro."""

    name: str
    summary: str
    remedy: str = ""  # how a user gets the old values back; empty if there is no way
    deliberate: bool = False  # Keras's documentation or its maintainers say that it is meant
    source: str = ""  # the address of that statement, or else of a report


@dataclass(frozen=True)
class ChangedSetting:
    """An argument of a layer, optimizer, loss or metric that has another value on each side."""

    kind: str  # the class
    argument: str
    old: str  # each as Python would spell it
    new: str
    where: str = ""  # `file.py:LINE` at which the first one is made

    @property
    def remedy(self) -> str:
        return f"pass {self.argument}={self.old} to {self.kind}"

    def __str__(self) -> str:
        place = f" at {self.where}" if self.where else ""
        return f"{self.kind}{place} has {self.argument}={self.new}, and had {self.old}"
