"""`run`, `check` and `compare`, and opening what any command has stored."""

import contextlib
import importlib
import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Unpack, cast

from tfrepro import environments, runner, store
from tfrepro.api import comparing
from tfrepro.api.keywords import Call, RunKeywords, Text, Texts, fraction, text, texts, understand
from tfrepro.api.results import (
    BundleResult,
    CommandResult,
    ComparisonResult,
    Interrupted,
    RunResult,
    SearchResult,
)
from tfrepro.investigations import check as checking
from tfrepro.investigations import sides, stored
from tfrepro.model import (
    MAX_ROUNDS,
    MIN_ATTEMPTS,
    REDACTED,
    THRESHOLD,
    CannotRunError,
    CheckOptions,
    Comparison,
    Criteria,
    ExitCode,
    Run,
    SideOptions,
    Start,
    UsageError,
    Verification,
    redact_urls,
)
from tfrepro.model.bounds import MOST_ATTEMPTS, require_count
from tfrepro.reports.progress import LiveProgress
from tfrepro.runner import slurm


def run(*targets: Text, **keywords: Unpack[RunKeywords]) -> RunResult:
    """Run repros or your own work, or with none every built-in repro, and store what happens.

    A workload that fails is a result, not an error. Raises UsageError for bad input, CannotRunError if no
    case can be run or the disk is full, and Interrupted on Ctrl-C.
    """
    call = understand(targets, keywords, RunKeywords)
    selection = runner.select(options := call.options, call.directory)
    if options.on_cluster:
        slurm.require_slurm(options, call.folder)

    def work(opened: runner.OpenRun) -> None:
        opened.collect()
        cases = [replace(opened.job(*case), repeat=options.repeat) for case in opened.selection.cases()]
        if cases and all(job.obstacle for job in cases):
            raise CannotRunError(cases[0].obstacle)
        for obstacle in filter(None, dict.fromkeys(job.obstacle for job in cases)):
            opened.listener.notice(obstacle)
        jobs = opened.plan(cases)
        if any(not job.access.in_place for job in jobs):
            opened.listener.notice(
                "With repeats or several sides, each attempt has files of its own. "
                "What it writes is kept only under a --writable PATH."
            )
        if options.start is Start.FORK:  # load pandas while the first template loads TensorFlow
            threading.Thread(target=importlib.import_module, args=["tfrepro.reports.files"]).start()
        if not cases:
            opened.listener.notice(f"Shard {options.shard} has no cases; the others hold them all.")
        if options.on_cluster:
            slurm.SlurmRunner(opened.store, opened.listener, options).run(jobs)
        else:
            opened.attempt(jobs)

    return cast(RunResult, perform("run", call, selection, work, several=len(selection.specs) > 1))


