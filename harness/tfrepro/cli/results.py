"""Call the commands that make or open a folder of results, and print what they return."""

import sys
from typing import Any

from rich.console import Console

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
from tfrepro.reports import answer, blame, comparison, terminal, triage
from tfrepro.reports.summary import Grid
from tfrepro.reports.text import one_line

WITHOUT_ATTEMPTS = ("report", "compare")
LONGEST_NOTE = 1000  # characters


def call(command: str, keywords: dict[str, Any]) -> ExitCode:
    """Call a command's function, print its result and return its exit code."""
    function = getattr(tfrepro, command)
    targets = keywords.pop("targets", ())
    if command not in WITHOUT_ATTEMPTS:
        keywords["progress"] = True
    try:
        result: CommandResult = function(*targets, **keywords)
    except Interrupted as interrupt:
        if command in ("run", "check"):  # a search's stored answer could be an earlier one
            _show(interrupt.result, command)
        raise
    _show(result, command)
    return result.exit_code


def _show(result: CommandResult, command: str) -> None:
    console = terminal.PipeConsole(highlight=False)
    if result.unwritten:
        print(f"tfrepro: {result.unwritten}", file=sys.stderr)
    elif command in ("run", "check"):
        print(file=sys.stderr)  # sets the table apart from the progress
    match result:
        case RunResult():
            terminal.show(Grid(result.run), result.folder, console)
            print(_footer(result))
        case ComparisonResult():
            comparison.show(result.comparison, console, has_files=result.folder is not None)
            if result.folder:
                print(_footer(result))
        case SearchResult():
            _show_search(result, command, console)
        case BundleResult():
            _show_bundle(result)


def _footer(result: CommandResult) -> str:
    return "The tables were not written." if result.unwritten else f"Results: {result.folder}"


def _show_search(result: SearchResult, command: str, console: Console) -> None:
    if result.answer is None:
        terminal.show(Grid(result.run), result.folder, console)
        print(_footer(result))
        print(
            f"This search has no answer yet; finish it with `tfrepro {result.run.manifest.command} --resume`."
        )
        return
    # The footer comes first, so that the answer's headline is the last line.
    print(f"{_footer(result)}\n", file=sys.stdout if command == "report" else sys.stderr)
    if result.answer.steps:
        triage.show(result.answer, console)
    else:
        answer.show(result.answer, console)


def _show_bundle(result: BundleResult) -> None:
    for line in (*result.notes, str(result.verification)):
        print(one_line(line, LONGEST_NOTE))
    assert result.blame
    print(one_line(f"Whose: {blame.verdict(result.blame)}.", LONGEST_NOTE))
    for line in (*blame.to_do(result.blame), blame.hint(result.blame)):
        if line:
            print(one_line(line, LONGEST_NOTE))
    print(f"Issue: {result.folder / 'issue.md'}")
    print(f"Attachment: {result.archive}")
    if result.blame.post_to:
        print(f"Post at: {blame.ADDRESSES[result.blame.post_to]}")
    print(blame.last_word(result.blame))
