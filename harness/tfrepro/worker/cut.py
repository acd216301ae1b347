"""Cut long work short: count its steps, end the loop that reaches the cut, and shorten those that follow.

Reaching the step is not yet a cut. Only a loop that would have gone on, and was ended, is reported.
"""

from __future__ import annotations

import os
import sys
import threading
from types import CodeType, FrameType
from typing import Any, Callable

from . import frames
from .channel import Channel
from .cut_step import CutStep, SecondsLeft
from .loop_exits import LoopExits, Path, path_to
from .steps import Stepper
from .uncut import Abandoned, Uncut

# After the cut, a call site gets a tenth as many steps, and no fewer than this.
FEWEST_LATER_STEPS = 20
# Shortened predictions have fewer rows, which may break what follows. So they get about as long as the
# training did. A step that the user gave says nothing of the time, and there they get at least this many.
PREDICTIONS_PER_STEP = 3
FEWEST_PREDICTIONS = 1000
# The kinds of a script's own step that train.
TRAINING = ("update", "gradient", "train_function", "train_on_batch", "train_session")
MOST_LATER_LOOPS = 20  # that are reported


class Site:
    """One way to a step, by all the lines that led to it."""

    def __init__(self, allowed: int) -> None:
        self.left = allowed  # steps; below zero if its loops went on
        self.late_calls = 0  # of a Keras loop, after its steps were used up
        self.is_reported = False


class Cutter(Uncut):
    def __init__(self, rule: dict[str, Any], channel: Channel, stepper: Stepper) -> None:
        self.count = 0
        self.exits = LoopExits()
        self._channel, self._stepper = channel, stepper
        self._step = CutStep(rule, stepper)
        self._fits_budget: bool = rule["fits_budget"]
        self._thread: int | None = threading.get_ident()
        self._places_of_keras: set[object] = set()
        self._sites: dict[Path, Site] = {}
        self._first_site: Site | None = None  # the one that reached the cut
        self._planned: int | None = None
        self._loops: list[dict[str, object]] = []
        self._outer_loops: list[dict[str, object]] = []
        self._abandoned_at: dict[str, object] | None = None
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.end)

    def compiled(self, source: str | bytes, file: str, flags: int = 0) -> CodeType | None:
        return self.exits.compiled(source, file, flags)

    def step_function(self, stepper: Stepper) -> Callable[..., None]:
        return self._repro_step

    def end(self) -> None:
        self._thread = None

    def is_watching(self) -> bool:
        """Only the main thread's steps count, since those of others come in no fixed order."""
        return threading.get_ident() == self._thread

    @property
    def is_past(self) -> bool:
        """Whether the count has reached the cut."""
        return self._first_site is not None

    def allowance(self, predicts: bool = False) -> int:
        """Return the steps that a loop gets after the cut."""
        step = self._step.number or 0
        if not predicts:
            return max(FEWEST_LATER_STEPS, step // 10)
        if self._fits_budget:
            return PREDICTIONS_PER_STEP * step
        return max(FEWEST_PREDICTIONS, PREDICTIONS_PER_STEP * step)

    def site(self, predicts: bool = False) -> Site:
        """Return the site of the running step or Keras loop, once the cut is past."""
        return self._sites.setdefault(path_to(sys._getframe()), Site(self.allowance(predicts)))

    def add(self, steps: int, seconds_left: SecondsLeft | None = None) -> Site | None:
        """Count steps before the cut. If they reach it, return their site, which has no steps left."""
        self.count += steps
        if not self._step.is_reached(self.count, seconds_left):
            return None
        site = self._first_site = self.site()
        site.left = 0
        return site

    def leave_loops(self, site: Site) -> None:
        """End the user's loops around a site that has used up its steps."""
        self.exits.leave(lambda frame: self.shortened(site, frame))

    def shortened(self, site: Site, frame: FrameType, planned: int | None = None) -> None:
        """Report that a loop at this frame's line was ended early."""
        line = _line(frame)
        is_new = line not in self._loops and line not in self._outer_loops
        if not self.is_watching() or (site.is_reported and not is_new):
            return
        if site.is_reported:
            self._outer_loops = [*self._outer_loops, line][:MOST_LATER_LOOPS]
        elif site is self._first_site:
            self._planned = planned
            self._loops.insert(0, line)
        elif is_new and len(self._loops) <= MOST_LATER_LOOPS:
            self._loops.append(line)
        site.is_reported = True
        self._send()

    def abandon(self, site: Site) -> None:
        """End the workload, since a loop cannot be left."""
        frame = self.exits.own_frame()
        self._abandoned_at = self._abandoned_at or _line(frame)
        self.shortened(site, frame)
        self._send()
        raise Abandoned

    def own_call(self, kind: str, place: object, steps: int) -> None:
        """Count a call in a script's own loop. The first at a place is no step, and the second is two."""
        # Keras 2 has functions of its own where Keras 3 has none, as in `adapt`.
        if not steps and kind not in ("update", "gradient") and frames.keras_entry():
            self._places_of_keras.add(place)
        if place in self._places_of_keras or not self.is_watching():
            return
        site: Site | None
        if self.is_past:
            site = self.site(predicts=kind not in TRAINING)
            site.left -= 1
        else:
            site = self.add(steps) if steps else None
        if site is None or site.left > 0:
            return
        if -site.left >= self.allowance():
            self.abandon(site)
        self.leave_loops(site)

    def _repro_step(self, examples: float | None = None, loss: Any = None) -> None:
        """What follows a repro's loop counts on a whole run, so none of it runs."""
        if self._first_site is not None and self.is_watching():
            self.abandon(self._first_site)
        self._stepper.step(examples, loss)
        if self.is_watching():
            self.add(1)

    def _send(self) -> None:
        self.has_cut = True
        self._channel.send(
            "cut",
            step=self._step.number,
            planned=self._planned,
            loop=self._loops[0],
            later_loops=self._loops[1:],
            outer_loops=self._outer_loops,
            abandoned_at=self._abandoned_at,
        )


def _line(frame: FrameType) -> dict[str, object]:
    file = frame.f_code.co_filename.encode(errors="replace").decode()
    return {"function": frame.f_code.co_name, "file": file, "line": frame.f_lineno}
