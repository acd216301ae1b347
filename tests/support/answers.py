"""The typed fields of what a command left in a folder, for assertions that no rewording can break."""

import tfrepro


def only_case(folder):
    """Return the one case of a check or a stored comparison."""
    [case] = tfrepro.load(folder).comparison.cases
    return case


def changes(folder):
    """Return what became of each case of a check or a stored comparison."""
    return [case.change for case in tfrepro.load(folder).comparison.cases]


def answer_in(folder):
    return tfrepro.load(folder).answer


def conclusion_in(folder):
    return answer_in(folder).conclusion


def steps_in(folder):
    """Return the answers of a triage's steps, by command."""
    return {step.command: step for step in answer_in(folder).steps}


def switches_of(workarounds):
    return [workaround.switch.name for workaround in workarounds.found]


def values_of(changed_result):
    """Return the old values and the new ones."""
    old = [extent.middle for extent in changed_result.old]
    new = [extent.middle for extent in changed_result.new]
    return old, new


def notes_by_subject(doctor_result):
    return {note.subject: note for note in doctor_result.notes}


def problems_of(doctor_result):
    return [note for note in doctor_result.notes if note.status == "problem"]


def counts_of(occurrence):
    """Return how often it showed, and in how many attempts, on the old side and on the new."""
    return (occurrence.old.hits, occurrence.old.attempts), (occurrence.new.hits, occurrence.new.attempts)
