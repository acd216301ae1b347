"""The switches that clear a trouble: what each costs, and how to apply it."""

import shlex
from collections.abc import Iterable

from tfrepro.model import GoodSide, Measure, Raiser, Ratio, Switch, Unmet, Workaround, Workarounds
from tfrepro.reports.answer.words import Words, undecided

OWN_IMPORTS = (
    "Where your code imports keras itself, write `import tf_keras as keras` or `from tf_keras import ...`."
)

_NO_OP_RAISED_IT = {
    Raiser.IMPORT: "the error comes from an import",
    Raiser.PYTHON: "the error comes from Python code, and no op raised it",
    Raiser.TRACING: "the error comes from tracing a tf.function, before its ops run",
}
_UNMET = {
    Unmet.NO_OP: "no op raised it",
    Unmet.NO_FUNCTION: "no tf.function had a part in it",
    Unmet.NO_GRAPH: "no graph had a part in it",
    Unmet.NO_XLA: "XLA had no part in it",
    Unmet.NO_KERAS_3: "nothing points to Keras 3",
}


def word(found: Workarounds, old: str) -> Words:
    """`old` is the label of the old side, if there is one."""
    names = names_of(found.found)
    words = _headline(found, names)
    words.lines = [_price(workaround, old) for workaround in found.found]
    if found.unconfirmed:
        words.lines.append(unconfirmed(found))
    if found.good_side and not found.found:
        words.lines.append(stay(found.good_side))
    words.lines += unavailable(found)
    for name in found.not_tried:
        words.lines.append(f"Not tried: {name}, which would undo the memory cap or the choice of device.")
    if found.left and found.out_of_time:
        words.lines.append(f"The budget left {found.left} of the switches untried.")
    elif found.left:
        words.lines.append(
            f"{found.left} other switches were not tried; `tfrepro workarounds` tries them all."
        )
    words.lines += _left_out(found)

    words.facts = {"workarounds": " ".join(names), "tried": found.tried}
    pastes = [_to_paste(workaround, workaround.switch.name) for workaround in found.found]
    for workaround in found.unconfirmed:
        pastes.append(_to_paste(workaround, f"{workaround.switch.name} (unconfirmed)"))
    if pastes:
        words.facts["paste"] = "\n".join(pastes)
    return words


def names_of(workarounds: Iterable[Workaround]) -> list[str]:
    return [workaround.switch.name for workaround in workarounds]


def why_none(found: Workarounds) -> str:
    """Return why a decided search has no switch to offer."""
    if found.none_applies and found.raiser in _NO_OP_RAISED_IT:
        return f"no switch applies, since {_NO_OP_RAISED_IT[found.raiser]}"
    if found.none_applies:
        return "no switch applies to this workload"
    if found.tried == 1:
        return "the one switch that was tried does not clear it"
    return f"none of the {found.tried} switches clears it"


def unconfirmed(found: Workarounds) -> str:
    names = ", ".join(names_of(found.unconfirmed))
    return f"Unconfirmed: {names} passed screening, and then the budget ran out."


def unavailable(found: Workarounds) -> list[str]:
    return [
        f"{switch.name} may help, but could not be tried: {switch.detail}." for switch in found.unavailable
    ]


def stay(good: GoodSide) -> str:
    """Return how to be on the user's own good side, as a sentence."""
    steps = []
    if good.releases:
        releases = " and ".join(f"{name} {version}" for name, version in good.releases.items())
        steps.append(f"stay on {releases}")
    elif good.other_packages:
        steps.append(f"stay on the packages of {good.label}")
    if good.device:
        steps.append(f"run on {good.device}")
    if good.switch:
        steps.append(f"use {good.switch.name}")
    if good.without:
        steps.append(f"do without {' and '.join(good.without)}")
    if not steps:
        return f"Your old side, {good.label}, does not have it."
    return f"Your old side does not have it: {', '.join(steps)}."


def shell_commands(workaround: Workaround) -> list[str]:
    """Return those that install its packages and set its variables."""
    commands = []
    if workaround.install:  # with its dependencies, tf-keras would overwrite a CPU or ROCm build
        commands.append(shlex.join(["pip", "install", "--no-deps", *workaround.install]))
    for name, value in workaround.switch.variables.items():
        commands.append(f"export {name}={shlex.quote(value)}")
    return commands


def param_flags(switch: Switch) -> list[str]:
    """Return the flags that set a switch's parameters, quoted for a shell."""
    return [f"--param {shlex.quote(f'{name}={value}')}" for name, value in switch.params.items()]


def _headline(found: Workarounds, names: list[str]) -> Words:
    if len(names) == 1:
        return Words(f"workaround: {names[0]}")
    if names:
        return Words(f"workarounds: {', '.join(names)}")
    if found.decided:
        return Words(f"no workaround: {why_none(found)}")
    if found.unconfirmed:
        screened = ", ".join(names_of(found.unconfirmed))
        return undecided(f"{screened} passed screening, and the budget ran out before any was confirmed")
    if found.out_of_time:
        return undecided("the budget ran out before a switch was found")
    if found.unknown:
        return undecided(f"no switch is known to clear it, and {found.unknown} of {found.tried} are unknown")
    if found.unavailable:
        return undecided(f"only {found.unavailable[0].name} applies, and it could not be tried")
    return undecided("no known switch applies to this workload")


def _left_out(found: Workarounds) -> list[str]:
    """Return a sentence for each reason for which the evidence rules switches out."""
    lines = []
    for why, reason in _UNMET.items():
        names = [switch.name for switch in found.left_out if switch.why is why]
        if names:
            lines.append(f"Left out, since {reason}: {', '.join(names)}.")
    return lines


def _price(found: Workaround, old: str) -> str:
    """Return how fast the workload is with a switch, and what is still wrong with it."""
    ratios = []
    if found.against_none:
        ratios.append(_ratio(found.against_none, "that without it", found.measure))
    if found.against_old:
        ratios.append(_ratio(found.against_old, f"that of {old}", found.measure))
    line = f"{found.switch.name}: {found.measure.words} {found.seconds:.3g} s"
    if ratios:
        line += f", {', '.join(ratios)}."
    else:
        line += ". No attempt finished without it, so there is nothing to compare that with."
    if found.remaining:
        line += f" It still has {', '.join(str(defect) for defect in found.remaining)}."
    if found.still_changed:
        line += f" This result still differs: {found.still_changed[0]}."
    return line


def _ratio(ratio: Ratio, against: str, named: Measure) -> str:
    """`named` is the measure that the sentence has named already."""
    if ratio.measure is named:
        return f"{ratio} {against}"
    return f"{ratio} {against} ({ratio.measure.words})"


def _to_paste(workaround: Workaround, title: str) -> str:
    switch = workaround.switch
    about = " ".join(switch.about.split())
    where = "right after `import tensorflow as tf`"
    if about and switch.setup:
        comment = f"# {title}: {about}, or put this {where}"
    elif switch.setup:
        comment = f"# {title}: {where}"
    elif about:
        comment = f"# {title}: {about}"
    else:
        comment = f"# {title}"
    lines = [comment, *shell_commands(workaround), *switch.setup, *param_flags(switch)]
    if switch.tf_keras:
        lines.append(f"# {OWN_IMPORTS}")
    return "\n".join(lines)
