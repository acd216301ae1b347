"""Run tests under the project's pytest, one at a time, and wait for the supervisor between them."""

from __future__ import annotations

import os
import re
from typing import Any

from . import forensics, suites
from .channel import Channel
from .runtime import Runtime


def run(job: dict[str, Any], channel: Channel, runtime: Runtime) -> None:
    """`job["tests"]` has each test's path and name. Without a name it is all the tests at that path."""
    pytest: Any = __import__("pytest")  # the project's
    plugin = _Plugin(job, channel, runtime)
    for name in ("cmdline_parse", "collection"):
        pytest.hookimpl(hookwrapper=True, tryfirst=True)(getattr(_Plugin, f"pytest_{name}"))
    for name in ("cmdline_main", "runtestloop"):
        pytest.hookimpl(tryfirst=True)(getattr(_Plugin, f"pytest_{name}"))
    paths = dict.fromkeys(path for path, _ in job["tests"])
    cache = os.path.join(job["scratch"], "pytest")
    status = pytest.main([*paths, *job["args"], "--capture=no", "-o", f"cache_dir={cache}"], [plugin])
    if not plugin.finished:
        plugin.fail(plugin.error, f"pytest ended with status {int(status)} before it had run the test")


class _Plugin:
    def __init__(self, job: dict[str, Any], channel: Channel, runtime: Runtime) -> None:
        self.finished = False
        self.error: BaseException | None = None
        self._job, self._channel, self._runtime = job, channel, runtime
        self._config: Any = None
        self._uncollected: dict[str, Any] = {}  # the report of each collector that failed or skipped
        self._errors: dict[str, BaseException] = {}
        self._reports: list[Any] = []

    def pytest_cmdline_parse(self) -> Any:
        outcome = yield
        if outcome.excinfo:
            self.error = outcome.excinfo[1]
        else:
            self.pytest_cmdline_main(outcome.get_result())

    def pytest_cmdline_main(self, config: Any) -> None:
        """Keep the tests in this process, where they are watched."""
        self._config = config
        if hasattr(config.option, "numprocesses"):
            config.option.numprocesses, config.option.dist, config.option.tx = 0, "no", []

    def pytest_collection(self) -> Any:
        outcome = yield
        self.error = outcome.excinfo[1] if outcome.excinfo else None

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self._uncollected[report.nodeid] = report

    def pytest_runtest_logreport(self, report: Any) -> None:
        self._reports.append(report)

    def pytest_exception_interact(self, call: Any, report: Any) -> None:
        error = call.excinfo.value
        error = error.__cause__ if type(error).__name__ == "CollectError" and error.__cause__ else error
        self._errors.setdefault(report.nodeid, error)

    def pytest_runtestloop(self, session: Any) -> bool:
        items: dict[tuple[str, str], list[Any]] = {}
        for item in session.items:
            if suites.is_session_helper(getattr(getattr(item, "cls", None), item.name, None)):
                continue
            path = os.path.realpath(str(getattr(item, "path", None) or item.fspath))
            items.setdefault((path, item.nodeid.partition("::")[2] or item.name), []).append(item)
        if self._job.get("listing"):
            suites.write_listing(self._job["listing"], [*items, *map(self._place, self._uncollected)])
        else:
            self._run_all(session, items)
        self.finished = True
        reporter = session.config.pluginmanager.get_plugin("terminalreporter")
        if reporter:
            reporter.stats.clear()  # or the last test's log would hold every other's errors
            reporter.summary_stats = lambda: None  # which would then say that no tests ran
        return True

    def _run_all(self, session: Any, items: dict[tuple[str, str], list[Any]]) -> None:
        wanted = [(os.path.realpath(path), name) for path, name in self._job["tests"]]
        groups = [_selected(items, test) for test in wanted]
        queue: list[Any] = []  # the next item is its last
        for group in reversed(groups):
            queue += reversed(group)
        for number, (test, group) in enumerate(zip(wanted, groups)):
            if number:
                suites.pause(number, self._job["scratch"], self._channel, self._runtime)
            places = ((self._place(nodeid), report) for nodeid, report in self._uncollected.items())
            self._reports = [r for place, r in places if _within(place, test) or _within(test, place)]
            for _ in group:
                item = queue.pop()
                item.config.hook.pytest_runtest_protocol(item=item, nextitem=queue[-1] if queue else None)
            self._conclude()
            session.shouldfail = session.shouldstop = False  # whatever --maxfail says, the rest still run

    def _place(self, nodeid: str) -> tuple[str, str]:
        path, _, name = nodeid.partition("::")
        return os.path.realpath(os.path.join(str(self._config.rootdir), path)), name

    def _conclude(self) -> None:
        failed = [report for report in self._reports if report.failed]
        for report in failed:
            print(f"\n{report.longreprtext}", flush=True)
        if failed:
            error = self._errors.get(failed[0].nodeid)
            self._errors = {
                n: e for n, e in self._errors.items() if n in self._uncollected
            }  # frees its frames
            self.fail(error, failed[0].longreprtext.strip().rpartition("\n")[2])
        elif not _passed(self._reports):
            self._channel.send("skipped", reason=_why_skipped(self._reports), collected=bool(self._reports))

    def fail(self, error: BaseException | None, otherwise: str) -> None:
        facts = forensics.describe(error, "") if error else {"type": "Failed", "message": otherwise}
        if isinstance(error, AssertionError):  # without what pytest adds, it is the same failure in a script
            facts["message"] = re.split(r"(?:^|\n)assert ", str(facts["message"]))[0]
        self._channel.send("exception", **facts)


def _selected(items: dict[tuple[str, str], list[Any]], test: tuple[str, str]) -> list[Any]:
    """Return the items that a path and a name stand for."""
    if test in items:
        return items[test]
    numbered = _numbered(items, test)
    if numbered:
        return numbered
    inside = []
    for place, some in items.items():
        if _within(place, test):
            inside += some
    return inside


def _numbered(items: dict[tuple[str, str], list[Any]], test: tuple[str, str]) -> list[Any]:
    """`test_login[#2]` is that function's second test. The harness names it so if its id holds a secret."""
    found = re.fullmatch(r"(.*)\[#(\d+)\]", test[1])
    if not found:
        return []
    same = [some for place, some in items.items() if _within(place, (test[0], found[1]))]
    number = int(found[2])
    return same[number - 1] if 1 <= number <= len(same) else []


def _within(inner: tuple[str, str], outer: tuple[str, str]) -> bool:
    if inner[0] != outer[0]:
        return not outer[1] and inner[0].startswith(os.path.join(outer[0], ""))
    return not outer[1] or inner[1] == outer[1] or inner[1].startswith((f"{outer[1]}::", f"{outer[1]}["))


def _passed(reports: list[Any]) -> bool:
    """Whether a test ran to its end, with all its subtests: one that is skipped may be one that failed."""
    calls = [report for report in reports if report.when == "call"]
    own = [report for report in calls if not hasattr(report, "context")]
    subtests = [report for report in calls if hasattr(report, "context")]
    return any(report.passed for report in own) and all(report.passed for report in subtests)


def _why_skipped(reports: list[Any]) -> str:
    for report in reports:
        if hasattr(report, "wasxfail"):
            return f"it is expected to fail: {report.wasxfail}".rstrip(": ")
        if report.skipped:
            why = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
            return re.sub(r"^Skipped: ", "", str(why))
    return "pytest did not collect it in this process, as happens if a test's id varies"
