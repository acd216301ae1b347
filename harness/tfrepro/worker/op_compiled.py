"""Find the op that gives another value in its graph, or under XLA, than when it runs eagerly.

Looking at every value would keep the ops from being fused. So only the beginning of the graph is compiled,
with no more outputs than the rest of it needs, and a bisection finds the op at which that goes wrong.
"""

from __future__ import annotations

import collections
import sys
import time
from typing import Any, NamedTuple, Sequence

from . import op_graphs, op_values
from .op_graphs import Frame, Replay
from .op_sites import Sites
from .op_values import Difference, Op

MOST_SECONDS = 90  # of searching, in one attempt
MOST_RUNS = 3  # of one graph that are looked at, as in a loop
MOST_SET_ASIDE = 4  # ops in one graph that only magnify rounding


class Found(NamedTuple):
    op: Op
    difference: Difference


class Search:
    def __init__(self, sites: Sites, limit: float, seconds: float = MOST_SECONDS) -> None:
        self._sites = sites
        self._limit = limit
        self._deadline = time.monotonic() + seconds
        self._runs: collections.Counter[int] = collections.Counter()
        self._found: Found | None = None

    def run(self, replay: Replay) -> Found | None:
        """Return the first such op, or None if no part of the call shows one."""
        if time.monotonic() > self._deadline:
            return None
        replay.on_frame = self._look_at
        replay.run()
        return self._found

    def _look_at(self, frame: Frame) -> None:
        self._runs[id(frame.nodes)] += 1
        if self._found or self._runs[id(frame.nodes)] > MOST_RUNS:
            return
        nodes = [node for node in frame.nodes if _is_pure(node)]
        for _ in range(MOST_SET_ASIDE + 1):
            culprit = self._bisect(frame, nodes)
            if culprit is None:
                return
            node, difference = culprit
            inputs = [frame.values[tensor.name] for tensor in node.inputs]
            outputs = [frame.values[tensor.name] for tensor in node.outputs]
            site = self._sites.of_node(node)
            op = Op(node.type, op_graphs.attrs_of(node), inputs, outputs, site, frame.xla)
            if not op_values.may_be_rounding(op, difference):
                self._found = Found(op, difference)
                return
            nodes.remove(node)  # from now on its eager value is fed in

    def _bisect(self, frame: Frame, nodes: Sequence[Any]) -> tuple[Any, Difference] | None:
        difference = self._differs(frame, nodes)
        if difference is None:
            return None
        good = 0
        bad = len(nodes)
        while bad - good > 1:
            middle = (good + bad) // 2
            found = self._differs(frame, nodes[:middle])
            if found:
                bad, difference = middle, found
            else:
                good = middle
        if time.monotonic() > self._deadline:
            return None
        return nodes[bad - 1], difference

    def _differs(self, frame: Frame, nodes: Sequence[Any]) -> Difference | None:
        """Compile these nodes, and compare what the others take from them."""
        names = {node.name for node in nodes}
        taken = {tensor.name for tensor in frame.outputs}
        for node in frame.nodes:
            if node.name not in names:
                taken.update(tensor.name for tensor in node.inputs)
        wanted = []
        for node in nodes:
            if node.type != "Const":
                outputs = op_values.compared_outputs(node.type, node.outputs)
                wanted += [tensor for tensor in outputs if tensor.name in taken]
        if not wanted or time.monotonic() > self._deadline:
            return None
        try:
            compiled = op_graphs.compiled(nodes, wanted, xla=frame.xla)(frame.values)
        except sys.modules["tensorflow"].errors.OpError:  # a part may not compile without the rest
            return None
        eager = [frame.values[tensor.name] for tensor in wanted]
        return op_values.first_difference(compiled, eager, self._limit)


def _is_pure(node: Any) -> bool:
    """Whether it can be copied into another graph, and gives the same there."""
    if node._is_stateful or op_graphs.is_control_flow(node) or op_graphs.is_source(node):
        return False
    if op_values.is_random(node.type) or not node.outputs:
        return False
    return not any(op_values.is_opaque(tensor) for tensor in (*node.inputs, *node.outputs))
