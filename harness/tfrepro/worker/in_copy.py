"""Run a workload in a private copy, where each of the user's paths lies under one prefix."""

from __future__ import annotations

import os
import sys
from typing import Any

from . import hooks, libraries
from .imports import ImportWatcher


def move_job(job: dict[str, Any]) -> None:
    """Point the paths that tfrepro gives the workload into the copy. Its own arguments stay as they are."""
    prefix = job["copy"]["prefix"]
    for name in ("path", "root", "folder"):
        if name in job:
            job[name] = _moved(job[name], prefix)
    for name in ("last_folders", "own_folders"):
        job[name] = [_moved(folder, prefix) for folder in job.get(name, ())]
    if "tests" in job:
        job["tests"] = [(_moved(path, prefix), test) for path, test in job["tests"]]


def enter(copy: dict[str, Any], watcher: ImportWatcher) -> None:
    """Import the project from the copy, even if it is installed in place, and let the copy's links pass."""
    environments = [os.path.realpath(prefix) for prefix in (sys.prefix, sys.base_prefix)]

    def in_the_copy(entry: str) -> str:
        real = os.path.realpath(entry)
        is_the_projects = _depth(real, copy["folders"]) > _depth(real, [copy["prefix"], *environments])
        return _moved(real, copy["prefix"]) if is_the_projects else entry

    sys.path[:] = map(in_the_copy, sys.path)
    if os.environ.get("PYTHONPATH"):  # for its children
        entries = os.environ["PYTHONPATH"].split(os.pathsep)
        os.environ["PYTHONPATH"] = os.pathsep.join(map(in_the_copy, entries))

    def remove_tree(original: Any, args: Any, kwargs: Any) -> Any:
        """`rmtree` refuses a link, and a folder that was not copied is one."""
        is_link = bool(args) and not kwargs.get("dir_fd") and os.path.islink(args[0])
        if is_link and os.fsdecode(os.readlink(args[0])).startswith(copy["links"]) and os.path.isdir(args[0]):
            return os.unlink(args[0])
        return original(*args, **kwargs)

    hooks.patch_module(watcher, "shutil", {"rmtree": remove_tree}, "copy")
    libraries.install(watcher)


def _moved(path: str, prefix: str) -> str:
    return prefix + os.path.splitdrive(path)[1] if os.path.isabs(path) else path


def _depth(path: str, folders: list[str]) -> int:
    """Return the length of the innermost of the folders that holds the path, or 0."""
    holding = (f for f in folders if os.path.join(path, "").startswith(os.path.join(f, "")))
    return max(map(len, holding), default=0)
