"""Keep what an isolated attempt downloaded, so that the next one need not download it again.

Files that `urlretrieve` fetched are kept by their URL, and the worker hands them out (worker/reuse.py).
Other libraries download into folders of their own, and what an attempt added there is linked into later ones.
"""

import contextlib
import datetime
import os
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from tfrepro.environments import downloads_folder, prune_downloads
from tfrepro.runner.isolation.workspace import FileChange, Request, Workspace

KEPT_FOR = datetime.timedelta(days=7)


class _Library(NamedTuple):
    variable: str  # it moves the library's folder
    usual_folder: str
    own_files: str  # how their paths in that folder begin, since a project may keep its own data there too


_LIBRARIES = {
    "tensorflow-datasets": _Library(
        "TFDS_DATA_DIR", "{home}/tensorflow_datasets", r"downloads/|.+/\d+\.\d+\.\d+/"
    ),
    "tensorflow-hub": _Library("TFHUB_CACHE_DIR", "{temp}/tfhub_modules", r"[0-9a-f]{40}\b"),
    "kagglehub": _Library(
        "KAGGLEHUB_CACHE",
        "{home}/.cache/kagglehub",
        r"(datasets|models|notebooks)/[^/]+/[^/]+/|competitions/",
    ),
    "huggingface-hub": _Library("HF_HUB_CACHE", "{huggingface}/hub", r"(models|datasets|spaces)--|blobs/"),
}
FOLDER_VARIABLES = ("HF_HOME", "HF_DATASETS_CACHE", *(library.variable for library in _LIBRARIES.values()))


def library_folders(variables: Mapping[str, str], home: Path, temp: Path) -> dict[str, Path]:
    """Return the folder that each library downloads to."""
    cache = variables.get("XDG_CACHE_HOME") or f"{home}/.cache"
    huggingface = variables.get("HF_HOME") or f"{cache}/huggingface"
    folders = {}
    for library, (variable, usual, _) in _LIBRARIES.items():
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
                    relative = name.removeprefix(f"{folder}{os.sep}")
                    is_file_inside = relative != name and not name.endswith(os.sep)
                    if is_file_inside and re.match(_LIBRARIES[library].own_files, relative):
                        self._keep(workspace.stored_at(name), self._kept / library / relative)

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
