"""Runs under TensorFlow: tries the known changes' repros and remedies, then each with all of them undone.

It reads {name: {"path": ..., "undo": source}} from its input, and its last line is what it saw, as JSON.
One process does it all, since an attempt of each would spend most of its time on imports.
"""

import __future__

import inspect
import json
import runpy
import sys
import unittest

import keras
import numpy as np
import tensorflow as tf


def outcome(run, **params):
    try:
        run(lambda **done: None, **params)
    except unittest.SkipTest:
        return "skipped"
    except Exception as error:  # noqa: BLE001 - so that one broken repro does not hide the rest
        return "differs" if str(error).startswith("Keras 2 gave") else f"{type(error).__name__}: {error}"
    return "same"


def plain_fit():
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(4, "relu"), keras.layers.Dense(1)])
    model.compile("adam", "mse", metrics=["mae"])
    x = np.linspace(-1, 1, 24).reshape(8, 3)
    history = model.fit(x, x[:, :1], batch_size=4, epochs=2, shuffle=False, verbose=0).history
    return history["loss"] + model.evaluate(x, x[:, :1], batch_size=4, verbose=0)


def undo(name, source, used):
    scope = {"__name__": "keras"}  # as in an attempt, so that AutoGraph leaves it alone
    exec(compile(source, name, "exec", __future__.annotations.compiler_flag), scope)
    scope["undo"](lambda: used.add(name))


def main():
    changes = json.load(sys.stdin)
    [cpu] = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    runs = {name: runpy.run_path(change["path"], run_name=name)["run"] for name, change in changes.items()}
    remedied = {name: run for name, run in runs.items() if "remedy" in inspect.signature(run).parameters}
    seen = {
        "keras": keras.__version__,
        "tensorflow": tf.__version__,
        "as_written": {name: outcome(run) for name, run in runs.items()},
        "remedy": {name: outcome(run, remedy=True) for name, run in remedied.items()},
        "others_undone": {},
        "undone": {},
        "used": {},
    }
    if not keras.__version__.startswith("2."):
        seen["plain"] = plain_fit()
        undos = {name: change["undo"] for name, change in changes.items() if change["undo"]}
        used = set()
        # No undo may mend another change. This order tries each repro with the undos listed after it.
        for name, source in reversed(undos.items()):
            seen["others_undone"][name] = outcome(runs[name])
            undo(name, source, used)
        used.clear()
        seen["plain_undone"] = plain_fit()
        seen["plain_used"] = sorted(used)
        for name in undos:
            used.clear()
            seen["undone"][name] = outcome(runs[name])
            seen["used"][name] = sorted(used)
    print(json.dumps(seen))


if __name__ == "__main__":
    main()
