"""What the searches found, as sections of an issue. A search that found nothing has none."""

from dataclasses import replace

from tfrepro.model import (
    SCRIPT,
    Answer,
    Bisection,
    Culprit,
    Explanation,
    Newest,
    Reduced,
    SourceKind,
    Status,
    Switch,
    TroubledCase,
    Workaround,
    Workarounds,
    assignments,
)
from tfrepro.reports import answer as answers
from tfrepro.reports import explanation
from tfrepro.reports.text import code, markdown


def notes(troubled: TroubledCase) -> list[str]:
    """Return the answers that one sentence says."""
    lines = []
    for answer in troubled.answers:
        found = answer.conclusion
        if isinstance(found, Newest) and found.decided:
            state = "gone in" if found.status is Status.CLEAR else "still there in"
            lines.append(f"It is {state} TensorFlow {found.version}, the newest release.")
        elif isinstance(found, Reduced) and _is_reported(troubled) and found.is_shorter:
            lines.append(f"The script was cut down from {found.original_lines} lines.")
    return lines


def has_eager_control(troubled: TroubledCase) -> bool:
    """Whether the report's script makes the failing call eagerly first."""
    reduced = [answer.conclusion for answer in troubled.answers if isinstance(answer.conclusion, Reduced)]
    return _is_reported(troubled) and any(each.works_eagerly for each in reduced)


def section(answer: Answer, room: int) -> str:
    """Return a section on an answer, or "" if it has nothing more to say."""
    found = answer.conclusion
    if isinstance(found, Workarounds):
        heading, text = "Workarounds", _workarounds(answer, found)
    elif isinstance(found, Bisection):
        heading, text = "Since when", _bisection(answer, found)
    elif isinstance(found, Explanation) and found.decided:
        heading = "Where"
        is_of_worker = any(suspect.kind is Culprit.WORKER for suspect in found.suspects)
        only_repeats_headline = is_of_worker or len(answer.header) <= 2
        rows = () if only_repeats_headline else answer.rows
        where = replace(answer, headline=explanation.where(found), rows=rows)
        text = answers.markdown(where, brief=True).strip()
        text += f"\n\nLines are counted in the author's own files, not in {SCRIPT}."
    elif answer.decided and not isinstance(found, Newest | Reduced):
        heading, text = answer.command.capitalize(), _with_trials(answer)
    else:
        return ""
    if len(text) > room:
        lead = f"**{markdown(answer.headline)}** " if answer.decided else ""
        text = f"{lead}The details are under answers/ in the attached zip."
    return f"#### {markdown(heading)}\n\n{text}" if text else ""


def _is_reported(troubled: TroubledCase) -> bool:
    """Whether it is the cut-down script that is reported."""
    return troubled.witness.case.workload.kind is SourceKind.REDUCED


def _bisection(answer: Answer, found: Bisection) -> str:
    if not found.decided:
        doubt = answer.doubt
        answer = replace(answer, headline=f"{doubt[:1].upper()}{doubt[1:]}")
    last = "bad" if found.fixing else "good"
    answer = replace(answer, lines=(f"The last {last} release is {found.last}.", *answer.lines))
    return _with_trials(answer)


def _with_trials(answer: Answer) -> str:
    """Only a cost's trials are worth a table, and of those only the ones that have figures."""
    rows = []
    if answer.measure:
        for row, status in zip(answer.rows, answer.statuses, strict=False):
            if status is not Status.OTHER:
                rows.append(row)
    return answers.markdown(replace(answer, rows=tuple(rows)), brief=True).strip()


def _workarounds(answer: Answer, found: Workarounds) -> str:
    lines = []
    for workaround in found.found:
        lines.append(f"- {_how(workaround.switch)}{_effect(workaround, is_cost=answer.measure is not None)}")
    for workaround in found.unconfirmed:
        lines.append(f"- Unconfirmed, as it was only screened: {_how(workaround.switch)}")
    if not lines:
        return ""
    lead = "What may avoid it:" if found.unconfirmed else "What avoids it:"
    parts = [lead, "\n".join(lines)]
    if found.useless:
        parts.append(markdown(f"These change nothing: {', '.join(found.useless)}."))
    return "\n\n".join(parts)


def _how(switch: Switch) -> str:
    """Say how to apply a switch. One that says so in words has code that is only meant for tfrepro."""
    steps = [code(f"{name}={value}") for name, value in switch.variables.items()]
    if switch.tf_keras:
        steps.append("with tf-keras installed")
    if switch.about:
        steps.append(markdown(switch.about))
    elif switch.params:
        steps.append(code(assignments(switch.params)))
    else:
        steps += [code(statement) for statement in switch.setup]
    return f"{', '.join(steps)} ({markdown(switch.name)})"


def _effect(workaround: Workaround, *, is_cost: bool) -> str:
    effects = []
    ratio = workaround.against_old
    if is_cost and ratio:
        effects.append(f"{ratio.measure.words} is then {ratio} that of the old side")
    if workaround.remaining:
        effects.append(f"it leaves {', '.join(defect.what for defect in workaround.remaining)}")
    if workaround.still_changed:
        effects.append("a result still differs from the old side's")
    return markdown(f"; {'; '.join(effects)}") if effects else ""
