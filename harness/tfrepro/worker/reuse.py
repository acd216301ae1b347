"""Spare an isolated attempt what a plain run does only once: downloading, and compiling libraries."""

from __future__ import annotations

import contextlib
import os
from typing import Any

from . import hooks, libraries
from .imports import ImportWatcher


def share_bytecode(folder: str, watcher: ImportWatcher) -> None:
    """Keep the bytecode that installed libraries lack in `folder`. uv and others install none by default."""

    def bytecode_path(original: Any, args: Any, kwargs: Any) -> Any:
        usual = original(*args, **kwargs)
        if usual.startswith(libraries.FOLDERS) and not libraries.exists(usual):
            return folder + usual
        return usual

    hooks.patch_module(watcher, "_frozen_importlib_external", {"cache_from_source": bytecode_path}, "reuse")


def mark_connections(path: str, watcher: ImportWatcher) -> None:
    """Make a file as soon as the workload looks up a host, as each of Python's HTTP clients does."""

    def look_up(original: Any, args: Any, kwargs: Any) -> Any:
        with contextlib.suppress(OSError):
            open(path, "w").close()
        return original(*args, **kwargs)

    hooks.patch_module(watcher, "socket", {"getaddrinfo": look_up}, "reuse")


class Downloads:
    """Answers `urlretrieve`, which Keras's `get_file` calls, with what an earlier attempt downloaded.

    The script gets its file where it asked for it and goes on as after a download, so every attempt does the
    same work. Other requests are never answered so, since their answers may be what is being tested.
    """

    def __init__(self, kept: str, since: float, new: str) -> None:
        self._kept, self._since, self._new = kept, since, new

    def install(self, watcher: ImportWatcher) -> None:
        hook = {"urlretrieve": self._retrieve}
        hooks.patch_module(watcher, "urllib.request", hook, "reuse")
        hooks.patch(watcher, hooks.KERAS_ROOTS, ["utils.data_utils:"], hook, "reuse")  # Keras 2 has its own

    def _retrieve(self, original: Any, args: Any, kwargs: Any) -> Any:
        # Only now, so that the workload's imports are its own.
        import hashlib
        import http.client
        import shutil

        given = dict(zip(("url", "filename", "reporthook", "data"), args), **kwargs)
        url, target = given.get("url"), given.get("filename")
        if not (isinstance(url, str) and url.startswith(("http", "ftp")) and target) or given.get("data"):
            return original(*args, **kwargs)
        name = hashlib.sha256(os.fsencode(url)).hexdigest()
        kept = os.path.join(self._kept, name)
        if os.path.exists(kept) and os.path.getmtime(kept) >= self._since:
            shutil.copyfile(kept, target)
            headers = http.client.HTTPMessage()
            headers["Content-Length"] = str(os.path.getsize(kept))
            return target, headers
        result = original(*args, **kwargs)
        unfinished = os.path.join(self._new, f".{name}.{os.getpid()}")
        with contextlib.suppress(OSError):  # it is then downloaded again
            shutil.copyfile(target, unfinished)
            os.replace(unfinished, os.path.join(self._new, name))
        return result
