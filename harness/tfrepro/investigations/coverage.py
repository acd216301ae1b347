"""What a case's answer rests on, what it could not see, and what would settle it."""

from collections.abc import Sequence

from tfrepro.model import Change, Coverage, Criteria, Question, Shift, listed
from tfrepro.trouble import costs, turns
from tfrepro.trouble.attempts import Records
from tfrepro.trouble.protocol import Found
from tfrepro.trouble.rule import Rule


def covered(old: Records, new: Records, answers: Sequence[Found], criteria: Criteria) -> Coverage:
    """Sum up the owners' answers. `old` and `new` are the attempts that ended well, and neither is empty."""
    figures = []
    unseen = _unseen(old, new, criteria)
    for found in answers:
        unseen += found.unseen
        for observation in found.observations:
            if observation.ratio and observation.ratio.shift is not Shift.NOT_JUDGED:
                figures.append(observation.ratio.measure)
    return Coverage(
        values=sum(found.values for found in answers),
        varying=sum(found.varying for found in answers),
        steps=min(_most_steps(old), _most_steps(new)),
        figures=tuple(figures),
        turns=min(turns.count(old), turns.count(new)),
        net=costs.import_is_measured([*old, *new]),
        unseen=tuple(unseen),
        results=next((found.results for found in answers if found.results), None),
    )


def advice(answers: Sequence[Found], rule: Rule) -> str:
    """Say what is open, what is settled, and the one option that would help."""
    unsure = []
    compared = []
    options = []
    for found in answers:
        subjects = [each.subject for each in found.observations if each.change is Change.INCONCLUSIVE]
        unsure += subjects
        compared += found.compared
        if subjects:
            options.append(found.advice)
    if not unsure:
        return ""
    settled = [subject for subject in compared if subject not in unsure]
    said = f"Open: {listed(list(dict.fromkeys(unsure)))}. Settled: {listed(settled or ['nothing'])}."
    if all(options):
        return f"{said} {options[0]}."
    if rule.paired:
        return f"{said} --resume --max-repeat {2 * rule.max_rounds} would sample on."
    return said


def acceptance(answers: Sequence[Found]) -> str:
    """Say how to accept a regression, if options can accept all of it."""
    options = [found.acceptance for found in answers if found.troubles]
    if not (options and all(options)):
        return ""
    return f"If you can afford that, {' '.join(options)} accepts it."


def _most_steps(side: Records) -> int:
    return max(record.result.metrics.steps or 0 for record in side)


def _unseen(old: Records, new: Records, criteria: Criteria) -> list[str]:
    phrases = []
    if _never_imported(old) and _never_imported(new):
        phrases.append("the workload never imported TensorFlow")
    elif _never_imported(old):
        phrases.append("the workload never imported TensorFlow in old")
    elif _never_imported(new):
        phrases.append("the workload never imported TensorFlow in new")
    left_out = [question for question in Question if not criteria.asks(question)]
    if left_out:
        phrases.append(f"--judge left out {listed(left_out)}")
    return phrases


def _never_imported(side: Records) -> bool:
    return all(record.evidence and not record.evidence.build for record in side)
