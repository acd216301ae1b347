"""Turn a notebook's code cells into one plain script. docs/projects.md lists what becomes of each magic."""

import ast
import json
import re
import shlex
import textwrap
from pathlib import Path

import msgspec

from tfrepro.catalog import imports
from tfrepro.model import UsageError

MARK = "# %% "  # begins the line above each cell, and is followed by its name
_TIMERS = ("time", "timeit", "prun", "capture")
_COMMANDS = (
    "ls",
    "cat",
    "cp",
    "mv",
    "rm",
    "mkdir",
    "rmdir",
    "pwd",
    "pip",
    "conda",
    "mamba",
    "micromamba",
    "uv",
)
_SHELLS = ("bash", "sh", "shell")
_ONLY_FOR_SHOW = (
    *("matplotlib", "load_ext", "reload_ext", "unload_ext", "autoreload", "aimport", "config", "precision"),
    *("tensorboard", "tensorflow_version", "watermark", "pinfo", "pinfo2", "who", "whos", "history", "xmode"),
    *("html", "HTML", "javascript", "js", "markdown", "latex", "svg", "autosave", "lsmagic", "pdb"),
)
_CALL = re.compile(
    r"([ \t]*)(.*?)(get_ipython\(\)\.(?:run_line_magic|run_cell_magic|system|getoutput)\(.*\))"
)
_TIMER_OPTIONS = re.compile(r"^(?:-[nrpsl] ?\w+ +|-\w +)*")
_BEFORE_CELL_MAGIC = re.compile(r"\A(?:[ \t]*(?:#.*)?\n)+(?=%%)")
_FUTURE = re.compile(r"^from __future__ import [\w, ]+$", re.MULTILINE)
# One command of a shell line: what leads up to it, and the rest.
_SEGMENT = re.compile(r"""((?:\s|[(]|then |do |else )*)((?:"[^"]*"|'[^']*'|\\[\s\S]|[<>]&|&>|[^;&|()\n])+)""")
_PROGRAM = r"(?:sudo |\w+=\S* )*(?:\S+(?: -\w+)* -m +|\S*/)?"
_INSTALLER = re.compile(
    _PROGRAM
    + r"(?:ensurepip|(?:pip[\d.]*|uv|conda|mamba|micromamba|poetry|pdm|pipenv|apt|apt-get|yum|dnf|brew)\s"
    r"(?:.*?\s)?(?:install|uninstall|add|remove|sync|update|upgrade)\b)|\S+ setup\.py +(?:install|develop)\b",
    re.DOTALL,
)
_PIP_READS = re.compile(_PROGRAM + r"pip[\d.]* +(?:list|show|freeze|check|--version|-V)\b")
_PRELUDE = """\
import os as _os
import sys as _sys

_os.environ["MPLBACKEND"] = "Agg"
# However a cell starts pip or uv, it stops at these values before it changes anything.
_os.environ["PIP_TIMEOUT"] = _os.environ["UV_CONFIG_FILE"] = "this notebook may not change its environment"
"""
# Each goes into a script that calls it.
_HELPERS = {
    "_shell(": """
def _shell(command, program=None, keep=False, check=False):
    import subprocess

    path = _os.pathsep.join([_os.path.dirname(_sys.executable), _os.environ.get("PATH", "")])
    program = [program, "-c", command] if program else None
    done = subprocess.run(
        program or command,
        shell=not program,
        check=check,
        env={**_os.environ, "PATH": path},
        stdout=subprocess.PIPE if keep else None,
    )
    return done.stdout.decode(errors="replace").splitlines() if keep else None
""",
    "_expand(": r'''
def _expand(text):
    """Put in the values of {expression} and $name, and leave those that have none."""
    import re

    frame = _sys._getframe(1)

    def value(found):
        try:
            return str(eval(found[1] or found[2], frame.f_globals, frame.f_locals))
        except Exception:
            return found[0]

    return re.sub(r"\$?\{([^{}]+)\}|\$(\w+)", value, text)
''',
    "_run(": """
def _run(line):
    import runpy
    import shlex

    path, *args = shlex.split(line)
    path += "" if _os.path.exists(path) else ".py"
    before = _sys.argv, _sys.path[:]
    _sys.argv = [path, *args]
    _sys.path.insert(0, _os.path.dirname(_os.path.abspath(path)))
    try:
        globals().update(runpy.run_path(path, globals(), "__main__"))
    except SystemExit as leaving:
        if leaving.code:
            raise
    finally:
        _sys.argv, _sys.path[:] = before
""",
    "display(": """
def display(*values, **_):
    for value in values:
        if value is not None:
            print(repr(value))


_display = display
""",
    "get_ipython(": """
def get_ipython():
    return None
""",
}


