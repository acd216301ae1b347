"""Runs under real TensorFlow: tries the known changes' repros, then again with all of them undone.

It reads {name: {"path": ..., "undo": source}} from its input, and its last line is what it saw, as JSON.
"""

import __future__

import inspect
import json
import runpy
import sys

import keras
import numpy as np
import tensorflow as tf


def differs(run, **params):
    try:
        run(lambda **done: None, **params)
    except AssertionError as error:
        print(run.__module__, params, error, file=sys.stderr)
        return True
    return False


def plain_fit():
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(4, "relu"), keras.layers.Dense(1)])
    model.compile("adam", "mse", metrics=["mae"])
    x = np.linspace(-1, 1, 24).reshape(8, 3)
    history = model.fit(x, x[:, :1], batch_size=4, epochs=2, shuffle=False, verbose=0).history
    return history["loss"] + model.evaluate(x, x[:, :1], verbose=0)


def undo(name, source, used):
    scope = {}
    exec(compile(source, name, "exec", __future__.annotations.compiler_flag), scope)
    scope["undo"](lambda: used.add(name))


def main():
    changes = json.load(sys.stdin)
    [cpu] = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    runs = {name: runpy.run_path(change["path"], run_name=name)["run"] for name, change in changes.items()}
    with_remedy = [name for name, run in runs.items() if "remedy" in inspect.signature(run).parameters]
    seen = {
        "shown": [name for name, run in runs.items() if differs(run)],
        "shown_with_remedy": [name for name in with_remedy if differs(runs[name], remedy=True)],
    }
    if not keras.__version__.startswith("2."):
        seen["plain"] = plain_fit()
        used = set()
        for name, change in changes.items():
            if change["undo"]:
                undo(name, change["undo"], used)
        seen["plain_undone"] = plain_fit()
        seen["plain_used"] = sorted(used)
        seen["shown_undone"] = []
        seen["used"] = {}
        for name, run in runs.items():
            used.clear()
            if differs(run):
                seen["shown_undone"].append(name)
            seen["used"][name] = sorted(used)
    print(json.dumps(seen))


main()
