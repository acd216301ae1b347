import os
import subprocess
import sys
import venv

import pytest

from support import gpus
from tfrepro.devices import CONTROLLED_VARIABLES, check_overrides, launch_variables
from tfrepro.model import Backend, CannotRunError, Device, Environment, UsageError

CPU = Device(Backend.CPU)
GPUS = [Device(Backend.CUDA, 0, uuid="GPU-1"), Device(Backend.ROCM, 0, uuid="GPU-2")]


def launch(device, base=(), python=sys.executable, memory_bytes=None, cache_dir=None, **more):
    environment = Environment("test", str(python))
    return launch_variables(
        device, dict(base), environment=environment, memory_bytes=memory_bytes, cache_dir=cache_dir, **more
    )


@pytest.mark.parametrize(
    ("device", "expected"), [(CPU, []), (GPUS[0], ["cuda:0"]), (GPUS[1], ["rocm:0"])], ids=str
)
def test_an_attempt_discovers_its_own_device_and_no_other(machine, find, device, expected):
    for _ in range(2):
        machine.add_nvidia(), machine.add_amd()
    device = find(device.backend)[-1]
    code = "from tfrepro.devices import discover\nfor d in discover().devices[1:]: print(d.label, d.uuid)"
    variables = launch(device, machine.environ(HIP_VISIBLE_DEVICES="1", GPU_DEVICE_ORDINAL="1"))
    output = subprocess.check_output([sys.executable, "-c", code], env=variables, text=True)
    assert output.splitlines() == [f"{label} {device.uuid}" for label in expected]
    assert "GPU_DEVICE_ORDINAL" not in variables


def test_a_fake_workload_finds_its_gpu_and_frees_it_by_ending(machine, pair, eventually):
    gpu, device = pair
    code = gpus.PRELUDE + "gpu.hold(500); print(gpu.uuid)"
    output = subprocess.check_output([sys.executable, "-c", code], env=launch(device, os.environ), text=True)
    assert output.strip() == device.uuid
    eventually(lambda: (gpu.state / "ledger").read_text().strip() == "{}")


@pytest.mark.parametrize("unique_id", [0, 77], ids=["no UUID", "shared UUID"])
def test_an_amd_gpu_without_its_own_uuid_is_pinned_by_the_runtimes_index(
    machine, monkeypatch, find, unique_id
):
    cards = [machine.add_amd(unique_id=unique_id) for _ in range(3)]
    cards[0].render_node.unlink()
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "1")
    (device,) = find("rocm")
    assert (device.index, device.bus_id) == (0, "0000:85:00.0")
    assert launch(device)["ROCR_VISIBLE_DEVICES"] == "1"
    cards[2].render_node.unlink()
    with pytest.raises(CannotRunError, match="cannot pin rocm:0"):
        launch(device)


def test_the_cpu_cap_uses_the_bfc_allocator():
    capped = launch(CPU, {"KEPT": "1"}, memory_bytes=2 << 30)
    assert (capped["TF_CPU_ALLOCATOR_USE_BFC"], capped["TF_CPU_BFC_MEM_LIMIT_IN_MB"]) == ("true", "2048")
    assert capped["KEPT"] == "1"
    assert set(launch(CPU)) <= CONTROLLED_VARIABLES


