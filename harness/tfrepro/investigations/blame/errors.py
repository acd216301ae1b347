"""Whose an exception is: by who raised it, what it says, and whether an older release raises it too."""

import builtins
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from tfrepro.diagnosis import root_cause
from tfrepro.diagnosis.raisers import hides_frames, is_op_error
from tfrepro.investigations.blame import sides
from tfrepro.investigations.blame.clues import EAGER, Clues
from tfrepro.investigations.blame.stack import PROJECTS, Stack, project_of, read_stack
from tfrepro.model import Blame, Project, Raised, Reason, Whose

SHALLOW = 3  # the most frames of a library in which a check is taken to be of the script's own arguments

_NO_FILE = re.compile(
    r"No such file or directory|File not found|No file or directory found|does not exist at"
)
_NO_LIBRARY = re.compile(r"cannot open shared object file|DLL load failed|Library not loaded")
# What HDF5 says of a file that it cannot make sense of.
_DAMAGED = re.compile(r"open file \((?:bad |truncated file|file signature not found|incorrect metadata)")
_NO_MODULE = re.compile(r"No module named '(?P<name>(?P<owner>\w+)[\w.]*)'")
_NO_ATTRIBUTE = (
    _NO_MODULE,
    re.compile(r"module '(?P<owner>\w+)[\w.]*' has no attribute '(?P<name>\w+)'"),
    re.compile(r"cannot import name '(?P<name>\w+)' from '(?P<owner>\w+)"),
    # Where a plain value or a tensor lacks an attribute, it is the value that is not what was expected.
    re.compile(
        r"'(?!NoneType|(?:Symbolic|Eager)?Tensor')(?P<kind>[A-Z]\w*)' object has no attribute '(?P<name>\w+)'"
    ),
)
_NO_ARGUMENT = re.compile(
    r"(?:unexpected keyword argument|Unrecognized keyword arguments?[^:]*:|not recognized:|not understood:',)"
    r" [{\[]?'(?P<name>\w+)'"
)
_WITHDRAWN = re.compile(
    r"no longer (?:supported|available|accept)|(?:is|are|was|been) (?:deprecated|removed)"
    r"|not (?:supported|available) (?:in|with) Keras 3|Keras 3 only supports"
)
_ADVICE = re.compile(
    r"must end in|Please (?:add|use|pass|remove|set)\b|\b(?:Use|Pass):? (?:`|\w+\()|\b[Uu]se .{1,80} instead"
    r"|You can only|\. Set the |by passing `"
)
_RULE = re.compile(r"must be|Expected one of|cannot contain")
# What TensorFlow, Keras and NumPy say of input that does not fit.
_MISFIT = re.compile(
    r"[Ii]ncompatible (?:shapes|with the layer)|[Ss]hapes? .{1,80} (?:are|is) incompatible|size-incompatible"
    r"|Dimensions must be equal|same (?:shape|rank|first dimension)|matching shapes|broadcast"
    r"|[Cc]annot reshape|Input to reshape|Shape must be rank|Invalid input shape|Negative dimension size"
    r"|expects \d+ (?:named )?input|cardinality is ambiguous|is not in \[|label value of|non-rectangular"
    r"|was expected to be a \w+ tensor|does not match type|Failed to convert a NumPy array"
    r"|are not compatible|total size of|Computed output size|Missing data for input|before the loop, but"
    r"|Invalid dtype|No gradients provided"
    # Names that Keras does not know
    r"|Could not interpret|Could not locate class|Unknown (?:activation|layer|loss|metric|optimizer)"
    # Python code that cannot be traced
    r"|Tensor' object has no attribute 'numpy'|only supports singleton|is out of scope"
    r"|a symbolic `tf\.Tensor`"
)
_INTERNAL = re.compile(r"RET_CHECK|[Pp]lease (?:file|report) (?:a|an|this) (?:bug|issue)")
_LOADING = {"from_config", "deserialize_keras_object", "load_model"}
_LOOKING_UP = {"__getattr__", "__getattribute__", "_load"}
_MAKING = {"__init__", "__new__"}
_IMPORTING = ("ImportError", "ModuleNotFoundError")
# The user's code raises these whatever Keras gives it.
_BEYOND_KERAS = ("NameError", "SyntaxError", "IndentationError", "TabError", *_IMPORTING)


