"""Watch `Session.run`, through which `Tensor.eval` and `Operation.run` go too.

Each line that calls it again is a series of steps. A loop often makes several calls, so the cut counts a
whole pass as one step. The hooks only read the graph, and keep nothing of it but names.
"""

from __future__ import annotations

import collections
import contextlib
import sys
import threading
import weakref
from types import FrameType
from typing import Any, Callable

from . import frames, graphs, hooks, turns
from .channel import Channel
from .imports import ImportWatcher
from .nests import leaves, number
from .outputs import Outputs
from .queues import Queues
from .steps import Stepper

SESSIONS = ("client.session:BaseSession", "training.monitored_session:_MonitoredSession")
MOST_CALLS = 256  # distinct ones that are remembered of a graph, since one that grows has no end of them
MOST_TRACED_OPS = 20  # of those that were added between two calls


class _Graph:
    """What is known of one graph."""

    def __init__(self) -> None:
        self.gradients = graphs.Gradients()
        self.version: int | None = None  # at its last run; each new op raises it
        self.calls: dict[object, tuple[graphs.Fetches, int | None]] = {}  # each with the index of its loss
        self.rounds: dict[object, set[int]] = {}  # the likeness of what each line has added in its round

    def begins_round(self, line: object, likeness: int) -> bool:
        """Note what a line has added. A round ends when it adds the like again, or when the model runs.

        So a line that goes through the variables once, as to load each, makes a single round.
        """
        added = self.rounds.setdefault(line, set())
        if likeness in added:
            added.clear()
        added.add(likeness)
        return len(added) == 1


class _Call:
    """The arguments of one call, and what they do."""

    def __init__(self, graph: Any, known: _Graph, args: Any, kwargs: Any) -> None:
        given = dict(zip(("fetches", "feed_dict"), args[1:]), **kwargs)
        paths, fetched = [], []
        for path, leaf in leaves(given["fetches"]):
            found = graphs.element(graph, leaf)
            if found is not None:
                paths.append(path)
                fetched.append(found)
        self.feeds = []
        for key, value in (given.get("feed_dict") or {}).items():
            found = graphs.element(graph, key)
            if found is not None:
                self.feeds.append((found, value))

        fed = frozenset(tensor.name for tensor, _ in self.feeds)
        names = tuple(each.name for each in fetched), fed
        described = known.calls.get(names)
        if described is None:
            if len(known.calls) >= MOST_CALLS:
                known.calls.clear()
            fetches = graphs.Fetches(fetched, fed, known.gradients)
            described = known.calls[names] = fetches, graphs.loss_among(fetched, graph, known.gradients)
        self.graph = graph
        self.fetches, loss_index = described
        self._loss_path = ("loss",) if loss_index is None else paths[loss_index]

    def runs_the_model(self) -> bool:
        """Whether it trains, or feeds the model. To feed a variable its value is neither."""
        fetches = self.fetches
        return fetches.trains or (fetches.has_weights and bool(self.feeds) and not fetches.assigns)

    def loss(self, result: Any) -> float | None:
        if self._loss_path == ("loss",) and not isinstance(result, dict):
            return None
        return number(result, *self._loss_path)

    def examples(self) -> int | None:
        """Return the rows that a model was fed, if its inputs agree on them."""
        if not self.fetches.has_weights:
            return None
        free, fixed = set(), set()
        for tensor, value in self.feeds:
            lengths = tensor.shape.as_list() if tensor.shape.ndims else []
            if not lengths or not hasattr(value, "__len__"):
                continue
            if lengths[0] is None:
                free.add(len(value))
            elif None not in lengths:
                fixed.add(len(value))
        sizes = free or fixed
        return sizes.pop() if len(sizes) == 1 else None


class _Thread(threading.local):
    def __init__(self) -> None:
        self.is_running = False  # a monitored session calls the plain one, and so do its hooks
        self.this_pass: set[object] = set()  # the places that have been called in it


