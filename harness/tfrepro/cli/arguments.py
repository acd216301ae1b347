"""Each command's arguments. A flag becomes the API's keyword of the same name."""

import argparse
from collections.abc import Mapping
from typing import Any, NoReturn

from tfrepro import __version__
from tfrepro.model import UsageError

Flags = dict[str, dict[str, Any]]


def flag(metavar: str, about: str, **more: Any) -> dict[str, Any]:
    return {"metavar": metavar, "help": about, **more}


def many(metavar: str, about: str) -> dict[str, Any]:
    return flag(metavar, f"{about} (repeatable)", action="append")


def switch(about: str) -> dict[str, Any]:
    return {"action": "store_true", "default": None, "help": about}


_ENV = (
    "a TensorFlow version, requirements, a requirements file, pyproject.toml, uv.lock, pylock.toml, "
    "an interpreter or virtual environment, `reported` or `default`"
)
_ACCESS = {
    "--writable": many("PATH", "let attempts really write to this file or folder"),
    "--unconfined": switch("run altered code even where the kernel cannot keep it from your files"),
}
# The options of a run, which pytest has too.
OPTIONS: Flags = {
    "--variant": many("NAME", "only this variant"),
    "--size": {"choices": ["smoke", "reported"], "help": "smoke (the default) or the reporter's size"},
    "--param": many("K=V", "set a repro's parameter"),
    "--device": many("DEVICE", "cpu, cuda[:N] or rocm[:N]; by default, all that are found"),
    "--env": many("ENV", _ENV),
    "--with": many("REQUIREMENT|FILE", "also install this"),
    "--as-of": flag("DATE", "resolve packages as they were on this day"),
    "--setenv": many("K=V", "set an environment variable"),
    "--timeout": flag(
        "SECONDS", "each attempt's deadline (600 at smoke size, 2400 on ROCm; else 7200)", type=float
    ),
    "--stall": flag("SECONDS", "this long without progress is a hang, busy or not", type=float),
    "--memory": flag("AMOUNT", "cap TensorFlow's allocator, as in 2GiB"),
    "--host-memory": flag("AMOUNT", "end a process tree that holds more (default: 90%% of free)"),
    "--repeat": flag("N", "attempts of each case", type=int),
    "--jobs": flag("N", "attempts at once (default: one on the CPU, one to each GPU)", type=int),
    "--start": {
        "choices": ["fresh", "fork"],
        "help": "fork saves a repro on the CPU its import (the default in searches, but for bisect)",
    },
    "--warm-caches": switch("keep the GPU's autotune and kernel caches"),
    **_ACCESS,
    "--out": flag("DIR", "a new folder for the results (default: results/DATE-TIME)"),
    "--resume": switch("finish the run in --out, or the latest under results/"),
}


def _options(*without: str) -> Flags:
    return {name: settings for name, settings in OPTIONS.items() if name not in without}


