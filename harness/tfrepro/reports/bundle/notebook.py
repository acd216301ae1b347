"""repro.ipynb. It runs the script as a subprocess, since a notebook shows nothing of its own C++ log."""

import json
from collections.abc import Mapping

from tfrepro.reports.bundle.setting import Command
from tfrepro.reports.text import markdown

_RUNNER = '''\
import os
import subprocess
import sys


def uv(*arguments, **startup):
    """Show standard output and error as they come. Interrupting the cell ends the script."""
    command = [sys.executable, "-m", "uv", *arguments]
    output = dict(stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
    # The notebook's own packages must not get between the script and its pinned ones.
    variables = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "MPLBACKEND")}
    with subprocess.Popen(command, env={**variables, **startup}, **output) as process:
        try:
            for line in process.stdout:
                print(line, end="")
        except KeyboardInterrupt:
            process.terminate()
            raise
    print("exit status", process.returncode)'''


def render(title: str, files: Mapping[str, str], commands: Mapping[str, Command], *, gpu: bool) -> str:
    """Return a notebook that writes the files, and runs each side's command under the side's name."""
    instruction = "Choose a GPU runtime, and run all cells." if gpu else "Run all cells."
    cells = [
        ("markdown", f"# {markdown(title)}\n\n{instruction}"),
        ("code", "%pip install --quiet uv"),
        ("code", _RUNNER),
    ]
    for folder in sorted({path.rpartition("/")[0] for path in files} - {""}):
        cells.append(("code", f"os.makedirs({folder!r}, exist_ok=True)"))
    for path, text in files.items():
        content = text if text.strip() else "# empty"  # IPython refuses to write an empty file
        cells.append(("code", f"%%writefile {path}\n{content}"))
    for side, command in commands.items():
        cells.append(("markdown", f"## {markdown(side)}"))
        cells.append(("code", _call(command)))

    metadata: dict[str, object] = {
        "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"}
    }
    if gpu:
        metadata["accelerator"] = "GPU"
    notebook = {
        "cells": [_cell(number, kind, text) for number, (kind, text) in enumerate(cells, 1)],
        "metadata": metadata,
        "nbformat": 4,
        "nbformat_minor": 5,
    }
    return json.dumps(notebook, indent=1) + "\n"


def _call(command: Command) -> str:
    """Return a command as a call of the notebook's `uv` function."""
    arguments = [repr(argument) for argument in command.arguments]
    if command.startup:
        arguments.append(f"**{command.startup!r}")
    return f"uv({', '.join(arguments)})"


def _cell(number: int, kind: str, text: str) -> dict[str, object]:
    cell: dict[str, object] = {
        "cell_type": kind,
        "id": f"cell-{number}",
        "metadata": {},
        "source": text.splitlines(keepends=True),
    }
    if kind == "code":
        cell["execution_count"] = None
        cell["outputs"] = []
    return cell
