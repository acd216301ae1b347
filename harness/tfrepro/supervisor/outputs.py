"""Collect the numbers that the worker reports, within a fixed size."""

import base64
import functools
import hashlib
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from tfrepro.model import TRAINS, Draws, Output, Outputs, Series, Setting
from tfrepro.worker.outputs import is_kept

MOST_OUTPUTS, MOST_VALUES = 200, 8000
THOROUGH_OUTPUTS, THOROUGH_VALUES = 4000, 400_000
MOST_READINGS = 8000
MOST_WEIGHTS = 64
_OF_THE_SCRIPT = ("metrics", "output", "weights", "dtypes", "draw", "in_play")
_OF_CONTROL = ("reading", "moment", "settings", "script_ended", "written_model")
EVENTS = (*_OF_THE_SCRIPT, *_OF_CONTROL, "missed", "outputs_left_out")


@dataclass(frozen=True)
class WrittenModel:
    """A model that the script saved, as the worker found it on loading it again."""

    path: str
    signature: tuple[str, ...]
    predictions: tuple[Output, ...]
    problem: str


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
        self.thorough = False  # the attempt is made for its results, and keeps more
        self.models: list[WrittenModel] = []
        self._has_ended = False  # the worker now calls models itself
        self._readings: list[Output] = []
        self._outputs: dict[str, _Rows] = {}
        self._values = 0
        self._series: dict[str, tuple[str, str]] = {}  # each with its key and its name
        self._ranks: Counter[str] = Counter()
        self._losses: dict[str, _Rows | None] = {}
        self._seeds = hashlib.sha256()
        self._found = Outputs()

    def outputs(self) -> Outputs:
        items = [rows.output() for rows in self._outputs.values()]
        return replace(self._found, items=(*self._readings, *items))

    def step(self, series: str, number: int, loss: float | None) -> None:
        """Take a step's loss. `number` counts within its series."""
        if self._has_ended:
            return
        if not self._found.trained and _trains(series):
            self._found = replace(self._found, trained=True)
        if loss is not None:
            if series not in self._losses:
                rows = self._losses[series] = self._metric(series, "loss", "step")
                if rows and _trains(series):
                    self._found = replace(self._found, losses=(*self._found.losses, rows.head.key))
            self._add(self._losses[series], number, [loss])

    def event(self, event: dict[str, Any]) -> None:
        found = self._found
        match event["event"]:
            case name if name in _OF_THE_SCRIPT:
                if not self._has_ended:
                    self._script_event(event)
            case "reading" if len(self._readings) < MOST_READINGS:
                self._readings.append(msgspec.convert({**event, "rows": [1]}, Output))
            case "moment" if len(self._readings) < MOST_READINGS:
                self._found = replace(found, moments=(*found.moments, event["moment"]))
            case "missed":
                self._found = replace(found, missed=tuple(dict.fromkeys([*found.missed, event["what"]])))
            case "settings":
                self._found = replace(found, settings=msgspec.convert(event["settings"], tuple[Setting, ...]))
            case "script_ended":
                self._has_ended = True
            case "written_model":
                arrays = [{"key": "", "name": "", **array} for array in event["predictions"]]
                self.models.append(msgspec.convert({**event, "predictions": arrays}, WrittenModel))
            case _:
                self._found = replace(found, cut=True)

    def _script_event(self, event: dict[str, Any]) -> None:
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
            case "in_play":
                self._found = replace(self._found, in_play=(*self._found.in_play, event["name"]))
            case "draw":
                self._seeds.update(str(event["seed"]).encode())
                unseeded, traced = draws.unseeded or event["seed"] is None, draws.traced or event["traced"]
                draws = Draws(self._seeds.hexdigest()[:16], unseeded, traced, draws.weights)
                self._found = replace(self._found, draws=draws)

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
        if event["dtype"] in ("string", "object"):
            name = f"the checksums of {name}"
        if event["shape"]:  # each array has a shape of its own
            if call > 1:
                name += f" in call {call}"
            key += " nan" if "nan" in event else f" {call}"
            head = Output(key, name, event["where"], dtype=event["dtype"], shape=tuple(event["shape"]))
            head = replace(head, packed=base64.b64decode(event.get("packed", "")))
        else:
            shape = (event["leaves"],) if event["leaves"] > 1 else ()
            head = Output(f"{key} 1", name, event["where"], "call", dtype=event["dtype"], shape=shape)
        # Repeated calls leave room for what the script computes later.
        repeated = call > 1 and "nan" not in event
        self._add(self._open(head, repeated=repeated), 1 if event["shape"] else call, event["values"])

    def _open(self, head: Output, *, repeated: bool = False) -> _Rows | None:
        most = THOROUGH_OUTPUTS if self.thorough else MOST_OUTPUTS
        if repeated:
            most //= 2
        if head.key not in self._outputs and len(self._outputs) >= most:
            self._found = replace(self._found, cut=True)
            return None
        return self._outputs.setdefault(head.key, _Rows(head))

    def _add(self, rows: _Rows | None, number: int, values: list[float]) -> None:
        if rows is None or (rows.last and len(rows.last[1]) != len(values)):
            return
        rows.last = number, values
        if not is_kept(number, self.thorough):
            return
        if self._values < (THOROUGH_VALUES if self.thorough else MOST_VALUES):
            rows.rows[number] = values
            self._values += len(values)
        elif number > 1 and not self._found.cut:
            self._found = replace(self._found, cut=True)


@functools.lru_cache(256)
def _trains(series: str) -> bool:
    return Series.of(series).rank == TRAINS
