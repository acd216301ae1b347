"""Files of its own through a private copy. Where Linux has Landlock, that refuses writes outside it."""

import contextlib
import errno
import os
import site
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tfrepro.model import Isolation
from tfrepro.runner.isolation import downloads, seccomp
from tfrepro.runner.isolation.layout import Layout
from tfrepro.runner.isolation.mirror import Mirror
from tfrepro.runner.isolation.workspace import FileChanges, Request, Workspace
from tfrepro.runner.isolation.writes import Writes
from tfrepro.supervisor import Surroundings

_FOLDER_VARIABLES = (
    *("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "KERAS_HOME", "MPLCONFIGDIR"),
    *downloads.FOLDER_VARIABLES,
)
_REFER_SINCE = 2  # the version of Landlock that can allow a move between folders


def make_mirror(parent: Path, request: Request, isolation: Isolation) -> Mirror:
    layout = Layout(request.shared, parent.parent)
    for folder in {request.root, request.directory}:
        layout.add_project(folder)
    if isolation is not Isolation.COPY:  # there a link leads to the real file, and would protect nothing
        layout.add_way_to(request.home)
        layout.add_way_to(request.temp)
    return Mirror(parent, layout)


class CopyWorkspace(Workspace, contextlib.AbstractContextManager["CopyWorkspace"]):
    def __init__(
        self, request: Request, base: Surroundings, mirror: Mirror, isolation: Isolation, landlock: int
    ) -> None:
        """`landlock` is the kernel's version of it."""
        self.isolation, self._mirror = isolation, mirror
        self._placed: dict[str, int] = {}  # what tfrepro put in the copy, with the time at which it did
        self._stack = contextlib.ExitStack()
        self._writes: Writes | None = None
        self._temp = str(request.temp)
        # A short path to it, since that of a socket may have only 107 bytes. Its last part must be no link.
        self._short_temp = os.path.join(f"{mirror.links}t", request.temp.name)
        self.original_paths = self._original_paths
        self.own_errors = ("on a symbolic link",)
        directory = mirror.inside(request.directory)
        variables, confinement = {"PWD": directory}, None
        if isolation is not Isolation.COPY:
            assert base.temporary
            variables |= self._private_folders(request)
            confinement = {
                "directory": directory,
                "writable": [mirror.prefix, *map(str, request.writable)],
                "altered": request.altered,
                "landlock": landlock,
            }
            if isolation is Isolation.LANDLOCK:
                writable = (*request.writable, base.temporary)
                self._writes = Writes(mirror, writable, moves_between_folders=landlock >= _REFER_SINCE)
                self._stack.callback(self._writes.close)
                watcher = seccomp.Watcher(self._writes.judge, connections=request.altered)
                confinement["watcher"] = self._stack.enter_context(watcher).plan
            else:
                self.own_errors += (os.strerror(errno.EACCES), os.strerror(errno.EXDEV))
        folders = [str(request.directory), str(request.root)]
        copy = {"prefix": mirror.prefix, "links": mirror.links, "folders": folders}
        settings = {**base.settings, "copy": copy}
        super().__init__(
            replace(
                base, directory=directory, variables=variables, confinement=confinement, settings=settings
            )
        )

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @contextlib.contextmanager
    def for_template(self) -> Iterator[Surroundings]:
        """A template stays with one copy. Its forks can only lose rights, so it needs all of theirs."""
        own = self.surroundings
        if own.confinement:
            writable = [*own.confinement["writable"], str(own.temporary)]
            own = replace(own, confinement={**own.confinement, "writable": writable, "watcher": None})
        yield own

    def place(self, path: Path, content: str | Path) -> None:
        """Give the process a file with this text, or a link to this file."""
        self._mirror.place(path, content)
        if self._writes:
            self._writes.own_versions.add(self._mirror.inside(path))
        self._placed[str(path)] = os.lstat(self._mirror.inside(path)).st_ctime_ns

    def changes(self) -> FileChanges:
        found = self._mirror.changes()
        for path, placed_at in self._placed.items():
            with contextlib.suppress(OSError):
                if os.lstat(self._mirror.inside(path)).st_ctime_ns == placed_at:
                    found.pop(path, None)
        return found

    def take_refused(self) -> list[str]:
        if self._writes is None:
            return []
        refused, self._writes.refused = self._writes.refused, {}
        return list(refused)

    def linked_folders(self) -> list[str]:
        return list(self._mirror.too_large)

    def stored_at(self, path: str) -> Path:
        return Path(self._mirror.inside(path))

    def _original_paths(self, text: str) -> str:
        prefix = Path(self._mirror.prefix)
        text = text.replace(self._short_temp, self._temp).replace(f"{prefix}{os.sep}", prefix.anchor)
        # TensorFlow's messages leave out the start that all the paths of a stack share.
        for start in range(1, len(prefix.parts)):
            text = text.replace("/".join([*prefix.parts[start:], ""]), "/")
        return text

    def _private_folders(self, request: Request) -> dict[str, str]:
        """Return the variables that lead programs to the copy's home, caches and temporary folder."""
        inside = self._mirror.inside
        with contextlib.suppress(FileExistsError):
            os.symlink(inside(request.temp.parent), os.path.dirname(self._short_temp))
        variables = {
            "HOME": inside(request.home),
            "TMPDIR": self._short_temp,
            "PYTHONUSERBASE": request.variables.get("PYTHONUSERBASE") or site.getuserbase(),
        }
        for name in _FOLDER_VARIABLES:
            if os.path.isabs(value := request.variables.get(name, "")):
                variables[name] = inside(value)
        return variables
