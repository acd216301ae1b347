"""What the attempts of one case say about one trouble."""

from dataclasses import dataclass
from enum import StrEnum
from typing import ClassVar

from tfrepro.model.run import Record
from tfrepro.model.trouble import Ratio


class Status(StrEnum):
    """The stored name of each answer."""

    SHOWS = "shows"
    CLEAR = "clear"
    OTHER = "other failure"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Trial:
    """One of the answers below, with the attempts that it rests on."""

    status: ClassVar[Status]

    evidence: str  # what was seen, or why nothing can be said
    records: tuple[Record, ...] = ()
    ratio: Ratio | None = None  # to the old side, if one was measured

    def __str__(self) -> str:
        return self.evidence


class Shows(Trial):
    """The case has the trouble."""

    status = Status.SHOWS


class Clear(Trial):
    """The case is free of the trouble, in attempts that could have shown it."""

    status = Status.CLEAR


class Unknown(Trial):
    """The attempts cannot tell, and more of them would not."""

    status = Status.UNKNOWN


class OtherTrouble(Unknown):
    """Something else is wrong with the case, which may hide the trouble."""

    status = Status.OTHER
