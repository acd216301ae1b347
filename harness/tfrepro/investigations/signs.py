"""What an attempt's evidence shows of the parts of TensorFlow that had a hand in its trouble.

Each question errs towards "yes": a switch that is tried in vain costs one attempt, and one that is left out
wrongly costs the workaround.
"""

import functools
import re
from dataclasses import dataclass

from tfrepro.diagnosis import ending_exception, signatures
from tfrepro.model import Evidence, Kind, Outcome, Raised, Raiser, Record

_OP_ERROR = "tensorflow.python.framework.errors_impl.OpError"
_OP_IN_MESSAGE = re.compile(r"\[Op:\w|\{\{(function_)?node |Graph execution error")
_GRAPH_IN_MESSAGE = re.compile(r"__inference_|Graph execution error|defined at|\[\[node ")
_EAGER_OP_IN_MESSAGE = re.compile(r"\[Op:(?!__inference_)")
_TRACING = re.compile(r"in user code|[Ss]ymbolic ?`?(tf\.)?Tensor|NotAllowedInGraph|tf\.function|autograph")
_XLA = re.compile(r"\bXLA|tf2xla|jit_compile")
_BAD_VALUE = re.compile(r"\b(nan|inf|infinity|finite)\b", re.IGNORECASE)
_COMPARISON = re.compile(
    r"\d\.\d|differ|mismatch|diverg|converg|toleran|wrong|incorrect|not (close|equal|match)|loss|accuracy",
    re.IGNORECASE,
)
_OWN_CHECK = re.compile(r"(^|:\s*)(raise|assert)\b")
_OTHER_PROCESS = ("subprocess.", "multiprocessing.", "concurrent.futures.")
_KERAS_FILE = re.compile(r"-packages[\\/]keras[\\/]")
_LIBRARY_FILE = re.compile(r"-packages[\\/]|[\\/]lib[\\/]python[\d.]+[\\/]")


@dataclass(frozen=True)
class Signs:
    record: Record  # an attempt with the trouble
    old: Record | None = None  # one of a side that is free of it

    @functools.cached_property
    def raiser(self) -> Raiser | None:
        """What raised the exception. None if the trouble is no exception, or the evidence does not tell."""
        evidence = self.record.evidence
        raised = self._raised
        if evidence is None or raised is None or _may_lie_elsewhere(self.record, evidence, raised):
            return None
        if _OP_ERROR in raised.classes or _OP_IN_MESSAGE.search(self._text):
            is_eager = _EAGER_OP_IN_MESSAGE.search(self._text) and not _GRAPH_IN_MESSAGE.search(self._text)
            return Raiser.EAGER_OP if is_eager else Raiser.GRAPH_OP
        if "builtins.ImportError" in raised.classes or "builtins.SyntaxError" in raised.classes:
            return Raiser.IMPORT
        if evidence.build and evidence.traces is None:  # the worker could not watch this TensorFlow
            return None
        if evidence.traces and self._is_in_trace(raised):
            return Raiser.TRACING
        has_run_ops = evidence.gpu.count is not None
        if has_run_ops and _may_judge_values(raised):
            return Raiser.CHECK
        return Raiser.PYTHON

    @property
    def involves_ops(self) -> bool:
        """Whether running an op may have raised it, or computed what led to it."""
        return self.raiser not in (Raiser.IMPORT, Raiser.PYTHON, Raiser.TRACING)

    @property
    def is_unexplained_refusal(self) -> bool:
        """Whether it is the script's own `raise`, and nothing in it blames a computed value."""
        raised = self._raised
        if raised is None or self.raiser is not Raiser.CHECK:
            return False
        return not _is_about_values(raised) and not _COMPARISON.search(raised.message)

    @property
    def involves_functions(self) -> bool:
        """Whether a `tf.function` may matter. Its Python code runs only once, which can break later lines."""
        if self.raiser is Raiser.IMPORT or self._has_class("builtins.OSError"):
            return False
        return self._may_have_traced

    @property
    def involves_graphs(self) -> bool:
        """Whether running a graph may matter. A session and a saved model run theirs without a trace."""
        if self.raiser is Raiser.EAGER_OP:  # an earlier graph may have computed its input
            return self._may_have_traced
        return self.involves_ops

    @property
    def involves_xla(self) -> bool:
        if self.points_to_xla:
            return True
        if not self.involves_graphs:
            return False
        if self.record.result.metrics.xla_compiles != 0:
            return True
        # An attempt that dies in a compile logs none.
        return not self.record.ok and self.raiser in (None, Raiser.GRAPH_OP)

    @property
    def involves_keras_3(self) -> bool:
        if self.moved_to_keras_3 or self.raised_by_keras:
            return True
        if self._raised:  # any line may rely on what Keras 2 used to return
            return made_keras_3_layers(self.record) or is_under_keras(self._raised)
        if self.old and self.old.keras == self.record.keras:
            return False
        return made_keras_3_layers(self.record)

    @property
    def moved_to_keras_3(self) -> bool:
        return self.old is not None and moves_to_keras_3(self.old, self.record)

    @property
    def raised_by_keras(self) -> bool:
        """Whether it was raised under a call of Keras, or names Keras. An op's error does not count."""
        raised = self._raised
        if raised is None or self.raiser in (None, Raiser.EAGER_OP, Raiser.GRAPH_OP):
            return False
        if is_under_keras(raised):
            return True
        return "keras" in f"{raised.message} {raised.cause} {raised.statement}".lower()

    @property
    def points_to_xla(self) -> bool:
        if self.has(Kind.XLA_UNSUPPORTED) or self.has(Kind.RECOMPILE):
            return True
        return self._may_have_traced and bool(_XLA.search(self._text))

    @property
    def points_to_onednn(self) -> bool:
        """Whether the error names a kernel or a source file of oneDNN's."""
        return bool(re.search(r"_Mkl|\bmkl_|oneDNN|\bdnnl", self._text))

    def has(self, kind: Kind) -> bool:
        return self.record.result.finding(kind) is not None

    @property
    def _raised(self) -> Raised | None:
        if self.record.result.outcome is Outcome.ERROR and self.record.evidence:
            return ending_exception(self.record.evidence)
        return None

    @property
    def _text(self) -> str:
        raised = self._raised
        if raised is None:
            return ""
        return "\n".join([raised.type, raised.message, raised.cause, raised.context or ""])

    @property
    def _may_have_traced(self) -> bool:
        evidence = self.record.evidence
        if evidence is None:
            return True
        if self.raiser is None:  # another process may have, whose traces are not counted
            return evidence.traces != 0 or not self.record.ok or evidence.gpu.count is None
        return bool(evidence.traces)

    def _has_class(self, *names: str) -> bool:
        return self._raised is not None and any(name in self._raised.classes for name in names)

    def _is_in_trace(self, raised: Raised) -> bool:
        if any(frame.function == "func_graph_from_py_func" for frame in raised.origin):
            return True
        files = [frame.file for frame in raised.frames]
        return any(_TRACING.search(text) for text in (self._text, *files))


