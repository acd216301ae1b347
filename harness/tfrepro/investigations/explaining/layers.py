"""Find the first layer that differs when both sides are given the same weights and inputs."""

import shutil

from tfrepro.investigations.explaining.inspector import Check, Inspector, Look, Use
from tfrepro.model import ChangedResult, Culprit, Explanation, Suspect, Topic, Value
from tfrepro.trouble.results import ROUNDING

EXCHANGE = ".replay"  # holds the user's weights and data, so it goes as soon as both sides have read it
MARGIN = 10  # over the rounding of one op, which each layer adds to
# What was replaced, so that no later difference comes of it.
_GIVEN = (Culprit.INPUTS, Culprit.WEIGHTS, Culprit.TRAINING)


def first_difference(inspector: Inspector, change: ChangedResult) -> Explanation:
    folder = (inspector.folder / EXCHANGE).absolute()
    folder.mkdir(exist_ok=True)

    def look(tag: str, *, old: bool) -> Look:
        options: dict[str, Value] = {"what": "layers", "folder": str(folder), "records": tag == "recorded"}
        return inspector.look(tag, options, old=old, exchange=folder)

    recorded = look("recorded", old=True)
    # The old side replays it too. What differs there is chance.
    looks = [look("replayed", old=old) for old in (True, False)] if recorded.seen.uses else []
    shutil.rmtree(folder)
    place = inspector.code.place(change.where)
    if not looks or not any(use.checks for use in looks[1].seen.uses):
        why = (looks or [recorded])[
            -1
        ].seen.problem or "it uses no Keras model whose layers could be compared"
        return Explanation(Topic.RESULT, doubt=why, place=place)
    pairs = [
        (a, b) for a, b in zip(looks[0].seen.uses, looks[1].seen.uses, strict=False) if a.place == b.place
    ]
    limit = max(change.tolerance, _rounding(inspector))
    found = [_compare(inspector, control, use, limit) for control, use in pairs]
    # A difference in what a model computes says more than one in what it was given.
    best = min(
        found, key=lambda e: (not e.decided, not e.suspects or e.suspects[0].kind in _GIVEN), default=None
    )
    if best and (best.decided or not looks[1].seen.problem):
        return best
    return Explanation(
        Topic.RESULT, doubt=looks[1].seen.problem or "the sides use their models at other lines", place=place
    )


def _rounding(inspector: Inspector) -> float:
    record = inspector.witness
    types = record.evidence.outputs.dtypes if record.evidence and record.evidence.outputs else ()
    coarsest = max(
        ROUNDING.get(name, 0.0) for name in (*types, "tf32" if record.case.device.is_gpu else "float32")
    )
    return coarsest * (MARGIN if coarsest == ROUNDING["float32"] else 1)


def _compare(inspector: Inspector, control: Use, use: Use, limit: float) -> Explanation:
    noise: dict[tuple[str, str], float] = {}
    for check in control.checks:
        noise[check.kind, check.layer] = max(check.error, noise.get((check.kind, check.layer), 0.0))
    given: list[Check] = []
    doubt, first, agreed = "", None, 0
    for check in use.checks:
        by_chance = noise.get((check.kind, check.layer), 0.0) > limit
        if check.kind in _GIVEN:
            given += [check] * (check.error > limit and not by_chance)
        elif check.kind == "unknown":
            doubt = f"the old side has no layer named {check.layer}, so its weights could not be shared"
        elif by_chance:
            doubt = f"{check.layer or 'the model'} gives other values in each run, even on the old side"
        elif check.error > limit:
            first = check
        if doubt or first:
            break
        agreed += check.kind == Culprit.LAYER
    place = inspector.code.place(use.place)
    # Releases draw other first weights from one seed, which a changed result has already allowed for.
    given = [check for check in given if check.kind == Culprit.INPUTS or use.name != "fit"]
    checks = [first] if first else given[:1] * (not doubt)
    if not (checks or doubt):
        parts = [name for name in ("inputs", "loss", "gradients") if any(c.kind == name for c in use.checks)]
        doubt = f"on one batch, the sides agree in the model's {', '.join(['layers', *parts])}"
    if checks and checks[0].kind == Culprit.WEIGHTS and use.fitted:
        checks = [Check(Culprit.TRAINING, checks[0].error, checks[0].layer, place=use.fitted)]
    suspects = (
        Suspect(
            Culprit(c.kind),
            "",
            c.layer,
            inspector.code.place(c.place) or place,
            c.detail or c.shapes,
            new=None if c.detail else c.error,
        )
        for c in checks
    )
    return Explanation(Topic.RESULT, tuple(suspects), doubt, use.name, place, agreed)
