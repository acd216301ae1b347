"""What the commands return."""

from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING

from tfrepro import model
from tfrepro.api.interrupts import finishing_imports

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, kw_only=True)
class CommandResult:
    exit_code: model.ExitCode  # the one that the command line would exit with
    folder: Path | None = None
    records: tuple[model.Record, ...] = field(default=(), repr=False)
    unwritten: str = ""  # why the tables could not be written, which makes the exit code at least 3

    @finishing_imports()
    def frame(self) -> "pd.DataFrame":
        """Return one row for each attempt, with the columns of results.csv."""
        from tfrepro.reports.table import frame

        return frame(self.records)


@dataclass(frozen=True, kw_only=True)
class RunResult(CommandResult):
    folder: Path
    run: model.Run = field(repr=False)
    troubles: dict[str, model.Trouble]  # the foremost of each case that has one, by the case's label


@dataclass(frozen=True, kw_only=True)
class ComparisonResult(CommandResult):
    comparison: model.Comparison


@dataclass(frozen=True, kw_only=True)
class SearchResult(CommandResult):
    folder: Path
    run: model.Run = field(repr=False)
    answer: model.Answer | None  # None if the search stopped before it had one


@dataclass(frozen=True, kw_only=True)
class BundleResult(CommandResult):
    folder: Path
    archive: Path
    verification: model.Verification = field(repr=False)
    notes: tuple[str, ...] = ()  # what was bundled, and what was left out
    blame: model.Blame | None = None  # whose the trouble is


@dataclass(frozen=True, kw_only=True)
class ScanResult(CommandResult):
    findings: tuple[model.Finding, ...]
    cut_short: bool = False  # it is a compressed stream that was never finished
    notes: tuple[str, ...] = ()  # what else could not be looked at

    @finishing_imports()
    def frame(self) -> "pd.DataFrame":
        """Return one row for each finding."""
        import pandas as pd

        return pd.DataFrame(map(asdict, self.findings), columns=[f.name for f in fields(model.Finding)])


@dataclass(frozen=True, kw_only=True)
class DoctorResult(CommandResult):
    notes: tuple[model.DoctorNote, ...]
    file: Path | None = None  # the scrubbed result, if one was written


class Interrupted(KeyboardInterrupt):
    """Ctrl-C ended a command. `result` has what was finished, and its folder can be resumed."""

    def __init__(self, result: CommandResult) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return f"resume it from {self.result.folder}"
