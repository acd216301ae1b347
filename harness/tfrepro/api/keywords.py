"""The keywords that the commands share, and their conversion into the options of a run."""

import contextlib
import datetime
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypedDict

import msgspec

from tfrepro import catalog, runner, store
from tfrepro.model import RunOptions, UsageError, Value

Text = str | os.PathLike[str]
Texts = Text | Sequence[Text]


class Keywords(TypedDict, total=False):
    """Each is the flag of that name. docs/running.md says what they do."""

    args: Sequence[Text]  # what follows `--`
    module: Texts  # -m
    entry: Texts
    variant: Texts
    size: Literal["smoke", "reported"]
    param: Mapping[str, Value] | Texts
    device: Texts
    with_: Texts
    as_of: str | datetime.date
    setenv: Mapping[str, Value] | Texts
    timeout: float
    stall: float
    memory: str
    host_memory: str
    repeat: int
    warm_caches: bool
    writable: Texts
    unconfined: bool
    out: Text
    resume: bool
    progress: bool  # show live progress on standard error


class RunKeywords(Keywords, total=False):
    env: Texts
    jobs: int
    start: Literal["fresh", "fork"]
    executor: Literal["local", "slurm"]
    partition: str
    sbatch: Mapping[str, Value] | Texts
    shard: str
    fail_on: Texts


@dataclass(frozen=True)
class Call:
    """One use of a command that makes attempts."""

    options: RunOptions
    directory: Path
    folder: Path | None
    resume: bool
    progress: bool


def understand(
    targets: Sequence[Text], keywords: Mapping[str, Any], known: type = Keywords, /, **own: object
) -> Call:
    """Return what a call asks for. With `resume`, that is what the run began with, under what is given.

    `known` has the keywords that may be given. Raises UsageError for an unknown or ill-typed one.
    """
    for name in keywords.keys() - known.__annotations__.keys():
        raise catalog.unknown("keyword", name, known.__annotations__)
    given = {"targets": targets, **keywords, **own}
    out, resume, progress = (given.pop(name, None) for name in ("out", "resume", "progress"))
    given["extra"] = given.pop("with_", None)
    many = [name for name, default in vars(RunOptions()).items() if default == ()]
    given = {name: texts(value, name) if name in many else value for name, value in given.items()}
    given = {
        name: str(v) if isinstance(v, datetime.date) else v
        for name, v in given.items()
        if v not in (None, ())
    }
    try:
        options = msgspec.convert(given, RunOptions)
    except msgspec.ValidationError as error:
        raise UsageError(str(error).replace("$.", "")) from None
    folder, directory = (
        Path(text(out, "out")) if out else store.latest_folder() if resume else None,
        Path(),
    )
    if resume and folder and store.holds_run(folder):
        manifest = store.load(folder).manifest
        # Stored relative paths, and the script's own, start from where the run began.
        if not options.named and os.path.isdir(manifest.directory):
            directory = Path(manifest.directory)
        options = runner.resumed_options(manifest, {name: getattr(options, name) for name in given})
    elif resume and not given:  # a mistyped folder must not start the whole suite
        raise UsageError(f"there is no run in {folder} to resume")
    return Call(options, directory, folder, bool(resume), bool(progress))


def texts(value: object, name: str) -> tuple[str, ...]:
    """Return one text, several, or a mapping's `name=value` pairs, as a repeatable flag would take them."""
    if isinstance(value, Mapping) and None not in value.values():
        return tuple(f"{key}={item}" for key, item in value.items())
    items: Sequence[Any] = () if value is None else value if isinstance(value, list | tuple) else [value]
    return tuple(text(item, name) for item in items)


def text(value: object, name: str) -> str:
    """Return one text or path. A number is refused, since 2.20 would silently mean the version 2.2."""
    if not isinstance(value, str | os.PathLike):
        raise UsageError(f"{name} takes text or a path, not {value!r}")
    return str(os.fspath(value))


def fraction(threshold: float | str | None, flag: str = "--threshold") -> float | None:
    """Return a percentage, given as 10 or "10%", as a fraction."""
    if threshold is None:
        return None
    typed, percent = str(threshold), math.nan
    with contextlib.suppress(ValueError):
        percent = float(typed.removesuffix("%"))
    if not 0 < percent < math.inf:
        raise UsageError(f"{flag}: expected a positive percentage such as 10%, not {typed}")
    if percent < 1 and not typed.endswith("%"):
        raise UsageError(f"{flag}: {typed} is ambiguous: write {percent * 100:g}% or {typed}%")
    return percent / 100
