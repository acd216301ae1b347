"""`tfrepro cache`."""

from collections.abc import Sequence

from tabulate import tabulate

from tfrepro.api.tools import KEEP_DAYS, cached_environments, prune_cache
from tfrepro.environments import CacheEntry, cache_root
from tfrepro.model import TENSORFLOW_DISTRIBUTIONS, ExitCode, UsageError
from tfrepro.reports.text import count

HEADER = ("built for", "python", "tensorflow", "keras", "MiB", "last used")


def main(action: str, days: int | None = None, all: bool = False) -> ExitCode:
    has_days = days is not None
    if (has_days and all) or (action == "list" and (has_days or all)):
        raise UsageError("only `cache prune` takes --days or --all, and only one of them")
    if action == "list":
        _list()
    elif all:
        _prune(0)
    else:
        _prune(KEEP_DAYS if days is None else days)
    return ExitCode.OK


def _list() -> None:
    entries = cached_environments()
    _print_table(entries)
    print(f"{_count(entries)} in {cache_root()}")


def _prune(days: int) -> None:
    removed = prune_cache(days)
    _print_table(removed)
    print(f"Removed {_count(removed)}.")
    left = cached_environments()
    in_use = [entry for entry in left if entry.in_use]
    recent = [entry for entry in left if not entry.in_use]
    if in_use:
        print(f"Kept {_count(in_use)}: in use.")
    if days and recent:
        print(f"Kept {_count(recent)}: used in the last {days} days. --all removes those too.")
    if removed:
        print("uv keeps its own copy of each package, which `uv cache clean` frees.")


def _print_table(entries: Sequence[CacheEntry]) -> None:
    if entries:
        rows = [_row(entry) for entry in entries]
        print(tabulate([HEADER, *rows], tablefmt="plain", disable_numparse=True))


def _row(entry: CacheEntry) -> tuple[str, ...]:
    size = f"{entry.size_bytes / 2**20:,.0f}"
    used = "in use" if entry.in_use else str(entry.last_used.astimezone().date())
    if entry.manifest is None:
        return ("(unfinished)", "-", "-", "-", size, used)
    versions = {}
    for pin in entry.manifest.pins:
        name, _, version = pin.partition("==")
        versions[name] = version
    builds = [versions[name] for name in TENSORFLOW_DISTRIBUTIONS if name in versions]
    tensorflow = builds[0] if builds else "-"
    return (entry.manifest.label, entry.manifest.minor, tensorflow, versions.get("keras", "-"), size, used)


def _count(entries: Sequence[CacheEntry]) -> str:
    return count(len(entries), "environment")
