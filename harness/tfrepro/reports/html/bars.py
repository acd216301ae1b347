"""Lay out an explanation's amounts as bars. The template draws them, and escapes their names."""

from dataclasses import dataclass

from tfrepro.model import Answer, Explanation, figure, shortened
from tfrepro.reports import explanation

TITLE_HEIGHT, BAR_HEIGHT = 22, 14


@dataclass(frozen=True)
class Bar:
    title: str  # above the first bar of a suspect
    role: str
    share: float  # of the longest
    label: str
    y: int


def bars(answer: Answer) -> list[Bar]:
    if not isinstance(found := answer.conclusion, Explanation):
        return []
    (scale, unit, names), laid, y = explanation.units(found), [], 0
    longest = max((amount or 0 for s in found.suspects for amount in (s.old, s.new)), default=0)
    for suspect in (suspect for suspect in found.suspects if suspect.new is not None and longest):
        title = shortened(
            ", ".join(filter(None, [explanation.name(suspect), suspect.layer, str(suspect.place or "")])), 95
        )
        y += TITLE_HEIGHT
        for role, name, amount in zip(("baseline", "own"), names, (suspect.old, suspect.new), strict=True):
            if amount is not None:
                label = f"{figure(amount * scale)} {unit}" + f", {name}" * (suspect.old is not None)
                laid.append(Bar(title, role, amount / longest, label, y))
                title, y = "", y + BAR_HEIGHT
    return laid
