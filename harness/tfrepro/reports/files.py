"""Write the files that are derived from stored runs. They can be written again at any time."""

import dataclasses
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
import pandas as pd

from tfrepro.model import Answer, CannotRunError, Comparison, Metrics, Record, Run, UsageError, assignments
from tfrepro.reports import coverage, html, junit, markdown, own_files
from tfrepro.reports.comparison import to_markdown
from tfrepro.reports.summary import Grid
from tfrepro.reports.text import cell, plain
from tfrepro.store import COMPARISON, replace_file, write_json, writing

_COMPARISON_FILES = (COMPARISON, "comparison.md")
_TEXT = [
    *("repro", "variant", "size", "params", "device", "environment", "tensorflow", "keras"),
    *("outcome", "findings", "verdict"),
]
_METRICS = [field.name for field in dataclasses.fields(Metrics)]
_MORE_TEXT = [
    *("phase", "activity", "stage", "oom_source", "summary", "start", "trial", "args", "python"),
    *("device_name", "attempt", "series", "unmeasured"),
]
_WHOLE = ["steps", "traces", "xla_compiles", "repeat", "neighbours"]
COLUMNS = [*_TEXT, *_METRICS, "memory_cap_mib", "control", "unexpected", "repeat", "neighbours", *_MORE_TEXT]


def write_tables(
    run: Run, folder: Path, comparison: Comparison | None = None, answer: Answer | None = None
) -> None:
    """With a check's comparison, JUnit and HTML judge the upgrade rather than each attempt.

    Raises CannotRunError, before it writes any, if a user's own file has the name of one.
    """
    grid, table = Grid(run), frame(run.records)
    safe = table.assign(**{name: table[name].map(cell, na_action="ignore") for name in _TEXT + _MORE_TEXT})
    texts = {
        "results.csv": safe.to_csv(index=False),
        "results.json": table.to_json(orient="records", indent=1) + "\n",
        "results.md": markdown.render(grid),
        "junit.xml": junit.render_check(comparison) if comparison else junit.render_run(run),
    }
    names = [*texts, html.REPORT, *(_COMPARISON_FILES if comparison else ())]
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
    """The page needs the old and the new side: each a run's folder, the run, and its environment.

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
        old, new = (
            html.StoredSide(path, [r for r in run.records if label in (None, r.case.environment.label)])
            for path, run, label in sides
        )
        html.write_comparison(folder, comparison, old, new)


def frame(records: Sequence[Record]) -> pd.DataFrame:
    """Return one row for each attempt."""
    types = dict.fromkeys(COLUMNS, "Float64") | dict.fromkeys(_TEXT + _MORE_TEXT, "string")
    types |= dict.fromkeys(_WHOLE, "Int64") | dict.fromkeys(["control", "unexpected"], "boolean")
    return pd.DataFrame([_row(record) for record in records], columns=COLUMNS).astype(types)


def _row(record: Record) -> dict[str, object]:
    case, result, workload = record.case, record.result, record.case.workload.public
    row: Mapping[str, object] = {
        "repro": workload.name,
        "variant": workload.variant,
        "size": workload.size,
        "params": assignments(workload.params),
        "device": case.device.label,
        "environment": case.environment.label,
        "tensorflow": case.environment.tensorflow,
        "keras": case.environment.keras,
        "outcome": result.outcome,
        "findings": " ".join(dict.fromkeys(finding.kind for finding in result.findings)),
        "verdict": result.verdict,
        **dataclasses.asdict(result.metrics),
        "memory_cap_mib": workload.memory_bytes and workload.memory_bytes / 2**20,
        "control": workload.control,
        "unexpected": record.failed,
        "repeat": record.repeat,
        "neighbours": record.neighbours,
        "phase": result.phase,
        "activity": record.evidence and record.evidence.activity,
        "stage": result.stage,
        "oom_source": result.oom_source,
        "summary": result.summary or result.verdict_reason,
        "start": record.start,
        "trial": workload.tag,
        "args": shlex.join(workload.args),
        "python": case.environment.python_version,
        "device_name": case.device.name,
        "attempt": record.id,
        "series": coverage.steps(record),
        "unmeasured": " ".join(kind for kind in result.unmeasured if not result.finding(kind)),
    }
    return {name: _tidy(value) for name, value in row.items()}


def _tidy(value: object) -> object:
    if isinstance(value, str):
        return plain(str(value)) or None
    return float(f"{value:.6g}") if isinstance(value, float) else value
