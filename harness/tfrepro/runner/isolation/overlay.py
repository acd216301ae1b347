"""Files of its own through overlays: every path reads as it is, and writes land in a layer."""

import contextlib
import errno
import os
import shutil
import stat
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import psutil

from tfrepro import temporary
from tfrepro.model import CannotRunError, Isolation
from tfrepro.runner.isolation import network
from tfrepro.runner.isolation.workspace import FileChange, FileChanges, Request, Workspace
from tfrepro.supervisor import Surroundings

MOST_OVERLAYS = 200  # each takes a fraction of a millisecond to mount; other folders stay read-only
SHARED_MEMORY = Path("/dev/shm")
_SYSTEM = (Path("/dev"), Path("/proc"), Path("/sys"), Path("/run"))
_NO_FILES = ("autofs", "nsfs", "tracefs", "debugfs", "rpc_pipefs")


class OverlayWorkspace(Workspace):
    isolation = Isolation.OVERLAY
    # An overlay cannot rename a folder that was there before, nor copy a file of another user or group.
    # Each overlay is a mount, those around it are read-only, and nothing is mounted on demand.
    own_errors = tuple(
        map(os.strerror, (errno.EXDEV, errno.EOVERFLOW, errno.EBUSY, errno.EROFS, errno.ELOOP))
    )

    def __init__(self, request: Request, base: Surroundings, layers: Path) -> None:
        """`layers` is an empty folder, which it fills."""
        assert base.temporary
        self._request, self._base, self._layers = request, base, layers
        self._folders = {}  # each overlaid folder, with the name of its layer
        for number, folder in enumerate(overlaid_folders(request)):
            self._folders[folder] = str(number)
        required = [str(folder) for folder in self._folders if _holds_any(folder, request.own_folders)]
        (layers / "memory").mkdir()
        memory_bytes = 1 << 20
        if SHARED_MEMORY.is_dir() and not _holds_any(SHARED_MEMORY, tuple(self._folders)):
            self._folders[SHARED_MEMORY] = "memory/shm"  # as fast and as large as the real one
            memory_bytes = shutil.disk_usage(SHARED_MEMORY).total
            required.append(str(SHARED_MEMORY))
        overlays = {
            "layers": str(layers),
            "folders": {str(folder): layer for folder, layer in self._folders.items()},
            "required": required,
            "memory_bytes": memory_bytes,
            "hidden": str(layers.parent),
            "sockets": self._sockets(),
        }
        confinement = {
            "directory": str(request.directory),
            "writable": list(map(str, request.shared)),
            "altered": request.altered,
            "overlays": overlays,
        }
        super().__init__(replace(base, confinement=confinement, locate=self.stored_at))
        self._placed: dict[str, int] = {}  # what tfrepro put in a layer, with the time at which it did
        # Within a user namespace the overlay could not make these itself, if others own a folder on the way.
        for folder in filter(os.path.isdir, request.own_folders):
            self._make_folder(folder)

    @contextlib.contextmanager
    def for_template(self) -> Iterator[Surroundings]:
        """A template outlives the attempt, so it has layers of its own."""
        with temporary.subfolder(self._layers.parent, "layers-") as layers:
            with temporary.writing():
                own = OverlayWorkspace(self._request, self._base, layers)
            yield own.surroundings

    def place(self, path: Path, content: str | Path) -> None:
        """Give the process a file with this text, or a link to this file."""
        if (target := self._upper(path)) is None:
            raise CannotRunError(f"{path.parent} cannot be overlaid, since something is mounted in it")
        self._make_folder(path.parent)
        if isinstance(content, str):
            target.write_bytes(content.encode())
        else:
            target.symlink_to(content)
        self._placed[str(path)] = target.lstat().st_ctime_ns

    def changes(self) -> FileChanges:
        found: FileChanges = {}
        for folder, layer in self._folders.items():
            self._read_layer(str(self._layers / layer / "upper"), str(folder), found, replaces=False)
        return found

    def stored_at(self, path: str) -> Path:
        upper = self._upper(Path(path))
        return upper if upper and os.path.lexists(upper) else Path(path)

    def _upper(self, path: Path) -> Path | None:
        for folder, layer in self._folders.items():
            if path.is_relative_to(folder):
                return self._layers / layer / "upper" / path.relative_to(folder)
        return None

    def _make_folder(self, folder: Path) -> None:
        upper = self._upper(folder)
        if upper is None or upper.exists():
            return
        if folder not in self._folders:
            self._make_folder(folder.parent)
        upper.mkdir(parents=True)
        if os.path.isdir(folder):
            upper.chmod(stat.S_IMODE(folder.stat().st_mode) | stat.S_IRWXU)

    def _read_layer(self, upper: str, real: str, found: FileChanges, *, replaces: bool) -> None:
        """`replaces` says that the real folder was deleted, so that all it held is gone unless made again."""
        try:
            entries = {entry.name: entry for entry in os.scandir(upper)}
            replaces = replaces or "user.overlay.opaque" in os.listxattr(upper)
            before = os.listdir(real) if replaces and os.path.isdir(real) else []
        except OSError:  # it took no overlay, or the process has closed the folder
            return
        for name in before:
            if name not in entries:
                found[_marked(os.path.join(real, name))] = FileChange.DELETED
        for name, entry in entries.items():
            path, status = os.path.join(real, name), entry.stat(follow_symlinks=False)
            if stat.S_ISCHR(status.st_mode):  # how an overlay marks what was deleted
                found[_marked(path)] = FileChange.DELETED
            elif stat.S_ISDIR(status.st_mode):
                if not os.path.isdir(path) and not os.listdir(entry.path):
                    found[path + os.sep] = FileChange.CREATED
                self._read_layer(entry.path, path, found, replaces=replaces)
            elif self._placed.get(path) != status.st_ctime_ns:
                existed = os.path.lexists(path) or path in self._placed
                found[path] = FileChange.CHANGED if existed else FileChange.CREATED

    def _sockets(self) -> dict[str, str]:
        """Return what to mount on each socket. None can be reached through an overlay without that.

        Altered work keeps only those that are open to everyone, so not Docker's or a connection of ssh's.
        """
        found = {}
        for path in network.bound_sockets():
            real = Path(path).resolve()
            if self._request.altered and not network.is_open_to_all(path):
                found[str(real)] = os.devnull
            elif self._upper(real):
                found[str(real)] = str(real)
        return found


