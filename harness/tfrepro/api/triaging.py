"""The end of a triage: word its steps, and bundle the smallest case that verifies."""

import itertools
import shutil
from collections.abc import Callable, Sequence

from msgspec import structs

from tfrepro import store
from tfrepro.api.bundling import bundle
from tfrepro.investigations.search import Budget, Investigation
from tfrepro.investigations.triage import triage
from tfrepro.model import Answer, ExitCode, Search, TfreproError, Triage
from tfrepro.reports import triage as screen

BUNDLE = "bundle"
Word = Callable[[str | None, Search], Answer]  # words a search as the named step, or as the command itself


def conduct(investigation: Investigation, budget: Budget, word: Word, include: Sequence[str]) -> Answer:
    assert investigation.store
    opened, done = investigation.store, triage(investigation, budget)
    found, conclusion = word(None, done.found), done.found.conclusion
    if not isinstance(conclusion, Triage):
        return found
    steps = [word(name, search) for name, search in done.steps.items()]
    attempt = investigation.witness(investigation.follow(*investigation.jobs()))

    def answer(conclusion: Triage) -> Answer:
        return screen.word(found, steps, conclusion, attempt, opened.folder)

    if store.answered(opened.folder)[:1] == [opened.folder]:  # a resumed triage that has learned nothing new
        before = store.load_file(opened.folder, store.ANSWER, Answer)
        made = before.conclusion if before.steps == opened.scrubbed_answer(answer(conclusion)).steps else None
        if isinstance(made, Triage) and made.verified and (opened.folder / made.bundle).is_dir():
            return answer(made)
    investigation.listener.notice("Making the report, and verifying it")
    access = investigation.jobs()[0].access
    names = (BUNDLE + f"-{number}" * (number > 1) for number in itertools.count(1))
    name = next(name for name in names if not any(opened.folder.glob(f"{name}*")))
    for cases in dict.fromkeys([conclusion.cases, done.original]):
        shutil.rmtree(opened.folder / name, ignore_errors=True)
        (opened.folder / f"{name}.zip").unlink(missing_ok=True)
        conclusion = Triage(cases, conclusion.old_has_it)
        opened.save(store.ANSWER, answer(conclusion))  # which tells `bundle` the case
        try:
            made_now = bundle(
                opened.folder,
                out=opened.folder / name,
                include=list(include),
                writable=access.writable,
                unconfined=access.unconfined,
            )
        except TfreproError as error:
            conclusion = structs.replace(conclusion, verification=f"There is no report: {error}")
            continue
        verified = made_now.exit_code is ExitCode.OK
        why = [str(made_now.verification), *(note for note in made_now.notes if "--include" in note)]
        conclusion = Triage(cases, conclusion.old_has_it, name, verified, " ".join(why))
        if verified:
            break
    return answer(conclusion)
