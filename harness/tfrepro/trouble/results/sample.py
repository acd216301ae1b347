"""The attempts of two sides whose results are held against each other."""

from dataclasses import dataclass, replace
from functools import cached_property

from tfrepro.model import Backend, Controlled, Criteria, Disturbed, Experiment, Frame, Outputs, Record, Repeat
from tfrepro.trouble.attempts import CaseAttempts, Records

ROUNDING = {"float64": 1e-7, "float32": 1e-4, "tf32": 1e-2, "float16": 1e-2, "bfloat16": 5e-2}


def counted(records: Records) -> list[Record]:
    """Return the attempts whose results count."""
    kept = []
    for record in records:
        if record.ok and record.evidence and record.evidence.outputs is not None:
            kept.append(record)
    return kept


def outputs_of(record: Record) -> Outputs:
    if record.evidence and record.evidence.outputs:
        return record.evidence.outputs
    return Outputs()


def _failure_after_cut(record: Record) -> tuple[bool, Frame | None]:
    """Return whether a failure that is put down to the cut ended an attempt early, and where."""
    cut = record.evidence.cut if record.evidence else None
    return (bool(cut.failure), cut.failed_at) if cut else (False, None)


@dataclass(frozen=True)
class Sample:
    """Neither side is empty."""

    old: tuple[Record, ...]
    new: tuple[Record, ...]
    criteria: Criteria
    experiment: Experiment = Repeat()  # noqa: RUF009 - it is frozen
    has_disturbed: bool = False  # the second attempt of each side is a disturbed one

    @classmethod
    def of(
        cls, old: CaseAttempts, new: CaseAttempts, experiment: Experiment, criteria: Criteria
    ) -> "Sample | None":
        """Return an experiment's attempts, or None if a side has none that counts."""
        before, after = counted(old.of(experiment)), counted(new.of(experiment))
        if not (before and after):
            return None
        has_disturbed = False
        if isinstance(experiment, Controlled):
            disturbed = Disturbed(experiment.undone)
            old_disturbed, new_disturbed = counted(old.of(disturbed)), counted(new.of(disturbed))
            if old_disturbed and new_disturbed:
                has_disturbed = True
                before.insert(1, old_disturbed[0])
                after.insert(1, new_disturbed[0])
        return cls(tuple(before), tuple(after), criteria, experiment, has_disturbed)

    @property
    def undone(self) -> tuple[str, ...]:
        return self.experiment.undone if isinstance(self.experiment, Controlled) else ()

    @property
    def size(self) -> int:
        """The attempts of the side that has fewer."""
        return min(len(self.old), len(self.new))

    @property
    def is_ordinary(self) -> bool:
        return isinstance(self.experiment, Repeat)

    def without_disturbed(self) -> "Sample":
        old, new = (self.old[0], *self.old[2:]), (self.new[0], *self.new[2:])
        return replace(self, old=old, new=new, has_disturbed=False)

    @cached_property
    def outputs(self) -> list[Outputs]:
        """Of every attempt, the old side's first."""
        outputs = [outputs_of(record) for record in (*self.old, *self.new)]
        if self.ran_equally_far:
            return outputs
        missed = "what was printed or written, since only some attempts failed after the cut"
        return [replace(each, texts=(), missed=(*each.missed, missed)) for each in outputs]

    @property
    def ran_equally_far(self) -> bool:
        return len({_failure_after_cut(record) for record in (*self.old, *self.new)}) == 1

    @property
    def has_one_keras(self) -> bool:
        return self.old[0].keras == self.new[0].keras

    @cached_property
    def _shared_types(self) -> set[str]:
        types: set[str] = set()
        for outputs in self.outputs:
            types.update(outputs.dtypes)
        return types

    def rounding(self, dtype: str) -> float:
        """Return the relative difference that rounding can make. A model's coarsest type affects all."""
        types = {dtype if dtype in ROUNDING else "float32", *self._shared_types}
        on_a_gpu = any(side[0].case.device.backend is not Backend.CPU for side in (self.old, self.new))
        if on_a_gpu and "float32" in types:
            types.add("tf32")
        return max(ROUNDING.get(name, 0.0) for name in types)

    @property
    def computes_in_float64(self) -> bool:
        return "float64" in self._shared_types

    @property
    def is_coarse(self) -> bool:
        """Whether rounding is large enough to turn a near tie."""
        return self.rounding("float32") > ROUNDING["float32"]
