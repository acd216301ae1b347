"""All that the rules may ask about a trouble, gathered from its case and from the searches of it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from packaging.version import InvalidVersion, Version

from tfrepro.diagnosis import OwnCode, ending_exception
from tfrepro.investigations import switches
from tfrepro.investigations.signs import is_under_keras, made_keras_3_layers, may_lie_in_a_child
from tfrepro.model import (
    LEGACY_KERAS,
    Answer,
    Attempts,
    Bisection,
    ChangedResult,
    Explanation,
    Failure,
    Newest,
    Project,
    Record,
    Reduced,
    Status,
    Switch,
    Trouble,
    TroubledCase,
    Workarounds,
)
from tfrepro.trouble.owners import owner_of

T = TypeVar("T")
EAGER = "eager"


@dataclass(frozen=True)
class Clues:
    trouble: Trouble
    witness: Record  # an attempt that shows it
    code: OwnCode  # that this attempt ran
    older: Record | None = None  # an attempt of an older release that is free of it
    older_with_it: tuple[Record, ...] = ()  # an attempt of each older release that has it too
    fixed_in: str = ""  # a newer release that is free of it
    cleared_by: Mapping[str, bool] = field(default_factory=dict)  # each switch, and whether it is confirmed
    not_cleared_by: frozenset[str] = frozenset()
    explanation: Explanation | None = None  # only one that is decided
    bisection: Bisection | None = None

    @property
    def failure(self) -> Failure | None:
        return self.trouble if isinstance(self.trouble, Failure) else None

    @property
    def change(self) -> ChangedResult | None:
        return self.trouble if isinstance(self.trouble, ChangedResult) else None

    @property
    def what(self) -> str:
        """The outcome or the finding, if the trouble is a failure."""
        return self.failure.signature.what if self.failure else ""

    @property
    def worked_before(self) -> bool:
        return self.older is not None or LEGACY_KERAS in self.cleared_by

    @property
    def failed_before(self) -> bool:
        return not self.worked_before and (bool(self.older_with_it) or LEGACY_KERAS in self.not_cleared_by)

    @property
    def may_need_keras_2(self) -> bool:
        """Whether it used Keras 3, and Keras 2 is not known to have the trouble too."""
        if LEGACY_KERAS in self.not_cleared_by or any(map(runs_keras_2, self.older_with_it)):
            return False
        if may_lie_in_a_child(self.witness):  # whose layers are not seen
            return self.witness.ran_keras_3 and any("keras" in text for text in self.texts)
        return made_keras_3_layers(self.witness)

    @property
    def texts(self) -> list[str]:
        return [self.code.script, *self.code.modules.values()]

    @property
    def keras(self) -> Project:
        """The project of the Keras that it ran."""
        return Project.TF_KERAS if runs_keras_2(self.witness) else Project.KERAS


def gather(troubled: TroubledCase, code: OwnCode, stored: Sequence[Record] = ()) -> Clues:
    """`code` is that of the case's witness, and `stored` has all the attempts of its run and searches."""
    witness = troubled.witness
    free, showing = _other_releases(troubled)
    older = [record for record in free if not _is_newer(record, witness)]
    newer = [record for record in free if _is_newer(record, witness)]
    showing += [record for record in stored if _older_fails_there(record, witness, code)]
    showing = [record for record in showing if not _kept_keras_3(record)]
    fixed_in = release_of(newer[0], unlike=witness) if newer else ""
    newest = _concluded(troubled.answers, Newest)
    if newest and newest.status is Status.CLEAR:
        fixed_in = f"TensorFlow {newest.version}"

    cleared_by, not_cleared_by = _switch_trials(troubled.answers)
    if not _legacy_keras_took_hold(witness, stored):
        not_cleared_by.discard(LEGACY_KERAS)
    cleared_by |= dict.fromkeys(_switches_of_old_side(troubled), True)
    reduced = _concluded(troubled.answers, Reduced)
    if reduced and reduced.works_eagerly:
        cleared_by[EAGER] = True
    explanation = _concluded(troubled.answers, Explanation)
    return Clues(
        troubled.trouble,
        witness,
        code,
        older=older[0] if older else None,
        older_with_it=tuple(record for record in showing if not _is_newer(record, witness)),
        fixed_in=fixed_in,
        cleared_by=cleared_by,
        not_cleared_by=frozenset(not_cleared_by),
        explanation=explanation if explanation and explanation.decided else None,
        bisection=_concluded(troubled.answers, Bisection),
    )


def runs_keras_2(record: Record) -> bool:
    versions = record.keras
    return "tf_keras" in versions or versions.get("Keras", "").startswith("2.")


