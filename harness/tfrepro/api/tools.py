"""The commands that make no run: `scan`, `list` and `cache`. Each imports what it needs."""

import contextlib
import datetime
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, BinaryIO

from tfrepro import catalog
from tfrepro.api.interrupts import finishing_imports
from tfrepro.model import CannotRunError, ExitCode, Script, UsageError

if TYPE_CHECKING:
    from tfrepro.api.keywords import Text
    from tfrepro.api.results import ScanResult
    from tfrepro.environments import CacheEntry

KEEP_DAYS = 30


@finishing_imports()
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
    try:
        with _opened(log) as stream:
            seen = scan_saved(stream, expect_gpu)
    except (OSError, EOFError, UnreadableError) as error:
        raise UsageError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from error
    return ScanResult(
        exit_code=ExitCode.OK, findings=seen.findings, cut_short=seen.cut_short, notes=seen.notes
    )


def _opened(log: "Text | BinaryIO") -> contextlib.AbstractContextManager[BinaryIO]:
    """Open a path. A stream is the caller's, and stays open."""
    if isinstance(log, str | os.PathLike):
        return open(log, "rb")
    return contextlib.nullcontext(log)


@finishing_imports()
def list_repros(*targets: "Text") -> list[Script]:
    """Return these repros or scripts with their headers, or every built-in repro. Raises UsageError."""
    return catalog.find([os.fspath(target) for target in targets])


@finishing_imports()
def cached_environments() -> "tuple[CacheEntry, ...]":
    """Return the environments that tfrepro has built. Raises CannotRunError if the cache cannot be read."""
    from tfrepro import environments

    with _using_cache():
        return environments.cache_entries()


@finishing_imports()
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