class _CellData(msgspec.Struct):
    tags: list[str] = []


class _Cell(msgspec.Struct):
    cell_type: str
    source: str | list[str] = ""
    metadata: _CellData = msgspec.field(default_factory=_CellData)


class _Kernel(msgspec.Struct):
    language: str = "python"


class _NotebookData(msgspec.Struct):
    kernelspec: _Kernel = msgspec.field(default_factory=_Kernel)


class _Notebook(msgspec.Struct):
    cells: list[_Cell]
    metadata: _NotebookData = msgspec.field(default_factory=_NotebookData)


def to_script(path: Path) -> str:
    """Raises UsageError if it is no Python notebook, has no code, or uses a magic that cannot be run."""
    cells, futures = [], []
    for number, cell in enumerate(_read(path).cells, 1):
        source = "".join(cell.source).replace("\r\n", "\n")
        if cell.cell_type != "code" or not source.strip() or "skip-execution" in cell.metadata.tags:
            continue
        try:
            code = re.sub(f"(?m)^{MARK}(?=cell )", "# ", _python(source))
        except ValueError as error:
            raise UsageError(f"cell {number} of {path.name}: {error}") from None
        futures += _FUTURE.findall(code)
        code = _displaying(_FUTURE.sub("", code))
        if "raises-exception" in cell.metadata.tags:
            code = f"try:\n    exec({code!r})\nexcept Exception as _error:\n    print(repr(_error))"
        cells.append(f"{MARK}cell {number}\n{code.rstrip()}\n")
    if not cells:
        raise UsageError(f"{path.name} has no code to run")
    body = "\n".join(cells)
    helpers = [helper for call, helper in _HELPERS.items() if call in body]
    return "\n".join([*dict.fromkeys(futures), _PRELUDE, *helpers, "", body])


def _read(path: Path) -> _Notebook:
    try:
        notebook = msgspec.convert(json.loads(path.read_bytes()), _Notebook)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except msgspec.ValidationError as error:
        raise UsageError(f"{path.name} is not a notebook of format 4: {error}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path.name} is not a notebook, since it is not JSON: {error}") from None
    if not (language := notebook.metadata.kernelspec.language).lower().startswith("python"):
        raise UsageError(f"{path.name} is a notebook for {language}, not Python")
    return notebook


def _python(source: str) -> str:
    """Return a cell without its magics. Raises ValueError for one that cannot be run."""
    if imports.parse(source):
        return "\n".join(map(_line, source.split("\n")))  # an exported notebook spells its magics out
    from IPython.core.inputtransformer2 import TransformerManager  # slow to load

    if "\n" not in source.strip() and source.split()[0] in (*_COMMANDS, "cd", "env", "run"):
        source = f"%{source.strip()}"  # a lone line may leave out the sign
    text = TransformerManager().transform_cell(_BEFORE_CELL_MAGIC.sub("", source))  # type: ignore[no-untyped-call]
    return "\n".join(map(_line, text.split("\n")))


def _line(line: str) -> str:
    found = _CALL.fullmatch(line)
    match found and (tree := imports.parse(found[3])) and tree.body:
        case [ast.Expr(ast.Call(ast.Attribute(attr=method), args))] if found and all(
            isinstance(argument, ast.Constant) for argument in args
        ):
            words = list(map(ast.literal_eval, args))
        case _:
            return line
    if method in ("system", "getoutput"):
        code = _command(words[0], keep=method == "getoutput")
    else:
        code = _cell_magic(*words) if method == "run_cell_magic" else _line_magic(*words)
    return textwrap.indent(found[2] + code.rstrip(), found[1])


