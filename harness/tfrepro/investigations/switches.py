"""The switches that are known to get round TensorFlow's failures, and where each applies."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from packaging.version import Version

from tfrepro import devices
from tfrepro.model import Backend, Case, Conclusion, Culprit, Explanation, Kind, Record, Switch, UsageError

CPU, CUDA, ROCM = (Backend.CPU,), (Backend.CUDA,), (Backend.ROCM,)
GPU = CUDA + ROCM
_FLAG_LISTS = ("XLA_FLAGS", "TF_XLA_FLAGS")
_NO_JIT = 'tf.function = lambda *a, _f=tf.function, **k: _f(*a, **{**k, "jit_compile": False})'


@dataclass(frozen=True)
class _Known:
    switch: Switch
    since: str = "2.0"
    before: str = "99"
    when: Callable[[Record], bool] = lambda record: True


def _may_use_xla(record: Record) -> bool:
    """A compile is logged as it ends, so an attempt that died may have been in one."""
    return record.result.metrics.xla_compiles != 0 or not record.ok


def _could_cluster(record: Record) -> bool:
    return not record.result.metrics.xla_compiles


def _uncapped(record: Record) -> bool:
    return record.case.workload.memory_bytes is None


def _has_layout_pass(record: Record) -> bool:
    return record.case.device.is_gpu or record.result.finding(Kind.GRAPPLER_FAILURE) is not None


def _variable(name: str, variable: str, value: str, where: tuple[Backend, ...] = ()) -> Switch:
    return Switch(name, variables={variable: value}, devices=where)


def _call(name: str, statement: str) -> Switch:
    return Switch(name, setup=(statement,))


def _grappler(name: str, option: str, value: bool = False) -> Switch:
    return _call(name, f'tf.config.optimizer.set_experimental_options({{"{option}": {value}}})')


_XLA_OFF = Switch("xla_off", "pass jit_compile=False wherever you compile", setup=(_NO_JIT,))
# Keras 2 reaches TensorFlow by this other name.
_KERAS_2 = "import tensorflow.compat.v2 as _v2; _v2.function = tf.function"

KNOWN = (
    _Known(_XLA_OFF, since="2.16", when=_may_use_xla),
    _Known(replace(_XLA_OFF, setup=(_NO_JIT, _KERAS_2)), since="2.5", before="2.16", when=_may_use_xla),
    _Known(_variable("xla_clustering_off", "TF_XLA_FLAGS", "--tf_xla_auto_jit=-1"), when=_may_use_xla),
    _Known(_variable("xla_clustering_on", "TF_XLA_FLAGS", "--tf_xla_auto_jit=2", GPU), when=_could_cluster),
    _Known(
        _variable("xla_clustering_on", "TF_XLA_FLAGS", "--tf_xla_auto_jit=2 --tf_xla_cpu_global_jit", CPU),
        # Nothing shows that the CPU's cap covers all of XLA's buffers.
        when=lambda record: _could_cluster(record) and _uncapped(record),
    ),
    _Known(_call("eager", "tf.config.run_functions_eagerly(True)"), since="2.3"),
    _Known(_variable("onednn_off", "TF_ENABLE_ONEDNN_OPTS", "0", CPU), since="2.5"),
    _Known(_variable("onednn_on", "TF_ENABLE_ONEDNN_OPTS", "1", CPU), since="2.5"),
    _Known(_grappler("layout_off", "layout_optimizer"), when=_has_layout_pass),
    _Known(_grappler("constant_folding_off", "constant_folding")),
    _Known(_grappler("shape_optimization_off", "shape_optimization")),
    _Known(_grappler("remapping_off", "remapping")),
    _Known(_grappler("arithmetic_optimization_off", "arithmetic_optimization")),
    _Known(_grappler("dependency_optimization_off", "dependency_optimization")),
    _Known(_grappler("loop_optimization_off", "loop_optimization")),
    _Known(_grappler("function_optimization_off", "function_optimization")),
    _Known(_grappler("model_pruning_off", "disable_model_pruning", True)),
    _Known(replace(_grappler("implementation_selector_off", "implementation_selector"), devices=GPU)),
    _Known(_grappler("grappler_off", "disable_meta_optimizer", True)),
    _Known(_variable("autotune_off", "TF_CUDNN_USE_AUTOTUNE", "0", CUDA), since="1.14"),
    # Later ROCm builds ask MIOpen to search, whatever it says.
    _Known(_variable("autotune_off", "TF_CUDNN_USE_AUTOTUNE", "0", ROCM), since="1.14", before="2.2"),
    _Known(
        _variable("xla_autotune_off", "XLA_FLAGS", "--xla_gpu_autotune_level=0", GPU),
        since="2.7",  # a flag that XLA does not know aborts the process
        when=_may_use_xla,
    ),
    # A ROCm build aborts if it is refused the workspace that MIOpen asks for.
    _Known(_variable("small_workspace", "TF_CUDNN_WORKSPACE_LIMIT_IN_MB", "256", CUDA), since="2.7"),
    _Known(_variable("miopen_fast_find", "MIOPEN_FIND_MODE", "FAST", ROCM), since="2.2"),
    _Known(_variable("miopen_immediate", "TF_ROCM_USE_IMMEDIATE_MODE", "1", ROCM), since="2.2"),
    _Known(_variable("memory_growth", devices.GROWTH, "true", GPU), since="1.14"),
    _Known(_variable("async_allocator", "TF_GPU_ALLOCATOR", "cuda_malloc_async", CUDA), since="2.7"),
    _Known(_variable("bfc_allocator", "TF_CPU_ALLOCATOR_USE_BFC", "true", CPU), "1.14", when=_uncapped),
    _Known(_variable("one_intra_op_thread", "TF_NUM_INTRAOP_THREADS", "1")),
    _Known(_variable("one_inter_op_thread", "TF_NUM_INTEROP_THREADS", "1")),
)


NAMES = tuple(known.switch.name for known in KNOWN)


def named(name: str, case: Case, variables: Mapping[str, str], declared: Sequence[Switch]) -> Switch | None:
    """Return a switch in the form that suits a case, or None if it does nothing there."""
    forms = (*declared, *(known.switch for known in _for_release(case.environment.tensorflow or "")))
    fitting = (s for s in forms if s.name == name and (not s.devices or case.device.backend in s.devices))
    return next((_keeping_flags(switch, {**os.environ, **variables}) for switch in fitting), None)


def applicable(record: Record, declared: Sequence[Switch] = ()) -> list[Switch]:
    """The switches that could change anything about this attempt, the repro's own first."""
    named: dict[str, Switch] = {}
    for switch in (*declared, *_known(record)):
        if switch.devices and record.case.device.backend not in switch.devices:
            continue
        if not _in_force(switch, record) and not any(_same(switch, other) for other in named.values()):
            named.setdefault(switch.name, _keeping_flags(switch, record.variables))
    return list(named.values())


