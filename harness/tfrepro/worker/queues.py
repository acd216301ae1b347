"""Tell the supervisor which queues a call of `Session.run` may wait on, since its stack would not."""

from __future__ import annotations

import contextlib
import threading
import weakref
from types import FrameType
from typing import Any, Iterator

from . import graphs, hooks
from .channel import Channel
from .imports import ImportWatcher

MOST_QUEUES = 6  # that are reported of one call


class Queues:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        # For each graph, and each queue in it: the line that made it, and the queues that its runner reads.
        self._known: Any = weakref.WeakKeyDictionary()

    def install(self, watcher: ImportWatcher) -> None:
        runners = ("training.queue_runner_impl:QueueRunner",)
        hooks.patch(watcher, hooks.TENSORFLOW_ROOTS, runners, {"_run": self._runner_thread}, "queues")

    @contextlib.contextmanager
    def awaited(self, graph: Any, waits: list[tuple[str, str]], frame: FrameType) -> Iterator[None]:
        """Mark the time for which a call at this frame needs these queues."""
        thread = threading.get_ident()
        with contextlib.suppress(Exception):  # a queue or a runner of the script's own making
            called_at = graphs.stored_frame(frame.f_code.co_name, frame.f_code.co_filename, frame.f_lineno)
            queues = [dict(queue, called_at=called_at) for queue in self._described(graph, waits)]
            is_main = thread == threading.main_thread().ident
            self._channel.send("queues_needed", thread=thread, is_main=is_main, queues=queues)
        try:
            yield
        finally:
            self._channel.send("queues_left", thread=thread)

    def _runner_thread(self, original: Any, args: Any, kwargs: Any) -> Any:
        self._channel.send("runner_started", queue=str(getattr(args[0], "name", "")))
        return original(*args, **kwargs)

    def _described(self, graph: Any, waits: list[tuple[str, str]]) -> list[dict[str, object]]:
        """Describe the queues that a call uses, and after them those from which their runners fill them."""
        runners = {runner.name: runner for runner in graph.get_collection("queue_runners")}
        known = self._known.setdefault(graph, {})
        described: dict[str, dict[str, object]] = {}
        pending = [(name, op_type, False) for name, op_type in waits]
        while pending and len(described) < MOST_QUEUES:
            name, op_type, is_upstream = pending.pop(0)
            if name in described:
                continue
            key = name, name in runners
            if key not in known:
                made_at, _ = graphs.origin(graph.get_operation_by_name(name))
                known[key] = made_at, _sources(runners.get(name))
            made_at, sources = known[key]
            adds = "Enqueue" in op_type
            described[name] = {
                "queue": name,
                "made_at": made_at,
                "adds": adds,
                "upstream": is_upstream,
                "runner_missing": name in runners and not adds,  # until the supervisor hears of its start
            }
            if not adds:
                pending += [(source, "", True) for source in sources]
        return list(described.values())


def _sources(runner: Any) -> list[str]:
    """Return the names of the queues from which a runner takes its elements."""
    if runner is None:
        return []
    queues = [graphs.awaited_queue(op) for op in graphs.needed_ops(runner.enqueue_ops)]
    return [queue.name for queue in queues if queue is not None and queue.name != runner.name]
