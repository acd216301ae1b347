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
    "a file of the same name in another folder": """
        for name in ("data/train.csv", "./export/train.csv"):
            open(__import__("os").path.abspath(name)).read()
    """,
    "another file in a thread": """
        import os, threading
        def load():
            open(os.path.abspath("data/train.csv")).read()
            open(os.path.abspath("export/model.pb")).read()
        threading.Thread(target=load).start()
    """,
    "another file in a child": """
        import multiprocessing, os
        def load():
            open(os.path.abspath("data/train.csv")).read()
            open(os.path.abspath("export/model.pb")).read()
        if __name__ == "__main__":
            multiprocessing.Process(target=load).start()
    """,
    "another exit": """
        import os, sys
        if not os.path.exists("data/train.csv"):
            sys.exit(1)
        sys.exit(1)
    """,
    "another abort": """
        import os
        if not os.path.exists("data/train.csv"):
            os.abort()
        os.abort()
    """,
    "another place to wait": """
        import os, threading
        done = threading.Event()
        if not os.path.exists("data/train.csv"):
            done.wait()
        done.wait()
    """,
}


def run(tfrepro, source, *options):
    Path("data").mkdir()
    Path("data/train.csv").write_text("1,2\n")
    Path("job.py").write_text(textwrap.dedent(source))
    tfrepro.run("job.py", *options)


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
        "import tempfile\nopen(tempfile.mktemp(prefix='run_'))",
        "import no_such_module",
        f"open('{Path.home()}/absent/rows.csv')",
        "import os, sys\nimport no_such_module",
        "open(__file__ + '.cfg')",
        "import os\nopen(os.getcwd())",
        "open('data/absent.csv')",
        "raise ValueError('no data in train.csv')",
        "import os, time\nopen(os.path.abspath(f'run-{os.getpid()}-{time.time()}.log'))",
        "import os, uuid\nopen(os.path.abspath(f'{uuid.uuid4()}.log'))",
        "import random\nraise ValueError(f'row {random.randrange(10**9)} is empty')",
    ],
)
def test_the_same_failure_verifies_whatever_else_differs(tfrepro, source):
    run(tfrepro, source)
    assert api.bundle("out").verification.status is Rerun.SAME


def test_a_test_verifies_without_the_tests_before_it(tfrepro):
    source = "def test_a():\n    assert abs(1) == 1\n\n\ndef test_b():\n    assert abs(1) == 2\n"
    Path("test_job.py").write_text(source)
    tfrepro.run("test_job.py")
    assert api.bundle("out").verification.status is Rerun.SAME
