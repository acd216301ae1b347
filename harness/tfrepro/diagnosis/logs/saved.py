"""Scan a log in whatever form it was saved: compressed, in a container's records, or as a notebook."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, chain
from typing import BinaryIO

from tfrepro.diagnosis.logs import containers, notebook
from tfrepro.diagnosis.logs.decoding import CONTROLS, Utf8
from tfrepro.diagnosis.logs.packing import CHUNK, Unpacker, UnreadableError, with_head
from tfrepro.diagnosis.logs.scanner import Scanner, scan_text
from tfrepro.model import Finding

_SAMPLE = 4096


class NotTextError(UnreadableError):
    def __str__(self) -> str:
        return (
            "it is not text, or has binary data in it. If it is an archive or is compressed, "
            "unpack it and scan the log inside; otherwise keep only the text with `strings`"
        )


@dataclass(frozen=True)
class Scanned:
    findings: tuple[Finding, ...]
    cut_short: bool
    notes: tuple[str, ...]


def scan_saved(stream: BinaryIO, expect_gpu: bool) -> Scanned:
    """Raises UnreadableError rather than find nothing in what it could not read."""
    unpacker = Unpacker()
    converter = Utf8()
    chunks = _converted(converter, unpacker.unpacked(iter(lambda: stream.read(CHUNK), b"")))
    head = with_head(b"", chunks, CHUNK)
    if not converter.began_as_text():
        raise NotTextError
    if not head:
        return Scanned((), unpacker.cut_short, ("the log is empty",))
    if notebook.is_notebook(head):
        findings, notes = _scan_notebook(b"".join([head, *chunks]), expect_gpu)
    else:
        findings, notes = _scan_log(chain([head], chunks), expect_gpu)
    return Scanned(findings, unpacker.cut_short, notes)


def _converted(converter: Utf8, chunks: Iterator[bytes]) -> Iterator[bytes]:
    yield from map(converter.feed, chunks)
    yield converter.feed(b"", final=True)


def _has_binary(block: bytes) -> bool:
    if b"\n\x1f\x8b\x08" in block:  # `cat job.log*` puts gzip data after text
        return True
    return _is_binary(block[:_SAMPLE]) or _is_binary(block[-_SAMPLE:])


def _is_binary(data: bytes) -> bool:
    counts = [count for byte in CONTROLS if (count := data.count(byte))]
    return len(counts) > 2 and sum(counts) * 40 > len(data)  # text can have a stray one, or a separator


def _scan_log(chunks: Iterator[bytes], expect_gpu: bool) -> tuple[tuple[Finding, ...], tuple[str, ...]]:
    scanner = Scanner(expect_gpu)
    binary = False
    for block in containers.unwrapped(chunks):
        binary = binary or _has_binary(block)
        scanner.feed(block)
    scanner.finish()
    findings = scanner.findings()
    if binary and not findings:
        raise NotTextError
    if binary:
        return findings, ("part of the log is binary or compressed data, which was not read",)
    return findings, ()


def _scan_notebook(content: bytes, expect_gpu: bool) -> tuple[tuple[Finding, ...], tuple[str, ...]]:
    cells = [text.replace("\0", "").removesuffix("\n") + "\n" for text in notebook.outputs(content)]
    lines_before = [0, *accumulate(text.count("\n") for text in cells)]

    def placed(finding: Finding) -> Finding:
        number = finding.line_number or 1
        cell = bisect_left(lines_before, number)
        return replace(
            finding, line_number=number - lines_before[cell - 1], details=finding.details | {"cell": cell}
        )

    printed = "".join(cells)
    notes = () if printed.strip() else ("the notebook was saved without any output",)
    return tuple(map(placed, scan_text(printed, expect_gpu))), notes
