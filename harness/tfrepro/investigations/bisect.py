"""Search a package's releases for the first that has a trouble, or the first without it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from msgspec import structs
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from tfrepro import environments
from tfrepro.investigations.search import Investigation, find_edge, has_it
from tfrepro.model import (
    RISK,
    TENSORFLOW_DISTRIBUTIONS,
    Bisection,
    PackageChange,
    SearchOptions,
    UsageError,
    package_changes,
)
from tfrepro.runner import Job, Side
from tfrepro.trouble.trackers import NothingWrong, Tracker


@dataclass(frozen=True)
class Span:
    """The releases between the two ends, oldest first."""

    package: str
    versions: tuple[str, ...]
    fixing: bool  # the bad end is the older one

    @property
    def names(self) -> tuple[str, ...]:
        """The distributions that stand for the package."""
        return TENSORFLOW_DISTRIBUTIONS if self.package in TENSORFLOW_DISTRIBUTIONS else (self.package,)

    @property
    def good(self) -> int:
        return len(self.versions) - 1 if self.fixing else 0

    @property
    def bad(self) -> int:
        return len(self.versions) - 1 - self.good


def span(package: str, good: str, bad: str, base: environments.Spec) -> Span:
    ends = [_version(good, "--good"), _version(bad, "--bad")]
    if ends[0] == ends[1]:
        raise UsageError(f"--good and --bad are both {good}")
    published = [Version(release.version) for release in environments.releases(package, base)]
    for end in ends:
        if end not in published and not end.is_prerelease:
            near = [v for v in published if v < end][-1:] + [v for v in published if v > end][:1]
            raise UsageError(f"{package} has no release {end}; nearest: {', '.join(map(str, near))}")
    inside = {version for version in published if min(ends) <= version <= max(ends)} | set(ends)
    return Span(canonicalize_name(package), tuple(map(str, sorted(inside))), ends[1] < ends[0])


def ends(options: SearchOptions, base: Side) -> tuple[Side, Side]:
    """Return the sides of the bad release and the good one."""
    package = options.package or "tensorflow"
    specs = (
        environments.pin(package, str(Version(end or "")), base.spec) for end in (options.bad, options.good)
    )
    bad, good = (replace(base, spec=spec, hold={}) for spec in specs)
    return bad, good


def bisect(investigation: Investigation, releases: Span) -> Bisection:
    """The other packages stay as the oldest release has them, unless the two ends then do not differ."""
    versions, base, newest = releases.versions, investigation.side, len(releases.versions) - 1
    companions: tuple[PackageChange, ...] = ()

    def job(index: int, *, free: bool = False) -> Job:
        spec, hold = environments.pin(releases.package, versions[index], base.spec), {}
        if index and (free or companions):
            spec = replace(spec, label=f"{spec.label} unheld")
        elif index:
            hold = {n: v for n, v in job(0).case.environment.packages.items() if n not in releases.names}
        return investigation.job(replace(base, spec=spec, hold=hold))

    try:
        tracker = investigation.follow(job(releases.bad), job(releases.good))
    except NothingWrong:
        held, free = job(newest), job(newest, free=True)
        if free.obstacle or not (companions := package_changes(held.case.environment, free.case.environment)):
            raise
        tracker = investigation.follow(job(releases.bad), job(releases.good))
    return structs.replace(close_in(investigation, tracker, releases, job), companions=companions)


def close_in(
    investigation: Investigation, tracker: Tracker, releases: Span, job: Callable[[int], Job]
) -> Bisection:
    """Find the edge, given the job for each of the releases."""
    versions = releases.versions

    def past(index: int, confirm: bool) -> bool | None:
        # Any of the releases on the way could be taken for clear by chance.
        risk = RISK / math.ceil(math.log2(len(versions)))
        trial = investigation.trials[versions[index]] = tracker.trial(job(index), confirm=confirm, risk=risk)
        return None if (shows := has_it(trial)) is None else shows != releases.fixing

    for end in (releases.bad, releases.good):
        investigation.trials[versions[end]] = tracker.trial(job(end), confirm=True)
    before, after = find_edge(0, len(versions) - 1, past)
    tracker.require_still_there(job(releases.bad))
    edge = job(before).case.environment, job(after).case.environment
    return Bisection(
        releases.package,
        releases.fixing,
        last=versions[before],
        candidates=versions[before + 1 : after + 1],
        also_changed=tuple(change for change in package_changes(*edge) if change.name not in releases.names),
        notes=tuple(f"{side.label}: {note}" for side in edge for note in side.notes),
    )


def _version(text: str, option: str) -> Version:
    try:
        return Version(text)
    except InvalidVersion:
        raise UsageError(f"{option} takes a version, as in 2.19.1, not {text!r}") from None
