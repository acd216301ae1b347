"""The commands that make no run: `scan`, `doctor`, `list` and `cache`. Each imports what it needs."""

import contextlib
import datetime
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from tfrepro import catalog
from tfrepro.model import CannotRunError, ExitCode, Script, UsageError

if TYPE_CHECKING:
    from tfrepro.api.keywords import Text, Texts
    from tfrepro.api.results import DoctorResult, ScanResult
    from tfrepro.environments import CacheEntry

KEEP_DAYS = 30


def scan(log: "Text | BinaryIO", *, expect_gpu: bool = False) -> "ScanResult":
    """Diagnose a saved log or a notebook's outputs, perhaps compressed, given as a path or a binary stream.

    With `expect_gpu`, a GPU that was not found is a finding. Raises UsageError if the log cannot be read.
    """
    from tfrepro.api.results import ScanResult
    from tfrepro.diagnosis.logs.packing import UnreadableError
    from tfrepro.diagnosis.logs.saved import scan_saved

    if not isinstance(log, str | os.PathLike) and not hasattr(log, "readinto"):
        raise UsageError(f"scan takes a path or a binary stream, not {type(log).__name__}")
    name = log if isinstance(log, str | os.PathLike) else "the input"
    if str(name).lower().endswith(".br"):  # nothing in its content tells
        raise UsageError(f"cannot read {name}: it is a Brotli file; unpack that and scan the log inside")
    try:
        with open(log, "rb") if isinstance(log, str | os.PathLike) else contextlib.nullcontext(log) as stream:
            seen = scan_saved(stream, expect_gpu)
    except (OSError, EOFError, UnreadableError) as error:
        raise UsageError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from error
    return ScanResult(
        exit_code=ExitCode.OK, findings=seen.findings, cut_short=seen.cut_short, notes=seen.notes
    )


def doctor(
    *,
    device: "Texts" = (),
    env: "Texts" = (),
    with_: "Texts" = (),
    prove: bool = False,
    out: "Text | None" = None,
    progress: bool = False,
) -> "DoctorResult":
    """Try the devices, the drivers, TensorFlow and stack capture, and with `prove` each GPU's whole path.

    With `prove` or `out`, a scrubbed result is written to a new file. Raises UsageError for bad input.
    """
    from tfrepro import devices, environments
    from tfrepro.api.keywords import text, texts
    from tfrepro.api.results import DoctorResult
    from tfrepro.api.runs import listening
    from tfrepro.investigations.doctor import examine
    from tfrepro.reports.doctor import render

    choices = [devices.parse_choice(text) for text in texts(device, "device")]
    specs = [environments.parse(text) for text in texts(env, "env")] or [environments.ambient()]
    extra = tuple(item for text in texts(with_, "with_") for item in environments.parse_with(text))
    dated = Path(f"results/doctor-{datetime.datetime.now():%Y%m%d-%H%M%S}.md")
    file = Path(text(out, "out")) if out else dated if prove else None
    if file:
        _make_room(file)
    with listening(progress, several=False) as listener:
        found = (note for spec in specs for note in examine(choices, spec, extra, listener, prove))
        notes = tuple(dict.fromkeys(found))
    code = ExitCode.COULD_NOT_RUN if any(note.status == "problem" for note in notes) else ExitCode.OK
    try:
        if file:
            with file.open("x", encoding="utf-8") as opened:  # the name may have been taken meanwhile
                opened.write(render(notes))
    except OSError as error:
        unwritten = f"cannot write {file}: {error.strerror}"
        return DoctorResult(exit_code=ExitCode.COULD_NOT_RUN, notes=notes, unwritten=unwritten)
    return DoctorResult(exit_code=code, notes=notes, file=file)


def _make_room(file: Path) -> None:
    """Raises UsageError, before minutes of work, unless a new file can be made there."""
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch(exist_ok=False)
        file.unlink()
    except (OSError, ValueError) as error:
        why = (
            "it exists; choose another --out" if os.path.lexists(file) else getattr(error, "strerror", error)
        )
        raise UsageError(f"cannot write {file}: {why}") from None


def list_repros(*targets: "Text") -> list[Script]:
    """Return these repros or scripts with their headers, or every built-in repro. Raises UsageError."""
    return catalog.find([os.fspath(target) for target in targets])


def cached_environments() -> "tuple[CacheEntry, ...]":
    """Return the environments that tfrepro has built. Raises CannotRunError if the cache cannot be read."""
    from tfrepro import environments

    with _using_cache():
        return environments.cache_entries()


def prune_cache(days: int = KEEP_DAYS) -> "tuple[CacheEntry, ...]":
    """Remove and return the environments not used for so many days. One in use always stays.

    Raises UsageError for a bad number, and CannotRunError if the cache cannot be changed.
    """
    from tfrepro import environments

    if not (isinstance(days, int) and 0 <= days <= 36_500):
        raise UsageError(f"{days!r} is not a number of days")
    with _using_cache():
        return environments.prune_cache(datetime.timedelta(days=days))


@contextlib.contextmanager
def _using_cache() -> Iterator[None]:
    from tfrepro.environments import cache_root

    try:
        yield
    except OSError as error:
        raise CannotRunError(f"cannot use the cache {cache_root()}: {error}") from None
