"""Is this upgrade safe? `check` samples both sides in turn, and `compare_runs` judges two stored runs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tfrepro import catalog
from tfrepro.devices import CACHE_VARIABLES
from tfrepro.investigations import code, sides
from tfrepro.investigations.judgement import judge
from tfrepro.model import (
    MAX_ROUNDS,
    MIN_ATTEMPTS,
    REDACTED,
    CannotRunError,
    CaseComparison,
    Change,
    CheckOptions,
    Comparison,
    Criteria,
    ExitCode,
    PackageChange,
    Question,
    Record,
    Run,
    UsageError,
    isolation_notes,
    package_changes,
)
from tfrepro.runner import Job, OpenRun
from tfrepro.trouble import results
from tfrepro.trouble.costs import Rule
from tfrepro.trouble.sampler import Sampled, Sampler

Cases = dict[tuple[str, str], list[Record]]  # by workload and target


@dataclass(frozen=True)
class Pair:
    workload: str
    target: str
    old: Sequence[Record]
    new: Sequence[Record]
    old_target: str = ""  # if the sides were given different devices


def check(run: OpenRun, options: CheckOptions) -> None:
    """Make the attempts that `judge_check` needs. Each workload has two sides: old, then new."""
    run.collect()
    cases, pairs = run.selection.cases(), []
    for (entry, old), (_, new) in zip(cases[::2], cases[1::2], strict=True):
        both = (
            sides.resolve(run, entry, old, options.old_side),
            sides.resolve(run, entry, new, options.new_side),
        )
        if all(side.target.pool[0].backend in entry.backends for side in both):
            pairs.append((run.job(entry, both[0]), run.job(entry, both[1])))
    if not pairs:
        raise UsageError(f"{cases[0][0].workload.label} runs only on {' or '.join(cases[0][0].backends)}")
    obstacles = [why for old_job, new_job in pairs if (why := old_job.obstacle or new_job.obstacle)]
    if len(obstacles) == len(pairs):
        raise CannotRunError(obstacles[0])
    for obstacle in dict.fromkeys(obstacles):
        run.listener.notice(obstacle)
    run.plan([job for pair in pairs for job in pair])
    planned = {case.place: case.repeats for case in run.store.load().manifest.planned if not case.twin}
    begun, rule = [planned[job.case.place] for job, _ in pairs], rule_of(options, len(planned) // 2)
    sample(Sampler(run.attempt, run.earlier), pairs, rule, begun, own_settings=_own_settings(options))


def sample(
    sampler: Sampler,
    pairs: Sequence[tuple[Job, Job]],
    rule: Rule,
    begun: Sequence[int] = (),
    *,
    own_settings: bool = False,
) -> list[Sampled]:
    """Sample each pair until further attempts could not change its class."""
    jobs = {old.case.key: (old, new) for old, new in pairs}

    def settled(old: list[Record], new: list[Record]) -> bool:
        if catalog.source_of(old[0].case.workload).is_test:
            return not judge("", "", old, new, rule, own_settings=own_settings).open
        if rule.criteria.asks(Question.RESULTS):
            results.settle(sampler, *jobs[old[0].case.key], len(old), rule.criteria)
        twins = _twins(old, new, list(sampler.records.values()))
        return not judge("", "", old, new, rule, twins, own_settings=own_settings).open

    return sampler.settle(pairs, rule, settled, begun)


def rule_of(options: CheckOptions, cases: int) -> Rule:
    return Rule(
        options.threshold,
        max(1, cases),
        options.cap,
        options.least,
        turns=options.turns,
        criteria=options.criteria,
    )


def judge_check(run: Run, options: CheckOptions) -> Comparison:
    own_devices = bool(options.old_side.device or options.new_side.device)
    pairs = pair_up(cases_in(run, options.old), cases_in(run, options.new), any_device=own_devices)
    rule, cases = rule_of(options, len(pairs)), []
    reseeded = [record for record in run.records if record.case.workload.reseeded is not None]
    for pair in pairs:
        twins = _twins(pair.old, pair.new, reseeded)
        case = judge(
            pair.workload, pair.target, pair.old, pair.new, rule, twins, own_settings=_own_settings(options)
        )
        cases.append(replace(_unless_cut_short(case, pair, rule), old_target=pair.old_target))
    reached = [min(len(p.old), len(p.new)) for p, case in zip(pairs, cases, strict=True) if case.open]
    notes = []
    if run.outstanding or any(attempts < rule.cap for attempts in reached):
        notes.append("The check is incomplete; finish it with --resume.")
        cases = [replace(case, advice="") for case in cases]
    notes += remarks(pairs)
    found = (
        _changed_first(cases),
        packages(pairs),
        tuple(notes),
        run.damaged,
        options.criteria,
        releases(pairs),
    )
    return Comparison(options.old, options.new, options.threshold, options.cap, *found)


def _own_settings(options: CheckOptions) -> bool:
    return bool(options.old_side or options.new_side)


def _twins(
    old: Sequence[Record], new: Sequence[Record], records: Sequence[Record]
) -> tuple[list[Record], list[Record]]:
    return results.twins_of(old, records), results.twins_of(new, records)


def _changed_first(cases: Sequence[CaseComparison]) -> tuple[CaseComparison, ...]:
    return tuple(sorted(cases, key=lambda case: case.change is not Change.RESULTS_CHANGED))


def _unless_cut_short(case: CaseComparison, pair: Pair, rule: Rule) -> CaseComparison:
    """An interruption between two looks must not become a look of its own."""
    rounds = min(len(pair.old), len(pair.new))
    at_look = len(pair.old) == len(pair.new) and (rounds in rule.looks or rounds > rule.cap)
    if at_look or not all(case.attempts) or case.exit_code in (ExitCode.COULD_NOT_RUN, ExitCode.UNDECIDED):
        return case
    return replace(
        case,
        change=Change.INCONCLUSIVE,
        exit_code=ExitCode.UNDECIDED,
        reasons=("the check stopped before this case was decided",),
        notes=(*case.reasons, *case.notes),
        open=True,
    )


def compare_runs(
    old: Run,
    new: Run,
    names: tuple[str, str],
    threshold: float,
    environments: tuple[str | None, str | None] = (None, None),
    criteria: Criteria = Criteria(),  # noqa: B008 - it is frozen
    any_code: bool = False,
) -> Comparison:
    """`names` are the runs' folders, and `environments` choose among those of a version matrix."""
    matched = _match_environments((old, new), names, environments)
    pairs = [
        pair
        for a, b in matched
        for pair in pair_up(cases_in(old, a), cases_in(new, b), f" in {a}" * (len(matched) > 1))
    ]
    # One look, at sides that were run apart.
    rule = Rule(threshold, max(1, len(pairs)), cap=MIN_ATTEMPTS, paired=False, criteria=criteria)
    cases = [_judge_stored(pair, rule, (Path(names[0]), Path(names[1])), any_code) for pair in pairs]
    notes = [
        f"{name} is incomplete: {run.outstanding} planned attempts were not made."
        for name, run in zip(names, (old, new), strict=True)
        if run.outstanding
    ]
    if {r.id for p in pairs for r in p.old} & {r.id for p in pairs for r in p.new}:
        notes.append("Both sides hold the very same attempts.")
    if unsettled := [min(case.attempts) for case in cases if case.open]:
        notes.append(_advice(min(unsettled)))
    if len(matched) == 1:
        names = f"{names[0]} ({matched[0][0]})", f"{names[1]} ({matched[0][1]})"
    notes += remarks(pairs, apart=True)
    found = _changed_first(cases), packages(pairs), tuple(notes), old.damaged | new.damaged
    return Comparison(names[0], names[1], threshold, None, *found, criteria, releases(pairs))


