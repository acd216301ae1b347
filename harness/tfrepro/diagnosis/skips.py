"""How many tests were skipped by a workload that starts a test runner itself, as `-m unittest` does."""

import re

from tfrepro.model import Record

# The last line of unittest, and that of pytest.
_SUMMARIES = (
    re.compile(r"^(?:OK|FAILED) \(.*\bskipped=(\d+)", re.MULTILINE),
    re.compile(r"^(?:=+ )?(?:\d+ \w+, )*(\d+) skipped\b.* in \d+\.\d+s", re.MULTILINE),
)


def skipped_tests(record: Record) -> int:
    log = record.evidence.log_tail if record.evidence else ""
    skipped = 0
    for summary in _SUMMARIES:
        skipped += sum(int(number) for number in summary.findall(log))
    return skipped
