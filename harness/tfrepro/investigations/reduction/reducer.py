"""Keep the smallest draft so far, decide which candidates are worth a trial, and confirm the last."""

import contextlib
import os
import shutil
import time
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tfrepro import store, temporary
from tfrepro.diagnosis import OwnCode
from tfrepro.investigations.reduction import passes
from tfrepro.investigations.reduction.draft import Draft, first_draft
from tfrepro.investigations.reduction.guards import Guard
from tfrepro.investigations.reduction.migration import migrate_notes
from tfrepro.investigations.reduction.oracle import Oracle
from tfrepro.investigations.reduction.watching import Watched
from tfrepro.investigations.search import Investigation
from tfrepro.investigations.tracker import Tracker
from tfrepro.model import (
    SMALLEST,
    CannotRunError,
    Record,
    Reduced,
    Shows,
    Trial,
    UsageError,
    file_digest,
)
from tfrepro.model.undecided import OutOfTime, Undecided
from tfrepro.runner import Job, Listener, Runner
from tfrepro.runner.budget import Budget
from tfrepro.trouble.owners import owner_of
from tfrepro.trouble.sampler import Sampler

QUIET_S = 20.0  # after which it says that it is still at work
MOST_DRAFTS = 64  # that are kept to fall back on
COARSE_PASSES = (passes.modules, passes.unused, passes.statements, passes.variables, passes.functions)
FINE_PASSES = (passes.arguments, passes.numbers, passes.chains, passes.expressions)


@dataclass
class _State:
    """What reduction.json holds, for `--resume`. Its drafts keep their secrets, so it lies in sources/."""

    start: str  # the case and the trouble that it is about
    drafts: list[Draft] = field(default_factory=list)  # ever smaller
    rejected: set[str] = field(default_factory=set)
    trials: int = 0
    path: list[tuple[int, int]] = field(default_factory=list)
    prepared: bool = False
    finished: bool = False
    forks: bool = True  # until what forks have accepted fails in a fresh process
    unconfirmed: int = 0
    controlled: str = ""  # the key of the draft that is the one before it, with an eager call added
    written: set[str] = field(default_factory=set)  # digests of the files that were put into the folder


class _Notices(Listener):
    """Trials are too many for a line each."""

    def __init__(self, listener: Listener) -> None:
        self.notice = listener.notice  # type: ignore[method-assign]


