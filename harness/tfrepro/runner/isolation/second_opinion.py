"""Learn whether an overlay made an attempt fail, by trying the same work in a copy.

An overlay cannot do all that a disk can, and a script may swallow that error and fail later of another.
"""

import enum
import threading
from dataclasses import dataclass, replace

from tfrepro import temporary
from tfrepro.model import CannotRunError, Evidence, Isolation
from tfrepro.runner.isolation.evidence import is_file_error, line_with
from tfrepro.runner.isolation.overlay import OverlayWorkspace
from tfrepro.runner.isolation.workspace import Workspace
from tfrepro.runner.isolation.workspaces import Workspaces
from tfrepro.runner.job import Job
from tfrepro.supervisor import supervise

MOST_FOR_ALTERED_WORK = 3  # a reduction makes errors about files by the hundred, and its first drafts tell


class Blame(enum.Enum):
    OVERLAY = enum.auto()  # it went otherwise in a copy, and the same in another overlay
    WORKLOAD = enum.auto()  # it went just the same
    UNKNOWN = enum.auto()


@dataclass(frozen=True)
class _Ending:
    exit_status: int | None
    exception: str
    names_a_limit: bool  # it printed one of the errors that overlays cause

    @classmethod
    def of(cls, evidence: Evidence) -> "_Ending":
        limit = line_with(OverlayWorkspace.own_errors, evidence)
        return cls(evidence.exit_status, evidence.raised.type if evidence.raised else "", bool(limit))


class SecondOpinions:
    def __init__(self, workspaces: Workspaces) -> None:
        self._workspaces = workspaces
        self._known: dict[tuple[str, str, _Ending], Blame] = {}
        self._on_altered_work = 0

    def blame(self, job: Job, evidence: Evidence, workspace: Workspace, cancel: threading.Event) -> Blame:
        ending = _Ending.of(evidence)
        # With a writable path a further try really writes, so there it takes more than a guess.
        is_suspect = ending.names_a_limit or (is_file_error(evidence.raised) and not job.access.writable)
        if workspace.isolation is not Isolation.OVERLAY or not is_suspect or evidence.stop:
            return Blame.UNKNOWN
        key = job.case.workload.name, job.case.environment.key, ending
        if key not in self._known:
            if job.altered:
                self._on_altered_work += 1
                if self._on_altered_work > MOST_FOR_ALTERED_WORK:
                    return Blame.UNKNOWN
            self._known[key] = self._compare(job, ending, cancel)
        return self._known[key]

    def _compare(self, job: Job, ending: _Ending, cancel: threading.Event) -> Blame:
        if not self._workspaces.can_confine_copies():
            return Blame.UNKNOWN
        in_copy = self._try(job, cancel, in_copy=True)
        if in_copy is None:
            return Blame.UNKNOWN
        if _Ending.of(in_copy) == ending:
            return Blame.WORKLOAD
        if in_copy.refused:
            return Blame.UNKNOWN
        # An overlay's limit strikes every time. A failure that comes and goes must not be thrown away.
        again = self._try(job, cancel, in_copy=False)
        return Blame.OVERLAY if again and _Ending.of(again) == ending else Blame.UNKNOWN

    def _try(self, job: Job, cancel: threading.Event, *, in_copy: bool) -> Evidence | None:
        """Return None if the work could not be run to its own end."""
        try:
            with temporary.folder() as folder, self._workspaces.lend(job, in_copy=in_copy) as files:
                seen = supervise(job.case, job.limits, folder, surroundings=files.surroundings, cancel=cancel)
                evidence = replace(seen.evidence, refused=tuple(files.take_refused()))
        except CannotRunError:
            return None
        return None if evidence.stop else evidence
