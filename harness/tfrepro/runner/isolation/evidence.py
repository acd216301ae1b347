"""Add to an attempt's evidence what it did to files, and tell a failure that its isolation caused."""

import errno
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tfrepro import temporary
from tfrepro.model import Diagnosis, Evidence, Isolation, Outcome, Raised
from tfrepro.runner.isolation.network import OFFLINE_ERRORS
from tfrepro.runner.isolation.workspace import FileChange, Workspace
from tfrepro.runner.job import Job
from tfrepro.worker.clipping import start_of

MOST_LISTED = 1000  # paths of each kind
NEARLY_FULL = 64 << 20
_DENIED = os.strerror(errno.EACCES)
_NO_ROOM = tuple(os.strerror(number) for number in temporary.FULL)
_FILE_ERRORS = re.compile(
    r"builtins\.OSError|subprocess\..*|sqlite3\..*"
    r"|.*\.(PermissionDenied|NotFound|AlreadyExists|FailedPrecondition|Unknown)Error"
)
_ANY_ADVICE = "give --writable PATH to let it really write there"
_GIVING_UP = ("AssertionError", "Exception", "RuntimeError", "Failed")  # as a script does after any trouble
_PATH = re.compile(r"""(?<=['"‘])[^'"‘’]*/[^'"‘’]*(?=['"’])|(?<![\w.:/])/[^\s'":;,]+""")  # noqa: RUF001


def with_files(evidence: Evidence, workspace: Workspace, job: Job) -> Evidence:
    """Paths are given from the working folder if they lie in it, or else from the home folder or the root."""
    directory = os.path.join(os.path.realpath(job.directory), "")
    home = os.path.join(os.path.realpath(os.path.expanduser("~")), "")
    lists: dict[FileChange, list[str]] = {change: [] for change in FileChange}
    for path, change in workspace.new_changes().items():
        if "__pycache__" in path:
            continue
        if path.startswith(directory):
            lists[change].append(path.removeprefix(directory))
        elif path.startswith(home):
            lists[change].append(f"~{os.sep}{path.removeprefix(home)}")
        else:
            lists[change].append(path)
    created, changed, deleted = (tuple(sorted(lists[change])[:MOST_LISTED]) for change in FileChange)
    return replace(
        evidence,
        created=created,
        changed=changed,
        deleted=deleted,
        unlisted=sum(max(0, len(paths) - MOST_LISTED) for paths in lists.values()),
        refused=tuple(workspace.take_refused()),
        linked=tuple(workspace.linked_folders()[:MOST_LISTED]),
    )


def line_with(errors: tuple[str, ...], evidence: Evidence) -> str | None:
    """Return the line in which the attempt tells of one of these errors, if it does."""
    for line in _lines(evidence):
        if any(error in line for error in errors) and not _is_denied_anyway(line):
            return start_of(line.strip(), 300)
    return None


def is_file_error(raised: Raised | None) -> bool:
    """Whether it is the error of a file, a database or a child."""
    return raised is not None and any(map(_FILE_ERRORS.fullmatch, raised.classes))


def obstruction(
    evidence: Evidence, result: Diagnosis, workspace: Workspace, job: Job, *, same_in_a_copy: bool
) -> str | None:
    """Return how tfrepro made the attempt fail, if it may have."""
    if workspace.isolation is Isolation.NONE or (result.outcome is Outcome.OK and not evidence.deaths):
        return None
    text = "\n".join(_lines(evidence))
    if (
        any(error in text for error in _NO_ROOM)
        and shutil.disk_usage(tempfile.gettempdir()).free < NEARLY_FULL
    ):
        return temporary.no_room()
    if result.outcome is Outcome.SKIPPED:
        return None
    if evidence.refused and not _has_another_cause(evidence, result):
        return _refusal(_likeliest(evidence), job)
    if not same_in_a_copy and (line := line_with(workspace.own_errors, evidence)):
        paths = _PATH.findall(line)
        advice = _advice(os.path.join(Path(job.directory).resolve(), paths[0]), job) if paths else _ANY_ADVICE
        return f"it could not do this to files of its own ({line}); {advice}"
    if (
        job.altered
        and any(error in text for error in OFFLINE_ERRORS)
        and _may_follow_a_refusal(evidence.raised)
    ):
        return "it needs the network, which tfrepro keeps from altered code"
    return None


def _has_another_cause(evidence: Evidence, result: Diagnosis) -> bool:
    """Whether the failure plainly has nothing to do with the refused writes. If in doubt, it has."""
    if result.outcome in (Outcome.CRASH, Outcome.OOM):
        return _DENIED not in evidence.log_tail[-1000:]
    if (raised := evidence.raised) is None or _may_follow_a_refusal(raised):
        return False
    said = f"{raised.message} {raised.cause} {raised.context}"
    return _DENIED not in said and not any(_mentions(said, path) for path in evidence.refused)


def _may_follow_a_refusal(raised: Raised | None) -> bool:
    return not raised or raised.type in _GIVING_UP or is_file_error(raised)


def _mentions(text: str, path: str) -> bool:
    return path.rstrip(os.sep) in text or f"{os.sep}{Path(path).name}" in text


def _likeliest(evidence: Evidence) -> str:
    for line in _lines(evidence):
        for path in reversed(evidence.refused):
            if _mentions(line, path):
                return path
    return evidence.refused[-1]


def _refusal(path: str, job: Job) -> str:
    return f"tfrepro refused a write to {path.rstrip(os.sep)}; {_advice(path, job)}"


def _advice(path: str, job: Job) -> str:
    """A file is often written by way of another beside it, so it is the folder that has to be writable."""
    folder = path.rstrip(os.sep) if path.endswith(os.sep) else os.path.dirname(path)
    option = f"--writable {shlex.quote(path if folder == os.sep else folder)}"
    if job.altered:
        return f"{option} would allow it, but this is altered code, which may delete more than the original"
    return f"give {option} to let attempts really write there"


def _is_denied_anyway(line: str) -> bool:
    """Whether a line tells of a denied path that the user could not write to either."""
    if _DENIED not in line:
        return False
    for name in _PATH.findall(line):
        nearest = next(each for each in (Path(name), *Path(name).parents) if os.path.exists(each))
        if os.access(nearest, os.W_OK):
            return False
    return True


def _lines(evidence: Evidence) -> Iterator[str]:
    """Yield what the attempt said about its failure, the most telling first."""
    if raised := evidence.raised:
        yield from f"{raised.message}\n{raised.cause}\n{raised.context or ''}".splitlines()
    yield from evidence.exit_reason.splitlines()
    for death in evidence.deaths:
        yield death.exception
        if death.raised:
            yield from f"{death.raised.message}\n{death.raised.cause}".splitlines()
    yield from reversed(evidence.log_tail.splitlines())
