"""A suffix means the same in any case."""

import json

import pytest

from tfrepro import catalog
from tfrepro.model import SourceKind


@pytest.mark.parametrize(
    ("name", "text", "kind"),
    [
        ("n.IPYNB", json.dumps({"cells": []}), SourceKind.NOTEBOOK),
        ("m.Keras", "", SourceKind.MODEL),
        ("m.HDF5", "", SourceKind.MODEL),
        ("train.PY", "print(1)", SourceKind.SCRIPT),
        ("test_a.PY", "seed(0)\ndef test_a(): pass", SourceKind.TEST),
        ("checks.PY", "unittest.main()", SourceKind.UNITTEST),
    ],
)
def test_a_target_is_known_by_its_suffix(tmp_path, name, text, kind):
    (tmp_path / name).write_text(text)
    [script] = catalog.find([name], tmp_path)
    assert script.kind is kind
