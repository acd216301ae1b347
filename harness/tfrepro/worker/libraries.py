"""Look for the files of installed libraries without waiting for the harness.

Under Landlock each `stat` is paused, and an import of TensorFlow makes 15,000 of them.
"""

from __future__ import annotations

import os
import sys
from typing import Any

from . import hooks
from .imports import ImportWatcher

FOLDERS = tuple(os.path.join(prefix, "lib") for prefix in (sys.prefix, sys.base_prefix))
# The kernel ignores the `dir_fd` of an absolute path. With this one, a `stat` is not paused.
UNWATCHED = 0x7466_7265


def install(watcher: ImportWatcher) -> None:
    def path_stat(original: Any, args: Any, kwargs: Any) -> Any:
        is_a_librarys = isinstance(args[0], str) and args[0].startswith(FOLDERS)
        return _stat(args[0]) if is_a_librarys else original(*args, **kwargs)

    hooks.patch_module(watcher, "_frozen_importlib_external", {"_path_stat": path_stat}, "libraries")


def exists(path: str) -> bool:
    try:
        _stat(path)
    except OSError:
        return False
    return True


def _stat(path: str) -> os.stat_result:
    return os.stat(path, dir_fd=UNWATCHED if sys.platform == "linux" else None)
