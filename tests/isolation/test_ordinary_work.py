"""What scripts commonly do goes on working in isolation, and only altered work loses the network."""

import contextlib
import os
import socket
import sqlite3
import subprocess
import uuid
import venv

import pytest

import tfrepro
from support.attempts import NATIVE_DEADLOCK
from tfrepro.model import Outcome, Rerun, Start


def test_a_file_is_downloaded_once_for_a_whole_triage_and_again_by_the_next_command(machine, server):
    source = f"""
        import os, urllib.request
        if not os.path.exists("data"):
            os.mkdir("data")
            urllib.request.urlretrieve("{server.url}/set", "data/set")
        int(open("data/set").read())
    """
    script = machine.write("train.py", source)
    machine.tfrepro("triage", script, "--budget", 60)
    assert (tfrepro.load(machine.out).answer.conclusion.verified, server.asked) == (True, ["/set"])
    machine.tfrepro("run", script, "--repeat", 2, "--out", machine.top / "next")
    assert server.asked == ["/set", "/set"]


def test_what_a_library_adds_to_its_download_folder_reaches_later_attempts(machine, server):
    source = f"""
        import pathlib, urllib.request
        path = pathlib.Path("~/tensorflow_datasets/digits/1.0.0/train").expanduser()
        if not path.exists():
            path.parent.mkdir(parents=True)
            path.write_bytes(urllib.request.urlopen("{server.url}/digits").read())
        assert path.read_bytes() == b"weights"
        urllib.request.urlopen("{server.url}/status").read()
    """
    assert machine.tfrepro("run", machine.write("train.py", source), "--repeat", 3).returncode == 0
    assert server.asked == ["/digits", "/status", "/status", "/status"]


def test_altered_work_reaches_no_server_but_its_own(machine, server):
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        udp.setblocking(False)
        source = f"""
            import contextlib, socket, urllib.request
            with contextlib.suppress(OSError):
                urllib.request.urlopen("{server.url}/delete")
            with contextlib.suppress(OSError):
                socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", {udp.getsockname()})
            own = socket.create_server(("127.0.0.1", 0))
            socket.create_connection(own.getsockname())
            raise ValueError("no")
        """
        machine.run(machine.write("a.py", source), out=machine.out)
        assert machine.tfrepro("bundle", machine.out).returncode == 0
        assert (server.asked, udp.recv(1)) == (["/delete"], b"x")  # from the run
        with pytest.raises(BlockingIOError):
            udp.recv(1)


def test_a_script_that_needs_the_network_is_not_said_to_fail_otherwise(machine, server):
    source = f"import urllib.request\nint(urllib.request.urlopen('{server.url}').read())"
    machine.run(machine.write("a.py", source), out=machine.out)
    machine.tfrepro("bundle", machine.out, "--out", machine.top / "bundle")
    assert tfrepro.load(machine.top / "bundle").verification.status is Rerun.NOT_RUN


def test_a_private_socket_is_open_to_plain_work_and_closed_to_altered_work(machine):
    path = str(machine.elsewhere / "socket")
    with socket.create_server(path, family=socket.AF_UNIX) as listener:
        os.chmod(path, 0o600)
        source = f"import socket\nraise ValueError(socket.socket(socket.AF_UNIX).connect_ex({path!r}) > 0)"
        machine.tfrepro("run", machine.write("a.py", source), "--repeat", 2)
        assert [record.evidence.raised.message for record in machine.attempts()] == ["False"] * 2
        machine.tfrepro("bundle", machine.out)
        listener.setblocking(False)
        listener.accept()[0].close(), listener.accept()[0].close()
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_shared_memory_works_and_is_each_attempts_own(machine):
    left, users = (f"/dev/shm/tfrepro-test-{uuid.uuid4().hex}" for _ in range(2))
    source = f"""
        import contextlib, multiprocessing, os, tempfile
        with multiprocessing.Pool(2) as pool:
            assert pool.map(abs, [-1]) == [1]
        open({left!r}, "x").close()
        open(tempfile.gettempdir() + "/left", "x").close()
        assert open({users!r}).read() == "data"
        with contextlib.suppress(OSError):
            os.remove({users!r})
    """
    with open(users, "w") as file:
        file.write("data")
    try:
        assert machine.tfrepro("run", machine.write("a.py", source), "--repeat", 2).returncode == 0
    finally:
        os.remove(users)
    assert not os.path.exists(left)


def test_a_hang_has_its_native_stack_under_the_users_own_path(machine):
    machine.tfrepro("run", machine.write("a.py", NATIVE_DEADLOCK + "deadlock()"), "--stall", 2, "--repeat", 2)
    record = machine.attempts()[0]
    frames = record.evidence.threads[0].frames
    assert (record.result.outcome, any(frame.native for frame in frames)) == (Outcome.HANG, True)
    assert {frame.file for frame in frames if frame.function == "deadlock"} == {str(machine.folder / "a.py")}


def test_forks_of_one_template_each_have_files_of_their_own(any_machine):
    machine = any_machine
    library = machine.top / "library/tensorflow.py"
    library.parent.mkdir()
    library.write_text(
        "import os\nos.makedirs(os.path.expanduser('~/.keras'), exist_ok=True)\n__version__ = '2.99'"
    )
    machine.environ["PYTHONPATH"] = str(library.parent)
    body = f"""
        import contextlib
        open("model", "x").close()
        with contextlib.suppress(PermissionError):
            open("{machine.elsewhere}/model", "x")
        step()
    """
    script = machine.repro("r.py", body, top="import tensorflow")
    machine.tfrepro("run", script, "--variant", "good", "--start", "fork", "--repeat", 3)
    found = [(record.ok, record.start, record.isolation) for record in machine.attempts()]
    assert found == [(True, Start.FORK, machine.isolation)] * 3