@pytest.mark.parametrize("device", GPUS, ids=str)
def test_a_gpu_grows_its_memory_and_keeps_to_a_cap(device):
    base = {"TF_GPU_ALLOCATOR": "cuda_malloc_async"}
    assert launch(device, base)["TF_GPU_ALLOCATOR"] == "cuda_malloc_async"
    capped = launch(device, base, memory_bytes=1 << 30)
    assert capped["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"
    assert not {"TF_GPU_ALLOCATOR", "TF_CPU_BFC_MEM_LIMIT_IN_MB"} & set(capped)


@pytest.mark.parametrize(("given", "used"), [("false", "false"), ("", None)])
def test_growth_can_be_turned_off_or_left_to_tensorflow(given, used):
    assert launch(GPUS[0], {"TF_FORCE_GPU_ALLOW_GROWTH": given}).get("TF_FORCE_GPU_ALLOW_GROWTH") == used


@pytest.mark.parametrize(("device", "name"), [(GPUS[0], "CUDA_CACHE_PATH"), (GPUS[1], "MIOPEN_USER_DB_PATH")])
def test_cold_caches_are_new_each_time_and_warm_ones_are_left(tmp_path, device, name):
    base = {
        name: "/warm",
        "XLA_FLAGS": '--a=1 --xla_gpu_kernel_cache_file="/x y" --xla_gpu_load_autotune_results_from=/z --b',
        "TF_XLA_FLAGS": "--tf_xla_persistent_cache_directory=/c",
    }
    assert base.items() <= launch(device, base).items()
    first, second = (launch(device, base, cache_dir=tmp_path / "caches") for _ in range(2))
    assert first[name] != second[name]
    assert os.path.dirname(first[name]) == str(tmp_path / "caches")
    assert os.listdir(first[name]) == []
    assert first["XLA_FLAGS"] == "--a=1 --b"
    assert "TF_XLA_FLAGS" not in first


def test_wheel_libraries_and_ptxas_come_first_on_the_paths(tmp_path):
    venv.create(tmp_path, symlinks=True)
    (site,) = tmp_path.glob("lib/python*/site-packages")
    sysdeps = "_rocm_sdk_core/lib/rocm_sysdeps/lib"
    for folder in ("nvidia/cudnn/lib", "nvidia/cusolver/lib", "nvidia/cuda_nvcc/bin", sysdeps):
        (site / folder).mkdir(parents=True)
    cuda, rocm = (launch(gpu, {"PATH": "/usr/bin"}, python=tmp_path / "bin/python") for gpu in GPUS)
    assert cuda["LD_LIBRARY_PATH"] == f"{site}/nvidia/cudnn/lib:{site}/nvidia/cusolver/lib"
    assert cuda["PATH"] == f"{site}/nvidia/cuda_nvcc/bin:/usr/bin"
    assert (rocm["LD_LIBRARY_PATH"], rocm["PATH"]) == (
        f"{site}/_rocm_sdk_core/lib:{site}/{sysdeps}",
        "/usr/bin",
    )


def test_wheels_that_are_installed_between_two_attempts_are_found(tmp_path):
    venv.create(tmp_path, symlinks=True)
    (site,) = tmp_path.glob("lib/python*/site-packages")
    assert "LD_LIBRARY_PATH" not in launch(GPUS[0], python=tmp_path / "bin/python")
    (tmp_path / "more/nvidia/cudnn/lib").mkdir(parents=True)
    (site / "more.pth").write_text(str(tmp_path / "more"))
    variables = launch(GPUS[0], python=tmp_path / "bin/python")
    assert variables["LD_LIBRARY_PATH"] == f"{tmp_path}/more/nvidia/cudnn/lib"


def test_a_relative_import_path_starts_at_the_attempts_folder(tmp_path):
    for name in ("one", "two"):
        (tmp_path / name / "site/nvidia/cudnn/lib").mkdir(parents=True)
        variables = launch(GPUS[0], {"PYTHONPATH": "site"}, directory=str(tmp_path / name))
        assert variables["LD_LIBRARY_PATH"].startswith(f"{tmp_path}/{name}/site/nvidia/cudnn/lib")


def test_a_missing_interpreter_or_an_unusable_cache_folder_is_named(tmp_path):
    with pytest.raises(CannotRunError, match="/gone"):
        launch(GPUS[0], python=tmp_path / "gone")
    (tmp_path / "file").touch()
    with pytest.raises(CannotRunError, match="cold caches"):
        launch(GPUS[0], cache_dir=tmp_path / "file")


@pytest.mark.parametrize("name", sorted(CONTROLLED_VARIABLES))
def test_an_override_may_not_undo_the_pinning(name):
    with pytest.raises(UsageError, match=f"{name}.*device"):
        check_overrides({name: "0"})


@pytest.mark.parametrize(
    "override", [{"TF_GPU_ALLOCATOR": "cuda_malloc_async"}, {"TF_CPU_ALLOCATOR_USE_BFC": "0"}]
)
def test_an_override_may_not_undo_a_cap(override):
    check_overrides(override)
    with pytest.raises(UsageError, match="memory cap"):
        check_overrides(override, capped=True)
