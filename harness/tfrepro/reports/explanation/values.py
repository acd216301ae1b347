"""The words for an op that gives a wrong value."""

from tfrepro.model import Arises, Explanation, Suspect, WrongValue
from tfrepro.reports.explanation.suspects import name
from tfrepro.reports.text import count, listed

_SOURCES = {"batch": "the data", "variable": "a variable", "": "what Python gave TensorFlow"}


def cause(found: Explanation) -> str:
    """Return the op in a few words, as in "the gradient of Sqrt in distance"."""
    first, wrong = _parts(found)
    words = name(first)
    holder = _holder(first.layer, wrong)
    if holder:
        words += f" in {holder}"
    if wrong.xla and wrong.arises is Arises.COMPILED:
        words += " under XLA"
    return words


def where(found: Explanation) -> str:
    """Return the op with its place and step, and what it gives."""
    first, wrong = _parts(found)
    op = f"{cause(found)} at {first.place}" if first.place else cause(found)
    step = f" in step {wrong.step}" if wrong.step else ""
    if wrong.arises is Arises.DATA:
        return f"{_one(wrong.value)} is already in {_SOURCES[wrong.source]}, and reaches {op}{step}"
    sentence = f"{op} {_outcome(wrong, step)}"
    if wrong.losses:
        sentence += f", after the loss grew from {wrong.losses[0]:.3g} to {wrong.losses[1]:.3g}"
    return sentence


def method(found: Explanation) -> list[str]:
    """Return what became of the value, or how the op was compared."""
    if found.wrong_value is None:
        return []
    arises = found.wrong_value.arises
    if arises is Arises.COMPILED:
        return ["Its function was run again op by op, and compiled in parts. The ops before it agree."]
    if arises is Arises.SIDES:
        return [
            f"The old side ran each op on the new side's inputs, and {count(found.compared, 'op')} agreed."
        ]
    if arises is Arises.REWRITTEN:
        return [
            "Each op does the same on both sides, so the line runs other ops, or gives them other constants."
        ]
    lines = []
    for suspect in found.suspects[1:]:
        place = f" at {suspect.place}" if suspect.place else ""
        lines.append(f"Then {name(suspect)}{place} makes a NaN of it.")
    return lines


def advice(found: Explanation) -> list[str]:
    _, wrong = _parts(found)
    if wrong.arises is Arises.DATA:
        return ["Look for it with numpy.isfinite, in the data and in what prepares it."]
    if not wrong.is_mathematical:
        return []
    if wrong.refusal:
        return ["Run it with jit_compile=False to read that error. A label out of range is a common cause."]
    if wrong.losses:
        return ["The training diverges. Try a lower learning rate, clipped gradients or scaled inputs."]
    if wrong.masked:
        return ["tf.where hides it from the result, but not from the gradient. Mask the op's input too."]
    if wrong.arises is Arises.OVERFLOW:
        return ["Keep the op's inputs smaller, or compute it in a wider type."]
    if wrong.in_keras:
        return []
    return ["Keep the op's inputs where it is defined, as with a small epsilon or a finite mask."]


def _holder(layer: str, wrong: WrongValue) -> str:
    """Return the function or the layer that an op is in, or both if they tell different things."""
    if layer and wrong.function not in ("", "call", layer):
        return f"{wrong.function} (layer {layer})"
    if layer or not wrong.function:
        return layer
    return f"Keras's {wrong.function}" if wrong.in_keras else wrong.function


def _outcome(wrong: WrongValue, step: str) -> str:
    given = f", given {listed(wrong.given)}" if wrong.given else ""
    if wrong.refusal:
        inputs = f"inputs for which it raises {wrong.refusal} eagerly"
        return f"makes {_one(wrong.value)}{step} under XLA, of {inputs}"
    if wrong.arises is Arises.OVERFLOW:
        return f"overflows {wrong.dtype}{step}{given}"
    if wrong.arises in (Arises.UNDEFINED, Arises.UNKNOWN):
        return f"makes {_one(wrong.value)}{step}{given}"
    if wrong.on_old_side:
        how = "under XLA" if wrong.xla else "in a graph"
        return f"gives {wrong.value}{step} {how} on the old side, and {wrong.expected} eagerly"
    if wrong.arises is Arises.COMPILED:
        how = "" if wrong.xla else " in a graph"
        return f"gives {wrong.value}{step}{how}, and {wrong.expected} eagerly from the same inputs"
    if wrong.arises is Arises.REWRITTEN:
        return f"is the first to differ{step}: its line gives {wrong.value}, and gave {wrong.expected}"
    return f"gives {wrong.value}{step}, and gave {wrong.expected} from the same inputs"


def _one(value: str) -> str:
    return {"NaN": "a NaN", "inf": "an infinity", "-inf": "a negative infinity"}.get(value, value)


def _parts(found: Explanation) -> tuple[Suspect, WrongValue]:
    assert found.wrong_value
    return found.suspects[0], found.wrong_value
