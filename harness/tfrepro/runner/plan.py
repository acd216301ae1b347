"""A run that is being made: plan its cases, attempt them, or pick up where it stopped."""

import datetime
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tfrepro import __version__, catalog, environments
from tfrepro.model import (
    REDACTED,
    SHORTEST,
    Case,
    Environment,
    Manifest,
    Planned,
    Record,
    Run,
    RunOptions,
    Start,
    UsageError,
    Workload,
    argument_secrets,
    fingerprint,
    is_withheld,
    redact_arguments,
    redact_urls,
    secret_values,
)
from tfrepro.model.options import storing
from tfrepro.runner import suites
from tfrepro.runner.job import Access, Job, Listener
from tfrepro.runner.local import Runner
from tfrepro.runner.selection import Selection, Side
from tfrepro.store import Store

SLOW_TO_PLAN = 100_000  # attempts


class OpenRun:
    """`files` are the command's own settings, which are stored by name along with the first plan."""

    def __init__(
        self,
        store: Store,
        selection: Selection,
        listener: Listener,
        command: str = "run",
        files: Mapping[str, object] | None = None,
    ) -> None:
        self.store, self.selection, self.listener = store, selection, listener
        self._command, self._unsaved = command, dict(files or {})
        options, self._announced = selection.options, False
        self._runner = Runner(store, listener, jobs=options.jobs, warm_caches=options.warm_caches)
        self._environments: dict[tuple[environments.Spec, environments.Needs], Environment | str] = {}
        self.earlier = store.load().made() if store.has_run else {}  # by the case's key and the round
        self._access = Access(
            in_place=command == "run" and self._attempts_each_once(),
            writable=options.writable,
            unconfined=options.unconfined,
            since=time.time(),
        )
        # An earlier release stored these, and its cases have to keep their keys.
        self._stored_openly = {
            text for r in self.earlier.values() for text in _secret_arguments(r.case.workload)
        }

    def close(self) -> None:
        self._runner.close()

    def workload(self, entry: catalog.Entry, side: Side) -> Workload:
        workload = side.apply(entry)
        workload = replace(workload, withheld=self._withheld(workload.variables))
        given = {value for value in argument_secrets(workload.arguments) if len(value) >= SHORTEST}
        if given := given | secret_values(workload.variables):  # a bundle could not know them otherwise
            workload = replace(workload, secret_spans=catalog.source_of(workload).spans_of(given))
        return (
            workload
            if _secret_arguments(workload) <= self._stored_openly
            else workload.withholding_arguments()
        )

    def job(self, entry: catalog.Entry, side: Side) -> Job:
        """Return a case's first attempt. This builds its environment, unless the device is missing anyway."""
        selection, target, workload = self.selection, side.target, self.workload(entry, side)
        found = target.obstacle or self._environment(side.spec, selection.needs(entry, side))
        environment, obstacle = (
            (Environment(side.spec.label, ""), found) if isinstance(found, str) else (found, None)
        )
        source = catalog.source_of(workload)
        requires = source.requires
        if requires and not obstacle and requires not in environment.packages:
            obstacle = f"{requires} is not installed in {environment.label}, and {entry.script.name} needs it"
        case, start = Case(workload, environment, target.pool[0], target.label), selection.options.start
        directory = str(selection.directory)
        job = Job(
            case, 1, selection.limits(entry, side), target.pool, obstacle, start or Start.FRESH, directory
        )
        suite = entry.script.name if source.is_test and workload.target else ""
        return replace(job, suite=suite, position=entry.position, access=self._access)

    def tests(self, entry: catalog.Entry, sides: Sequence[Side]) -> list[catalog.Entry]:
        """Return an entry for each test that a suite has on these sides, or any other entry as it is."""
        if not catalog.source_of(entry.workload).is_test:
            return [entry]
        jobs = [self.job(entry, side) for side in sides]
        self.listener.notice(f"Collecting the tests of {entry.workload.name}")
        return suites.split(
            entry, jobs, self._runner.workspaces, self.listener, on_cluster=self.selection.options.on_cluster
        )

    def collect(self) -> None:
        """Put each suite's tests in its place in the selection. Raises UsageError if one has none."""
        selection = self.selection
        sides = [
            Side(s, target, selection.variables) for target in selection.targets for s in selection.specs
        ]
        entries = {e.workload.label: e for entry in selection.entries for e in self.tests(entry, sides)}
        self.selection = replace(selection, entries=tuple(entries.values()))

    def plan(self, jobs: Sequence[Job]) -> list[Job]:
        """Plan each job's case up to that job's round, and return the attempts that those cases still lack.

        Raises UsageError if the jobs do not fit what the folder already holds.
        """
        store, selection = self.store, self.selection
        now, options = datetime.datetime.now(datetime.UTC), self._storable(selection.options)
        fresh = Manifest(
            now, __version__, self._command, options, str(selection.directory), (), selection.absent
        )
        run = store.load() if store.has_run else Run(fresh, ())
        if run.manifest.command != self._command:
            raise UsageError(f"cannot resume {store.folder}: `tfrepro {run.manifest.command}` made it")
        done = run.made()
        options = _carried_on(run.manifest.options, options, store, begun=bool(done))
        ran = {record.case.place: record.case for record in done.values()}
        planned = {case.place: case for case in run.manifest.planned}
        for job in _last_rounds(jobs):
            case, before = job.case, planned.get(job.case.place)
            if case.place in ran and case.key not in run.keys(ran[case.place]):
                why = job.obstacle or _difference(ran[case.place], case)
                raise UsageError(f"cannot resume {store.folder} with {case.workload.label}: {why}")
            repeats = max(job.repeat, before.repeats if before else 0)
            planned[case.place] = Planned(case.key, *case.place, repeats, case.workload.reseeded is not None)
        self._announce(sum(case.repeats for case in planned.values()))
        for attempt in run.damaged:
            store.set_aside(attempt)
        manifest = replace(run.manifest, options=options, planned=tuple(planned.values()))
        store.save_manifest(_with_other_shards(manifest, selection))
        while self._unsaved:
            store.save(*self._unsaved.popitem())
        cases = {job.case.place: job for job in jobs}
        for job in cases.values():  # now, since people edit a script while it runs
            store.save_source(job.case.workload)
        # Round by round, so that a drift in the machine's speed falls on every case alike.
        return [
            replace(job, repeat=repeat)
            for repeat in range(1, max((case.repeats for case in planned.values()), default=0) + 1)
            for place, job in cases.items()
            if repeat <= planned[place].repeats and (planned[place].key, repeat) not in done
        ]

    def attempt(self, jobs: Sequence[Job]) -> list[Record]:
        """Plan the jobs and make them on this machine. Returns their records, in the same order."""
        self.plan(jobs)
        return self._runner.run(jobs)

    def _attempts_each_once(self) -> bool:
        """Whether no workload is repeated or has several sides, here, in another shard or before a resume."""
        selection = self.selection
        places = {record.case.place for record in self.earlier.values()}
        for entry, side in (*selection.cases(), *selection.cases(own=False)):
            places.add((entry.workload.label, side.target.label, side.spec.label))
        return selection.options.repeat == 1 and len(places) == len({label for label, _, _ in places})

    def _announce(self, attempts: int) -> None:
        if attempts >= SLOW_TO_PLAN and not self._announced:
            self._announced = True
            self.listener.notice(f"Planning {attempts:,} attempts, which takes a while.")

    def _environment(self, spec: environments.Spec, needs: environments.Needs) -> Environment | str:
        """Return the environment, or why it cannot be built."""
        if (spec, needs) not in self._environments:
            try:
                self._environments[spec, needs] = environments.provide(spec, needs, self.listener.notice)
            except environments.BuildError as error:
                self._environments[spec, needs] = str(error)
        return self._environments[spec, needs]

    def _withheld(self, variables: Mapping[str, str]) -> dict[str, str]:
        """Return the variables not to store, each with its fingerprint.

        A resumed run treats a name as its stored attempts do, or its keys would change with the release.
        """
        found = {
            name: fingerprint(name, value) for name, value in variables.items() if is_withheld(name, value)
        }
        for workload in (record.case.workload for record in self.earlier.values()):
            for name in workload.variables.keys() & variables.keys():
                if workload.variables[name] == REDACTED and not workload.withheld.get(name):
                    found[name] = ""
                elif workload.variables[name] == variables[name]:
                    found.pop(name, None)
        return found

    def _storable(self, options: RunOptions) -> RunOptions:
        variables = self.selection.variables
        hidden = dict.fromkeys(self._withheld(variables), REDACTED)
        return replace(
            storing.storable(options),
            args=self._storable_arguments(options.args),
            param=self._storable_arguments(options.param),
            setenv=tuple(f"{name}={redact_urls(value)}" for name, value in (variables | hidden).items()),
        )

    def _storable_arguments(self, given: tuple[str, ...]) -> tuple[str, ...]:
        pairs = zip(given, redact_arguments(given), strict=True)
        return tuple(text if text in self._stored_openly else public for text, public in pairs)


