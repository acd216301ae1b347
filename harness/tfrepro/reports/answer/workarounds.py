"""The switches that clear a trouble: what each costs, and how to apply it."""

import shlex

from tfrepro.model import Measure, Ratio, Switch, Workaround, Workarounds
from tfrepro.reports.answer.words import Words, undecided


def word(found: Workarounds, old: str) -> Words:
    """`old` is the label of the old side, if there is one."""
    names = [workaround.switch.name for workaround in found.found]
    words = _headline(found, names)
    words.lines = [_price(workaround, old) for workaround in found.found]
    for name in found.not_tried:
        words.lines.append(f"Not tried: {name}, which would undo the memory cap or the choice of device.")
    if found.left:
        words.lines.append(
            f"{found.left} other switches were not tried; `tfrepro workarounds` tries them all."
        )
    words.facts = {"workarounds": " ".join(names), "tried": found.tried}
    if names:
        words.facts["paste"] = "\n".join(_to_paste(workaround.switch) for workaround in found.found)
    return words


def none_clears_it(found: Workarounds) -> str:
    return f"none of the {found.tried} switches clears it"


def exports(switch: Switch) -> list[str]:
    """Return the shell commands that set a switch's variables."""
    return [f"export {name}={shlex.quote(value)}" for name, value in switch.variables.items()]


def param_flags(switch: Switch) -> list[str]:
    """Return the flags that set a switch's parameters, quoted for a shell."""
    return [f"--param {shlex.quote(f'{name}={value}')}" for name, value in switch.params.items()]


def _headline(found: Workarounds, names: list[str]) -> Words:
    if len(names) == 1:
        return Words(f"workaround: {names[0]}")
    if names:
        return Words(f"workarounds: {', '.join(names)}")
    if found.unknown:
        return undecided(f"no switch is known to clear it, and {found.unknown} of {found.tried} are unknown")
    if found.tried:
        return Words(f"no workaround: {none_clears_it(found)}")
    return undecided("no known switch applies to this workload")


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


def _to_paste(switch: Switch) -> str:
    about = " ".join(switch.about.split())
    where = "right after `import tensorflow as tf`"
    if about and switch.setup:
        comment = f"# {switch.name}: {about}, or put this {where}"
    elif switch.setup:
        comment = f"# {switch.name}: {where}"
    elif about:
        comment = f"# {switch.name}: {about}"
    else:
        comment = f"# {switch.name}"
    return "\n".join([comment, *exports(switch), *switch.setup, *param_flags(switch)])
