"""The probe's and the proof's own workloads, on real TensorFlow."""

import pytest

import tfrepro
from support.answers import notes_by_subject
from tfrepro.model import ExitCode
from tfrepro.runner import probes

pytestmark = pytest.mark.tensorflow


@pytest.mark.long
def test_doctor_proves_the_cpu(tmp_path, tensorflow_python):
    done = tfrepro.doctor(device="cpu", env=tensorflow_python, prove=True, out=tmp_path / "proof.md")
    assert done.exit_code == ExitCode.OK
    notes = notes_by_subject(done)
    for part in ("tensorflow", "hang", "stacks", "kill", "recovery", "memory cap", "the whole path"):
        assert notes[f"{part} on cpu"].status == "ok"
        assert f"{part} on cpu" in done.file.read_text()
    for probed in probes.PARTS.values():
        assert probed in notes["tensorflow on cpu"].text
