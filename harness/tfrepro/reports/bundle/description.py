"""What happened, in sentences. Each rests on stored attempts alone."""

import statistics
from collections.abc import Sequence
from dataclasses import replace

from tfrepro.model import (
    Culprit,
    Environment,
    Explanation,
    Finding,
    Kind,
    Outcome,
    Record,
    Start,
    Topic,
    TroubledCase,
    assignments,
    figure,
    times,
)
from tfrepro.reports import explanation
from tfrepro.reports.summary import Cell
from tfrepro.reports.text import count, message, one_line
from tfrepro.trouble import failures

_EXPECTED: dict[str, str] = {
    Outcome.OOM: "the work fits in memory",
    Kind.MEMORY_GROWTH: "memory stays level from step to step",
    Kind.RECOMPILE: "the function is compiled once",
    Kind.RETRACING: "the function is traced once",
    Kind.NAN_LOSS: "the loss stays finite",
    Kind.GRAPPLER_FAILURE: "every graph optimisation succeeds",
    Kind.CHILD_FAILURE: "no child process or thread dies",
}


def release(environment: Environment) -> str:
    return (
        f"TensorFlow {environment.tensorflow}"
        if environment.tensorflow
        else f"Python {environment.python_version}"
    )


def sides(troubled: TroubledCase) -> tuple[str, str]:
    """Names for the old and the new environment that tell them apart."""
    old, new = (release(record.case.environment) for record in (troubled.old[0], troubled.witness))
    if troubled.sides_differ:
        pair = troubled.old[0], troubled.witness
        old, new = f"{old} {_own_setting(*pair)}", f"{new} {_own_setting(*pair[::-1])}"
    return (old, new) if old != new else ("the old environment", "the new environment")


def _own_setting(record: Record, other: Record) -> str:
    """Word what one side has that the other has not, or else what it lacks."""
    lacks = _only_in(other, record)
    device = record.case.device.backend
    place = f"on {device.upper()}" if device is not other.case.device.backend else ""
    has = f"with {own}" if (own := _only_in(record, other)) else f"without {lacks}" * bool(lacks)
    return " ".join(filter(None, [place, has])) or "as it is"


def _only_in(record: Record, other: Record) -> str:
    own, theirs = (r.case.workload.params | r.case.workload.variables for r in (record, other))
    parts = [f"{name}={value}" for name, value in own.items() if theirs.get(name) != value]
    parts += [line for line in record.case.workload.setup if line not in other.case.workload.setup]
    return ", ".join(parts)


def hits(troubled: TroubledCase, records: Sequence[Record]) -> int:
    return failures.count(records, troubled.signature).shown if troubled.signature else 0


def finding(troubled: TroubledCase) -> Finding | None:
    what = troubled.signature and troubled.signature.what
    return next((f for f in troubled.witness.result.findings if f.kind == what), None)


def title(troubled: TroubledCase) -> str:
    """What goes wrong, led by its cause where that is known."""
    case, found = troubled.witness.case, explained(troubled)
    cause, device = explanation.cause(found) if found else "", case.device.backend.upper()
    if ratio := troubled.ratio:
        old, new = sides(troubled)
        rise = f"{times(ratio.estimate)}x as high in {new} as in {old}"
        what = f"{cause} makes {ratio.measure.words} {rise}" if cause else f"{ratio.measure.words} is {rise}"
        what = f"{what} ({device})"
    elif change := troubled.change:
        old, new = sides(troubled)
        what = (
            f"a result changes from {one_line(change.amounts.partition(';')[0], 80)} between {old} and {new}"
        )
        what = f"{what} ({device})" + f": {cause}" * bool(cause)
    else:
        what = f"{one_line(_failure(troubled, found), 160)} ({device}, {release(case.environment)})"
    return one_line(what[0].upper() + what[1:] if what.split()[0].isalpha() else what, 250)


def explained(troubled: TroubledCase) -> Explanation | None:
    found = (answer.conclusion for answer in troubled.answers)
    return next((each for each in found if isinstance(each, Explanation) and each.decided), None)


def expected(troubled: TroubledCase) -> str:
    if troubled.ratio:
        return f"Expected: about the same {troubled.ratio.measure.words} as in {sides(troubled)[0]}."
    if troubled.change:
        return f"Expected: the same result as in {sides(troubled)[0]}, up to rounding."
    assert troubled.signature
    what = _EXPECTED.get(troubled.signature.what, "the script runs to its end")
    what += ", or XLA's support for this op is documented as missing" * bool(_uncompilable(troubled))
    return f"Expected: {what}" + (f", as in {sides(troubled)[0]}." if troubled.old else ".")


def _uncompilable(troubled: TroubledCase) -> str:
    """Return the op that XLA could not compile, if that is the failure."""
    signature, unsupported = troubled.signature, troubled.witness.result.finding(Kind.XLA_UNSUPPORTED)
    return signature.op if signature and unsupported and "unsupported op" in signature.message else ""


def _failure(troubled: TroubledCase, found: Explanation | None) -> str:
    assert troubled.signature
    if op := _uncompilable(troubled):
        return f"XLA cannot compile {op}"
    if found and found.topic in (Topic.RETRACING, Topic.RECOMPILING):
        return explanation.cause(found)
    if found and found.topic is Topic.LEAK:
        return f"Memory leaks as {explanation.name(replace(found.suspects[0], count=None))}"
    inner = (s.name for s in (found.suspects if found else ()) if s.kind in (Culprit.OP, Culprit.FRAME))
    what, name = _what(troubled), troubled.signature.op or next(inner, "")
    if troubled.signature.what == Outcome.HANG and name:
        return f"Hang in {name}"
    return what if name in one_line(what, 120) else f"{name}: {what}"


