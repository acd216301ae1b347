"""Collect what the worker says of `Session.run`: a graph that grows, and the queues that a call needs."""

from dataclasses import replace
from typing import Any

import msgspec

from tfrepro.model import Frame, GraphGrowth, QueueUse

EVENTS = ("graph_grew", "queues_needed", "queues_left", "runner_started")
MOST_LINES = 5  # that are kept, of those that add to a graph


class SessionEvents:
    def __init__(self) -> None:
        self._growth: dict[Frame, GraphGrowth] = {}
        self._needed: dict[
            int, tuple[bool, list[dict[str, Any]]]
        ] = {}  # by thread, and if it is the main one
        self._started: set[str] = set()  # the queues whose runners have started

    def event(self, event: dict[str, Any], steps: int) -> None:
        match event["event"]:
            case "graph_grew":
                line = msgspec.convert(event["at_line"], Frame)
                earlier = self._growth.get(line) or GraphGrowth(line, event["by"], 0, 0)
                self._growth[line] = replace(earlier, times=earlier.times + 1, last_step=steps)
            case "queues_needed":
                self._needed[event["thread"]] = event["is_main"], event["queues"]
            case "queues_left":
                self._needed.pop(event["thread"], None)
            case "runner_started":
                self._started.add(event["queue"])

    def growth(self) -> tuple[GraphGrowth, ...]:
        """Return the lines that added ops more than once, the most frequent first."""
        repeated = [growth for growth in self._growth.values() if growth.times > 1]
        return tuple(sorted(repeated, key=lambda growth: -growth.times)[:MOST_LINES])

    def queues(self) -> tuple[QueueUse, ...]:
        """Return the queues of one call that has not returned: the main thread's, if it is in one."""
        _, queues = max(self._needed.values(), key=lambda needed: needed[0], default=(False, []))
        uses = []
        for use in msgspec.convert(queues, list[QueueUse]):
            uses.append(replace(use, runner_missing=False) if use.queue in self._started else use)
        return tuple(uses)
