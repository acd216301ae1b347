"""Tell the reports that tfrepro wrote, which it may write again, from a user's files of the same names."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

READ_BYTES = 1 << 16
# How each has begun in every release.
_BEGINNINGS = {
    "results.csv": r"repro,variant,size,",
    "results.json": r"""\[\s*(\]\s*\Z|\{\s*"repro":.*"variant":)""",
    "results.md": r"# tfrepro results\s",
    "junit.xml": r"""(<\?xml[^>]*>)?\s*<testsuites>\s*<testsuite name="tfrepro""",
    "report.html": r"\s*<!doctype html>.{0,500}<title>tfrepro: ",
    "comparison.json": r"""\{\s*"format": \d+,\s*"headline": .*"exit_code": """,
    "comparison.md": r"## [^\n]+\s+From \*\*[^\n]+\*\* to \*\*",
}


def objection(folder: Path, names: Iterable[str]) -> str:
    """Return why these reports cannot be written into the folder, or "" if they can."""
    foreign = []
    for name in names:
        if os.path.lexists(folder / name) and not _is_own(folder / name):
            foreign.append(name)
    if not foreign:
        return ""
    return f"{folder} holds {', '.join(foreign)}, which tfrepro did not write and will not overwrite"


def _is_own(path: Path) -> bool:
    """Return whether tfrepro wrote a file.

    An empty file counts, since a crash can leave one and nothing is lost with it.
    """
    if not os.path.isfile(path) or path.is_symlink():
        return False
    try:
        with path.open("rb") as file:
            start = file.read(READ_BYTES).decode(errors="replace")
    except OSError:
        return False
    if not start:
        return True
    return re.match(_BEGINNINGS[path.name], start, re.DOTALL) is not None
