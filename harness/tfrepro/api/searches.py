"""The commands that follow one trouble: `bisect`, `shrink`, `workarounds`, `explain` and `triage`."""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Unpack, cast

from tfrepro import catalog, environments, runner, store
from tfrepro.api import comparing, triaging
from tfrepro.api.keywords import Text, Texts, text, texts, understand
from tfrepro.api.results import SearchResult
from tfrepro.api.runs import perform
from tfrepro.investigations import bisect as bisecting
from tfrepro.investigations import shrink as shrinking
from tfrepro.investigations import sides, stored
from tfrepro.investigations.explaining import explain as locate
from tfrepro.investigations.reduction import reduce
from tfrepro.investigations.search import Budget, Investigation, one_test
from tfrepro.investigations.workarounds import workarounds as try_switches
from tfrepro.model import (
    BUDGET_S,
    REDACTED,
    TRIAGE_BUDGET_S,
    Answer,
    CannotRunError,
    Conclusion,
    Search,
    SearchOptions,
    Start,
    UsageError,
    isolation_notes,
    redact_urls,
)
from tfrepro.reports.answer import word
from tfrepro.trouble.sampler import Sampler

Starts = Literal["fresh", "fork"] | None
Work = Callable[[Investigation, triaging.Word], Answer]
# Checks a search's own options before any folder is made, and returns the search itself.
Plan = Callable[[catalog.Entry, runner.Side, SearchOptions], Work]


def bisect(
    *target: Text,
    good: str | None = None,
    bad: str | None = None,
    package: str | None = None,
    env: Text | None = None,
    **keywords: Unpack[comparing.BisectKeywords],
) -> SearchResult:
    """Find the release of a package, by default TensorFlow, that broke, slowed or fixed one workload.

    Raises UsageError for bad input, CannotRunError if an end cannot be run, and Interrupted on Ctrl-C.
    """

    def plan(_: catalog.Entry, side: runner.Side, own: SearchOptions) -> Work:
        if own.good is None or own.bad is None:
            raise UsageError("bisect needs --good VERSION and --bad VERSION")
        environments.pin(own.package or "tensorflow", "0", side.spec)  # refuses a base that cannot be varied
        releases = bisecting.span(own.package or "tensorflow", own.good, own.bad, side.spec)
        return _alone(lambda investigation: bisecting.bisect(investigation, releases))

    return _search("bisect", target, keywords, plan, {"good": good, "bad": bad, "package": package}, env=env)


def shrink(
    *target: Text,
    boundary: str | None = None,
    budget: float | None = None,
    old: Text | None = None,
    env: Text | None = None,
    start: Starts = None,
    **keywords: Unpack[comparing.SearchKeywords],
) -> SearchResult:
    """Reduce a script's source or a repro's parameters, or find where a trouble begins along `boundary`.

    Raises UsageError, CannotRunError and Interrupted as `bisect` does.
    """

    def plan(entry: catalog.Entry, _: runner.Side, own: SearchOptions) -> Work:
        seconds, name = _budget(own, BUDGET_S).seconds, own.boundary
        if entry.script.report is None and not name:
            if not catalog.source_of(entry.workload).shrinks:
                raise UsageError(f"{entry.script.name} is a saved model, which has no source to shrink")
            return _alone(lambda found: reduce(found, Budget(seconds)))
        least = shrinking.floors(entry, name)

        def search(found: Investigation) -> Conclusion:
            resizer = shrinking.Resizer(found, Budget(seconds))
            return (
                shrinking.boundary(resizer, name, least[name]) if name else shrinking.shrink(resizer, least)
            )

        return _alone(search)

    own = {"boundary": boundary, "budget": budget, "old": old}
    return _search("shrink", target, keywords, plan, own, env=env, start=start)


def workarounds(
    *target: Text,
    old: Text | None = None,
    env: Text | None = None,
    start: Starts = None,
    **keywords: Unpack[comparing.SearchKeywords],
) -> SearchResult:
    """Find the switches that clear one workload's failure, or how its results or costs differ from `old`.

    Raises UsageError, CannotRunError and Interrupted as `bisect` does.
    """
    return _search(
        "workarounds", target, keywords, lambda *_: _alone(try_switches), {"old": old}, env=env, start=start
    )


def explain(
    *target: Text,
    old: Text | None = None,
    env: Text | None = None,
    start: Starts = None,
    **keywords: Unpack[comparing.SearchKeywords],
) -> SearchResult:
    """Say where one workload's trouble comes from: the line, and the op, layer, function or frame.

    Raises UsageError, CannotRunError and Interrupted as `bisect` does.
    """
    return _search("explain", target, keywords, lambda *_: _alone(locate), {"old": old}, env=env, start=start)


def triage(
    *target: Text,
    old: Text | None = None,
    env: Text | None = None,
    start: Starts = None,
    budget: float | None = None,
    include: Texts | None = None,
    **keywords: Unpack[comparing.SearchKeywords],
) -> SearchResult:
    """Find one workload's trouble, take it through every search, and bundle it.

    Raises UsageError, CannotRunError and Interrupted as `bisect` does.
    """

    def plan(_entry: catalog.Entry, _: runner.Side, own: SearchOptions) -> Work:
        allowed = _budget(own, TRIAGE_BUDGET_S)
        for name in (name for name in own.include if not os.path.exists(name) and not keywords.get("resume")):
            raise UsageError(f"--include {name}: no such file or folder")
        return lambda investigation, word: triaging.conduct(investigation, allowed, word, own.include)

    own = {"old": old, "budget": budget, "include": texts(include, "include") or None}
    return _search("triage", target, keywords, plan, own, env=env, start=start)


