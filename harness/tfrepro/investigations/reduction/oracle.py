"""Try drafts for a trouble as cheaply as they will show it: in forks, and under short limits."""

import ast
import re
from collections.abc import Callable
from dataclasses import replace

from tfrepro.diagnosis import root_cause
from tfrepro.diagnosis.raisers import is_op_error
from tfrepro.investigations.reduction.control import with_control
from tfrepro.investigations.reduction.draft import Draft
from tfrepro.investigations.reduction.guards import A_FILE, Hazard
from tfrepro.model import Activity, Kind, Limits, Outcome, Record, Shows, Start, Trial, Trouble, subject_key
from tfrepro.runner import Job, unforkable
from tfrepro.supervisor import available_mib
from tfrepro.trouble.attempts import Records
from tfrepro.trouble.failures import places
from tfrepro.trouble.owners import owner_of
from tfrepro.trouble.protocol import Altered, Effort, Standard
from tfrepro.trouble.sampler import Sampler
from tfrepro.trouble.source import Source, WrittenSource

Jobs = Callable[[Draft], tuple[Job, Job | None]]  # a draft on the troubled side, and on the old one

SLACK = 3.0  # a trial may take this many times as long as the original
SLACK_S = 5.0  # and this much more
SLACK_MIB = 1024.0  # likewise for memory, since a cut can make a launcher start itself without end
SHORT_STALLS_S = (2.0, 10.0)
MISS = 0.2  # the chance of passing over a draft that has an intermittent failure

_FILE_ERRORS = (
    "FileNotFoundError",
    "FileExistsError",
    "IsADirectoryError",
    "NotADirectoryError",
    "PermissionError",
    "NotFoundError",  # these two are TensorFlow's
    "AlreadyExistsError",
)


