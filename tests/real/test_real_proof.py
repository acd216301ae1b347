"""The probe's and the proof's own workloads, on real TensorFlow."""

import pytest

import tfrepro

pytestmark = pytest.mark.tensorflow


@pytest.mark.long
def test_doctor_proves_the_cpu(tmp_path, tensorflow_python):
    done = tfrepro.doctor(device="cpu", env=tensorflow_python, prove=True, out=tmp_path / "proof.md")
    said = {note.subject: note.text for note in done.notes}
    assert said["tensorflow on cpu"].endswith(
        "passed arithmetic, a convolution and its gradients, an XLA compile"
    )
    assert (
        said["the whole path on cpu"]
        == "proved: arithmetic, convolution, xla, hang, stacks, kill, recovery, memory cap"
    )
    assert (done.exit_code, "memory cap on cpu" in done.file.read_text()) == (0, True)
