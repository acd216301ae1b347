"""Troubles that are known already: reported, fixed, or a known change."""

import re

from tfrepro import catalog
from tfrepro.catalog.imports import HEADER
from tfrepro.investigations.blame.clues import Clues
from tfrepro.model import (
    Blame,
    ChangedResult,
    ChangedSetting,
    Culprit,
    Kind,
    Project,
    Reason,
    Whose,
)

# Findings whose log line is telling enough to be the very bug of a repro that shows the same line.
_TELLING = (Kind.GRAPPLER_FAILURE, Kind.NATIVE_ABORT)
# What stands before an optimizer's name: its module, an import from that, or the argument of `compile`.
_BEFORE_OPTIMIZER = (
    r"""optimizers(?:\.\w+)*(?:\.| import (?:\([^)]*|.*)\b)|(?:compile\(|optimizer\s*=)\s*["']?"""
)
_SOURCE = re.compile(r"""^# source = ["'](https?://[^"'\s]+)["']""", re.MULTILINE)


def reported(clues: Clues) -> Blame | None:
    """It is the symptom of the repro that ran, or it has the log line of one in the suite."""
    if clues.failure is None:
        return None
    if clues.failure.signature.reported:
        header = HEADER.search(clues.code.script)
        source = _SOURCE.search(header[0]) if header else None
        return Blame(Whose.KNOWN, Reason.REPORTED, source=source[1]) if source else None
    for finding in clues.witness.result.findings:
        if finding.kind != clues.what or finding.kind not in _TELLING:
            continue
        for script in catalog.builtin():
            assert script.report
            for variant in script.report.variants:
                symptom = variant.symptom
                if (
                    finding.kind in symptom.findings
                    and symptom.match
                    and re.search(symptom.match, finding.line)
                ):
                    return Blame(
                        Whose.KNOWN, Reason.REPORTED, subject=script.name, source=script.report.source
                    )
    return None


def fixed(clues: Clues) -> Blame | None:
    return Blame(Whose.KNOWN, Reason.FIXED, subject=clues.fixed_in) if clues.fixed_in else None


def known_change(clues: Clues) -> Blame | None:
    """Known changes account for a result. It is deliberate only if they all are."""
    changes = clues.trouble.known_changes
    if not changes:
        return None
    unmeant = [change for change in changes if not change.deliberate]
    unreported = [change for change in unmeant if not change.source]
    whose, foremost = Whose.DELIBERATE, changes[0]
    if unreported:
        whose, foremost = Whose.UPSTREAM, unreported[0]
    elif unmeant:
        whose, foremost = Whose.KNOWN, unmeant[0]
    names = ", ".join(change.name for change in changes)
    return Blame(whose, Reason.KNOWN_CHANGE, Project.KERAS, names, source=foremost.source)


def changed_default(clues: Clues) -> Blame | None:
    """A setting differs between the releases. It is the cause only if it belongs to what differs."""
    change = clues.change
    if not (change and change.settings and clues.older):
        return None
    for setting in change.settings:
        if _bears_on(setting, change, clues):
            return Blame(Whose.DELIBERATE, Reason.CHANGED_DEFAULT, clues.keras, str(setting))
    return Blame(Whose.UNKNOWN, Reason.CHANGED_DEFAULT, clues.keras, str(change.settings[0]))


def remedies(clues: Clues) -> tuple[str, ...]:
    """Return how to get the old values of a result back."""
    change = clues.change
    if change is None:
        return ()
    if change.known:
        return tuple(known.remedy for known in change.known if known.remedy)
    return tuple(setting.remedy for setting in change.settings)


def _bears_on(setting: ChangedSetting, change: ChangedResult, clues: Clues) -> bool:
    """Whether a setting is of the layer that differs first, or of the optimizer whose update differs."""
    suspects = clues.explanation.suspects[:1] if clues.explanation else ()
    if _is_optimizer(setting.kind, clues):
        return any(suspect.kind in (Culprit.UPDATE, Culprit.TRAINING) for suspect in suspects)
    for suspect in suspects:
        if suspect.place and f"/{suspect.place}".endswith(f"/{setting.where}"):
            return True
    # Unless it is given a name, a layer is named after its class.
    layers = [*change.layers[:1], *(suspect.layer for suspect in suspects)]
    return any(setting.kind.lower() in layer.lower().replace("_", "") for layer in layers)


def _is_optimizer(kind: str, clues: Clues) -> bool:
    """Whether the user's code names a class as an optimizer."""
    named = re.compile(rf"(?:{_BEFORE_OPTIMIZER}){kind}\b", re.IGNORECASE)
    return any(map(named.search, clues.texts))
