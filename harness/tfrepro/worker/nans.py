"""Run a script until a NaN or an infinity reaches its result, and say which op made that one."""

from __future__ import annotations

import functools
import math
import re
import sys
import time
from typing import Any, Sequence

from . import hooks, op_compiled, op_graphs, op_values
from .imports import ImportWatcher
from .inspection import own_line
from .nan_origins import INF, KINDS, MINUS_INF, NAN, Origin, Origins, Tracker, kinds_in
from .op_graphs import Call, CannotReplay
from .op_values import Op
from .op_watch import OpWatch
from .origins import LineStream, is_like
from .uncut import Abandoned

_WORDS = {NAN: r"(?i)-?\bnan\b", INF: r"(?i)-?\binf(inity)?\b"}
_ONLY_WHEN_NOT_FINITE = 1e9  # a limit that no difference between finite values reaches


class Nans(OpWatch):
    """Its option `until` is "loss", "printed" or "end". For the last two, `value` is "NaN" or "inf".

    `text` is an example of the printed line, and `place` the line of code that gets the result.
    """

    def install(self, watcher: ImportWatcher) -> None:
        super().install(watcher)
        self._origin: Origin | None = None  # of what has reached the result
        self._tracker = Tracker()
        self._first_read: dict[str, Origin] = {}  # of the wanted kind, by the line that read it
        self._last_read: Origins = {}
        self._has_printed = False  # a line like the example
        self._read_since_step: list[Origin] = []
        self._harmless: set[object] = set()  # the sites of what was read while the loss was finite
        self._losses: list[float] = []  # the first and the last that were finite
        self._unopened: Call | None = None  # the last call, if it returned an optional
        self._explained: dict[object, list[Sequence[Origins]]] = {}
        tensors = ["framework.ops:_EagerTensorBase"]
        hooks.patch(watcher, hooks.TENSORFLOW_ROOTS, tensors, {"_numpy": self._read}, "nans")

    def begin(self) -> None:
        if self.options["until"] == "loss":
            finish = functools.partial(self._step, 2)
            repeat = functools.partial(self._step, 5)
            hooks.wrap(self.stepper, {"finish": finish, "repeat": repeat}, "nans")
        elif self.options["until"] == "printed":
            sys.stdout = LineStream(sys.stdout, self._printed)
            sys.stderr = LineStream(sys.stderr, self._printed)

    def finish(self) -> None:
        """Without a loss or a printed line to go by, take what the script read."""
        if not self.is_watching or self._has_printed or not self._first_read:
            return
        place = self.options["place"]
        there = [origin for line, origin in self._first_read.items() if place and line.endswith(place)]
        origins = there or list(self._first_read.values())
        if len({origin.site for origin in origins}) > 1:
            problem = "the script reads several that have different origins"
            origins = [Origin("unknown", "", 0, problem=problem)]
        self._conclude(origins[0])

    def see_step(self, series: str, seconds: float, ago: float) -> None:
        super().see_step(series, seconds, ago)
        if self._origin:  # its step is known now, and the rest of the script tells nothing more
            self._report(self._origin)
            raise Abandoned

    # What reaches the result

    def _read(self, original: Any, args: Any, kwargs: Any) -> Any:
        if self.is_scripts_work:
            with self.own_work():
                self._note_read(args[0])
        return original(*args, **kwargs)

    def _note_read(self, tensor: Any) -> None:
        for kind, origin in self._tracker.of(tensor).items():
            kind = INF if kind == MINUS_INF else kind
            self._last_read[kind] = origin
            if self.options["until"] == "loss":
                self._read_since_step.append(origin)
            elif kind == self.options["value"]:
                self._first_read.setdefault(own_line(), origin)

    def _step(self, loss_index: int, original: Any, args: Any, kwargs: Any) -> Any:
        loss = args[loss_index] if len(args) > loss_index else kwargs.get("loss")
        if self.is_watching and loss is not None:
            is_finite = math.isfinite(float(loss))
            read, self._read_since_step = self._read_since_step, []
            if is_finite:
                self._losses = [self._losses[0] if self._losses else float(loss), float(loss)]
                self._harmless.update(origin.site for origin in read)
            else:
                new = [origin for origin in read if origin.site not in self._harmless] or read
                self._conclude(new[-1] if new else None)
        return original(*args, **kwargs)

    def _printed(self, line: str) -> None:
        value, text = self.options["value"], self.options["text"]
        if not self.is_watching or not is_like(_as_numbers(line), _as_numbers(text)):
            return
        self._has_printed = True
        if re.search(_WORDS[value], line):
            self._conclude(self._last_read.get(value))
        else:  # what has been read so far did no harm
            self._last_read.clear()

    def _conclude(self, origin: Origin | None) -> None:
        self.is_watching = False
        self._origin = origin or Origin("unknown", "", 0, problem="it is made outside TensorFlow's ops")
        self.save(lines=[own_line()])
        self._report(self._origin)

    def _report(self, origin: Origin) -> None:
        fields = origin._asdict()
        fields["step"] = self.steps.at(fields.pop("at_s"))
        fields["site"] = origin.site and origin.site._asdict()
        fields["then"] = origin.then and origin.then._asdict()
        fields["masked"] = bool(origin.site and (origin.site.op, origin.site.place) in self._tracker.masked)
        fields["losses"] = self._losses
        self.save(ops=[fields])

    # Where it comes from

    def see_op(self, op: Op) -> None:
        call = self._unopened
        if call and op.type == "OptionalGetValue" and any(op.inputs[0] is each for each in call.outputs):
            self._unopened = None
            opened = [kinds_in(tensor) for tensor in op.outputs]
            if any(opened):
                self._explain(call, op.inputs[0], op.outputs)
                return
        self._follow(op)

    def _follow(self, op: Op) -> None:
        if op.type == "StringFormat":  # as tf.print does
            for tensor in op.inputs:
                self._note_read(tensor)
        self._tracker.see(op)

    def see_call(self, call: Call) -> None:
        has_optional = any(tensor.dtype.name == "variant" for tensor in call.outputs)
        self._unopened = call if has_optional else None
        is_new = any(kinds_in(tensor) for tensor in call.outputs)
        for index in call.variables:
            handle = call.inputs[index]
            kinds = kinds_in(op_graphs.read_variable(handle))
            is_new = is_new or not set(kinds) <= set(self._tracker.of(handle))
        if is_new:
            self._explain(call)

    def _explain(self, call: Call, optional: Any = None, opened: Sequence[Any] = ()) -> None:
        """Give origins to a call's outputs and variables, or to what was `opened` of an `optional` output.

        A harmless one may come back in every step, so calls that look alike share one replay.
        """
        handles = [call.inputs[index] for index in call.variables]
        holders = list(opened) or [*call.outputs, *handles]
        values = list(opened) or [*call.outputs, *map(op_graphs.read_variable, handles)]
        before = self._origins_before(call)
        given = [(kind, each.site, each.arises) for origins in before for kind, each in origins.items()]
        likeness = (call.name, tuple(given), tuple(map(kinds_in, values)))
        if likeness not in self._explained:
            self._explained[likeness] = self._replayed_origins(call, before, optional, values)
        for holder, parts in zip(holders, self._explained[likeness]):
            self._tracker.hold(holder, parts)

    def _origins_before(self, call: Call) -> list[Origins]:
        """Return the origins of each input. A variable's may be those of after the call by now."""
        before = []
        for index, tensor in enumerate(call.inputs):
            origins = self._tracker.of(tensor)
            if index in call.variables:
                kinds = kinds_in(call.variables[index]) if origins else ()
                origins = {kind: origin for kind, origin in origins.items() if kind in kinds}
            before.append(origins)
        return before

    def _replayed_origins(
        self, call: Call, before: Sequence[Origins], optional: Any, values: Sequence[Any]
    ) -> list[Sequence[Origins]]:
        replay = self.replay(call)
        replay.on_op = self._follow
        for index in call.variables:
            self._tracker.hold(replay.inputs[index], [before[index]])
        try:
            outputs = replay.run()
        except CannotReplay as why:
            problem = f"the function that gives it cannot be run op by op: {why}"
            return [[dict.fromkeys(KINDS, Origin("unknown", "", 0, problem=problem))]] * len(values)

        if optional is None:
            twins = [*outputs, *(replay.inputs[index] for index in call.variables)]
            replayed = [self._tracker.of(twin) for twin in twins]
        else:
            [twin] = [twin for twin, output in zip(outputs, call.outputs) if output is optional]
            replayed = list(self._tracker.held(twin))
            replayed += [{}] * (len(values) - len(replayed))

        only_compiled = functools.lru_cache(None)(lambda: self._compiled_origin(call, replay.drew_anew))
        explained: list[Sequence[Origins]] = []
        for value, origins in zip(values, replayed):
            if op_values.is_opaque(value):
                explained.append([origins])
                continue
            # Fused ops may give an infinity where single ones give a NaN, or the reverse.
            other = next(iter(origins.values()), None)
            explained.append(
                [{kind: origins.get(kind) or other or only_compiled() for kind in kinds_in(value)}]
            )
        return explained

    def _compiled_origin(self, call: Call, drew_anew: bool) -> Origin:
        """Return the origin of a value that is finite when the call is run op by op."""
        at_s = time.monotonic()
        found = op_compiled.Search(self.sites, _ONLY_WHEN_NOT_FINITE).run(self.replay(call))
        if found:
            op, difference = found
            value, expected, dtype = difference.value, difference.expected, difference.dtype
            return Origin("compiled", value, at_s, op.site, op.xla, dtype, expected=expected)
        if drew_anew:
            problem = "it depends on random numbers that were drawn under XLA, and that cannot be drawn again"
        else:
            problem = "it is gone when its function is run op by op, or compiled in parts"
        return Origin("unknown", "", at_s, problem=problem)


def _as_numbers(line: str) -> str:
    for word in _WORDS.values():
        line = re.sub(word, "0", line)
    return line
