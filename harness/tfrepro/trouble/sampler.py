"""Take attempts of several cases in turn, until a question about them is settled."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from tfrepro.model import MIN_ATTEMPTS, Measure, Ratio, Record, Shift, Start
from tfrepro.runner import Job, unforkable
from tfrepro.trouble import costs, turns

Sampled = tuple[list[Record], list[Record]]  # the old side's attempts, and the new side's


class Sampler:
    """`attempt` makes jobs and returns their records. `stored` has those made before, by key and round."""

    def __init__(
        self,
        attempt: Callable[[Sequence[Job]], Sequence[Record]],
        stored: Mapping[tuple[str, int], Record] | None = None,
        *,
        forks: bool = False,
    ) -> None:
        self._attempt, self._forks = attempt, forks
        self.records = dict(stored or {})
        self.before: Callable[[], None] = lambda: None  # is called ahead of new attempts, and may refuse them

    def sample(self, jobs: Sequence[Job], attempts: int) -> list[list[Record]]:
        """Return each case's first attempts. Those not yet stored are made, so resuming costs nothing.

        They are made a round at a time, so that a drift in the machine's speed falls on every case alike.
        Whichever runs second finds the machine warmer, so every other round goes in reverse.
        """
        keys, rounds = [job.case.key for job in jobs], range(1, attempts + 1)
        lacking = {
            (key, repeat): replace(job, repeat=repeat)
            for repeat in rounds
            for key, job in list(zip(keys, jobs, strict=True))[:: 1 if repeat % 2 else -1]
            if (key, repeat) not in self.records
        }
        if lacking:
            self.before()
            self.records.update(zip(lacking, self._attempt(list(lacking.values())), strict=True))
        return [[self.records[key, repeat] for repeat in rounds] for key in keys]

    def settle(
        self,
        pairs: Sequence[tuple[Job, Job]],
        rule: costs.Rule,
        settled: Callable[[list[Record], list[Record]], bool],
        begun: Sequence[int] = (),
    ) -> list[Sampled]:
        """Sample each pair of sides until it is `settled` at one of the rule's looks, or reaches the cap.

        `begun` has the rounds that each pair has started already. It is not judged on fewer.
        """
        done: dict[int, Sampled] = {}
        for rounds in itertools.count(1):
            if not (left := [index for index in range(len(pairs)) if index not in done]):
                break
            records = self.sample(
                [job for index in left for job in self._paired(*pairs[index], rounds, rule)], rounds
            )
            for index, old, new in zip(left, records[::2], records[1::2], strict=True):
                # After a GPU is quarantined, say, further rounds would only use up the cap.
                stuck = any(all(r.skipped for r in s[-2:]) for s in (old, new))
                due = not begun or rounds >= begun[index]
                if due and (stuck or (rounds in rule.looks and settled(old, new)) or rounds >= rule.cap):
                    done[index] = old, new
        return [done[index] for index in range(len(pairs))]

    def _paired(self, old: Job, new: Job, rounds: int, rule: costs.Rule) -> tuple[Job, Job]:
        """Return the jobs of a round, marked to take turns if they can."""
        if not (rule.paired and rule.turns and rule.criteria.judges(Measure.STEP)) or rounds <= MIN_ATTEMPTS:
            return old, new
        if not (steps := turns.steps_per_turn(*self.sample([old, new], rounds - 1))):
            return old, new
        return replace(old, partner=new.case.key, turn_steps=steps), replace(
            new, partner=old.case.key, turn_steps=steps
        )

    def ratio(self, old: Job, new: Job, measure: Measure, rule: costs.Rule) -> Ratio | None:
        """Sample two sides until one measure is decided. Returns None if they do not both have it."""

        def settled(before: list[Record], after: list[Record]) -> bool:
            ratio = costs.ratio(before, after, measure, rule)
            return ratio is None or ratio.shift is not Shift.UNDECIDED

        return costs.ratio(*self.settle([(old, new)], rule, settled)[0], measure, rule)

    def forked(self, job: Job) -> Job | None:
        """Return a twin of the case whose attempts are forked, if one may be used."""
        if not self._forks or unforkable(job.case):
            return None
        original = job.case.workload
        workload = replace(original, tag=f"{original.tag} forked".lstrip(), twin_of=original.key)
        return replace(job, case=replace(job.case, workload=workload), start=Start.FORK)
