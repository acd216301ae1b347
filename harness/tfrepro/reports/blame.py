"""Whose a trouble is, in words: the same on the screen, in the page and in the issue."""

from tfrepro.model import Blame, Project, Reason, Whose
from tfrepro.reports.optimisations import with_switch

ADDRESSES = {
    Project.TENSORFLOW: "https://github.com/tensorflow/tensorflow/issues/new/choose",
    Project.KERAS: "https://github.com/keras-team/keras/issues/new",
    Project.TF_KERAS: "https://github.com/keras-team/tf-keras/issues/new/choose",
}
_NAMES: dict[str, str] = {
    Project.TENSORFLOW: "TensorFlow",
    Project.KERAS: "Keras",
    Project.TF_KERAS: "tf-keras",
}
_LABELS = {
    Whose.SCRIPT: "the script's own fault",
    Whose.DELIBERATE: "a deliberate change",
    Whose.KNOWN: "known already",
    Whose.UPSTREAM: "likely {who}'s bug",
    Whose.LIBRARY: "neither TensorFlow's nor Keras's",
    Whose.SETUP: "the set-up's fault",
    Whose.UNKNOWN: "the evidence does not say",
}
_REASONS = {
    Reason.REPORTED: "it has the symptom that is reported at {source}",
    Reason.FIXED: "it is gone in {subject}",
    Reason.OLD_SIDE_WRONG: "it is the old side's graph in which {subject}{at} gives a wrong value",
    Reason.KNOWN_CHANGE: "it is the known change {subject} of Keras 3",
    Reason.CHANGED_DEFAULT: "{subject}",
    Reason.MISSING_FILE: "a file that it asks for{at} is not there",
    Reason.DAMAGED_FILE: "a file that it reads{at} is damaged, or is not in the format that it expects",
    Reason.MISSING_PACKAGE: "the package {subject} is not installed",
    Reason.MISSING_LIBRARY: "a shared library that an import needs{at} could not be loaded",
    Reason.REMOVED: "{who} has removed `{subject}`, which the script uses{at}",
    Reason.NO_SUCH_NAME: "the script uses `{subject}`{at}, which does not exist",
    Reason.ADVICE: "{who} refuses the call{at} on purpose, and its message says how to proceed",
    Reason.REFUSED: "{who} checks what it is given{at}, and that does not fit",
    Reason.NEWLY_REFUSED: "{who} refuses what it used to take{at}, which may or may not be meant",
    Reason.OWN_ERROR: "its own code raises the {subject}{at}",
    Reason.OWN_CHECK: "the script itself reports a failure{at}, which does not tell who is wrong",
    Reason.NEW_OWN_ERROR: "the script's own line{at} raises the {subject}, but it used to work",
    Reason.INTERNAL_ERROR: "{who}'s own code goes wrong, with a {subject} that no input should cause",
    Reason.NO_XLA_KERNEL: "XLA has no kernel for {subject}",
    Reason.PYTHON_UNDER_XLA: "it asks XLA to compile a call of Python",
    Reason.IN_LIBRARY: "it is raised under {who}, which the script calls{at}",
    Reason.MATHEMATICS: "{subject}{at} has no finite result for the values that it is given, in any release",
    Reason.DIVERGED: "the loss had blown up before {subject}{at} gave a value that is not finite",
    Reason.BAD_DATA: "{subject}{at} is handed a value that is not finite, which no op made",
    Reason.GRAPH_GROWS: "it adds ops to the graph in every round{at}",
    Reason.QUEUE_NOT_STARTED: "it waits on a queue whose runners it has not started",
    Reason.KEPT: "it keeps what it makes{at}",
    Reason.TRACED_AGAIN: "the call{at} needs a new graph each time",
    Reason.OP_DIFFERS: "{subject} gives another value for the same inputs",
    Reason.GPU_SETUP: "the GPU or its libraries could not be used",
    Reason.CRASH: "the process crashes inside {who}",
    Reason.FAILED_PASS: "one of its own graph optimisations fails",
    Reason.LATE_FORK: "it forks after TensorFlow has started, which TensorFlow does not support",
    Reason.OWN_WAIT: "it is stuck in its own code{at}, and no thread is inside a library",
    Reason.WORKS_EAGERLY: "the same code works eagerly, and goes wrong only as a graph",
    Reason.SWITCH: "it goes away {with_subject}, which should change nothing but speed",
    Reason.REGRESSION: "the same script is free of it in {works_in}, and the evidence points to {who}",
    Reason.KERAS_2_WORKS: "Keras 2 is free of it on the same TensorFlow, and nothing shows that it is meant",
    Reason.OTHER_PACKAGES: "it came with a change of other packages, such as {subject}",
    Reason.NUMPY_CHANGED: "it is new since {works_in}, but NumPy's major version has changed too",
    Reason.EITHER_PROJECT: "it is new since {works_in}, but TensorFlow and Keras have both changed",
    Reason.NO_EVIDENCE: "nothing that was seen tells a bug from a mistake",
}
# Where one reason leads to several verdicts, these have words of their own.
_REASONS_BY_WHOSE = {
    (Reason.NO_SUCH_NAME, Whose.UNKNOWN): "`{subject}`{at} is misspelt or has been removed. Either way, the "
    "script has to change",
    (Reason.OWN_ERROR, Whose.UNKNOWN): "its own code raises the {subject}{at}. That is a mistake in the "
    "script, unless it relies on what Keras 2 did",
    (
        Reason.REFUSED,
        Whose.UNKNOWN,
    ): "{subject}{at} raises an error for these inputs eagerly, which XLA hides",
    (Reason.CHANGED_DEFAULT, Whose.UNKNOWN): "{subject}, which may be the cause",
    (
        Reason.KNOWN_CHANGE,
        Whose.UPSTREAM,
    ): "it is the change {subject} of Keras 3, of which no report is known",
    (
        Reason.MATHEMATICS,
        Whose.UNKNOWN,
    ): "Keras calls {subject} with values for which it has no finite result",
}
_TO_DO = {
    Reason.MISSING_PACKAGE: "Install it, or add it with --with.",
    Reason.MISSING_LIBRARY: "Install the library that the error names.",
    Reason.REMOVED: "Replace `{subject}`{at}.",
    Reason.ADVICE: "Do as the error's message says.",
    Reason.PYTHON_UNDER_XLA: "Move that call out of the compiled function.",
    Reason.LATE_FORK: 'Start the child with multiprocessing\'s "spawn" method.',
    Reason.GPU_SETUP: "Run `tfrepro doctor`.",
}
# Whether an older release would change these verdicts is worth saying, if none was tried.
_OPEN_TO_OLDER = (Reason.NO_SUCH_NAME, Reason.REFUSED, Reason.NO_EVIDENCE, Reason.OWN_CHECK)


