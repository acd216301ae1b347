"""junit.xml: a test case for each attempt of a run, or for each case of a check."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from xml.etree import ElementTree

from tfrepro.model import CaseComparison, Comparison, ExitCode, Outcome, Record, Run, Verdict
from tfrepro.reports import coverage
from tfrepro.reports.comparison import details, side_names
from tfrepro.reports.stacks import excerpt
from tfrepro.reports.text import one_line, plain

XFAIL = "pytest.xfail"
LOG_LINES = 20


@dataclass(frozen=True)
class TestCase:
    classname: str
    name: str
    state: str = ""  # failure, error or skipped; empty if it passed
    message: str = ""
    type: str = ""
    text: str = ""
    seconds: float | None = None
    properties: tuple[tuple[str, str], ...] = ()


def of_attempt(record: Record) -> TestCase:
    """Return an attempt as a test case. Its state is also the one that pytest gives the attempt."""
    result = record.result
    passed = _as_passed(record)
    if record.ok and record.forbidden:
        finding = record.forbidden[0]
        return replace(
            passed, state="failure", type=finding.kind.value, message=finding.line, text=_explanation(record)
        )
    if record.failed:
        return replace(passed, state="failure", type=result.outcome.value, text=_explanation(record))
    if result.verdict is Verdict.REPRODUCED:
        return replace(passed, state="skipped", type=XFAIL, message=f"reproduced: {passed.message}")
    if result.verdict is Verdict.NOT_RUN:
        harmless = result.outcome is Outcome.SKIPPED and not result.obstructed
        return replace(passed, state="skipped" if harmless else "error")
    return passed


def render_run(run: Run) -> str:
    cases = [of_attempt(record) for record in run.records]
    for name, why in run.damaged.items():
        cases.append(_own_error(f"attempt {name}", why))
    if run.outstanding:
        cases.append(_own_error("complete", f"{run.outstanding} planned attempts were not made"))
    seconds = sum(case.seconds or 0 for case in cases)
    return _render(cases, name="tfrepro", timestamp=run.manifest.created.isoformat(), time=f"{seconds:.3f}")


def render_check(comparison: Comparison) -> str:
    cases = [_of_case(case, comparison) for case in comparison.cases]
    for warning in comparison.warnings:
        cases.append(_own_error(one_line(warning, 100), warning))
    if not comparison.cases:
        cases.append(_own_error("There are no cases", "There are no cases"))
    return _render(cases, name="tfrepro check")


def _as_passed(record: Record) -> TestCase:
    """Return an attempt's test case without a state."""
    case = record.case
    result = record.result
    group, _, test = case.workload.name.partition("::")
    name = case.workload.variant or test or "script"
    if case.workload.tag:
        name += f" {case.workload.tag}"
    properties = [(finding.kind.value, finding.line) for finding in result.findings]
    if kinds := coverage.unmeasured(record):
        properties.append(("not looked for", kinds))
    return TestCase(
        group,
        f"{name}[{case.target}-{case.environment.label}-{record.repeat}]",
        message=result.verdict_reason or result.summary,
        seconds=result.metrics.wall_s,
        properties=tuple(properties),
    )


def _own_error(name: str, message: str) -> TestCase:
    """Return a test case for something that is wrong with the run itself."""
    return TestCase("tfrepro", name, "error", message)


def _of_case(case: CaseComparison, comparison: Comparison) -> TestCase:
    """Return a check's case as a test case. A failure goes with exit 1, and an error with exit 3 or 4."""
    group, member = case.group_and_member
    old, new = side_names(comparison)
    properties = [("old", old), ("new", new)]
    properties += [("coverage", line) for line in coverage.of_comparison(case)]
    return TestCase(
        group,
        f"{member or 'script'}[{case.target}]",
        state={ExitCode.OK: "", ExitCode.FAILURE: "failure"}.get(case.exit_code, "error"),
        message=f"{case.change.words}: {'; '.join(case.reasons)}",
        type=case.change.value,
        text="\n".join(details(case)),
        properties=tuple(properties),
    )


def _render(cases: Sequence[TestCase], **attributes: str) -> str:
    states = [case.state for case in cases]
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        attributes,
        tests=str(len(cases)),
        failures=str(states.count("failure")),
        errors=str(states.count("error")),
        skipped=str(states.count("skipped")),
    )
    suite.extend([_element(case) for case in cases])
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True) + "\n"


def _element(case: TestCase) -> ElementTree.Element:
    element = ElementTree.Element("testcase", classname=one_line(case.classname), name=one_line(case.name))
    if case.seconds is not None:
        element.set("time", f"{case.seconds:.3f}")
    if case.properties:
        properties = ElementTree.SubElement(element, "properties")
        for name, value in case.properties:
            ElementTree.SubElement(properties, "property", name=name, value=one_line(value))
    if case.state:
        problem = ElementTree.SubElement(element, case.state)
        if case.type:
            problem.set("type", case.type)
        problem.set("message", one_line(case.message))
        problem.text = plain(case.text)
    if case.properties:  # many viewers show only this
        lines = [f"{name}: {one_line(value)}" for name, value in case.properties]
        ElementTree.SubElement(element, "system-out").text = "\n".join(lines)
    return element


def _explanation(record: Record) -> str:
    """Return all that a reader of a failed test needs."""
    result = record.result
    lines = [f"{result.outcome}: {result.verdict_reason or result.summary}"]
    lines += [f"{finding.kind}: {finding.line}" for finding in result.findings]
    if record.evidence:
        lines += excerpt(record.evidence.threads)
        lines += ["", "The log ends:", *record.evidence.log_tail.splitlines()[-LOG_LINES:]]
    return plain("\n".join(lines))
