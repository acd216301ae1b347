"""`doctor --prove`, on stand-in GPUs."""

import re
import socket
import sys
from dataclasses import replace

import pytest

from support.answers import notes_by_subject, problems_of
from tfrepro.model import ExitCode
from tfrepro.runner import probes

WHOLE = "the whole path"
PROBED = ["arithmetic", "convolution", "xla"]
WITHOUT_A_RUNTIME = ["hang", "stacks", "kill"]
WITHOUT_TENSORFLOW = ["pinning", "telemetry", *WITHOUT_A_RUNTIME, "recovery"]


def parts_on(device, result):
    """Return the note on each part that was tried on a device."""
    parts = {}
    for subject, note in notes_by_subject(result).items():
        part, _, place = subject.partition(" on ")
        if place == device:
            parts[part] = note
    return parts


def having(status, parts):
    return {part for part, note in parts.items() if note.status == status}


def test_a_sound_gpu_has_every_part_proved(cli, doctor, rig):
    result = doctor(prove=True)
    parts = parts_on(f"{rig.backend}:0", result)
    assert (result.exit_code, problems_of(result)) == (ExitCode.OK, [])
    assert having("ok", parts) == {"tensorflow", *WITHOUT_TENSORFLOW, "placement", "memory cap", WHOLE}
    assert WHOLE not in parts_on("cpu", result)
    page = (cli.folder / result.file).read_text()
    for part in (*PROBED, *WITHOUT_TENSORFLOW, "placement", "memory cap"):
        assert part in parts[WHOLE].text
        assert part in page


def test_without_tensorflow_the_vendors_runtime_proves_what_it_can(cli, doctor, rig):
    del cli.environ["PYTHONPATH"]
    rig.machine.add_runtimes()
    rig.add()
    result = doctor(prove=True, device=f"{rig.backend}:1")
    parts = parts_on(f"{rig.backend}:1", result)
    assert result.exit_code == ExitCode.COULD_NOT_RUN
    assert (having("ok", parts), having("problem", parts)) == (set(WITHOUT_TENSORFLOW), {WHOLE})
    assert parts[WHOLE].text.endswith(", ".join([*PROBED, "placement", "memory cap"]))  # not tried
    second_slot = {"cuda": "0000:3c:00.0", "rocm": "0000:84:00.0"}[rig.backend]
    assert second_slot in parts["pinning"].text


@pytest.mark.parametrize("rig", ["cuda"], indirect=True)
def test_the_wrong_gpu_and_memory_that_stays_held_fail_their_parts(cli, doctor, rig):
    del cli.environ["PYTHONPATH"]
    rig.machine.add_runtimes()
    cli.environ |= {"FAKE_BUS": "0000:01:00.0", "FAKE_LEAK": "1"}
    result = doctor(prove=True)
    parts = parts_on("cuda:0", result)
    assert result.exit_code == ExitCode.COULD_NOT_RUN
    assert having("problem", parts) == {"pinning", "recovery", WHOLE}
    assert "512 MiB" in parts["recovery"].text


@pytest.mark.parametrize("rig", ["cuda"], indirect=True)
def test_a_cap_that_does_not_hold_fails_and_the_result_names_nobody(cli, doctor, rig):
    private = f"/home/maria/env {socket.gethostname()} {rig.gpu.uuid} hunter2hunter2"
    cli.environ |= {"FAKE_UNCAPPED": "1", "MY_TOKEN": "hunter2hunter2"}
    cli.environ["FAKE_XLA"] = f"print('] hostname: gpu-box-7', file=sys.stderr); raise OpError({private!r})"
    result = doctor(prove=True)
    parts = parts_on("cuda:0", result)
    assert result.exit_code == ExitCode.COULD_NOT_RUN
    assert having("problem", parts) == {probes.PARTS["xla"], "memory cap", WHOLE}
    assert re.findall(r"\d+", parts["memory cap"].text) == ["512", "256"]
    page = (cli.folder / result.file).read_text()
    assert "] hostname:" in page  # the log is there
    assert not re.search(f"maria|gpu-box-7|{rig.gpu.uuid}|hunter2", page)


@pytest.mark.parametrize("rig", ["rocm"], indirect=True)
def test_with_a_kernel_driver_alone_the_hang_and_the_kill_are_still_tried(cli, doctor, rig):
    del cli.environ["PYTHONPATH"]
    result = doctor(prove=True)
    if not any("libamdhip64.so: cannot open" in note.text for note in result.notes):
        pytest.skip("this machine has ROCm")
    assert result.exit_code == ExitCode.COULD_NOT_RUN
    assert having("ok", parts_on("rocm:0", result)) == set(WITHOUT_A_RUNTIME)


@pytest.mark.parametrize("rig", ["cuda"], indirect=True)
def test_the_command_names_its_result_file_and_fails_with_no_gpu_to_prove(cli, rig):
    cli.environ["CUDA_VISIBLE_DEVICES"] = ""
    done = cli("doctor", "--prove", "--env", sys.executable)
    [file] = cli.folder.glob("results/doctor-*.md")
    assert done.returncode == ExitCode.COULD_NOT_RUN
    assert str(file.relative_to(cli.folder)) in done.stdout
    assert "--device cpu" in done.stdout


def test_a_result_file_is_never_overwritten(cli):
    done = cli("doctor", "--prove", "--out", cli.write("mine.md", "kept"))
    assert (done.returncode, (cli.folder / "mine.md").read_text()) == (ExitCode.USAGE, "kept")
    [message] = done.stderr.splitlines()
    assert "mine.md" in message
    assert "--out" in message


@pytest.mark.parametrize("rig", ["cuda"], indirect=True)
def test_a_convolution_that_never_ends_is_not_proved(cli, doctor, rig, monkeypatch):
    cli.environ["FAKE_CONVOLUTION"] = "while True: pass"
    monkeypatch.setattr(probes, "LIMITS", replace(probes.LIMITS, deadline_s=6))
    result = doctor(device="cuda", prove=True)
    parts = parts_on("cuda:0", result)
    assert result.exit_code == ExitCode.COULD_NOT_RUN
    assert having("problem", parts) == {WHOLE}
    assert probes.PARTS["convolution"] in having("warning", parts)
    assert re.search("failed: convolution;.*xla$", parts[WHOLE].text)
