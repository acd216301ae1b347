"""The end of a triage: word its steps, and bundle the smallest case that verifies."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from tfrepro import runner, store
from tfrepro.api.bundling import write_bundle
from tfrepro.investigations.blame import blame_of
from tfrepro.investigations.choosing import concluding_steps
from tfrepro.investigations.search import Investigation
from tfrepro.investigations.stored import cases_of
from tfrepro.investigations.stored_search import cases_with_keys, troubled_case
from tfrepro.investigations.triage import describe_error, triage
from tfrepro.model import Answer, Blame, Rerun, Search, Triage, TroubledCase, UsageError
from tfrepro.reports import triage as screen
from tfrepro.runner.budget import Budget

BUNDLE = "bundle"
Word = Callable[[str | None, Search], Answer]  # words a search as the named step, or as the command itself


def conduct(investigation: Investigation, budget: Budget, word: Word, include: Sequence[str]) -> Answer:
    opened = investigation.store
    assert opened
    done = triage(investigation, budget)
    found = word(None, done.found)
    conclusion = done.found.conclusion
    if not (isinstance(conclusion, Triage) and done.witness):
        return found
    steps = [word(name, search) for name, search in done.steps.items()]

    # The report is made from what is stored, which has lost its secrets.
    public = opened.scrubbed_answer(replace(found, steps=tuple(steps)))
    conclusion = structs.replace(conclusion, blame=_blame(opened.folder, public, done.original))
    reported = _earlier_report(opened.folder, public, conclusion.blame)
    if reported is None:
        investigation.listener.notice("Making the report, and verifying it")
        job, _ = investigation.jobs()
        report = _Report(opened.folder, _free_name(opened.folder), public, include, job.access, budget)
        reported = report.write(conclusion, investigation.listener)
        if not reported.verified and done.original != conclusion.cases and budget.left_s > 0:
            report.remove()
            reported = report.write(structs.replace(conclusion, cases=done.original), investigation.listener)
    return screen.word(found, steps, reported, done.witness, opened.folder)


@dataclass(frozen=True)
class _Report:
    """The bundle of one triage."""

    folder: Path  # of the triage
    name: str
    answer: Answer  # with the trouble, and the steps that followed it
    include: Sequence[str]
    access: runner.Access
    budget: Budget

    def write(self, conclusion: Triage, listener: runner.Listener) -> Triage:
        """Bundle the cases that a conclusion names, and return it with how that went."""
        try:
            return self._write(conclusion)
        except Exception as error:  # noqa: BLE001 - what the steps found is worth showing without a report
            why = describe_error(error, listener)
            return structs.replace(conclusion, verification=f"There is no report: {why}")

    def remove(self) -> None:
        shutil.rmtree(self.folder / self.name, ignore_errors=True)
        (self.folder / f"{self.name}.zip").unlink(missing_ok=True)

    def _write(self, conclusion: Triage) -> Triage:
        from tfrepro.reports.bundle import describe_left_out  # Jinja is slow to load

        chosen = replace(_stored_case(self.folder, self.answer, conclusion.cases), blame=conclusion.blame)
        access = runner.Access(writable=self.access.writable, unconfined=self.access.unconfined)
        out = self.folder / self.name
        made, export = write_bundle(self.folder, chosen, out, self.include, access, budget=self.budget)
        said = str(made.verification)
        if export.left_out:
            said += f" {describe_left_out(export.left_out)}"
        verified = made.verification.status is Rerun.SAME
        return structs.replace(conclusion, bundle=self.name, verified=verified, verification=said)


def _stored_case(folder: Path, answer: Answer, keys: Sequence[str]) -> TroubledCase:
    """Return the case with these keys, and the steps' answers. Raises UsageError if it is not stored."""
    assert answer.trouble
    run = store.load(folder)
    bad, good = cases_with_keys(keys, cases_of(run))
    chosen = troubled_case(answer.trouble, bad, good, run)
    if chosen is None:
        raise UsageError(f"{folder} holds no attempt that shows the trouble")
    return replace(chosen, answers=concluding_steps(answer.steps))


def _blame(folder: Path, answer: Answer, original: Sequence[str]) -> Blame | None:
    """Judge the original, whose lines are the user's. If it is not stored, the report will say so."""
    try:
        return blame_of(folder, _stored_case(folder, answer, original))
    except UsageError:
        return None


def _earlier_report(folder: Path, answer: Answer, blame: Blame | None) -> Triage | None:
    """Return the verified report of a resumed triage that has learned nothing new."""
    if not (folder / store.ANSWER).is_file():
        return None
    before = store.load_file(folder, store.ANSWER, Answer)
    made = before.conclusion
    if not (isinstance(made, Triage) and made.verified and (folder / made.bundle).is_dir()):
        return None
    concluded_before = [step.conclusion for step in before.steps]
    concluded_now = [step.conclusion for step in answer.steps]
    return made if concluded_before == concluded_now and made.blame == blame else None


def _free_name(folder: Path) -> str:
    name = BUNDLE
    number = 1
    while any(folder.glob(f"{name}*")):
        number += 1
        name = f"{BUNDLE}-{number}"
    return name
