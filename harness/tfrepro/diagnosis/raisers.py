"""Who raised an exception: whether an op did, and which frames only handed the call on."""

import re

from tfrepro.model import Frame, Raised

_FILES = re.compile(
    r"/(?:traceback_utils|dispatch|weak_tensor_ops|deprecation)\.py$|/autograph/|/tfrepro/worker/"
)
_FUNCTIONS = ("wrapper", "wrapped", "decorated", "new_func")
# An exception that was read from a log has only its name.
_OP_ERRORS = re.compile(
    r"(?:InvalidArgument|Internal|Unknown|Unimplemented|NotFound|OutOfRange|FailedPrecondition|DataLoss)Error"
)


def is_op_error(raised: Raised) -> bool:
    if raised.classes:
        return any(name.endswith(".OpError") for name in raised.classes)
    return bool(_OP_ERRORS.fullmatch(raised.type))


def hides_frames(raised: Raised) -> bool:
    """Whether all that is known is a traceback that has lost a library's frames, as one from a log."""
    if raised.origin:
        return False
    return not raised.frames or any("traceback_utils" in frame.file for frame in raised.frames[-3:])


def passes_on(frame: Frame) -> bool:
    return frame.function in _FUNCTIONS or bool(_FILES.search(frame.file.replace("\\", "/")))
