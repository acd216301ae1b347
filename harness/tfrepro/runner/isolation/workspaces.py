"""Choose how this machine can isolate an attempt, and lend it a workspace."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tfrepro import devices, temporary
from tfrepro.model import CannotRunError, Isolation, unprotected
from tfrepro.runner.isolation import kernel, overlay
from tfrepro.runner.isolation.copy import CopyWorkspace, make_mirror
from tfrepro.runner.isolation.downloads import Downloads
from tfrepro.runner.isolation.mirror import Mirror
from tfrepro.runner.isolation.overlay import OverlayWorkspace
from tfrepro.runner.isolation.workspace import Request, Workspace
from tfrepro.runner.job import Job, Listener
from tfrepro.supervisor import PORTABLE, Surroundings


class Workspaces:
    """Its methods can be called from any thread."""

    def __init__(self, listener: Listener, *, warm_caches: bool) -> None:
        self._listener, self._warm = listener, warm_caches
        self._lock, self._stack = threading.RLock(), contextlib.ExitStack()
        self._chosen: dict[tuple[Path, ...], Isolation] = {}
        self._overlays_failed = False
        self._idle: dict[str, list[Mirror]] = {}  # by what they are copies of

    def close(self) -> None:
        self._stack.close()

    @contextlib.contextmanager
    def lend(self, job: Job, *, in_copy: bool = False) -> Iterator[Workspace]:
        """Yield the files of one process. Raises CannotRunError."""
        if job.access.in_place:
            yield Workspace(Surroundings(job.directory, job.inherited))
            return
        with contextlib.ExitStack() as stack:
            with self._lock, temporary.writing():
                request = Request.of(job, self._writable(job))
                isolation = kernel.isolation_of_copies() if in_copy else self._isolation(request)
            if unprotected(isolation) and job.altered and not job.access.unconfined:
                raise CannotRunError(
                    "this system cannot keep altered code from your files and from other machines; "
                    "give --unconfined to run it anyway"
                )
            # Altered work cannot download, so it takes whatever was kept. Other work takes this command's.
            since = 0.0 if request.altered else job.access.since
            connected = stack.enter_context(self.shared_folder()) / "connected"
            base = self._surroundings(job, request, since, connected)
            with temporary.writing():
                workspace = stack.enter_context(self._workspace(request, base, isolation))
                for path, text in request.texts.items():
                    workspace.place(path, text)
                if isolation is not Isolation.COPY:  # there the libraries use the user's own folders
                    for path, kept in self._downloads.missing(request, since):
                        with contextlib.suppress(CannotRunError):  # it is then downloaded again
                            workspace.place(path, kept)
            yield workspace
            if not job.altered:
                self._downloads.keep(request, workspace, connected=connected.exists())

    def isolation_of(self, job: Job) -> Isolation:
        """Return how a job would be isolated here. Raises CannotRunError."""
        with self._lock, temporary.writing():
            return self._isolation(Request.of(job, ()))

    def shared_folder(self) -> contextlib.AbstractContextManager[Path]:
        """Return a new folder of tfrepro's, in which every attempt really writes."""
        with self._lock:
            return temporary.subfolder(self._folder / "shared", "")

    def can_confine_copies(self) -> bool:
        with self._lock:
            return kernel.isolation_of_copies() is Isolation.LANDLOCK

    def give_up_overlays(self) -> None:
        """Use copies from now on, where the kernel can confine those."""
        with self._lock:
            if not self._overlays_failed:
                self._listener.notice(
                    "Starting again in private copies: the work needs more than overlays can do."
                )
            self._overlays_failed = True
            self._chosen.clear()

    @functools.cached_property
    def _folder(self) -> Path:
        folder = self._stack.enter_context(temporary.folder())
        for name in ("scratch", "shared", "shared/downloads"):
            (folder / name).mkdir()
        return folder

    @functools.cached_property
    def _downloads(self) -> Downloads:
        return Downloads(self._folder / "shared/downloads")

    def _writable(self, job: Job) -> tuple[Path, ...]:
        paths = [Path(job.directory, path) for path in job.access.writable]
        if self._warm:
            paths += devices.cache_folders(job.case.device, {**os.environ, **job.case.workload.variables})
        for path in paths:
            try:
                if not path.exists():
                    path.mkdir(parents=True)
            except OSError as error:
                raise CannotRunError(f"cannot make the writable folder {path}: {error.strerror}") from None
        return (*(path.resolve() for path in paths), self._folder / "shared")

    def _surroundings(self, job: Job, request: Request, since: float, connected: Path) -> Surroundings:
        with self._lock:
            downloads = {"kept": str(self._downloads.by_url), "since": since, "new": str(self._downloads.new)}
        bytecode = self._folder / "shared/bytecode"
        settings = {"downloads": downloads, "connected": str(connected), "bytecode": str(bytecode)}
        return Surroundings(
            str(request.directory), job.inherited, temporary=self._folder / "scratch", settings=settings
        )

    def _isolation(self, request: Request) -> Isolation:
        if request.own_folders not in self._chosen:
            self._chosen[request.own_folders] = self._choose(request)
        return self._chosen[request.own_folders]

    def _choose(self, request: Request) -> Isolation:
        if PORTABLE:
            return Isolation.COPY
        if overlay.suits(request) and not self._overlays_failed and self._can_overlay(request):
            return Isolation.OVERLAY
        if kernel.isolation_of_copies() is not Isolation.LANDLOCK and self._can_overlay(request):
            return Isolation.OVERLAY
        return kernel.isolation_of_copies()

    def _can_overlay(self, request: Request) -> bool:
        base = Surroundings(str(request.directory), temporary=self._folder / "scratch")
        with temporary.subfolder(self._folder, "layers-") as layers:
            trial = OverlayWorkspace(replace(request, altered=True), base, layers)
            return kernel.can_enter(trial.surroundings.confinement, self._folder / "scratch")

    @contextlib.contextmanager
    def _workspace(
        self, request: Request, base: Surroundings, isolation: Isolation
    ) -> Iterator[OverlayWorkspace | CopyWorkspace]:
        if isolation is Isolation.OVERLAY:
            with temporary.subfolder(self._folder, "layers-") as layers:
                yield OverlayWorkspace(request, base, layers)
            return
        with self._lock:
            idle = self._idle.setdefault(repr((request.own_folders, request.shared)), [])
            mirror = idle.pop() if idle else None
        if mirror:
            mirror.reset()
        else:
            mirror = make_mirror(self._folder, request, isolation)
        try:
            with CopyWorkspace(request, base, mirror, isolation, kernel.landlock_version()) as workspace:
                yield workspace
        finally:
            with self._lock:
                idle.append(mirror)