def _alone(search: Callable[[Investigation], Conclusion]) -> Work:
    return lambda investigation, word: word(None, investigation.conclude(search))


def _budget(options: SearchOptions, default: float) -> Budget:
    seconds = default if options.budget is None else options.budget
    if not (isinstance(seconds, int | float) and 0 < seconds < math.inf):
        raise UsageError(f"--budget must be a positive number, not {seconds!r}")
    return Budget(seconds)


def _search(
    command: str,
    target: tuple[Text, ...],
    keywords: Mapping[str, Any],
    plan: Plan,
    own: Mapping[str, Any],
    **more: object,
) -> SearchResult:
    known = comparing.BisectKeywords if command == "bisect" else comparing.SearchKeywords
    keywords, compared = comparing.split(keywords, known)
    folder = _folder(command, keywords.get("out"), bool(keywords.get("resume")))
    call = understand(target, {**keywords, "out": folder}, **more)
    if call.options.named != 1:
        raise UsageError(f"{command} takes one repro or script, not {call.options.named}")
    for name in ("variant", "device", "env"):
        if len(set(getattr(call.options, name))) > 1:
            raise UsageError(f"{command} takes one --{name}")
    resumed = call.resume and folder and (folder / store.SEARCH).is_file()
    options = store.load_file(folder, store.SEARCH, SearchOptions) if resumed and folder else SearchOptions()
    options = replace(
        options,
        criteria=comparing.criteria(compared, options.criteria),
        old_side=comparing.side(compared, "old", options.old_side if resumed else None),
        new_side=comparing.side(compared, "new", options.new_side if resumed else None),
    )
    given = {n: v if n in ("budget", "include") else text(v, n) for n, v in own.items() if v is not None}
    options = replace(options, **cast(dict[str, Any], given))
    if REDACTED in (options.old or ""):
        raise UsageError("give --old again to resume: it held a secret, which was not stored")
    selection = runner.select(call.options, call.directory)
    entry, side = min(
        selection.cases(), key=lambda c: (not c[1].target.pool[0].is_gpu, c[0].workload.control)
    )
    if side.target.obstacle:
        raise CannotRunError(side.target.obstacle)
    side = replace(side, target=runner.Target(side.target.pool[0].label, side.target.pool[:1]))
    side, old = _sides(entry, side, options, call.directory)
    search, named = plan(entry, side, options), entry
    public = replace(
        options,
        old=options.old and redact_urls(options.old),
        old_side=sides.storable(options.old_side),
        new_side=sides.storable(options.new_side),
    )

    def work(opened: runner.OpenRun) -> None:
        new = sides.resolve(opened, named, side, options.new_side)
        before = old and sides.resolve(opened, named, old, options.old_side)
        ends = bisecting.ends(options, new) if command == "bisect" else (new, before)
        entry = one_test(opened, named, *ends)
        forks = command != "bisect" and call.options.start is not Start.FRESH
        sampler, parent = Sampler(opened.attempt, opened.earlier, forks=forks), opened.store.folder.parent
        seen = stored.known_trouble(parent, opened.workload(entry, new), new.target.pool[0].backend)
        investigation = Investigation(
            entry, new, opened.job, sampler, before, call.options.repeat, seen, options.criteria
        )
        investigation.store, investigation.listener = opened.store, opened.listener

        def worded(step: str | None, found: Search) -> Answer:
            return word(step or command, found, opened.store.load().manifest.options, public)

        answer = search(investigation, worded)
        notes = isolation_notes(sampler.records.values())
        opened.store.save(store.ANSWER, replace(answer, lines=(*answer.lines, *notes)))

    several = command in ("bisect", "triage") or old is not None
    return cast(
        SearchResult, perform(command, call, selection, work, {store.SEARCH: public}, several=several)
    )


def _sides(
    entry: catalog.Entry, base: runner.Side, options: SearchOptions, directory: Path
) -> tuple[runner.Side, runner.Side | None]:
    """Return the side to search and the one to hold it against, if any, each under a label of its own."""
    sides.validate(options.old_side, "old", [entry])
    sides.validate(options.new_side, "new", [entry])
    if options.old is None and not (options.old_side or options.new_side):
        return base, None
    spec = base.spec if options.old is None else environments.parse(options.old, directory)
    labelled = sides.labelled(base.spec, options.new_side), sides.labelled(spec, options.old_side)
    new, old = runner.distinct(labelled)
    return replace(base, spec=new), replace(base, spec=old)


def _folder(command: str, out: Text | None, resume: bool) -> Path | None:
    """Inside another command's run, a search gets a subfolder, which is where `bundle` looks."""
    folder = Path(text(out, "out")) if out else store.latest_folder() if resume else None
    if folder is None or not store.holds_run(folder) or store.load(folder).manifest.command == command:
        return folder
    last, fresh, number = None, folder / command, 1
    while fresh.exists():
        number += 1
        last, fresh = fresh, folder / f"{command}-{number}"
    return last if resume and last else fresh