def likely(record: Record, explained: Conclusion | None) -> Iterator[str]:
    """Yield the names of the switches that turn off what a trouble was seen to lie in."""
    suspects = explained.suspects[:1] if isinstance(explained, Explanation) and explained.decided else ()
    if any("_Mkl" in suspect.detail for suspect in suspects):
        yield "onednn_off"
    compiles = any(suspect.kind is Culprit.COMPILING for suspect in suspects)
    if compiles or record.result.finding(Kind.XLA_UNSUPPORTED) or record.result.finding(Kind.RECOMPILE):
        yield "xla_off"


def lifts_cap(switch: Switch, record: Record) -> bool:
    try:
        devices.check_overrides(switch.variables, capped=not _uncapped(record))
    except UsageError:
        return True
    return False


def _known(record: Record) -> Iterator[Switch]:
    build = record.evidence and record.evidence.build
    release = build.version if build else record.case.environment.tensorflow or ""
    return (known.switch for known in _for_release(release) if known.when(record))


def _for_release(release: str) -> list[_Known]:
    # Only the numbers: a nightly's or a vendor's suffix would sort before the release that it is built from.
    numbers = re.match(r"\d+\.\d+", release)
    return [k for k in KNOWN if numbers and Version(k.since) <= Version(numbers[0]) < Version(k.before)]


def _in_force(switch: Switch, record: Record) -> bool:
    workload = record.case.workload
    return (
        switch.variables.items() <= (record.variables | workload.variables).items()
        and switch.params.items() <= workload.params.items()
        and not switch.setup
    )


def _same(one: Switch, other: Switch) -> bool:
    return (one.params, one.variables, one.setup) == (other.params, other.variables, other.setup)


def _keeping_flags(switch: Switch, given: Mapping[str, str]) -> Switch:
    """One switch at a time: the flags that are already set stay, and the last of a name wins."""
    variables = {
        name: f"{given.get(name, '')} {value}".strip() if name in _FLAG_LISTS else value
        for name, value in switch.variables.items()
    }
    return replace(switch, variables=variables)