@dataclass(frozen=True)
class _Error:
    clues: Clues
    raised: Raised
    type: str  # of its root cause, like the next two
    message: str
    op: str
    stack: Stack

    @property
    def is_from_kernel(self) -> bool:
        """Whether an op raised it as it ran."""
        return is_op_error(self.raised)

    @property
    def is_a_check(self) -> bool:
        """Whether somebody wrote the `raise`, as opposed to code that went wrong."""
        return self.raised.origin_statement.startswith("raise ") and not self.is_from_kernel

    @property
    def is_own(self) -> bool:
        """Whether it began in the user's code, which may be a generator or a function that an op calls."""
        if self.is_from_kernel:
            return hasattr(builtins, self.type)
        return not self.stack.frames

    @property
    def is_about_scripts_call(self) -> bool:
        """Whether the library that the user called raised it, or Keras, whose object TensorFlow was given."""
        called, innermost = self.stack.called, self.stack.innermost
        return innermost == called or (called, innermost) == (Project.TENSORFLOW, self.clues.keras)


def of_exception(clues: Clues, raised: Raised) -> Blame | None:
    if raised.by_tfrepro:
        return None
    cause = root_cause(raised)
    stack = read_stack(raised.origin or raised.frames, clues)
    if hides_frames(raised):
        stack = replace(stack, frames=raised.frames[-1:], packages=stack.entered or ("",))
    error = _Error(clues, raised, cause.type, cause.message, cause.op, stack)
    for rule in _RULES:
        if found := rule(error):
            return replace(found, place=stack.place)
    return None


def _missing_library(error: _Error) -> Blame | None:
    is_importing = error.type in _IMPORTING or "<module>" in error.stack.functions
    if is_importing and _NO_LIBRARY.search(error.message):
        return Blame(Whose.SETUP, Reason.MISSING_LIBRARY)
    return None


def _missing_file(error: _Error) -> Blame | None:
    if error.type in _IMPORTING:
        return None
    if error.type != "FileNotFoundError" and not _NO_FILE.search(error.message):
        return None
    if error.clues.worked_before:  # the new release may write it under another name
        return Blame(Whose.UNKNOWN, Reason.NEW_OWN_ERROR, subject=error.type)
    return Blame(Whose.SCRIPT, Reason.MISSING_FILE)


def _damaged_file(error: _Error) -> Blame | None:
    is_damaged = error.type == "DataLossError" or _DAMAGED.search(error.message)
    if is_damaged and not error.clues.worked_before:
        return Blame(Whose.SETUP, Reason.DAMAGED_FILE)
    return None


def _missing_package(error: _Error) -> Blame | None:
    found = _NO_MODULE.match(error.message)
    if found and found["name"] == found["owner"]:
        return Blame(Whose.SETUP, Reason.MISSING_PACKAGE, subject=found["name"])
    return None


def _third_library(error: _Error) -> Blame | None:
    """Judge an error under a call of a library that is neither TensorFlow nor Keras."""
    stack, clues = error.stack, error.clues
    library = stack.called
    if not library or library in PROJECTS or error.is_from_kernel:
        return None
    if stack.functions <= _LOOKING_UP:  # the script asked it for a name
        return None
    has_changed = library.lower().replace("_", "-") in sides.changed_packages(clues)
    breaks_by_itself = "<module>" in stack.functions or _missing_name(error) is not None
    if has_changed or breaks_by_itself:
        return Blame(Whose.LIBRARY, Reason.IN_LIBRARY, library)
    if not clues.worked_before and (error.is_a_check or _MISFIT.search(error.message)):
        return Blame(Whose.SCRIPT, Reason.REFUSED, stack.innermost)
    return Blame(Whose.UNKNOWN, Reason.IN_LIBRARY, library)


def _withdrawn(error: _Error) -> Blame | None:
    """The message itself says that something was taken away."""
    if error.stack.innermost and error.is_about_scripts_call and _WITHDRAWN.search(error.message):
        return Blame(Whose.DELIBERATE, Reason.ADVICE, error.stack.innermost)
    return None


