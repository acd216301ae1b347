"""The switches that are known to get round TensorFlow's failures, and where each applies."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from packaging.version import Version

from tfrepro import devices
from tfrepro.model import Backend, Case, Conclusion, Culprit, Explanation, Kind, Record, Switch, UsageError

CPU = (Backend.CPU,)
CUDA = (Backend.CUDA,)
ROCM = (Backend.ROCM,)
GPU = CUDA + ROCM
_FLAG_LISTS = ("XLA_FLAGS", "TF_XLA_FLAGS")
_NO_JIT = 'tf.function = lambda *a, _f=tf.function, **k: _f(*a, **{**k, "jit_compile": False})'


@dataclass(frozen=True)
class _Known:
    """A switch, the releases of TensorFlow that have it, and the attempts for which it is worth a try."""

    switch: Switch
    since: str = "2.0"
    before: str = "99"
    when: Callable[[Record], bool] = lambda record: True


def _may_use_xla(record: Record) -> bool:
    """Whether it may have compiled with XLA. An attempt that dies in a compile logs none."""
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
    _Known(_variable("bfc_allocator", "TF_CPU_ALLOCATOR_USE_BFC", "true", CPU), since="1.14", when=_uncapped),
    _Known(_variable("one_intra_op_thread", "TF_NUM_INTRAOP_THREADS", "1")),
    _Known(_variable("one_inter_op_thread", "TF_NUM_INTEROP_THREADS", "1")),
)


NAMES = tuple(known.switch.name for known in KNOWN)


def named(name: str, case: Case, variables: Mapping[str, str], declared: Sequence[Switch]) -> Switch | None:
    """Return a switch in the form that suits a case, or None if it does nothing there."""
    known = [each.switch for each in _for_release(case.environment.tensorflow or "")]
    for switch in (*declared, *known):
        if switch.name == name and _suits_device(switch, case):
            return _keeping_flags(switch, {**os.environ, **variables})
    return None


def applicable(record: Record, declared: Sequence[Switch] = ()) -> list[Switch]:
    """Return the switches that could change anything about this attempt, the repro's own first."""
    found: list[Switch] = []
    for switch in (*declared, *_worth_trying(record)):
        if not _suits_device(switch, record.case) or _in_force(switch, record):
            continue
        if not any(switch.name == other.name or _same_effect(switch, other) for other in found):
            found.append(_keeping_flags(switch, record.variables))
    return found


def likely(record: Record, explained: Conclusion | None) -> Iterator[str]:
    """Yield the names of the switches that turn off what a trouble was seen to lie in."""
    suspect = None
    if isinstance(explained, Explanation) and explained.decided and explained.suspects:
        suspect = explained.suspects[0]
    if suspect and suspect.kernel.startswith("_Mkl"):  # the names of oneDNN's kernels start so
        yield "onednn_off"
    time_in_xla = suspect and suspect.kind is Culprit.COMPILING
    if time_in_xla or record.result.finding(Kind.XLA_UNSUPPORTED) or record.result.finding(Kind.RECOMPILE):
        yield "xla_off"


def lifts_cap(switch: Switch, record: Record) -> bool:
    """Whether a switch would undo the attempt's cap on memory."""
    try:
        devices.check_overrides(switch.variables, capped=not _uncapped(record))
    except UsageError:
        return True
    return False


def _suits_device(switch: Switch, case: Case) -> bool:
    return not switch.devices or case.device.backend in switch.devices


def _worth_trying(record: Record) -> list[Switch]:
    release = record.case.environment.tensorflow or ""
    if record.evidence and record.evidence.build:
        release = record.evidence.build.version
    return [known.switch for known in _for_release(release) if known.when(record)]


def _for_release(release: str) -> list[_Known]:
    # Only the numbers: a nightly's or a vendor's suffix would sort before the release that it is built from.
    numbers = re.match(r"\d+\.\d+", release)
    if numbers is None:
        return []
    version = Version(numbers[0])
    return [known for known in KNOWN if Version(known.since) <= version < Version(known.before)]


def _in_force(switch: Switch, record: Record) -> bool:
    """Whether an attempt is known to have had the switch already."""
    workload = record.case.workload
    return (
        switch.variables.items() <= (record.variables | workload.variables).items()
        and switch.params.items() <= workload.params.items()
        and not switch.setup
    )


def _same_effect(one: Switch, other: Switch) -> bool:
    return (one.params, one.variables, one.setup) == (other.params, other.variables, other.setup)


def _keeping_flags(switch: Switch, given: Mapping[str, str]) -> Switch:
    """Return a switch that adds its flags to those that are set already. XLA takes the last of a name."""
    variables = dict(switch.variables)
    for name in _FLAG_LISTS:
        if name in variables:
            variables[name] = f"{given.get(name, '')} {variables[name]}".strip()
    return replace(switch, variables=variables)
