"""Read TensorFlow's profile: share out the wall time among what ran, and replay the allocator's events."""

from __future__ import annotations

import collections
import contextlib
import glob
import importlib
import os
import re
import sys
import tempfile
from typing import Any, Dict, Iterator, NamedTuple, Tuple

from .layers import MARK

_SCHEMAS = ("tensorflow.tsl.profiler.protobuf.xplane_pb2", "tensorflow.core.profiler.protobuf.xplane_pb2")
_OP = re.compile(r"(?:EagerLocalExecute: |([^: ]*):)(\w+)")
_CALLS = re.compile(
    r"__inference|__forward|__wrapped|(Stateful)?PartitionedCall|_?Xla|(Stateless)?(While|If|Case)$"
)
_COMPILING = re.compile(r"Compil|Codegen|HLO pass|XlaPass")
_RUNTIME = ("EagerExecute", "ExecutorState::Process", "SessionRun")
_DECORATION = re.compile(r"^_?(Mkl)?(Native)?(Fused(?=Conv|MatMul))?|WithBias$")

Key = Tuple[str, str, str]  # the kind of work, the op's type or kernel, and its node or layer
Counts = Dict[Key, int]


class Event(NamedTuple):
    start: float
    end: float
    name: str
    stats: dict[str, Any]


class Session:
    """Profiles from now until `stop`, which returns the events of each thread and GPU stream."""

    def __init__(self) -> None:
        self.profiler = sys.modules["tensorflow"].profiler.experimental
        self._folder = tempfile.TemporaryDirectory()
        options = self.profiler.ProfilerOptions(host_tracer_level=2, python_tracer_level=0)
        self.profiler.start(self._folder.name, options)

    def mark(self, name: str) -> None:
        with self.profiler.Trace(name):
            pass

    def stop(self) -> list[tuple[str, list[Event]]]:
        with self._folder as folder:
            self.profiler.stop()
            with open(glob.glob(os.path.join(folder, "**", "*.xplane.pb"), recursive=True)[0], "rb") as file:
                return read(file.read())


def read(data: bytes) -> list[tuple[str, list[Event]]]:
    for name in _SCHEMAS:
        with contextlib.suppress(ImportError):
            space = importlib.import_module(name).XSpace.FromString(data)
            return [line for plane in space.planes for line in _lines(plane)]
    raise ImportError("this TensorFlow has no schema for its profiles")


def _lines(plane: Any) -> Iterator[tuple[str, list[Event]]]:
    names = {number: stat.name for number, stat in plane.stat_metadata.items()}
    titles = {number: event.name for number, event in plane.event_metadata.items()}

    def value(stat: Any) -> Any:
        field = stat.WhichOneof("value")
        return names.get(stat.ref_value) if field == "ref_value" else field and getattr(stat, field)

    on_gpu = plane.name.startswith("/device:GPU")
    for line in plane.lines:
        if not on_gpu or line.name.startswith("Stream"):
            events = []
            for event in line.events:
                start = line.timestamp_ns / 1e9 + event.offset_ps / 1e12
                stats = {names[stat.metadata_id]: value(stat) for stat in event.stats}
                events.append(
                    Event(start, start + event.duration_ps / 1e12, titles[event.metadata_id], stats)
                )
            yield "GPU" if on_gpu else line.name, events


def op_type(kernel: str) -> str:
    """Return an op's plain type, from that of a fused or oneDNN kernel, or from an XLA instruction."""
    return _DECORATION.sub("", re.sub(r"[._]\d+$", "", kernel)) or kernel


def shares(lines: list[tuple[str, list[Event]]], windows: list[tuple[float, float]]) -> dict[Key, float]:
    """Give each moment of the windows to what held the work up, so that the parts sum to their length."""
    edges = [(time, step, None) for window in windows for time, step in zip(window, (1, -1))]
    changes: list[tuple[float, int, Key | None]] = [*edges]
    for thread, events in lines:
        for start, end, key in _innermost(thread, events):
            changes += [(start, 1, key), (end, -1, key)]
    changes.sort(key=lambda change: change[:2])
    seconds: dict[Key, float] = collections.defaultdict(float)
    active: Counts = collections.Counter()
    inside, last = 0, 0.0
    for time, step, changed in changes:
        if inside > 0 and time > last:
            blamed = _blamed(active)
            for key, count in blamed.items():
                seconds[key] += (time - last) * count / sum(blamed.values())
        last = time
        if changed is None:
            inside += step
        else:
            active[changed] += step
            if not active[changed]:
                del active[changed]
    return seconds


