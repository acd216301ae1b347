"""Who hears of a command's progress."""

import contextlib

from tfrepro import runner
from tfrepro.reports.progress import LiveProgress


def listening(progress: bool, several: bool) -> contextlib.AbstractContextManager[runner.Listener]:
    """Return the live display of progress, or a listener that shows nothing.

    `several` says that the attempts have more than one environment.
    """
    if progress:
        return LiveProgress(show_environment=several)
    return contextlib.nullcontext(runner.Listener())
