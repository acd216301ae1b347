"""Drive the real command in a process of its own, as a user would.

Imports are most of a short command's time, so a call is a fork of a process that has made them (this file,
run as a script). Where a fork could behave differently it is a new interpreter, as `Cli.start` always is.
"""

import atexit
import contextlib
import csv
import gc
import importlib
import io
import multiprocessing
import os
import runpy
import selectors
import signal
import subprocess
import sys
import textwrap
import threading
import time
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from pathlib import Path
from unittest import mock

import psutil

REPOSITORY = Path(__file__).resolve().parents[2]
TERMINAL = {"COLUMNS": "80"}


class Cli:
    # Turn it off for a test of imports, or of what a process inherits besides variables and its folder.
    forks = sys.platform == "linux"

    def __init__(self, folder):
        self.folder = folder
        self.environ = os.environ | TERMINAL
        self.launcher = []  # a command that the command is run by

    def __call__(self, *args, timeout=500):
        command = self._command(args)
        if (
            self.forks
            and not self.launcher
            and (done := PRELOADED.run(command, self.folder, self.environ, timeout))
        ):
            return done
        return subprocess.run(command, **self._settings(), capture_output=True, timeout=timeout)

    def start(self, *args):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(self._command(args), **self._settings(), **pipes, start_new_session=True)

    def run(self, *args, out="out"):
        """`tfrepro run` in the tests' own interpreter, which needs no building."""
        device = () if "--device" in args else ("--device", "cpu")
        return self("run", "--env", sys.executable, *device, "--out", out, *args)

    def write(self, name, source):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source).lstrip("\n"))
        return name

    def repro(self, name, body, *, params="", symptom='outcomes = ["error"]', tables="", top=""):
        """A repro with a `bad` variant and a `good` control, which differ in the parameter `bug`."""
        header = (
            f'[tool.tfrepro]\ntitle = "A test"\n[tool.tfrepro.symptom]\nsummary = "It fails"\n{symptom}\n'
            "[tool.tfrepro.variants.bad]\n"
            f"[tool.tfrepro.variants.good]\ncontrol = true\nparams = {{ bug = false }}\n{tables}"
        )
        comment = "".join(f"# {line}\n" for line in header.splitlines())
        code = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
        return self.write(
            name, f"# /// script\n{comment}# ///\n{top}\ndef run(step, bug=True, {params}):\n{code}\n"
        )

    def rows(self, out="out"):
        with open(self.folder / out / "results.csv", newline="") as file:
            return list(csv.DictReader(file))

    def records(self, out="out"):
        from tfrepro import store  # not before `serve` watches the imports

        return list(store.load(self.folder / out).records)

    def _command(self, args):
        return [*self.launcher, sys.executable, "-m", "tfrepro", *map(str, args)]

    def _settings(self):
        return {"cwd": self.folder, "env": self.environ, "text": True, "stdin": subprocess.DEVNULL}


