"""Read a script as Python does, and find what it imports: its own modules, and its leading libraries."""

import ast
import contextlib
import errno
import importlib.util
import re
import stat
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

from tfrepro.model.bounds import MIB, MOST_SOURCE_BYTES

MOST_SIBLINGS = 200
UNREADABLE = (OSError, SyntaxError, UnicodeError)  # what reading and decoding a source can raise
HEADER = re.compile(r"^# /// script[ \t]*\n(?:#(?: .*)?\n)*?# ///[ \t]*(?:\n|\Z)", re.MULTILINE)
_COOKIE = re.compile(r"^[ \t\f]*#.*?coding[:=][ \t]*[-\w.]+|^#!")


def read(path: Path) -> bytes:
    """Return a source file's bytes. Raises OSError, also for a pipe, a device or too large a file."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "it is not a regular file")
    if status.st_size > MOST_SOURCE_BYTES:
        most = f"{MOST_SOURCE_BYTES // MIB} MiB"
        raise OSError(errno.EFBIG, f"a script can be at most {most}; keep its data in a file of its own")
    return path.read_bytes()


def decode(data: bytes) -> str:
    """Return source as text for a UTF-8 file, without its shebang and its declared encoding."""
    lines = importlib.util.decode_source(data).split("\n")
    return "\n".join([line for line in lines[:2] if not _COOKIE.match(line)] + lines[2:])


def dropped_lines(path: Path) -> int:
    """Return how many lines `decode` takes off the top of a file, or 0 if it cannot be read."""
    with contextlib.suppress(*UNREADABLE):
        first = importlib.util.decode_source(read(path)).split("\n")[:2]
        return sum(bool(_COOKIE.match(line)) for line in first)
    return 0


def parse(source: str) -> ast.Module | None:
    """None for a syntax error, which may be the very failure, or the syntax of a newer Python."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # the last two for nesting too deep
        return None


def parse_file(path: Path) -> ast.Module | None:
    """None also if it cannot be read."""
    try:
        return parse(decode(read(path)))
    except UNREADABLE:
        return None


def imports(tree: ast.AST | None) -> Iterator[tuple[ast.stmt, str]]:
    """Each absolute import, with the top-level module that it names."""
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, ast.Import):
            yield from ((node, alias.name.partition(".")[0]) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node, node.module.partition(".")[0]


def is_main_guard(node: ast.If) -> bool:
    return ast.unparse(node.test) in ("__name__ == '__main__'", "'__main__' == __name__")


def siblings(source: str, script: Path) -> tuple[dict[str, str], list[str]]:
    """The sources that a script imports from its own folder, and the modules that cannot be taken along."""
    folder = script.resolve().parent
    found: dict[str, str] = {}
    left, seen, pending = [], {script.stem}, [source]
    while pending:
        tree = parse(pending.pop())
        for name in sorted({name for _, name in imports(tree)} - seen):
            module = folder / f"{name}.py"
            paths = [module] if module.is_file() else _package_files(folder, name, tree)
            if not paths:
                continue
            seen.add(name)
            if name == "repro" or len(found) + len(paths) > MOST_SIBLINGS:
                left.append(name)
                continue
            try:
                texts = {path.relative_to(folder).as_posix(): decode(read(path)) for path in paths}
            except UNREADABLE:
                left.append(name)
            else:
                found |= texts
                pending += texts.values()
    return found, left


def _package_files(folder: Path, name: str, tree: ast.AST | None) -> list[Path]:
    """Without `__init__.py`, a folder may merely share a library's name, as wandb's output does."""
    package = folder / name
    inside = (
        folder.joinpath(*dotted.split(".")) for dotted in _dotted(tree) if dotted.startswith(f"{name}.")
    )
    used = (package / "__init__.py").is_file() or any(
        path.with_suffix(".py").is_file() or (path / "__init__.py").is_file() for path in inside
    )
    return sorted(package.glob("**/*.py")) if used else []


def _dotted(tree: ast.AST | None) -> Iterator[str]:
    """Every name that an absolute import could mean as a module."""
    for node, _ in imports(tree):
        if isinstance(node, ast.ImportFrom):
            yield from (str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names))
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


# Libraries that are known to leave TensorFlow's variables alone and its runtime unstarted.
_LIBRARIES = ("numpy", "tensorflow", "keras", "tf_keras", "keras_cv")


def leading_imports(path: Path) -> tuple[str, ...]:
    """In the file's order. Any other statement or module may prepare for the next import, so it ends them."""
    try:
        body = ast.parse(path.read_bytes()).body
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        return ()
    found: dict[str, None] = {}
    for name in (name for node in body for name in _imported(node)):
        if name in _LIBRARIES:
            found[name] = None
        elif name not in sys.stdlib_module_names:
            break
    return tuple(found)


def _imported(node: ast.stmt) -> list[str]:
    """Top-level names. An empty name stands for a statement that does something else."""
    match node:
        case ast.Import(names=names):
            return [alias.name.partition(".")[0] for alias in names]
        case ast.ImportFrom(module=str(module), level=0):
            return [module.partition(".")[0]]
        case ast.Expr(value=ast.Constant()):
            return []
        case ast.If(orelse=[]) if is_main_guard(node):
            return []
    return [""]
