"""The error for a name that is not among the choices."""

import difflib
from collections.abc import Iterable

from tfrepro.model.errors import UsageError


def unknown_choice(what: str, name: str, choices: Iterable[str]) -> UsageError:
    """Return an error that suggests the closest choice, or else lists them all."""
    known = list(dict.fromkeys(choices))
    close = difflib.get_close_matches(name, known, n=1)
    hint = f"did you mean {close[0]}?" if close else f"choose from {', '.join(known)}"
    return UsageError(f"unknown {what} {name!r}; {hint}")
