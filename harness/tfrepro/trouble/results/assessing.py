"""Does a case have a known change? It does if that output differs from the old side's, in the same way."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from tfrepro.model import (
    MIN_ATTEMPTS,
    Aspect,
    ChangedResult,
    Clear,
    Controlled,
    Criteria,
    Experiment,
    Extent,
    OtherTrouble,
    Part,
    Record,
    Repeat,
    Shows,
    Text,
    Trial,
    Unknown,
    Watched,
    from_to,
    number_of_attempts,
)
from tfrepro.trouble.attempts import CaseAttempts, first_failed
from tfrepro.trouble.protocol import Effort, Needs, Request, Sides, Standard, did_not_finish, not_measured
from tfrepro.trouble.results import sampling
from tfrepro.trouble.results.pages import read_page
from tfrepro.trouble.results.rulings import Fate, Ruling
from tfrepro.trouble.results.sample import Sample, outputs_of
from tfrepro.trouble.results.verdict import judge_some
from tfrepro.worker.standalone import LABEL


def assess(known: ChangedResult, old: CaseAttempts, new: CaseAttempts, standard: Standard) -> Trial | Needs:
    experiment = _experiment(known, standard)
    obstacle = _obstacle(old, new, experiment, standard)
    if obstacle:
        return obstacle
    criteria = replace(standard.criteria, tolerance=standard.criteria.tolerance or known.tolerance)
    sample = Sample.of(old, new, experiment, criteria)
    records = tuple(new.repeats or new.of(experiment))
    if sample is None:
        return not_measured(records)
    if isinstance(experiment, Watched) and known.is_read_by_control:
        known = _as_printed(known)
    ruling = _ruling(known, sample, loosely=standard.other_work)
    if ruling is None and known.is_new:
        return Clear(f"no such line in {number_of_attempts(len(sample.new))}", records)
    if ruling is None or ruling.fate is Fate.NOT_COMPARED:
        return not_measured(records)
    evidence = f"{_values(known, ruling, standard)} in {number_of_attempts(len(sample.new))}"
    # A weight's update can be far smaller than what counts as rounding on a printed line.
    if not (ruling.differs or (known.name == LABEL and _has_its_values(known, ruling, share=0.1))):
        return Clear(evidence, records)
    if isinstance(experiment, Watched) and not _prints_the_array(known, ruling, sample):
        return Unknown(f"{evidence}, which the script does not print", records)
    if lookalike := _lookalike(known, ruling, sample, standard):
        return OtherTrouble(lookalike, records)
    if ruling.fate is Fate.OPEN and not _is_enough(known, ruling, standard):
        request = sampling.next_look(old, new, sample)
        return Needs(request) if request else Unknown(evidence, records)
    if standard.other_work or _goes_the_same_way(known, ruling):
        return Shows(evidence, records)
    return (
        Clear(evidence, records)
        if standard.effort is Effort.SCREEN
        else OtherTrouble(str(ruling.subject), records)
    )


def measured(known: ChangedResult, old: CaseAttempts, new: CaseAttempts) -> ChangedResult | None:
    experiment = Controlled(known.undone) if known.controlled else Repeat()
    sample = Sample.of(old, new, experiment, Criteria(tolerance=known.tolerance))
    ruling = _ruling(known, sample, loosely=True) if sample else None
    return ruling.subject if ruling and ruling.differs else None


def _experiment(known: ChangedResult, standard: Standard) -> Experiment:
    if not known.controlled:
        return Repeat()
    # A report's script has to bring its own control, since its reader has no tfrepro.
    return Watched() if standard.effort is Effort.VERIFY else Controlled(known.undone)


def _obstacle(
    old: CaseAttempts, new: CaseAttempts, experiment: Experiment, standard: Standard
) -> Trial | Needs | None:
    """Return why the sides cannot be compared, or not yet."""
    is_final = standard.effort in (Effort.CONFIRM, Effort.VERIFY)
    failed = first_failed([*old.of(experiment)[:1], *new.of(experiment)[:1]])
    if failed and standard.effort is Effort.GLANCE:
        return did_not_finish(failed, new.of(experiment))
    # How a case ends is read from ordinary attempts alone. New goes first, since it may save running old.
    if is_final or failed or isinstance(experiment, Repeat):
        for side, attempts in ((Sides.NEW, new), (Sides.OLD, old)):
            if not attempts.repeats:
                return Needs(Request(Repeat(), 1, side))
            if ordinary_failure := first_failed(attempts.repeats):
                return did_not_finish(ordinary_failure, new.repeats)
    if failed:
        return Unknown(f"it fails with the same random numbers: {failed.result.summary}", tuple(new.repeats))
    if standard.effort is Effort.CONFIRM and min(len(old.repeats), len(new.repeats)) < MIN_ATTEMPTS:
        return Needs(Request(Repeat(), MIN_ATTEMPTS))
    request = sampling.first_pair(old, new, experiment)
    return Needs(request) if request else None


def _ruling(known: ChangedResult, sample: Sample, *, loosely: bool) -> Ruling | None:
    """Return the most telling ruling on the known output, or `loosely` on any of its family."""

    def is_wanted(head: ChangedResult) -> bool:
        if known.printed and head.printed and head.name.startswith(known.name):
            return True
        return head.family == known.family if loosely else head.key == known.key

    def rank(ruling: Ruling) -> tuple[bool, ...]:
        head = ruling.subject
        return ruling.differs, head.aspect is known.aspect, ruling.fate is Fate.CHANGED, head.key == known.key

    return max(judge_some(sample, is_wanted).rulings, key=rank, default=None)


def _as_printed(known: ChangedResult) -> ChangedResult:
    """Return the change as a report's script shows it: on a line of its own."""
    part = Part(columns=tuple(range(len(known.part.columns))))
    return structs.replace(known, key="line ", name=LABEL, where="stdout", part=part)


