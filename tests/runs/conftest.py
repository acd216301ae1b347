import contextlib
import os
import sys
import types
from unittest import mock

import pytest

import tfrepro
from support import fake_tensorflow, gpus


@pytest.fixture(params=["cuda", "rocm"])
def rig(request, cli, tmp_path):
    """A stand-in GPU of each vendor in turn, with a stand-in TensorFlow."""
    with gpus.Machine(tmp_path / "machine") as machine:
        add = machine.add_nvidia if request.param == "cuda" else machine.add_amd
        gpu = add()
        site = fake_tensorflow.install(tmp_path / "site")
        cli.environ = machine.environ(PYTHONPATH=site, FAKE_BUILD=request.param, COLUMNS="80")
        cli.write("pyproject.toml", '[tool.tfrepro]\nwritable = ["machine"]')  # the stand-in driver's state
        yield types.SimpleNamespace(backend=request.param, gpu=gpu, add=add, machine=machine, site=site)


@pytest.fixture
def doctor(cli):
    """`tfrepro.doctor` in the command's folder and with its variables, since the command stores no notes."""

    def call(**keywords):
        variables = {name: os.fspath(value) for name, value in cli.environ.items()}
        with mock.patch.dict(os.environ, variables, clear=True), contextlib.chdir(cli.folder):
            return tfrepro.doctor(env=sys.executable, **keywords)

    return call
