"""Runs under TensorFlow: read every probe, then read again those that differ, with the known changes undone.

python probing.py REQUEST.json READINGS.json
"""

import __future__

import json
import re
import sys
import warnings
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from comparing import differing
from probes import defaults, functions, layers, optimizers, training


def read(probe):
    try:
        values = probe()
        return {name: np.asarray(value, "float64").ravel().tolist() for name, value in values.items()}
    except Exception as error:  # noqa: BLE001 - most probes try something that a release may refuse
        return f"{type(error).__name__}: {error}"[:300]


def read_undone(probes, undos):
    used = set()
    for name, source in undos.items():
        scope = {"__name__": "keras"}  # as in an attempt, so that AutoGraph leaves it alone
        exec(compile(source, name, "exec", __future__.annotations.compiler_flag), scope)
        scope["undo"](lambda name=name: used.add(name))
    undone = {}
    for name, probe in probes.items():
        used.clear()
        undone[name] = {"reading": read(probe), "used": sorted(used)}
    return undone


def main():
    request = json.loads(Path(sys.argv[1]).read_text())
    warnings.simplefilter("ignore")
    [cpu] = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)

    probes = {}
    for module in (layers, functions, optimizers, training):
        probes.update((name, probe) for name, probe in module.probes() if re.search(request["only"], name))
    baseline = request["baseline"]
    if baseline:
        probes = {name: probe for name, probe in probes.items() if isinstance(baseline.get(name), dict)}
    readings = {name: read(probe) for name, probe in probes.items()}
    changed = {name: probe for name, probe in probes.items() if differing(baseline.get(name), readings[name])}
    found = {
        "keras": keras.__version__,
        "tensorflow": tf.__version__,
        "defaults": defaults.read(),
        "readings": readings,
        "undone": read_undone(changed, request["undos"]) if changed else {},
    }
    Path(sys.argv[2]).write_text(json.dumps(found))


if __name__ == "__main__":
    main()
