"""What a comparison of results did not see, and what it saw that decides nothing."""

from collections.abc import Sequence

from tfrepro.model import SAME_SEEDS, Output, listed
from tfrepro.trouble.attempts import Records
from tfrepro.trouble.results.chance import Judged
from tfrepro.trouble.results.reading import outputs_of

MOST_NAMED = 3
FIRST_CALL_AFTER_A_GAP = 8  # arrays are kept from calls 1 to 4, and then from each power of two


def unseen(judged: Judged, records: Records) -> list[str]:
    """Return a phrase for each thing that was not compared. `records` are those of both sides."""
    phrases = []
    matched = judged.matched
    if not judged.values and not judged.ignored:
        phrases.append(
            "no results were compared: no loss, prediction or printed number was seen on both sides"
        )
    if matched.only_old:
        phrases.append(f"only old has {_named(matched.only_old)}")
    if matched.only_new:
        phrases.append(f"only new has {_named(matched.only_new)}")
    if matched.intermittent:
        phrases.append(f"only some attempts have {_named(matched.intermittent)}")
    if any(output.call == FIRST_CALL_AFTER_A_GAP for output in judged.compared):
        phrases.append("arrays were compared in calls 1 to 4, 8, 16 and so on, and not between them")
    if judged.ignored:
        phrases.append(f"--ignore left out {_named(judged.ignored)}")
    if judged.clocks:
        phrases.append(f"numbers that behave like timings were left out of {_named(judged.clocks)}")
    if any(outputs_of(record).cut for record in records):
        phrases.append("it has more results than are kept, and some were not compared")
    return phrases


def notes(judged: Judged) -> list[str]:
    said = []
    if judged.excused and judged.reseed != SAME_SEEDS and not judged.changed:
        said.append("some results differ, but by no more than other random seeds move them")
    for pattern in judged.unused:
        said.append(f"--ignore {pattern} matched nothing")
    return said


def _named(outputs: Sequence[Output]) -> str:
    names = [f'"{output.name}"' if output.printed else output.name for output in outputs[:MOST_NAMED]]
    if len(outputs) > MOST_NAMED:
        names.append(f"{len(outputs) - MOST_NAMED} more")
    return listed(names)
