"""The command to run next for each cause of a comparison, ready to paste in the working folder."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tfrepro.catalog import source_of
from tfrepro.investigations.switches import legacy_keras_applies
from tfrepro.model import (
    CHECK_BUDGET_S,
    LEGACY_KERAS,
    MAX_ROUNDS,
    REDACTED,
    THRESHOLD,
    CaseComparison,
    Cause,
    Change,
    CheckEnvironments,
    CheckOptions,
    CompareOptions,
    Comparison,
    Criteria,
    FolderOptions,
    Record,
    Run,
    RunOptions,
    SearchOptions,
    SideOptions,
    SourceKind,
    Workload,
    short_path,
)
from tfrepro.model.options.comparing import ThresholdOption
from tfrepro.model.options.declaration import Options, fields_of
from tfrepro.model.options.tables import WorkloadTable
from tfrepro.reports.rerun import as_typed, command_line, quoted


@dataclass(frozen=True)
class _Judging:
    """The options that `compare` and `check` share."""

    threshold: ThresholdOption = THRESHOLD
    criteria: Criteria = Criteria()  # noqa: RUF009 - it is frozen


def after_check(
    comparison: Comparison, options: CheckOptions, folder: Path, run: Run, *, is_incomplete: bool
) -> Comparison:
    """Return a check's comparison with a command for each cause that has one."""
    cases = {case.label: case for case in comparison.cases}
    records = {record.id: record for record in run.records}
    causes = []
    with_keras_2 = ""
    for cause in comparison.causes:
        case = cases[cause.cases[0]]
        old, new = (records.get(attempt) for attempt in cause.attempts)
        if old and new and _has_clear_old_side(case) and legacy_keras_applies(old, new):
            with_keras_2 = _with_keras_2(options, run)
        command = ""
        if case.change is Change.INCONCLUSIVE or (case.out_of_time and not case.troubles):
            command = _resume(case, options, folder, run, is_incomplete)
        elif case.troubles and all(trouble.known_changes for trouble in case.troubles):
            command = _accept(comparison, options, folder, run)
        elif new and _has_something_to_follow(case):
            own = _accepting(options.of(case.workload), case.known_changes)  # it is to follow the rest
            command = _follow_check(case, new, own, folder, run)
        causes.append(replace(cause, command=command))
    return replace(comparison, causes=tuple(causes), with_keras_2=with_keras_2)


def after_compare(comparison: Comparison, options: CompareOptions, old_run: Run, new_run: Run) -> Comparison:
    """Return the comparison of two runs with a command for each cause that has one."""
    cases = {case.label: case for case in comparison.cases}
    old_records = {record.id: record for record in old_run.records}
    new_records = {record.id: record for record in new_run.records}
    causes: list[Cause] = []
    for cause in comparison.causes:
        old = old_records.get(cause.attempts[0])
        new = new_records.get(cause.attempts[1])
        command = ""
        if old and new:
            old_environment = _old_environment(old, old_run, new, new_run)
            command = _follow_compare(cases[cause.cases[0]], old_environment, new, options, new_run)
        causes.append(replace(cause, command=command))
    return replace(comparison, causes=tuple(causes))


def _has_something_to_follow(case: CaseComparison) -> bool:
    return bool(case.troubles) or case.always_fails


def _has_clear_old_side(case: CaseComparison) -> bool:
    """A search refuses an old side that fails too."""
    return case.change in (Change.RESULTS_CHANGED, Change.REGRESSED)


def _resume(case: CaseComparison, options: CheckOptions, folder: Path, run: Run, is_incomplete: bool) -> str:
    """Return the command that samples on, or "" if further attempts would not help."""
    has_attempts_left = case.out_of_time or is_incomplete
    if not (has_attempts_left or case.open):
        return ""
    cap = 2 * options.of(case.workload).cap
    own = _only_with_secrets(options, CheckOptions("", "", options.threshold, options.least, cap))
    if case.out_of_time and not case.ran_on_both_sides:  # the same budget would end the same way
        spent_s = options.of(case.workload).budget or CHECK_BUDGET_S
        own = replace(own, budget=10 * spent_s)
    without = ("threshold", "max-repeat") if has_attempts_left else ("threshold",)
    return _resumed_check(own, folder, run, without)


def _resumed_check(own: CheckOptions, folder: Path, run: Run, without: Sequence[str]) -> str:
    """Return `check --resume` with these options. Secrets were not stored, so they have to be given again."""
    run_options = _only_with_secrets(run.manifest.options, RunOptions())
    environments = CheckEnvironments(*run_options.env[:2])
    where = FolderOptions(short_path(folder), resume=True)
    return command_line("check", where, environments, own, run_options, without=without)


