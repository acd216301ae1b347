import datetime
import os
import shutil
import signal
import subprocess
import sys
import threading

import pytest

from tfrepro.cli import main
from tfrepro.environments import BuildError, Needs, cache_entries, cache_root, parse, provide, prune_cache

PROVIDE = """
import sys
from tfrepro.environments import Needs, parse, provide
print(provide(parse(sys.argv[1]), Needs(), print).python, flush=True)
sys.stdin.read()
"""
EVERYTHING = datetime.timedelta(0)


def start(text, stdin=subprocess.DEVNULL):
    arguments = [sys.executable, "-u", "-c", PROVIDE, text]
    return subprocess.Popen(arguments, stdin=stdin, stdout=subprocess.PIPE, text=True, start_new_session=True)


def finish(process):
    lines = process.communicate(timeout=120)[0].splitlines()
    assert process.returncode == 0
    return lines


def cli(capsys, *arguments):
    assert main(["cache", *arguments]) == 0
    return capsys.readouterr().out


@pytest.fixture
def stalled(history):
    """A process in the middle of an installation, which goes on once the event is set."""
    reached, resume = threading.Event(), threading.Event()

    def stall(_):
        if not reached.is_set() and list(cache_root().glob("environments/*/pyvenv.cfg")):
            reached.set()
            resume.wait(120)

    history.before_download = stall
    process = start("2.22.0")
    assert reached.wait(120)
    yield process, resume
    resume.set()
    process.communicate(timeout=120)


def test_a_second_process_waits_for_the_first_build(stalled):
    first, resume = stalled
    assert prune_cache(EVERYTHING) == ()
    second = start("2.22.0")
    assert any(line.startswith("Waiting for another process") for line in second.stdout)
    resume.set()
    later = finish(second)
    assert later[-1] == finish(first)[-1]
    assert not any(line.startswith("Building") for line in later)


@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.killpg, signal.SIGKILL), (os.kill, signal.SIGKILL)]
)
def test_an_interrupted_build_is_done_again(stalled, send, number):
    process, resume = stalled
    send(process.pid, number)
    process.wait(120)
    assert not any(entry.manifest for entry in cache_entries())
    resume.set()
    assert provide(parse("2.22.0"), Needs()).packages.keys() == {"tensorflow", "keras", "numpy"}


def test_prune_spares_what_is_in_use(history, capsys):
    idle = finish(start("2.19.0"))[-1]
    user = start("2.22.0", stdin=subprocess.PIPE)
    busy = next(line for line in user.stdout if line.startswith("/")).strip()
    cli(capsys, "prune", "--all")
    assert (os.path.exists(idle), os.path.exists(busy)) == (False, True)
    finish(user)
    cli(capsys, "prune", "--all")
    assert (os.path.exists(busy), list(cache_entries())) == (False, [])


def test_list_and_prune_by_age(history, capsys):
    assert cli(capsys, "list") == f"0 environments in {cache_root()}\n"
    finish(start("2.22.0"))
    (entry,) = cache_entries()
    day = datetime.datetime(2020, 1, 2, 12).timestamp()
    os.utime(entry.path / "tfrepro.json", (day, day))
    provide(parse("2.19.0"), Needs())
    (cache_root() / "environments" / "not ours").mkdir()
    head, newer, older, total = cli(capsys, "list").splitlines()
    assert head == "built for  python  tensorflow  keras   MiB  last used"
    assert older == f"2.22.0     {entry.manifest.minor}    2.22.0      3.16.0  0    2020-01-02"
    assert (newer.split()[0], total) == ("2.19.0", f"2 environments in {cache_root()}")
    cli(capsys, "prune")
    assert [entry.manifest.label for entry in cache_entries()] == ["2.19.0"]
    assert (cache_root() / "environments" / "not ours").is_dir()


def test_damage_is_repaired(history):
    first = provide(parse("2.22.0"), Needs())
    os.unlink(first.python)
    for record in cache_root().glob("resolutions/*"):
        record.write_text("{")
    assert provide(parse("2.22.0"), Needs()) == first


def test_a_cache_deleted_under_a_process_is_rebuilt_and_protected_again(history):
    first = provide(parse("2.22.0"), Needs())
    shutil.rmtree(cache_root())
    assert provide(parse("2.22.0"), Needs()) == first
    assert prune_cache(EVERYTHING) == ()
    assert os.path.exists(first.python)


def test_a_cache_that_cannot_be_written(history, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TFREPRO_CACHE", str(tmp_path / "file"))
    with pytest.raises(BuildError, match="TFREPRO_CACHE"):
        provide(parse("2.22.0"), Needs())