class Sessions:
    def __init__(
        self, channel: Channel, stepper: Stepper, outputs: Outputs, in_other_step: Callable[[], bool]
    ) -> None:
        self._channel, self._stepper, self._outputs = channel, stepper, outputs
        self._in_other_step = in_other_step
        self._queues = Queues(channel)
        self._graphs: Any = weakref.WeakKeyDictionary()
        self._thread = _Thread()

    def install(self, watcher: ImportWatcher) -> None:
        roots = hooks.TENSORFLOW_ROOTS
        hooks.patch(watcher, roots, SESSIONS, {"run": self._run}, "sessions")
        hooks.patch(
            watcher, roots, ("ops.gradients_util",), {"_GradientsHelper": self._gradients}, "sessions"
        )
        self._queues.install(watcher)

    def _known(self, graph: Any) -> _Graph:
        known: _Graph = self._graphs.get(graph) or self._graphs.setdefault(graph, _Graph())
        return known

    def _gradients(self, original: Any, args: Any, kwargs: Any) -> Any:
        results = original(*args, **kwargs)
        with contextlib.suppress(Exception):  # whatever it was given
            for _, target in leaves(args[0]):
                if not target.graph.building_function:
                    gradients = self._known(target.graph).gradients
                    gradients.targets.add(target.name)
                    gradients.results.update(each.op.name for each in results if each is not None)
        return results

    def _run(self, original: Any, args: Any, kwargs: Any) -> Any:
        call = None
        if not self._thread.is_running:
            with contextlib.suppress(Exception):  # TensorFlow will say what is wrong with the arguments
                graph = args[0].graph
                self._note_growth(graph)
                call = _Call(graph, self._known(graph), args, kwargs)
        if call is None:
            return original(*args, **kwargs)

        if call.runs_the_model():
            self._known(call.graph).rounds.clear()
        frame = frames.user_frame()
        waits = call.fetches.waits
        began = turns.now()
        self._thread.is_running = True
        try:
            with self._queues.awaited(call.graph, waits, frame) if waits else contextlib.nullcontext():
                result = original(*args, **kwargs)
        finally:
            self._thread.is_running = False
        if not self._in_other_step() and _is_step(call, frame):
            self._report(call, frame, began, result)
        return result

    def _report(self, call: _Call, frame: FrameType, began: float, result: Any) -> None:
        kind = call.fetches.kind
        place = frame.f_code.co_filename, frame.f_lineno, kind
        this_pass = self._thread.this_pass
        begins_pass = place in this_pass
        if begins_pass:
            this_pass.clear()
        this_pass.add(place)
        self._stepper.repeat(kind, "", place, began, call.examples(), call.loss(result), counts=begins_pass)
        if _in_main_thread():  # others' calls come in no fixed order
            self._outputs.returned(place, "Session.run", result, frame)
            self._stepper.leave_out(place)

    def _note_growth(self, graph: Any) -> None:
        """Report the user's lines that have added ops since the graph last ran, once in each round."""
        known = self._known(graph)
        before, known.version = known.version, graph.version
        if before is None or known.version == before:
            return
        added = graph.get_operations()[before - known.version :]
        lines: dict[object, list[tuple[object, str]]] = collections.defaultdict(list)
        for op in added[:: -(1 + len(added) // MOST_TRACED_OPS)]:
            line, maker = graphs.origin(op)
            if line:
                lines[line["file"], line["line"]].append((line, maker))
        likeness = graphs.likeness(added)
        for place, [(line_of_last, last_maker), *_] in lines.items():
            if known.begins_round(place, likeness):
                self._channel.send("graph_grew", at_line=line_of_last, by=last_maker)


def _is_step(call: _Call, frame: FrameType) -> bool:
    """A thread that only feeds a queue or polls a counter makes no steps, or it could hide a hang."""
    if call.fetches.trains:
        return True
    runs_a_model = call.fetches.has_weights and bool(call.feeds)
    return (runs_a_model or _in_main_thread()) and _is_called_by(frame)


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _is_called_by(frame: FrameType) -> bool:
    """Whether the user's line asks for values itself. A `Saver` or Keras also runs the session."""
    inner: FrameType | None = sys._getframe()
    called = "run"
    while inner is not None and inner is not frame:
        if frames.package_of(inner) not in frames.OWN and ".util." not in str(
            inner.f_globals.get("__name__")
        ):
            called = inner.f_code.co_name
        inner = inner.f_back
    return called in ("run", "eval")
