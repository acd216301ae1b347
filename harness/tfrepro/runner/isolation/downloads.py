"""Keep what an isolated attempt downloaded, so that the next one need not download it again.

Files that `urlretrieve` fetched are kept by their URL, and the worker hands them out (worker/reuse.py).
Other libraries download into folders of their own, and what an attempt added there is linked into later ones.
"""

import contextlib
import datetime
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path

from tfrepro.environments import downloads_folder, prune_downloads
from tfrepro.runner.isolation.workspace import FileChange, Request, Workspace

KEPT_FOR = datetime.timedelta(days=7)
# Each library, with the variable that moves its folder, and where that is otherwise.
_LIBRARIES = {
    "tensorflow-datasets": ("TFDS_DATA_DIR", "{home}/tensorflow_datasets"),
    "tensorflow-hub": ("TFHUB_CACHE_DIR", "{temp}/tfhub_modules"),
    "kagglehub": ("KAGGLEHUB_CACHE", "{home}/.cache/kagglehub"),
    "huggingface-hub": ("HF_HUB_CACHE", "{huggingface}/hub"),
}
FOLDER_VARIABLES = ("HF_HOME", "HF_DATASETS_CACHE", *(variable for variable, _ in _LIBRARIES.values()))


def library_folders(variables: Mapping[str, str], home: Path, temp: Path) -> dict[str, Path]:
    """Return the folder that each library downloads to."""
    cache = variables.get("XDG_CACHE_HOME") or f"{home}/.cache"
    huggingface = variables.get("HF_HOME") or f"{cache}/huggingface"
    folders = {}
    for library, (variable, usual) in _LIBRARIES.items():
        chosen = variables.get(variable) or usual.format(home=home, temp=temp, huggingface=huggingface)
        if os.path.isabs(chosen):  # it may be a bucket
            folders[library] = Path(chosen).resolve()
    return folders


class Downloads:
    """They are kept in tfrepro's cache, since `bundle` verifies later, and without a network."""

    def __init__(self, new: Path) -> None:
        """Workers put what they have fetched by URL into `new`."""
        self.new, self._kept = new, downloads_folder()
        self.by_url = self._kept / "urls"
        prune_downloads(KEPT_FOR)

    def missing(self, request: Request, since: float) -> Iterator[tuple[Path, Path]]:
        """Yield each path that the user lacks, with the file that was kept for it at `since` or later."""
        for library, folder in library_folders(request.variables, request.home, request.temp).items():
            if any(map(folder.is_relative_to, request.writable)):
                continue
            for kept in _files(self._kept / library):
                path = folder / kept.relative_to(self._kept / library)
                if kept.lstat().st_mtime >= since and not os.path.lexists(path):
                    yield path, kept

    def keep(self, request: Request, workspace: Workspace, *, connected: bool) -> None:
        """What a process wrote without using the network is no download, wherever it lies."""
        with contextlib.suppress(OSError):  # it is then downloaded again
            for path in self.new.glob("[!.]*"):
                self._keep(path, self.by_url / path.name)
            if not connected:
                return
            created = [name for name, change in workspace.listed.items() if change is FileChange.CREATED]
            for library, folder in library_folders(request.variables, request.home, request.temp).items():
                for name in created:
                    if name.startswith(f"{folder}{os.sep}") and not name.endswith(os.sep):
                        kept = self._kept / library / Path(name).relative_to(folder)
                        self._keep(workspace.stored_at(name), kept)

    def _keep(self, path: Path, kept: Path) -> None:
        self._kept.mkdir(mode=0o700, parents=True, exist_ok=True)
        kept.parent.mkdir(parents=True, exist_ok=True)
        draft = self._kept / f"draft-{uuid.uuid4().hex}"
        shutil.move(path, draft)
        os.utime(draft, follow_symlinks=False)
        draft.replace(kept)


def _files(folder: Path) -> Iterator[Path]:
    for parent, _, names in os.walk(folder):
        for name in names:
            yield Path(parent, name)
