"""Input beyond the limits of docs/limits.md is refused by name, before any work."""

import os
import subprocess
import sys

import pytest

import tfrepro
from tfrepro import environments
from tfrepro.model import bounds

HERE = {"env": sys.executable, "device": "cpu"}
posix = pytest.mark.skipif(os.name != "posix", reason="needs named pipes and /dev")


@pytest.fixture(autouse=True)
def _in_its_folder(cli, monkeypatch):
    monkeypatch.chdir(cli.folder)
    cli.write("s.py", "")


def refused(cause, command=tfrepro.run, *targets, **keywords):
    with pytest.raises(tfrepro.UsageError, match=cause):
        command(*(targets or ["s.py"]), **keywords)
    assert not os.path.exists("results")


@pytest.mark.parametrize(
    ("command", "keywords", "cause"),
    [
        (tfrepro.run, {"repeat": 10_000_000}, "--repeat can be at most 1,000,000"),
        (tfrepro.run, {"repeat": 10**400}, "--repeat can be at most 1,000,000"),
        (tfrepro.run, {"jobs": 10_001}, "--jobs can be at most 10,000"),
        (tfrepro.run, {"shard": "1/10000"}, "--shard I/N can be at most 9,999"),
        (
            tfrepro.run,
            {"repeat": 600_000, "env": ["2.19.1", "2.21.0"], "device": "cpu"},
            "1,200,000 attempts",
        ),
        (
            tfrepro.check,
            {"old": "2.19.1", "new": "2.21.0", "device": "cpu", "max_repeat": 10**7},
            "--max-repeat can be at most",
        ),
        (tfrepro.workarounds, {"repeat": 10**7}, "--repeat can be at most"),
        (tfrepro.bundle, {"repeat": 10**7}, "--repeat can be at most"),
    ],
)
def test_counts(command, keywords, cause):
    refused(cause, command, **keywords)


def sparse(name, size):
    with open(name, "wb") as file:
        file.truncate(size)
    return name


def test_scripts_and_headers(cli):
    refused("at most 32 MiB", tfrepro.run, sparse("big.py", 2**33))
    header = "# /// script\n" + "# # a remark\n" * 100_000 + "# ///\n"
    refused("header can be at most 1 MiB", tfrepro.run, cli.write("long.py", header))
    variants = "".join(f"[tool.tfrepro.variants.v{number}]\n" for number in range(999))
    refused("at most 1,000 variants, not 1,001", tfrepro.run, cli.repro("many.py", "step()", tables=variants))


@posix
def test_a_module_that_cannot_be_copied_is_left_out(cli):
    cli.write("tools/__init__.py", "")
    os.mkfifo("tools/pipe.py")
    sparse("table.py", 2**33)
    cli.write("small.py", "")
    done = tfrepro.run(cli.write("s.py", "import small, tools\nif False: import table"), **HERE)
    assert (done.exit_code, done.records[0].case.workload.module_paths) == (0, ("small.py",))


@pytest.mark.parametrize("option", ["env", "with_"])
def test_a_huge_requirements_file(cli, option):
    refused("r.txt is too large: .* 10 MiB", **{option: sparse("r.txt", 2**33)})
    refused("r.txt is too large: .* 10 MiB", **{option: cli.write("outer/r.txt", "-r ../r.txt")})


def test_requirements_count_with_their_includes(cli):
    cli.write("half.txt", "--pre\n" * (bounds.MOST_REQUIREMENTS // 2))
    refused("20,000 requirements", env=cli.write("r.txt", "-r half.txt\n" * 2))
    refused("line 1: .* 200,000 characters", env=cli.write("r.txt", "six \\\n" * 1_000_000))
    for level in range(60):
        cli.write(f"{level}.txt", f"-r {level + 1}.txt\n" * 2)
    cli.write("60.txt", "six")
    for first in ("0.txt", "30.txt"):  # too deep, and doubling at each level
        refused("1,000 includes, nested 50 deep", env=f"./{first}")


@posix
def test_pipes_and_devices():
    os.mkfifo("pipe")
    refused("pipe or a device", tfrepro.run, "pipe")
    refused("pipe or a device", tfrepro.run, "/dev/zero")
    refused("/dev/zero .* 10 MiB", env="/dev/zero")
    assert environments.parse_with(os.devnull) == ()


@posix
@pytest.mark.parametrize(
    ("program", "lines"), [("echo six; sleep 0.2; echo idna", ("six", "idna")), ("true", ())]
)
def test_a_pipe_that_is_written_to_is_read(program, lines):
    with subprocess.Popen(["sh", "-c", program], stdout=subprocess.PIPE) as writer:
        assert environments.parse_with(f"/dev/fd/{writer.stdout.fileno()}") == lines
