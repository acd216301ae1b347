"""Run a file that calls `unittest.main()`, and wait for the supervisor between its tests.

The file runs as `__main__`, so its set-up, its flags and its loader all apply. The `main` functions of absl
and TensorFlow end in unittest's, which is taken over only when it is about to run the tests that it loaded.
"""

from __future__ import annotations

import functools
import os
import traceback
import unittest
from typing import Any, Callable, Iterator

from . import forensics, hooks, suites
from .channel import Channel
from .runtime import Runtime


def run(job: dict[str, Any], channel: Channel, runtime: Runtime, run_file: Callable[[], object]) -> None:
    """`job["tests"]` has each test's path and name. Without a name it is all the tests of the file."""
    session = _Session(job, channel, runtime)
    hooks.wrap(unittest.TestProgram, {"runTests": session.take_over}, "unittests")
    outcome = _Outcome()
    try:
        run_file()
    except SystemExit as leaving:
        if leaving.code:
            raise
    except Exception as error:
        if session.begun:
            raise
        if isinstance(error, unittest.SkipTest):
            outcome.skip(str(error))
        else:
            outcome.fail(error, job["path"])
    if not session.finished:
        session.report_for_all(outcome)


class _Outcome:
    """What has become of one test."""

    def __init__(self) -> None:
        self.started = False
        self.failure: dict[str, object] = {}  # the first
        self.tracebacks: list[str] = []
        self.why_skipped = ""

    def fail(self, error: BaseException, script: str = "", heading: str = "") -> None:
        facts = forensics.describe(error, script)
        if not self.failure:
            self.failure = facts
        lines = traceback.format_exception(type(error), error, error.__traceback__)
        self.tracebacks.append(f"{heading}\n{''.join(lines)}")

    def skip(self, reason: str) -> None:
        if not self.why_skipped:
            self.why_skipped = reason or "skipped"

    def send(self, channel: Channel, why_absent: str) -> None:
        for text in self.tracebacks:
            print(text, flush=True)
        if self.failure:
            channel.send("exception", **self.failure)
        elif self.why_skipped:
            channel.send("skipped", reason=self.why_skipped, collected=True)
        elif not self.started:
            channel.send("skipped", reason=why_absent, collected=False)


class _Recorder(unittest.TestResult):
    """Writes what unittest reports into the outcome of the current test."""

    def __init__(self) -> None:
        super().__init__()
        self.outcome = _Outcome()

    def startTest(self, test: Any) -> None:
        self.outcome.started = True

    def addError(self, test: Any, err: Any) -> None:
        self.outcome.fail(err[1], heading=str(test))

    def addFailure(self, test: Any, err: Any) -> None:
        self.addError(test, err)

    def addSubTest(self, test: Any, subtest: Any, err: Any) -> None:
        if err is not None:
            self.addError(subtest, err)

    def addSkip(self, test: Any, reason: str) -> None:
        """One skipped subtest is enough, since it may be the one that fails on the other side."""
        self.outcome.skip(reason)

    def addExpectedFailure(self, test: Any, err: Any) -> None:
        self.outcome.skip("it is expected to fail")

    def addUnexpectedSuccess(self, test: Any) -> None:
        if not self.outcome.failure:
            self.outcome.failure = {"type": "Failed", "message": "Unexpected success"}


class _Action(unittest.TestSuite):
    """Calls a function when its turn comes. Being a suite, it neither begins nor ends a fixture."""

    def __init__(self, action: Callable[[], None]) -> None:
        super().__init__()
        self._action = action

    def run(self, result: Any, debug: bool = False) -> Any:
        self._action()
        return result


class _Finished(BaseException):
    """Leaves the file's runner before it prints a summary of tests that it did not see."""


