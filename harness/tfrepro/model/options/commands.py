"""The commands, and the dataclasses that hold their options."""

from typing import NamedTuple

SEARCHES_WITH_SIDES = ("shrink", "workarounds", "explain", "triage")
SEARCHES = ("bisect", *SEARCHES_WITH_SIDES)


class Command(NamedTuple):
    about: str
    # The names that `tfrepro.model` has for them. `tfrepro --help` is quick because it makes none of them.
    option_classes: tuple[str, ...]


_RUN = ("RunOptions", "FolderOptions")
_SEARCH = ("SearchOptions", *_RUN)

COMMANDS = {
    "list": Command("show the built-in repros and their variants", ("ListOptions",)),
    "run": Command("run repros or your own scripts, and record what happens", _RUN),
    "report": Command("print a stored run, and write its tables again", ("ReportOptions",)),
    "check": Command(
        "run on two sides, and say whether the new one is safe", ("CheckEnvironments", "CheckOptions", *_RUN)
    ),
    "compare": Command("judge two stored runs against each other", ("CompareOptions",)),
    "bisect": Command("find the release that broke, slowed or fixed a workload", _SEARCH),
    "shrink": Command("reduce a script, or a repro's parameters, to the least that still fails", _SEARCH),
    "workarounds": Command("find the switches that clear a failure, a changed result or a slowdown", _SEARCH),
    "explain": Command("say where a failure, a changed result, a slowdown or a leak comes from", _SEARCH),
    "triage": Command("find what is wrong, where and since when, and make a small report of it", _SEARCH),
    "bundle": Command("turn a stored failure into an upstream report", ("BundleOptions",)),
    "scan": Command("diagnose a saved TensorFlow log", ("ScanOptions",)),
    "doctor": Command("check devices, drivers, TensorFlow and stack capture", ("DoctorOptions",)),
    "cache": Command("list or prune the environments that tfrepro has built", ("CacheOptions",)),
}

PYTEST = "pytest"  # the plugin takes options as a command does


def option_classes(command: str) -> tuple[str, ...]:
    return _RUN if command == PYTEST else COMMANDS[command].option_classes
