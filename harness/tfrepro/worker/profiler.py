"""Profile some steps, the first step or the whole script, and report where the time went."""

from __future__ import annotations

import collections
import re
import sys
import threading
import time

from . import xplane
from .imports import ImportWatcher
from .inspection import Inspection, own_line
from .layers import MARK, Layers

MOST_STEPS, MOST_S = 30, 10.0  # that are profiled of a loop
MOST_SCRIPT_STEPS = 2000
SAMPLE_S = 0.005
_STEP, _EDGE = "tfrepro step", "tfrepro edge"
_IN_AN_OP = re.compile(r"(execute|gen_\w+_ops|session)\.py$|framework.ops\.py$")


class Profiler(Inspection):
    """Its `part` is "steps", "first" or "all", and its `series` is that of the real loop."""

    def install(self, watcher: ImportWatcher) -> None:
        self._layers = Layers(watcher, self.runtime)
        self._session: xplane.Session | None = None
        self._steps: list[
            tuple[float, float]
        ] = []  # the seconds of each, and how long before its mark it ended
        self._lines: dict[str, int] = collections.Counter()
        self._started, self._running = 0.0, False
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
        """Count the user's lines that the main thread is under while it runs no op."""
        while self._session:
            frame = sys._current_frames().get(threading.main_thread().ident or 0)
            if frame and not _IN_AN_OP.search(frame.f_code.co_filename):
                self._lines[own_line(frame)] += 1
            del frame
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
        rows, samples = [], dict(self._lines)
        for (kind, kernel, node), seconds in xplane.shares(lines, windows).items():
            layer = node[len(MARK) :] if node.startswith(MARK) else self._layers.of(node)
            row = {"kind": kind, "name": xplane.op_type(kernel), "kernel": kernel, "layer": layer}
            row.update(self._layers.facts.get(layer, {}), node="" if layer else node)
            places = samples if kind == "python" and samples else {row.get("place", ""): 1}
            for place, count in places.items():
                amount = seconds / len(windows) * count / sum(places.values())
                rows.append({**row, "place": place, "amount": amount})
        self.save(rows=rows, steps=len(windows))