class _Session:
    def __init__(self, job: dict[str, Any], channel: Channel, runtime: Runtime) -> None:
        self.begun = False
        self.finished = False
        self._job = job
        self._channel = channel
        self._runtime = runtime
        self._path = os.path.realpath(job["path"])
        self._wanted = [name for _, name in job["tests"]]
        self._recorder = _Recorder()
        self._last_outcome = _Outcome()
        self._absent: set[int] = set()  # the numbers of the wanted tests that were not loaded

    def take_over(self, original: Any, args: Any, kwargs: Any) -> None:
        """Stand in for `TestProgram.runTests`."""
        if self.begun:  # a test calls a `main` of its own
            original(*args, **kwargs)
            return
        self.begun = True
        program = args[0]
        if self._job.get("listing"):
            self._list(program.test)
            raise SystemExit
        suite = self._arranged(program.test)
        # The file's own runner starts it, since a runner sets the filters of warnings and may do more.
        program.test = _Action(functools.partial(self._run, suite))
        try:
            original(*args, **kwargs)
        except _Finished:
            self.finished = True
        # Each outcome has been reported. The exit status would charge them all to the last test.
        program.result = unittest.TestResult()
        program.result.testsRun = len(self._wanted)
        if program.exit:
            raise SystemExit

    def report_for_all(self, outcome: _Outcome) -> None:
        """Give each test the outcome of a file that ended before it ran any."""
        if self._job.get("listing"):
            suites.write_listing(self._job["listing"], [(self._path, "")])
            return
        for number in range(len(self._wanted)):
            if number:
                suites.pause(number, self._job["scratch"], self._channel, self._runtime)
            outcome.send(self._channel, "the file ended before its `main` ran any test")

    def _list(self, loaded: Any) -> None:
        names = dict.fromkeys(_name(test) for test in _tests_in(loaded))
        suites.write_listing(self._job["listing"], [(self._path, name) for name in names])
        self.finished = True

    def _arranged(self, loaded: Any) -> unittest.TestSuite:
        """Return the wanted tests in their order, with a pause between each and the next."""
        selected: dict[str, list[Any]] = {}
        for test in _tests_in(loaded):
            for name in (_name(test), type(test).__name__, ""):
                selected.setdefault(name, []).append(test)
        suite = unittest.TestSuite()
        previous: list[Any] = []
        for number, name in enumerate(self._wanted):
            tests = selected.get(name, [])
            if not tests:
                self._absent.add(number)
            if previous and not (tests and type(tests[0]) is type(previous[-1])):
                suite.addTest(_end_of_class(previous[-1]))
            if number:
                suite.addTest(_Action(functools.partial(self._go_on, number)))
            suite.addTests(tests)
            previous = tests
        return suite

    def _run(self, suite: unittest.TestSuite) -> None:
        suite.run(self._recorder)
        self._conclude(len(self._wanted) - 1)
        raise _Finished

    def _go_on(self, number: int) -> None:
        self._conclude(number - 1)
        suites.pause(number, self._job["scratch"], self._channel, self._runtime)

    def _conclude(self, number: int) -> None:
        outcome = self._recorder.outcome
        self._recorder.outcome = _Outcome()
        if number not in self._absent:
            is_silent = not (outcome.started or outcome.failure or outcome.why_skipped)
            # unittest reports a fixture that fails or skips once, and then passes over its other tests.
            if is_silent and not self._last_outcome.started:
                outcome = self._last_outcome
            self._last_outcome = outcome
        outcome.send(self._channel, "unittest did not load it in this process")


def _tests_in(suite: Any) -> Iterator[Any]:
    for test in suite:
        if isinstance(test, unittest.BaseTestSuite):
            yield from _tests_in(test)
        elif not suites.is_session_helper(getattr(test, _method_name(test), None)):
            yield test


def _method_name(test: Any) -> str:
    return str(getattr(test, "_testMethodName", "runTest"))


def _name(test: Any) -> str:
    """Return the name that pytest would give it."""
    return f"{type(test).__name__}::{_method_name(test)}"


def _end_of_class(test: Any) -> Any:
    """Return an empty test of another class in the same module.

    On meeting it unittest tears down the class of `test`, which is so charged to that test and not the next.
    """
    members = {"__module__": type(test).__module__, "run": lambda self, result: None}
    return type("EndOfClass", (unittest.TestCase,), members)()
