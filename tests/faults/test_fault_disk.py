"""A full disk is one line and exit 3. It is never held against the workload, and costs no stored attempt."""

import errno
import os
import resource
import subprocess
import sys

import pytest

FULL = os.strerror(errno.ENOSPC)
FILL = """
def fill(path):
    with open(path, "wb", buffering=0) as file:
        try:
            while True:
                file.write(bytes(4096))
        except OSError:
            pass
"""


def fill(path):
    with pytest.raises(OSError, match=FULL):
        path.write_bytes(bytes(2 << 20))


def second_attempt(cli, code):
    """A script that does this in its second attempt only."""
    count = "import os, sys, tempfile, time\nprint(file=open('count', 'a'))\n"
    return cli.write("job.py", f"{count}{FILL}\nif os.path.getsize('count') == 2:\n    {code}\n")


def complaint(done):
    assert done.returncode == 3, done.stderr
    assert "Traceback" not in done.stderr
    (line,) = [line for line in done.stderr.splitlines() if line.startswith("tfrepro: ")]
    return line


def assert_resumes(cli, out, attempts):
    earlier = [record for record in cli.records(out) if not record.result.obstructed]
    assert earlier
    assert not any(record.failed for record in earlier)
    assert cli("run", "--out", out, "--resume").returncode == 0
    assert [row["outcome"] for row in cli.rows(out)] == ["ok"] * attempts
    assert all(record in cli.records(out) for record in earlier)


def test_a_disk_that_is_full_from_the_start(cli, disk):
    fill(disk / "ballast")
    assert FULL in complaint(cli.run(cli.write("job.py", ""), out=disk / "out"))
    assert [path.name for path in disk.iterdir()] == ["ballast"]


def test_a_disk_with_no_room_for_a_folder(cli, disk):
    subprocess.run(["mount", "-o", "remount,nr_inodes=2", disk], check=True)
    (disk / "ballast").touch()
    assert FULL in complaint(cli.run(cli.write("job.py", ""), out=disk / "out"))


@pytest.mark.parametrize(
    "then", ["pass", "print('x' * 100_000); time.sleep(600)"], ids=["at the record", "at the log"]
)
def test_a_disk_that_fills_during_an_attempt(cli, disk, processes, then):
    script = second_attempt(cli, f"fill('disk/ballast'); {then}")
    line = complaint(cli.run(script, "--repeat", 3, "--writable", ".", out="disk/out"))
    assert " disk/out" in line
    assert line.endswith(FULL)
    assert not processes()
    (disk / "ballast").unlink()
    assert_resumes(cli, "disk/out", 3)


def test_a_report_on_a_full_disk_is_printed_and_spares_the_old_tables(cli, disk):
    cli.run(cli.write("job.py", ""), out="disk/out")
    before = {path: path.read_bytes() for path in (disk / "out").iterdir() if path.is_file()}
    fill(disk / "ballast")
    done = cli("report", "disk/out")
    assert FULL in complaint(done)
    assert "1 ok" in done.stdout
    assert {path: path.read_bytes() for path in (disk / "out").iterdir() if path.is_file()} == before


def test_a_temporary_folder_that_fills_is_the_one_that_is_named(cli, disk):
    # A private copy mirrors the link that pytest makes for each earlier test, and each takes a page here.
    subprocess.run(["mount", "-o", "remount,size=32m", disk], check=True)
    cli.environ |= {"TMPDIR": str(disk)}
    code = "fill('disk/ballast'); open('disk/model', 'wb', buffering=0).write(b'weights')"
    done = cli.run(second_attempt(cli, code), "--repeat", 3, "--writable", ".")
    second = cli.records()[1].result
    assert (done.returncode, second.obstructed) == (3, True)
    assert f"{disk} is full" in second.summary
    (disk / "ballast").unlink()
    assert_resumes(cli, "out", 3)


@pytest.mark.parametrize(
    "code",
    [
        "open('/dev/full', 'wb', buffering=0).write(b'weights')",
        f"os.write(2, b'F dump.cc:1] Check failed: /tmp/x.ptx; {FULL}\\n'); os.abort()",
    ],
    ids=["exception", "abort"],
)
def test_a_workload_that_dies_of_a_full_disk_gets_no_verdict(cli, code):
    assert cli.run(second_attempt(cli, code), "--repeat", 2, "--writable", ".").returncode == 3
    row = cli.rows()[1]
    assert (row["outcome"], row["verdict"]) == ("skipped", "not_run")
    assert FULL in row["summary"]
    assert_resumes(cli, "out", 2)


def test_a_full_disk_that_the_workload_got_over_excuses_no_later_failure(cli):
    script = cli.write("job.py", f"print('could not save: {FULL}')\nraise ValueError('the bug')")
    assert cli.run(script).returncode == 1
    assert cli.rows()[0]["outcome"] == "error"


def test_a_limit_on_file_size_which_needs_no_privilege(cli, processes):
    script = second_attempt(cli, "print('x' * 300_000); time.sleep(600)")
    harness = cli.start(
        "run", script, "--env", sys.executable, "--device=cpu", "--out=out", "--repeat=3", "--writable=."
    )
    resource.prlimit(harness.pid, resource.RLIMIT_FSIZE, (200_000, 200_000))
    output = harness.communicate(timeout=120)
    done = subprocess.CompletedProcess([], harness.returncode, *output)
    assert os.strerror(errno.EFBIG) in complaint(done)
    assert not processes()
    assert_resumes(cli, "out", 3)


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_output_that_is_redirected_to_a_full_disk(cli, unbuffered):
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [sys.executable, "-m", "tfrepro", "list"],
            env=cli.environ | {"PYTHONUNBUFFERED": unbuffered},
            stdout=full,
            stderr=subprocess.PIPE,
            text=True,
        )
    assert FULL in complaint(done)
