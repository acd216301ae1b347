"""The "Do now" of a triage: look at one's own code, upgrade, set a switch, or go back."""

from collections.abc import Mapping

from tfrepro.model import (
    Answer,
    Bisection,
    Explanation,
    Newest,
    Shift,
    Status,
    Workaround,
    Workarounds,
    times,
)
from tfrepro.reports import explanation
from tfrepro.reports.answer import workarounds


def do_now(steps: Mapping[str, Answer]) -> list[str]:
    """Return the lines of advice that a triage's steps give. `steps` are by their commands' names."""
    lines = []
    explained = steps["explain"].conclusion
    if isinstance(explained, Explanation):
        lines += explanation.advice(explained)

    newest = steps["newest"].conclusion
    upgrade_helps = False
    if isinstance(newest, Newest) and newest.status is Status.CLEAR:
        lines.append(f"Move to TensorFlow {newest.version}.")
        upgrade_helps = True

    lines += _switches(steps["workarounds"], upgrade_helps)
    lines += _going_back(steps)
    return lines


def _switches(step: Answer, upgrade_helps: bool) -> list[str]:
    found = step.conclusion
    if not isinstance(found, Workarounds):
        return [] if upgrade_helps else [f"The workarounds are undecided: {step.doubt}."]
    lines = []
    if found.found:
        lines += _how_to_apply(found.found[0])
        lines.append(_effect(found))
        if found.unconfirmed:
            lines.append(workarounds.unconfirmed(found))
        return lines
    if found.unconfirmed:
        lines.append(workarounds.unconfirmed(found))
        for workaround in found.unconfirmed:
            lines.append(f"To try {workaround.switch.name}:")
            lines += _how_to_apply(workaround)
    elif found.decided and not upgrade_helps:
        reason = workarounds.why_none(found)
        lines.append(f"{reason[0].upper()}{reason[1:]}.")
    elif not upgrade_helps and (found.tried or found.left or not found.unavailable):
        lines.append(f"The switches are undecided: {step.doubt}.")
    return [*lines, *workarounds.unavailable(found)]


def _how_to_apply(workaround: Workaround) -> list[str]:
    switch = workaround.switch
    lines = workarounds.shell_commands(workaround)
    if switch.about:
        lines.append(f"{switch.about[0].upper()}{switch.about[1:]}.")
    else:
        if switch.params:
            lines.append(" ".join(workarounds.param_flags(switch)))
        lines += switch.setup
    if switch.tf_keras:
        lines.append(workarounds.OWN_IMPORTS)
    return lines


def _effect(switches: Workarounds) -> str:
    """Return the best switch's name, how far it helps, and the names of the others."""
    best, *others = switches.found
    ratio = best.against_old
    if ratio and ratio.shift is Shift.SLOWER:
        left = f"{ratio.measure.words} is still {times(ratio.estimate)}x that of the old side"
        effect = f"That is {best.switch.name}. It helps in the original, but {left}."
    else:
        effect = f"That is {best.switch.name}, which clears it in the original."
    if best.still_changed:
        effect += f" This result still differs: {best.still_changed[0]}."
    if others:
        effect += f" Other switches that help: {', '.join(workarounds.names_of(others))}."
    return effect


def _going_back(steps: Mapping[str, Answer]) -> list[str]:
    """Return the last good release if `bisect` found it, or else the user's own good side."""
    bisection = steps["bisect"].conclusion
    if isinstance(bisection, Bisection) and not bisection.fixing:
        going_back = f"Going back to {bisection.package} {bisection.last} avoids it."
        if bisection.also_changed:
            going_back += " Its other packages may matter."
        return [going_back]
    found = steps["workarounds"].conclusion
    if isinstance(found, Workarounds) and found.good_side and not found.good_side.only_adds_a_switch:
        return [workarounds.stay(found.good_side)]
    return []
