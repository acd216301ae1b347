"""Put a project's defaults, from `[tool.tfrepro]` in its pyproject.toml, under the command line."""

import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfrepro.cli import pyproject
from tfrepro.model import NAMING_WORKLOADS
from tfrepro.model.options.declaration import options_of

NAMING_NEW_SIDE = ("new", "upgrade")  # either one names the whole new side
_SCRIPT = re.compile(r"(?!test_).*(?<!_test)\.(?i:py)")


def under(command: str, given: dict[str, Any], folder: Path = Path()) -> dict[str, Any]:
    """Return a command's keywords, with the project's for those that were not given. Raises UsageError."""
    defaults = pyproject.keywords_for(command, folder)
    if not defaults:
        return given
    given = dict(given)
    if not given.get("targets"):  # the parser gives an empty list for none
        given.pop("targets", None)
    replaced = _replaced_keywords(defaults, given)
    used = {keyword: value for keyword, value in defaults.items() if keyword not in replaced}
    _announce(command, used)
    return used | given


def _replaced_keywords(defaults: Mapping[str, Any], given: Mapping[str, Any]) -> set[str]:
    """Return the keywords whose defaults do not hold, for what was given."""
    replaced = set(given)
    if _workloads(given):
        replaced.update(NAMING_WORKLOADS)
        if not _arguments_suit(_workloads(given), _workloads(defaults)):
            replaced.add("args")
    if any(keyword in given for keyword in NAMING_NEW_SIDE):
        replaced.update(NAMING_NEW_SIDE)
    if given.get("resume"):  # the run has stored its own options
        replaced.update(keyword for keyword in defaults if keyword != "out")
    return replaced


def _workloads(keywords: Mapping[str, Any]) -> set[tuple[str, str]]:
    """Return each workload that is named, after the keyword that names it."""
    found = set()
    for keyword in NAMING_WORKLOADS:
        for name in keywords.get(keyword, ()):
            found.add((keyword, os.path.normpath(name)))
    return found


def _arguments_suit(named: set[tuple[str, str]], listed: set[tuple[str, str]]) -> bool:
    """Whether the project's `args` suit the named workloads.

    They are meant for its scripts, modules and commands, or if it lists none of those, for all it lists.
    """
    if not named <= listed:
        return False
    programs = set()
    for keyword, name in listed:
        if keyword != "targets" or _SCRIPT.fullmatch(Path(name).name):
            programs.add((keyword, name))
    return not programs or not named.isdisjoint(programs)


def _announce(command: str, used: Mapping[str, Any]) -> None:
    key_of = {field.keyword: field.key for field in options_of(command)}
    keys = [str(key_of[keyword]) for keyword, value in used.items() if value != []]
    if keys:
        print(f"From {pyproject.TABLE}: {', '.join(keys)}", file=sys.stderr)
