"""What another side says: a switch that clears the trouble, or an older release that is free of it."""

from collections.abc import Sequence

from tfrepro.investigations.blame.clues import EAGER, Clues, runs_keras_2
from tfrepro.model import LEGACY_KERAS, Blame, Culprit, Project, Reason, Whose

# Each turns off a part of TensorFlow that should change nothing but speed. The most telling come first.
OPTIMISATIONS = (
    "remapping_off",
    "layout_off",
    "constant_folding_off",
    "shape_optimization_off",
    "arithmetic_optimization_off",
    "dependency_optimization_off",
    "loop_optimization_off",
    "function_optimization_off",
    "model_pruning_off",
    "implementation_selector_off",
    "onednn_off",
    "grappler_off",
    "xla_clustering_off",
    "xla_off",
)
GRAPH_SWITCHES = (EAGER, *OPTIMISATIONS)
_KERAS_WORK = (Culprit.START, Culprit.UPDATE, Culprit.STRUCTURE, Culprit.WIRING, Culprit.TRAINING)


def by_switch(clues: Clues, names: Sequence[str]) -> Blame | None:
    """Blame TensorFlow if one of these switches clears the trouble."""
    clearing = [name for name in names if name in clues.cleared_by]
    if not clearing:
        return None
    confirmed = [name for name in clearing if clues.cleared_by[name]]
    name = (confirmed or clearing)[0]
    reason = Reason.WORKS_EAGERLY if name == EAGER else Reason.SWITCH
    return Blame(Whose.UPSTREAM, reason, Project.TENSORFLOW, name, unconfirmed=not confirmed)


def by_regression(clues: Clues, suspect: str = "") -> Blame | None:
    """Blame the project that changed, if the script worked before. `suspect` decides if both did."""
    if not clues.worked_before:
        return None
    if _keras_2_tells(clues):
        unconfirmed = not clues.cleared_by[LEGACY_KERAS]
        return Blame(Whose.UPSTREAM, Reason.KERAS_2_WORKS, Project.KERAS, unconfirmed=unconfirmed)
    changed = changed_projects(clues)
    if changed and _numpy_may_have_changed_it(clues):
        return Blame(Whose.UNKNOWN, Reason.NUMPY_CHANGED)
    if len(changed) == 1:
        return Blame(Whose.UPSTREAM, Reason.REGRESSION, changed[0])
    if suspect in changed:
        return Blame(Whose.UPSTREAM, Reason.REGRESSION, suspect)
    if changed:
        return Blame(Whose.UNKNOWN, Reason.EITHER_PROJECT)
    return Blame(Whose.LIBRARY, Reason.OTHER_PACKAGES, subject=", ".join(changed_packages(clues)[:4]))


def changed_projects(clues: Clues) -> list[Project]:
    """Return those of TensorFlow and Keras that may have brought the trouble, by all that is known."""
    older, witness = clues.older, clues.witness
    if _keras_2_tells(clues):
        return [Project.KERAS]
    if older is None:
        return []
    tensorflow = older.case.environment.tensorflow != witness.case.environment.tensorflow
    keras = older.keras != witness.keras and _uses_keras(clues)
    edge = clues.bisection
    if tensorflow and keras and edge and edge.decided and not edge.fixing:
        moved = {edge.package, *(change.name for change in (*edge.also_changed, *edge.companions))}
        keras = "keras" in moved
        tensorflow = any(name.startswith("tensorflow") for name in moved)
    if tensorflow and keras and left_keras_2(clues):
        if LEGACY_KERAS in clues.not_cleared_by:
            keras = False
        elif _is_keras_work(clues):
            tensorflow = False

    changed = []
    if tensorflow:
        changed.append(Project.TENSORFLOW)
    if keras:
        changed.append(clues.keras)
    return changed


def changed_packages(clues: Clues) -> list[str]:
    if clues.older is None:
        return []
    old, new = clues.older.case.environment, clues.witness.case.environment
    names = [name for name in old.packages | new.packages if old.packages.get(name) != new.packages.get(name)]
    return sorted(names) or ["Python"]


def left_keras_2(clues: Clues) -> bool:
    return clues.older is not None and runs_keras_2(clues.older) and not runs_keras_2(clues.witness)


def _keras_2_tells(clues: Clues) -> bool:
    """Whether `legacy_keras` clears it, and no release with the same Keras 3 is free of it too."""
    has_same_keras = clues.older is not None and clues.older.keras == clues.witness.keras
    return LEGACY_KERAS in clues.cleared_by and not has_same_keras


def _is_keras_work(clues: Clues) -> bool:
    suspects = clues.explanation.suspects[:1] if clues.explanation else ()
    return any(suspect.kind in _KERAS_WORK for suspect in suspects)


def _numpy_may_have_changed_it(clues: Clues) -> bool:
    """A major release of NumPy computes other values and types from the same code."""
    if clues.change is None or clues.older is None:
        return False
    if _is_keras_work(clues) and changed_projects(clues) == [clues.keras]:
        return False
    old, new = (record.case.environment.packages.get("numpy") for record in (clues.older, clues.witness))
    return bool(old and new and old.partition(".")[0] != new.partition(".")[0])


def _uses_keras(clues: Clues) -> bool:
    evidence = clues.witness.evidence
    made_layers = bool(evidence and evidence.build and evidence.build.keras)
    return made_layers or any("keras" in text for text in clues.texts)
