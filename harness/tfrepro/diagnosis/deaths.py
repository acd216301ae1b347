"""A thread or a child that died: its own line and cause, and whether that is why the script failed."""

import re
from collections.abc import Sequence

from tfrepro.diagnosis.cause import root_cause, signal_name, whole_cause
from tfrepro.diagnosis.places import file_and_line, is_library
from tfrepro.model import Death, Evidence, Finding, Kind, Raised
from tfrepro.worker.clipping import start_of

# What a launcher raises when a worker has died. It says nothing of why.
_PASSING_ON = ("CalledProcessError", "BrokenProcessPool", "ChildProcessError")
_CHOSEN = re.compile(r"\b(?:raise|assert) ")
# How its own statement or message shows that it has looked at a worker.
_ABOUT_A_WORKER = re.compile(r"exit\(|exit_?code|return_?code|\bwait\(|worker|child|\bprocess|thread", re.I)


def fatal_death(evidence: Evidence) -> Death | None:
    """Return the first death, if the script's own failure only passes it on. Later ones often follow."""
    if evidence.deaths and evidence.exit_status and _passes_on(evidence):
        return evidence.deaths[0]
    return None


def ending_exception(evidence: Evidence) -> Raised | None:
    """Return the exception that ended an attempt: a dead worker's if that was passed on, or else its own."""
    death = fatal_death(evidence)
    return death.raised if death and death.raised else evidence.raised


def _passes_on(evidence: Evidence) -> bool:
    raised = evidence.raised
    if raised is None:
        return not evidence.exit_reason or bool(_ABOUT_A_WORKER.search(evidence.exit_reason))
    if raised.type in _PASSING_ON:
        return True
    is_own_line = bool(raised.frames) and not is_library(raised.frames[-1].file)
    if raised.cause or not is_own_line or not _CHOSEN.search(raised.statement):
        return False
    return bool(_ABOUT_A_WORKER.search(f"{raised.statement} {raised.message}"))


def child_failure(deaths: Sequence[Death]) -> Finding | None:
    if not deaths:
        return None
    first = deaths[0]
    cause = first.exception or signal_name(first.signal or 0)
    if first.raised:
        root = root_cause(first.raised)
        cause = start_of(f"{root.type}: {root.opening}", 300)
    return Finding(
        Kind.CHILD_FAILURE,
        died(first),
        count=len(deaths),
        details={"what": first.what, "cause": cause},
        next_step="Its work was not done. Make the script check how its children and threads end.",
    )


def who_died(death: Death) -> str:
    if death.what == "thread":
        return f"the thread {death.name}".rstrip()
    return f"the child process {death.name}" if death.name else "a child process"


def died(death: Death) -> str:
    if death.raised is None:
        return f"{who_died(death)} died of {death.exception or signal_name(death.signal or 0)}"
    own_frames = [frame for frame in death.raised.frames if not is_library(frame.file)]
    place = f" at {file_and_line(own_frames[-1])}" if own_frames else ""
    return f"{who_died(death)} died{place} of {whole_cause(death.raised)}"
