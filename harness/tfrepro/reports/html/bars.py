"""Lay out an explanation's amounts as bars. The template draws them, and escapes their names."""

from dataclasses import dataclass

from tfrepro.model import Answer, Explanation, Suspect, figure, shortened
from tfrepro.reports import explanation
from tfrepro.reports.text import joined

TITLE_HEIGHT = 22
BAR_HEIGHT = 14
MOST_TITLE = 95  # characters


@dataclass(frozen=True)
class Bar:
    title: str  # above the first bar of a suspect
    role: str
    share: float  # of the longest
    label: str
    y: int


def bars(answer: Answer) -> list[Bar]:
    """Return a bar for each suspect's amount, below one for its old amount if it has one."""
    found = answer.conclusion
    if not isinstance(found, Explanation):
        return []
    longest = _longest(found)
    if not longest:
        return []
    units = explanation.units(found)

    def label(amount: float) -> str:
        return f"{figure(amount * units.scale)} {units.unit}"

    laid_out = []
    y = 0
    for suspect in found.suspects:
        old, new = suspect.old, suspect.new
        if new is None:
            continue
        y += TITLE_HEIGHT
        if old is None:
            laid_out.append(Bar(_title(suspect), "own", new / longest, label(new), y))
        else:
            laid_out.append(Bar(_title(suspect), "baseline", old / longest, f"{label(old)}, {units.old}", y))
            y += BAR_HEIGHT
            laid_out.append(Bar("", "own", new / longest, f"{label(new)}, {units.new}", y))
        y += BAR_HEIGHT
    return laid_out


def _longest(found: Explanation) -> float:
    longest = 0.0
    for suspect in found.suspects:
        longest = max(longest, suspect.old or 0, suspect.new or 0)
    return longest


def _title(suspect: Suspect) -> str:
    place = str(suspect.place) if suspect.place else ""
    return shortened(joined(", ", [explanation.name(suspect), suspect.layer, place]), MOST_TITLE)
