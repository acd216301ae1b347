"""The options of the commands that make no attempt and judge none."""

from dataclasses import dataclass
from typing import Annotated

from tfrepro.model.options.declaration import Option, Place
from tfrepro.model.options.forms import Choice, Many, Text, Toggle, WholeNumber

__all__ = ["CacheOptions", "ListOptions", "ReportOptions", "ScanOptions"]

STORED_FOLDER = "the folder of a run, a check or a search"


@dataclass(frozen=True)
class ListOptions:
    targets: Annotated[
        tuple[str, ...],
        Option(Many(Text("REPRO|FILE")), "show these, with their parameters", place=Place.POSITIONAL),
    ] = ()


@dataclass(frozen=True)
class ReportOptions:
    targets: Annotated[
        tuple[str, ...],
        Option(
            Many(Text("DIR")),
            f"{STORED_FOLDER}; several runs are merged into a new one",
            place=Place.POSITIONAL,
        ),
    ]
    out: Annotated[
        str | None, Option(Text("DIR"), "a new folder for the merged run (default: results/DATE-TIME)")
    ] = None


@dataclass(frozen=True)
class ScanOptions:
    log: Annotated[
        str | None,
        Option(
            Text("LOG"),
            "a log or notebook, plain or compressed; - or a pipe for stdin",
            place=Place.POSITIONAL,
        ),
    ] = None
    json: Annotated[bool, Option(Toggle(), "print the findings as JSON")] = False
    expect_gpu: Annotated[
        bool, Option(Toggle(), "the run should have used a GPU: report it if none was found")
    ] = False


@dataclass(frozen=True)
class CacheOptions:
    action: Annotated[
        str,
        Option(
            Choice(["list", "prune"]), "prune removes unused ones; one in use stays", place=Place.POSITIONAL
        ),
    ]
    days: Annotated[int | None, Option(WholeNumber(), "prune those not used for N days (default 30)")] = None
    all: Annotated[bool, Option(Toggle(), "prune them whenever they were last used")] = False
