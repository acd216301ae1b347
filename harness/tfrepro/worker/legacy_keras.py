"""Give `tf_keras` to the user's own imports of `keras`, which TF_USE_LEGACY_KERAS does not reach.

The effect is that of writing `import tf_keras as keras` in the user's files. A library keeps the Keras that
it asks for, as it would after that edit.
"""

from __future__ import annotations

import builtins
import re
from typing import Any, Mapping, Sequence

_LIBRARY = re.compile(r"-packages[\\/]|[\\/]tfrepro[\\/]worker[\\/]")


def redirect_own_imports() -> None:
    original = builtins.__import__

    def redirecting(
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> Any:
        if level == 0 and name.partition(".")[0] == "keras" and _is_own(globals):
            name = f"tf_{name}"
        return original(name, globals, locals, fromlist, level)

    builtins.__import__ = redirecting


def _is_own(module: Mapping[str, Any] | None) -> bool:
    if not module:
        return False
    if "__file__" not in module:  # a notebook's cells have none
        return module.get("__name__") == "__main__"
    return not _LIBRARY.search(str(module["__file__"]))
