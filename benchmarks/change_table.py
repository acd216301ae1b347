"""The release table's part on Keras 3's known changes."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tabulate import tabulate

from tfrepro import catalog, environments
from tfrepro.model import EVERY_CHANGE

# Every TensorFlow from 2.16 on resolves to a late Keras, so the known changes have columns of their own.
KERAS_RELEASES = [
    "2.15.1",
    "2.16.1 keras==3.1.1",
    "2.16.1 keras==3.5.0",
    "2.19.1 keras==3.10.0",
    "2.22.0 keras==3.15.1",
    "2.22.0 keras==3.16.0",
]
TRIAL = Path(__file__).with_name("change_trial.py")
WORDS = {"differs": "**yes**", "same": "no", "skipped": "n/a"}

HEADING = "# Keras 3's known changes on each Keras release\n"
PART = """
[What changes in Keras 3](../docs/keras3-changes.md) describes each. `nox -s releases -- keras3` makes
this part, on the CPU, in one process a release.

{grid}

**yes**: the values differ from Keras 2's. no: they are the same. n/a: that Keras does not report them.
{exceptions}
"""


def tried_in(env):
    """Return what change_trial.py saw in an environment."""
    python = environments.provide(environments.parse(env), environments.Needs(), print).python
    undos = catalog.undo_sources([EVERY_CHANGE])
    paths = catalog.change_paths()
    changes = json.dumps({name: {"path": str(path), "undo": undos.get(name)} for name, path in paths.items()})
    variables = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([python, TRIAL], input=changes, capture_output=True, text=True, env=variables)
    if done.returncode:
        sys.exit(f"The known changes could not be tried in {env}:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def part(trials):
    rows = [["on TensorFlow", *(seen["tensorflow"] for seen in trials)]]
    for name in catalog.change_paths():
        rows.append([name, *(WORDS.get(seen["as_written"][name], "error") for seen in trials)])
    header = ["Keras", *(seen["keras"] for seen in trials)]
    claim = "Each remedy gave Keras 2's values on every release, and so did each `undo` on every Keras 3"
    lines = [line for seen in trials for line in exceptions(seen)]
    return PART.format(
        grid=tabulate(rows, header, "pipe", disable_numparse=True),
        exceptions="\n".join([f"{claim}, except:", "", *lines]) if lines else f"{claim}.",
    )


def exceptions(seen):
    for way in ("remedy", "undone"):
        for name, outcome in seen[way].items():
            if outcome != "same" and seen["as_written"][name] != "skipped":
                yield f"- {name} on Keras {seen['keras']}, {way}: {outcome.splitlines()[0][:200]}"
