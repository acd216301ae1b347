"""The closed vocabularies. Their values are stored and printed, so none may be renamed."""

from enum import StrEnum


class Size(StrEnum):
    SMOKE = "smoke"
    REPORTED = "reported"


class Backend(StrEnum):
    CPU = "cpu"
    CUDA = "cuda"
    ROCM = "rocm"


class Outcome(StrEnum):
    """How an attempt ended."""

    OK = "ok"
    HANG = "hang"
    TIMEOUT = "timeout"
    OOM = "oom"
    CRASH = "crash"
    ERROR = "error"
    SKIPPED = "skipped"


class Verdict(StrEnum):
    """Outcome and findings held against a report's symptom."""

    REPRODUCED = "reproduced"
    NOT_REPRODUCED = "not_reproduced"
    NOT_APPLICABLE = "not_applicable"
    OTHER_FAILURE = "other_failure"
    NOT_RUN = "not_run"


class Kind(StrEnum):
    """What a finding is about. The last four are measured; the rest, and a NaN too, are read from the log."""

    OOM_DEVICE = "oom_device"
    OOM_HOST = "oom_host"
    GPU_FAULT = "gpu_fault"
    GPU_SETUP = "gpu_setup"
    IMPORT_FAILURE = "import_failure"
    COLLECTIVE_FAILURE = "collective_failure"
    XLA_UNSUPPORTED = "xla_unsupported"
    DATA_LOSS = "data_loss"
    NATIVE_ABORT = "native_abort"
    GRAPPLER_FAILURE = "grappler_failure"
    RESTORE_FAILURE = "restore_failure"
    SLOW_AUTOTUNE = "slow_autotune"
    SLOW_COMPILE = "slow_compile"
    RETRACING = "retracing"
    LOOP_FALLBACK = "loop_fallback"
    INPUT_MISMATCH = "input_mismatch"
    MEMORY_PRESSURE = "memory_pressure"
    RECOMPILE = "recompile"
    MEMORY_GROWTH = "memory_growth"
    NAN_LOSS = "nan_loss"
    CHILD_FAILURE = "child_failure"


class Phase(StrEnum):
    """Where a workload was when it ended."""

    IMPORT = "import"
    FIRST_STEP = "first_step"
    STEP = "step"
    SCRIPT = "script"  # a user's script, outside any step that tfrepro can see
    EXIT = "exit"


class Activity(StrEnum):
    """What a process tree did while it made no progress."""

    BLOCKED = "blocked"
    BUSY = "busy"


class Stage(StrEnum):
    """What a hung workload was most likely doing."""

    AUTOTUNING = "autotuning"
    COMPILING = "compiling"
    INPUT_PIPELINE = "input_pipeline"
    LOCK_WAIT = "lock_wait"
    QUEUE_WAIT = "queue_wait"  # in Session.run


class OomSource(StrEnum):
    """Who ran out of memory."""

    ALLOCATOR = "allocator"  # TensorFlow's allocator, or the GPU driver behind it
    HOST = "host"  # a failed malloc, or tfrepro's host guard
    KERNEL = "kernel"  # Linux's OOM killer


class Stop(StrEnum):
    """Why tfrepro, not the workload, ended an attempt."""

    STALL = "stall"
    DEADLINE = "deadline"
    HOST_GUARD = "host_guard"
    HOST_PRESSURE = "host_pressure"  # the host ran short of memory, but others held most of it
    WRONG_DEVICE = "wrong_device"
    UNSUPERVISED = "unsupervised"  # something killed the process that watched over the tree


class Start(StrEnum):
    """How an attempt's process comes to be."""

    FRESH = "fresh"
    FORK = "fork"  # from a process that has already imported TensorFlow


class Isolation(StrEnum):
    """What kept an attempt from the user's files."""

    NONE = "none"  # it ran in place
    OVERLAY = "overlay"
    LANDLOCK = "landlock"  # a private copy, and the kernel refused writes outside it
    LANDLOCK_ALONE = "landlock_alone"  # likewise, on a machine where tfrepro cannot watch system calls
    COPY = "copy"  # a private copy, and nothing else


def unprotected(isolation: Isolation) -> str:
    """Return a sentence on what an isolation leaves open, if anything."""
    if isolation is Isolation.COPY:
        return (
            "Attempts run in a copy of the project, which this system cannot confine them to. Not protected: "
            "absolute paths, all outside the project, its environments and .git, and its data beyond "
            "10,000 files or 512 MiB."
        )
    if isolation is Isolation.LANDLOCK_ALONE:
        return (
            "This system does not let tfrepro watch the attempts' system calls. Not protected: the modes and "
            "times of files, /dev/shm, and before Linux 6.2 a file's length. An absolute path reads your "
            "file, even if the attempt has written its own."
        )
    return ""


class SourceKind(StrEnum):
    SCRIPT = "script"
    MODULE = "module"
    COMMAND = "command"
    TEST = "test"  # under pytest
    UNITTEST = "unittest"  # in a file that calls `unittest.main()` or its like
    NOTEBOOK = "notebook"
    MODEL = "model"
    REDUCED = "reduced"  # what `shrink` has made of one of the others