def check(
    *targets: Text,
    old: Text | None = None,
    new: Text | None = None,
    upgrade: Texts | None = None,
    threshold: float | str | None = None,
    max_repeat: int | None = None,
    jobs: int | None = None,
    no_turns: bool = False,
    **keywords: Unpack[comparing.CheckKeywords],
) -> ComparisonResult:
    """Run the targets on two sides in turn, and judge whether the new one is worse.

    `threshold` is in percent. Raises UsageError, CannotRunError and Interrupted as `run` does.
    """
    limit, (common, own) = fraction(threshold), comparing.split(keywords, comparing.CheckKeywords)
    upgrades = texts(upgrade, "upgrade")
    if (upgrades or any(name.startswith(("old_", "new_")) for name in own)) and new is None:
        new = old
    call = understand(targets, common, env=[*texts(old, "old"), *texts(new, "new")], jobs=jobs)
    earlier = None
    if call.resume and call.folder and store.holds_run(call.folder):
        if (command := store.load(call.folder).manifest.command) != "check":
            raise UsageError(f"cannot resume {call.folder}: `tfrepro {command}` made it")
        earlier = store.load_file(call.folder, store.CHECK, CheckOptions)
    old_side = comparing.side(own, "old", earlier.old_side if earlier else None)
    new_side = comparing.side(own, "new", earlier.new_side if earlier else None)
    if REDACTED in " ".join(upgrades := upgrades or (earlier.upgrade if earlier else ())):
        raise UsageError("give --upgrade again to resume: a secret there was not stored")
    if len(call.options.env) != 2 and (call.options.env or not (old_side or new_side or upgrades)):
        raise UsageError("give both --old and --new, or --old and --upgrade (see `tfrepro check --help`)")
    selection = _two_sides(runner.select(call.options, call.directory), old_side, new_side, upgrades)
    labels, least = [spec.label for spec in selection.specs], max(MIN_ATTEMPTS, call.options.repeat)
    base = earlier or CheckOptions(labels[0], labels[1], THRESHOLD, MIN_ATTEMPTS, MAX_ROUNDS)
    if [base.old, base.new] != labels:
        raise UsageError(f"cannot resume with other environments: the check was of {base.old} and {base.new}")
    if max_repeat is not None and not (isinstance(max_repeat, int) and max_repeat >= least):
        raise UsageError(f"--max-repeat must be at least {least}, not {max_repeat!r}")
    require_count("--max-repeat", max_repeat, MOST_ATTEMPTS)
    options = replace(
        base,
        threshold=limit or base.threshold,
        least=least,
        cap=max_repeat or max(base.cap, least),
        criteria=comparing.criteria(own, base.criteria),
        old_side=old_side,
        new_side=new_side,
        turns=base.turns and not no_turns,
        upgrade=tuple(map(redact_urls, upgrades)),
    )
    public = replace(options, old_side=sides.storable(old_side), new_side=sides.storable(new_side))

    def work(opened: runner.OpenRun) -> None:
        if (call.options.jobs or 1) > 1 and any(not target.pool[0].is_gpu for target in selection.targets):
            opened.listener.notice("With --jobs, speed and memory are not compared on the CPU.")
        checking.check(opened, options)

    return cast(ComparisonResult, perform("check", call, selection, work, {store.CHECK: public}))


def _two_sides(
    selection: runner.Selection, old: SideOptions, new: SideOptions, upgrades: tuple[str, ...]
) -> runner.Selection:
    """Return the selection with exactly two environments, each labelled as its side."""
    sides.validate(old, "old", selection.entries)
    sides.validate(new, "new", selection.entries)
    # One environment stands on both sides if only their settings differ, or to measure a machine's noise.
    specs = selection.specs if len(selection.specs) == 2 else selection.specs * 2
    if upgrades:
        specs = specs[0], environments.upgraded(specs[1], upgrades, selection.directory)
    selection = replace(selection, specs=runner.distinct(map(sides.labelled, specs, (old, new))))
    if not (old.device or new.device):
        return selection
    if len(selection.options.device) > 1:
        raise UsageError("with --old-device or --new-device, give at most one --device")
    usual = max(selection.targets, key=lambda target: target.pool[0].is_gpu)
    return replace(selection, targets=(usual if usual.obstacle else runner.target_of(usual.pool[0].label),))


def compare(
    old: Text,
    new: Text,
    *,
    threshold: float | str | None = None,
    old_env: str | None = None,
    new_env: str | None = None,
    out: Text | None = None,
    any_code: bool = False,
    **keywords: Unpack[comparing.CriteriaKeywords],
) -> ComparisonResult:
    """Judge two stored runs against each other. Files are written only if `out` is given.

    Raises UsageError if a folder holds no run or `out` is unfit, and CannotRunError if writing fails.
    """
    from tfrepro.reports.files import write_comparison  # pandas is slow to load

    old, new = text(old, "old"), text(new, "new")
    limit, folder = fraction(threshold) or THRESHOLD, Path(text(out, "out")) if out else None
    if folder and store.holds_run(folder) and store.load(folder).manifest.command == "check":
        raise UsageError(f"{folder} holds a check with a comparison of its own; choose another --out")
    criteria = comparing.criteria(comparing.split(keywords, comparing.CriteriaKeywords)[1], Criteria())
    before, after = store.load(Path(old)), store.load(Path(new))
    comparison = checking.compare_runs(
        before, after, (str(Path(old)), str(Path(new))), limit, (old_env, new_env), criteria, any_code
    )
    if folder:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"cannot write to {folder}: {error.strerror}") from None
        sides = (Path(old), before, old_env), (Path(new), after, new_env)
        write_comparison(
            comparison, folder, *(() if store.holds_run(folder) else sides)
        )  # a run keeps its page
    records = tuple({record.id: record for record in (*before.records, *after.records)}.values())
    return ComparisonResult(
        exit_code=comparison.exit_code, folder=folder, records=records, comparison=comparison
    )


