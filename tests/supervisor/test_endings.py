"""Real processes that end badly, each in its own way."""

import os
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from support.attempts import attempt
from tfrepro.model import Kind
from tfrepro.supervisor import linux, log

HOG = """
    import time
    held = []
    for _ in range(150):
        held.append(b"x" * (10 << 20))
        time.sleep(0.01)
"""


def test_a_healthy_script_is_ok_and_has_no_step_figures(tmp_path):
    result = attempt(tmp_path, "print('fine')").result
    assert (result.outcome, result.findings, result.verdict) == ("ok", (), None)
    assert result.metrics.peak_host_mib > 1
    assert (result.metrics.steps, result.metrics.step_s, result.metrics.xla_compiles) == (None, None, None)


def test_an_exception_is_an_error_with_the_interpreters_own_traceback(tmp_path):
    done = attempt(tmp_path, "def f():\n    raise KeyError('lost')\nf()")
    assert (done.result.outcome, done.result.summary) == ("error", "KeyError: 'lost'")
    assert done.evidence.exit_status == 1
    assert 'script.py", line 2, in f' in done.log
    assert "worker" not in done.log


@pytest.mark.parametrize(
    ("source", "outcome", "summary"),
    [
        ("import sys; sys.exit(0)", "ok", ""),
        ("import sys; sys.exit(7)", "error", "exit status 7"),
        ("import os; os._exit(3)", "error", "exit status 3"),
        ("def (", "error", "SyntaxError"),
        ("import no_such_library", "error", "ModuleNotFoundError"),
        ("import os; os.abort()", "crash", "SIGABRT"),
        ("import os; os.kill(os.getpid(), 9)", "crash", "SIGKILL"),
        ("raise ValueError('OOM when allocating tensor with shape[1]')", "error", "ValueError"),
        ("raise OSError('\\udcff')", "error", "OSError"),
    ],
)
def test_endings(tmp_path, source, outcome, summary):
    result = attempt(tmp_path, source).result
    assert result.outcome == outcome
    assert result.summary.startswith(summary)


@pytest.mark.parametrize(
    ("ending", "cause", "context"),
    [("", "", "KeyError: 'first'"), (" from None", "", ""), (" from error", "KeyError: 'first'", "")],
)
def test_the_exception_being_handled_is_recorded_unless_suppressed(tmp_path, ending, cause, context):
    source = f"""
        try:
            raise KeyError('first')
        except KeyError as error:
            raise ValueError('second'){ending}
    """
    raised = attempt(tmp_path, source).evidence.raised
    assert (raised.type, raised.cause, raised.context) == ("ValueError", cause, context)


@pytest.mark.parametrize("first", ["", "import faulthandler; faulthandler.enable()"])
def test_a_segfault_keeps_the_python_stack(tmp_path, first):
    done = attempt(tmp_path, first, "import ctypes\ndef touch_null():\n    ctypes.string_at(0)\ntouch_null()")
    assert (done.result.outcome, done.evidence.signal) == ("crash", 11)
    assert "touch_null" in [frame.function for frame in done.evidence.threads[0].frames]


def test_a_segfault_after_the_allocator_gave_up_is_a_crash_with_an_oom_finding(tmp_path):
    line = "W bfc_allocator.cc:497] Allocator (mklcpu) ran out of memory trying to allocate 75.00MiB"
    source = f"import ctypes, os; os.write(2, b'{line}\\n'); ctypes.string_at(0)"
    result = attempt(tmp_path, source).result
    assert result.outcome == "crash"
    assert result.finding(Kind.OOM_HOST)


def test_a_refused_malloc_is_a_host_oom(tmp_path):
    result = attempt(tmp_path, "bytearray(1 << 50)").result
    assert (result.outcome, result.oom_source) == ("oom", "host")


def test_the_host_guard_ends_a_runaway(tmp_path):
    result = attempt(tmp_path, HOG, host_bytes=200 << 20).result
    assert (result.outcome, result.oom_source) == ("oom", "host")
    assert "limit 200 MiB" in result.summary


def test_the_host_guard_sums_the_tree_but_counts_shared_pages_once(tmp_path):
    forks = """
        import os, sys, time
        held = b"x" * (100 << 20)
        for _ in range(3):
            if os.fork() == 0:
                own = b"y" * (int(sys.argv[1]) << 20)
                break
        time.sleep(int(sys.argv[2]))
    """
    assert attempt(tmp_path, forks, args=["0", "1"], host_bytes=300 << 20).result.outcome == "ok"
    assert attempt(tmp_path, forks, args=["100", "30"], host_bytes=300 << 20).result.outcome == "oom"


def test_memory_that_others_took_is_not_blamed_on_the_workload(tmp_path, monkeypatch):
    running = tmp_path / "running"
    monkeypatch.setattr(linux, "available_bytes", lambda: 1 << 20 if running.exists() else 8 << 30)
    result = attempt(tmp_path, f"import time; open({str(running)!r}, 'w'); time.sleep(30)").result
    assert (result.outcome, result.verdict, result.obstructed) == ("skipped", "not_run", True)


