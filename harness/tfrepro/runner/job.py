"""An attempt that is yet to be made, and the events that tell of its progress."""

from dataclasses import dataclass

from tfrepro.model import Case, Device, Limits, Record, Start
from tfrepro.supervisor import Progress


@dataclass(frozen=True)
class Job:
    case: Case
    repeat: int
    limits: Limits
    pool: tuple[Device, ...]
    obstacle: str | None = None  # why it cannot be run
    start: Start = Start.FRESH
    directory: str = "."  # the attempt's working folder
    inherited: dict[str, str] | None = None  # the variables to start from, if not this process's
    partner: str = ""  # the key of the case to take turns with, if that is the job beside it
    turn_steps: int = 0
    suite: str = ""  # what a test was collected from; those of one suite may share a process
    position: int = 0  # in pytest's order
    private: bool = False  # it runs in a copy of its folders
    guarded: bool = False  # and may change no file outside that, as a reduced script never may


class Listener:
    """Ignores everything. Its methods can be called from any thread."""

    def notice(self, text: str) -> None:
        """Something that the user should read."""

    def expect(self, attempts: int) -> None:
        """This many more attempts are about to be made."""

    def progress(self, job: Job, progress: Progress) -> None:
        """A running attempt's state, a few times a second."""

    def finished(self, job: Job, record: Record) -> None:
        """The attempt is on disk."""
