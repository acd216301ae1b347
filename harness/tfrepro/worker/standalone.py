"""Give this script the same random numbers in every release of TensorFlow and Keras.

Starting weights, dropout, the order of the data, and Python's and NumPy's generators are all fixed, so that
what two releases compute can be compared. Keras's random augmentation is turned off, and Keras does not call
a Sequence's `on_epoch_end`.
"""

from __future__ import annotations

import atexit
import glob
import json
import os
import re
import sys
import time
from typing import Any, Callable, Sequence

from . import arrays, hooks, undoing
from .control import Control
from .imports import ImportWatcher
from .readings import Reader, Reading
from .written_models import read_written

LABEL = "changed values:"
EVERY_FILE = "**"
UNDONE = "undone.json"  # the source of a function for each change


def install(
    key: str = "", title: str = "", elements: Sequence[int] = (), file: str = "", undo: bool = False
) -> None:
    """Call this first. At the end it prints what the script itself does not show.

    That is the reading with this `key`, such as a weight's update, or the `file` that the script writes, or
    the names of EVERY_FILE. Of an array it prints only these `elements`. With `undo`, Keras 3 computes as
    Keras 2 did in the respects that the file UNDONE names.
    """
    watcher = ImportWatcher()
    control = Control(watcher)
    if undo:
        with open(os.path.join(os.path.dirname(__file__), UNDONE), encoding="utf-8") as sources:
            undoing.install(watcher, json.load(sources), in_play=lambda name: None, failed=_say_not_undone)
    watcher.install()
    reader = _OneReading(key, elements)
    control.begin(reader)
    folder = os.getcwd()
    began = time.time() - 0.05  # a file's time comes from a coarser clock

    def finish() -> None:
        control.finish()
        if key:
            print(title)
            print(LABEL, *reader.values)
        if file:
            _print_written(folder, began, file, elements)

    _first_at_exit(finish)


def _say_not_undone(name: str) -> None:
    print(f"{name} could not be undone in this Keras", file=sys.stderr)


def _first_at_exit(function: Callable[[], None]) -> None:
    """Run it before the libraries' exit handlers, after which Keras can no longer predict."""

    def register(original: Any, args: Any, kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        atexit.unregister(function)
        original(function)  # the last to be registered is the first to run
        return result

    atexit.register(function)
    hooks.wrap(atexit, {"register": register}, "standalone")


class _OneReading(Reader):
    def __init__(self, key: str, elements: Sequence[int]) -> None:
        self._key = key
        self._elements = elements
        self.values: Sequence[object] = [0.0] * len(elements)  # a weight that does not move has no reading

    def read(self, reading: Reading) -> None:
        if reading.key != self._key:
            return
        if self._elements:
            self.values = _picked(reading.values, self._elements)
        else:
            self.values = [reading.dtype, *reading.shape]


def _print_written(folder: str, began: float, file: str, elements: Sequence[int]) -> None:
    # The digits in a name are often the time, or a random id.
    pattern = file if file == EVERY_FILE else re.sub(r"(?i)[\da-f-]{6,}|\d+", "?*", glob.escape(file))
    paths = sorted(glob.glob(os.path.join(glob.escape(folder), pattern), recursive=True))
    models = {} if file == EVERY_FILE else {model.path: model for model in read_written([folder], began)}
    for path in paths:
        model = models.get(os.path.realpath(path))
        is_written = os.path.isfile(path) and os.path.getmtime(path) >= began and "__pycache__" not in path
        if not (model or is_written):
            continue
        print("written:", os.path.relpath(path, folder))
        if model:
            print(*model.signature, model.problem or "it loads and runs", sep="\n")
            for array in model.predictions:
                _print_array("predictions", array, elements, sampled=True)
        elif file != EVERY_FILE:
            _print_file(path, elements)


def _print_file(path: str, elements: Sequence[int]) -> None:
    if path.lower().endswith(".npy"):
        _print_array("array", sys.modules["numpy"].load(path), elements)
    elif path.lower().endswith(".npz"):
        with sys.modules["numpy"].load(path) as members:
            for name, array in members.items():
                _print_array(name, array, elements)
    else:
        with open(path, encoding="utf-8", errors="replace") as text:
            print(text.read().rstrip("\n"))


def _print_array(name: str, array: Any, elements: Sequence[int], *, sampled: bool = False) -> None:
    print(name, array.dtype.name, array.shape)
    flat = None if array.dtype.kind in "OSU" else arrays.elements(array)
    if flat is None:
        print(array.tolist())
    elif elements:
        print(LABEL, *_picked(arrays.sampled(flat) if sampled else flat, elements))


def _picked(values: Any, elements: Sequence[int]) -> list[float]:
    return [float(values[element]) for element in elements if element < len(values)]
