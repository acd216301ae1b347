"""An attempt that is made for its results: control its randomness, and report all that can be read of it."""

from __future__ import annotations

import os
import time
from typing import Any

from .channel import Channel
from .imports import ImportWatcher
from .outputs import packed
from .readings import Reader, Reading


class Uncontrolled:
    """An ordinary attempt, which is left alone."""

    def begin(self, job: dict[str, Any]) -> None:
        """Just before the workload."""

    def finish(self) -> None:
        """Just after it, if it ended well."""


class _Reporter(Reader):
    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def read(self, reading: Reading) -> None:
        fields = reading._asdict()
        fields.update(values=[], packed=packed(reading.values), shape=list(map(int, reading.shape)))
        self._channel.send("reading", **fields)

    def reached(self, moment: str) -> None:
        self._channel.send("moment", moment=moment)

    def missed(self, what: str) -> None:
        self._channel.send("missed", what=what)


class Controlled(Uncontrolled):
    """`job["control"]` is "controlled", "disturbed", or "watched" for a script that controls itself."""

    def __init__(self, job: dict[str, Any], channel: Channel, watcher: ImportWatcher) -> None:
        from . import disturbance, quiet
        from .control import Control
        from .settings import Settings

        self._channel = channel
        self._is_disturbed = job["control"] == "disturbed"
        self._control = None if job["control"] == "watched" else Control(watcher)
        self._folders = [os.getcwd()]
        self._began = 0.0
        self._settings = Settings()
        self._settings.install(watcher)
        quiet.install()
        if self._is_disturbed:
            disturbance.install(watcher)

    def begin(self, job: dict[str, Any]) -> None:
        from . import disturbance
        from .handover import Handover

        self._folders = [os.getcwd(), job["root"] or os.getcwd()]
        self._began = time.time() - 0.05  # a file's time comes from a coarser clock
        if self._is_disturbed:
            disturbance.begin()
        if self._control:
            weights = self._control.weights
            weights.handover = Handover(job["handover"], leads=job["leads"])
            weights.nudge, weights.on_gpu = job["nudge"], job["gpu"]
            self._control.begin(_Reporter(self._channel))

    def finish(self) -> None:
        from . import arrays
        from .written_models import read_written

        self._channel.send("script_ended")
        self._channel.send("settings", settings=[setting._asdict() for setting in self._settings.read()])
        if self._control:
            self._control.finish(tries_layers=self._is_disturbed)
        for model in read_written(self._folders, self._began):
            predictions = []
            for array in model.predictions:
                flat = arrays.elements(array)
                values = [] if flat is None else arrays.sampled(flat).tolist()
                predictions.append({"dtype": array.dtype.name, "shape": array.shape, "values": values})
            self._channel.send(
                "written_model",
                path=model.path,
                signature=model.signature,
                predictions=predictions,
                problem=model.problem,
            )