def _line_magic(name: str, line: str) -> str:
    if name in _TIMERS:
        return _python(_TIMER_OPTIONS.sub("", line)) or "None"
    if name == "pwd":
        return "_os.getcwd()"
    if name in _COMMANDS:
        return _command(f"{name} {line}".strip())
    if name in ("env", "set_env"):
        key, value = [*re.split(r"\s*=\s*|\s+", line.strip(), maxsplit=1), None][:2]
        read = f"_os.environ.get({key!r})"
        return read if value is None else f"_os.environ[{key!r}] = {_expanded(value)}"
    if name == "cd":
        folder = " ".join(word for word in shlex.split(line) if word != "-q") or "~"
        return f"_os.chdir(_os.path.expanduser(_expand({folder!r})))"
    if name != "run":
        return _shown(f"%{name}")
    line = re.sub(r"^(?:-[it] +)*", "", line)
    if re.match(r"""-|["']?\S*\.ipy""", line):
        raise ValueError("tfrepro can %run only a Python file, with no option but -i and -t")
    return f"_run({_expanded(line)})"


def _cell_magic(name: str, line: str, body: str) -> str:
    if name in _TIMERS:
        setup = _TIMER_OPTIONS.sub("", f"{line} ").strip() if name == "timeit" else ""
        return f"{setup}\n{_python(body)}"  # which keeps the cell's line numbers
    if name in _SHELLS:
        return f"_shell({_harmless(body)!r}, {'sh' if name == 'sh' else 'bash'!r}, check=True)"
    if name in ("writefile", "file") and (words := shlex.split(line)):
        mode = "a" if {"-a", "--append"} & set(words) else "w"
        opened = f"open(_expand({words[-1]!r}), {mode!r}, encoding='utf-8')"
        return f"with {opened} as _file:\n    _file.write({body!r})"
    return _shown(f"%%{name}")


def _shown(magic: str) -> str:
    if magic.lstrip("%") not in _ONLY_FOR_SHOW:
        raise ValueError(f"tfrepro cannot run the magic {magic}; tag the cell skip-execution to leave it out")
    return f"None  # {magic}"


def _command(command: str, *, keep: bool = False) -> str:
    """A command that fails stops no notebook, but one that runs Python is part of its work."""
    harmless = _harmless(command)
    works = any(re.match(r"\S*(python|pytest|executable)", found[2]) for found in _SEGMENT.finditer(harmless))
    arguments = [_expanded(harmless)]
    if keep:
        arguments.append("keep=True")
    if works:
        arguments.append("check=True")
    return f"_shell({', '.join(arguments)})"


def _harmless(script: str) -> str:
    """Return shell code without the commands that would change the environment."""

    def replaced(found: re.Match[str]) -> str:
        lead, command = found.groups()
        if _INSTALLER.match(command):
            line = f"Skipped, since it would change the environment: {' '.join(command.split())}"
            return f"{lead}echo {shlex.quote(re.sub(r'[{}$]', '', line))} >&2 "
        if _PIP_READS.match(command):
            return f"{lead}PIP_TIMEOUT=15 {command}"
        return lead + command

    return _SEGMENT.sub(replaced, script)


def _expanded(text: str) -> str:
    """Return code for a magic's text. A plain literal stays one, so that a secret in it is recognised."""
    return f"_expand({text!r})" if re.search("[{$]", text) else repr(text)


def _displaying(code: str) -> str:
    """Print a cell's last value, as a notebook shows it."""
    tree = imports.parse(code)
    last = tree.body[-1] if tree and tree.body else None
    if not isinstance(last, ast.Expr) or re.match(r"None$|print\(|display\(|_shell\(", ast.unparse(last)):
        return code
    lines = code.encode().split(b"\n")
    first = last.lineno - 1
    end = (last.end_lineno or last.lineno) - 1
    rest = lines[end][last.end_col_offset :]
    if rest.lstrip().startswith(b";"):
        return code
    opening, closing = b"_display(", b")"
    if isinstance(last.value, ast.Tuple):  # which is one value, with or without its own brackets
        opening, closing = b"_display((", b"))"
    lines[end] = lines[end][: last.end_col_offset] + closing + rest
    lines[first] = lines[first][: last.col_offset] + opening + lines[first][last.col_offset :]
    return b"\n".join(lines).decode()
