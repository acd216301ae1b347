"""Choose the case of a folder that is to be reported, with the answers of the searches about it."""

import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from tfrepro import store
from tfrepro.investigations.stored import cases_of, troubled_cases
from tfrepro.investigations.stored_search import StoredSearch, load_search
from tfrepro.model import Answer, Attempts, Run, Triage, TroubledCase, UsageError, Verdict

MOST_CHOICES = 30


def choose(folder: Path, name: str | None) -> TroubledCase:
    """Return the case to report. Raises UsageError, with the choices, unless exactly one is meant.

    `name` is a workload, a repro, a variant, a case as the choices spell it, or an attempt.
    """
    run = store.load(folder)
    searches = {}
    for path in store.answered(folder):
        searches[path] = load_search(path, store.load(path) if store.holds_run(path) else None)

    own_search = searches.get(folder)
    chosen = own_search.troubled_case() if own_search else None
    if chosen is None or (name is not None and name not in _spellings(chosen.records)):
        chosen = _named_case(folder, run, name)
    elif own_search and own_search.answer.steps:  # a triage has all its searches in one answer
        triage = own_search.answer.conclusion
        blame = triage.blame if isinstance(triage, Triage) else None  # which was judged on the original
        return replace(chosen, answers=concluding_steps(own_search.answer.steps), blame=blame)
    return _with_answers(chosen, searches.values())


def concluding_steps(steps: Sequence[Answer]) -> tuple[Answer, ...]:
    return tuple(step for step in steps if step.conclusion)


def _named_case(folder: Path, run: Run, name: str | None) -> TroubledCase:
    troubled = troubled_cases(folder, run, name)
    named = [case for case in troubled if name is None or _is_named(case.records, name)]
    regressed = [case for case in named if case.old]
    failing = [case for case in named if _fails(case.records)]
    foremost = regressed or failing or named
    if len(foremost) == 1:
        return foremost[0]
    if foremost:
        lead = f"{folder} holds {len(foremost)} cases that could be meant"
    elif name is None or any(_is_named(records, name) for records in cases_of(run)):
        lead = f"{name or folder} shows no failure, reproduced report or regression to bundle"
    else:
        lead = f"{folder} holds no attempt that ran of a case named {name!r}"
    raise UsageError(_with_choices(lead, foremost or troubled, troubled))


def _with_answers(chosen: TroubledCase, searches: Iterable[StoredSearch]) -> TroubledCase:
    """Add the answers that bear on a case, and name those that are only about its namesake."""
    workload = chosen.witness.case.workload
    labels = workload.label, replace(workload, tag="").label
    answers: list[Answer] = []
    mismatched = []
    for search in searches:
        answer = search.answer
        if answer.workload not in labels:
            continue
        objection = search.objection(chosen)
        if objection:
            mismatched.append((answer.command, objection))
        elif answer.steps:
            answers += concluding_steps(answer.steps)
        else:
            answers.append(answer)
    return replace(chosen, answers=tuple(answers), mismatched=tuple(mismatched))


def _fails(records: Attempts) -> bool:
    return any(record.failed or record.result.verdict is Verdict.REPRODUCED for record in records)


def _spellings(records: Attempts) -> list[str]:
    case = records[0].case
    workload = case.workload
    names = [
        workload.label,
        workload.name,
        workload.variant,
        Path(workload.path).name,
        case.label,
        workload.target,
    ]
    return [name for name in names if name]


def _is_named(records: Attempts, name: str) -> bool:
    return name in _spellings(records) or any(record.id == name for record in records)


def _with_choices(lead: str, choices: Sequence[TroubledCase], troubled: Sequence[TroubledCase]) -> str:
    """List cases, each by the shortest name that tells it from the other `troubled` ones."""
    if not choices:
        return lead
    namesakes = Counter(found.witness.case.workload.label for found in troubled)
    lines = [f"{lead}; name one of these:"]
    for found in choices[:MOST_CHOICES]:
        case = found.witness.case
        spelling = case.workload.label if namesakes[case.workload.label] == 1 else case.label
        lines.append(f"  {shlex.quote(spelling)}: {found.trouble}")
    if len(choices) > MOST_CHOICES:
        lines.append(f"  and {len(choices) - MOST_CHOICES} more")
    return "\n".join(lines)