def test_files_beyond_what_is_copied_can_be_read_walked_written_and_deleted(docker):
    docker.fill("data/images", 3)
    docker.fill("../elsewhere/cache/deep", 2)
    docker.fill("../elsewhere/runs/deep", 2)
    with open(docker.folder / "weights", "wb") as file:
        file.truncate(1 << 30)
    source = """
        import os, shutil, subprocess
        assert os.path.getsize("weights") == 1 << 30
        assert sum(len(names) for _, _, names in os.walk("data")) == 3
        open("weights", "w").write("small")
        open("../elsewhere/cache/deep/0.txt", "a").write("!")
        assert open("../elsewhere/cache/deep/0.txt").read() == "0!"
        shutil.rmtree("../elsewhere/runs")
        subprocess.run(["rm", "-r", "../elsewhere/cache/deep"], check=True)
        assert os.listdir("../elsewhere") == ["cache"] and not os.listdir("../elsewhere/cache")
    """
    assert docker.tfrepro("run", docker.write("a.py", source), "--repeat", 2).returncode == 0, docker.logs()


def test_a_library_without_bytecode_is_compiled_once_and_not_in_its_own_folder(machine):
    venv.create(machine.folder / ".venv", symlinks=True)
    [packages] = (machine.folder / ".venv/lib").glob("*/site-packages")
    (packages / "library.py").write_text("")
    machine.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    source = """
        import sys
        sys.addaudithook(lambda event, args: event == "compile" and print("compiled", args[1]))
        import library
    """
    machine.tfrepro("run", machine.write("a.py", source), "--repeat", 3, python=".venv")
    assert sum("library.py" in log for log in machine.logs()) == 1


def test_a_project_that_is_installed_in_place_writes_beside_its_own_code_in_the_copy(docker):
    docker.write("src/shop/__init__.py", "open(__file__ + '.log', 'x').close()")
    docker.environ["PYTHONPATH"] = str(docker.folder / "src")
    assert docker.tfrepro("run", docker.write("a.py", "import shop"), "--repeat", 2).returncode == 0


def test_so_does_a_child_that_imports_the_project(docker):
    docker.write("src/shop/__init__.py", "open(__file__ + '.log', 'x').close()")
    docker.environ["PYTHONPATH"] = str(docker.folder / "src")
    source = "import subprocess, sys\nsubprocess.run([sys.executable, '-c', 'import shop'], check=True)"
    assert docker.tfrepro("run", docker.write("a.py", source), "--repeat", 2).returncode == 0


USUAL = {
    "unnamed files": """
        import os, tempfile
        tempfile.TemporaryFile().close()
        memory = os.memfd_create("model")
        open(f"/proc/self/fd/{memory}", "w").close()
        os.fchmod(memory, 0o600)
    """,
    "walks": """
        import os, pathlib
        for _ in range(2):
            for top in ("..", "../elsewhere"):
                assert len(list(pathlib.Path(top).rglob("*.txt"))) == 3
            open("../elsewhere/index", "w").close()
    """,
    "real paths": """
        import os, pathlib, sqlite3
        for name in ("../elsewhere/set/study.db", "~/study.db"):
            with sqlite3.connect(os.path.expanduser(name)) as database:
                database.execute("create table trials (loss)")
        (pathlib.Path("../elsewhere/set/a").resolve() / "cache").touch(exist_ok=False)
    """,
    "git": """
        import subprocess
        for command in ("status", "add .", "-c user.name=a -c user.email=a@example.org commit -m a", "log"):
            subprocess.run(["git", *command.split()], check=True)
    """,
}


@pytest.mark.parametrize("source", USUAL.values(), ids=USUAL)
def test_a_program_notices_nothing_of_the_isolation(machine, source):
    machine.fill("../elsewhere/set/a", 3)
    for path in (machine.elsewhere / "set/study.db", machine.home / "study.db"):
        with contextlib.closing(sqlite3.connect(path)) as database, database:
            database.execute("create table earlier as select zeroblob(1000000)")
    subprocess.run(["git", "init", "--quiet"], cwd=machine.folder, check=True)
    machine.tfrepro("run", machine.write("a.py", source), "--repeat", 3)
    found = [(record.ok, record.evidence.refused, record.isolation) for record in machine.attempts()]
    assert found == [(True, (), machine.isolation)] * 3, machine.logs()


def test_what_is_computed_into_a_librarys_folder_reaches_no_other_attempt(machine):
    machine.environ["TFDS_DATA_DIR"] = str(machine.folder)
    script = machine.write("a.py", "open('export', 'x').close()")
    assert machine.tfrepro("run", script, "--repeat", 2).returncode == 0


def test_a_projects_own_data_in_a_librarys_folder_is_no_download(machine, server):
    machine.environ["TFDS_DATA_DIR"] = str(machine.folder / "data")
    source = f"""
        import os, urllib.request
        urllib.request.urlopen("{server.url}/status").read()
        os.makedirs("data/features", exist_ok=True)
        open("data/features/train.npy", "x").close()
    """
    assert machine.tfrepro("run", machine.write("a.py", source), "--repeat", 2).returncode == 0


def test_a_data_set_does_not_use_up_the_copy_that_protects_a_model(macos):
    macos.fill("a", 10_001)
    macos.write("models/v1/weights", "trained")
    script = macos.write("a.py", "open('models/v1/weights', 'w')")
    assert macos.tfrepro("run", script, "--repeat", 2).returncode == 0
