"""Which output of one side is to be held against which of the other."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from tfrepro.model import Output, Outputs

Keyed = dict[str, Output]  # the outputs of one attempt
Pairs = dict[str, tuple[list[Output], list[Output]]]  # by key, one output from each attempt of each side
MEAN = "mean"  # in a printed line's key, in the place of its width


@dataclass(frozen=True)
class Matched:
    pairs: Pairs
    only_old: tuple[Output, ...]  # these two decide nothing
    only_new: tuple[Output, ...]
    intermittent: tuple[Output, ...]  # only some attempts have them


def match(old: Sequence[Outputs], new: Sequence[Outputs], wanted: str = "") -> Matched:
    """Pair two sides' outputs. A result that is gone, or a NaN that is new, is paired with an empty one."""
    before = [_keyed(outputs) for outputs in old]
    after = [_keyed(outputs) for outputs in new]
    _fold_ragged_lines(before, after, wanted)
    in_every_old = _in_every(before)
    in_every_new = _in_every(after)
    in_some_old = _in_some(before)
    in_some_new = _in_some(after)
    only_old = [key for key in in_every_old if key not in in_some_new]
    only_new = [key for key in in_every_new if key not in in_some_old]

    partners = {key: key for key in in_every_old if key in in_every_new}
    partners |= _reworded(only_old, only_new)
    pairs: Pairs = {}
    for key, partner in partners.items():
        pairs[key] = _from_each(before, key), _from_each(after, partner)
    only_old = [key for key in only_old if key not in partners]
    only_new = [key for key in only_new if key not in partners.values()]

    # A side that had more results than are kept may only seem to lack one.
    if not any(outputs.cut for outputs in new):
        for key in only_old:
            if _is_the_scripts(in_every_old[key]):
                pairs[key] = _from_each(before, key), [_emptied(in_every_old[key])] * len(after)
    if not any(outputs.cut for outputs in old):
        for key in only_new:
            if all(_has_nan(output) for output in _from_each(after, key)):
                pairs[key] = [_emptied(in_every_new[key])] * len(before), _from_each(after, key)

    known = {*pairs, *partners.values(), *only_old, *only_new}
    everything = in_some_old | in_some_new
    return Matched(
        pairs,
        only_old=tuple(in_some_old[key] for key in only_old if key not in pairs),
        only_new=tuple(in_some_new[key] for key in only_new if key not in pairs),
        intermittent=tuple(output for key, output in everything.items() if key not in known),
    )


def find(outputs: Outputs, key: str) -> Output | None:
    """Return the output of one attempt that would be paired with a key."""
    if _family(key) == key:
        return _mean_line(outputs.items, key)
    keyed = _keyed(outputs)
    if key in keyed:
        return keyed[key]
    partner = _reworded([key], list(keyed)).get(key)
    return keyed[partner] if partner else None


def _keyed(outputs: Outputs) -> Keyed:
    return {output.key: output for output in outputs.items}


def _from_each(side: Sequence[Keyed], key: str) -> list[Output]:
    return [attempt[key] for attempt in side]


def _in_every(side: Sequence[Keyed]) -> Keyed:
    found = {}
    for key, output in side[0].items():
        if all(key in attempt for attempt in side):
            found[key] = output
    return found


def _in_some(side: Sequence[Keyed]) -> Keyed:
    found: Keyed = {}
    for attempt in side:
        found |= attempt
    return found


def _emptied(output: Output) -> Output:
    return replace(output, rows=(), values=())


def _has_nan(output: Output) -> bool:
    return any(math.isnan(value) for value in output.values)


def _is_the_scripts(output: Output) -> bool:
    """Releases differ in what they log on standard error, and in the metrics that Keras keeps."""
    if output.printed:
        return output.where == "stdout"
    return output.unit not in ("step", "epoch")


def _fold_ragged_lines(before: Sequence[Keyed], after: Sequence[Keyed], wanted: str) -> None:
    """Replace printed lines whose count of numbers varies between attempts by the mean of those numbers."""
    families = {wanted}
    for side in (before, after):
        families |= {_family(key) for key in _in_some(side).keys() - _in_every(side).keys()}
    attempts = [*before, *after]
    for family in sorted(families):
        if family.endswith(MEAN):
            _fold_family(attempts, family)


def _fold_family(attempts: Sequence[Keyed], family: str) -> None:
    means = []
    for attempt in attempts:
        mean = _mean_line(attempt.values(), family)
        if mean is None:
            return
        means.append(mean)
    members = {key for key in _in_some(attempts) if _family(key) == family}
    uneven = members - _in_every(attempts).keys()
    for attempt, mean in zip(attempts, means, strict=True):
        for key in uneven:
            attempt.pop(key, None)
        attempt[family] = mean


def _is_line(key: str) -> bool:
    """Whether it is a printed line's key: `line FIRST_WORD WORDS WIDTH`, with the words as digests."""
    return key.startswith("line ")


def _family(key: str) -> str:
    """Return one key for the printed lines that have the same words, however many numbers they have."""
    return f"{key.rpartition(' ')[0]} {MEAN}" if _is_line(key) else ""


def _mean_line(outputs: Iterable[Output], family: str) -> Output | None:
    lines = [output for output in outputs if _family(output.key) == family]
    if not lines:
        return None
    values: list[float] = []
    for line in lines:
        values += line.values
    mean = sum(value / len(values) for value in values)
    return Output(family, lines[0].name, lines[0].where, "line", (1,), (mean,))


def _reworded(old: Sequence[str], new: Sequence[str]) -> dict[str, str]:
    """Match printed lines with the same words but other widths, or else the same first word and width."""
    partners: dict[str, str] = {}
    free = [key for key in new if _is_line(key)]
    for are_alike in (_same_words, _same_first_word_and_width):
        for key in old:
            if not _is_line(key) or key in partners:
                continue
            alike = [other for other in free if are_alike(key.split(), other.split())]
            if alike:
                partners[key] = alike[0]
                free.remove(alike[0])
    return partners


def _same_words(a: Sequence[str], b: Sequence[str]) -> bool:
    return a[1] == b[1] and a[2] == b[2]


def _same_first_word_and_width(a: Sequence[str], b: Sequence[str]) -> bool:
    return a[1] == b[1] and a[3] == b[3]
