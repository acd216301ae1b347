"""Profile some steps, the first step or the whole script, and report where the time went."""

from __future__ import annotations

import threading
import time

from . import xplane
from .imports import ImportWatcher
from .inspection import Inspection
from .layers import MARK, Layers
from .sampling import Samples

MOST_STEPS, MOST_S = 30, 10.0  # that are profiled of a loop
MOST_SCRIPT_STEPS = 2000
SAMPLE_S = 0.005
_STEP, _EDGE = "tfrepro step", "tfrepro edge"


class Profiler(Inspection):
    """Its `part` is "steps", "first" or "all", and its `series` is that of the real loop."""

    def install(self, watcher: ImportWatcher) -> None:
        self._layers = Layers(watcher, self.runtime)
        self._session: xplane.Session | None = None
        self._steps: list[tuple[float, float]] = []  # the seconds of each, and from its end to its mark
        self._samples = Samples()
        self._sampled = self._samples.counts()  # up to the end of what is profiled
        self._started = 0.0
        self.stepper.on_step = self._step
        if self.options["part"] != "steps":
            watcher.after("tensorflow", lambda _: self._start())

    def _step(self, series: str, seconds: float, ago: float) -> None:
        part = self.options["part"]
        if series != self.options["series"]:
            return
        if not self._started:
            if not ago:  # or the second step has ended too, and is about to be reported
                self._start()
        elif self._session:
            self._session.mark(_STEP)
            self._steps.append((seconds, ago))
            self._sampled = self._samples.counts()
            long = len(self._steps) >= MOST_STEPS or time.monotonic() - self._started > MOST_S
            if {"steps": long, "first": True, "all": len(self._steps) >= MOST_SCRIPT_STEPS}[part]:
                self.finish()

    def _start(self) -> None:
        self._started = time.monotonic()
        with self.trying():
            self._session, self._layers.marks = xplane.Session(), True
            self._session.mark(_EDGE)
            threading.Thread(target=self._sample, daemon=True).start()

    def _sample(self) -> None:
        while self._session:
            self._samples.take()
            time.sleep(SAMPLE_S)

    def finish(self) -> None:
        session, self._session, self._layers.marks = self._session, None, False
        with self.trying():
            if session:
                session.mark(_EDGE)
                self._report(session.stop())

    def _report(self, lines: list[tuple[str, list[xplane.Event]]]) -> None:
        steps, edges = (
            sorted(event.start for _, events in lines for event in events if event.name == mark)
            for mark in (_STEP, _EDGE)
        )
        windows = [(max(edges[0], at - ago - s), at - ago) for at, (s, ago) in zip(steps, self._steps)]
        windows = [(edges[0], edges[1])] if self.options["part"] == "all" else windows
        python, called = self._samples.counts() if self.options["part"] == "all" else self._sampled
        rows = []
        for (kind, kernel, node), seconds in xplane.shares(lines, windows).items():
            layer = node[len(MARK) :] if node.startswith(MARK) else self._layers.of(node)
            row = {"kind": kind, "name": xplane.op_type(kernel), "kernel": kernel, "layer": layer}
            row.update(self._layers.facts.get(layer, {}), node="" if layer else node)
            calls_back = "PyFunc" in kernel or (kind == "input" and not kernel)
            sampled = python if kind == "python" else called if calls_back else {}
            places = sampled or {row.get("place", ""): 1}
            for place, count in places.items():
                amount = seconds / len(windows) * count / sum(places.values())
                rows.append({**row, "place": place, "amount": amount})
        self.save(rows=rows, steps=len(windows))
