"""Give types to the troubles and conclusions that were stored only as words and flat facts.

The first release stored its answers and comparisons so. The rest of a stored run is brought up to date by
store/migration.py, but this part needs the rules about troubles, which lie above the store.
"""

from collections.abc import Sequence
from dataclasses import replace

from tfrepro.model import (
    THRESHOLD,
    Answer,
    Attempts,
    Bisection,
    Boundary,
    CaseComparison,
    Comparison,
    Conclusion,
    Cost,
    Failure,
    Measure,
    Shift,
    Smallest,
    Switch,
    Trouble,
    Workaround,
    Workarounds,
)
from tfrepro.trouble import costs, failures
from tfrepro.trouble.rule import Rule


def migrate_answer(answer: Answer, cases: Sequence[Attempts]) -> Answer:
    """Return the answer with a typed trouble and conclusion. `cases` are its search's attempts."""
    if answer.trouble or answer.conclusion:
        return answer
    facts = {name: str(value) for name, value in answer.facts.items()}
    return replace(answer, trouble=_trouble(answer, cases), conclusion=_conclusion(facts))


def migrate_case(case: CaseComparison, comparison: Comparison) -> CaseComparison:
    """Return a stored case of a check with its costs as troubles, if it has them only as ratios."""
    if case.troubles:
        return case
    slower = [ratio for ratio in case.ratios if ratio.shift is Shift.SLOWER]
    return replace(
        case, troubles=tuple(Cost(ratio, comparison.threshold, comparison.old) for ratio in slower)
    )


def _trouble(answer: Answer, cases: Sequence[Attempts]) -> Trouble | None:
    if not answer.followed:
        return None
    if answer.measure is None:
        return _failure(answer.followed, cases)
    return _cost(answer.measure, answer.reference, cases)


def _failure(followed: str, cases: Sequence[Attempts]) -> Failure | None:
    """Return the first failure of the kind that the answer's words begin with."""
    for attempts in cases:
        for failure in failures.found_in(attempts):
            if followed.startswith(failure.signature.what):
                return failure
    return None


def _cost(measure: Measure, reference: str, cases: Sequence[Attempts]) -> Cost | None:
    """Return the cost of the first case that is dearer than its workload is on the reference side."""
    old_sides = {}
    for attempts in cases:
        case = attempts[0].case
        if case.environment.label == reference:
            old_sides[case.workload.key] = attempts
    for new in cases:
        old = old_sides.get(new[0].case.workload.key)
        if old is None or old is new:
            continue
        ratio = costs.ratio(old, new, measure, Rule(paired=False))
        if ratio and ratio.estimate > 1 + THRESHOLD:
            return Cost(ratio, THRESHOLD, reference)
    return None


def _conclusion(facts: dict[str, str]) -> Conclusion | None:
    if "package" in facts:
        return _bisection(facts)
    if "parameter" in facts:
        last_clear = int(facts["last_clear"]) if "last_clear" in facts else None
        return Boundary(facts["parameter"], int(facts["first_failing"]), last_clear)
    if "tried" in facts:
        found = tuple(Workaround(Switch(name)) for name in facts["workarounds"].split())
        return Workarounds(found, int(facts["tried"]))
    sizes = {}
    for name, value in facts.items():
        if name.startswith("param."):
            sizes[name.removeprefix("param.")] = int(value)
    return Smallest(sizes) if sizes else None


def _bisection(facts: dict[str, str]) -> Bisection:
    fixing = "last_bad" in facts
    last = facts["last_bad" if fixing else "last_good"]
    first = facts.get("first_fixed" if fixing else "first_bad")
    candidates = [first] if first else facts["candidates"].split()
    return Bisection(facts["package"], fixing, last, tuple(candidates))