def eventually(condition, seconds=60):
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up, "the condition never came true"
        time.sleep(0.05)
    return value


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Preloaded:
    """The tests' end of the process that has imported tfrepro. It starts on first use."""

    def __init__(self):
        self.environ = os.environ | TERMINAL  # before any test changes it
        self.process = None
        self.turn = threading.Lock()
        atexit.register(self.stop)

    def run(self, command, folder, environ, timeout):
        """As `subprocess.run`, or None if a fork will not do."""
        if not self.turn.acquire(blocking=False):
            return None
        try:
            if self.process is None or self.process.poll() is not None:
                self._start()
            environ = {name: os.fspath(value) for name, value in environ.items()}
            return self._fork(command, folder, environ, timeout) if self._suits(folder, environ) else None
        except BaseException:
            self.stop()  # an answer may be outstanding
            raise
        finally:
            self.turn.release()

    def stop(self):
        if self.process is not None:
            self.link.close()
            self.process.kill()
            self.process.communicate()
            self.process = None

    def _start(self):
        self.stop()
        self.link, theirs = multiprocessing.Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, __file__, str(theirs.fileno())],
                cwd=REPOSITORY,
                env=self.environ,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,  # Python sets up its streams to suit their kind, and forks get pipes
                stderr=subprocess.STDOUT,
            )
        try:
            self.variables, self.modules = self.link.recv()
        except EOFError:
            raise ImportError(self.process.stdout.read().decode()) from None

    def _suits(self, folder, environ):
        """Not if a variable that counts at start-up differs, nor if a file would shadow a loaded module."""
        changed = {name for name, _ in environ.items() ^ self.environ.items()}
        early = {name for name in changed if name.startswith(("PYTHON", "LANG", "LC_", "LD_", "TZ"))}
        # `become_the_command` applies the one, and only the command's children load libraries by the other.
        if early - {"PYTHONPATH", "LD_LIBRARY_PATH"} or changed & self.variables:
            return False
        paths = [path for entry in search_path(folder, environ) for path in Path(entry).glob("*")]
        names = {path.stem for path in paths if path.suffix == ".py" or os.path.exists(path / "__init__.py")}
        return names.isdisjoint({*self.modules, "sitecustomize", "usercustomize"})

    def _fork(self, command, folder, environ, timeout):
        give_up = time.monotonic() + timeout
        with contextlib.ExitStack() as stack:
            self.link.send((command[3:], str(folder), environ))
            printed = {}
            for _ in ("stdout", "stderr"):
                reader, writer = os.pipe()
                printed[stack.enter_context(open(reader, "rb", buffering=0))] = io.BytesIO()
                send_handle(self.link, writer, self.process.pid)
                os.close(writer)
            pid = self.link.recv()
            try:
                if not (drain(printed, give_up) and self.link.poll(max(0, give_up - time.monotonic()))):
                    raise subprocess.TimeoutExpired(command, timeout)
            except BaseException:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
                raise
        texts = [io.TextIOWrapper(io.BytesIO(data.getvalue())).read() for data in printed.values()]
        return subprocess.CompletedProcess(command, self.link.recv(), *texts)


def drain(buffers, give_up):
    """Copy each pipe to its buffer, and say whether all ended in time."""
    with selectors.DefaultSelector() as selector:
        for pipe, buffer in buffers.items():
            selector.register(pipe, selectors.EVENT_READ, buffer)
        while selector.get_map() and (left := give_up - time.monotonic()) > 0:
            for key, _ in selector.select(left):
                if not key.data.write(key.fileobj.read(1 << 16)):
                    selector.unregister(key.fileobj)
        return not selector.get_map()


def search_path(folder, environ):
    """What `python -m` puts before the standard library."""
    entries = environ["PYTHONPATH"].split(os.pathsep) if environ.get("PYTHONPATH") else []
    first = [] if environ.get("PYTHONSAFEPATH") else [""]
    return [os.path.abspath(os.path.join(folder, entry)) for entry in first + entries]


def preload():
    """Import every command and the slow libraries, and return the variables that this read."""
    kind = type(os.environ)
    with mock.patch.object(kind, "__getitem__", autospec=True, side_effect=kind.__getitem__) as read:
        for module in ("cli.results", "cli.tools.doctor", "api.searches", "reports.files", "reports.bundle"):
            importlib.import_module(f"tfrepro.{module}")
        importlib.import_module("scipy.stats")
    return {call.args[1] for call in read.call_args_list}


def serve(link):
    """Fork for each request. It returns in the forks, with their request."""
    variables = preload()
    gc.freeze()  # or each fork would walk, and so copy, every object
    link.send((variables, {name.partition(".")[0] for name in sys.modules}))
    while True:
        try:
            request = link.recv()
        except EOFError:
            sys.exit()
        pipes = [recv_handle(link), recv_handle(link)]
        pid = os.fork()
        for number, pipe in enumerate(pipes, 1):
            if pid == 0:
                os.dup2(pipe, number)
            os.close(pipe)
        if pid == 0:
            link.close()
            return request
        link.send(pid)
        link.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def become_the_command(args, folder, environ, status):
    own = {os.path.dirname(__file__), *search_path(os.getcwd(), os.environ)}
    sys.path[:] = [*search_path(folder, environ), *(entry for entry in sys.path if entry not in own)]
    sys.argv[1:] = args
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environ)
    try:
        runpy.run_module("tfrepro", run_name="__main__", alter_sys=True)
    except SystemExit as ending:
        status.append(ending.code)
        raise


def leave(status):
    """The last exit handler. Unloading the libraries would take as long as a short command does."""
    if status and isinstance(status[0], int):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status[0])


def main():
    status = []
    atexit.register(leave, status)
    become_the_command(*serve(Connection(int(sys.argv[1]))), status)


if __name__ == "__main__":
    main()
else:
    PRELOADED = Preloaded()
