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
    """Those in all of a run's sources, and those that these attempts were given and have in their source."""
    found: set[str] = set()
    for path in (folder / reader.SOURCES).glob("[0-9a-f]*.*"):  # each is named by its digest
        with contextlib.suppress(Unreadable, *imports.UNREADABLE):
            found |= _secrets_of_copy(path)
    distinct = {}
    for record in records:
        if spans := record.case.workload.secret_spans:
            distinct[record.case.workload.sha256, spans] = record
    for (_, spans), record in distinct.items():
        with contextlib.suppress(UsageError):
            script, modules, _ = reader.load_sources(folder, record)
            texts = {**modules, "": script}
            found.update(texts.get(path, "")[start:end] for path, start, end in spans)
    return found


def scrub_files(attempt: Path, scrubber: SecretScrubber) -> None:
    def scrubbed(path: Path, text: str) -> str:
        return _scrubbed_json(text, scrubber) if path.suffix == ".json" else scrubber.text(text)

    rewrite_texts(attempt, scrubbed)


def scrubbed_answer(answer: Answer, scrubber: SecretScrubber) -> Answer:
    """Its trouble stays as it is: that comes from records, which are clean, and must go on matching them."""
    clean = scrubber.value(replace(answer, trouble=None, steps=()))
    if isinstance(found := answer.conclusion, Reduced):
        files = {name: scrubber.source(source) for name, source in found.files.items()}
        clean = replace(clean, conclusion=structs.replace(found, files=files))
    steps = tuple(scrubbed_answer(step, scrubber) for step in answer.steps)
    return replace(clean, trouble=answer.trouble, steps=steps)


def _sources(folder: Path, workload: Workload) -> list[str]:
    """A run has copies of them. The scratch folder of a trial or of a cluster's node has none."""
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
    return frozenset().union(*map(secrets_of_source, read_json(path, Code).files.values()))


def _scrubbed_json(text: str, scrubber: SecretScrubber) -> str:
    """String by string, so that it stays JSON. Only the whole text shows which name a string has."""
    try:
        data = json.loads(text)
    except ValueError:
        return scrubber.text(text)
    scrubber.learn_secrets(filter(looks_made_up, named_secrets_in(text)))
    clean = scrubber.value(data)
    return text if clean == data else json.dumps(clean)
