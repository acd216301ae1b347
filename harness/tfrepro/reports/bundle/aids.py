"""Parts of the worker that go beside a report's script, where its reader would not see the trouble without.

They need nothing else of tfrepro.
"""

import ast
import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from tfrepro.catalog import undo_sources
from tfrepro.model import FILE_LIST, ChangedResult
from tfrepro.reports.text import joined, listed
from tfrepro.supervisor import WORKER
from tfrepro.worker.standalone import EVERY_FILE, UNDONE


@dataclass(frozen=True)
class Aid:
    """A package that the script imports first, and whose `install` it calls."""

    package: str
    module: str  # of the worker, which becomes the package's own
    purpose: str
    arguments: str = ""
    variables: dict[str, str] = field(default_factory=dict)  # that it needs
    is_optional: bool = False  # the script runs without it
    data: dict[str, str] = field(default_factory=dict)  # further files of the package, by name

    @property
    def statements(self) -> str:
        call = f"{self.package}.install({self.arguments})"
        if not self.is_optional:
            return f"import {self.package}\n\n{call}"
        body = f"    import {self.package}\n    {call}"
        return f"try:  # optional, and in the zip\n{body}\nexcept ImportError:\n    pass"

    @property
    def caveat(self) -> str:
        need = "The script also runs without it." if self.is_optional else "Keep it beside the script."
        return f"The package {self.package}, which is in the zip, {self.purpose}. {need}"

    def files(self) -> dict[str, str]:
        """Return its module and all that this imports, by their paths in the bundle."""
        texts: dict[str, str] = {}
        waiting = [self.module]
        while waiting:
            name = waiting.pop()
            if name not in texts:
                texts[name] = (WORKER / f"{name}.py").read_text("utf-8")
                waiting += _siblings_imported_by(texts[name])
        texts["__init__"] = texts.pop(self.module)
        files = {f"{name}.py": texts[name] for name in sorted(texts)} | self.data
        return {f"{self.package}/{name}": text for name, text in files.items()}


LOST_STATE = Aid(
    "lost_state", "lost_state", "logs saved state that is not restored, of which TensorFlow may say nothing"
)


def meter(*, times: bool, memory: bool, steps: bool, metrics: Sequence[str]) -> Aid | None:
    """Return the package that prints these figures, if any is wanted."""
    wanted = {"times": times, "memory": memory, "steps": steps, "metrics": list(metrics)}
    arguments = ", ".join(f"{name}={value!r}" for name, value in wanted.items() if value)
    if not arguments:
        return None
    purpose = f"only prints the {listed([name for name, value in wanted.items() if value])}"
    return Aid("repro_meter", "meter", purpose, arguments, is_optional=True)


def same_numbers(change: ChangedResult) -> Aid:
    """Return the control of randomness that a change was seen with. It prints what the script does not."""
    elements = list(change.part.columns)
    arguments = ""
    if change.is_read_by_control:
        arguments = f"{change.key!r}, {change.name!r}, {elements}"
    elif change.where == FILE_LIST:
        arguments = f"file={EVERY_FILE!r}"
    elif change.written:
        arguments = f"file={change.where!r}, elements={elements}"
    purpose = "gives both releases the same random numbers"
    if arguments:
        purpose += ", and at the end prints what has changed"
    data = {}
    if change.undone:
        arguments = joined(", ", [arguments, "undo=True"])
        purpose += f". It also undoes these known changes of Keras 3: {', '.join(change.undone)}"
        data[UNDONE] = json.dumps(undo_sources(change.undone), indent=1)
    return Aid("same_numbers", "standalone", purpose, arguments, {"PYTHONHASHSEED": "0"}, data=data)


def _siblings_imported_by(source: str) -> list[str]:
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.level:
            names += [node.module] if node.module else [alias.name for alias in node.names]
    return names
