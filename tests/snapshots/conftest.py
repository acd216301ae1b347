"""Wording is held by the files under golden/, so that other tests can assert typed fields.

After a change of wording, renew them and read the diff:

    RENEW_SNAPSHOTS=1 pytest tests/snapshots
"""

import os
from pathlib import Path

import pytest

GOLDEN = Path(__file__).with_name("golden")


@pytest.fixture
def snapshot():
    """A function that holds a text against a golden file. Spaces at the end of a line do not count."""

    def compare(name, text):
        text = "".join(line.rstrip() + "\n" for line in text.splitlines())
        if os.environ.get("RENEW_SNAPSHOTS"):
            (GOLDEN / name).write_text(text, encoding="utf-8")
        golden = (GOLDEN / name).read_text(encoding="utf-8")
        assert text == golden, "If the change is meant: RENEW_SNAPSHOTS=1 pytest tests/snapshots"

    return compare
