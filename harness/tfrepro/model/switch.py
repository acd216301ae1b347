"""A switch, and the reasons for which a search passes one over."""

from dataclasses import dataclass, field
from enum import StrEnum

from tfrepro.model.words import Backend

LEGACY_KERAS = "legacy_keras"  # the name of the switch that runs Keras 2 on a TensorFlow that has Keras 3


@dataclass(frozen=True)
class Switch:
    """One change to a workload that may avoid a failure."""

    name: str
    about: str = ""
    params: dict[str, bool | int | float | str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    setup: tuple[str, ...] = ()
    devices: tuple[Backend, ...] = ()  # empty for anywhere
    tf_keras: bool = False  # it installs tf-keras, and gives that to the user's own imports of `keras`


class Raiser(StrEnum):
    """What raised the exception that a search follows."""

    IMPORT = "import"
    PYTHON = "python"  # code that refused its arguments or had a mistake, whatever TensorFlow had computed
    CHECK = "check"  # code that may have judged a value which TensorFlow computed
    TRACING = "tracing"  # Python code, while a `tf.function` was being turned into a graph
    EAGER_OP = "eager_op"
    GRAPH_OP = "graph_op"


class Unmet(StrEnum):
    """What the evidence lacks, so that a switch was not tried."""

    NO_OP = "no_op"  # no op raised the error, or computed what led to it
    NO_FUNCTION = "no_function"  # no `tf.function` had a part in it
    NO_GRAPH = "no_graph"
    NO_XLA = "no_xla"
    NO_KERAS_3 = "no_keras_3"
    NOT_INSTALLED = "not_installed"  # the package that it needs cannot be had


@dataclass(frozen=True)
class LeftOut:
    name: str
    why: Unmet
    detail: str = ""  # why its package cannot be had
