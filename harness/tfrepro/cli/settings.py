"""A project's defaults for the command line, from `[tool.tfrepro]` in its pyproject.toml."""

import difflib
import os
import re
import sys
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

from tfrepro.cli.arguments import COMMANDS, keywords
from tfrepro.model import UsageError

FILE = "pyproject.toml"
TAKERS = ("run", "check", "compare", "bisect", "shrink", "workarounds", "explain", "triage")
# At the top of the table these describe the gate, and would mean something else to a search or `compare`.
GATE = ("out", "old", "new")
WORK = ("targets", "module", "entry")  # any one of them names all the workloads
_SCRIPT = re.compile(r"(?!test_).*(?<!_test)\.py")
NUMBERS = ("threshold", "memory-threshold", "tolerance")  # besides the flags that have a type


def under(command: str, given: dict[str, Any], folder: Path = Path()) -> dict[str, Any]:
    """Return a command's keywords, with the project's for those that were not given. Raises UsageError."""
    if command not in (*TAKERS, "bundle") or (table := _table(folder / FILE)) is None:
        return given
    own = {name: _checked(table.pop(name, {}), (name,)) for name in TAKERS}.get(command, {})
    shared = {key: value for key, value in _checked(table, TAKERS).items() if _applies(key, command)}
    found = keywords({key.replace("-", "_"): value for key, value in (shared | own).items()})
    if command != "bundle":
        found["targets"] = found.pop("workloads", [])
    given = {name: value for name, value in given.items() if name != "targets" or value}
    if named := _work(given):
        # The arguments are meant for the project's scripts, modules and commands, if it has any.
        listed = _work(found)
        takers = {
            (kind, name) for kind, name in listed if kind != "targets" or _SCRIPT.fullmatch(Path(name).name)
        }
        if not (named <= listed and named & (takers or listed)):
            found.pop("args", None)
        found = {name: value for name, value in found.items() if name not in WORK}
    if given.keys() & {"new", "upgrade"}:  # either one names the whole new side
        found = {name: value for name, value in found.items() if name not in ("new", "upgrade")}
    if given.get("resume"):  # the run has stored its own options
        found = {name: value for name, value in found.items() if name == "out"}
    if used := [name for name, value in found.items() if name not in given and value != []]:
        names = ", ".join(name.strip("_").replace("_", "-").replace("targets", "workloads") for name in used)
        print(f"From [tool.tfrepro] in {FILE}: {names}", file=sys.stderr)
    return found | given


def _applies(key: str, command: str) -> bool:
    """Whether a key at the top of the table is meant for this command."""
    if command == "bundle":  # its --repeat and --out mean something else
        return key in ("writable", "unconfined")
    return key in _flags(command) and (command in ("run", "check") or key.partition("-")[0] not in GATE)


def _work(keywords: Mapping[str, Any]) -> set[tuple[str, str]]:
    return {(kind, os.path.normpath(name)) for kind in WORK for name in keywords.get(kind, ())}


def _table(path: Path) -> dict[str, Any] | None:
    try:
        data = path.read_bytes() if path.is_file() else b""
        if b"tfrepro" not in data:
            return None
        table = tomllib.loads(data.decode("utf-8-sig")).get("tool", {}).get("tfrepro")
    except (OSError, ValueError, AttributeError) as error:
        raise UsageError(f"cannot read {path}: {error}") from None
    return table if table is None or isinstance(table, dict) else _refuse("it must be a table")


def _flags(command: str) -> dict[str, dict[str, Any]]:
    flags = {name[2:]: about for name, about in COMMANDS[command][1].items() if name.startswith("--")}
    flags.pop("resume", None)
    many = {"action": "append"}
    return flags | ({"workloads": many, "args": many} if "setenv" in flags else {})


def _checked(table: object, commands: tuple[str, ...]) -> dict[str, Any]:
    """Return a table's values as the parser would have given them."""
    if not isinstance(table, dict):
        _refuse(f"{commands[0]} must be a table")
    flags = {key: about for command in reversed(commands) for key, about in _flags(command).items()}
    found = {}
    for typed, value in table.items():
        if (key := typed.replace("_", "-")) not in flags:
            close = difflib.get_close_matches(key, [*flags, *TAKERS], n=1)
            where = f" for {commands[0]}" * (len(commands) == 1)
            _refuse(f"unknown key {typed!r}{where}" + (f"; did you mean {close[0]}?" if close else ""))
        found[key] = _value(key, value, flags[key])
    return found


def _value(key: str, value: Any, flag: Mapping[str, Any]) -> Any:
    if flag.get("action") == "store_true":
        return value if isinstance(value, bool) else _refuse(f"{key} must be true or false")
    if flag.get("action") != "append":
        return _one(key, value, flag)
    if isinstance(value, dict) and flag.get("metavar") in ("K=V", "OPTION[=VALUE]"):
        value = [f"{name}={_one(key, item, flag)}" for name, item in value.items()]
    if key == "args" and not isinstance(value, list):
        _refuse('args must be a list, as in ["--epochs", "1"]')
    return [_one(key, item, flag) for item in (value if isinstance(value, list) else [value])]


def _one(key: str, value: Any, flag: Mapping[str, Any]) -> Any:
    if kind := flag.get("type"):
        fits = type(value) in (int, kind)
        return kind(value) if fits else _refuse(f"{key} must be a {'whole ' * (kind is int)}number")
    if isinstance(value, bool | list | dict):
        _refuse(f"{key} takes text in quotes, not {value!r}")
    if isinstance(value, float) and key not in NUMBERS:
        _refuse(f"put the value of {key} in quotes, since 2.20 would be read as 2.2")
    if str(value) not in flag.get("choices", [str(value)]):
        _refuse(f"{key} must be {' or '.join(flag['choices'])}, not {value!r}")
    return str(value)


def _refuse(why: str) -> NoReturn:
    raise UsageError(f"[tool.tfrepro] in {FILE}: {why}")
