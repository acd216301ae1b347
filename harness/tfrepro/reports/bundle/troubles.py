"""All that a bundle says or does differently for each kind of trouble.

A new kind needs nothing here: the base class reports it in the trouble's own words. To say more about it,
add a subclass and a line to `report_of`.
"""

from collections.abc import Sequence
from dataclasses import replace

from tfrepro.catalog import source_of
from tfrepro.diagnosis import ending_exception, fatal_death, root_cause, signatures
from tfrepro.diagnosis.raisers import hides_frames
from tfrepro.model import (
    SCRIPT,
    Answer,
    Arises,
    ChangedResult,
    Cost,
    Culprit,
    Explanation,
    Failure,
    Kind,
    Measure,
    Outcome,
    Record,
    Signature,
    Start,
    Topic,
    TroubledCase,
    figure,
    map_strings,
    times,
)
from tfrepro.reports import explanation
from tfrepro.reports.bundle import aids, printing, rows, sides, titles
from tfrepro.reports.bundle.scrub import Scrubber
from tfrepro.reports.bundle.sources import Sources
from tfrepro.reports.text import count, message, one_line
from tfrepro.trouble import failures


def report_of(troubled: TroubledCase) -> "TroubleReport":
    match troubled.trouble:
        case Failure() as failure:
            return FailureReport(troubled, failure)
        case Cost() as cost:
            return CostReport(troubled, cost)
        case ChangedResult() as change:
            return ChangedResultReport(troubled, change)
    return TroubleReport(troubled)


class TroubleReport:
    """How a bundle presents a case's trouble. Each statement rests on stored attempts alone."""

    is_performance = False  # TensorFlow's issue form files it under Performance
    prints_memory = False  # the exported script prints its memory
    prints_times = True  # the exported script prints how long its steps take
    prints_metrics: tuple[str, ...] = ()  # the moments at which it prints Keras's metrics
    is_counted = False  # a single attempt shows it or not, so a rate can be given
    shows_in_table = True  # an attempt's outcome or step time says something about it
    noun = "trouble"  # what the report calls it

    def __init__(self, troubled: TroubledCase) -> None:
        self.troubled = troubled

    def title(self) -> str:
        """Say what goes wrong and where, with its cause if that is known."""
        return f"{titles.gist(str(self.troubled.trouble))} ({self._device}, {self._release})"

    def symptom(self) -> str:
        """Say in a sentence what was seen."""
        return f"The script shows this: {one_line(str(self.troubled.trouble)).removesuffix('.')}."

    def expected(self) -> str:
        """Say in a sentence what should have happened."""
        return f"Expected: the script does not show this{self._as_on_old_side}."

    def basis(self) -> str:
        """Say in a sentence which attempts the report rests on."""
        troubled = self.troubled
        attempts = self._both_sides if troubled.old else count(len(troubled.records), "attempt")
        return f"Found over {attempts}, each {_processes(troubled.old + troubled.records)}."

    def is_shown_by(self, record: Record) -> bool:
        """Whether this attempt, taken alone, is known to show the trouble."""
        return False

    def rate(self, records: Sequence[Record]) -> str:
        """Say how many of these attempts show it, as in "1 of 2". Only for a trouble that `is_counted`."""
        shown = [record for record in records if self.is_shown_by(record)]
        return f"{len(shown)} of {len(records)}"

    def scrubbed(self, scrubber: Scrubber) -> TroubledCase:
        """Return the case without its private details."""
        return scrubber.value(self.troubled)

    def aid(self) -> aids.Aid | None:
        """Return the package that the script needs beside it, if its reader would not see the trouble."""
        return None

    def make_visible(self, sources: Sources) -> tuple[Sources, list[str]]:
        """Return the sources changed so that a reader who runs them sees the trouble, and any caveats."""
        return sources, []

    @property
    def _explanation(self) -> Explanation | None:
        for answer in self.troubled.answers:
            if isinstance(answer.conclusion, Explanation) and answer.conclusion.decided:
                return answer.conclusion
        return None

    @property
    def _cause(self) -> str:
        return explanation.cause(self._explanation) if self._explanation else ""

    @property
    def _device(self) -> str:
        return self.troubled.witness.case.device.backend.upper()

    @property
    def _release(self) -> str:
        return sides.blamed_release(self.troubled, self.troubled.witness)

    @property
    def _as_on_old_side(self) -> str:
        if not self.troubled.old:
            return ""
        old, _ = sides.names(self.troubled)
        return f", as in {old}"

    @property
    def _both_sides(self) -> str:
        return f"{len(self.troubled.old)} old and {len(self.troubled.records)} new attempts"