def _accept(comparison: Comparison, options: CheckOptions, folder: Path, run: Run) -> str:
    """Return the command that judges the check again, with every known change that it named accepted."""
    names = []
    for case in comparison.cases:  # the flag takes the place of what a workload's table accepts
        names += [*options.of(case.workload).criteria.accept, *case.known_changes]
    accept = _accepting(options, names).criteria.accept
    blank = CheckOptions("", "", options.threshold, options.least, options.cap, Criteria(accept=accept))
    own = _only_with_secrets(options, blank)
    return _resumed_check(own, folder, run, without=("threshold", "max-repeat"))


def _accepting(options: CheckOptions, names: Sequence[str]) -> CheckOptions:
    accept = tuple(sorted({*options.criteria.accept, *names}))
    return replace(options, criteria=replace(options.criteria, accept=accept))


def _with_keras_2(options: CheckOptions, run: Run) -> str:
    """Return the same check, with Keras 2 on the new TensorFlow."""
    given = run.manifest.options
    new_side = replace(options.new_side, switch=(*options.new_side.switch, LEGACY_KERAS))
    own = replace(options, new_side=new_side, criteria=replace(options.criteria, accept=()))
    typed = given.env[:1] if options.upgrade else given.env[:2]  # --upgrade makes the new side from the old
    environments = CheckEnvironments(*typed)
    without = ["threshold"] if options.threshold == THRESHOLD else []
    if options.cap == MAX_ROUNDS:
        without.append("max-repeat")
    return _in_directory(
        command_line("check", replace(given, env=()), environments, own, without=without), run
    )


def _only_with_secrets(stored: Options, blank: Options) -> Options:
    for field in fields_of(type(stored)):
        if REDACTED in str(field.value_in(stored)):
            blank = field.set_in(blank, field.value_in(stored))
    return blank


def _follow_check(case: CaseComparison, new: Record, options: CheckOptions, folder: Path, run: Run) -> str:
    typed = run.manifest.options.env
    run_options = replace(_selecting(case, new, run), env=typed[-1:])
    if options.upgrade:  # only the environment that the check built has those very packages
        run_options = replace(run_options, env=(_from_home(new.case.environment.python),))
    if not _has_clear_old_side(case):
        return _search(case, _on_side(run_options, options.new_side), SearchOptions(), folder, run)
    if options.old_side.device or options.new_side.device:
        run_options = replace(run_options, device=run.manifest.options.device)
    old = typed[0] if typed else None
    if options.upgrade and not typed:
        old = _from_home(_python_of(run, options.old))
    own = SearchOptions(
        old=old, criteria=options.criteria, old_side=options.old_side, new_side=options.new_side
    )
    return _search(case, run_options, own, folder, run)


def _follow_compare(case: CaseComparison, old: str, new: Record, options: CompareOptions, run: Run) -> str:
    """`old` names the old side's environment, or is empty if no search could set that side up."""
    environment = _typed_environment(new, run)
    run_options = replace(_selecting(case, new, run), env=(environment,))
    folder = Path(options.new)
    if case.change is Change.INCONCLUSIVE and old:
        sides = CheckEnvironments(old, environment)
        command = command_line("check", run_options, sides, _Judging(options.threshold, options.criteria))
        return _in_directory(command, run)
    if case.change is Change.INCONCLUSIVE or not _has_something_to_follow(case):
        return ""
    if old and _has_clear_old_side(case):
        return _search(case, run_options, SearchOptions(old=old, criteria=options.criteria), folder, run)
    if case.troubles and case.troubles[0].needs_old_side:
        return ""
    return _search(case, run_options, SearchOptions(), folder, run)


def _old_environment(old: Record, old_run: Run, new: Record, new_run: Run) -> str:
    """Return what names the old run's environment, if that alone sets the two runs apart."""
    old_options, new_options = old_run.manifest.options, new_run.manifest.options
    built_alike = (old_options.extra, old_options.as_of) == (new_options.extra, new_options.as_of)
    if not built_alike or not old.case.workload.same_as(new.case.workload):
        return ""
    typed = _typed_environment(old, old_run)
    return "" if typed == _typed_environment(new, new_run) else typed


def _typed_environment(record: Record, run: Run) -> str:
    typed = run.manifest.options.env
    labels = list(dict.fromkeys(case.environment for case in run.manifest.planned))
    label = record.case.environment.label
    if len(typed) == len(labels) and label in labels:
        return typed[labels.index(label)]
    return _from_home(as_typed(record.case.environment))


