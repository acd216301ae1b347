"""What tfrepro counted as an attempt's steps, what it could not look for, and what a check covered."""

from tfrepro.model import CaseComparison, Evidence, Kind, Record, Series
from tfrepro.reports.text import count

_LOG_LOST = "the script silenced or redirected its log"


def of_comparison(case: CaseComparison) -> list[str]:
    """Return a sentence on what a case's answer rests on, and one on what it does not."""
    if (covered := case.coverage) is None:
        return []
    chance = f" (chance moves {covered.varying:,}, where only a large shift shows)" * bool(covered.varying)
    turns = f", with {count(covered.turns, 'round')} in turns" * bool(covered.turns)
    figures = f"{count(len(covered.figures), 'figure')} of time and memory{turns}"
    lines = [
        f"Covered: {count(covered.values, 'value')}{chance}, {count(covered.steps, 'step')} and {figures}."
    ]
    return lines + [f"Not covered: {'; '.join(covered.unseen)}."] * bool(covered.unseen)


def steps(record: Record) -> str:
    """Return what the steps of a user's script were, in words, or "" if it made none."""
    series = record.evidence.series if record.evidence else None
    if not series or series == "repro":
        return ""
    return str(Series.of(series))


def unmeasured_kinds(record: Record) -> list[Kind]:
    """Return the kinds of finding that an attempt did not have, and that could not have been seen in it."""
    return [kind for kind in record.result.unmeasured if not record.result.finding(kind)]


def unmeasured(record: Record) -> str:
    """Return those kinds with the reason for each, or "" if there are none."""
    if record.evidence is None or record.skipped:
        return ""
    by_reason: dict[str, list[str]] = {}
    for kind in unmeasured_kinds(record):
        by_reason.setdefault(_why_unmeasured(kind, record.evidence), []).append(kind)
    return "; ".join(f"{', '.join(kinds)} ({why})" for why, kinds in by_reason.items())


def _why_unmeasured(kind: Kind, evidence: Evidence) -> str:
    if kind is Kind.NAN_LOSS:
        return "no loss was seen" if evidence.steps else "no steps"
    if kind is Kind.MEMORY_GROWTH:
        return "too few steps in which memory should stay level" if evidence.steps else "too short a run"
    if kind is Kind.RECOMPILE:
        return _why_compiles_are_unknown(evidence)
    if kind is Kind.SLOW_AUTOTUNE and not evidence.log_lost:
        return "this TensorFlow does not log it"
    return _LOG_LOST


def _why_compiles_are_unknown(evidence: Evidence) -> str:
    if evidence.build is None:
        return "TensorFlow was not imported"
    if evidence.build.version.startswith("1."):
        return "TensorFlow 1 logs no compiles"
    if evidence.compiles_unlogged:
        return "this TensorFlow did not log its compiles"
    if evidence.log_lost:
        return _LOG_LOST
    return "too few steps" if evidence.steps else "no steps"
