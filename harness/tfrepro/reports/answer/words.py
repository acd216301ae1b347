"""The part of an answer that depends on the kind of its conclusion."""

from dataclasses import dataclass, field

from tfrepro.model import Value


@dataclass
class Words:
    """`Answer` has fields of the same names, and says what they hold."""

    headline: str
    lines: list[str] = field(default_factory=list)
    facts: dict[str, Value] = field(default_factory=dict)
    doubt: str = ""


def undecided(doubt: str) -> Words:
    return Words(f"undecided: {doubt}", doubt=doubt)
