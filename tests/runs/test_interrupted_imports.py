"""Ctrl-C in the middle of one of tfrepro's own imports ends a command as any other Ctrl-C does."""

import importlib
import signal
import subprocess
import sys
import threading

import pytest

import tfrepro
from tfrepro.api.interrupts import finishing_imports

# Sends a signal at the moment that NumPy, which is then half loaded, asks for this part of itself.
SIGNAL_IN_NUMPY = """
import signal, sys
waiting = [signal.{name}]
def send(event, arguments):
    if event == "import" and arguments[0] == "numpy.lib" and waiting:
        signal.raise_signal(waiting.pop())
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(send)
"""
SIDES = {"run": {"env": sys.executable}, "check": {"old": sys.executable, "new": sys.executable}}


def python(cli, code, name="SIGINT"):
    command = [sys.executable, "-c", SIGNAL_IN_NUMPY.format(name=name) + code]
    return subprocess.run(command, cwd=cli.folder, capture_output=True, text=True)


def assert_tables_hold_the_attempts(cli):
    assert len(cli.rows()) == len(cli.records()) > 0


# A run first needs NumPy for its tables, and a check for its statistics.
@pytest.mark.parametrize(("command", "name"), [("run", "SIGINT"), ("check", "SIGINT"), ("check", "SIGTERM")])
def test_the_command_exits_130_with_its_tables(cli, command, name):
    words = [command, cli.write("s.py", ""), "--device=cpu", "--out=out"]
    words += [f"--{flag}={value}" for flag, value in SIDES[command].items()]
    done = python(cli, f"from tfrepro.cli import main\nsys.exit(main({words}))", name)
    assert done.returncode == tfrepro.ExitCode.INTERRUPTED, done.stderr
    assert_tables_hold_the_attempts(cli)


@pytest.mark.parametrize("command", SIDES)
def test_the_function_raises_interrupted_and_the_process_can_resume(cli, command):
    cli.write("s.py", "")
    code = f"""
import tfrepro
try:
    tfrepro.{command}("s.py", device="cpu", out="out", **{SIDES[command]})
except tfrepro.Interrupted as stop:
    assert len(stop.result.frame()) == len(stop.result.records) > 0
    tfrepro.{command}(out="out", resume=True)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    sys.exit(42)
"""
    done = python(cli, code)
    assert done.returncode == 42, done.stderr
    assert_tables_hold_the_attempts(cli)


def test_a_frame_can_be_asked_for_again(cli):
    code = """
import io, tfrepro
scanned = tfrepro.scan(io.BytesIO(b""))
try:
    scanned.frame()
except KeyboardInterrupt:
    assert scanned.frame().empty
    sys.exit(42)
"""
    done = python(cli, code)
    assert done.returncode == 42, done.stderr


@pytest.fixture
def library(cli, monkeypatch):
    """Import a module that is made of this source."""
    monkeypatch.syspath_prepend(cli.folder)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)

    def load(source):
        cli.write("some_library.py", f"import signal\n{source}")
        importlib.invalidate_caches()
        return importlib.import_module("some_library")

    yield load
    signal.signal(signal.SIGINT, handler)
    sys.modules.pop("some_library", None)


def test_any_import_is_finished_first_however_often_the_signal_comes(library):
    with pytest.raises(KeyboardInterrupt), finishing_imports(), finishing_imports():
        library("signal.raise_signal(signal.SIGINT)\nsignal.raise_signal(signal.SIGINT)\nwhole = True")
    assert sys.modules["some_library"].whole


def test_the_signal_is_not_lost_if_the_import_fails(library):
    with pytest.raises(KeyboardInterrupt), finishing_imports():
        library("signal.raise_signal(signal.SIGINT)\nraise ImportError")


def test_a_caller_that_is_itself_being_imported_is_interrupted_at_once(library):
    source = """
from tfrepro.api.interrupts import finishing_imports
stopped = False
try:
    with finishing_imports():
        signal.raise_signal(signal.SIGINT)
except KeyboardInterrupt:
    stopped = True
"""
    assert library(source).stopped


def test_a_function_can_be_called_from_another_thread():
    found = []
    thread = threading.Thread(target=lambda: found.extend(tfrepro.list_repros("conv_lstm")))
    thread.start()
    thread.join()
    assert [script.name for script in found] == ["conv_lstm"]
