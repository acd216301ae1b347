"""What every format says of a comparison."""

from collections.abc import Sequence

from tfrepro.model import CaseComparison, Change, Comparison, Measure, Ratio
from tfrepro.reports import coverage
from tfrepro.reports.text import first_few

MOST_TESTS = 10
# The time after the import is shown where there is no step time. Elsewhere it is named if it matters.
_COLUMNS = {
    "time": (Measure.STEP, Measure.SCRIPT),
    "1st step": (Measure.FIRST_STEP,),
    "host mem": (Measure.HOST_MEMORY,),
    "GPU mem": (Measure.DEVICE_MEMORY,),
}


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
    return sorted(comparison.cases, key=lambda case: list(Change).index(case.change))


def above_the_table(comparison: Comparison) -> list[CaseComparison]:
    """Return the cases whose results changed. Their details come first, since the table has none of them."""
    return [case for case in comparison.cases if case.change is Change.RESULTS_CHANGED]


def below_the_table(comparison: Comparison) -> list[CaseComparison]:
    return [case for case in gravest_first(comparison) if case.change is not Change.RESULTS_CHANGED]


def columns(comparison: Comparison) -> list[str]:
    """Return the headings of the columns of ratios that any case fills."""
    filled = []
    for column in _COLUMNS:
        if any(ratio_in(case, column) for case in comparison.cases):
            filled.append(column)
    return filled


def ratio_in(case: CaseComparison, column: str) -> Ratio | None:
    for ratio in case.ratios:
        if ratio.measure in _COLUMNS[column]:
            return ratio
    return None


def legend(comparison: Comparison) -> str:
    """Return how to read the table."""
    measures = _measures_shown(comparison)
    sentences = []
    if measures:
        time = "per step"
        if Measure.SCRIPT in measures:
            time += ", or after the import where there are no steps"
        sentences.append(f"Ratios are new over old, with 95% intervals; time is {time}.")
    without_import = all(case.coverage.net for case in comparison.cases if case.coverage)
    if Measure.HOST_MEMORY in measures and without_import:
        sentences.append("Host memory leaves out what importing TensorFlow takes.")
    sentences.append(thresholds(comparison))
    if comparison.cap:
        sentences.append(f"Each side gets at most {comparison.cap} attempts.")
    return " ".join(sentences)


def thresholds(comparison: Comparison) -> str:
    criteria = comparison.criteria
    text = f"Threshold: {_percent(comparison.threshold)}"
    if criteria.memory_threshold:
        text += f", and {_percent(criteria.memory_threshold)} for memory"
    text += "."
    if criteria.tolerance:
        text += f" Results may differ by {_percent(criteria.tolerance)}."
    return text


def notes(comparison: Comparison) -> list[str]:
    """Return what is said of the comparison as a whole, with the tests that deserve a look."""
    lines = list(comparison.notes)
    tests = [case for case in comparison.cases if case.test]
    if tests:
        lines.append("A test is judged on whether it passes, not on its results, time or memory.")
    newly_failing = [test for test in tests if test.change is Change.REGRESSED]
    if newly_failing:
        lines.append(f"Tests that newly fail: {_names(newly_failing)}")
    always_failing = [test for test in tests if test.always_fails]
    if always_failing:
        lines.append(f"Tests that fail on both sides: {_names(always_failing)}")
    return lines


def no_packages(comparison: Comparison) -> str:
    """Say that no package differs, but only if both sides ran, since otherwise nobody knows."""
    if any(case.ran_on_both_sides for case in comparison.cases):
        return "No package differs."
    return ""


def _side_name(name: str, releases: str) -> str:
    return f"{name}, with {releases}" if releases else name


def _measures_shown(comparison: Comparison) -> set[Measure]:
    measures = set()
    for case in comparison.cases:
        for column in _COLUMNS:
            if ratio := ratio_in(case, column):
                measures.add(ratio.measure)
    return measures


def _percent(fraction: float) -> str:
    return f"{fraction * 100:g}%"


def _names(tests: Sequence[CaseComparison]) -> str:
    return first_few([test.workload for test in tests], MOST_TESTS)
