"""The troubles that a folder holds: which case has one, and what the searches beside it concluded."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tfrepro import store
from tfrepro.investigations.check import judge_check
from tfrepro.investigations.migration import migrate_answer
from tfrepro.model import (
    TENSORFLOW_DISTRIBUTIONS,
    Answer,
    Attempts,
    Backend,
    Bisection,
    Boundary,
    ChangedResult,
    CheckOptions,
    Comparison,
    Cost,
    Criteria,
    Environment,
    Failure,
    Record,
    Reduced,
    Run,
    Smallest,
    Triage,
    Trouble,
    TroubledCase,
    UsageError,
    Verdict,
    Workload,
)
from tfrepro.trouble import costs, failures, results

MOST_CHOICES = 30


@dataclass(frozen=True)
class StoredSearch:
    answer: Answer
    cases: tuple[Attempts, ...]  # in the order in which they were first tried

    def concluded(self) -> tuple[Attempts, Attempts]:
        """Return the fresh attempts that its answer rests on, and the good side's. Either may be empty."""
        answer, found = self.answer, self.answer.conclusion
        start = [
            c
            for c in self.cases
            if answer.workload_key in (c[0].case.workload.key, c[0].case.workload.twin_of)
        ]
        if isinstance(found, Bisection):
            # If releases were skipped, the last candidate is the one whose side is known.
            ends = (found.last, found.candidates[-1])
            before, after = (
                _last([c for c in start if _version(c[0], found.package) == end]) for end in ends
            )
            if found.fixing:  # a failure needs no other side
                return before, () if isinstance(answer.trouble, Failure) else after
            return after, before
        if isinstance(found, Reduced | Triage):
            bad, good = (
                _last([c for c in self.cases if c[0].case.key == key]) for key in (*found.cases, "")[:2]
            )
            return bad, good
        if not start or answer.command == "bisect":
            return (), ()
        if isinstance(found, Smallest | Boundary):
            sizes = found.params if isinstance(found, Smallest) else {found.parameter: found.first_failing}
            start = [
                c for c in self.cases if c[0].case.workload.params == start[0][0].case.workload.params | sizes
            ]
        fresh = [case for case in start if not case[0].case.workload.twin_of]
        bad = _last([case for case in fresh if self._has_it(case)])
        label = bad[0].case.workload.label if bad else None  # the other side may have settings of its own
        return bad, _last([c for c in self.cases if c[0].case.workload.label == label and c is not bad])

    def objection(self, troubled: TroubledCase) -> str:
        """Return why its answer says nothing about this trouble of this case, or "" if it does."""
        answer, case, trouble = self.answer, troubled.witness.case, troubled.trouble
        start = [c[0] for c in self.cases if c[0].case.workload.key == answer.workload_key]
        same = any(case.workload.same_as(record.case.workload) for record in (*start, *self.concluded()[0]))
        if not (same or case.workload.key == answer.workload_key) or not answer.target.startswith(
            case.device.backend
        ):
            return "its source, settings or device differ from this case's"
        if not _followed(answer.trouble, troubled):
            return "it did not follow this " + ("failure" if isinstance(trouble, Failure) else "regression")
        places = [_contents(records[0].case.environment) for records in self.cases if self._has_it(records)]
        if answer.command != "bisect" and _contents(case.environment) not in places:
            return "it was found with other versions of Python or the packages"
        return ""

    def _has_it(self, records: Attempts) -> bool:
        if isinstance(trouble := self.answer.trouble, Cost | ChangedResult):
            return records[0].case.environment.label != trouble.reference
        return trouble is not None and failures.count(records, trouble.signature).shown > 0


def load_search(folder: Path, run: Run | None) -> StoredSearch:
    answer, cases = store.load_file(folder, store.ANSWER, Answer), _cases(run) if run else ()
    return StoredSearch(migrate_answer(answer, cases), cases)


def load_comparison(folder: Path, run: Run) -> Comparison | None:
    """Judge a check from its attempts. Returns None for another command's run."""
    return (
        judge_check(run, store.load_file(folder, store.CHECK, CheckOptions))
        if run.manifest.command == "check"
        else None
    )


