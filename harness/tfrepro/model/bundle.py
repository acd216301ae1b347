"""A trouble to report, the script exported for it, and what running it again showed."""

from dataclasses import dataclass, field
from enum import StrEnum

from tfrepro.model.answer import Answer
from tfrepro.model.blame import Blame
from tfrepro.model.errors import ExitCode
from tfrepro.model.run import Record
from tfrepro.model.trouble import Trouble

SCRIPT = "repro.py"
OLD_SCRIPT = "repro_old.py"  # the old side's, if that has settings of its own
Attempts = tuple[Record, ...]


@dataclass(frozen=True)
class TroubledCase:
    """A stored case with a trouble, and what its run knows about it."""

    trouble: Trouble
    records: Attempts
    witness: Record  # the attempt that is quoted
    old: Attempts = ()  # the same workload on the other side, if a check or a search compared them
    control: Attempts = ()
    others: tuple[Attempts, ...] = ()  # the same workload in the run's other environments
    answers: tuple[Answer, ...] = ()
    mismatched: tuple[tuple[str, str], ...] = ()  # each command whose answer is about its namesake, and why
    blame: Blame | None = None

    @property
    def sides(self) -> Attempts:
        """The quoted attempt, and one of the old side's if there is an old side."""
        return self.witness, *self.old[:1]

    @property
    def sides_differ(self) -> bool:
        """Whether the old side has a device, variables or switches of its own."""
        if not self.old:
            return False
        old, new = self.old[0].case, self.witness.case
        return (
            old.device.backend is not new.device.backend
            or old.workload.variables != new.workload.variables
            or old.workload.setup != new.workload.setup
            or old.workload.params != new.workload.params
        )


@dataclass(frozen=True)
class Export:
    """A script that stands alone, with all that goes with it."""

    files: dict[str, str]  # repro.py and the modules that lay beside it, by relative path
    pinned: tuple[str, ...]  # the distributions that its header names
    startup: dict[str, str] = field(default_factory=dict)  # read before any script can set them
    caveats: tuple[str, ...] = ()
    old: "Export | None" = None  # the old side's, if that has settings of its own
    included: dict[str, bytes] = field(default_factory=dict)  # the data and config files that go with it
    left_out: tuple[str, ...] = ()  # the files that the run read, and that only --include would take


class Rerun(StrEnum):
    """Whether an exported script showed the same trouble when it was run."""

    SAME = "same"
    DIFFERENT = "different"
    NOT_RUN = "not_run"


@dataclass(frozen=True)
class Verification:
    status: Rerun
    detail: str
    records: Attempts = ()
    old_records: Attempts = ()  # of the side that a cost or a result is held against

    @property
    def exit_code(self) -> ExitCode:
        codes = {Rerun.SAME: ExitCode.OK, Rerun.DIFFERENT: ExitCode.UNDECIDED}
        return codes.get(self.status, ExitCode.COULD_NOT_RUN)

    def __str__(self) -> str:
        lead = {
            Rerun.SAME: f"Verified: {SCRIPT} was run in a fresh process and showed the same",
            Rerun.DIFFERENT: f"Not verified: {SCRIPT} was run in a fresh process and did not show the same",
            Rerun.NOT_RUN: f"Not verified: {SCRIPT} was not run",
        }[self.status]
        return f"{lead}: {self.detail}."
