"""Keep secrets out of a run's folder, except for `sources/`, which is also where they are learned."""

import contextlib
import functools
import json
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from tfrepro.catalog import imports, source_of
from tfrepro.model import (
    Answer,
    CannotRunError,
    Code,
    Record,
    Reduced,
    SourceKind,
    UsageError,
    Workload,
    argument_secrets,
    looks_made_up,
    named_secrets_in,
    secret_values,
)
from tfrepro.scrubbing import SecretScrubber, secrets_of_source
from tfrepro.store import reader
from tfrepro.store.codec import Unreadable, read_json
from tfrepro.store.rewriting import rewrite_texts


def scrubber_for_given(workload: Workload) -> SecretScrubber:
    """Return a scrubber that knows the secrets of a workload's variables and arguments."""
    scrubber = SecretScrubber()
    scrubber.learn_given(secret_values({**os.environ, **workload.variables}))
    scrubber.learn_given(argument_secrets(workload.arguments))
    return scrubber


def scrubber_for(folder: Path, workload: Workload) -> SecretScrubber:
    """Return a scrubber that knows the secrets of a workload's variables, arguments and source."""
    scrubber = scrubber_for_given(workload)
    for source in _sources(folder, workload):
        scrubber.learn_from_source(source)
    if workload.kind is SourceKind.REDUCED:  # it may have lost the name that gave a secret away
        scrubber.learn_secrets(stored_secrets(folder, ()))
    return scrubber


def stored_secrets(folder: Path, records: Iterable[Record]) -> set[str]:
    """Return the secrets in a run's sources, with those that these attempts were given and have there."""
    found: set[str] = set()
    for path in (folder / reader.SOURCES).glob("[0-9a-f]*.*"):  # each is named by its digest
        with contextlib.suppress(Unreadable, *imports.UNREADABLE):
            found |= _secrets_of_copy(path)
    distinct = {}
    for record in records:
        workload = record.case.workload
        if workload.secret_spans:
            distinct[workload.sha256, workload.secret_spans] = record
    for record in distinct.values():
        with contextlib.suppress(UsageError):
            found |= _secrets_at_spans(folder, record)
    return found


def scrub_files(attempt: Path, scrubber: SecretScrubber) -> None:
    def scrubbed(path: Path, text: str) -> str:
        return _scrubbed_json(text, scrubber) if path.suffix == ".json" else scrubber.text(text)

    rewrite_texts(attempt, scrubbed)


def scrubbed_answer(answer: Answer, scrubber: SecretScrubber) -> Answer:
    """Return an answer without its secrets.

    Its trouble stays as it is: that comes from records, which are clean, and must go on matching them.
    """
    clean = scrubber.value(replace(answer, trouble=None, steps=()))
    conclusion = answer.conclusion
    if isinstance(conclusion, Reduced):
        files = {name: scrubber.source(source) for name, source in conclusion.files.items()}
        clean = replace(clean, conclusion=structs.replace(conclusion, files=files))
    steps = tuple(scrubbed_answer(step, scrubber) for step in answer.steps)
    return replace(clean, trouble=answer.trouble, steps=steps)


def _secrets_at_spans(folder: Path, record: Record) -> set[str]:
    script, modules, _ = reader.load_sources(folder, record)
    texts = {**modules, "": script}
    return {texts.get(path, "")[start:end] for path, start, end in record.case.workload.secret_spans}


def _sources(folder: Path, workload: Workload) -> list[str]:
    """Return a workload's script and modules.

    A run has copies of them. The scratch folder of a trial or of a cluster's node has none.
    """
    if workload.texts:
        return list(workload.texts.values())
    with contextlib.suppress(Unreadable, *imports.UNREADABLE):
        script = reader.source_file(folder, workload.sha256).read_bytes()
        return [imports.decode(script), *reader.load_modules(folder, workload).values()]
    with contextlib.suppress(CannotRunError, *imports.UNREADABLE):  # the attempt will say so
        script, modules = source_of(workload).read()
        return [imports.decode(script), *modules.values()]
    return []


@functools.lru_cache(maxsize=1024)
def _secrets_of_copy(path: Path) -> frozenset[str]:
    if path.suffix == ".py":
        return secrets_of_source(imports.decode(path.read_bytes()))
    found: set[str] = set()
    for source in read_json(path, Code).files.values():
        found |= secrets_of_source(source)
    return frozenset(found)


def _scrubbed_json(text: str, scrubber: SecretScrubber) -> str:
    """Return a JSON text without its secrets. It is cleaned string by string, so that it stays JSON."""
    try:
        data = json.loads(text)
    except ValueError:
        return scrubber.text(text)
    # Only the whole text shows which name a string has.
    scrubber.learn_secrets(filter(looks_made_up, named_secrets_in(text)))
    clean = scrubber.value(data)
    return text if clean == data else json.dumps(clean)