class Oracle:
    """Asks the trouble's owner about each draft. `learn` comes first."""

    def __init__(
        self, sampler: Sampler, jobs: Jobs, trouble: Trouble, witness: Record, stuck_at: str
    ) -> None:
        """`witness` is an attempt of the original with the trouble, and `stuck_at` its line if it hung."""
        self._sampler = sampler
        self._jobs = jobs
        self._trouble = trouble
        self._witness = witness
        self._stuck_at = stuck_at
        self._hangs = witness.result.outcome in (Outcome.HANG, Outcome.TIMEOUT)
        self._limits = witness.limits
        self._examples: Records = ()  # attempts of the draft that it has learned from
        self._examples_source = Source()
        self._accepted = witness  # the attempt of the last draft that had the trouble

        self.forks = False
        self.controlled: Draft | None = None  # the last draft that had it, with an eager call that works
        self.last_trial: Trial | None = None
        self.failing_check: ast.stmt | None = None  # the user's own check, if that is what fails
        self.missing = ""  # what an error says is not there

    @property
    def hazard(self) -> Hazard | None:
        """The trouble that a cut could make by itself, if this is such a one."""
        if self._hangs:
            return Hazard.HANG
        if self._trouble.is_about_memory:
            return Hazard.MEMORY
        is_a_defect = self._witness.ok and not self._trouble.needs_old_side
        if is_a_defect and self._witness.result.finding(Kind.RESTORE_FAILURE):
            return Hazard.LOST_STATE
        return None

    def learn(self, draft: Draft, *, forks: bool) -> bool:
        """Find the cheapest way in which a draft shows the trouble, and return whether there is any."""
        job, _ = self._jobs(draft)
        can_fork = owner_of(self._trouble).shows_in_forks(self._trouble) and not unforkable(job.case)
        ways = [True, False] if forks and can_fork else [False]
        self.controlled = None
        for forked in ways:
            for limits in self._limits_to_try():
                self.forks = forked
                self._limits = limits
                if self._learn_place(draft) and self.shows(draft):
                    self._limits = self._fitted(limits, draft)
                    self.controlled = self._with_working_control(draft, self._accepted)
                    return True
        return False

    def shows(self, draft: Draft, *, resized: bool = False) -> bool:
        """Run a draft. `resized` allows other numbers in an error's message."""
        record = self._showing(draft, self.altered(draft, resized=resized))
        if record is None:
            return False
        if self.controlled:  # a cut must not turn the graph's fault into one of the input
            controlled = self._with_working_control(draft, record)
            if controlled is None:
                return False
            self.controlled = controlled
        self._accepted = record
        _, old = self._jobs(draft)
        if old is None:  # otherwise the old side, where it works, tells whether the reduction broke it
            self.failing_check = _failing_check(draft, record)
            self.missing = _missing(record)
        return True

    def altered(self, draft: Draft, *, resized: bool = True) -> Altered:
        """Return what the owner needs to tell a draft's trouble from a lookalike."""
        return Altered(
            witness=self._witness,
            source=_source(draft),
            examples=self._examples,
            examples_source=self._examples_source,
            cut_down=True,
            same_sizes_as=None if resized else self._accepted,
        )

    def ends_alike(self, draft: Draft) -> bool:
        """Run a draft that is slowed by probes, and return whether it came as far as the original."""
        job, _ = self._trial_jobs(draft)
        limits = replace(job.limits, deadline_s=SLACK * job.limits.deadline_s)
        [[record]] = self._sampler.sample([replace(job, limits=limits)], 1)
        return record.result.outcome is self._witness.result.outcome

    def _showing(self, draft: Draft, altered: Altered) -> Record | None:
        """Return an attempt of a draft that has the trouble, if it has it."""
        job, old = self._trial_jobs(draft)
        standard = Standard(Effort.GLANCE, risk=MISS, other_work=True, altered=altered)
        self.last_trial = self._sampler.assess(self._trouble, old, job, standard)
        if isinstance(self.last_trial, Shows):
            return owner_of(self._trouble).witness(self._trouble, self.last_trial.records)
        return None

    def _with_working_control(self, draft: Draft, record: Record) -> Draft | None:
        """Return a draft with its failing call made eagerly first, if an op's error comes only after that."""
        raised = record.evidence.raised if record.evidence else None
        if raised is None or not is_op_error(raised):
            return None
        controlled = with_control(draft, raised.frames)
        if controlled is None:
            return None
        failing = self._showing(controlled.draft, self.altered(controlled.draft))
        if not (failing and failing.evidence and failing.evidence.raised):
            return None
        return None if controlled.fails_in_control(failing.evidence.raised.frames) else controlled.draft

    def _learn_place(self, draft: Draft) -> bool:
        """Keep attempts that show where the trouble lies in a draft, and return whether there are any."""
        self._examples = ()
        first = self._showing(draft, self.altered(draft))
        if first is None:
            return False
        self._accepted = first
        self._examples = [first]
        self._examples_source = _source(draft)
        if self._hangs or first.result.outcome is Outcome.CRASH:  # two attempts tell which threads matter
            job, _ = self._trial_jobs(draft)
            [records] = self._sampler.sample([job], first.repeat + 1)
            if owner_of(self._trouble).witness(self._trouble, records[-1:]):
                self._examples = [first, records[-1]]
        if not self._hangs:
            return True
        # A short limit may have ended it in an ordinary wait before the real one.
        shortened = self._limits.blocked_s < self._witness.limits.blocked_s
        if shortened and not _is_at(draft, first, self._stuck_at):
            return False
        return bool(places.lasting_marks(self._examples, self._examples_source))

    def _limits_to_try(self) -> list[Limits]:
        """Return the original's limits, after shorter ones if it hung."""
        limits, evidence = self._witness.limits, self._witness.evidence
        if evidence is None or self._witness.result.outcome is not Outcome.HANG:
            return [limits]
        shorter = []
        for stall_s in SHORT_STALLS_S:
            if stall_s >= limits.blocked_s:
                continue
            short = replace(limits, blocked_s=stall_s)
            if evidence.activity is Activity.BUSY:
                before_the_hang_s = evidence.wall_s - evidence.quiet_s
                busy_s = min(limits.busy_s, max(stall_s, 2 * before_the_hang_s))
                short = replace(short, busy_s=busy_s, silent_s=busy_s)
            shorter.append(short)
        return [*shorter, limits]

    def _trial_jobs(self, draft: Draft) -> tuple[Job, Job | None]:
        job, old = self._jobs(draft)
        return self._as_trial(job), self._as_trial(old) if old else None

    def _as_trial(self, job: Job) -> Job:
        """Its tag keeps an attempt under other limits from being reused."""
        start = Start.FORK if self.forks and not unforkable(job.case) else Start.FRESH
        workload = replace(job.case.workload, tag=f"trial {start} {self._limits.blocked_s:g}")
        return replace(job, case=replace(job.case, workload=workload), start=start, limits=self._limits)

    def _fitted(self, limits: Limits, draft: Draft) -> Limits:
        """Return limits that leave some slack above what a draft's attempts took, on either side."""
        keys = [job.case.workload.key for job in self._trial_jobs(draft) if job]
        records = [each for each in self._sampler.records.values() if subject_key(each.case.workload) in keys]
        longest_s = max(record.result.metrics.wall_s or 0.0 for record in records)
        limits = replace(limits, deadline_s=min(limits.deadline_s, SLACK * longest_s + SLACK_S))
        if limits.host_bytes or self._trouble.is_about_memory:
            return limits
        peak_mib = max(record.result.metrics.peak_host_mib or 0.0 for record in [*records, self._witness])
        most_mib = SLACK * peak_mib + SLACK_MIB
        if most_mib > available_mib() / 2:  # the usual guard also watches what others hold
            return limits
        return replace(limits, host_bytes=int(most_mib * 2**20))


def _source(draft: Draft) -> Source:
    last_own_line = draft.header.count("\n") + draft.files[draft.main].count("\n")  # the footer follows
    return WrittenSource(draft.texts(), {draft.main: last_own_line})


def _missing(record: Record) -> str:
    """Return the attribute or key that an error says is not there, or A_FILE if it is about a file."""
    if not (record.evidence and record.evidence.raised):
        return ""
    cause = root_cause(record.evidence.raised)
    if cause.type in ("AttributeError", "KeyError"):
        quoted = re.findall(r"'([^']+)'", cause.message)
        return str(quoted[-1]) if quoted else ""
    return A_FILE if cause.type in _FILE_ERRORS else ""


def _failing_check(draft: Draft, record: Record) -> ast.stmt | None:
    """Return the failing statement, if it is a check of the user's rather than a call that went wrong."""
    raised = record.evidence.raised if record.evidence else None
    frames = _source(draft).own_frames(raised.frames) if raised else []
    if not (raised and frames):
        return None
    statement = frames[-1].statement
    if isinstance(statement, ast.Raise | ast.Assert) or raised.type == "AssertionError":
        return statement
    return None


def _is_at(draft: Draft, record: Record, line: str) -> bool:
    """Whether an attempt's first thread is at a line of the original, or in the loop that this line heads."""
    seen = set()
    for frame in places.first_thread(record, _source(draft)):
        for node in (frame.statement, *frame.loops[:1]):
            seen.update(re.findall(r"\w+", ast.unparse(node)))
    code = line.partition("#")[0]
    return set(re.findall(r"\w+", code)) <= seen