_WORK = "a repro, a script, tests, a notebook or a saved model"
_NAMED = {
    "--module": many("MODULE", "run a module, as `python -m` does"),
    "--entry": many("COMMAND", "run a console script of the project or the environment"),
}
_SHORT = {"--module": ["-m"]}
_TARGETS = {"targets": flag("REPRO|FILE", f"{_WORK} (default: every built-in repro)", nargs="*"), **_NAMED}
_RESULTS = {
    "--judge": many("WHAT[,WHAT]", "any of failures, results, time and memory; by default all"),
    "--tolerance": flag("PERCENT", "accept results that differ by no more than this, as in 1%%"),
    "--ignore": many("PATTERN", "leave out the results whose name, line or place matches this regex"),
}
_CRITERIA = {
    "--threshold": flag("PERCENT", "the rise in time that is a regression (default: 10%%)"),
    "--memory-threshold": flag("PERCENT", "the same for memory (default: that of --threshold)"),
    **_RESULTS,
}
_SIDES = {
    f"--{side}-{name}": settings
    for side in ("old", "new")
    for name, settings in {
        "device": flag("DEVICE", f"run the {side} side on this device"),
        "setenv": many("K=V", f"set a variable on the {side} side"),
        "switch": many("NAME", f"use a switch, such as xla_off or eager, on the {side} side"),
    }.items()
}
_SEARCH = _options("--jobs") | {
    "targets": flag("REPRO|FILE", _WORK, nargs="*"),
    **_NAMED,
    "--variant": flag("NAME", "default: the repro's first that suits the device", action="append"),
    "--device": flag(
        "DEVICE", "cpu, cuda[:N] or rocm[:N] (default: the first GPU, or the CPU)", action="append"
    ),
    "--env": flag("ENV", _ENV, action="append"),
    "--repeat": flag("N", "attempts in which to look for the failure at first (at least 3)", type=int),
    "--out": flag("DIR", "a folder for the results; in another command's run, a subfolder is made"),
    **_RESULTS,
}
_OLD = {"--old": flag("ENV", "follow what is broken, changed or slower, compared with this"), **_SIDES}
_INCLUDE = many("PATH", "take this data or config file, or this folder, into the report")
_FOLDER = "the folder of a run, a check or a search"

