"""A script that clears the folder in which its own run lies."""

import sys

import pytest

CLEARINGS = {
    "deleted": "shutil.rmtree('results')",
    "made anew": "shutil.rmtree('results'); os.mkdir('results'); print('training')",
    "moved": "os.rename('results', 'results.old')",
    "emptied of files": "[path.unlink() for path in Path('results').rglob('*') if path.is_file()]",
    "deleted before a crash": "shutil.rmtree('results'); os.abort()",
}


@pytest.mark.parametrize("clearing", CLEARINGS.values(), ids=CLEARINGS)
def test_the_cause_and_the_remedy_are_named(cli, clearing):
    script = cli.write("s.py", f"import os, shutil\nfrom pathlib import Path\n{clearing}")
    done = cli("run", script, "--env", sys.executable, "--device", "cpu")
    last = done.stderr.splitlines()[-1]
    assert done.returncode == 3
    assert "deleted" in last
    assert " s " in last  # the script that did it
    assert "--out" in last


def test_the_remedy_works(cli):
    cli.write("results/old.txt", "")
    assert cli.run(cli.write("s.py", "import shutil\nshutil.rmtree('results')")).returncode == 0
