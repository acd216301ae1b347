"""Call the commands that make or open a folder of results, and print what they return."""

import sys
from typing import Any

import tfrepro
from tfrepro.api.results import (
    BundleResult,
    CommandResult,
    ComparisonResult,
    Interrupted,
    RunResult,
    SearchResult,
)
from tfrepro.model import ExitCode
from tfrepro.reports import answer, comparison, terminal, triage
from tfrepro.reports.summary import Grid
from tfrepro.reports.text import one_line


def call(command: str, keywords: dict[str, Any]) -> ExitCode:
    if command not in ("report", "compare"):
        keywords["progress"] = True
    try:
        result: CommandResult = getattr(tfrepro, command)(*keywords.pop("targets", ()), **keywords)
    except Interrupted as interrupt:
        if command in ("run", "check"):  # a search's stored answer could be an earlier one
            _show(interrupt.result, command)
        raise
    _show(result, command)
    return result.exit_code


def _show(result: CommandResult, command: str) -> None:
    console = terminal.PipeConsole(highlight=False)
    footer = "The tables were not written." if result.unwritten else f"Results: {result.folder}"
    if result.unwritten or command in ("run", "check"):
        print(result.unwritten and f"tfrepro: {result.unwritten}", file=sys.stderr)
    match result:
        case RunResult():
            terminal.show(Grid(result.run), result.folder, console)
            print(footer)
        case ComparisonResult():
            comparison.show(result.comparison, console)
            if result.folder:
                print(footer)
        case SearchResult(answer=found) if found:
            print(f"{footer}\n", file=sys.stdout if command == "report" else sys.stderr)
            (triage if found.steps else answer).show(found, console)  # its headline is the last line
        case SearchResult():
            terminal.show(Grid(result.run), result.folder, console)
            finish = f"tfrepro {result.run.manifest.command} --resume"
            print(f"{footer}\nThis search has no answer yet; finish it with `{finish}`.")
        case BundleResult():
            for line in (*result.notes, str(result.verification)):
                print(one_line(line, 1000))
            print(f"Issue: {result.folder / 'issue.md'}\nAttachment: {result.archive}")
            print("Nothing was uploaded. Read the files before you post them.")