COMMANDS: dict[str, tuple[str, Flags]] = {
    "list": (
        "show the built-in repros and their variants",
        {"targets": flag("REPRO|FILE", "show these, with their parameters", nargs="*")},
    ),
    "run": (
        "run repros or your own scripts, and record what happens",
        {
            **_TARGETS,
            **OPTIONS,
            "--fail-on": many("KIND[,KIND]", "fail the run on these findings, as in nan_loss,child_failure"),
            # The other commands weigh attempts against each other on one machine.
            "--executor": {"choices": ["local", "slurm"], "help": "slurm makes each attempt a job"},
            "--partition": flag("NAME", "the Slurm partition"),
            "--sbatch": many("OPTION[=VALUE]", "pass on to sbatch, as in account=lab"),
            "--shard": flag("I/N", "run the Ith of N parts, which `tfrepro report` merges"),
        },
    ),
    "report": (
        "print a stored run, and write its tables again",
        {
            "targets": flag("DIR", f"{_FOLDER}; several runs are merged into a new one", nargs="+"),
            "--out": flag("DIR", "a new folder for the merged run (default: results/DATE-TIME)"),
        },
    ),
    "check": (
        "run on two sides, and say whether the new one is safe",
        {
            **_TARGETS,
            "--old": flag("ENV", f"what you have: {_ENV}"),
            "--new": flag("ENV", "what you would move to, in the same forms"),
            "--upgrade": many(
                "REQUIREMENT", "make the new side from the old one, moving only what must move"
            ),
            **_SIDES,
            **_CRITERIA,
            "--no-turns": switch("never run both sides at once; timings then take longer to settle"),
            "--max-repeat": flag("N", "attempts a side before a case is inconclusive (30)", type=int),
            **_options("--env", "--start"),
            "--repeat": flag("N", "attempts a side before anything is decided (at least 3)", type=int),
        },
    ),
    "compare": (
        "judge two stored runs against each other",
        {
            "old": flag("OLD_DIR", "the run to hold the other against"),
            "new": flag("NEW_DIR", "the run to judge"),
            **_CRITERIA,
            "--any-code": switch("compare even where the workload's or the project's code differs"),
            "--old-env": flag("LABEL", "which environment of OLD_DIR, if it has several"),
            "--new-env": flag("LABEL", "which environment of NEW_DIR, if it has several"),
            "--out": flag("DIR", "write comparison.md, comparison.json and report.html here"),
        },
    ),
    "bisect": (
        "find the release that broke, slowed or fixed a workload",
        {
            "--good": flag("VERSION", "a release that works; the newer, to find a fix"),
            "--bad": flag("VERSION", "a release that fails or is slow"),
            "--package": flag("NAME", "the package to vary (default: tensorflow)"),
            **{name: settings for name, settings in _SEARCH.items() if name != "--start"},
        },
    ),
    "shrink": (
        "reduce a script, or a repro's parameters, to the least that still fails",
        {
            "--boundary": flag("PARAM", "find the value of this at which it begins"),
            "--budget": flag("SECONDS", "start no new trial after this long (default: 900)", type=float),
            **_OLD,
            **_SEARCH,
        },
    ),
    "workarounds": ("find the switches that clear a failure, a changed result or a slowdown", _OLD | _SEARCH),
    "explain": ("say where a failure, a changed result, a slowdown or a leak comes from", _OLD | _SEARCH),
    "triage": (
        "find what is wrong, where and since when, and make a small report of it",
        {
            **_OLD,
            "--budget": flag("SECONDS", "share this time among the steps (default: 1800)", type=float),
            "--include": _INCLUDE,
            **_SEARCH,
        },
    ),
    "bundle": (
        "turn a stored failure into an upstream report",
        {
            "folder": flag("DIR", _FOLDER),
            "case": flag("CASE", "as in conv_lstm/layout_on (default: the one that failed)", nargs="?"),
            "--out": flag("DIR", "a new folder (default: DIR/bundle-CASE)"),
            "--repeat": flag("N", "the most attempts at verifying (default: as needed, up to 30)", type=int),
            "--include": _INCLUDE,
            "--no-verify": switch("do not run the exported script; exits 3"),
            **_ACCESS,
        },
    ),
    "scan": (
        "diagnose a saved TensorFlow log",
        {
            "log": flag("LOG", "a log or notebook, plain or compressed; - or a pipe for stdin", nargs="?"),
            "--json": switch("print the findings as JSON"),
            "--expect-gpu": switch("the run should have used a GPU: report it if none was found"),
        },
    ),
    "doctor": (
        "check devices, drivers, TensorFlow and stack capture",
        {
            **{name: OPTIONS[name] for name in ("--device", "--env", "--with")},
            "--prove": switch("also prove each GPU's whole path, with a deliberate hang and a kill"),
            "--out": flag("FILE", "write a scrubbed result (with --prove: results/doctor-DATE-TIME.md)"),
        },
    ),
    "cache": (
        "list or prune the environments that tfrepro has built",
        {
            "action": {"choices": ["list", "prune"], "help": "prune removes unused ones; one in use stays"},
            "--days": flag("N", "prune those not used for N days (default 30)", type=int),
            "--all": switch("prune them whenever they were last used"),
        },
    ),
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")


def parse(argv: list[str]) -> tuple[str, dict[str, Any]]:
    """Return the command, or "" if there is none, and the keywords that were given. Raises UsageError."""
    top = Parser(prog="tfrepro", description="Reproduce TensorFlow hangs, OOMs and slowdowns.")
    top.add_argument("--version", action="version", version=f"tfrepro {__version__}")
    commands = top.add_subparsers(dest="command", metavar="COMMAND")
    for name, (about, _) in COMMANDS.items():
        commands.add_parser(name, help=about, add_help=False)
    if (command := top.parse_args(argv[:1]).command) is None:
        top.print_help()
        return "", {}
    about, flags = COMMANDS[command]
    parser = Parser(
        prog=f"tfrepro {command}", description=f"{about[0].upper()}{about[1:]}.", allow_abbrev=False
    )
    for name, settings in flags.items():
        parser.add_argument(*_SHORT.get(name, ()), name, **settings)
    if "--setenv" not in flags:
        return command, keywords(vars(parser.parse_args(argv[1:])))
    parser.usage = "%(prog)s [REPRO|FILE ...] [OPTIONS] [-- SCRIPT ARGUMENTS]"
    cut = argv.index("--") if "--" in argv else len(argv)
    given = {"args": argv[cut + 1 :] if "--" in argv else None}
    return command, keywords(vars(parser.parse_intermixed_args(argv[1:cut])) | given)


def keywords(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values that were given, by the API's names."""
    return {"with_" if name == "with" else name: value for name, value in values.items() if value is not None}
