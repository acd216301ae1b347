"""Ask pytest, in each environment, which tests a file or folder holds."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from tfrepro import catalog
from tfrepro.catalog import imports
from tfrepro.model import Backend, Device, UsageError, map_strings
from tfrepro.runner.isolation import Workspaces
from tfrepro.runner.job import Job
from tfrepro.store import scrubber_for_given
from tfrepro.supervisor import supervise


def split(
    entry: catalog.Entry, jobs: Sequence[Job], workspaces: Workspaces, *, on_cluster: bool = False
) -> list[catalog.Entry]:
    """Return an entry for each test that any of the jobs' sides has. Raises UsageError if there is none.

    If pytest cannot list them on some side, the suite stays one workload, whose attempts will show why.
    """
    tests: dict[tuple[str, str], None] = {}
    usable = [job for job in jobs if not job.obstacle]
    for job in usable:
        if (found := _listed(job, workspaces, on_cluster)) is None:
            return [entry]
        tests |= dict.fromkeys(_without_secrets(found, job))
    if not usable:
        return [entry]
    if entries := catalog.tests_of(entry, tests, Path(usable[0].directory)):
        return entries
    raise UsageError(f"pytest collected no test from {entry.workload.name}")


def _without_secrets(tests: Iterable[tuple[str, str]], job: Job) -> list[tuple[str, str]]:
    """A test whose id holds a secret is named by its place among its function's, as in `test_login[#2]`."""
    workload = job.case.workload
    scrubber = scrubber_for_given(workload)
    counts: Counter[tuple[str, str]] = Counter()
    public = []
    for path, name in tests:
        function, _, parameters = name.partition("[")
        if parameters and counts[path, function] == 0:
            with contextlib.suppress(*imports.UNREADABLE):
                scrubber.learn_from_source(imports.decode(imports.read(Path(path))))
        counts[path, function] += 1
        if name != workload.target and scrubber.text(parameters) != parameters:
            public.append((path, f"{function}[#{counts[path, function]}]"))
        else:
            public.append((path, name))
    return public


def _listed(job: Job, workspaces: Workspaces, on_cluster: bool) -> list[tuple[str, str]] | None:
    case = replace(job.case, device=Device(Backend.CPU)) if on_cluster else job.case
    with workspaces.shared_folder() as folder:
        listing = folder / "tests.json"
        with workspaces.lend(replace(job, case=case)) as workspace:
            settings = {"listing": str(listing)}
            supervise(case, job.limits, folder, surroundings=workspace.surroundings, settings=settings)
        try:
            tests = msgspec.json.decode(listing.read_bytes(), type=list[tuple[str, str]])
        except (OSError, msgspec.DecodeError):
            return None
    return map_strings(workspace.original_paths, tests) if workspace.original_paths else tests
