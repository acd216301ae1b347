import ctypes.util
import os
import subprocess

import pytest

from support import gpus
from tfrepro.devices import DeviceChoice, amdgpu, describe_host, discover, parse_choice
from tfrepro.model import Backend, CannotRunError, Device, UsageError


def absence(backend):
    return discover([Backend(backend)]).absent[Backend(backend)]


def set_all(monkeypatch, settings):
    for setting in settings.split():
        name, value = setting.split("=")
        monkeypatch.setenv(name if "_" in name else f"{name}_VISIBLE_DEVICES", value)


@pytest.mark.parametrize(
    ("text", "backend", "index"), [("cpu", "cpu", None), ("CUDA", "cuda", None), ("rocm:12", "rocm", 12)]
)
def test_a_request_is_parsed(text, backend, index):
    assert parse_choice(text) == DeviceChoice(Backend(backend), index)


@pytest.mark.parametrize("text", ["", "gpu", "cpu:0", "cuda:", "cuda:-1", "cuda:0,1", "cuda:²"])
def test_a_bad_request_lists_the_good_ones(text):
    with pytest.raises(UsageError, match="cpu, cuda, cuda:N"):
        parse_choice(text)


def test_without_a_driver_there_is_the_cpu_and_no_process_is_started(machine, monkeypatch):
    monkeypatch.delattr(subprocess, "Popen")
    inventory = discover()
    assert [(d.label, d.name) for d in inventory.devices] == [("cpu", describe_host().cpu)]
    assert {backend: a.broken for backend, a in inventory.absent.items()} == {"cuda": False, "rocm": False}
    with pytest.raises(CannotRunError, match=r"cuda:1.*NVIDIA"):
        inventory.select(parse_choice("cuda:1"))


def test_both_vendors_are_described(machine):
    nvidia, amd = machine.add_nvidia("N", 8192), machine.add_amd("A", 4096)
    inventory = discover()
    assert inventory.absent == {}
    assert inventory.devices[1:] == (
        Device(Backend.CUDA, 0, "N", nvidia.uuid, "0000:3b:00.0", 8192, "sm_80", "550.54.15 (CUDA 12.4)"),
        Device(Backend.ROCM, 0, "A", amd.uuid, "0000:83:00.0", 4096, "gfx90a", "amdgpu 6.8.5"),
    )
    assert [device.label for device in discover([Backend.ROCM]).devices] == ["cpu", "rocm:0"]


def test_a_bare_back_end_is_a_pool(add_gpu, backend, find):
    uuids = [add_gpu().uuid, add_gpu().uuid]
    assert [device.uuid for device in find(backend)] == uuids
    assert [device.uuid for device in find(f"{backend}:1")] == uuids[1:]
    with pytest.raises(CannotRunError, match=f"only {backend}:0, {backend}:1"):
        find(f"{backend}:2")


@pytest.mark.parametrize(
    ("backend", "settings", "expected"),
    [
        ("cuda", "CUDA=2,0", [2, 0]),
        ("cuda", "CUDA=1,7,0", [1]),
        ("cuda", "CUDA=1,-1,0", [1]),
        ("cuda", "CUDA=1,1", [1]),
        ("cuda", "CUDA=GPU-ab02,GPU-ab00c", [2, 0]),
        ("cuda", "ROCR=-1 HIP=-1", [0, 1, 2]),
        ("rocm", "ROCR=2,0", [2, 0]),
        ("rocm", "ROCR=GPU-0AB1,GPU-XX,0", [1]),
        ("rocm", "ROCR=2,0 HIP=1", [0]),
        ("rocm", "ROCR=2,1 CUDA=0", [2]),
        ("rocm", "HIP=1 CUDA=-1", [1]),
        ("rocm", "GPU_DEVICE_ORDINAL=1", [0, 1, 2]),
        ("rocm", "ROCR=1,2 CUDA=1,2 GPU_DEVICE_ORDINAL=1,2 SLURM_JOB_ID=5", [1, 2]),
    ],
)
def test_only_inherited_gpus_are_offered(add_gpu, backend, settings, expected, monkeypatch, find):
    uuids = [add_gpu().uuid for _ in range(3)]
    set_all(monkeypatch, settings)
    assert [(d.index, uuids.index(d.uuid)) for d in find(backend)] == list(enumerate(expected))


@pytest.mark.parametrize(
    ("backend", "settings", "cause", "broken"),
    [
        ("cuda", "CUDA=", "CUDA_VISIBLE_DEVICES=''", False),
        ("cuda", "CUDA=NoDevFiles", "CUDA_VISIBLE_DEVICES='NoDevFiles'", False),
        ("cuda", "CUDA=2", "CUDA_VISIBLE_DEVICES='2'", True),
        ("cuda", "CUDA=GPU-ab", "CUDA_VISIBLE_DEVICES='GPU-ab'", True),
        ("rocm", "ROCR=-1", "ROCR_VISIBLE_DEVICES='-1'", False),
        ("rocm", "HIP= CUDA=0", "HIP_VISIBLE_DEVICES=''", False),
        ("rocm", "CUDA=", "CUDA_VISIBLE_DEVICES=''", False),
        ("rocm", "CUDA=GPU-ab00cdef", "HIP obeys", False),
        ("rocm", "ROCR=1 HIP=1", "only one", True),
    ],
)
def test_a_hidden_gpu_is_blamed_on_the_variable(add_gpu, backend, settings, cause, broken, monkeypatch):
    add_gpu(), add_gpu()
    set_all(monkeypatch, settings)
    found = absence(backend)
    assert cause in found.reason + found.advice
    assert found.broken is broken