def moves_to_keras_3(old: Record, new: Record) -> bool:
    """Whether the old attempt ran on Keras 2, which may be `tf_keras`, and the new one on Keras 3."""
    return bool(old.keras) and not old.ran_keras_3 and new.ran_keras_3


def made_keras_3_layers(record: Record) -> bool:
    build = record.evidence.build if record.evidence else None
    return build is not None and "keras" in build.keras and record.ran_keras_3


def is_under_keras(raised: Raised) -> bool:
    """Whether the package `keras`, as opposed to `tf_keras`, is anywhere on an exception's stack."""
    return any(_KERAS_FILE.search(frame.file) for frame in (*raised.origin, *raised.frames))


def may_lie_in_a_child(record: Record) -> bool:
    """Whether another process than the script's own failed, or was there when the script was stuck."""
    evidence = record.evidence
    if evidence is None:
        return False
    if any(death.what == "process" for death in evidence.deaths):
        return True
    if len({thread.pid for thread in evidence.threads}) > 1:
        return True
    classes = evidence.raised.classes if evidence.raised else ()
    return any(name.startswith(_OTHER_PROCESS) for name in classes)


def _may_lie_elsewhere(record: Record, evidence: Evidence, raised: Raised) -> bool:
    """Whether the exception may only follow from a failure in another process, or from an earlier defect."""
    if evidence.deaths or len(signatures(record)) > 1:
        return True
    if any(name.startswith(_OTHER_PROCESS) for name in raised.classes):
        return True
    return any(record.result.finding(kind) for kind in (Kind.OOM_DEVICE, Kind.OOM_HOST, Kind.GPU_FAULT))


def _is_about_values(raised: Raised) -> bool:
    if "builtins.AssertionError" in raised.classes or "builtins.ArithmeticError" in raised.classes:
        return True
    return bool(_BAD_VALUE.search(raised.message))


def _may_judge_values(raised: Raised) -> bool:
    if _is_about_values(raised):
        return True
    is_own_line = not raised.frames or not _LIBRARY_FILE.search(raised.frames[-1].file)
    return is_own_line and bool(_OWN_CHECK.search(raised.statement))