def _last_rounds(jobs: Sequence[Job]) -> list[Job]:
    """One job for each case, since a case's key is slow to make a million times."""
    last: dict[int, Job] = {}
    for job in jobs:
        if job.repeat >= last.get(id(job.case), job).repeat:
            last[id(job.case)] = job
    return list(last.values())


def _secret_arguments(workload: Workload) -> set[str]:
    given = workload.arguments
    return {text for text, public in zip(given, redact_arguments(given), strict=True) if text != public}


def _carried_on(stored: RunOptions, now: RunOptions, store: Store, *, begun: bool) -> RunOptions:
    """The options to remember: the latest limits, and every case that was ever selected."""
    changed = storing.changed_since_begun(stored, now)
    if begun and changed:
        raise UsageError(f"cannot resume {store.folder} with other {changed[0]} than it began with")
    return storing.remembered(stored, now)


def _with_other_shards(manifest: Manifest, selection: Selection) -> Manifest:
    """Each shard describes the whole run, so that a merge can tell what is missing or different."""
    sources = {entry.workload.name: entry.workload.sha256 for entry in selection.entries}
    others = tuple(
        Planned("", entry.workload.label, side.target.label, side.spec.label, selection.options.repeat)
        for entry, side in selection.cases(own=False)
    )
    elsewhere = {case.place: case for case in (*manifest.elsewhere, *others)}
    return replace(manifest, sources=manifest.sources | sources, elsewhere=tuple(elsewhere.values()))


def _difference(old: Case, new: Case) -> str:
    if old.workload.sha256 != new.workload.sha256:
        return "its source has changed"
    if old.workload.modules != new.workload.modules:
        return "a module that it imports from its own folder has changed"
    if (old.workload.code, old.workload.data) != (new.workload.code, new.workload.data):
        return "its project's code or its model has changed"
    if old.workload.key != new.workload.key:
        return "its parameters, arguments, variables or memory cap differ from the stored ones"
    if old.environment.key != new.environment.key:
        hint = f" (try --as-of {old.environment.as_of})" if old.environment.as_of else ""
        return f"the packages in {new.environment.label} have changed{hint}"
    return f"it ran on {old.device.name}, and this is {new.device.name}"
