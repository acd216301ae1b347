"""`tfrepro list`."""

from collections.abc import Iterator, Sequence

from tfrepro.api.tools import list_repros
from tfrepro.catalog import CHANGES, change_paths
from tfrepro.cli.tools import field
from tfrepro.model import DeclaredChange, ExitCode, Report, Script, Size, assignments

DETAIL_INDENT = 14


def main(targets: Sequence[str] = ()) -> ExitCode:
    blocks = []
    for script in list_repros(*targets):
        blocks.append("\n".join(_describe(script, detailed=bool(targets))))
    print("\n\n".join(blocks))
    if not targets:
        print(f"\n{CHANGES}: Keras 3's known changes, which run only when named, together or singly")
        print(field("repros", ", ".join(change_paths())))
        print("\n* control. `tfrepro list REPRO` shows variants and parameters in full.")
    return ExitCode.OK


def _describe(script: Script, *, detailed: bool) -> Iterator[str]:
    report = script.report
    if report is None:
        yield f"{script.name}: a script of your own, with no [tool.tfrepro] header"
        return
    yield f"{script.name}: {report.title}"
    if report.change:
        yield from _describe_change(report.change, report.source)
        return
    symptom = report.variants[0].symptom
    yield field("symptom", symptom.summary)
    yield field("needs", symptom.needs)
    if report.source:
        yield field("source", report.source)
    if not detailed:
        names = [f"{variant.name}*" if variant.control else variant.name for variant in report.variants]
        yield field("variants", ", ".join(names))
        return
    if report.reported:
        seen = report.reported
        yield field("seen on", f"{seen.platform}; Python {seen.python}, {', '.join(seen.requirements)}")
    for size in Size:
        yield from _describe_size(report, size)
    yield from _describe_variants(report)


def _describe_change(change: DeclaredChange, source: str) -> Iterator[str]:
    yield field("remedy", change.remedy or "none")
    if source:
        yield field("source", f"{source} (deliberate)" if change.deliberate else source)


def _describe_size(report: Report, size: Size) -> Iterator[str]:
    settings = assignments(report.defaults | report.sizes[size])
    if size in report.memory:
        settings += f"; memory cap {report.memory[size] >> 20} MiB"
    yield field(size, settings)
    for fit in report.needs.get(size, ()):
        need = f"needs a GPU of {fit.memory_bytes / 2**30:g} GiB"
        if fit.params:
            need = f"with {assignments(fit.params)}, {need}"
        yield field("", need, DETAIL_INDENT)


def _describe_variants(report: Report) -> Iterator[str]:
    for variant in report.variants:
        role = "control" if variant.control else "variant"
        yield f"  {role:<10}{variant.name}"
        if variant.about:
            yield field("", variant.about, DETAIL_INDENT)
        if variant.params or variant.variables:
            yield field("", assignments({**variant.params, **variant.variables}), DETAIL_INDENT)