def _unknown_name(error: _Error) -> Blame | None:
    """The script asks for an argument, attribute or module that is not there."""
    found = _missing_name(error)
    if found is None or not _is_asked_by_script(error, found):
        return None
    clues, name, groups = error.clues, found["name"], found.groupdict()
    package = project_of(groups.get("owner") or "".join(error.stack.entered[-1:]), clues)
    kind = groups.get("kind")
    is_own_class = bool(kind) and any(re.search(rf"\b(?:class|def) {kind}\b", text) for text in clues.texts)
    if kind and _is_assigned(name, clues, on_self=is_own_class):
        return _in_own_code(error)  # it is the script's own attribute, and has not been set yet
    if clues.worked_before:
        changed = sides.changed_projects(clues)
        if changed == [Project.KERAS] and package in ("", Project.TENSORFLOW):  # as in tensorflow.keras.x
            package = Project.KERAS
        return Blame(Whose.DELIBERATE, Reason.REMOVED, package, name)
    if clues.failed_before or (is_own_class and not clues.may_need_keras_2):
        return Blame(Whose.SCRIPT, Reason.NO_SUCH_NAME, package, name)
    return Blame(Whose.UNKNOWN, Reason.NO_SUCH_NAME, package, name)


def _is_assigned(attribute: str, clues: Clues, *, on_self: bool) -> bool:
    """Whether the user's code sets an attribute. Only `on_self` do those of the user's own classes count."""
    assignment = rf"(\w*)\.{attribute}(?:, *\w+\.\w+)*(?:: [\w.]+)? *=(?!=)"
    by_name = rf"""setattr\((\w+), *["']{attribute}["']"""
    for text in clues.texts:
        owners = [*re.findall(assignment, text), *re.findall(by_name, text)]
        if any(on_self or owner != "self" for owner in owners):
            return True
    return False


def _missing_name(error: _Error) -> re.Match[str] | None:
    for pattern in (*_NO_ATTRIBUTE, _NO_ARGUMENT):
        if found := pattern.search(error.message):
            return found
    return None


def _is_asked_by_script(error: _Error, missing: re.Match[str]) -> bool:
    """Whether the user's line asked for a name, and not a library or a saved model under it."""
    functions = error.stack.functions
    if missing.re is not _NO_ARGUMENT:
        return functions <= _LOOKING_UP
    is_passed = any(re.search(rf"[(,]\s*{missing['name']}\s*=", text) for text in error.clues.texts)
    return functions <= _MAKING or (is_passed and not functions & _LOADING)


def _own_error(error: _Error) -> Blame | None:
    if not error.is_own:
        return None
    clues = error.clues
    if switched := sides.by_switch(clues, sides.OPTIMISATIONS):  # such as a check of two results
        return switched
    evidence = clues.witness.evidence
    uses_tensorflow = bool(evidence and evidence.build)
    is_written = error.type == "AssertionError" or (error.is_a_check and _is_raised_by_script(error))
    if is_written and uses_tensorflow:
        return Blame(Whose.UNKNOWN, Reason.OWN_CHECK)
    return _in_own_code(error)


def _in_own_code(error: _Error) -> Blame:
    if error.clues.worked_before:
        return Blame(Whose.UNKNOWN, Reason.NEW_OWN_ERROR, subject=error.type)
    is_open = error.clues.may_need_keras_2 and error.type not in _BEYOND_KERAS
    return Blame(Whose.UNKNOWN if is_open else Whose.SCRIPT, Reason.OWN_ERROR, subject=error.type)


def _is_raised_by_script(error: _Error) -> bool:
    """Whether the `raise` is the user's, and not that of Python's library under the user's line."""
    return "/lib/python" not in error.raised.origin[-1].file.lower()


def _failed_assertion(error: _Error) -> Blame | None:
    """The script checks its own results with a library's help."""
    functions = [frame.function for frame in error.stack.frames[:1]]
    if not any(name.startswith("assert") for name in functions):
        return None
    return sides.by_switch(error.clues, sides.OPTIMISATIONS) or Blame(Whose.UNKNOWN, Reason.OWN_CHECK)


