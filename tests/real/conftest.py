import contextlib
from dataclasses import replace

import pytest

from tfrepro import runner, store
from tfrepro.investigations.search import Investigation
from tfrepro.model import RunOptions
from tfrepro.trouble.sampler import Sampler


@pytest.fixture
def investigate(cli, monkeypatch, tensorflow_python):
    """Begins an investigation of a script on real TensorFlow, for a test that takes one step of a search.

    With `new_variables` it has two sides, and only the new one has those.
    """
    monkeypatch.chdir(cli.folder)
    with contextlib.ExitStack() as stack:

        def begin(source, new_variables=None, memory=None):
            script = cli.write("job.py", source)
            options = RunOptions((script,), env=(str(tensorflow_python),), device=("cpu",), memory=memory)
            selection = runner.select(options, cli.folder)
            opened = stack.enter_context(store.Store(cli.folder / "out"))
            run = runner.OpenRun(opened, selection, runner.Listener(), "explain")
            stack.callback(run.close)

            [(entry, side)] = selection.cases()
            old = None
            if new_variables:
                old = side
                side = replace(side, spec=replace(side.spec, label="new"), variables=new_variables)
            return Investigation(entry, side, run.job, Sampler(run.attempt), old, store=opened)

        yield begin