def own_cgroup():
    """Return the folder of this process's memory cgroup under version 1, or else of its only one."""
    unified = Path("/nonexistent")
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if "memory" in controllers.split(","):
            return linux.CGROUPS / "memory" / path.lstrip("/")
        if not controllers:
            unified = linux.CGROUPS / path.lstrip("/")
    return unified


@pytest.fixture
def small_cgroup():
    """A memory cgroup of 150 MiB inside the tests' own."""
    own = own_cgroup()
    while not own.exists():  # a container sees its own cgroup at the root
        own = own.parent
    if not own.is_relative_to(linux.CGROUPS):
        pytest.skip("needs a memory cgroup")
    group = own / f"tfrepro-test-{uuid.uuid4().hex}"
    try:
        group.mkdir()
    except OSError:
        pytest.skip("needs the right to create a memory cgroup")
    try:
        limits = [path for name in ("memory.limit_in_bytes", "memory.max") if (path := group / name).exists()]
        if not limits:
            pytest.skip("the memory controller is not delegated")
        limits[0].write_text(str(150 << 20))
        for name in ("memory.swappiness", "memory.swap.max"):
            if (group / name).exists():
                (group / name).write_text("0")
        yield group
    finally:
        group.rmdir()


def test_the_kernels_oom_killer_is_told_from_the_guard(tmp_path, small_cgroup):
    join = f"import os; open({str(small_cgroup / 'cgroup.procs')!r}, 'w').write(str(os.getpid()))"
    result = attempt(tmp_path, join, HOG).result
    assert (result.outcome, result.oom_source) == ("oom", "kernel")


@pytest.mark.parametrize(
    "files",
    [
        {"memory.max": "max", "memory.high": "5000", "memory.current": "1000"},
        {
            "memory.limit_in_bytes": str(1 << 62),
            "memory.usage_in_bytes": "1000",
            "memory.stat": "cache 0\nhierarchical_memory_limit 5000",
        },
    ],
)
def test_a_cgroup_that_throttles_or_has_a_hidden_parent_bounds_the_guard(tmp_path, monkeypatch, files):
    monkeypatch.setattr(linux, "CGROUPS", tmp_path)
    folder = own_cgroup()
    if not folder.is_relative_to(tmp_path):
        pytest.skip("needs a memory cgroup")
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(f"{text}\n")
    assert linux.available_bytes() == 4000


def test_a_flood_keeps_the_head_the_tail_and_the_findings_between(tmp_path, monkeypatch):
    monkeypatch.setattr(log, "HEAD_BYTES", 1 << 20)
    flood = """
        import os
        os.write(2, b"first words\\n")
        for i in range(400):
            os.write(2, b"nothing to see here\\n" * 5000)
            if i == 200:
                os.write(2, b"E meta_optimizer.cc:954] layout failed: INVALID_ARGUMENT: in the middle\\n")
        os.write(2, b"last words")
    """
    done = attempt(tmp_path, flood)
    assert done.result.outcome == "ok"
    assert os.path.getsize(tmp_path / "log.txt") < 4 << 20
    assert "first words" in done.log[:200]
    assert done.log.endswith("last words")
    assert "bytes left out" in done.log
    assert "in the middle" in done.result.finding(Kind.GRAPPLER_FAILURE).line


def test_a_steady_leak_without_steps_is_found(tmp_path):
    leak = """
        import time
        held, start = [], time.monotonic()
        while time.monotonic() - start < 5:
            while len(held) < 40 * (time.monotonic() - start):
                held.append(b"x" * (1 << 20))
            time.sleep(0.02)
    """
    result = attempt(tmp_path, leak).result
    assert result.outcome == "ok"
    assert result.finding(Kind.MEMORY_GROWTH).details["mib_per_second"] == pytest.approx(40, rel=0.3)


def test_an_interpreter_that_does_not_start_is_not_the_scripts_error(tmp_path):
    result = attempt(tmp_path, "print(1)", python=sys.executable, variables={"PYTHONHOME": "/nowhere"}).result
    assert (result.outcome, result.obstructed) == ("skipped", True)


@pytest.mark.parametrize(
    ("ending", "least", "most"),
    [("len(b'x' * (60 << 20))", 60, 100), ("time.sleep(3); mapped.close()", 1, 40)],
    ids=["a last spike", "unmapped before the end"],
)
def test_private_memory_holds_no_mapped_file(tmp_path, ending, least, most):
    if subprocess.check_output(["stat", "--file-system", "--format=%T", tmp_path]) == b"tmpfs\n":
        pytest.skip("a file on tmpfs is memory that the kernel cannot drop")
    (tmp_path / "data").write_bytes(bytes(200 << 20))
    source = f"""
        import mmap, time
        with open({str(tmp_path / "data")!r}, "rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        mapped[::4096]
        {ending}
    """
    metrics = attempt(tmp_path, source).result.metrics
    (tmp_path / "data").unlink()
    assert least < metrics.peak_private_mib < most
    assert metrics.peak_host_mib > 200 + least
