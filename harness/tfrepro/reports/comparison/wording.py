"""The phrases that every format has for a comparison's sides, cases and figures."""

import os
import re

from tfrepro.model import CaseComparison, Change, Comparison, Measure, Ratio, Shift
from tfrepro.reports import coverage

KERAS_2 = "To keep Keras 2 for now, try the new TensorFlow with tf-keras:"
_TO_A_LIBRARY = re.compile(r"(?<![\w.:/])/[^\s'\"()]{1,300}/(?:site|dist)-packages/")


def side_names(comparison: Comparison) -> tuple[str, str]:
    """Return the old and the new side's name, each with its TensorFlow and Keras."""
    old_releases, new_releases = comparison.releases
    return _side_name(comparison.old, old_releases), _side_name(comparison.new, new_releases)


def details(case: CaseComparison) -> list[str]:
    """Return all that is said of a case: why it has its class, what else is known, and what that covers."""
    lines = [*case.reasons, *case.notes, *coverage.of_comparison(case)]
    if case.advice:
        lines.append(case.advice)
    return lines


def gravest_first(comparison: Comparison) -> list[CaseComparison]:
    return sorted(comparison.cases, key=lambda case: (case.skipped, list(Change).index(case.change)))


def figure(ratio: Ratio, comparison: Comparison) -> str:
    if is_level(ratio):
        return "none to speak of"
    why = why_no_ratio(ratio, comparison)
    return f"{ratio.amounts} ({why})" if why else str(ratio)


def is_level(ratio: Ratio) -> bool:
    """Whether neither side's memory grew by more than the least that a growth is counted as."""
    return ratio.measure is Measure.GROWTH and ratio.old == ratio.new


def why_no_ratio(ratio: Ratio, comparison: Comparison) -> str:
    """Return why a figure is shown only by its amounts, or "" if the verdict rests on its ratio."""
    if ratio.shift is Shift.NOT_JUDGED:
        return "not judged"
    threshold = comparison.threshold
    if ratio.measure.is_memory:
        threshold = comparison.criteria.memory_threshold or threshold
    if ratio.shift is Shift.SAME and ratio.estimate > 1 + threshold:
        return "too little to count"
    return ""


def thresholds(comparison: Comparison) -> str:
    criteria = comparison.criteria
    text = f"Threshold: {_percent(comparison.threshold)}"
    if criteria.memory_threshold:
        text += f", and {_percent(criteria.memory_threshold)} for memory"
    text += "."
    if criteria.tolerance:
        text += f" Results may differ by {_percent(criteria.tolerance)}."
    return text


def all_thresholds(comparison: Comparison) -> str:
    text = thresholds(comparison)
    if any(case.own_threshold or case.own_criteria for case in comparison.cases):
        text += " Some workloads set their own."
    return text


def notes(comparison: Comparison) -> list[str]:
    """Return what is said of the comparison as a whole."""
    lines = [without_machine_paths(note) for note in comparison.notes]
    if any(case.test for case in comparison.cases):
        lines.append("A test is judged on whether it passes, not on its results, time or memory.")
    return lines


def no_packages(comparison: Comparison) -> str:
    """Say that no package differs, but only if both sides ran, since otherwise nobody knows."""
    if any(case.ran_on_both_sides for case in comparison.cases):
        return "No package differs."
    return ""


def without_machine_paths(text: str) -> str:
    """Name a library's files from its package, and the user's from the working folder."""
    text = _TO_A_LIBRARY.sub("", text)
    here = os.path.join(os.getcwd(), "")
    if here == os.path.dirname(here):
        return text
    return re.sub(rf"(?<![\w./]){re.escape(here)}(?=[\w.])", "", text)


def _side_name(name: str, releases: str) -> str:
    return f"{name}, with {releases}" if releases else name


def _percent(fraction: float) -> str:
    return f"{fraction * 100:g}%"