def troubled_cases(folder: Path, run: Run, attempt: str | None = None) -> list[TroubledCase]:
    """Return each case that has a trouble, with its foremost one, or with that of the named attempt."""
    cases, comparison = _cases(run), load_comparison(folder, run)
    return [found for records in cases if (found := _troubled(records, cases, comparison, attempt))]


def known_trouble(folder: Path, workload: Workload, backend: Backend) -> Trouble | None:
    """Return what a check or a run in this folder, if there is one, found in a workload."""
    cases = troubled_cases(folder, store.load(folder)) if store.holds_run(folder) else []
    own = [
        c
        for c in cases
        if c.witness.case.workload.same_as(workload) and c.witness.case.device.backend is backend
    ]
    return max(own, key=lambda troubled: bool(troubled.old)).trouble if own else None


def choose(folder: Path, name: str | None) -> TroubledCase:
    """Return the case to report. Raises UsageError, with the choices, unless exactly one is meant.

    `name` is a workload, a repro, a variant, a case as the choices spell it, or an attempt.
    """
    run = store.load(folder)
    searches = {
        p: load_search(p, store.load(p) if store.holds_run(p) else None) for p in store.answered(folder)
    }
    chosen = _of_search(searches[folder]) if folder in searches else None
    if chosen is None or not (name is None or name in _spellings(chosen.records)):
        troubled = troubled_cases(folder, run, name)
        named = [case for case in troubled if name is None or _is_named(case.records, name)]
        foremost = [c for c in named if c.old] or [c for c in named if _failing(c.records)] or named
        if len(foremost) != 1:
            known = name is None or any(_is_named(records, name) for records in _cases(run))
            raise UsageError(_refusal(folder, name, known, foremost, troubled))
        chosen = foremost[0]
    elif searches[folder].answer.steps:
        return replace(chosen, answers=_steps(searches[folder].answer))
    workload = chosen.witness.case.workload
    labels = workload.label, replace(workload, tag="").label
    judged = [(s.answer, s.objection(chosen)) for s in searches.values() if s.answer.workload in labels]
    return replace(
        chosen,
        answers=tuple(step for answer, objection in judged if not objection for step in _steps(answer)),
        mismatched=tuple((answer.command, objection) for answer, objection in judged if objection),
    )


def _steps(answer: Answer) -> tuple[Answer, ...]:
    """Return the steps of a triage that concluded anything, or any other answer as it is."""
    return tuple(step for step in answer.steps if step.conclusion) if answer.steps else (answer,)


def _cases(run: Run) -> tuple[Attempts, ...]:
    grouped: dict[str, list[Record]] = {}
    for record in run.records:
        workload = record.case.workload
        if record.evidence and not record.skipped and workload.reseeded is None and not workload.inspect:
            grouped.setdefault(record.case.label, []).append(record)
    return tuple(map(tuple, grouped.values()))


def _troubled(
    records: Attempts, cases: Sequence[Attempts], comparison: Comparison | None, attempt: str | None
) -> TroubledCase | None:
    case, picked = records[0].case, [record for record in records if record.id == attempt] or records
    found: list[Trouble] = [
        failures.count(records, failure.signature) for failure in failures.found_in(picked)
    ]
    if not (found or comparison):
        return None
    others, old = _elsewhere(records, cases), None
    for judged in comparison.cases if comparison else ():
        if comparison and judged.troubles and (judged.workload, judged.target, comparison.new) == case.place:
            place = judged.workload, judged.old_target or judged.target, comparison.old
            old = next(other for other in cases if other[0].case.place == place)
            others = others if old in others else (*others, old)
            found = [*judged.troubles, *found]  # what the upgrade brought, before what both sides have
    control = f"{case.workload.name}/{case.workload.against}", case.target, case.environment.label
    for trouble in found:
        if witness := _witness(trouble, picked):
            beside = next((other for other in cases if other[0].case.place == control), ())
            return TroubledCase(trouble, records, witness, old or (), beside, others)
    return None