def _prints_the_array(known: ChangedResult, ruling: Ruling, sample: Sample) -> bool:
    """Whether a report's script prints the values that it has written, if the change is in such an array."""
    if not known.written or " line " in known.key:
        return True
    for record, extents in zip((sample.old[0], sample.new[0]), _at_known_part(known, ruling), strict=True):
        printed = "".join(str(text) for text in outputs_of(record).texts if text.key == "stdout")
        rows = [line.split() for line in re.findall(rf"(?m)^{LABEL}(.*)", printed)]
        if extents and not any(_are_within(row, extents) for row in rows):
            return False
    return True


def _are_within(numbers: Sequence[str], extents: Sequence[Extent]) -> bool:
    if len(numbers) != len(extents):
        return False
    for number, extent in zip(map(float, numbers), extents, strict=True):
        slack = extent.high - extent.low + abs(extent.middle) / 1000
        if not (repr(number) == repr(extent.middle) or abs(number - extent.middle) <= slack):
            return False
    return True


def _lookalike(known: ChangedResult, ruling: Ruling, sample: Sample, standard: Standard) -> str:
    """Return why the difference in altered code may not be the known one, if anything suggests it."""
    if standard.altered is None:
        return ""
    if not known.controlled and _has_lost_a_seed(sample.new[0], standard.altered.witness):
        return "it has lost the original's seed"
    if not standard.altered.cut_down:
        return ""
    # Two releases often differ in several ways, each of which moves the same weights.
    if known.layers and sample.has_disturbed and not ruling.subject.layers:
        return f"it differs, but not by way of {known.layers[0]}: {ruling.subject}"
    has_other_words = known.aspect is Aspect.TEXT and not _has_its_forms(known, ruling.subject)
    if has_other_words or _form(ruling.subject) != _form(known):
        return f"it differs in another way: {ruling.subject}"
    return ""


def _has_lost_a_seed(record: Record, original: Record) -> bool:
    return outputs_of(record).draws.unseeded and not outputs_of(original).draws.unseeded


def _form(change: ChangedResult) -> tuple[object, ...]:
    """Return what kind of change it is: its aspect, and whether each side's values are finite."""
    old_is_finite = all(math.isfinite(extent.middle) for extent in change.old)
    new_is_finite = all(math.isfinite(extent.middle) for extent in change.new)
    return change.aspect, change.one_sided, old_is_finite, new_is_finite


def _is_enough(known: ChangedResult, ruling: Ruling, standard: Standard) -> bool:
    """Whether a difference that has not been repeated will do: for a trial, or with the very same values."""
    if standard.effort is Effort.CONFIRM:
        return False
    if standard.effort is Effort.SCREEN and known.exact:
        return True
    if known.aspect is not Aspect.VALUES:
        return known.exact and ruling.subject.forms == known.forms
    return _has_its_values(known, ruling, share=0.01)


def _at_known_part(known: ChangedResult, ruling: Ruling) -> tuple[Sequence[Extent], Sequence[Extent]]:
    return ruling.quantity.extents(known.part) if ruling.quantity else ((), ())


def _has_its_values(known: ChangedResult, ruling: Ruling, *, share: float) -> bool:
    """Whether each side has its known values, but for a share of the gap between the sides."""
    old, new = _at_known_part(known, ruling)
    gap = _distance(known.old, known.new)
    allowed = share * gap if math.isfinite(gap) else 0.0
    return bool(new) and max(_distance(old, known.old), _distance(new, known.new)) <= allowed


def _goes_the_same_way(known: ChangedResult, ruling: Ruling) -> bool:
    """Whether new is nearer the known new values than the old ones, and old is not."""
    if known.aspect is not Aspect.VALUES:
        return known.name == LABEL or _has_its_forms(known, ruling.subject)
    old, new = _at_known_part(known, ruling)
    if not new:  # it lacks those cells, or they were a summary that an earlier release made
        return ruling.subject.aspect is Aspect.VALUES and not known.part.columns
    if not known.exact:  # some attempts may have the old values
        return _distance(old, known.old) <= _distance(old, known.new)
    new_leans_new = _distance(new, known.new) <= _distance(new, known.old)
    return new_leans_new and _distance(old, known.old) <= _distance(old, known.new)


def _has_its_forms(known: ChangedResult, found: ChangedResult) -> bool:
    """Whether the words, the shape, the type or the count has become the known one, and not a third."""
    if found.aspect is not known.aspect:
        return False
    if not (known.exact and found.exact):  # each attempt may have another
        return True
    if known.aspect is Aspect.TEXT:
        return _words(found.forms[1]) == _words(known.forms[1])
    return found.forms[1] == known.forms[1]


def _words(line: str) -> list[str]:
    return read_page(Text.of("", "", line)).forms


def _distance(a: Sequence[Extent], b: Sequence[Extent]) -> float:
    total = 0.0
    for ours, theirs in zip(a, b, strict=True):
        if repr(ours.middle) != repr(theirs.middle):  # a NaN is the same as a NaN
            gap = abs(ours.middle - theirs.middle)
            total += math.inf if math.isnan(gap) else gap
    return total


def _values(known: ChangedResult, ruling: Ruling, standard: Standard) -> str:
    """Word what a case has in the place of a change."""
    if standard.other_work and ruling.differs:  # it need not differ in the same cells
        return ruling.subject.brief_amounts
    old, new = _at_known_part(known, ruling)
    if new:
        return from_to(old, new)
    return ruling.subject.brief_amounts if ruling.differs else "the same"
