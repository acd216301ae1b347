"""Look for an op that gives another value from the same inputs.

Each side holds its functions' results against the same ops run eagerly. The new side also records its ops,
and the old side runs those again, and compares what each of the user's lines computed.
"""

from __future__ import annotations

import collections
import os
import pickle
import sys
import time
from typing import Any

from . import op_compiled, op_graphs, op_lines, op_records, op_values
from .draws import Draws
from .generators import Generators
from .imports import ImportWatcher
from .op_graphs import Call, CannotReplay, Replay
from .op_records import Record
from .op_sites import Site
from .op_values import Difference, Op
from .op_watch import OpWatch

ALL_CALLS_FOR = 20_000  # replayed ops. Then a function is replayed at its 1st, 2nd, 4th, 8th... call.
MOST_REPLAYED = 300_000
MOST_SEARCHES = 3  # in one function
MOST_FOUND = 5  # of each kind
PROTOCOL = 4  # of pickle, which Python 3.7 reads


class OpDifferences(OpWatch):
    """The side that `records` leaves a file in `folder`. A relative difference counts beyond `limit`."""

    def install(self, watcher: ImportWatcher) -> None:
        super().install(watcher)
        self._generators = Generators()
        self._generators.install(watcher)
        Draws().install(watcher)
        self._limit: float = self.options["limit"]
        self._path = os.path.join(self.options["folder"], "ops.pickle")
        self._recorder = op_records.Recorder() if self.options["records"] else None
        self._lines = op_lines.Lines()
        self._calls: collections.Counter[str] = collections.Counter()
        self._searches: collections.Counter[str] = collections.Counter()
        self._explained: set[str] = set()  # the functions whose op at fault is known
        self._seconds_left: float = op_compiled.MOST_SECONDS
        self._replayed = 0
        self._found: list[dict[str, Any]] = []
        self._gaps: list[str] = []

    def begin(self) -> None:
        self._generators.seed(0)

    def see_op(self, op: Op) -> None:
        self._lines.see(op)
        if self._recorder:
            self._recorder.see(op)

    def see_call(self, call: Call) -> None:
        self._calls[call.name] += 1
        is_due = self._replayed < ALL_CALLS_FOR or op_records.is_due(self._calls[call.name])
        if not is_due or self._replayed > MOST_REPLAYED:
            return
        replay = self.replay(call)
        replay.on_op = self.see_op
        try:
            outputs = replay.run()
            if not replay.drew_anew:
                self._hold_against(call, replay, outputs)
        except CannotReplay as why:
            self._note_gap(f"a function cannot be run op by op: {why}")
        self._replayed += replay.ops

    def _hold_against(self, call: Call, replay: Replay, outputs: list[Any]) -> None:
        """Look for the op at fault if a call gave other values than its replay."""
        if op_values.first_difference(call.outputs, outputs, self._limit):
            if not self._search(call, MOST_SEARCHES):
                self._note_gap(
                    "a function gives other values than its ops do one by one, but no part of it does"
                )
            return
        # An optimizer often magnifies rounding, so these get one search only, and finding nothing is no gap.
        variables = [op_graphs.read_variable(call.inputs[index]) for index in call.variables]
        copies = [op_graphs.read_variable(replay.inputs[index]) for index in call.variables]
        if op_values.first_difference(variables, copies, self._limit):
            self._search(call, 1)

    def _search(self, call: Call, most: int) -> bool:
        """Return whether the op at fault in this function is known."""
        if call.name in self._explained or self._searches[call.name] >= most:
            return call.name in self._explained
        self._searches[call.name] += 1
        began = time.monotonic()
        found = op_compiled.Search(self.sites, self._limit, self._seconds_left).run(self.replay(call))
        self._seconds_left -= time.monotonic() - began
        if found:
            self._explained.add(call.name)
            self._note("compiled", found.op.site, found.op.xla, found.difference, at_s=began)
        elif self._seconds_left <= 0:
            self._note_gap("compiling a function in parts took too long")
        return found is not None

    def finish(self) -> None:
        if not self.is_watching or "tensorflow" not in sys.modules:
            return
        with self.own_work():
            for found in self._found:
                found["step"] = self.steps.at(found.pop("at_s"))
            if self._recorder:
                self._leave_records(self._recorder)
            else:
                self._compare()
        self.save(ops=self._found, gaps=self._gaps)

    def _leave_records(self, recorder: op_records.Recorder) -> None:
        records = recorder.records()
        visits = {key: [tuple(op) for op in ops] for key, ops in self._lines.visits.items()}
        moments = [Record(*record).at_s for record in records]
        moments += [op.at_s for ops in self._lines.visits.values() for op in ops]
        steps = {moment: self.steps.at(moment) for moment in moments}
        with open(self._path, "wb") as file:
            pickle.dump((records, visits, steps), file, PROTOCOL)
        if recorder.too_large:
            self._note_gap("some ops were too large to keep")

    def _compare(self) -> None:
        with open(self._path, "rb") as file:
            records, visits, steps = pickle.load(file)
        agreed = []
        for record in map(Record._make, records):
            self.stepper.advance()
            again = op_records.run_again(record, self._limit)
            if again is None:
                continue
            op, found = again
            if found:
                self._note("sides", op.site, record.xla, found, step=steps[record.at_s])
            else:
                agreed.append(record)
        self.save(agreed=len(agreed))

        for record in reversed(agreed):  # which is the way that a gradient goes
            found = op_records.gradient_difference(record, self._limit) if record.gradients else None
            if found:
                site = Site(*record.site)._replace(gradient=True)
                self._note("sides", site, record.xla, found, step=steps[record.at_s])

        new = {key: list(map(op_lines.LineOp._make, made)) for key, made in visits.items()}
        parting = op_lines.first_parting(new, self._lines.visits, self._limit)
        if parting:
            first = parting.op
            arises = "rewritten" if parting.has_same_inputs else "data"
            self._note(arises, Site(*first.site), first.xla, parting.difference, step=steps[first.at_s])

    def _note(self, arises: str, site: Site, xla: bool, found: Difference, **when: Any) -> None:
        sites = [each["site"] for each in self._found if each["arises"] == arises]
        if site._asdict() not in sites and len(sites) < MOST_FOUND:
            values = {"value": found.value, "expected": found.expected, "dtype": found.dtype}
            self._found.append({"arises": arises, "site": site._asdict(), "xla": xla, **values, **when})

    def _note_gap(self, gap: str) -> None:
        if gap not in self._gaps:
            self._gaps.append(gap)
