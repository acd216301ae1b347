"""`tfrepro scan`."""

import sys
from dataclasses import asdict
from json import dumps
from typing import BinaryIO

from tfrepro.api.tools import scan
from tfrepro.cli.tools import field
from tfrepro.model import ExitCode, Finding, UsageError

INDENT = 15
BINARY_PREFIXES = "KMGTPE"


def main(log: str | None = None, json: bool = False, expect_gpu: bool = False) -> ExitCode:
    result = scan(_source(log), expect_gpu=expect_gpu)
    if result.cut_short:
        print("tfrepro: the log is cut short; scanned what it holds", file=sys.stderr)
    for note in result.notes:
        print(f"tfrepro: {note}", file=sys.stderr)
    if json:
        print(dumps({"findings": [asdict(finding) for finding in result.findings]}, indent=2))
    elif result.findings:
        print("\n\n".join(_describe(finding) for finding in result.findings))
    else:
        print("No findings: no line matches a known failure or warning.")
    return result.exit_code


def _source(log: str | None) -> str | BinaryIO:
    """Return the named file, or else standard input. A terminal is read only if `-` asks for it."""
    if log is not None and log != "-":
        return log
    if sys.stdin is None or (log is None and sys.stdin.isatty()):
        raise UsageError("scan needs a log: name a file, or pipe one in")
    return sys.stdin.buffer


def _describe(finding: Finding) -> str:
    heading = f"{finding.kind} at line {finding.line_number}"
    if "cell" in finding.details:
        heading += f" of cell {finding.details['cell']}'s output"
    if finding.count > 1:
        heading += f", {finding.count:,} matching lines"
    lines = [heading, field("log", finding.line, INDENT)]
    for name, value in finding.details.items():
        if name not in ("signature", "cell"):
            lines.append(field(name, _detail(name, value), INDENT))
    lines.append(field("next step", finding.next_step, INDENT))
    return "\n".join(lines)


def _detail(name: str, value: str | int | float) -> str:
    if name == "bytes" and isinstance(value, int) and value >= 1024:
        power = min((value.bit_length() - 1) // 10, len(BINARY_PREFIXES))
        return f"{value:,} ({value / 1024**power:.2f} {BINARY_PREFIXES[power - 1]}iB)"
    return str(value)
