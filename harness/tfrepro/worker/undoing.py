"""Undo known changes of Keras 3, so that a script computes as it did with Keras 2 in those respects."""

from __future__ import annotations
import __future__

import functools
from types import ModuleType
from typing import Any, Callable, Mapping

from .imports import ImportWatcher

Tell = Callable[[str], None]  # is given a change's name


def install(watcher: ImportWatcher, sources: Mapping[str, str], in_play: Tell, failed: Tell) -> None:
    """`sources` has each change's function `undo`. `in_play` is told when the script first meets one."""
    in_play_once = functools.lru_cache(maxsize=None)(in_play)

    def undo_all(keras: ModuleType) -> None:
        if int(keras.__version__.partition(".")[0]) < 3:
            return
        for name, source in sources.items():
            try:
                _function(name, source)(functools.partial(in_play_once, name))
            except Exception:  # noqa: BLE001 - a later Keras may lack what it patches
                failed(name)

    if sources:
        watcher.after("keras", undo_all)


def _function(name: str, source: str) -> Any:
    # As a part of Keras, it is left alone by AutoGraph, and is never taken for the user's code.
    namespace: dict[str, Any] = {"__name__": "keras"}
    flags = __future__.annotations.compiler_flag
    exec(compile(source, f"<undo {name}>", "exec", flags, dont_inherit=True), namespace)
    return namespace["undo"]
