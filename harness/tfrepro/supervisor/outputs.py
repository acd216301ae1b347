"""Collect the numbers that the worker reports, within a fixed size."""

import functools
import hashlib
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

from tfrepro.model import TRAINS, Draws, Output, Outputs, Series
from tfrepro.worker.outputs import is_kept

MOST_OUTPUTS, MOST_VALUES = 200, 8000
MOST_WEIGHTS = 64
EVENTS = ("metrics", "output", "weights", "dtypes", "draw", "outputs_left_out")


@dataclass
class _Rows:
    head: Output
    rows: dict[int, list[float]] = field(default_factory=dict)
    last: tuple[int, list[float]] | None = None

    def output(self) -> Output:
        rows = self.rows | dict([self.last] if self.last else [])
        return replace(self.head, rows=tuple(rows), values=tuple(v for row in rows.values() for v in row))


class Collector:
    def __init__(self) -> None:
        self._outputs: dict[str, _Rows] = {}
        self._values = 0
        self._series: dict[str, tuple[str, str]] = {}  # each with its key and its name
        self._ranks: Counter[str] = Counter()
        self._losses: dict[str, _Rows | None] = {}
        self._seeds = hashlib.sha256()
        self._found = Outputs()

    def outputs(self) -> Outputs:
        return replace(self._found, items=tuple(rows.output() for rows in self._outputs.values()))

    def step(self, series: str, number: int, loss: float | None) -> None:
        """Take a step's loss. `number` counts within its series."""
        if not self._found.trained and _trains(series):
            self._found = replace(self._found, trained=True)
        if loss is not None:
            if series not in self._losses:
                rows = self._losses[series] = self._metric(series, "loss", "step")
                if rows and _trains(series):
                    self._found = replace(self._found, losses=(*self._found.losses, rows.head.key))
            self._add(self._losses[series], number, [loss])

    def event(self, event: dict[str, Any]) -> None:
        draws = self._found.draws
        match event["event"]:
            case "metrics":
                for name, value in event["values"].items():
                    if value is not None:
                        self._add(self._metric(event["series"], name, event["unit"]), event["row"], [value])
            case "output":
                self._returned(event)
            case "weights":
                weights = (*draws.weights, *event["sums"])[:MOST_WEIGHTS]
                self._found = replace(self._found, draws=replace(draws, weights=weights))
            case "dtypes":
                dtypes = {*self._found.dtypes, *event["names"]} - {"", "None"}
                self._found = replace(self._found, dtypes=tuple(sorted(dtypes)))
            case "draw":
                self._seeds.update(str(event["seed"]).encode())
                unseeded, traced = draws.unseeded or event["seed"] is None, draws.traced or event["traced"]
                draws = Draws(self._seeds.hexdigest()[:16], unseeded, traced, draws.weights)
                self._found = replace(self._found, draws=draws)
            case _:
                self._found = replace(self._found, cut=True)

    def _metric(self, series: str, name: str, unit: str) -> _Rows | None:
        if series not in self._series:  # by rank, since Keras's own calls can take up a series's number
            loop = Series.of(series)
            self._ranks[loop.source] += 1
            rank = self._ranks[loop.source]
            shown = f"{loop.source} #{rank}" if rank > 1 else loop.source
            self._series[series] = f"{loop.source} {rank}", shown
        key, source = self._series[series]
        return self._open(Output(f"{key}/{name} by {unit}", f"{name} of {source}", unit=unit))

    def _returned(self, event: dict[str, Any]) -> None:
        key = f"{event['key']}/{event['part']}"
        call = event["call"]
        label = event["label"]
        if label.isdigit():
            label = f"item {label}"
        name = f"{label} from {event['name']}()" if label else f"{event['name']}()"
        if event["dtype"] == "string":
            name = f"the checksums of {name}"
        if event["shape"]:  # each array has a shape of its own
            if call > 1:
                name += f" in call {call}"
            key += " nan" if "nan" in event else f" {call}"
            head = Output(key, name, event["where"], dtype=event["dtype"], shape=tuple(event["shape"]))
        else:
            shape = (event["leaves"],) if event["leaves"] > 1 else ()
            head = Output(f"{key} 1", name, event["where"], "call", dtype=event["dtype"], shape=shape)
        # Repeated calls leave room for what the script computes later.
        repeated = call > 1 and "nan" not in event
        self._add(
            self._open(head, MOST_OUTPUTS // 2 if repeated else MOST_OUTPUTS),
            1 if event["shape"] else call,
            event["values"],
        )

    def _open(self, head: Output, most: int = MOST_OUTPUTS) -> _Rows | None:
        if head.key not in self._outputs and len(self._outputs) >= most:
            self._found = replace(self._found, cut=True)
            return None
        return self._outputs.setdefault(head.key, _Rows(head))

    def _add(self, rows: _Rows | None, number: int, values: list[float]) -> None:
        if rows is None or (rows.last and len(rows.last[1]) != len(values)):
            return
        rows.last = number, values
        if is_kept(number) and self._values < MOST_VALUES:
            rows.rows[number] = values
            self._values += len(values)
        elif is_kept(number) and number > 1 and not self._found.cut:
            self._found = replace(self._found, cut=True)


@functools.lru_cache(256)
def _trains(series: str) -> bool:
    return Series.of(series).rank == TRAINS
