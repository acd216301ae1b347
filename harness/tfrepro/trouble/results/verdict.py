"""Give every output of two sides a ruling. It only judges the attempts that it is given."""

import math
import re
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from tfrepro.model import MIN_ATTEMPTS, Aspect, ChangedResult, Controlled, UnreadFile
from tfrepro.trouble.results import ordinary, recorded, texts
from tfrepro.trouble.results.recorded import Wanted
from tfrepro.trouble.results.rulings import ATTEMPTS_BESIDE_NOISE, Fate, Ruling, Why, subject
from tfrepro.trouble.results.sample import Sample

MOST_REMEMBERED = 16


@dataclass(frozen=True)
class Verdict:
    sample: Sample
    rulings: tuple[Ruling, ...]  # what would cause the rest comes first
    unused: tuple[str, ...] = ()  # the patterns to ignore that matched nothing
    doubt: str = ""  # why what differs in ordinary attempts may be chance, however often it repeats

    @property
    def changed(self) -> list[ChangedResult]:
        return [ruling.subject for ruling in self.rulings if ruling.fate is Fate.CHANGED]

    @property
    def open(self) -> list[ChangedResult]:
        return [ruling.subject for ruling in self.rulings if ruling.fate is Fate.OPEN]


_remembered: OrderedDict[tuple[object, ...], Verdict] = OrderedDict()


def judge(sample: Sample) -> Verdict:
    """Rule on every output. A check asks about the same attempts several times, and they can be large."""
    attempts = tuple(map(id, (*sample.old, *sample.new)))
    key = attempts, len(sample.old), sample.criteria, sample.experiment
    if key not in _remembered:
        _remembered[key] = judge_some(sample, lambda head: True)
        if len(_remembered) > MOST_REMEMBERED:
            _remembered.popitem(last=False)
    return _remembered[key]


def judge_some(sample: Sample, wanted: Wanted) -> Verdict:
    rulings = list(_rulings(sample, wanted))
    used: set[str] = set()
    rulings = [_unless_ignored(ruling, sample.criteria.ignore, used) for ruling in rulings]
    is_noisy = any(ruling.varying or ruling.why is Why.VARIES for ruling in rulings if _is_computed(ruling))
    doubt = ordinary.doubt(sample) if sample.is_ordinary else ""
    layers = recorded.differing_layers(sample)
    finished = []
    for ruling in rulings:
        if ruling.fate is Fate.CHANGED and ruling.by_luck and _may_be_luck(ruling, sample, is_noisy):
            ruling = ruling.left_open()
        if ruling.fate is Fate.CHANGED and doubt and _could_be_chance(ruling.subject):
            ruling = ruling.left_open()
        if ruling.differs:
            ruling = replace(ruling, subject=_described(ruling.subject, sample, layers))
        finished.append(ruling)
    unused = tuple(pattern for pattern in sample.criteria.ignore if pattern not in used)
    return Verdict(sample, _causes_first(finished), unused, doubt)


def _rulings(sample: Sample, wanted: Wanted) -> Iterator[Ruling]:
    pages = texts.pages_of(sample)
    values_in_all = recorded.count_values(sample.outputs[0])
    for found in pages.values():
        values_in_all += len(found[0][1].values) if found[0] else 0
    yield from recorded.rule_on_recorded(sample, wanted, values_in_all)
    for found in pages.values():
        yield from texts.rule_on_text(found, sample, wanted, values_in_all)
    yield from _rule_on_unread(sample, wanted)


def _rule_on_unread(sample: Sample, wanted: Wanted) -> Iterator[Ruling]:
    files: dict[str, list[UnreadFile]] = {}
    for outputs in sample.outputs:
        for file in outputs.unread:
            files.setdefault(file.key, []).append(file)
    for key, copies in files.items():
        head = subject(key, copies[0].where)
        digests = {file.digest for file in copies}
        if not wanted(head):
            continue
        if len(copies) == len(sample.outputs) and len(digests) == 1 and all(digests):
            yield Ruling(head, Fate.EQUAL)
        else:
            yield Ruling(head, Fate.NOT_COMPARED, Why.FILE, note=copies[0].why)


def _unless_ignored(ruling: Ruling, patterns: Sequence[str], used: set[str]) -> Ruling:
    head = ruling.subject
    names = [head.name, head.where]
    if head.aspect is Aspect.TEXT:
        names += head.forms
    matching = [pattern for pattern in patterns if any(re.search(pattern, name) for name in names if name)]
    used.update(matching)
    return Ruling(head, Fate.ACCEPTED, Why.IGNORED) if matching else ruling


def _may_be_luck(ruling: Ruling, sample: Sample, is_noisy: bool) -> bool:
    """A last digit can hide all the noise that moves it. Stored runs are not held to more than they have."""
    may_hide_noise = ruling.subject.aspect is Aspect.VALUES and not sample.is_ordinary
    return sample.size < (ATTEMPTS_BESIDE_NOISE if is_noisy or may_hide_noise else MIN_ATTEMPTS)


def _is_computed(ruling: Ruling) -> bool:
    """Whether it was read from a model or a function. A printed number may vary for other reasons."""
    return not (ruling.subject.printed or ruling.subject.written)


def _could_be_chance(change: ChangedResult) -> bool:
    if change.aspect in (Aspect.SHAPE, Aspect.DTYPE):
        return False
    return all(math.isfinite(extent.middle) for extent in change.new)


def _described(change: ChangedResult, sample: Sample, layers: tuple[str, ...]) -> ChangedResult:
    """Return a change with what it was held against."""
    return structs.replace(
        change,
        reference=sample.old[0].case.environment.label,
        tolerance=sample.criteria.tolerance,
        controlled=isinstance(sample.experiment, Controlled),
        undone=sample.undone,
        layers=layers,
    )


def _causes_first(rulings: Sequence[Ruling]) -> tuple[Ruling, ...]:
    """Put the weights first, in the order of time and then of their gaps. Curves say least, and come last."""
    moments: dict[str, int] = {}
    for ruling in rulings:
        if ruling.subject.of_weights:
            moments.setdefault(moment_of(ruling.subject), len(moments))

    def rank(ruling: Ruling) -> tuple[float, ...]:
        head = ruling.subject
        if head.of_weights:
            return 0, moments[moment_of(head)], -ruling.gap
        if head.aspect is Aspect.COUNT and head.unit:
            return 5, 0, 0
        if head.unit in ("step", "epoch"):
            return 4, head.unit == "step", 0
        return 1 if head.printed else 3 if head.written else 2, 0, 0

    return tuple(sorted(rulings, key=rank))


def moment_of(change: ChangedResult) -> str:
    """Return when a weight was read. Its key is `weights CLASS/PLACE #RANK MOMENT`."""
    return change.key.split(" ", 3)[3]