def _advice(error: _Error) -> Blame | None:
    """A library refuses the script's call on purpose, and says what it wants instead."""
    clues, stack = error.clues, error.stack
    may_be_a_check = error.is_a_check or error.is_from_kernel or not error.raised.origin
    if not may_be_a_check or _MISFIT.search(error.message):
        return None
    is_keras_call = stack.innermost == Project.TENSORFLOW and clues.keras in stack.packages
    if (is_keras_call or not error.is_about_scripts_call) and not error.is_from_kernel:
        return None  # it is a library's call that is refused
    if not _ADVICE.search(error.message) and not (clues.worked_before and _states_a_rule(error)):
        return None
    return Blame(Whose.SCRIPT if clues.failed_before else Whose.DELIBERATE, Reason.ADVICE, stack.innermost)


def _states_a_rule(error: _Error) -> bool:
    """Whether the message says what an argument must be, and the script passes that argument."""
    if not _RULE.search(error.message) or error.stack.functions & _LOADING:
        return False
    for name in re.findall(r"`(\w+)`", error.message):
        if any(re.search(rf"[(,]\s*{name}\s*=", text) for text in error.clues.texts):
            return True
    return False


def _kernel(error: _Error) -> Blame | None:
    if not error.is_from_kernel:
        return None
    clues = error.clues
    if "unsupported operations when trying to compile" in error.message:
        if "PyFunc" in error.op:
            return Blame(Whose.SCRIPT, Reason.PYTHON_UNDER_XLA)
        return Blame(Whose.UPSTREAM, Reason.NO_XLA_KERNEL, Project.TENSORFLOW, error.op)
    if switched := sides.by_switch(clues, sides.GRAPH_SWITCHES):
        return switched
    if _INTERNAL.search(error.message):
        return Blame(Whose.UPSTREAM, Reason.INTERNAL_ERROR, Project.TENSORFLOW, error.type)
    if clues.worked_before:
        return sides.by_regression(clues)
    is_in_graph = "__inference_" in error.raised.message or "Graph execution error" in error.raised.message
    fails_eagerly = not is_in_graph or EAGER in clues.not_cleared_by
    is_scripts_call = clues.keras not in error.stack.packages
    is_refused = error.type == "InvalidArgumentError" and fails_eagerly and is_scripts_call
    if is_refused or _MISFIT.search(error.message):
        return Blame(Whose.SCRIPT, Reason.REFUSED, Project.TENSORFLOW, error.op)
    return None


def _new_error(error: _Error) -> Blame | None:
    """Judge a library's error that an older release does not raise."""
    clues, stack = error.clues, error.stack
    if not clues.worked_before:
        return None
    refuses_script = error.is_a_check and stack.innermost == stack.called
    cannot_read_its_own = bool(stack.functions & _LOADING) and _missing_name(error) is not None
    if (refuses_script and not cannot_read_its_own) or _MISFIT.search(error.message):
        return Blame(Whose.UNKNOWN, Reason.NEWLY_REFUSED, stack.innermost)
    if clues.keras in stack.entered:
        return sides.by_regression(clues, suspect=clues.keras)
    # TensorFlow may only be choking on what another Keras has made.
    return sides.by_regression(clues, suspect="" if sides.left_keras_2(clues) else stack.called)


def _old_error(error: _Error) -> Blame | None:
    """Judge a library's error where no release is known to be free of it."""
    clues, stack = error.clues, error.stack
    if _MISFIT.search(error.message):
        return Blame(Whose.SCRIPT, Reason.REFUSED, stack.innermost, error.op)
    if error.type in ("NameError", "UnboundLocalError") and stack.innermost in PROJECTS:
        return Blame(Whose.UPSTREAM, Reason.INTERNAL_ERROR, stack.innermost, error.type)
    refuses_script = error.is_a_check and stack.innermost == stack.called and not stack.functions & _LOADING
    if refuses_script and (len(stack.frames) <= SHALLOW or clues.failed_before):
        return Blame(Whose.SCRIPT, Reason.REFUSED, stack.innermost)
    return None


_RULES: tuple[Callable[[_Error], Blame | None], ...] = (
    _missing_library,
    _missing_file,
    _damaged_file,
    _missing_package,
    _failed_assertion,
    _third_library,
    _withdrawn,
    _unknown_name,
    _own_error,
    _advice,
    _kernel,
    _new_error,
    _old_error,
)
