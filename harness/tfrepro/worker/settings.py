"""Read the settings that Keras's layers, optimizers, losses and metrics really have, defaults included."""

from __future__ import annotations

import contextlib
import re
import sys
from typing import Any, Iterator, NamedTuple

from . import frames
from .hooks import KERAS_ROOTS, LAYERS, OPTIMIZERS, patch
from .imports import ImportWatcher

LOSSES = ("losses.loss:Loss", "losses:Loss")
METRICS = ("metrics.metric:Metric",)  # in Keras 2 a metric is a layer
MOST_OBJECTS = 3000
LONGEST_LIST = 8
_WORD = re.compile(r"[A-Za-z_]\w{0,39}")  # any other text may be the user's data
# Each release has its own names, seeds and meaning of `dtype`. A result's own type is compared.
_LEFT_OUT = ("name", "seed", "dtype")


class Setting(NamedTuple):
    kind: str  # the class
    argument: str
    value: str  # as Python would spell it
    where: str  # `file.py:LINE` of the first that was made


class Settings:
    def __init__(self) -> None:
        self._made: list[tuple[Any, str]] = []  # each with its line
        self._optimizers: dict[int, tuple[Any, str]] = {}  # those that have yet to make an update
        self._found: dict[tuple[str, str, str], Setting] = {}

    def install(self, watcher: ImportWatcher) -> None:
        patch(watcher, KERAS_ROOTS, (*LAYERS, *LOSSES, *METRICS), {"__init__": self._make}, "settings")
        hooks = {"__init__": self._make_optimizer, "apply_gradients": self._update, "apply": self._update}
        patch(watcher, KERAS_ROOTS, OPTIMIZERS, hooks, "settings")

    def read(self) -> list[Setting]:
        """Call it once the script has ended. Each value of a class's argument is given once."""
        for thing, where in self._made:
            self._read(thing, where)
        return list(self._found.values())

    def _make(self, original: Any, args: Any, kwargs: Any) -> Any:
        if _is_of_keras(args[0]) and len(self._made) < MOST_OBJECTS:
            self._made.append((args[0], _own_line()))
        return original(*args, **kwargs)

    def _make_optimizer(self, original: Any, args: Any, kwargs: Any) -> Any:
        if _is_of_keras(args[0]) and len(self._optimizers) < MOST_OBJECTS:
            self._optimizers[id(args[0])] = args[0], _own_line()
        return original(*args, **kwargs)

    def _update(self, original: Any, args: Any, kwargs: Any) -> Any:
        """An optimizer is read at its first update, since callbacks go on to change its learning rate."""
        if id(args[0]) in self._optimizers:
            with sys.modules["tensorflow"].init_scope():
                self._read(*self._optimizers.pop(id(args[0])))
        return original(*args, **kwargs)

    def _read(self, thing: Any, where: str) -> None:
        with contextlib.suppress(Exception):  # one that failed to be made has no settings
            for setting in _settings(type(thing).__name__, thing.get_config(), where):
                self._found.setdefault(setting[:3], setting)


def _settings(kind: str, config: dict[str, Any], where: str) -> Iterator[Setting]:
    for argument, value in config.items():
        is_switched_off = argument.startswith("ema_") and not config.get("use_ema")
        if argument in _LEFT_OUT or is_switched_off:
            continue
        if isinstance(value, dict) and isinstance(value.get("config"), dict):  # such as an initializer
            yield from _settings(value["class_name"], value["config"], where)
            value = value["class_name"]
        spelled = _spelled(value)
        if spelled:
            yield Setting(kind, argument, spelled, where)


def _spelled(value: Any) -> str:
    """Return a plain value as Python code, and "" for any other."""
    if isinstance(value, (list, tuple)):
        are_sizes = len(value) <= LONGEST_LIST and all(type(item) is int for item in value)
        return repr(tuple(value)) if are_sizes else ""
    if isinstance(value, str):
        return f'"{value}"' if _WORD.fullmatch(value) else ""
    if value is None or isinstance(value, bool):
        return repr(value)
    if isinstance(value, (int, float, sys.modules["numpy"].number)):
        return format(value, ".6g") if value % 1 else str(int(value))  # a float32 has no more digits
    return ""


def _is_of_keras(thing: Any) -> bool:
    """Whether its class is one of Keras's own. A model is left out, since its layers are read one by one."""
    kind = type(thing)
    is_model = hasattr(kind, "fit")
    return kind.__module__.partition(".")[0] in frames.KERAS and not is_model


def _own_line() -> str:
    return frames.place_of(frames.user_frame())
