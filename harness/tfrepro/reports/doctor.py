"""What `doctor` found, as a page that can be attached to an issue."""

import datetime
from collections.abc import Sequence

from tfrepro import __version__
from tfrepro.model import DoctorNote
from tfrepro.reports.bundle.scrub import Scrubber
from tfrepro.reports.markdown import table
from tfrepro.reports.text import count, fenced, markdown

LOG_LINES = 30


def render(notes: Sequence[DoctorNote]) -> str:
    """Return Markdown without the names of the user, the host or a GPU, and without secrets."""
    scrubber = Scrubber.of_this_machine()
    for note in notes:
        scrubber.learn_from(f"{note.text}\n{note.detail}")
    notes = [scrubber.value(note) for note in notes]
    problems = [note for note in notes if note.status == "problem"]
    rows = [(note.status, note.subject, note.text, note.advice) for note in notes]
    parts = [
        "# tfrepro doctor",
        f"{count(len(problems), 'problem')}. tfrepro {__version__}, on {datetime.date.today()}.",
        table(("status", "what", "seen", "advice"), rows),
    ]
    logs_shown = set()  # several notes can share one log
    for note in notes:
        if note.detail.strip() and note.detail not in logs_shown:
            logs_shown.add(note.detail)
            parts.append(f"## The log's end for {markdown(note.subject)}")
            parts.append(fenced("\n".join(note.detail.splitlines()[-LOG_LINES:])))
    return "\n\n".join(parts) + "\n"