def _of_search(search: StoredSearch) -> TroubledCase | None:
    """Return the case that a search's answer is about, with the trouble as that case has it."""
    (records, old), trouble = search.concluded(), search.answer.trouble
    if isinstance(trouble, Cost):
        apart = isinstance(search.answer.conclusion, Bisection)  # two releases did not take turns
        ratio = costs.ratio(old, records, trouble.measure, costs.Rule(paired=not apart))
        trouble = Cost(ratio, trouble.threshold, old[0].case.environment.label) if ratio else None
    elif isinstance(trouble, ChangedResult):
        trouble = _as_between(trouble, old, records)
    elif trouble:
        trouble = failures.count(records, trouble.signature)
    if trouble and (witness := _witness(trouble, records)):
        return TroubledCase(trouble, records, witness, old, others=_elsewhere(records, search.cases))
    return None


def _as_between(change: ChangedResult, old: Attempts, new: Attempts) -> ChangedResult | None:
    """Return a change that a search has confirmed, with the values of these two cases."""
    if not (results.counted(old) and results.counted(new)):
        return None
    judged = results.compare(old, new, Criteria(tolerance=change.tolerance), key=change.key)
    return next(iter((*judged.changed, *judged.unsure)), None)


def _witness(trouble: Trouble, records: Sequence[Record]) -> Record | None:
    if isinstance(trouble, ChangedResult):
        return max(
            results.counted(records), key=lambda r: bool(results.leans_new(trouble, [r])), default=None
        )
    if isinstance(trouble, Cost):
        return next((record for record in records if costs.figures([record], trouble.measure)), None)
    return next((record for record in records if failures.shows(record, trouble.signature)), None)


def _followed(trouble: Trouble | None, troubled: TroubledCase) -> bool:
    if isinstance(trouble, Failure) and isinstance(troubled.trouble, Failure):
        return failures.same(trouble.signature, troubled.trouble.signature, troubled.witness.case.workload)
    if isinstance(trouble, ChangedResult) and isinstance(troubled.trouble, ChangedResult):
        return trouble.key == troubled.trouble.key
    return (
        isinstance(trouble, Cost)
        and isinstance(troubled.trouble, Cost)
        and trouble.measure is troubled.trouble.measure
    )


def _elsewhere(records: Attempts, cases: Sequence[Attempts]) -> tuple[Attempts, ...]:
    """Return the same workload's attempts on the same device, in each other environment."""
    own = records[0].case.workload.key, records[0].case.target
    return tuple(c for c in cases if c is not records and (c[0].case.workload.key, c[0].case.target) == own)


def _last(cases: Sequence[Attempts]) -> Attempts:
    return max(cases, key=lambda records: max(record.started for record in records), default=())


def _version(record: Record, package: str) -> str | None:
    environment = record.case.environment
    is_build = package in TENSORFLOW_DISTRIBUTIONS
    version = environment.tensorflow if is_build else environment.packages.get(package)
    return version and version.partition("+")[0]


def _contents(environment: Environment) -> tuple[object, ...]:
    return environment.python_version, *sorted(environment.packages.items())


def _failing(records: Attempts) -> bool:
    return any(record.failed or record.result.verdict is Verdict.REPRODUCED for record in records)


def _spellings(records: Attempts) -> tuple[str | None, ...]:
    case = records[0].case
    workload = case.workload
    return (
        workload.label,
        workload.name,
        workload.variant,
        Path(workload.path).name,
        case.label,
        workload.target or None,
    )


def _is_named(records: Attempts, name: str) -> bool:
    return name in _spellings(records) or any(record.id == name for record in records)


def _refusal(
    folder: Path,
    name: str | None,
    known: bool,
    matches: Sequence[TroubledCase],
    troubled: Sequence[TroubledCase],
) -> str:
    if matches:
        lead = f"{folder} holds {len(matches)} cases that could be meant"
    elif known:
        lead = f"{name or folder} shows no failure, reproduced report or regression to bundle"
    else:
        lead = f"{folder} holds no attempt that ran of a case named {name!r}"
    choices = matches or troubled
    labels = Counter(found.witness.case.workload.label for found in troubled)
    lines = [f"{lead}; name one of these:" if choices else lead]
    for found in choices[:MOST_CHOICES]:
        case = found.witness.case
        spelling = case.workload.label if labels[case.workload.label] == 1 else case.label
        lines.append(f"  {shlex.quote(spelling)}: {found.trouble}")
    return "\n".join(lines + [f"  and {len(choices) - MOST_CHOICES} more"] * (len(choices) > MOST_CHOICES))
