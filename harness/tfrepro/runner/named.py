"""Find the files and folders that a script names outside its own, so that a private copy can take them in."""

import ast
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tfrepro.catalog import imports

_SYSTEM = re.compile(r"/(?:usr|s?bin|lib\d*|etc|opt|dev|proc|sys|run|nix)(?:/|$)")
_FILLED_IN = re.compile(r"[^/]*[{*%?].*", re.DOTALL)  # from the first name that is no whole name


def general_folders() -> set[Path]:
    return {Path(os.sep).absolute(), Path(tempfile.gettempdir()), Path.home()}


def named_paths(
    sources: Iterable[str], args: Sequence[str], directory: Path, own: Sequence[Path]
) -> Iterator[Path]:
    """Yield the folder of each absolute or `../` path in the sources and arguments.

    Where that folder holds much else, such as the home folder or the project, it is the entry alone.
    """
    nodes = (node for tree in filter(None, map(imports.parse, sources)) for node in ast.walk(tree))
    texts = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    words = {word for text in (*texts, *args) for word in (text, *re.split(r"[\s=>]+", text))}
    wide = general_folders() | {parent for folder in own for parent in folder.parents}
    for word in (_FILLED_IN.sub("", word) for word in words if word.startswith(("/", "../"))):
        path = Path(os.path.abspath(directory / word))
        entry = next((each for each in (path, *path.parents) if os.path.isdir(each.parent)), path)
        found = entry if os.path.isdir(entry) or entry.parent in wide else entry.parent
        # Names of devices and of web pages begin with a slash too.
        made_up = found.parent == Path(found.anchor) and not os.path.lexists(found)
        if not (made_up or found in wide or _SYSTEM.match(str(found)) or any(map(found.is_relative_to, own))):
            yield found