def release_of(record: Record, unlike: Record) -> str:
    """Name an attempt's release by what tells it from another's."""
    own, other = record.case.environment, unlike.case.environment
    if own.tensorflow and own.tensorflow != other.tensorflow:
        return f"TensorFlow {own.tensorflow}"
    if record.keras and record.keras != unlike.keras:
        return record.keras_in_words
    return own.label


def _other_releases(troubled: TroubledCase) -> tuple[list[Record], list[Record]]:
    """Return an attempt of each other release that is free of the trouble, and of each that has it."""
    trouble, own = troubled.trouble, troubled.witness.case.environment
    cases: list[Attempts] = []
    if troubled.old and not troubled.sides_differ:
        cases.append(troubled.old)
    if isinstance(trouble, Failure) and trouble.steady:  # otherwise a few clean attempts say nothing
        cases += troubled.others

    free = []
    showing = []
    for records in cases:
        environment = records[0].case.environment
        if (environment.packages, environment.python_version) == (own.packages, own.python_version):
            continue
        if trouble.needs_old_side:
            free.append(records[0])
        elif owner_of(trouble).witness(trouble, records):
            showing.append(records[0])
        elif all(record.ok for record in records):
            free.append(records[0])
    return free, showing


def _older_fails_there(record: Record, witness: Record, code: OwnCode) -> bool:
    """Whether an older release or Keras 2 raises at the same line of the same script, if in other words."""
    own, other = witness.case.workload, record.case.workload
    is_older = _is_newer(witness, record) or (other.tf_keras and not own.tf_keras)
    if not is_older or (other.sha256, other.args, other.params) != (own.sha256, own.args, own.params):
        return False
    places = []
    for each in (record, witness):
        raised = each.evidence.raised if each.evidence else None
        places.append(code.innermost(raised.frames) if raised else None)
    return places[0] is not None and places[0] == places[1]


def _legacy_keras_took_hold(witness: Record, stored: Sequence[Record]) -> bool:
    """Whether the attempts with that switch were rid of Keras 3. They may be of a cut-down script."""
    switched = [record for record in stored if record.case.workload.tf_keras]
    original = [record for record in switched if record.case.workload.sha256 == witness.case.workload.sha256]
    if not switched or may_lie_in_a_child(witness):
        return False
    return not any(map(_kept_keras_3, original or switched))


def _kept_keras_3(record: Record) -> bool:
    """Whether it had `legacy_keras`, and a library or a child may have imported Keras 3 all the same."""
    if not record.case.workload.tf_keras:
        return False
    raised = ending_exception(record.evidence) if record.evidence else None
    return record.ran_keras_3 or may_lie_in_a_child(record) or bool(raised and is_under_keras(raised))


def _is_newer(record: Record, than: Record) -> bool:
    own, other = record.case.environment, than.case.environment
    return (_version(own.tensorflow), _version(own.keras)) > (
        _version(other.tensorflow),
        _version(other.keras),
    )


def _version(text: str | None) -> Version:
    try:
        return Version(text or "0")
    except InvalidVersion:
        return Version("0")


def _switch_trials(answers: Sequence[Answer]) -> tuple[dict[str, bool], set[str]]:
    """Return the switches that clear it, each with whether that is confirmed, and those that do not."""
    found = _concluded(answers, Workarounds)
    if found is None:
        return {}, set()
    cleared_by = {workaround.switch.name: False for workaround in found.unconfirmed}
    cleared_by |= {workaround.switch.name: True for workaround in found.found}
    return cleared_by, set(found.useless)


def _switches_of_old_side(troubled: TroubledCase) -> list[str]:
    """Return the known switches that the good side has and the bad one lacks, if only they differ."""
    if not troubled.old:
        return []
    old, new = troubled.old[0], troubled.witness
    if old.case.environment.tensorflow != new.case.environment.tensorflow:
        return []
    if not troubled.trouble.needs_old_side and owner_of(troubled.trouble).witness(
        troubled.trouble, troubled.old
    ):
        return []
    known = [each.switch for each in switches.KNOWN]
    return [switch.name for switch in known if _has(old, switch) and not _has(new, switch)]


def _has(record: Record, switch: Switch) -> bool:
    workload = record.case.workload
    has_variables = switch.variables.items() <= workload.variables.items()
    return has_variables and set(switch.setup) <= set(workload.setup)


def _concluded(answers: Iterable[Answer], kind: type[T]) -> T | None:
    for answer in answers:
        if isinstance(answer.conclusion, kind):
            return answer.conclusion
    return None
