"""Print the processor time and size of report.html for large runs: `python tests/html/measure_html.py`."""

import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from test_html_report import add_series, page, record_of

from tfrepro.model import Diagnosis, Outcome

for attempts, steps in ((15, 10), (10_000, 10), (10_000, 8000)):
    with tempfile.TemporaryDirectory() as name:
        records = [record_of(f"v{n % 500}", Diagnosis(Outcome.OK), n) for n in range(attempts)]
        for record in records[:60]:  # no more are read
            add_series(Path(name), record, [0.01 + n % 7 / 1000 for n in range(steps)])
        started = time.process_time()
        size = len(page(Path(name), *records).encode())
        seconds = time.process_time() - started
        print(f"{attempts:,} attempts of {steps:,} steps: {seconds:.2f} s, {size / 1000:.0f} kB")
