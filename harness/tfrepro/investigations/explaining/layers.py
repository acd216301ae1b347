"""Find the first layer that differs when both sides are given the same weights and inputs.

The old side records each use of a model, and then both sides replay those uses. What differs in the old
side's own replay is chance.
"""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import structs

from tfrepro.investigations.explaining.inspector import Check, Inspector, Look, Use
from tfrepro.model import FILE_LIST, ChangedResult, Culprit, Explanation, Place, Suspect, Topic, Value
from tfrepro.trouble.results import ROUNDING

EXCHANGE = ".replay"  # holds the user's weights and data, so it goes as soon as both sides have read it
MARGIN = 10  # over the rounding of one op, which each layer adds to
# What a replay replaces by the recorded one, so that no later difference comes of it.
_GIVEN = (Culprit.INPUTS, Culprit.WEIGHTS, Culprit.TRAINING)
NO_MODEL = "it uses no Keras model whose layers could be compared"


@dataclass
class _Walk:
    """What the checks of one use show, up to the first that differs or cannot be judged."""

    agreed: int = 0  # layers
    given: list[Check] = field(default_factory=list)  # what the model was given that differs
    computed: Check | None = None  # the first thing that it computes that differs
    doubt: str = ""


def first_difference(inspector: Inspector, change: ChangedResult) -> Explanation:
    """Explain a changed result by the first thing that differs in one of the workload's models."""
    replayed = _by_replay(inspector, change)
    is_vague = not replayed.decided or replayed.suspects[0].kind in (Culprit.WEIGHTS, Culprit.TRAINING)
    if not is_vague:
        return replayed
    if not (change.layers or change.of_weights):
        return replayed if replayed.place else structs.replace(replayed, place=_origin(inspector, change))
    # The replay sees neither the optimizer nor a model inside a tf.function, as control does.
    if change.layers:
        suspect = Suspect(Culprit.LAYER, layer=change.layers[0])
    else:
        kind = Culprit.UPDATE if " update " in change.key else Culprit.START
        suspect = Suspect(kind, layer=change.weight, detail=str(change))
    return Explanation(Topic.RESULT, (suspect,))


def _origin(inspector: Inspector, change: ChangedResult) -> Place | None:
    """Return the user's line that prints or writes a result, if only one does."""
    places = []
    if change.printed:
        places = inspector.lines_that_are("printing", change.name, old=not change.is_new)
    elif change.written:
        file = change.name if change.where == FILE_LIST else change.where
        places = inspector.lines_that_are("writing", file, old=not change.is_new)
    return places[0] if len(places) == 1 else None


def _by_replay(inspector: Inspector, change: ChangedResult) -> Explanation:
    place = inspector.code.place(change.where)
    folder = (inspector.folder / EXCHANGE).absolute()
    folder.mkdir(exist_ok=True)
    recording = _look(inspector, folder, old=True, records=True)
    if not recording.seen.uses:
        shutil.rmtree(folder)
        return Explanation(Topic.RESULT, doubt=recording.seen.problem or NO_MODEL, place=place)
    control = _look(inspector, folder, old=True, records=False).seen
    replay = _look(inspector, folder, old=False, records=False).seen
    shutil.rmtree(folder)
    if not any(use.checks for use in replay.uses):
        return Explanation(Topic.RESULT, doubt=replay.problem or NO_MODEL, place=place)

    limit = limit_for(inspector, change)
    explanations = []
    for control_use, use in zip(control.uses, replay.uses, strict=False):
        if control_use.place == use.place:
            explanations.append(_compare(inspector, control_use, use, limit))
    best = max(explanations, key=_strength, default=None)
    if best and (best.decided or not replay.problem):
        return best
    doubt = replay.problem or "the sides use their models at other lines"
    return Explanation(Topic.RESULT, doubt=doubt, place=place)


def _look(inspector: Inspector, folder: Path, *, old: bool, records: bool) -> Look:
    options: dict[str, Value] = {"what": "layers", "folder": str(folder), "records": records}
    return inspector.look("recorded" if records else "replayed", options, old=old, exchange=folder)


def _strength(explanation: Explanation) -> int:
    """Rank an explanation. A difference in what a model computes says more than one in what it was given."""
    if not explanation.decided:
        return 0
    return 1 if explanation.suspects[0].kind in _GIVEN else 2


def limit_for(inspector: Inspector, change: ChangedResult) -> float:
    """Return the relative difference beyond which a layer or an op differs."""
    return max(change.tolerance, _rounding(inspector))


def _rounding(inspector: Inspector) -> float:
    """Return the relative difference that rounding can make, in the coarsest type that the workload uses."""
    record = inspector.witness
    dtypes = ["tf32" if record.case.device.is_gpu else "float32"]
    if record.evidence and record.evidence.outputs:
        dtypes += record.evidence.outputs.dtypes
    coarsest = max(ROUNDING.get(dtype, 0.0) for dtype in dtypes)
    return coarsest * MARGIN if coarsest == ROUNDING["float32"] else coarsest


def _compare(inspector: Inspector, control: Use, use: Use, limit: float) -> Explanation:
    """Explain one use of a model on the new side. `control` is the old side's replay of it."""
    walk = _walk(control, use, limit)
    place = inspector.code.place(use.place)
    given = walk.given
    if use.name == "fit":
        # Releases draw other first weights from one seed, which a changed result has already allowed for.
        given = [check for check in given if check.kind == Culprit.INPUTS]
    if walk.computed:
        cause = walk.computed
    elif given and not walk.doubt:
        cause = given[0]
    else:
        doubt = walk.doubt or _agreement(use.checks)
        return Explanation(Topic.RESULT, (), doubt, use.name, place, walk.agreed)
    if cause.kind == Culprit.WEIGHTS and use.fitted:
        cause = Check(Culprit.TRAINING, cause.error, cause.layer, place=use.fitted)
    return Explanation(Topic.RESULT, (_suspect(inspector, cause, place),), "", use.name, place, walk.agreed)


def _walk(control: Use, use: Use, limit: float) -> _Walk:
    noisy = {(check.kind, check.layer) for check in control.checks if check.error > limit}
    walk = _Walk()
    for check in use.checks:
        differs = check.error > limit
        by_chance = (check.kind, check.layer) in noisy
        if check.kind in _GIVEN:
            if differs and not by_chance:
                walk.given.append(check)
            continue
        if check.kind == "unknown":
            walk.doubt = f"the old side has no layer named {check.layer}, so its weights could not be shared"
            break
        if by_chance:
            walk.doubt = f"{check.layer or 'the model'} gives other values in each run, even on the old side"
            break
        if differs:
            walk.computed = check
            break
        if check.kind == Culprit.LAYER:
            walk.agreed += 1
    return walk


def _agreement(checks: Sequence[Check]) -> str:
    """Say what was found to agree."""
    checked = {check.kind for check in checks}
    parts = [kind for kind in (Culprit.INPUTS, Culprit.LOSS, Culprit.GRADIENTS) if kind in checked]
    return f"on one batch, the sides agree in the model's {', '.join(['layers', *parts])}"


def _suspect(inspector: Inspector, check: Check, used_at: Place | None) -> Suspect:
    kind = Culprit(check.kind)
    place = inspector.code.place(check.place) or used_at
    if check.detail:  # it says what differs, where no figure would
        return Suspect(kind, layer=check.layer, place=place, detail=check.detail)
    return Suspect(kind, layer=check.layer, place=place, detail=check.shapes, new=check.error)
