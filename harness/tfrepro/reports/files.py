"""Write the files that are derived from stored runs. They can be written again at any time."""

from pathlib import Path

import msgspec

from tfrepro.model import Answer, CannotRunError, Comparison, Run, UsageError
from tfrepro.reports import html, junit, markdown, own_files
from tfrepro.reports.comparison import to_markdown
from tfrepro.reports.summary import Grid
from tfrepro.reports.table import frame, to_csv
from tfrepro.store import COMPARISON, replace_file, write_json, writing

_COMPARISON_FILES = (COMPARISON, "comparison.md")


def write_tables(
    run: Run, folder: Path, comparison: Comparison | None = None, answer: Answer | None = None
) -> None:
    """Write a run's tables and its page.

    With a check's comparison, JUnit and HTML judge the upgrade rather than each attempt.
    Raises CannotRunError, before it writes any, if a user's own file has the name of one.
    """
    grid = Grid(run)
    rows = frame(run.records)
    texts = {
        "results.csv": to_csv(rows),
        "results.json": rows.to_json(orient="records", indent=1) + "\n",
        "results.md": markdown.render(grid),
        "junit.xml": junit.render_check(comparison) if comparison else junit.render_run(run),
    }
    names = [*texts, html.REPORT]
    if comparison:
        names += _COMPARISON_FILES
    if objection := own_files.objection(folder, names):
        raise CannotRunError(f"{objection}; move that away, and run `tfrepro report {folder}`")
    with writing(folder):
        for name, text in texts.items():
            replace_file(folder / name, text.encode(errors="replace"))
    if comparison:
        write_comparison(comparison, folder, (folder, run, comparison.old), (folder, run, comparison.new))
    else:
        html.write_report(folder, grid, answer)


def write_comparison(comparison: Comparison, folder: Path, *sides: tuple[Path, Run, str | None]) -> None:
    """Write a comparison as JSON and Markdown, and as a page if `sides` has the old and the new side.

    A side is a run's folder, the run, and the label of its environment or None for all.
    Raises UsageError, before it writes any, if a user's own file has the name of one.
    """
    names = (*_COMPARISON_FILES, html.REPORT) if sides else _COMPARISON_FILES
    if objection := own_files.objection(folder, names):
        raise UsageError(f"{objection}; choose another --out")
    data = {"headline": comparison.headline, "exit_code": comparison.exit_code}
    with writing(folder):
        write_json(folder / COMPARISON, data | msgspec.to_builtins(comparison))
        replace_file(folder / "comparison.md", to_markdown(comparison).encode(errors="replace"))
    if sides:
        old, new = sides
        html.write_comparison(folder, comparison, _stored_side(*old), _stored_side(*new))


def _stored_side(folder: Path, run: Run, label: str | None) -> html.StoredSide:
    if label is None:
        return html.StoredSide(folder, run.records)
    records = [record for record in run.records if record.case.environment.label == label]
    return html.StoredSide(folder, records)