def suits(request: Request) -> bool:
    """Whether overlays would let the process write wherever a script expects to."""
    overlaid = overlaid_folders(request)
    for folder in request.own_folders:
        if os.path.isdir(folder) and not any(map(folder.is_relative_to, overlaid)):
            return False
    # Only root's overlay can copy the files of another user or group, as in a team's folder.
    project = request.directory.stat()
    return not os.geteuid() or (project.st_uid, project.st_gid) == (os.geteuid(), os.getegid())


def overlaid_folders(request: Request) -> list[Path]:
    """Return the largest folders with no mount inside, since only those can be overlaid without privilege."""
    mounts = {Path(mount.mountpoint): mount for mount in psutil.disk_partitions(all=True)}
    above_a_mount = {parent for point in mounts for parent in point.parents} | {Path("/")}
    found: list[Path] = []
    pending = [Path("/")]
    for folder in pending:
        mount = next((mounts[each] for each in (folder, *folder.parents) if each in mounts), None)
        unwanted = any(map(folder.is_relative_to, _SYSTEM)) or (mount and mount.fstype in _NO_FILES)
        needed = _holds_any(folder, request.own_folders)
        if unwanted and not needed:
            continue
        if folder in above_a_mount:
            pending += _subfolders(folder)
        elif needed:
            found.insert(0, folder)
        elif not (mount and "ro" in mount.opts.split(",")):
            found.append(folder)
    return found[:MOST_OVERLAYS]


def _subfolders(folder: Path) -> list[Path]:
    try:
        with os.scandir(folder) as entries:
            return sorted(Path(entry.path) for entry in entries if entry.is_dir(follow_symlinks=False))
    except OSError:
        return []


def _holds_any(folder: Path, paths: tuple[Path, ...]) -> bool:
    return any(path.is_relative_to(folder) for path in paths)


def _marked(path: str) -> str:
    return path + os.sep if os.path.isdir(path) and not os.path.islink(path) else path
