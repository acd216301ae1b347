"""Begin an attempt in a private copy, and keep a cut-down script from changing files outside it."""

from __future__ import annotations

import importlib
import os
import sys
from typing import Any

REFUSAL = "tfrepro keeps this attempt from changing your own files"
PROBE_LOG = "tfrepro-ran.jsonl"  # the one file that is tfrepro's own, wherever it lies
_CACHES = (".cache", ".keras", ".nv", ".config/matplotlib")
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC | os.O_CREAT
# Each audit event, with the positions of the paths that it changes.
_CHANGES = {
    **dict.fromkeys(["os.remove", "os.rmdir", "os.mkdir", "os.truncate", "os.chmod", "shutil.rmtree"], (0,)),
    **dict.fromkeys(["os.symlink", "os.link", "shutil.copyfile"], (1,)),
    "os.rename": (0, 1),
    "open": (0,),
}
_THROUGH_LINKS = ("open", "os.truncate", "os.chmod", "shutil.copyfile")


def enter(job: dict[str, Any]) -> None:
    """Begin in the copy. A template may have begun before the copy was last put back."""
    private = job["private"]
    copy, folders = private["copy"], [os.path.realpath(folder) for folder in private["folders"]]
    os.chdir(job.get("folder", private["directory"]))
    libraries = [os.path.realpath(prefix) for prefix in (sys.prefix, sys.base_prefix)]
    for index, entry in enumerate(map(os.path.realpath, sys.path)):  # as an editable install leaves them
        if _depth(entry, folders) > _depth(entry, [copy, *libraries]) and os.path.isdir(copy + entry):
            sys.path[index] = copy + entry
    sys.path[1:1] = job.get("own_folders", ())
    importlib.invalidate_caches()
    os.environ["TMPDIR"] = os.path.join(job["scratch"], "tmp")
    os.mkdir(os.environ["TMPDIR"])
    if "tempfile" in sys.modules:
        vars(sys.modules["tempfile"])["tempdir"] = None
    if private["guarded"] and hasattr(sys, "addaudithook"):  # from Python 3.8
        sys.addaudithook(_Guard(copy, folders, job["scratch"]))


class _Guard:
    def __init__(self, copy: str, folders: list[str], scratch: str) -> None:
        home = os.path.expanduser("~")
        usual = [scratch, "/dev", "/proc", *(os.path.join(home, name) for name in _CACHES)]
        self._folders, self._free = folders, [copy, *map(os.path.realpath, usual)]

    def __call__(self, event: str, args: Any) -> None:
        if event not in _CHANGES or (event == "open" and not args[2] & _WRITING):
            return
        # A name under a folder's descriptor says nothing by itself. `rmtree`, which uses those, is seen.
        if event in ("os.remove", "os.rmdir") and args[1] not in (None, -1):
            return
        for path in (args[position] for position in _CHANGES[event]):
            if not isinstance(path, int) and self._is_the_users(event, os.path.abspath(os.fsdecode(path))):
                raise PermissionError(f"{REFUSAL}: {os.fsdecode(path)}")

    def _is_the_users(self, event: str, path: str) -> bool:
        folder, name = os.path.split(path)
        real = (
            os.path.realpath(path)
            if event in _THROUGH_LINKS
            else os.path.join(os.path.realpath(folder), name)
        )
        if (event == "os.mkdir" and os.path.exists(real)) or name == PROBE_LOG:
            return False
        return _depth(real, self._folders) >= _depth(real, self._free)


def _depth(path: str, folders: list[str]) -> int:
    """Return the length of the innermost of the folders that holds the path, or 0."""
    holding = (f for f in folders if os.path.join(path, "").startswith(os.path.join(f, "")))
    return max(map(len, holding), default=0)