def _python_of(run: Run, label: str) -> str:
    environments = [record.case.environment for record in run.records]
    return next(environment.python for environment in environments if environment.label == label)


def _selecting(case: CaseComparison, record: Record, run: Run) -> RunOptions:
    """Return the run's options, narrowed to the workload and the device of one attempt."""
    workload = record.case.workload
    table = _table_of(workload, run)
    given = table.over(run.manifest.options) if table else run.manifest.options
    options = _with_name_of(given, _naming(workload, table, run))
    # A model's first argument is its own path.
    args = workload.args[1:] if workload.kind is SourceKind.MODEL else workload.args
    params = [text for text in given.param if text.partition("=")[0].strip() in workload.params]
    variants = (workload.variant,) if workload.variant else ()
    options = replace(options, args=args, param=tuple(params), variant=variants, jobs=None)
    if given.device or len({planned.target for planned in run.manifest.planned}) > 1:
        options = replace(options, device=(record.case.device.label,))
    if case.cut:
        options = replace(options, max_steps=case.cut.step)
    return options


def _table_of(workload: Workload, run: Run) -> WorkloadTable | None:
    """Return the table that lists a workload. A test has that of the smallest suite that holds it."""
    tables = run.manifest.options.workload
    directory = run.manifest.directory
    for table in tables:
        if table.title == workload.name:
            return table
    if source_of(workload).is_test:
        own = os.path.normpath(os.path.join(directory, workload.name))
        suites = {}
        # Of two tables for one suite, the one with this test's arguments comes last.
        for table in sorted(tables, key=lambda each: tuple(each.settings.get("args", ())) == workload.args):
            if table.path:
                suites[os.path.normpath(os.path.join(directory, table.path))] = table
        holding = [path for path in suites if f"{own}/".startswith((f"{path}/", f"{path}::", f"{path}["))]
        return suites[max(holding, key=len)] if holding else None
    for table in tables:
        is_its_file = table.path and short_path(Path(directory, table.path)) == short_path(workload.path)
        if is_its_file and not table.name:
            return table
    return None


def _naming(workload: Workload, table: WorkloadTable | None, run: Run) -> RunOptions:
    """Return options that do no more than name a workload, under the label that it has in this run."""
    given = run.manifest.options
    if table and table.name == workload.name:
        return RunOptions(workload=(replace(table, settings={}),))
    if workload.kind is SourceKind.MODULE:
        return RunOptions(module=(workload.target,))
    if workload.kind is SourceKind.COMMAND:
        return RunOptions(entry=(workload.target,))
    is_built_in = not given.named or workload.name in (*given.targets, table.path if table else "")
    if workload.kind is SourceKind.SCRIPT and not is_built_in:  # its name lacks the folder and the suffix
        return RunOptions(targets=(short_path(workload.path, run.manifest.directory),))
    return RunOptions(targets=(workload.name,))


def _with_name_of(options: RunOptions, named: RunOptions) -> RunOptions:
    return replace(
        options, targets=named.targets, module=named.module, entry=named.entry, workload=named.workload
    )


def _on_side(options: RunOptions, side: SideOptions) -> RunOptions:
    """Return the options with a side's own device and variables, for a search that has no other side."""
    device = (side.device,) if side.device else options.device
    return replace(options, device=device, setenv=(*options.setenv, *side.setenv))


def _search(case: CaseComparison, options: RunOptions, own: SearchOptions, folder: Path, run: Run) -> str:
    """A failure has its line already. A changed result or a cost has yet to be traced to its source."""
    command = "explain" if case.troubles and case.troubles[0].needs_old_side else "triage"
    out = FolderOptions(short_path(folder, _directory(run)))
    # The workload and its two sides come first.
    named = _with_name_of(RunOptions(), options)
    sides = SearchOptions(old=own.old), RunOptions(env=options.env)
    others = replace(own, old=None), replace(_with_name_of(options, RunOptions()), env=())
    return _in_directory(command_line(command, named, *sides, *others, out), run)


def _directory(run: Run) -> str:
    """Return the folder that the run's relative paths start from. If that is gone, this may be its copy."""
    directory = run.manifest.directory
    return directory if os.path.isdir(directory) else "."


def _in_directory(command: str, run: Run) -> str:
    directory = _directory(run)
    if os.path.samefile(directory, "."):
        return command
    return f"cd {quoted(short_path(directory))} && {command}"


def _from_home(path: str) -> str:
    """Return an interpreter's path without the user's name. tfrepro expands the tilde itself."""
    home = os.path.join(os.path.expanduser("~"), "")
    return f"~/{path.removeprefix(home)}" if path.startswith(home) else path
