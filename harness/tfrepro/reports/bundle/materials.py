"""Gather what a bundle's script is made from: the stored sources and the included files."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from tfrepro import store
from tfrepro.catalog import imports, source_of
from tfrepro.model import OLD_SCRIPT, SCRIPT, Manifest, Record, UsageError
from tfrepro.reports.bundle.project import Included, Layout, Project
from tfrepro.reports.bundle.sources import Sources

OWN_FILES = (SCRIPT, OLD_SCRIPT, "repro.ipynb", "issue.md", "requirements.txt", store.VERIFICATION)


@dataclass(frozen=True)
class Materials:
    """Nothing in it is scrubbed yet. Paths are relative to the bundle."""

    project: Project
    sources: Sources
    included: Included  # without the included modules, which are among the sources
    layout: Layout
    read: list[str]  # the files and folders that the run read
    missing_modules: list[str]  # those that the script imports from its own folder, and that stay behind
    caveat: str  # why the script does not stand alone, if it does not

    @property
    def left_out(self) -> tuple[str, ...]:
        """The files and folders that the run read, and of which nothing is included."""
        return tuple(path for path in self.read if not self.included.covers(path))


def gather(folder: Path, record: Record, include: Sequence[str]) -> Materials:
    """Read an attempt's sources from its run's folder, and what `--include` names. Raises UsageError."""
    stored_script, siblings, imported = store.load_sources(folder, record)
    directory = store.load_file(folder, store.MANIFEST, Manifest).directory
    project = Project(record, directory)
    included = project.include(include)
    source = source_of(record.case.workload)
    standalone = source.standalone(stored_script, source.own(imported.files, stored_script), Path(directory))

    modules = {project.place(path): text for path, text in standalone.modules.items()}
    modules.pop(SCRIPT, None)  # a caveat says that it is left out
    modules |= included.pop_modules()
    _require_free([*modules, *included.names])

    missing_modules = []
    if standalone.text == stored_script:
        missing_modules = _missing_modules(stored_script, Path(record.case.workload.path), modules)
    layout = Layout()
    if modules or included.names:
        layout = project.layout(imported.folders if modules else (), source.working_folder)
    sources = Sources(standalone.text, siblings | modules)
    read = project.read(sources, source.working_folder)
    return Materials(project, sources, included, layout, read, missing_modules, standalone.caveat)


def _require_free(names: Sequence[str]) -> None:
    for name in names:
        if name in OWN_FILES:
            raise UsageError(f"the project's {name} cannot go into a bundle, which has a file of that name")


def _missing_modules(script: str, path: Path, modules: Collection[str]) -> list[str]:
    """Return the modules beside a script that it imports, and that were not stored with it."""
    present: set[str] = set()
    for module in modules:
        present.update(PurePosixPath(module).with_suffix("").parts)
    _, unstored = imports.siblings(script, path)
    return [name for name in unstored if name not in present]