def report(folder: Text, *more: Text, out: Text | None = None) -> CommandResult:
    """Write the tables of a run, a check or a search again, and return its result.

    Several runs, or one with `out`, are first merged into a new folder. Raises UsageError as `load` does.
    """
    from tfrepro.reports.files import write_tables  # pandas is slow to load

    paths = [Path(text(each, "folder")) for each in (folder, *more)]
    path = store.merge(paths, Path(text(out, "out")) if out else None) if more or out else paths[0]
    opened = store.load(path)
    result = _result(path, opened)
    try:
        write_tables(opened, path, getattr(result, "comparison", None), getattr(result, "answer", None))
    except CannotRunError as error:
        return replace(
            result, exit_code=ExitCode.worst([result.exit_code, error.exit_code]), unwritten=str(error)
        )
    return result


def load(folder: Text | None) -> CommandResult:
    """Return the result that a command left in a folder, and write nothing.

    Raises UsageError if the folder holds none, or if it is damaged or from a newer tfrepro.
    """
    if folder is None:
        raise UsageError("this result has no folder: give the command an `out`")
    path = Path(text(folder, "folder"))
    if not store.holds_run(path) and (path / store.COMPARISON).is_file():
        comparison = store.load_file(path, store.COMPARISON, Comparison)
        return ComparisonResult(exit_code=comparison.exit_code, folder=path, comparison=comparison)
    if not store.holds_run(path) and (path / store.VERIFICATION).is_file():
        found, archive = store.load_file(path, store.VERIFICATION, Verification), Path(f"{path}.zip")
        return BundleResult(exit_code=found.exit_code, folder=path, archive=archive, verification=found)
    return _result(path, store.load(path))


def perform(
    command: str,
    call: Call,
    selection: runner.Selection,
    work: Callable[[runner.OpenRun], None],
    files: Mapping[str, object] | None = None,
    *,
    several: bool = True,
) -> CommandResult:
    """Do a command's work in its folder. The finished attempts get their tables however it ends."""
    with store.Store(call.folder, resume=call.resume) as opened:
        try:
            with (
                listening(call.progress, several) as listener,
                contextlib.closing(runner.OpenRun(opened, selection, listener, command, files)) as open_run,
            ):
                work(open_run)
        except (KeyboardInterrupt, CannotRunError) as error:
            result = report(opened.folder) if opened.has_run else None
            if result and isinstance(error, KeyboardInterrupt):
                raise Interrupted(result) from None
            raise
        return report(opened.folder)


def listening(progress: bool, several: bool) -> contextlib.AbstractContextManager[runner.Listener]:
    """`several` says that the attempts have more than one environment."""
    return LiveProgress(show_environment=several) if progress else contextlib.nullcontext(runner.Listener())


def _result(folder: Path, run: Run) -> CommandResult:
    if comparison := stored.load_comparison(folder, run):
        return ComparisonResult(
            exit_code=comparison.exit_code, folder=folder, records=run.records, comparison=comparison
        )
    if run.manifest.command == "run":
        troubles = {case.witness.case.label: case.trouble for case in stored.troubled_cases(folder, run)}
        return RunResult(
            exit_code=run.exit_code, folder=folder, records=run.records, run=run, troubles=troubles
        )
    answer = stored.load_search(folder, run).answer if (folder / store.ANSWER).is_file() else None
    code = ExitCode.OK if answer and answer.decided else ExitCode.UNDECIDED
    return SearchResult(exit_code=code, folder=folder, records=run.records, run=run, answer=answer)
