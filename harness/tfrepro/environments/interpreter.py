"""Finding or fetching a Python, and asking an interpreter about itself without changing it."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from tfrepro.environments import uv
from tfrepro.model import SIGKILL, Environment, UsageError

# One fixed order gives both sides of a comparison the same Python whenever they can share one.
# 3.11 leads because it spans the most releases, 2.12 to 2.22; 3.10 and 3.7 then cover the older ones.
PREFERRED = ("3.11", "3.12", "3.10", "3.13", "3.14", "3.9", "3.8", "3.7")

IMPORT_DEADLINE_S = 180.0
_INVENTORY_DEADLINE_S = 60
_DOWNLOAD_DEADLINE_S = 180
DOWNLOAD_PAUSE_S = 600  # after a failure, since the network is no better for the next version
_download_failures: list[tuple[float, str]] = []  # when, and why
_found: dict[str, str | None] = {}  # by minor version; a search can take a second

# Python 3.7 has no importlib.metadata. Python 2 can run this too, and so gets to say its version.
_INVENTORY = """
import sys
sys.path[:] = [folder for folder in sys.path if folder]
import io, json, os
def is_direct(path):
    if not os.path.isfile(os.path.join(path, "direct_url.json")):
        return False
    installer = os.path.join(path, "INSTALLER")
    if not os.path.isfile(installer):
        return True
    with open(installer, "rb") as file:  # conda's packages name the folder that they were built in
        return file.read().strip() != b"conda"
found = []
for folder in filter(os.path.isdir, sys.path):
    for entry in sorted(os.listdir(folder)):
        if not entry.endswith((".dist-info", ".egg-info", "EGG-INFO")):
            continue
        path = os.path.join(folder, entry)
        files = [os.path.join(path, "METADATA"), os.path.join(path, "PKG-INFO"), path]
        for name in list(filter(os.path.isfile, files))[:1]:
            fields = {}
            with io.open(name, encoding="utf-8", errors="replace") as file:
                for line in file:
                    key, _, value = line.partition(":")
                    fields.setdefault(key, value.strip())
                    if "Name" in fields and "Version" in fields:
                        found.append([fields["Name"], fields["Version"], is_direct(path)])
                        break