def verdict(blame: Blame) -> str:
    """Return whose it is and why, without a capital or a full stop."""
    reason = _REASONS_BY_WHOSE.get((blame.reason, blame.whose), _REASONS[blame.reason])
    label = _LABELS[blame.whose]
    if blame.whose is Whose.DELIBERATE and blame.reason is Reason.ADVICE and not blame.compared:
        label = "deliberate"  # nothing shows that it was ever otherwise
    text = _filled(f"{label}: {reason}", blame)
    if blame.unconfirmed:
        text += " (unconfirmed: that switch was only screened)"
    if blame.source and blame.reason is not Reason.REPORTED:
        text += f"; see {blame.source}"
    return text


def hint(blame: Blame) -> str:
    """Return a sentence on what would tell more, or ""."""
    if (blame.reason, blame.whose) == (Reason.OWN_ERROR, Whose.UNKNOWN):
        return "If it worked with Keras 2, name that release with `triage --old`, as in `--old 2.15.1`."
    misses_a_part = blame.reason is Reason.OWN_ERROR and blame.subject in ("AttributeError", "KeyError")
    if (blame.reason in _OPEN_TO_OLDER or misses_a_part) and not blame.compared:
        return "If it worked in an older release, name that with `triage --old`."
    if blame.reason is Reason.NUMPY_CHANGED:
        return "The same NumPy on both sides would tell whether it is the cause."
    if blame.reason is Reason.EITHER_PROJECT:
        return "`tfrepro bisect --package keras` may tell which."
    return ""


def is_open(blame: Blame) -> bool:
    """Whether more evidence might yet make it worth a report."""
    return blame.whose is Whose.UNKNOWN and blame.reason is not Reason.NO_SUCH_NAME


def to_do(blame: Blame) -> list[str]:
    """Return the remedies that follow from the verdict, a sentence each."""
    is_sure = blame.reason is Reason.KNOWN_CHANGE
    lead = "To get the old values back" if is_sure else "To get the old setting back"
    lines = [f"{lead}: {remedy.removesuffix('.')}." for remedy in blame.remedies]
    if blame.reason in _TO_DO:
        lines.append(_filled(_TO_DO[blame.reason], blame))
    return lines


def last_word(blame: Blame) -> str:
    """Return what to say after a bundle has been written."""
    if blame.post_to:
        return "Nothing was uploaded. Read the files before you post them."
    if is_open(blame):
        return "Nothing was uploaded. Post it only if you can rule out the script."
    return "Nothing was uploaded, and there is nothing to post."


def project_name(package: str) -> str:
    return _NAMES.get(package, package)


def _filled(template: str, blame: Blame) -> str:
    return template.format(
        who=project_name(blame.package) or "the new release",
        subject=blame.subject,
        with_subject=with_switch(blame.subject),
        at=f" at {blame.place}" if blame.place else "",
        works_in=blame.works_in,
        source=blame.source,
    )
