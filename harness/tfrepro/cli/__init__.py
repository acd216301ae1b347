"""The `tfrepro` command: it parses arguments, calls the API and prints the result."""

import contextlib
import errno
import importlib
import io
import os
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from typing import TextIO

from tfrepro.api.interrupts import STOP_SIGNALS, finishing_imports
from tfrepro.cli import arguments, tools
from tfrepro.model import ExitCode, TfreproError

TIDY_UP_S = 10.0  # further signals within this time are taken for impatience


def main(argv: Sequence[str] | None = None) -> int:
    """Carry out a command line, and return its exit code."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    try:
        with _as_keyboard_interrupt(), finishing_imports():
            code = _dispatch(list(sys.argv[1:] if argv is None else argv))
        print(end="", flush=True)  # while a failure can still be told
        return code
    except TfreproError as error:
        print(f"tfrepro: {error}", file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        print("tfrepro: interrupted", file=sys.stderr)
        return ExitCode.INTERRUPTED
    except BrokenPipeError:  # as in `tfrepro list | head`
        _discard(sys.stdout)
        return 141  # what a shell reports for SIGPIPE
    except Exception as error:  # noqa: BLE001 - Python's own exit status, 1, would read as a regression
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            return _disk_full(error)
        return _defect()


def _defect() -> ExitCode:
    import traceback

    traceback.print_exc()
    print("tfrepro: this is a defect in tfrepro, and says nothing about the workload", file=sys.stderr)
    return ExitCode.COULD_NOT_RUN


def _disk_full(error: OSError) -> ExitCode:
    """Say that the disk is full. Either stream may be what is on that disk."""
    _write_or_discard(sys.stdout, "")
    _write_or_discard(
        sys.stderr, f"tfrepro: cannot write {error.filename or 'its output'}: {error.strerror}\n"
    )
    return ExitCode.COULD_NOT_RUN


def _write_or_discard(stream: TextIO, text: str) -> None:
    try:
        print(text, end="", file=stream, flush=True)
    except OSError:
        _discard(stream)


def _discard(stream: TextIO) -> None:
    """Send a stream nowhere, so that Python does not fail to flush it again at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _dispatch(argv: list[str]) -> ExitCode:
    command, keywords = arguments.parse(argv)
    if not command:
        return ExitCode.USAGE
    # Only what a command needs is imported, which keeps `--help` and `list` quick.
    if command in tools.COMMANDS:
        tool = importlib.import_module(f"tfrepro.cli.tools.{command}")
        return ExitCode(tool.main(**keywords))
    from tfrepro.cli import results, settings

    return results.call(command, settings.under(command, keywords))


@contextlib.contextmanager
def _as_keyboard_interrupt() -> Iterator[None]:
    """Treat every request to stop as Ctrl-C, so that the finished attempts get their tables."""
    deaf_until = 0.0

    def interrupt(*_: object) -> None:
        nonlocal deaf_until
        if time.monotonic() >= deaf_until:
            deaf_until = time.monotonic() + TIDY_UP_S
            raise KeyboardInterrupt

    previous = {}
    for number in STOP_SIGNALS:
        under_nohup = number.name == "SIGHUP" and signal.getsignal(number) is signal.SIG_IGN
        if not under_nohup:
            previous[number] = signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number, handler in previous.items():
            # On its way out, Python drops its own handlers, and a late signal would change the exit code.
            signal.signal(number, signal.SIG_IGN if deaf_until else handler)
