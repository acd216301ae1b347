"""The attempts of one case, kept apart by the experiment that made them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tfrepro.model import Experiment, Record, Repeat, as_made_in, experiment_of, is_ordinary, subject_key

Records = Sequence[Record]


@dataclass(frozen=True)
class CaseAttempts:
    """An experiment's attempts are reached only by naming it, so they never pass for ordinary ones."""

    repeats: Records = ()
    experiments: Mapping[Experiment, Records] = field(default_factory=dict)

    def of(self, experiment: Experiment) -> Records:
        if isinstance(experiment, Repeat):
            return self.repeats
        examples = [records[0] for records in self.experiments.values() if records]
        if not examples:
            return ()
        environment = examples[0].case.environment  # all of a case's attempts have the same
        return self.experiments.get(as_made_in(environment, experiment), ())

    def extended(self, experiment: Experiment, records: Records) -> "CaseAttempts":
        """Return these attempts with an experiment's first `records`, unless they have as many already."""
        if len(records) <= len(self.of(experiment)):
            return self
        if isinstance(experiment, Repeat):
            return CaseAttempts(records, self.experiments)
        made = as_made_in(records[0].case.environment, experiment)
        return CaseAttempts(self.repeats, {**self.experiments, made: records})


def by_case(records: Iterable[Record]) -> list[CaseAttempts]:
    """Group a run's records. Each group has ordinary attempts, and the experiments that were made on them."""
    repeats: dict[tuple[str, str, str], list[Record]] = {}
    experiments: dict[tuple[str, str, str], dict[Experiment, list[Record]]] = {}
    for record in records:
        workload = record.case.workload
        if is_ordinary(workload):
            repeats.setdefault(record.case.place, []).append(record)
        else:
            of_subject = experiments.setdefault(_subject(record), {})
            of_subject.setdefault(experiment_of(workload), []).append(record)
    return [CaseAttempts(own, experiments.get(_subject(own[-1]), {})) for own in repeats.values()]


def with_experiments(repeats: Records, records: Iterable[Record]) -> CaseAttempts:
    """Return a case's ordinary attempts, with the experiments on it that are among a run's records."""
    for attempts in by_case(records):
        if repeats and attempts.repeats[0].case.place == repeats[0].case.place:
            return CaseAttempts(repeats, attempts.experiments)
    return CaseAttempts(repeats)


def ended_well(records: Records) -> list[Record]:
    return [record for record in records if record.ok]


def first_failed(records: Records) -> Record | None:
    """Return the first attempt that did not end well, which may be one that was skipped."""
    for record in records:
        if not record.ok:
            return record
    return None


def _subject(record: Record) -> tuple[str, str, str]:
    case = record.case
    return subject_key(case.workload), case.environment.key, case.target