_ABOUT_MEMORY = (Outcome.OOM, Kind.MEMORY_GROWTH, Kind.RECOMPILE)
_ABOUT_PERFORMANCE = (Kind.RECOMPILE, Kind.RETRACING, Kind.SLOW_COMPILE, Kind.SLOW_AUTOTUNE)
_EXPECTED: dict[str, str] = {
    Outcome.OOM: "the work fits in memory",
    Kind.MEMORY_GROWTH: "memory stays level from step to step",
    Kind.RECOMPILE: "the function is compiled once",
    Kind.RETRACING: "the function is traced once",
    Kind.NAN_LOSS: "the loss stays finite",
    Kind.GRAPPLER_FAILURE: "every graph optimisation succeeds",
    Kind.RESTORE_FAILURE: "all of the saved state is restored",
    Kind.CHILD_FAILURE: "no child process or thread dies",
}


class FailureReport(TroubleReport):
    is_counted = True
    noun = "failure"

    def __init__(self, troubled: TroubledCase, failure: Failure) -> None:
        super().__init__(troubled)
        self._failure = failure
        self._signature = failure.signature
        self.is_performance = self._signature.what in _ABOUT_PERFORMANCE
        self.prints_memory = self._signature.what in _ABOUT_MEMORY
        self.prints_times = self._signature.what != Outcome.ERROR

    def title(self) -> str:
        return f"{titles.gist(self._headline())} ({self._device}, {self._release})"

    def symptom(self) -> str:
        outcome = self.troubled.witness.result.outcome
        summary = one_line(self._summary(), 400).removesuffix(".")
        if outcome is Outcome.OK:
            return f"The script runs to its end, but shows this: {summary}."
        return f"The script fails ({outcome}): {summary}."

    def expected(self) -> str:
        what = _EXPECTED.get(self._signature.what, "the script runs to its end")
        if self._uncompilable_op():
            what += ", or XLA's support for this op is documented as missing"
        return f"Expected: {what}{self._as_on_old_side}."

    def basis(self) -> str:
        records = self.troubled.records
        return f"Rate: {super().rate(records)}; an attempt is {_processes(records)}."

    def is_shown_by(self, record: Record) -> bool:
        return failures.shows(record, self._signature)

    def rate(self, records: Sequence[Record]) -> str:
        if not failures.count(records, self._signature).attempts:
            return "could not be seen"
        return super().rate(records)

    def aid(self) -> aids.Aid | None:
        return aids.LOST_STATE if self._signature.what == Kind.RESTORE_FAILURE else None

    def scrubbed(self, scrubber: Scrubber) -> TroubledCase:
        """Take the signature anew from a clean record, since it rewrites a secret beyond recognition."""
        clean = Failure(self._clean_signature(scrubber), self._failure.shown, self._failure.attempts)
        requoted = tuple(_requoted(answer, clean) for answer in self.troubled.answers)
        troubled = scrubber.value(replace(self.troubled, answers=requoted))
        answers = tuple(replace(answer, trouble=clean) for answer in troubled.answers)
        return replace(troubled, trouble=clean, answers=answers)

    def _clean_signature(self, scrubber: Scrubber) -> Signature:
        witness = self.troubled.witness
        matches = [failures.same(own, self._signature, witness.case.workload) for own in signatures(witness)]
        return signatures(scrubber.record(witness))[matches.index(True)]

    def _headline(self) -> str:
        if op := self._uncompilable_op():
            return f"XLA cannot compile {op}"
        explained = self._explanation
        if explained and explained.wrong_value:
            return f"{self._cause} gives {explained.wrong_value.value or 'a value that is not finite'}"
        if explained and explained.topic in (Topic.RETRACING, Topic.RECOMPILING):
            return self._cause
        if explained and explained.topic is Topic.LEAK:
            leaked = replace(explained.suspects[0], count=None)
            return f"Memory leaks as {explanation.name(leaked)}"
        if explained and explained.suspects and explained.suspects[0].kind is Culprit.QUEUE:
            return "Session.run hangs on a queue"
        place = self._op_or_frame()
        if place and self._signature.what == Outcome.HANG:
            return f"Hang in {place}"
        summary = self._summary()
        evidence = self.troubled.witness.evidence
        death = fatal_death(evidence) if evidence else None
        if death and death.raised:  # the summary begins with who died, and at which of the author's lines
            summary = str(root_cause(death.raised))
        if not place or place in summary:
            return summary
        if self._signature.what == Outcome.CRASH:
            return f"Crash in {place}: {summary}"
        name, colon, rest = summary.partition(": ")
        return f"{name} in {place}: {rest}" if colon and name.isidentifier() else f"{place}: {summary}"

    def _summary(self) -> str:
        """Return the log line of the finding that is the failure, or else how the attempt ended."""
        result = self.troubled.witness.result
        for finding in result.findings:
            if finding.kind == self._signature.what:
                # After the brace comes a list of graph nodes, which the log excerpt has.
                return message(finding.line).partition(" {")[0]
        return result.summary

    def _op_or_frame(self) -> str:
        """Return the name of the op or the function in which it fails, or "" if that is not known."""
        if self._signature.op:
            return self._signature.op
        evidence = self.troubled.witness.evidence
        raised = ending_exception(evidence) if evidence else None
        if raised:
            return "" if hides_frames(raised) else titles.called_function(raised.origin or raised.frames)
        suspects = self._explanation.suspects if self._explanation else ()
        for suspect in suspects:
            if suspect.kind in (Culprit.OP, Culprit.FRAME) and titles.is_public(suspect.name):
                return suspect.name
        if evidence and evidence.threads:
            return titles.called_function([frame for frame in evidence.threads[0].frames if not frame.native])
        return ""

    def _uncompilable_op(self) -> str:
        """Return the op that XLA could not compile, or "" if the failure is another."""
        logged = self.troubled.witness.result.finding(Kind.XLA_UNSUPPORTED)
        if logged and "unsupported op" in self._signature.message:  # TensorFlow's own words
            return self._signature.op
        return ""