def _blamed(active: Counts) -> Counts:
    kinds = {key[0] for key in active}
    if "wait" in kinds and "kernel" not in kinds:  # only now does the input pipeline cost any time
        ops = {("input", *key[1:]): n for key, n in active.items() if key[0] in ("op", "input")}
        return ops or {("input", "", ""): 1}
    kind = next((kind for kind in ("compiling", "kernel", "op", "runtime", "tracing") if kind in kinds), None)
    if kind is None:
        return {("python", "", ""): 1}
    return {("op" if kind == "kernel" else kind, *key[1:]): n for key, n in active.items() if key[0] == kind}


def _innermost(thread: str, events: list[Event]) -> Iterator[tuple[float, float, Key]]:
    """Yield a thread's time, cut up among the innermost of its events that mean anything."""
    stack: list[tuple[float, Key | None, str]] = []  # when each ends, its key, and the layer that it is in
    now = 0.0
    for event in [*sorted(events, key=lambda e: (e.start, -e.end)), Event(float("inf"), 0, "", {})]:
        while stack:
            end, key, _ = stack[-1]
            if key and min(end, event.start) > now:
                yield now, min(end, event.start), key
            now = max(now, min(end, event.start))
            if end > event.start:
                break
            stack.pop()
        now = event.start
        _, outer, layer = stack[-1] if stack else (0, None, "")
        if event.name.startswith(MARK):
            is_traced = outer is not None and outer[0] == "tracing"
            stack.append((event.end, ("tracing", "", event.name) if is_traced else outer, event.name))
        elif (outer or ("",))[0] not in ("wait", "compiling"):
            key = _classify(thread, event, layer)
            if key and not (key[0] == "runtime" and outer and outer[0] in ("op", "input")):
                stack.append((event.end, key, layer))


def _classify(thread: str, event: Event, layer: str) -> Key | None:
    name, stats, feeds = event.name, event.stats, thread.startswith("tf_data")
    if thread == "GPU" or "hlo_op" in stats:
        node, _, kernel = str(stats.get("tf_op", "")).partition(":")
        if node == "XlaModule":  # it stands for any instruction that has no op's type
            node = str(stats.get("name", ""))
        instruction = str(stats.get("hlo_op", ""))
        if thread == "GPU" and instruction.startswith("command_buffer"):  # a CUDA graph of many kernels
            instruction = ""
        return "kernel" if thread == "GPU" else "op", instruction or kernel or name, node
    if name.startswith("ThenExecuteCallback:"):  # the bookkeeping of XLA's GPU runtime, named like an op
        return None
    if "IteratorGetNext" in name and not name.startswith("Iterator::"):
        return "wait", "", ""
    op = _OP.fullmatch(name)
    if op and not _CALLS.match(op[2]):
        return "input" if feeds else "op", op[2], layer or op[1] or ""
    if _COMPILING.search(name) and not op:
        return "compiling", "", ""
    if name == "tf.function-graph_building":
        return "tracing", "", layer
    return ("runtime", "", "") if name in _RUNTIME and not feeds else None


def at_peak(lines: list[tuple[str, list[Event]]]) -> list[dict[str, Any]]:
    """Return the allocations that were live when TensorFlow's allocators held the most."""
    wanted = ("MemoryAllocation", "MemoryDeallocation")
    events = sorted((e for _, events in lines for e in events if e.name in wanted), key=lambda e: e.start)

    def replay(part: list[Event]) -> tuple[int, dict[object, dict[str, Any]]]:
        live: dict[object, dict[str, Any]] = {}
        held = most = peak = 0
        for at, event in enumerate(part, 1):
            held -= live.pop(event.stats.get("addr"), {}).get("requested_bytes", 0)
            if event.name == wanted[0]:
                live[event.stats.get("addr")] = event.stats
                held += event.stats.get("requested_bytes", 0)
            if held > most:
                most, peak = held, at
        return peak, live

    return list(replay(events[: replay(events)[0]])[1].values())