def _judge_stored(pair: Pair, rule: Rule, folders: tuple[Path, Path], any_code: bool) -> CaseComparison:
    found = code.difference(pair.old, pair.new, folders)
    alike = pair.old and (found or any_code)
    new = code.as_if_same(pair.new, pair.old[0]) if alike else pair.new
    obstacle = f"{found.reason}; --any-code compares all the same" if found and found.changed else ""
    case = judge(pair.workload, pair.target, pair.old, new, rule, changed="" if any_code else obstacle)
    said = found.note if found and (any_code or not obstacle) else ""
    return replace(case, notes=(said, *case.notes)) if said else case


def cases_in(run: Run, environment: str) -> Cases:
    """With the cases that were planned and never attempted."""
    cases: Cases = {
        (p.workload, p.target): []
        for p in run.manifest.planned
        if p.environment == environment and not p.twin
    }
    for record in run.records:
        if record.case.environment.label == environment and record.case.workload.reseeded is None:
            cases.setdefault((record.case.workload.label, record.case.target), []).append(record)
    return cases


def pair_up(old: Cases, new: Cases, suffix: str = "", *, any_device: bool = False) -> list[Pair]:
    spare = {place: records for place, records in new.items() if place not in old}
    pairs = []
    for (workload, target), records in old.items():
        partner = new.get((workload, target))
        if partner is None and any_device and (other := next((p for p in spare if p[0] == workload), None)):
            pairs.append(Pair(workload, other[1], records, spare.pop(other), target))
            continue
        if partner is None:
            # A scheduler hands out cuda:0 one day and cuda:3 the next.
            kin = (p for p in spare if p[0] == workload and p[1].split(":")[0] == target.split(":")[0])
            place = next(kin, None)
            partner = spare.pop(place) if place else []
        pairs.append(Pair(workload, target + suffix, records, partner))
    return pairs + [Pair(workload, target + suffix, [], side) for (workload, target), side in spare.items()]