class Reducer(contextlib.AbstractContextManager["Reducer"]):
    """Trials are made in a scratch folder. Only the attempts that confirm a draft are stored."""

    def __init__(self, investigation: Investigation, tracker: Tracker, budget: Budget) -> None:
        assert investigation.store
        self._investigation = investigation
        self._tracker = tracker
        self._budget = budget.without(tracker.confirming_s)
        self._store = investigation.store
        witness = tracker.witness
        code = investigation.code(witness)
        self._original_lines = code.lines

        first = first_draft(code, Path(tracker.start.directory))
        # A difference from the old side is worded with its figures, which a resumed search may sharpen.
        trouble = "" if tracker.trouble.needs_old_side else str(tracker.trouble)
        start = f"{witness.case.key} {first.key} {trouble}"
        self.state = _load_state(self._store.folder, _State(start, [first]))
        self._require_own_files()

        self._stack = contextlib.ExitStack()
        scratch = self._stack.enter_context(temporary.folder())
        self._trials = self._stack.enter_context(store.Store(scratch))
        notices = _Notices(investigation.listener)
        self._runner = Runner(self._trials, notices, warm_caches=not witness.cold_caches)
        self._stack.callback(self._runner.close)
        self.oracle = Oracle(
            Sampler(self._attempt), self._jobs, tracker.trouble, witness, _stuck_at(witness, code)
        )
        self._guard: Guard | None = None
        self._said_at = time.monotonic()

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def draft(self) -> Draft:
        return self.state.drafts[-1]

    def small(self, draft: Draft | None = None) -> Investigation:
        """Return a search of a draft, by default the smallest."""
        draft = draft or self.draft
        workload = draft.workload(self._investigation.entry.workload)
        return self._investigation.derived(workload, f"smallest {draft.key[:6]}")

    def run(self) -> Reduced:
        state = self.state
        late = False
        try:
            while True:
                try:
                    self._reduce()
                except OutOfTime:
                    late = True
                self._add_control()
                smallest = self.draft
                record = self._confirmed()
                if late or self.draft is smallest or not self.oracle.forks:
                    break
                # Forks have accepted what fails in a fresh process, so go on without them.
                state.forks = False
                state.finished = False
        except (KeyboardInterrupt, OutOfTime):
            if len(state.drafts) > 1:
                where = self._store.folder / SMALLEST
                self._say(f"The smallest so far is {where}. It is not confirmed yet: go on with --resume.")
            raise
        finally:
            with contextlib.suppress(CannotRunError):  # whatever is being raised says more
                self._store.save(store.REDUCTION, state)
        self._write()
        files = self.draft.beside()
        return Reduced(
            files,
            self.draft.lines,
            self._original_lines,
            self.small().keys(),
            state.trials,
            tuple(state.path),
            needs_args=bool(record.case.workload.args),
            reads=record.evidence.reads if record.evidence else (),
            out_of_time=late,
            unconfirmed=state.unconfirmed,
            works_eagerly=self.draft.key == state.controlled,
        )

    def learn(self) -> None:
        """Set the oracle up on the smallest draft that still has the trouble. Raises Undecided."""
        state = self.state
        self._budget.check()
        state.trials += 1
        while not self.oracle.learn(self.draft, forks=state.forks):
            if len(state.drafts) == 1:
                raise Undecided(_why_not_reducible(self.oracle.last_trial))
            del state.drafts[(len(state.drafts) + 1) // 2 :]
        self._guard = None

    def offer(self, candidate: Draft, *, same_work: bool = False, resized: bool = False) -> bool:
        """Try a draft, and return whether it has become the smallest. `same_work` spares it the guards."""
        state = self.state
        self._budget.check()
        if candidate == self.draft or candidate.key in state.rejected or not _compiles(candidate):
            return False
        if not same_work and not self._guard_allows(candidate):
            return False
        state.trials += 1
        if not self.oracle.shows(candidate, resized=resized):
            state.rejected.add(candidate.key)
            self._report(self.draft.lines)
            return False
        before = self.draft.lines
        self._guard = None
        state.drafts.append(candidate)
        if len(state.drafts) > MOST_DRAFTS:
            del state.drafts[1 : MOST_DRAFTS // 2 : 2]
        self._write()
        self._report(before)
        return True

    def _guard_allows(self, candidate: Draft) -> bool:
        if self._guard is None:
            oracle = self.oracle
            self._guard = Guard(self.draft.trees(), oracle.hazard, oracle.failing_check, oracle.missing)
        return self._guard.allows(candidate.trees())

    def _reduce(self) -> None:
        state = self.state
        if state.finished:
            return
        if self.draft.key == state.controlled:
            state.drafts.pop()
        self.learn()
        if not state.prepared:
            self._prune()
            state.prepared = True
        before = None
        while self.draft is not before:
            before = self.draft
            self._cut_coarsely()
            for fine_pass in FINE_PASSES:
                fine_pass(self)
        state.finished = True

    def _add_control(self) -> None:
        controlled = self.oracle.controlled
        if controlled and controlled.key not in self.state.rejected:
            self.state.drafts.append(controlled)
            self.state.controlled = controlled.key

    def _cut_coarsely(self) -> None:
        """Repeat the coarse passes while they remove lines, since each trial of theirs can gain the most."""
        while True:
            lines = self.draft.lines
            for coarse_pass in COARSE_PASSES:
                coarse_pass(self)
            if self.draft.lines >= lines:
                return

    def _prune(self) -> None:
        with self._runner.workspaces.shared_folder() as folder:
            log = folder / "ran.jsonl"
            watched = Watched(self.draft, log)
            self.state.trials += 1
            if self.oracle.ends_alike(watched.probed()) and log.exists():
                for values in (True, False):
                    if self.offer(watched.pruned(self.oracle.hazard, values=values), same_work=True):
                        break

    def _confirmed(self) -> Record:
        """Go back, in ever longer strides, to a draft that holds in fresh processes. Returns its attempt."""
        drafts = self.state.drafts
        stride = 1
        while True:
            self._say(f"Confirming {SMALLEST} at {self.draft.lines} lines")
            job, old = self._jobs(self.draft)
            trial = self._tracker.trial(job, confirm=True, old=old, altered=self.oracle.altered(self.draft))
            self._investigation.trials[f"{self.draft.lines} lines, {self.draft.key[:6]}"] = trial
            if isinstance(trial, Shows):
                trouble = self._tracker.trouble
                return owner_of(trouble).witness(trouble, trial.records) or trial.records[0]
            if len(drafts) == 1:
                self._write(nothing=True)
                raise Undecided(f"no draft had the trouble in a fresh process: {trial}")
            self.state.rejected.add(self.draft.key)
            self.state.unconfirmed += 1
            del drafts[max(1, len(drafts) - stride) :]
            stride *= 2

    def _jobs(self, draft: Draft) -> tuple[Job, Job | None]:
        return self.small(draft).jobs()

    def _attempt(self, jobs: Sequence[Job]) -> list[Record]:
        records = self._runner.run(jobs)
        for record in records:
            shutil.rmtree(store.attempt_folder(self._trials.folder, record.id))
        return records

    def _require_own_files(self) -> None:
        """Raises UsageError if the user has changed smallest.py or a module, or has put one there."""
        for name in (SMALLEST, *self.draft.names.values()):
            path = self._store.folder / name
            if not os.path.lexists(path):
                continue
            if not (path.is_file() and file_digest(path.read_bytes()) in self.state.written):
                raise UsageError(f"{path} is not as tfrepro wrote it; move it away, and go on with --resume")

    def _write(self, *, nothing: bool = False) -> None:
        """Save the state, and write the smallest draft without its secrets."""
        self._require_own_files()
        scrubber = self._store.scrubber()
        folder = self._store.folder
        files = {}
        for name, text in ({} if nothing else self.draft.beside()).items():
            files[name] = scrubber.source(text).encode()
            self.state.written.add(file_digest(files[name]))
        self._store.save(store.REDUCTION, self.state)  # first, so that it knows every file that is written
        with store.writing(folder):
            for name in {SMALLEST, *self.draft.names.values()} - files.keys():
                (folder / name).unlink(missing_ok=True)
                for parent in _parents(folder, name):
                    with contextlib.suppress(OSError):
                        parent.rmdir()
            for name, data in files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                store.replace_file(folder / name, data)

    def _report(self, before: int) -> None:
        lines = self.draft.lines
        trials = self.state.trials
        if lines < before:
            self.state.path.append((trials, lines))
        if lines < before or time.monotonic() - self._said_at > QUIET_S:
            self._say(f"{SMALLEST}: {lines} lines after {trials} trials and {self._budget.spent_s:.0f} s")

    def _say(self, text: str) -> None:
        self._said_at = time.monotonic()
        self._investigation.listener.notice(text)


def reduce(investigation: Investigation, budget: Budget) -> Reduced:
    with Reducer(investigation, investigation.follow_start(), budget) as reducer:
        return reducer.run()


def _stuck_at(record: Record, code: OwnCode) -> str:
    """Return the user's line at which an attempt's first thread was found, if it has stacks."""
    if not (record.evidence and record.evidence.threads):
        return ""
    place = code.innermost(record.evidence.threads[0].frames)
    return place.code if place else ""


def _why_not_reducible(trial: Trial | None) -> str:
    assert trial
    last = trial.records[-1].result
    if last.obstructed:
        return f"it cannot be reduced: {last.summary}"
    return (
        "rewritten as a plain script, it does not always show the same trouble in one place "
        f"(last seen: {trial})"
    )


def _load_state(folder: Path, fresh: _State) -> _State:
    """Return the stored state if it is about the same start, or else the fresh one."""
    migrate_notes(folder)
    try:
        stored = store.read_json(folder / store.REDUCTION, _State)
    except store.Unreadable:
        return fresh
    return stored if stored.start == fresh.start else replace(fresh, written=stored.written)


def _parents(folder: Path, name: str) -> Iterator[Path]:
    return (folder / parent for parent in Path(name).parents[:-1])


def _compiles(draft: Draft) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            for path, text in draft.files.items():
                compile(text, path, "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return False
    return True
