"""Make the attempts that a question about a trouble asks for, until it is answered."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tfrepro.model import (
    Controlled,
    Disturbed,
    Experiment,
    Fork,
    Limits,
    Record,
    Repeat,
    Start,
    Trial,
    Trouble,
    as_made_in,
    under_experiment,
)
from tfrepro.runner import Job, Unfinished, unforkable
from tfrepro.trouble import turns
from tfrepro.trouble.attempts import CaseAttempts
from tfrepro.trouble.owners import owner_of
from tfrepro.trouble.protocol import Needs, Request, Sides, Standard, did_not_finish

CONTROL_SLACK, CONTROL_SLACK_S = 10.0, 120.0  # times an ordinary attempt, and more

# Reads the old side's attempts and the new side's, and returns what more it needs, if anything.
Ask = Callable[[CaseAttempts, CaseAttempts], Request | None]


@dataclass
class Inquiry:
    """One question about a case, and the attempts that have been made for it."""

    old_job: Job | None
    new_job: Job
    ask: Ask
    begun: int = 0  # rounds that an earlier command planned, which are made whatever becomes of them
    old: CaseAttempts = field(default_factory=CaseAttempts)
    new: CaseAttempts = field(default_factory=CaseAttempts)
    request: Request | None = None  # what it still needs; after `settle`, what its budget did not allow


class Sampler:
    """`attempt` makes jobs and returns their records. `stored` has those made before, by key and round.

    No attempt is made twice, so asking again, or resuming, costs nothing.
    """

    def __init__(
        self,
        attempt: Callable[[Sequence[Job]], Sequence[Record]],
        stored: Mapping[tuple[str, int], Record] | None = None,
        *,
        forks: bool = False,
    ) -> None:
        self._attempt = attempt
        self._forks = forks
        self.records = dict(stored or {})
        self.before: Callable[[], None] = lambda: None  # is called ahead of new attempts, and may refuse them

    def can_fork(self, job: Job) -> bool:
        return self._forks and not unforkable(job.case)

    def assess(self, trouble: Trouble, old: Job | None, new: Job, standard: Standard) -> Trial:
        """Return whether a case has a trouble, after as many attempts as its owner needs."""
        owner = owner_of(trouble)
        answers: list[Trial | Needs] = []

        def ask(old_attempts: CaseAttempts, new_attempts: CaseAttempts) -> Request | None:
            answer = owner.assess(trouble, old_attempts if old else None, new_attempts, standard)
            answers.append(answer)
            return answer.request if isinstance(answer, Needs) else None

        inquiry = Inquiry(old, new, ask)
        self.settle([inquiry])
        if isinstance(answers[-1], Trial):
            return answers[-1]
        skipped = [record for record in (*inquiry.old.repeats, *inquiry.new.repeats) if record.skipped]
        return did_not_finish(skipped[-1], inquiry.new.repeats)

    def settle(
        self, inquiries: Sequence[Inquiry], announce: Callable[[Sequence[Inquiry]], None] = lambda _: None
    ) -> None:
        """Make attempts until no inquiry needs more, or can get more.

        Each is asked last with all the attempts that it got. The inquiries advance together, so that their
        attempts can run side by side or share a process. `announce` is given those that are about to get
        more. If the budget of one runs out, the others are settled before Unfinished is raised.
        """
        for inquiry in inquiries:
            inquiry.request = inquiry.ask(inquiry.old, inquiry.new)
        unfinished = None
        waiting = [inquiry for inquiry in inquiries if inquiry.request]
        while waiting:
            announce(waiting)
            steps = [(inquiry, _next_step(inquiry)) for inquiry in waiting]
            jobs = [_jobs(inquiry, step) for inquiry, step in steps]
            wanted = []
            for (_, step), of_sides in zip(steps, jobs, strict=True):
                wanted += [(job, step.count) for job in of_sides.values()]
            try:
                self._make(wanted)
            except Unfinished as error:
                unfinished = error
            waiting = []
            for (inquiry, step), of_sides in zip(steps, jobs, strict=True):
                if all(self._has(job, step.count) for job in of_sides.values()):
                    self._hand_over(inquiry, step, of_sides)
                    inquiry.request = _still_needed(inquiry)
                    if inquiry.request:
                        waiting.append(inquiry)
        if unfinished:
            raise unfinished

    def sample(self, jobs: Sequence[Job], count: int) -> list[list[Record]]:
        """Return the first attempts of each case."""
        self._make([(job, count) for job in jobs])
        return [self._first(job, count) for job in jobs]

    def _hand_over(self, inquiry: Inquiry, step: Request, jobs: Mapping[Sides, Job]) -> None:
        """Give an inquiry the attempts of a step."""
        old, new = inquiry.old, inquiry.new
        for side, job in jobs.items():
            records = self._first(job, step.count)
            if side is Sides.OLD:
                inquiry.old = inquiry.old.extended(step.experiment, records)
            else:
                inquiry.new = inquiry.new.extended(step.experiment, records)
        if inquiry.old is old and inquiry.new is new:  # it would be asked for ever
            raise ValueError(f"{step} asks for no attempt that was not there")

    def _has(self, job: Job, count: int) -> bool:
        key = job.case.key
        return all((key, repeat) in self.records for repeat in range(1, count + 1))

    def _first(self, job: Job, count: int) -> list[Record]:
        key = job.case.key
        return [self.records[key, repeat] for repeat in range(1, count + 1)]

    def _make(self, wanted: Sequence[tuple[Job, int]]) -> None:
        """Make those of each case's first attempts that are not stored yet.

        They are made a round at a time, so that a drift in the machine's speed falls on every case alike.
        Whichever runs second finds the machine warmer, so every other round goes in reverse.
        """
        cases = [(job.case.key, job, count) for job, count in wanted]
        last_round = max((count for _, count in wanted), default=0)
        lacking = {}
        for repeat in range(1, last_round + 1):
            in_order = cases if repeat % 2 == 1 else reversed(cases)
            for key, job, count in in_order:
                if repeat <= count and (key, repeat) not in self.records:
                    lacking[key, repeat] = replace(job, repeat=repeat)
        if not lacking:
            return
        self.before()
        try:
            records = self._attempt(list(lacking.values()))
        except Unfinished as unfinished:
            keys = list(lacking)
            for position, record in unfinished.made.items():
                self.records[keys[position]] = record
            raise
        self.records.update(zip(lacking, records, strict=True))


def experiment_job(job: Job, experiment: Experiment) -> Job:
    """Return the job that makes an experiment on a case."""
    workload = under_experiment(job.case.workload, as_made_in(job.case.environment, experiment))
    start = Start.FORK if isinstance(experiment, Fork) else job.start
    return replace(job, case=replace(job.case, workload=workload), start=start)


def _asks_for_rounds(request: Request) -> bool:
    return isinstance(request.experiment, Repeat) and request.sides is Sides.BOTH


def _rounds_made(inquiry: Inquiry) -> int:
    return min(len(inquiry.old.repeats), len(inquiry.new.repeats))


def _next_step(inquiry: Inquiry) -> Request:
    """Return the part of its request to make now. Each round decides whether the next can take turns."""
    request = inquiry.request
    assert request
    if _asks_for_rounds(request):
        return replace(request, count=_rounds_made(inquiry) + 1)
    return request


def _still_needed(inquiry: Inquiry) -> Request | None:
    request = inquiry.request
    assert request
    if not _asks_for_rounds(request):
        return inquiry.ask(inquiry.old, inquiry.new)
    if _is_stuck(inquiry):
        inquiry.ask(inquiry.old, inquiry.new)  # so that its answer rests on what there is
        return None
    if _rounds_made(inquiry) < request.count:
        return request
    return inquiry.ask(inquiry.old, inquiry.new)


def _is_stuck(inquiry: Inquiry) -> bool:
    """Whether a side can no longer run, as after its GPU was quarantined."""
    if _rounds_made(inquiry) < inquiry.begun:
        return False
    return _is_skipped_now(inquiry.old) or _is_skipped_now(inquiry.new)


def _is_skipped_now(side: CaseAttempts) -> bool:
    return all(record.skipped for record in side.repeats[-2:])


def _limits_under_control(inquiry: Inquiry) -> Limits:
    """Return the limits of a controlled attempt. A loop that waits for a lucky draw may never end in one."""
    limits = inquiry.new_job.limits
    seconds = [record.result.metrics.wall_s or 0.0 for record in (*inquiry.old.repeats, *inquiry.new.repeats)]
    deadline_s = CONTROL_SLACK * max(seconds) + CONTROL_SLACK_S if seconds else limits.deadline_s
    return replace(limits, deadline_s=min(deadline_s, limits.deadline_s))


def _jobs(inquiry: Inquiry, step: Request) -> dict[Sides, Job]:
    jobs = {}
    if step.sides is not Sides.NEW:
        assert inquiry.old_job, "attempts were asked of an old side, and there is none"
        jobs[Sides.OLD] = experiment_job(inquiry.old_job, step.experiment)
    if step.sides is not Sides.OLD:
        jobs[Sides.NEW] = experiment_job(inquiry.new_job, step.experiment)
    if isinstance(step.experiment, Controlled | Disturbed):
        assert inquiry.old_job
        limits = _limits_under_control(inquiry)
        leader = replace(experiment_job(inquiry.old_job, Controlled(step.experiment.undone)), limits=limits)
        jobs = {side: replace(job, leader=leader, limits=limits) for side, job in jobs.items()}
    if step.in_turns:
        old, new = jobs[Sides.OLD], jobs[Sides.NEW]
        if turns.may_take_turns(old, new, inquiry.old.repeats, inquiry.new.repeats):
            jobs[Sides.OLD] = replace(old, partner=new.case.key, measured=step.measured)
            jobs[Sides.NEW] = replace(new, partner=old.case.key, measured=step.measured)
    return jobs
