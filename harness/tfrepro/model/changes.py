"""What Keras is known, or seen, to do otherwise in another release."""

from dataclasses import dataclass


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
    names: tuple[str, ...] = ()  # of the layers that have it

    @property
    def remedy(self) -> str:
        return f"pass {self.argument}={self.old} to {self.kind}"

    def __str__(self) -> str:
        return f"{self.kind}'s {self.argument} is {self.new}, and was {self.old}"