class CostReport(TroubleReport):
    is_performance = True

    def __init__(self, troubled: TroubledCase, cost: Cost) -> None:
        super().__init__(troubled)
        self._ratio = cost.ratio
        self.prints_memory = cost.measure.is_memory

    def title(self) -> str:
        old, new = sides.names(self.troubled)
        measure = self._ratio.measure.words
        high = "high"
        if self._ratio.measure is Measure.FIRST_STEP:
            measure, high = "the first step", "long"
        rise = f"{times(self._ratio.estimate)}x as {high} in {new} as in {old} ({self._device})"
        if self._cause:
            return f"{self._cause} makes {measure} {rise}"
        return f"{measure} is {rise}"

    def symptom(self) -> str:
        old, new = sides.names(self.troubled)
        ratio = self._ratio
        unit = ratio.measure.unit
        factor = times(ratio.estimate)
        if ratio.low and ratio.high:
            factor += f" (95% interval {times(ratio.low)} to {times(ratio.high)})"
        return (
            f"{ratio.measure.words.capitalize()} rose from {figure(ratio.old)} {unit} in {old} to "
            f"{figure(ratio.new)} {unit} in {new}, a factor of {factor}."
        )

    def expected(self) -> str:
        old, _ = sides.names(self.troubled)
        return f"Expected: about the same {self._ratio.measure.words} as in {old}."

    def basis(self) -> str:
        old, new = self._ratio.samples
        processes = _processes(self.troubled.old + self.troubled.records)
        return f"Measured over {old} old and {new} new attempts, each {processes}."


