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
            if not replay.drew_anew and self._differs(call, replay, outputs):
                self._search(call)
        except CannotReplay as why:
            self._note_gap(f"a function cannot be run op by op: {why}")
        self._replayed += replay.ops

    def _differs(self, call: Call, replay: Replay, outputs: list[Any]) -> bool:
        real = [*call.outputs, *(op_graphs.read_variable(call.inputs[index]) for index in call.variables)]
        replayed = [*outputs, *(op_graphs.read_variable(replay.inputs[index]) for index in call.variables)]
        return op_values.first_difference(real, replayed, self._limit) is not None

    def _search(self, call: Call) -> None:
        self._searches[call.name] += 1
        if self._searches[call.name] > MOST_SEARCHES:
            return
        at_s = time.monotonic()
        found = op_compiled.Search(self.sites, self._limit).run(self.replay(call))
        if found:
            self._searches[call.name] = MOST_SEARCHES
            self._note("compiled", found.op.site, found.op.xla, found.difference, at_s=at_s)
        else:
            self._note_gap("a function gives other values than its ops do one by one, but no part of it does")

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
        visits = {key: [tuple(step) for step in steps] for key, steps in self._lines.visits.items()}
        moments = [Record(*record).at_s for record in records]
        moments += [step.at_s for steps in self._lines.visits.values() for step in steps]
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

        new = {key: list(map(op_lines.Step._make, made)) for key, made in visits.items()}
        parting = op_lines.first_parting(new, self._lines.visits, self._limit)
        if parting:
            first = parting.step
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