def symptom(troubled: TroubledCase) -> str:
    if ratio := troubled.ratio:
        (old, new), unit = sides(troubled), ratio.measure.unit
        interval = (
            f" (95% interval {times(ratio.low)} to {times(ratio.high)})" if ratio.low and ratio.high else ""
        )
        return (
            f"{ratio.measure.words.capitalize()} rose from {figure(ratio.old)} {unit} in {old} to "
            f"{figure(ratio.new)} {unit} in {new}, a factor of {times(ratio.estimate)}{interval}."
        )
    if change := troubled.change:
        old, new = sides(troubled)
        return f"The script runs to its end, but a result differs between {old} and {new}. It is {change}."
    outcome = troubled.witness.result.outcome
    lead = (
        "The script runs to its end, but shows this"
        if outcome is Outcome.OK
        else f"The script fails ({outcome})"
    )
    return f"{lead}: {one_line(_what(troubled), 400).removesuffix('.')}."


def facts(troubled: TroubledCase) -> list[str]:
    return [_rate(troubled), *_control(troubled), *_conditions(troubled.witness)]


def versions(troubled: TroubledCase) -> tuple[list[str], list[list[str]]]:
    """A row for each environment that ran this very workload."""
    header = ["TensorFlow", "Keras", "Python", "outcome", "median step"] + ["this failure"] * bool(
        troubled.signature
    )
    rows = []
    for records in (*troubled.others, troubled.records):
        environment = records[0].case.environment
        row = [environment.tensorflow or "", environment.keras or "", environment.python_version]
        row += [Cell(records).outcome, _step(records)]
        rows.append([*row, _shown(troubled, records)] if troubled.signature else row)
    return header, rows


def _what(troubled: TroubledCase) -> str:
    found = finding(troubled)
    # After the brace comes a list of graph nodes, which the log excerpt has.
    return message(found.line).partition(" {")[0] if found else troubled.witness.result.summary


def _rate(troubled: TroubledCase) -> str:
    words = {Start.FRESH: "a fresh process", Start.FORK: "a fork of a process that had done the imports"}
    starts = {record.start for record in (*troubled.records, *(troubled.old if troubled.ratio else ()))}
    process = " or ".join(text for start, text in words.items() if start in starts)
    if troubled.ratio:
        old, new = troubled.ratio.samples
        return f"Measured over {old} old and {new} new attempts, each {process}."
    if change := troubled.change:
        chance = "It repeats exactly" if change.exact else "It is beyond what chance moves it by"
        old, new = len(troubled.old), len(troubled.records)
        return f"{chance}, over {old} old and {new} new attempts, each {process}."
    return f"Rate: {hits(troubled, troubled.records)} of {len(troubled.records)}; an attempt is {process}."


def _shown(troubled: TroubledCase, records: Sequence[Record]) -> str:
    if troubled.signature and not failures.count(records, troubled.signature).attempts:
        return "could not be seen"
    return f"{hits(troubled, records)} of {len(records)}"


def _step(records: Sequence[Record]) -> str:
    steps = [record.result.metrics.step_s for record in records if record.result.metrics.step_s is not None]
    return f"{figure(statistics.median(steps))} s" if steps else ""


def _control(troubled: TroubledCase) -> list[str]:
    if not troubled.control:
        return [] if troubled.old else ["No control was run."]
    own, other = troubled.witness.case.workload, troubled.control[0].case.workload
    before, after = own.params | own.variables, other.params | other.variables
    changes = ", ".join(f"{name}={value}" for name, value in after.items() if before.get(name) != value)
    parts = [f"it ended {Cell(troubled.control).outcome}"]
    parts += [f"same failure: {_shown(troubled, troubled.control)}"] if troubled.signature else []
    if step := _step(troubled.control):
        parts.append(
            f"median step {step}" + (f" against {mine}" if (mine := _step(troubled.records)) else "")
        )
    return [f"Control, with {changes or other.label}: {'; '.join(parts)}."]


def _conditions(record: Record) -> list[str]:
    """What a reader would otherwise assume to be natural."""
    case, evidence = record.case, record.evidence
    workload, device = case.workload, case.device
    place = (
        f"one GPU, {device.name}, with any of its vendor's pip packages first on the search paths"
        if device.is_gpu
        else f"the CPU ({device.name}, {count(record.host.cores, 'core')})"
    )
    lines = [f"It ran on {place}."]
    if workload.params.get("virtual_gpu"):
        lines.append(
            "The GPU is virtual: Grappler optimised the graph for a GPU that was only declared, "
            "and the graph was not run."
        )
    if workload.memory_bytes:
        cap = f"{workload.memory_bytes / 2**20:,.0f} MiB"
        lines.append(
            f"A cap of {cap} was imposed on TensorFlow's {'GPU' if device.is_gpu else 'CPU'} allocator."
        )
    if evidence and evidence.stop:
        lines.append(
            f"tfrepro ended the process after {evidence.wall_s:,.0f} s ({evidence.stop.replace('_', ' ')})."
        )
    if workload.variables:
        lines.append(f"Variables: {assignments(workload.variables)}.")
    lines += [f"The GPU was throttled: {why}." for why in (evidence.gpu.throttling if evidence else ())]
    return lines