class ChangedResultReport(TroubleReport):
    shows_in_table = False

    def __init__(self, troubled: TroubledCase, change: ChangedResult) -> None:
        super().__init__(troubled)
        self._change = change
        self.prints_times = change.unit == "step"  # each step's loss comes with its time
        if change.key.startswith("Keras "):
            by_epoch = change.key.endswith(" by epoch")
            self.prints_metrics = (
                ("on_epoch_end",) if by_epoch else ("on_train_batch_end", "on_test_batch_end")
            )

    def title(self) -> str:
        if wrong_op := self._wrong_op():
            return f"{wrong_op} ({self._device}, {self._release})"
        old, new = sides.names(self.troubled)
        amounts = one_line(self._worded(self._change.brief_amounts), 80)
        what = self._change.name if self._change.is_read_by_control else "a result"
        verb = "change" if what.startswith("the starting values") else "changes"
        title = f"{what} {verb} from {amounts} between {old} and {new} ({self._device})"
        if setting := sides.only_setting(self.troubled):
            title = f"{what} {verb} from {amounts} {setting} ({self._device}, {self._release})"
        return f"{title}: {self._cause}" if self._cause else title

    def symptom(self) -> str:
        old, new = sides.names(self.troubled)
        lead = f"The script runs to its end, but a result differs between {old} and {new}."
        symptom = f"{lead} It is {self._worded(str(self._change))}."
        if self._change.layers:
            layers = ", ".join(self._change.layers[:3])
            symptom += f" From the same input and weights, these layers compute something else: {layers}."
        return symptom

    def expected(self) -> str:
        old, _ = sides.names(self.troubled)
        return f"Expected: the same result as in {old}, up to rounding."

    def basis(self) -> str:
        chance = "It repeats exactly" if self._change.exact else "It is beyond what chance moves it by"
        if self._change.controlled:
            return f"{chance}, in fresh processes that have the same random numbers on both sides."
        return f"{chance}, over {self._both_sides}, each {_processes(self.troubled.records)}."

    def aid(self) -> aids.Aid | None:
        return aids.same_numbers(self._change) if self._change.controlled else None

    def make_visible(self, sources: Sources) -> tuple[Sources, list[str]]:
        """Make the call that returns the changed result print it."""
        change = self._change
        if change.printed or change.written or change.is_read_by_control or self.prints_metrics:
            return sources, []  # the export prints it already
        line = source_of(self.troubled.witness.case.workload).line_in(sources.script, change.where)
        file = change.where.rpartition(":")[0]
        function = change.key.split()[0]
        if changed := printing.print_call(sources, file, line, function):
            return changed, []
        return sources, [f"{SCRIPT} may not print the value that changed: {change.origin}."]

    def _wrong_op(self) -> str:
        """Say which op gives another value in a graph than eagerly, or return "" if none is known to."""
        explained = self._explanation
        value = explained.wrong_value if explained else None
        if not (explained and value) or value.arises is not Arises.COMPILED or value.on_old_side:
            return ""
        how = "under XLA" if value.xla else "in a graph"
        return f"{explained.suspects[0].name} gives {value.value} {how}, but {value.expected} eagerly"

    def _worded(self, text: str) -> str:
        return rows.unquoted(text, self._change) if self._change.name == rows.WITHHELD else text


def _requoted(answer: Answer, clean: Failure) -> Answer:
    """Return an answer that quotes the clean failure wherever it quoted the one that it followed."""
    if not answer.followed:
        return answer
    return map_strings(lambda text: text.replace(answer.followed, str(clean)), answer)


def _processes(records: Sequence[Record]) -> str:
    """Say how these attempts were started."""
    starts = {record.start for record in records}
    ways = []
    if Start.FRESH in starts:
        ways.append("a fresh process")
    if Start.FORK in starts:
        ways.append("a fork of a process that had done the imports")
    return " or ".join(ways)
