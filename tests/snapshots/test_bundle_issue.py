"""What a bundle's issue.md says of each kind of trouble."""

import datetime
from dataclasses import dataclass, replace

import example_searches
import pytest

from support.attempts import case_of
from tfrepro.diagnosis import signatures
from tfrepro.model import (
    Aspect,
    Blame,
    Build,
    ChangedResult,
    Cost,
    Diagnosis,
    Evidence,
    Export,
    Extent,
    Failure,
    Frame,
    Host,
    Limits,
    Measure,
    Metrics,
    Outcome,
    Part,
    Raised,
    Ratio,
    Reason,
    Record,
    Rerun,
    RunOptions,
    Shift,
    Start,
    TroubledCase,
    Verification,
    Whose,
)
from tfrepro.reports import answer, blame
from tfrepro.reports.bundle import findings, issue, setting, titles
from tfrepro.reports.bundle.troubles import report_of

EXPORT = Export({"repro.py": "train()\n"}, pinned=(), caveats=("A caveat.",))
COMMANDS = {side: setting.Command({}, ["run", "repro.py"]) for side in ("old", "new")}


def attempt(tensorflow, step_s=0.1, **workload):
    case = case_of(packages={"tensorflow": tensorflow, "keras": "3.9.0"}, **workload)
    case = replace(case, environment=replace(case.environment, python_version="3.12.1"))
    host = Host("Linux", "6", "x86_64", "CPU", 2, 1000)
    result = Diagnosis(Outcome.OK, metrics=Metrics(step_s=step_s))
    evidence = Evidence(1.0, build=Build(tensorflow))
    return Record("id", case, 1, datetime.datetime(2026, 1, 1), host, Limits.of(None), result, evidence)


def across_releases(trouble):
    old, new = attempt("2.18.0"), attempt("2.19.0", step_s=0.3)
    return TroubledCase(trouble, (new,) * 3, new, old=(old,) * 3, others=((old,) * 3,))


def failure():
    clear = attempt("2.19.0", params={"bug": True}, memory_bytes=64 << 20)
    failed = replace(
        clear,
        result=Diagnosis(Outcome.ERROR, "ValueError: bad shape"),
        evidence=replace(clear.evidence, raised=Raised("ValueError", "bad shape")),
    )
    control = attempt("2.19.0", params={"bug": False})
    records = (failed, replace(clear, start=Start.FORK))
    return TroubledCase(Failure(signatures(failed)[0], 1, 2), records, failed, control=(control,))


def cost(measure=Measure.STEP):
    return across_releases(Cost(Ratio(measure, Shift.SLOWER, 0.1, 0.3, 2.5, 3.5, (3, 3)), 0.1, "old"))


def changed_result():
    values = {"old": (Extent(0.5, 0.5),), "new": (Extent(0.7, 0.7),)}
    change = ChangedResult(
        "fit/loss by step", "the loss", "w.py:3", "step", Aspect.VALUES, Part(4, 9), parts_at=2, **values
    )
    return across_releases(change)


@pytest.mark.parametrize(
    ("name", "case", "status", "whose"),
    [
        ("issue-failure.md", failure, Rerun.SAME, Blame(Whose.SCRIPT, Reason.REFUSED, "tensorflow")),
        (
            "issue-cost.md",
            cost,
            Rerun.DIFFERENT,
            Blame(Whose.UPSTREAM, Reason.SWITCH, "tensorflow", "xla_off"),
        ),
        ("issue-changed-result.md", changed_result, Rerun.NOT_RUN, Blame(Whose.UNKNOWN, Reason.NO_EVIDENCE)),
        ("issue-keras.md", failure, Rerun.SAME, Blame(Whose.UPSTREAM, Reason.KERAS_2_WORKS, "keras")),
        ("issue-tf-keras.md", failure, Rerun.SAME, Blame(Whose.UPSTREAM, Reason.CRASH, "tf_keras")),
    ],
)
def test_the_wording(snapshot, name, case, status, whose):
    troubled = replace(case(), blame=whose)
    commands = COMMANDS if troubled.old else {}
    snapshot(name, issue.render(troubled, EXPORT, Verification(status, "a detail"), commands))


def test_an_issue_leaves_out_what_found_nothing_and_marks_what_is_unconfirmed(snapshot):
    searches = {
        "explain": [example_searches.EXPLAIN["nowhere"]],
        "newest": [example_searches.NEWEST["fails otherwise"]],
        "bisect": [example_searches.BISECT["skipped releases"]],
        "workarounds": [example_searches.WORKAROUNDS[name] for name in ("unknown", "unconfirmed", "several")],
    }
    sections = []
    for command, examples in searches.items():
        sections += [findings.section(answer.word(command, each, RunOptions()), 9000) for each in examples]
    assert [bool(section) for section in sections] == [False, False, True, False, True, True]
    snapshot("issue-findings.md", "\n\n".join(filter(None, sections)) + "\n")


def test_every_reason_has_words():
    for reason in Reason:
        assert blame.verdict(Blame(Whose.SCRIPT, reason, "keras", "x", "w.py:1")).partition(": ")[2]


@pytest.mark.parametrize(
    ("message", "gist"),
    [
        (
            "ValueError: Only one tf.Variable is allowed. Make it once.",
            "ValueError: Only one tf.Variable is allowed",
        ),
        (
            f"ValueError: A value (PerReplica: {{{'0, ' * 40}}}) has no type",
            "ValueError: A value has no type",
        ),
        (f"KeyError: {'word ' * 14}ends; {'more ' * 20}", f"KeyError: {'word ' * 14}ends"),
        ("x" * 300, f"{'x' * 106} ..."),
    ],
)
def test_a_title_keeps_the_gist_of_a_message(message, gist):
    assert titles.gist(message) == gist


def test_a_title_names_the_public_function_that_the_script_called():
    def called(*functions):
        library = [Frame(name, "/env/site-packages/keras/src/a.py", 1) for name in functions]
        hook = Frame("method", "/harness/tfrepro/worker/hooks.py", 1)
        return titles.called_function([Frame("main", "/project/w.py", 1), hook, *library])

    assert called("wrapper", "fit", "_check") == "fit"
    assert called("_check", "fit") == called("__init__") == called() == ""


def test_the_export_prints_what_its_trouble_is_about():
    cases = [failure(), cost(), cost(Measure.HOST_MEMORY), changed_result()]
    reports = [report_of(case) for case in cases]
    assert [report.prints_times for report in reports] == [False, True, True, True]
    assert [report.prints_memory for report in reports] == [False, False, True, False]


@dataclass(frozen=True)
class Deprecation:
    def __str__(self):
        return "a call is deprecated"


@pytest.mark.parametrize("has_old_side", [True, False])
def test_a_new_kind_of_trouble_is_reported_in_its_own_words(has_old_side):
    troubled = across_releases(Deprecation())
    if not has_old_side:
        troubled = replace(troubled, old=(), others=())
    report = report_of(troubled)
    assert str(Deprecation()) in report.title()
    assert ("2.18.0" in report.expected()) == has_old_side
    assert not report.is_shown_by(troubled.witness)
    assert str(Deprecation()) in issue.render(troubled, EXPORT, Verification(Rerun.NOT_RUN, "a detail"), {})