def packages(pairs: Sequence[Pair]) -> tuple[PackageChange, ...]:
    """Each script has environments of its own, so a difference may concern only some."""
    users: dict[PackageChange, dict[str, None]] = {}
    scripts = set()
    for pair in pairs:
        old, new = (
            next((r.case for r in side if r.case.environment.python), None) for side in (pair.old, pair.new)
        )
        if old is None or new is None:
            continue
        scripts.add(script := old.workload.name.partition("::")[0])
        for change in package_changes(old.environment, new.environment):
            users.setdefault(change, {})[script] = None
    changes = [c if set(who) == scripts else replace(c, workloads=tuple(who)) for c, who in users.items()]
    foremost = ("python", "tensorflow", "tf-", "keras")
    return tuple(sorted(changes, key=lambda change: (not change.name.startswith(foremost), change.name)))


def releases(pairs: Sequence[Pair]) -> tuple[str, str]:
    """Return each side's TensorFlow and Keras. Scripts with headers may each have their own."""

    def named(package: str, version: str | None) -> str:
        return f"{package} {version}" if version else f"no {package}"

    def words(side: Iterable[Sequence[Record]]) -> str:
        found = (r.case.environment for records in side for r in records[:1] if r.case.environment.python)
        names = (f"{named('TensorFlow', e.tensorflow)} and {named('Keras', e.keras)}" for e in found)
        return "; ".join(dict.fromkeys(names))

    return words(pair.old for pair in pairs), words(pair.new for pair in pairs)


def remarks(pairs: Sequence[Pair], *, apart: bool = False) -> list[str]:
    """How the environments came about, and what else differs between the sides."""
    found = dict.fromkeys(remark for pair in pairs for remark in _remarks(pair, apart))
    return [*found, *isolation_notes(record for pair in pairs for record in (*pair.old, *pair.new))]


def _remarks(pair: Pair, apart: bool) -> Iterator[str]:
    old, new = (next((record for record in side if record.evidence), None) for side in (pair.old, pair.new))
    for name, record in (("Old", old), ("New", new)):
        if record:
            yield from (f"{name}: {note}." for note in record.case.environment.notes)
    if old and new:
        own = CACHE_VARIABLES if old.cold_caches and new.cold_caches else ()  # each attempt has new folders
        if names := sorted({n for n, _ in old.variables.items() ^ new.variables.items() if n not in own}):
            yield f"Variables that differ: {', '.join(names)}."
        both = old.case.workload, new.case.workload
        unknown = {
            n: 0 for w in both for n, v in w.variables.items() if v == REDACTED and not w.withheld.get(n)
        }
        if unknown and apart:
            yield f"These variables were stored as secrets, so they may differ: {', '.join(unknown)}."


def _advice(attempts: int) -> str:
    if attempts < MIN_ATTEMPTS:
        return (
            f"Run both sides with --repeat {MIN_ATTEMPTS} or more; --repeat {MAX_ROUNDS} copes with 5% "
            "noise between processes. `tfrepro check` samples only as far as it must."
        )
    return f"To settle the open cases, run both sides with --repeat {max(MAX_ROUNDS, 2 * attempts)}."


def _match_environments(
    runs: tuple[Run, Run], names: tuple[str, str], chosen: tuple[str | None, str | None]
) -> list[tuple[str, str]]:
    held = [list(dict.fromkeys(case.environment for case in run.manifest.planned)) for run in runs]
    if chosen == (None, None) and set(held[0]) == set(held[1]):
        return [(label, label) for label in held[0]]
    picked = []
    for labels, name, choice, option in zip(held, names, chosen, ("--old-env", "--new-env"), strict=True):
        if choice not in labels and (choice is not None or len(labels) != 1):
            problem = "has several environments" if choice is None else f"has no environment {choice}"
            raise UsageError(f"{name} {problem}; give {option} one of: {', '.join(labels)}")
        picked.append(choice or labels[0])
    return [(picked[0], picked[1])]