print("\\ninventory " + json.dumps([list(sys.version_info[:3]), found]))
"""

# tf.keras is loaded lazily, so only touching it shows whether it can be.
_IMPORT = """
import sys
sys.path[:] = [folder for folder in sys.path if folder]
import tensorflow
getattr(getattr(tensorflow, "keras", None), "layers", None)
"""


def allowed(requires_python: str | None) -> tuple[str, ...]:
    """Return the minor versions that a header allows, best first. Raises UsageError if there are none."""
    try:
        bounds = SpecifierSet(requires_python or "")
    except InvalidSpecifier:
        raise UsageError(f"requires-python {requires_python!r} is not a version specifier") from None
    minors = tuple(m for m in PREFERRED if any(f"{m}.{patch}" in bounds for patch in range(30)))
    if not minors:
        raise UsageError(f"requires-python {requires_python} allows none of Python 3.7 to 3.14")
    return minors


def minor(version: str) -> str:
    """Return the first two numbers of a version, such as 3.11."""
    return ".".join(version.split(".")[:2])


def installed(minor: str) -> str | None:
    """Return an installed Python of this minor version, or None."""
    known = _found.get(minor, "")
    if known is not None and not os.path.exists(known):
        try:
            command = ("python", "find", "--system", "--no-project", "--no-python-downloads", minor)
            _found[minor] = uv.run(*command).strip()
        except uv.BuildError:
            _found[minor] = sys.executable if minor == "{}.{}".format(*sys.version_info) else _in_pyenv(minor)
    return _found[minor]


def find(minor: str, notify: Callable[[str], None]) -> str | None:
    """Return a Python of this minor version, which uv downloads if need be, or None."""
    if installed(minor) or any(time.monotonic() < when + DOWNLOAD_PAUSE_S for when, _ in _download_failures):
        return installed(minor)
    notify(f"Asking uv for Python {minor}")
    try:
        # `uv run` fetches on demand, so unlike `uv python install` it obeys python-downloads = "manual"
        # and puts nothing on the user's PATH.
        command = ("run", "--no-project", "--isolated", "--python", minor, "python", "-c", "")
        uv.run(*command, variables={"UV_HTTP_RETRIES": "1"}, deadline_s=_DOWNLOAD_DEADLINE_S)
    except uv.BuildError as error:
        if re.search(r"Failed to download|did not finish", str(error)):
            _download_failures.append((time.monotonic(), str(error)))
        return None
    del _found[minor]
    return installed(minor)


def missing(minors: list[str]) -> uv.BuildError:
    """Return the error to raise when none of these Pythons can be had, and search afresh next time."""
    _found.clear()
    why = f" ({_download_failures[-1][1][:160]})" if _download_failures else ""
    names = " or ".join(minors)
    return uv.BuildError(f"it needs Python {names}, which is not installed and which uv could not fetch{why}")


def _in_pyenv(minor: str) -> str | None:
    """Search pyenv's folder, since its shims hide every version but the selected ones from uv."""
    versions = Path(os.environ.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv")) / "versions"
    found = {
        int(patch[1]): python
        for python in versions.glob(f"{minor}.*/bin/python")
        if (patch := re.fullmatch(rf"{minor}\.(\d+)", python.parent.parent.name)) and python.exists()
    }
    return str(found[max(found)]) if found else None


def in_venv(venv: Path) -> Path:
    """Return where a virtual environment has its interpreter."""
    return venv / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def describe(python: str, label: str) -> Environment:
    """Return an interpreter's version and packages, importing none. Raises UsageError if it is unusable."""
    try:
        done = _run(python, _INVENTORY, _INVENTORY_DEADLINE_S)
    except OSError as error:
        raise UsageError(f"cannot start {python}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise UsageError(f"{python} did not list its packages within {_INVENTORY_DEADLINE_S} s") from None
    answers = [line for line in done.stdout.splitlines() if line.startswith("inventory [[")]
    if not answers:
        raise UsageError(f"{python} is not a working Python interpreter: {_failure_reason(done)}")
    version, found = json.loads(answers[-1].removeprefix("inventory "))
    python_version = ".".join(map(str, version))
    if version < [3, 7]:
        raise UsageError(f"{python} is Python {python_version}; tfrepro needs 3.7 or later")
    # Reversed, so that the copy that comes first on sys.path wins, as it does for `import`.
    first = {str(canonicalize_name(name)): facts for name, *facts in reversed(found)}
    packages = {name: first[name][0] for name in sorted(first)}
    direct = tuple(name for name in packages if first[name][1])
    return Environment(label, python, python_version, packages, direct=direct)


def import_failure(python: str) -> str | None:
    """Return why TensorFlow or its Keras does not import, or None. Raises TimeoutError if cut short."""
    try:
        done = _run(python, _IMPORT, IMPORT_DEADLINE_S)
    except subprocess.TimeoutExpired:
        raise TimeoutError(f"it took more than {IMPORT_DEADLINE_S:g} s") from None
    if done.returncode in (-SIGKILL, -signal.SIGTERM, -signal.SIGINT):
        raise TimeoutError("it was killed from outside")
    return _failure_reason(done) if done.returncode else None


def _run(python: str, code: str, deadline_s: float) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [python, "-B", "-c", code],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=deadline_s,
        env={name: value for name, value in os.environ.items() if name != "PYTHONHOME"},
    )


def _failure_reason(done: subprocess.CompletedProcess[str]) -> str:
    if done.returncode < 0:
        return signal.strsignal(-done.returncode) or f"signal {-done.returncode}"
    lines = [line.strip() for line in done.stderr.splitlines() if line.strip()]
    # An exception's message can run over many lines, of which the first says the most.
    raised = [line for line in lines if line.partition(":")[0].endswith(("Error", "Exception"))]
    return (raised or lines or [f"exit status {done.returncode}"])[-1][:200]
