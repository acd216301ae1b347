"""Say which results changed, with their cause first and each thing once."""

from collections.abc import Sequence

from tfrepro.model import Aspect, Change, ChangedResult, ChangedSetting, KnownChange, listed
from tfrepro.trouble.protocol import Observation
from tfrepro.trouble.results.verdict import moment_of

SUBJECT = "results"
MOST_SPELLED_OUT = 6
MOST_NAMED = 8


def of_changes(changes: Sequence[ChangedResult], untouched: Sequence[ChangedResult]) -> list[Observation]:
    """`untouched` are the printed and returned values that differ in the ordinary attempts."""
    distinct = without_echoes(changes)
    unexplained = [change for change in distinct if not change.known]
    causes = dict.fromkeys(cause for change in changes for cause in change.known)
    reasons = [_known(cause, [change for change in changes if cause in change.known]) for cause in causes]
    if not unexplained:
        reasons.append("no other change was found; apply each remedy, or accept the change with --accept")
    else:
        for setting in unexplained[0].settings:
            reasons.append(f"a setting differs: {setting}. To restore it, {setting.remedy}.")
        details = _details(unexplained)
        if causes:  # a layer may differ by one of those
            details[0] = f"no known change accounts for this: {details[0]}"
        elif unexplained[0].layers:
            details.insert(0, _layers(unexplained[0].layers))
        reasons += details
    if untouched:
        reasons.append(f"where each side trains by itself, {untouched[0]}")
    observations = [Observation(Change.RESULTS_CHANGED, reason, SUBJECT) for reason in reasons]
    for change in distinct[:200]:
        observations.append(Observation(Change.RESULTS_CHANGED, "", SUBJECT, change))
    return observations


def of_idle_settings(settings: Sequence[ChangedSetting]) -> list[str]:
    return [f"a setting differs, though no result was seen to: {setting}" for setting in settings]


def of_doubts(changes: Sequence[ChangedResult], doubt: str) -> list[Observation]:
    lead = f"this differs, but {doubt}" if doubt else "this may have changed, or differ by chance"
    return [
        Observation(Change.INCONCLUSIVE, f"{lead}: {change}", SUBJECT)
        for change in changes[:MOST_SPELLED_OUT]
    ]


def _known(cause: KnownChange, changes: Sequence[ChangedResult]) -> str:
    """Word a known change, the first of the results that it accounts for, and its remedy."""
    first, *others = without_echoes(changes)
    more = f" ({first.brief_amounts})"
    if others:
        more += f", and {len(others):,} more"
    remedy = f"Remedy: {cause.remedy}" if cause.remedy else "It has no remedy in Keras 3."
    return f"known change {cause.name}: {cause.summary}. {remedy} It changes {first.origin}{more}."


def _details(changes: Sequence[ChangedResult]) -> list[str]:
    weights: dict[str, list[ChangedResult]] = {}
    for change in changes:
        if change.of_weights:
            weights.setdefault(moment_of(change), []).append(change)
    lines = [_weights(group) for group in weights.values()][: MOST_SPELLED_OUT // 2]
    others = [change for change in changes if not change.of_weights]
    spelled_out = MOST_SPELLED_OUT // 2 if weights else MOST_SPELLED_OUT
    lines += map(str, others[:spelled_out])
    more = max(0, len(weights) - MOST_SPELLED_OUT // 2) + max(0, len(others) - spelled_out)
    if more:
        lines.append(f"and {more:,} more, which comparison.json lists")
    return lines


def without_echoes(changes: Sequence[ChangedResult]) -> list[ChangedResult]:
    """Keep only the first update of each weight that differs, and one count of the steps."""
    kept: dict[object, ChangedResult] = {}
    for change in changes:
        thing: object = change.key, change.aspect
        if change.of_weights:
            thing = *change.key.split()[:3], moment_of(change).split()[0]
        elif change.aspect is Aspect.COUNT and change.unit:
            thing = change.unit, change.forms
        kept.setdefault(thing, change)
    return list(kept.values())


def _layers(names: Sequence[str]) -> str:
    if len(names) == 1:
        return f"the layer {names[0]} computes something else from the same input and weights"
    return f"the layers {_some(names)} compute something else from the same input and weights"


def _weights(group: Sequence[ChangedResult]) -> str:
    _, *others = dict.fromkeys(change.weight for change in group)  # one line can make several
    if not others:
        return str(group[0])
    return f"{group[0]}; also {_some(others)}"


def _some(names: Sequence[str]) -> str:
    if len(names) > MOST_NAMED:
        return listed([*names[:MOST_NAMED], f"{len(names) - MOST_NAMED} more"])
    return listed(names)
