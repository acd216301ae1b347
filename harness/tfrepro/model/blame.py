"""Whose a trouble is, and the evidence for that."""

from dataclasses import dataclass
from enum import StrEnum


class Whose(StrEnum):
    SCRIPT = "script"
    DELIBERATE = "deliberate"
    KNOWN = "known"  # it has been reported, or fixed
    UPSTREAM = "upstream"  # likely a bug in TensorFlow or Keras
    LIBRARY = "library"  # a third one's
    SETUP = "setup"  # the machine's or the environment's
    UNKNOWN = "unknown"


class Project(StrEnum):
    """Those that take a report, each by the name of its package."""

    TENSORFLOW = "tensorflow"
    KERAS = "keras"
    TF_KERAS = "tf_keras"  # Keras 2, under either name


class Reason(StrEnum):
    """The rule that decided. docs/whose-bug.md has them in their order."""

    # What is known already
    REPORTED = "reported"
    FIXED = "fixed"
    OLD_SIDE_WRONG = "old_side_wrong"
    KNOWN_CHANGE = "known_change"
    CHANGED_DEFAULT = "changed_default"
    # Of an exception
    MISSING_FILE = "missing_file"
    DAMAGED_FILE = "damaged_file"
    MISSING_PACKAGE = "missing_package"
    MISSING_LIBRARY = "missing_library"  # a shared one
    REMOVED = "removed"
    NO_SUCH_NAME = "no_such_name"
    ADVICE = "advice"  # a refusal that says how to proceed
    REFUSED = "refused"  # a check of what the script passed
    NEWLY_REFUSED = "newly_refused"
    OWN_ERROR = "own_error"
    OWN_CHECK = "own_check"
    NEW_OWN_ERROR = "new_own_error"
    INTERNAL_ERROR = "internal_error"
    NO_XLA_KERNEL = "no_xla_kernel"
    PYTHON_UNDER_XLA = "python_under_xla"
    IN_LIBRARY = "in_library"
    # Of an explanation
    MATHEMATICS = "mathematics"
    DIVERGED = "diverged"
    BAD_DATA = "bad_data"
    GRAPH_GROWS = "graph_grows"
    QUEUE_NOT_STARTED = "queue_not_started"
    KEPT = "kept"
    TRACED_AGAIN = "traced_again"
    OP_DIFFERS = "op_differs"
    # Of an ending
    GPU_SETUP = "gpu_setup"
    CRASH = "crash"
    FAILED_PASS = "failed_pass"
    LATE_FORK = "late_fork"
    OWN_WAIT = "own_wait"
    # Of another side
    WORKS_EAGERLY = "works_eagerly"
    SWITCH = "switch"
    REGRESSION = "regression"
    KERAS_2_WORKS = "keras_2_works"
    OTHER_PACKAGES = "other_packages"
    NUMPY_CHANGED = "numpy_changed"
    EITHER_PROJECT = "either_project"
    NO_EVIDENCE = "no_evidence"


@dataclass(frozen=True)
class Blame:
    whose: Whose
    reason: Reason
    package: str = ""  # a Project, or the name of another library; empty if none is concerned
    subject: str = ""  # the name, op, switch, release or change that the reason is about
    place: str = ""  # the user's line, as FILE:LINE
    works_in: str = ""  # the older release that is free of it
    compared: bool = False  # an older release or Keras 2 was tried
    unconfirmed: bool = False  # it rests on a switch that was only screened
    remedies: tuple[str, ...] = ()
    source: str = ""  # the address of a report, or of the statement that a change is meant

    @property
    def post_to(self) -> Project | None:
        """The project that should get a report, if any should."""
        return Project(self.package) if self.whose is Whose.UPSTREAM else None
