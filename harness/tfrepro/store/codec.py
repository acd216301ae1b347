"""Values to files and back: versioned JSON, and CSV for series. docs/format.md has the formats."""

import csv
import dataclasses
import io
import json
import os
import uuid
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")
FORMAT = 1
CHECKSUM = "checksum"


class Unreadable(Exception):
    """A stored file is missing, damaged or from a later release."""


def write_json(path: Path, value: object, *, checksum: bool = False) -> None:
    data = {"format": FORMAT, **msgspec.to_builtins(value)}
    if checksum:
        data[CHECKSUM] = _checksum(data)
    # The standard library writes it, since msgspec refuses the surrogates of a path that is not UTF-8.
    replace_file(path, json.dumps(data, indent=1).encode() + b"\n")


def read_json(path: Path, kind: type[T]) -> T:
    try:
        data = json.loads(path.read_bytes())
        version = data.get("format") if isinstance(data, dict) else None
        if not isinstance(version, int):
            raise Unreadable(f"{path.name} has no format version")
        if version > FORMAT:
            raise Unreadable(f"{path.name} has format {version}, which needs a newer tfrepro")
        # One flipped bit can leave valid JSON, and a misspelt field would silently take its default.
        if CHECKSUM in data and data.pop(CHECKSUM) != _checksum(data):
            raise Unreadable(f"{path.name} is damaged: it does not match its checksum")
        return msgspec.convert(data, kind)
    except OSError as error:
        raise Unreadable(f"{path.name}: {error.strerror}") from None
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise Unreadable(f"{path.name} is damaged: {error}") from None


def write_csv(path: Path, kind: Any, rows: Iterable[Any]) -> None:
    names = [field.name for field in dataclasses.fields(kind)]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(names)
        for row in rows:
            writer.writerow([_rounded(getattr(row, name)) for name in names])


def read_csv(path: Path, kind: type[T]) -> tuple[T, ...]:
    try:
        content = path.read_text(encoding="utf-8")
        if not content.endswith("\n"):
            raise Unreadable(f"{path.name} is damaged: it is cut short")
        rows = []
        for cells in csv.DictReader(io.StringIO(content)):
            filled = {name: text for name, text in cells.items() if text}
            rows.append(msgspec.convert(filled, kind, strict=False))
        return tuple(rows)
    except FileNotFoundError:
        return ()
    except (OSError, ValueError, csv.Error, msgspec.ValidationError) as error:
        raise Unreadable(f"{path.name} is damaged: {error}") from None


def replace_file(path: Path, data: bytes) -> None:
    """Write a file so that readers see the old content or the new, never a part."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}")
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _checksum(data: dict[str, Any]) -> str:
    """Return a checksum of the content, which survives a change of indentation or line endings."""
    return f"{zlib.crc32(json.dumps(data, sort_keys=True).encode()):08x}"


def _rounded(value: object) -> object:
    return f"{value:.10g}" if isinstance(value, float) else value
