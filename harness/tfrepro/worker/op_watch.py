"""Show an inspector each eager op, and each call of a `tf.function` with what it takes to replay it."""

from __future__ import annotations

import contextlib
import inspect
import sys
import threading
from typing import Any, Iterator, Sequence

from . import hooks, op_graphs, op_values
from .draws import PIPELINE_FUNCTIONS
from .imports import ImportWatcher
from .inspection import Inspection
from .op_graphs import Call, Function, Replay
from .op_sites import Sites
from .op_values import Op, internal
from .step_times import StepTimes
from .uncut import Abandoned

MOST_VARIABLE_BYTES = 4 << 30  # of one call, which are held twice while it runs
_GRAPHS = ("eager.polymorphic_function.atomic_function",)


class _Thread(threading.local):
    is_busy = False  # its ops are tfrepro's own
    pipelines = 0  # tf.data's functions that are being traced


class OpWatch(Inspection):
    """Its subclasses override `see_op` and `see_call`."""

    def install(self, watcher: ImportWatcher) -> None:
        self.sites = Sites(watcher, self.runtime)
        self.is_watching = True
        self._thread = _Thread()
        self._functions: dict[str, Function] = {}
        self._drawn: dict[object, list[Sequence[Any]]] = {}  # in the call that is running
        for places, hooked in (
            (_GRAPHS, {"from_func_graph": self._define}),
            (["eager.context:Context"], {"call_function": self._call}),
            (["framework.ops:Graph"], {"_create_op_internal": self._make_node}),
            (["client.session:BaseSession"], {"run": self._run_session}),
            (PIPELINE_FUNCTIONS, {"__init__": self._trace_pipeline}),
        ):
            hooks.patch(watcher, hooks.TENSORFLOW_ROOTS, places, hooked, "ops")
        watcher.after("tensorflow", self._start)
        self.steps = StepTimes(self.stepper)
        self.stepper.on_step = self.see_step

    @property
    def is_scripts_work(self) -> bool:
        return self.is_watching and not self._thread.is_busy

    def see_step(self, series: str, seconds: float, ago: float) -> None:
        self.steps.add(series, seconds, ago)

    def see_op(self, op: Op) -> None:
        """An eager op has run."""

    def see_call(self, call: Call) -> None:
        """A function has been called from eager code."""

    def replay(self, call: Call) -> Replay:
        return Replay(call, self._functions, self.sites)

    @contextlib.contextmanager
    def own_work(self) -> Iterator[None]:
        """Keep what runs meanwhile from being taken for the script's, and its errors from the script."""
        was_busy, on_trace = self._thread.is_busy, self.runtime.on_trace
        self._thread.is_busy, self.runtime.on_trace = True, lambda graph: None
        try:
            with self.trying():
                yield
        finally:
            self._thread.is_busy, self.runtime.on_trace = was_busy, on_trace

    def _start(self, module: Any) -> None:
        with self.trying():
            if hasattr(internal("eager.context").Context, "call_function"):
                internal("framework.op_callbacks").add_op_callback(self._op_callback)
            else:
                self.is_watching = False
                self.save(problem="looking at single ops needs TensorFlow 2.13 or later")

    def _op_callback(
        self, op_type: Any, inputs: Any, attrs: Any, outputs: Any, op_name: Any = None, graph: Any = None
    ) -> None:
        if not self.is_scripts_work:
            return
        with self.own_work():
            if graph is not None:
                self._tap(outputs, graph)
                return
            op_type = op_type.decode() if isinstance(op_type, bytes) else op_type
            outputs = outputs or ()
            site = self.sites.of_eager(op_type, (*inputs, *outputs))
            self.see_op(Op(op_type, attrs or (), inputs, outputs, site))

    def _tap(self, outputs: Sequence[Any], graph: Any) -> None:
        """Have a node that reads a batch or draws random numbers leave them for the replay."""
        if not outputs or not op_graphs.is_source(outputs[0].op) or self._thread.pipelines:
            return
        tf = sys.modules["tensorflow"]
        is_compiled = internal("ops.control_flow_util").GraphOrParentsInXlaContext(graph)
        is_saved = internal("saved_model.save_context").in_save_context()
        if is_compiled or is_saved or not tf.compat.v1.executing_eagerly_outside_functions():
            return
        node = outputs[0].op

        def keep(*values: Any) -> None:
            self._drawn.setdefault(node, []).append(values)

        tf.py_function(keep, list(outputs), [])

    def _run_session(self, original: Any, args: Any, kwargs: Any) -> Any:
        if self.is_watching and not sys.modules["tensorflow"].compat.v1.executing_eagerly_outside_functions():
            self.is_watching = False
            self.save(problem="the ops that a Session runs cannot be watched")
            raise Abandoned
        return original(*args, **kwargs)

    def _trace_pipeline(self, original: Any, args: Any, kwargs: Any) -> Any:
        self._thread.pipelines += 1
        try:
            return original(*args, **kwargs)
        finally:
            self._thread.pipelines -= 1

    def _make_node(self, original: Any, args: Any, kwargs: Any) -> Any:
        node = original(*args, **kwargs)
        self.sites.traced(node)
        return node

    def _define(self, original: Any, args: Any, kwargs: Any) -> Any:
        defined = original(*args, **kwargs)
        if self._thread.is_busy:
            return defined
        with self.trying():
            given = inspect.signature(original).bind(*args, **kwargs).arguments
            graph = given["graph"]
            must_compile = (given["attrs"] or {}).get("_XlaMustCompile")
            xla = bool(getattr(must_compile, "b", must_compile))
            inputs = given.get("inputs", graph.inputs)
            outputs = given.get("outputs", graph.outputs)
            self._functions[defined.name.decode()] = Function(graph, inputs, outputs, xla=xla)
        return defined

    def _call(self, original: Any, args: Any, kwargs: Any) -> Any:
        is_main = threading.current_thread() is threading.main_thread()
        if not (self.is_scripts_work and is_main):
            return original(*args, **kwargs)
        name, inputs = args[1].decode(), list(args[2])
        variables = None
        with self.own_work():
            variables = _variables_among(inputs)
        drawn = self._drawn = {}
        self._thread.is_busy = True  # or the call would be shown as an op too
        try:
            outputs = original(*args, **kwargs)
        finally:
            self._thread.is_busy = False
            self._drawn = {}
        if variables is not None:
            with self.own_work():
                self.see_call(Call(name, inputs, list(outputs or ()), variables, drawn))
        return outputs


def _variables_among(inputs: Sequence[Any]) -> dict[int, Any]:
    """Return the value of each variable. An update then leaves that value alone, and works on a copy."""
    variables = {}
    for index, tensor in enumerate(inputs):
        value = op_graphs.read_variable(tensor) if tensor.dtype.name == "resource" else None
        if value is not None:
            variables[index] = value
    if op_values.bytes_of(list(variables.values())) > MOST_VARIABLE_BYTES:
        raise MemoryError(f"a function has more than {MOST_VARIABLE_BYTES >> 30} GiB of variables")
    return variables
