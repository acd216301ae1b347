"""`tfrepro doctor`."""

import sys
from typing import Any

from tfrepro.api.doctoring import doctor
from tfrepro.cli.tools import field
from tfrepro.model import ExitCode
from tfrepro.reports.text import count, one_line

INDENT = 9
LONGEST_NOTE = 800  # characters


def main(**keywords: Any) -> ExitCode:
    result = doctor(**keywords, progress=True)
    for note in result.notes:
        print(field(note.status, one_line(f"{note.subject}: {note.text}", LONGEST_NOTE), INDENT, margin=0))
        if note.advice:
            print(field("->", note.advice, INDENT, margin=6))
    problems = [note for note in result.notes if note.status == "problem"]
    print(f"\n{count(len(problems), 'problem')}.")
    if result.file:
        print(f"To attach to an issue, without your names and secrets: {result.file}")
    if result.unwritten:
        print(f"tfrepro: {result.unwritten}", file=sys.stderr)
    return result.exit_code
