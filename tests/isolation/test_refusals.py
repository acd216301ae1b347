"""What tfrepro keeps an attempt from doing is never taken for the workload's failure."""

import os
import subprocess
import sys

import pytest

import tfrepro
from support.cli import eventually
from support.machines import Machine, allowing_namespaces, launcher_of
from tfrepro.model import Change, Isolation, Outcome

WRITES = {
    "python": "open(path, 'w')",
    "child": "subprocess.run(['touch', path], check=True, capture_output=True)",
    "silent": "subprocess.run(['touch', path], capture_output=True); open(path).read()",
    "exit": "subprocess.run(['touch', path], capture_output=True).returncode and sys.exit('no model')",
    "own_error": "assert not os.system(f'touch {path} 2>/dev/null')",
    "sqlite": "sqlite3.connect(path).execute('create table t (a)')",
    "thread": "threading.Thread(target=open, args=(path, 'w')).start()",
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_refused_write_is_not_run_and_names_the_option_that_allows_it(docker, write):
    path = docker.elsewhere / "model"
    script = docker.write(
        "a.py", f"import os, sqlite3, subprocess, sys, threading\npath = {str(path)!r}\n{write}"
    )
    assert docker.tfrepro("run", script, "--repeat", 2).returncode == 3
    for record in docker.attempts():
        assert (record.result.obstructed, record.evidence.refused) == (True, (str(path),))
        assert f"--writable {docker.elsewhere}" in record.result.summary


def test_a_write_that_only_the_new_side_makes_is_no_regression(docker):
    source = f"import os\nif os.environ.get('NEW'):\n    open({str(docker.elsewhere / 'cache')!r}, 'w')"
    done = docker.tfrepro("check", docker.write("a.py", source), "--new-setenv", "NEW=1")
    assert (done.returncode, tfrepro.load(docker.out).comparison.cases[0].change) == (3, Change.NOT_COMPARED)


def test_another_failure_stands_beside_a_refused_write_which_is_mentioned(docker):
    source = f"import os\nos.system('touch {docker.elsewhere}/log')\nif os.environ.get('NEW'):\n    int('x')"
    done = docker.tfrepro("check", docker.write("a.py", source), "--new-setenv", "NEW=1")
    comparison = tfrepro.load(docker.out).comparison
    assert (done.returncode, comparison.cases[0].change) == (1, Change.REGRESSED)
    assert any(f"{docker.elsewhere}/log" in note for note in comparison.notes)


@pytest.mark.parametrize("name", ["user", "ubuntu"])
def test_a_folder_that_the_user_cannot_write_to_is_the_workloads_own_failure(top, name):
    machine = Machine(top, name)
    machine.elsewhere.chmod(0o555)
    machine.tfrepro("run", machine.write("a.py", f"open('{machine.elsewhere}/x', 'w')"), "--repeat", 2)
    assert [record.result.outcome for record in machine.attempts()] == [Outcome.ERROR] * 2


def test_work_that_an_overlay_cannot_do_starts_again_in_a_copy(top):
    machine = Machine(top, "user")
    machine.fill("logs", 1)
    machine.tfrepro("run", machine.write("a.py", "import os\nos.rename('logs', 'older')"), "--repeat", 2)
    found = [(record.ok, record.isolation, record.evidence.deleted) for record in machine.attempts()]
    assert found == [(True, Isolation.LANDLOCK, ("logs/",))] * 2


@pytest.mark.parametrize("name", ["root", "user"])
def test_a_failure_after_an_overlays_swallowed_error_is_not_the_workloads(top, name):
    machine = Machine(top, name)
    machine.fill("logs", 1)
    source = """
        import contextlib, os
        with contextlib.suppress(OSError):
            os.rename("logs", "older")
        os.mkdir("logs")
    """
    assert machine.tfrepro("run", machine.write("a.py", source), "--repeat", 2).returncode == 0


@pytest.mark.parametrize(
    ("ending", "outcome"), [("open(path, 'w')", Outcome.OK), ("open('missing')", Outcome.ERROR)]
)
def test_an_error_that_a_copy_gives_too_is_the_workloads_and_the_overlays_stay(top, ending, outcome):
    machine = Machine(top, "user")
    source = f"print('warning: Device or resource busy')\npath = '{machine.elsewhere}/model'\n{ending}"
    machine.tfrepro("run", machine.write("a.py", source), "--repeat", 2)
    assert [(r.result.outcome, r.isolation) for r in machine.attempts()] == [(outcome, Isolation.OVERLAY)] * 2


def test_a_file_error_that_comes_and_goes_is_kept(top, server):
    machine = Machine(top, "user")
    source = f"import urllib.request\nif urllib.request.urlopen('{server.url}').headers['Count'] == '1':\n"
    machine.tfrepro("run", machine.write("a.py", source + "    open('missing')"), "--repeat", 2)
    assert [record.result.outcome for record in machine.attempts()] == [Outcome.ERROR, Outcome.OK]


def test_one_tests_refused_write_does_not_excuse_the_next(docker):
    source = f"""
        import os
        def test_logs():
            os.system("touch {docker.elsewhere}/log")
        def test_sum():
            assert 1 + 1 == 3
    """
    docker.tfrepro("run", docker.write("test_a.py", source), "--repeat", 2)
    found = {(record.case.workload.target, record.result.outcome) for record in docker.attempts()}
    assert found == {("test_logs", Outcome.OK), ("test_sum", Outcome.ERROR)}


def mounting(folder, size):
    """A launcher that first mounts a file system of this size, where only its command sees it."""
    if launcher_of("user") is None:
        pytest.skip("it needs a mount namespace")
    script = f'mount -t tmpfs -o size={size} none "$0" && exec "$@"'
    return [*allowing_namespaces(9), "unshare", "--mount", "sh", "-c", script, str(folder)]


def test_a_project_with_a_mount_inside_is_isolated_too(machine):
    (machine.folder / "data").mkdir()
    machine.launcher = [*mounting(machine.folder / "data", "1m"), *machine.launcher]
    script = machine.write("a.py", "open('model', 'x'), open('data/cache', 'x')")
    machine.tfrepro("run", script, "--repeat", 2)
    assert [record.evidence.created for record in machine.attempts() if record.ok] == [
        ("data/cache", "model")
    ] * 2


@pytest.mark.parametrize("source", ["pass", "open('big', 'wb').write(bytes(8 << 20))"], ids=["copy", "write"])
def test_a_full_temporary_folder_is_named_as_the_cause(docker, source):
    docker.launcher = [*mounting(docker.temp, "4m"), *docker.launcher]
    (docker.folder / "weights").write_bytes(bytes(8 << 20 if source == "pass" else 1))
    assert docker.tfrepro("run", docker.write("a.py", source), "--repeat", 2).returncode == 3
    for record in docker.attempts():
        assert record.result.obstructed
        assert f"{docker.temp} is full" in record.result.summary


def test_the_folders_of_a_killed_command_are_cleared_by_the_next_but_not_those_in_use(machine):
    (machine.temp / "tfrepro-of-the-user").mkdir()
    script = machine.write("a.py", "import time\nopen('model', 'w')\nprint('up')\ntime.sleep(600)")
    command = ("run", script, "--env", sys.executable, "--device", "cpu", "--repeat", 2, "--out", machine.out)
    quick = machine.write("b.py", "pass")

    def holds_a_model():  # os.walk bears with folders that vanish meanwhile
        return any("model" in names for _, _, names in os.walk(machine.temp))

    with machine.start(*command) as killed:
        try:
            eventually(holds_a_model)
            machine.run(quick, out=machine.top / "beside")
            assert holds_a_model()
        finally:
            killed.kill()
    assert killed.wait() == -9
    machine.run(quick, out=machine.top / "after")
    assert [path.name for path in machine.temp.iterdir()] == ["tfrepro-of-the-user"]


def run_on_a_lesser_kernel(machine, lack, source):
    """`lack` is a statement that hides something of this kernel from tfrepro."""
    options = f"env={sys.executable!r}, device='cpu', repeat=2, out={str(machine.out)!r}"
    program = (
        "import tfrepro\nfrom tfrepro.worker import confinement\n"
        "from tfrepro.runner.isolation import seccomp"
        f"\n{lack}\ntfrepro.run({machine.write('a.py', source)!r}, {options})"
    )
    before = machine.files()
    command = [*machine.launcher, sys.executable, "-c", program]
    subprocess.run(command, cwd=machine.folder, env=machine.environ, check=True)
    assert machine.files() == before
    return machine.attempts()


def test_the_first_landlock_still_lets_a_checkpoint_be_moved_into_place(docker):
    """Linux 5.13 to 5.18. Asked for no more than its rights, a later kernel behaves as it does."""
    source = "import os\nos.mkdir('part')\nopen('part/a', 'w')\nos.rename('part/a', 'a')"
    records = run_on_a_lesser_kernel(docker, "confinement.landlock_version = lambda: 1", source)
    assert [(record.ok, record.evidence.created) for record in records] == [(True, ("a", "part/"))] * 2


def test_landlock_alone_still_refuses_and_the_error_names_the_folder(docker):
    source = f"open('model', 'x')\nopen('{docker.elsewhere}/model', 'w')"
    for record in run_on_a_lesser_kernel(docker, "seccomp.is_supported = lambda: False", source):
        assert (record.isolation, record.result.obstructed) == (Isolation.LANDLOCK_ALONE, True)
        assert f"--writable {docker.elsewhere}" in record.result.summary


def test_without_landlock_an_overlays_limit_is_still_no_failure(top):
    machine = Machine(top, "user")
    machine.fill("logs", 1)
    source = "import os\nos.rename('logs', 'older')"
    records = run_on_a_lesser_kernel(machine, "confinement.landlock_version = lambda: 0", source)
    assert [(r.isolation, r.result.obstructed) for r in records] == [(Isolation.OVERLAY, True)] * 2