@pytest.mark.parametrize(
    "cure", ["CUDA_DEVICE_ORDER=PCI_BUS_ID", "SLURM_STEP_GPUS=1", "CUDA=GPU-ab01", "CUDA=1,0"]
)
def test_an_index_among_different_models_is_not_guessed(machine, monkeypatch, find, cure):
    machine.add_nvidia("Slow")
    machine.add_nvidia("Fast")
    set_all(monkeypatch, "CUDA=1")
    assert "ambiguous" in absence("cuda").reason
    set_all(monkeypatch, cure)
    assert find("cuda")[0].name == "Fast"


def test_mig_instances_are_the_devices(machine, monkeypatch, find):
    card = machine.add_nvidia()
    first, second = card.add_instance(1024).uuid, card.add_instance(2048).uuid
    assert [(d.uuid, d.memory_mib) for d in find("cuda")] == [(first, 1024), (second, 2048)]
    for value, uuid in {second: second, f"MIG-{card.uuid}/2/0": second, "0": first, card.uuid: first}.items():
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", value)
        assert [device.uuid for device in find("cuda")] == [uuid]


@pytest.mark.parametrize(
    ("state", "cause"), [({"mig": 1}, "MIG mode"), ({"compute_mode": 2}, "prohibited"), ({"lost": 1}, "lost")]
)
def test_an_unusable_nvidia_gpu_keeps_its_index(machine, monkeypatch, find, state, cause):
    machine.add_nvidia().set(**state)
    healthy = machine.add_nvidia()
    assert [(device.label, device.uuid) for device in find("cuda")] == [("cuda:1", healthy.uuid)]
    with pytest.raises(CannotRunError, match=cause):
        find("cuda:0")
    set_all(monkeypatch, "CUDA=0")
    assert cause in absence("cuda").reason


def test_a_withheld_gpu_is_not_counted(machine, monkeypatch, find):
    machine.add_nvidia().misbehave("nvmlDeviceGetHandleByIndex_v2", gpus.NO_PERMISSION)
    machine.add_amd().render_node.unlink()
    ours = [machine.add_nvidia().uuid, machine.add_amd().uuid]
    set_all(monkeypatch, "CUDA=0 ROCR=0")
    assert [device.uuid for device in find("cuda") + find("rocm")] == ours


@pytest.mark.parametrize(
    ("action", "cause"),
    [(gpus.VERSION_MISMATCH, "reboot"), (gpus.DRIVER_NOT_LOADED, "kernel module"), ("crash", "crashed")],
)
def test_a_broken_nvidia_driver_is_explained(machine, action, cause):
    machine.add_nvidia()
    machine.misbehave("nvmlInitWithFlags", action)
    found = absence("cuda")
    assert found.broken
    assert cause in found.reason + found.advice


def test_a_container_without_the_nvml_library_is_told_how_to_get_it(machine):
    if ctypes.util.find_library("nvidia-ml"):
        pytest.skip("this machine has the real library")
    gpus.write(machine.sysfs / "module/nvidia/version", "550.54.15")
    found = absence("cuda")
    assert (found.broken, "--gpus all" in found.advice) == (True, True)


def test_unsupported_details_are_left_empty(machine, find):
    nvidia = machine.add_nvidia()
    for function in ("GetMemoryInfo", "GetPciInfo_v3", "GetMigMode", "GetCudaComputeCapability"):
        nvidia.misbehave(f"nvmlDevice{function}", gpus.NOT_SUPPORTED)
    amd = machine.add_amd("", unique_id=0, gfx_target_version=120001)
    (amd.folder / "mem_info_vram_total").unlink()
    (cuda,), (rocm,) = find("cuda"), find("rocm")
    assert (cuda.uuid, cuda.memory_mib, cuda.bus_id, cuda.architecture) == (nvidia.uuid, None, None, None)
    assert (rocm.name, rocm.uuid, rocm.memory_mib) == ("AMD gfx1201 [1002:740f]", None, None)


@pytest.mark.parametrize(("backend", "vendor"), [("cuda", "0x10de"), ("rocm", "0x1002")])
def test_hardware_without_a_driver_is_broken(machine, backend, vendor):
    machine.add_pci_gpu(vendor)
    assert absence(backend).broken


@pytest.mark.parametrize("node", ["kfd", "dri/renderD128"])
def test_an_amd_device_file_must_be_there_and_open(machine, monkeypatch, node):
    machine.add_amd()
    # Not chmod, which does not bind root.
    monkeypatch.setattr(amdgpu, "can_open", lambda path: path != machine.dev / node)
    closed = amdgpu.find().absence.reason
    assert "permission" in closed
    assert str(machine.dev / node) in closed
    (machine.dev / node).unlink()
    assert "missing" in absence("rocm").reason
    assert str(machine.dev / node) in absence("rocm").reason


def test_hanging_drivers_are_given_up_on(machine, monkeypatch):
    machine.add_nvidia().hang()
    amd = machine.add_amd()
    amd.hang(amd.node / "properties")
    monkeypatch.setenv("TFREPRO_DRIVER_TIMEOUT", "1")
    absent = discover().absent
    for backend in ("cuda", "rocm"):
        assert absent[backend].broken
        assert " 1 s" in absent[backend].reason


@pytest.mark.parametrize("value", ["soon", "0", "nan", "inf"])
def test_a_bad_driver_timeout_is_refused(machine, monkeypatch, value):
    monkeypatch.setenv("TFREPRO_DRIVER_TIMEOUT", value)
    with pytest.raises(UsageError, match="TFREPRO_DRIVER_TIMEOUT"):
        discover()


def test_the_host_counts_only_the_cores_it_may_use():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert describe_host().cores == 1
    finally:
        os.sched_setaffinity(0, allowed)
