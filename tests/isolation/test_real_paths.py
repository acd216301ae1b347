"""An attempt sees what it has written, also when it names the file by the user's real path."""

import pytest

import tfrepro
from tfrepro.model import Change

START = """\
import os, pathlib, shutil, subprocess, sys
real = pathlib.Path(sys.argv[1])
def sh(command):
    return subprocess.run(command, shell=True, check=True, capture_output=True, text=True).stdout.split()
"""
SEEN = {
    "a changed file": """
open("export/model", "w").write("new")
assert (real / "export/model").read_text() == "new"
assert (real / "export/model").stat().st_size == 3
assert sh(f"cat {real}/export/model; cd {real}/export; cat model ../export/model") == ["new" * 3]
""",
    "a new folder": """
os.makedirs("runs/1")
open("runs/1/loss", "w").write("0.5")
assert (real / "runs/1/loss").is_file() and os.access(real / "runs/1/loss", os.R_OK)
assert "runs" in os.listdir(real) and list(real.glob("runs/*/loss")) == [real / "runs/1/loss"]
assert sh(f"find {real}/runs -type f; stat -c %s {real}/runs/1/loss") == [f"{real}/runs/1/loss", "3"]
assert shutil.disk_usage(real / "runs").total
shutil.copytree(real / "runs", "again")
os.makedirs(real / "runs/1", exist_ok=True)
""",
    "a deleted folder": """
shutil.rmtree("export")
assert not (real / "export/model").exists() and "export" not in os.listdir(real)
""",
    "a renamed folder": """
os.rename("export", "earlier")
assert (real / "earlier/model").read_text() == open("earlier/model").read() == "stale"
assert not (real / "export").exists()
""",
    "a link that it has turned": """
os.mkdir("next")
open("next/model", "w").write("new")
os.remove("latest")
os.symlink("next", "latest")
assert os.readlink(real / "latest") == "next" and (real / "latest/model").resolve() == real / "next/model"
assert (real / "latest/model").read_text() == "new"
""",
    "by way of links": """
open("export/model", "w").write("new")
os.symlink(real / "export", "best")
for path in (real / "latest/model", real / "../elsewhere/shortcut/export/model", "best/model"):
    assert open(path).read() == "new"
""",
    "a module that it has generated": """
open("export/generated.py", "w").write("size = 3")
sys.path.append(str(real / "export"))
import generated
assert generated.size == 3
""",
    "a file at home": """
open(os.path.expanduser("~/cache"), "w").write("new")
assert (real.parent / "home/cache").read_text() == "new"
""",
    "what it has left alone": """
os.makedirs("../elsewhere/set", exist_ok=True)
open("log", "w").close()
assert len(sh(f"find {real.parent}/elsewhere/set -type f")) == 200
""",
}


@pytest.mark.parametrize("source", SEEN.values(), ids=SEEN)
def test_the_real_path_shows_the_attempts_own_version(machine, source):
    machine.write("export/model", "stale")
    machine.fill("../elsewhere/set", 200)
    (machine.folder / "latest").symlink_to("export")
    (machine.elsewhere / "shortcut").symlink_to(machine.folder)
    machine.tfrepro("run", machine.write("a.py", START + source), "--repeat", 2, "--", machine.folder)
    assert [record.ok for record in machine.attempts()] == [True, True], machine.logs()


def test_the_users_last_export_does_not_hide_a_regression(any_machine):
    any_machine.write("export/model.h5", "stale")
    source = f"""
        import os, shutil
        shutil.rmtree("export")
        os.mkdir("export")
        open("export/model.keras" if os.environ.get("NEW") else "export/model.h5", "w").close()
        open({str(any_machine.folder / "export/model.h5")!r}).close()
    """
    done = any_machine.tfrepro("check", any_machine.write("a.py", source), "--new-setenv", "NEW=1")
    assert (done.returncode, tfrepro.load(any_machine.out).comparison.cases[0].change) == (
        1,
        Change.REGRESSED,
    )


def test_an_import_looks_for_a_librarys_files_without_waiting_for_tfrepro(docker):
    source = f"""
        import os
        open("new", "w").close()
        stat, marks = os.stat, set()
        os.stat = lambda path, **keywords: marks.add(keywords.get("dir_fd")) or stat(path, **keywords)
        import pyflakes
        [mark] = marks - {{None}}
        stat({str(docker.folder / "new")!r})
        stat({str(docker.folder / "new")!r}, dir_fd=mark)
    """
    docker.tfrepro("run", docker.write("a.py", source), "--repeat", 2)
    assert all("dir_fd=mark" in log and "FileNotFoundError" in log for log in docker.logs())
    assert len(docker.logs()) == 2


OUT_OF_REACH = {
    "write": "open(real / 'runs/model', 'w')",
    "enter": "os.chdir(real / 'runs')",
    "run": "shutil.copy('/bin/true', 'runs/tool'); subprocess.run([real / 'runs/tool'])",
}


@pytest.mark.parametrize("source", OUT_OF_REACH.values(), ids=OUT_OF_REACH)
def test_what_the_real_path_cannot_do_is_not_the_workloads_failure(docker, source):
    script = docker.write("a.py", f"{START}os.mkdir('runs')\n{source}")
    docker.tfrepro("run", script, "--repeat", 2, "--", docker.folder)
    for record in docker.attempts():
        assert record.result.obstructed
        assert f"--writable {docker.folder / 'runs'} " in record.result.summary
    assert len(docker.attempts()) == 2
