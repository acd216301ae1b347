"""A report's script lacks the user's files, so it can fail like the original and yet over something else."""

import textwrap
from pathlib import Path

import pytest

import tfrepro as api
from tfrepro.model import ExitCode, Rerun

LOOKALIKES = {
    "another line and file": """
        import os
        rows = open(os.path.abspath("data/train.csv")).read()
        model = open(os.path.abspath("export/model.pb")).read()
    """,
    "another file on the same line": """
        import os
        for name in ("data/train.csv", "export/model.pb"):
            open(os.path.abspath(name)).read()
    """,
    "another call of the same function": """
        import os
        def require(condition):
            if not condition:
                raise RuntimeError("not ready")
        require(os.path.exists("data/train.csv"))
        require(os.cpu_count() == 0)
    """,
    "another of two lines that differ only in a string": """
        import os
        assert os.path.exists("data/train.csv"), "missing"
        assert os.path.exists("export/model.pb"), "missing"
    """,
    "another place to wait": """
        import os, queue
        data, models = queue.Queue(), queue.Queue()
        if os.path.exists("data/train.csv"):
            data.put(1)
        data.get()
        models.get()
    """,
}


def run(tfrepro, source, *options):
    Path("data").mkdir()
    Path("data/train.csv").write_text("1,2\n")
    Path("job.py").write_text(textwrap.dedent(source))
    assert tfrepro.run("job.py", *options).code == ExitCode.FAILURE


@pytest.mark.parametrize("name", LOOKALIKES)
def test_a_lookalike_is_not_verified_and_the_real_one_is(tfrepro, name):
    run(tfrepro, LOOKALIKES[name], *(["--stall", "2"] if "wait" in name else []))
    alone = api.bundle("out", out="alone")
    assert (alone.verification.status, alone.exit_code) == (Rerun.DIFFERENT, ExitCode.UNDECIDED)
    assert alone.verification.records[0].result.outcome is api.load("out").records[0].result.outcome
    assert api.bundle("out", out="whole", include="data").verification.status is Rerun.SAME


def test_the_answer_quotes_both_places(tfrepro):
    run(tfrepro, LOOKALIKES["another line and file"])
    detail = api.bundle("out").verification.detail
    assert "rows = open(" in detail
    assert "model = open(" in detail


@pytest.mark.parametrize(
    "source",
    [
        "import os, tempfile\nopen(os.path.join(tempfile.mkdtemp(), 'model.pb'))",
        "import tempfile\nopen(tempfile.mktemp())",
        "import os, time\nopen(os.path.abspath(f'run-{os.getpid()}-{time.time()}.log'))",
        "import os, uuid\nopen(os.path.abspath(f'{uuid.uuid4()}.log'))",
        "import random\nraise ValueError(f'row {random.randrange(10**9)} is empty')",
    ],
)
def test_what_varies_between_attempts_makes_no_other_failure(tfrepro, source):
    run(tfrepro, source)
    assert api.bundle("out").verification.status is Rerun.SAME
