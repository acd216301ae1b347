"""What an exported script asks of TensorFlow, seen by a stand-in that prints it."""

import datetime
import subprocess
import sys
from dataclasses import replace

import pytest

from support.attempts import case_of
from tfrepro import catalog
from tfrepro.model import (
    REDACTED,
    Aspect,
    Backend,
    Build,
    ChangedResult,
    Device,
    Diagnosis,
    Evidence,
    Failure,
    Host,
    Limits,
    Outcome,
    Record,
    Rerun,
    Signature,
    TroubledCase,
    Verification,
)
from tfrepro.reports.bundle import issue, script
from tfrepro.reports.bundle.sources import Sources
from tfrepro.reports.bundle.troubles import report_of

GPU = Device(Backend.CUDA, 0, "A100", memory_mib=40960, driver="550.1")
TENSORFLOW = """\
import os
from types import SimpleNamespace as space
print("loaded with", os.environ.get("MINE"), os.environ.get("TF_CPP_MIN_LOG_LEVEL"))
config = space(experimental=space(
    list_physical_devices=lambda kind: [kind],
    VirtualDeviceConfiguration=int,
    set_virtual_device_configuration=print,
    set_memory_growth=lambda *_: 1 / 0,
))
import keras.callbacks
"""
CALLBACKS = """\
class CallbackList:
    def on_epoch_end(self, epoch, logs=None): pass
    def on_train_batch_begin(self, batch, logs=None): pass
    def on_train_batch_end(self, batch, logs=None): pass
    def on_test_batch_end(self, batch, logs=None): pass
"""
BODY = [
    "import os",
    "os.environ.update(MINE='set', TF_CPP_MIN_LOG_LEVEL='3')",
    "import tensorflow as tf",
    "tf.config.experimental.set_memory_growth('GPU', True)",
    "tf.keras.callbacks.CallbackList().on_train_batch_end(0, {'loss': 2})",
]


def record_of(case, **fields):
    evidence = Evidence(1.0, steps=1, build=Build("2.22.0", info={"cuda_version": "12.5"}))
    host, now = Host("Linux", "6", "x86_64", "CPU", 2, 1000), datetime.datetime.now()
    return Record("id", case, 1, now, host, Limits.of(None), Diagnosis(Outcome.TIMEOUT), evidence, **fields)


def run_exported(folder, files):
    stand_ins = {"tensorflow.py": TENSORFLOW, "keras/__init__.py": "", "keras/callbacks.py": CALLBACKS}
    for name, text in (files | stand_ins).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return subprocess.run([sys.executable, folder / "repro.py"], capture_output=True, text=True, check=True)


@pytest.mark.parametrize("source", ["\n".join(BODY), "\n\t".join(["def main():", *BODY]) + "\nmain()"])
def test_the_gpu_cap_and_set_up_come_where_the_script_imports_tensorflow(tmp_path, source):
    case = case_of(device=GPU, memory_bytes=2 << 30, setup=("print('set up', tf.__name__)",))
    lines = run_exported(tmp_path, script.export(record_of(case), Sources(source)).files).stdout.splitlines()
    assert lines[:3] == ["loaded with set 0", "set up tensorflow", "GPU [2048]"]
    assert lines[3].startswith("train step 1 took ")


def test_the_header_pins_what_the_script_uses_and_machine_settings_stay_behind(tmp_path):
    packages = dict.fromkeys(["tensorflow", "keras", "pillow", "nvidia-cudnn-cu12", "tfrepro", "flask"], "9")
    variables = {
        "OMP_NUM_THREADS": "2",
        "CUDA_VISIBLE_DEVICES": "3",
        "CUDA_HOME": "/x",
        "MALLOC_ARENA_MAX": "1",
    }
    record = record_of(case_of(device=GPU, packages=packages), variables=variables)
    export = script.export(record, Sources("# /// script\n# dependencies = []\n# ///\nimport PIL"))
    (tmp_path / "repro.py").write_text(export.files["repro.py"])
    pins = catalog.read_script(tmp_path / "repro.py").dependencies
    assert pins == ("tensorflow[and-cuda]==9", "keras==9", "nvidia-cudnn-cu12==9", "pillow==9")
    assert 'os.environ["OMP_NUM_THREADS"] = "2"' in export.files["repro.py"]
    assert "CUDA_" not in export.files["repro.py"]
    assert export.startup == {"MALLOC_ARENA_MAX": "1"}


def test_a_variable_that_held_a_secret_is_named_and_not_set():
    export = script.export(record_of(case_of(variables={"MY_TOKEN": REDACTED})), Sources(""))
    assert "MY_TOKEN" not in export.files["repro.py"]
    assert len([caveat for caveat in export.caveats if "MY_TOKEN" in caveat]) == 1


@pytest.mark.parametrize(("outcome", "answer"), [(Outcome.TIMEOUT, "Yes"), (Outcome.OK, "No")])
def test_nightly_is_claimed_only_if_a_nightly_showed_the_failure(outcome, answer):
    record = record_of(case_of(device=GPU, packages={"tensorflow": "2.22.0"}))
    nightly = record_of(case_of(device=GPU, packages={"tf-nightly": "2.23.0.dev20261201"}))
    others = ((replace(nightly, result=Diagnosis(outcome)),),)
    subject = TroubledCase(Failure(Signature("timeout"), 1, 1), (record,), record, others=others)
    export = script.export(record, Sources(""))
    text = issue.render(subject, export, Verification(Rerun.NOT_RUN, "no GPU"), {})
    assert f"Nightly?\n\n{answer}\n" in text
    for value in ("CUDA 12.5", "550.1", "A100", "40,960"):
        assert value in text


@pytest.mark.parametrize("prints_memory", [True, False])
def test_a_script_prints_memory_prints_it(tmp_path, prints_memory):
    export = script.export(record_of(case_of()), Sources("kept = b'x' * 2**27"), prints_memory=prints_memory)
    said = run_exported(tmp_path, export.files)
    peaks = [
        int(line.split()[-2]) for line in said.stderr.splitlines() if line.startswith("peak host memory")
    ]
    assert (max(peaks, default=0) >= 128) == prints_memory


def test_a_loop_of_the_scripts_own_gets_no_hook_in_keras():
    record = record_of(case_of())
    texts = [
        script.export(replace(record, evidence=replace(record.evidence, series=series)), Sources(""))
        for series in ("train:1", "function:1:step")
    ]
    assert ["steps=True" in export.files["repro.py"] for export in texts] == [True, False]


@pytest.mark.parametrize(("unit", "method"), [("epoch", "on_epoch_end"), ("step", "on_test_batch_end")])
def test_a_changed_metric_is_printed_although_the_script_is_quiet(tmp_path, unit, method):
    record = record_of(case_of())
    change = ChangedResult(f"Keras fit 1/auc by {unit}", "auc of Keras fit", "", unit, Aspect.VALUES)
    report = report_of(TroubledCase(change, (record,), record))
    source = f"import tensorflow as tf\ntf.keras.callbacks.CallbackList().{method}(40, dict(auc=0.75))"
    export = script.export(record, Sources(source), prints_metrics=report.prints_metrics)
    assert f"{method} 41 auc=0.75" in run_exported(tmp_path, export.files).stdout


def test_the_users_code_comes_early_and_runs_without_the_meter(tmp_path):
    export = script.export(record_of(case_of()), Sources("print('mine')\n"), prints_memory=True)
    text = export.files["repro.py"]
    assert len([line for line in text.splitlines() if line and not line.startswith("#")]) <= 9
    assert run_exported(tmp_path, {"repro.py": text}).stdout == "mine\n"
