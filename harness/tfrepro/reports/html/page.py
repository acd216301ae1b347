"""Fill the templates. Jinja escapes every value; only the charts, which hold no text of a run, are markup."""

import functools
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

import jinja2
from markupsafe import Markup

from tfrepro.diagnosis import signatures
from tfrepro.model import Answer, Record, Verdict, figure
from tfrepro.reports.html.attempts import Candidate, Stored, sections
from tfrepro.reports.html.bars import bars
from tfrepro.reports.stacks import excerpt
from tfrepro.reports.summary import SPREAD_LEGEND, Grid
from tfrepro.reports.text import joined, plain
from tfrepro.store import replace_file, writing

T = TypeVar("T")
REPORT = "report.html"
MOST_WORKLOADS = 200
MOST_COLUMNS = 24


def write_report(folder: Path, grid: Grid, answer: Answer | None = None) -> None:
    """Write the page of the run in `folder`."""
    candidates = []
    for cell in grid.cells.values():
        control = typical(folder, cell.control.records) if cell.control else None
        name = f"control: {cell.workload.against}"
        candidates += [Candidate(Stored(folder, record), "", control, name) for record in cell.records]
    troubled_rows = set()
    troubled_columns = set()
    for (label, column), cell in grid.cells.items():
        if _tone(cell.records) in ("bad", "hit"):
            troubled_rows.add(label)
            troubled_columns.add(column)
    write_page(
        folder,
        "run.html",
        candidates,
        grid=grid,
        rows=at_most(MOST_WORKLOADS, list(grid.rows), lambda label: label in troubled_rows),
        columns=at_most(MOST_COLUMNS, grid.columns, lambda column: column in troubled_columns),
        answer=answer,
        headline=answer.headline if answer else grid.totals(),
        warnings=grid.warnings(),
        setting=[*grid.unmeasured(), *grid.setting()],
    )


def write_page(folder: Path, template: str, candidates: Sequence[Candidate], **values: object) -> None:
    """Fill a template with the values and a section for each of the foremost candidates."""
    shown = sections(candidates)
    order = {id(section.record): index for index, section in enumerate(shown)}

    def link(records: Iterable[Record]) -> str | None:
        """Return the anchor of the first section that shows any of these attempts."""
        indices = [order[id(record)] for record in records if id(record) in order]
        return shown[min(indices)].anchor if indices else None

    page = _templates().get_template(template)
    text = page.render(sections=shown, attempts=len(candidates), link=link, **values)
    with writing(folder):
        replace_file(folder / REPORT, text.encode(errors="replace"))


def typical(folder: Path, records: Sequence[Record]) -> Stored | None:
    """Return the attempt of middling speed, among those that ended well if any did."""
    ran = [record for record in records if record.evidence]
    ended_well = [record for record in ran if record.ok]
    chosen = ended_well or ran
    chosen.sort(key=lambda record: record.result.metrics.step_s or 0)
    return Stored(folder, chosen[len(chosen) // 2]) if chosen else None


def at_most(most: int, items: Sequence[T], matters: Callable[[T], bool]) -> list[T]:
    """Return the items in their order. If some must go, those that matter go last."""
    kept = sorted(range(len(items)), key=lambda index: not matters(items[index]))[:most]
    return [items[index] for index in sorted(kept)]


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tfrepro.reports.html"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        finalize=_printable,
    )
    environment.filters["clipped"] = _clipped
    environment.globals.update(
        tone=_tone,
        chart_of=bars,
        figure=figure,
        kinds=_kinds,
        dotted=_dotted,
        excerpt=excerpt,
        spread_legend=SPREAD_LEGEND,
        most_lines=40,
        most_findings=10,
    )
    return environment


def _printable(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return plain(value)
    return value


def _clipped(text: str, most: int) -> str:
    """Return both ends of a long text, since TensorFlow puts the reason for an error last."""
    if len(text) <= most:
        return text
    return f"{text[: most // 2]}\n[{len(text) - most:,} characters are left out]\n{text[-most // 2 :]}"


def _tone(records: Sequence[Record]) -> str:
    """Return the class of the style sheet that colours these attempts' badge."""
    verdicts = {record.result.verdict for record in records}
    if any(record.failed for record in records):
        return "bad"
    if Verdict.REPRODUCED in verdicts:
        return "hit"
    if Verdict.NOT_RUN in verdicts:
        return "unknown"
    if any(signatures(record) for record in records):  # it ended well, with a defect that no symptom names
        return "hit"
    return "moot" if Verdict.NOT_APPLICABLE in verdicts else "good"


def _kinds(records: Sequence[Record]) -> str:
    """Return the kinds of these attempts' findings, each once."""
    kinds = []
    for record in records:
        kinds += [finding.kind for finding in record.result.findings]
    return ", ".join(dict.fromkeys(kinds))


def _dotted(*parts: str) -> str:
    return joined(" · ", parts)
