import errno
import gzip
import io
import json
import os

import pytest
from log_fixtures import TEXT

from tfrepro.cli import main
from tfrepro.diagnosis.logs.saved import NotTextError
from tfrepro.model import ExitCode

LOG = f"Epoch 1\n{TEXT['oom_device-06']}\n".encode()


@pytest.fixture
def run(capsys, monkeypatch):
    def run(*arguments, stdin=b"", terminal=False, exit_code=ExitCode.OK):
        stream = io.TextIOWrapper(io.BytesIO(stdin))
        stream.isatty = lambda: terminal
        monkeypatch.setattr("sys.stdin", stream)
        assert main(["scan", *map(str, arguments)]) == exit_code
        return capsys.readouterr()

    return run


def kinds(printed):
    return [finding["kind"] for finding in json.loads(printed.out)["findings"]]


def test_the_wording_of_a_finding(run):
    assert run(stdin=LOG).out == (
        "oom_device at line 2, 2 matching lines\n"
        "  log          2019-06-11 09:44:13.452114: E\n"
        "               tensorflow/stream_executor/rocm/rocm_driver.cc:630] failed to\n"
        "               allocate 7.99G (8581545984 bytes) from device: hipError_t(1002)\n"
        "  bytes        8,581,545,984 (7.99 GiB)\n"
        "  next step    TensorFlow retries with less, so this alone need not be fatal.\n"
        "               Check what else holds the GPU's memory. If\n"
        "               TF_FORCE_GPU_ALLOW_GROWTH was not true, as it is by default under\n"
        "               tfrepro, set it.\n"
    )


@pytest.mark.parametrize("content", [LOG, gzip.compress(LOG)], ids=["plain", "gzip"])
def test_json_from_a_file_or_a_pipe(run, tmp_path, content):
    (tmp_path / "log").write_bytes(content)
    out = run(tmp_path / "log", "--json").out
    assert run("-", "--json", stdin=content).out == out
    (finding,) = json.loads(out)["findings"]
    assert list(finding) == ["kind", "line", "line_number", "count", "details", "next_step"]
    assert (finding["kind"], finding["line_number"], finding["count"]) == ("oom_device", 2, 2)


def test_an_unfinished_gzip_is_scanned_with_a_warning(run):
    whole = run("--json", stdin=gzip.compress(LOG))
    unfinished = run("--json", stdin=gzip.compress(LOG)[:-8])
    assert kinds(unfinished) == kinds(whole) == ["oom_device"]
    assert (whole.err, unfinished.err.count("\n")) == ("", 1)


def test_nothing_found(run):
    empty = run("--json")
    assert (kinds(empty), empty.err.count("\n")) == ([], 1)
    healthy = TEXT["none-13"].encode()
    assert run(stdin=healthy).out == run().out != ""
    assert kinds(run("--json", stdin=healthy)) == []
    assert kinds(run("--json", "--expect-gpu", stdin=healthy)) == ["gpu_setup"]


def test_no_escape_reaches_the_terminal(run):
    out = run(stdin=b"\x1b]0;title\x07\x1b[2J\x1bc\xc2\x9b1m " + TEXT["gpu_fault-03"].encode()).out
    assert out.startswith("gpu_fault")
    assert out.replace("\n", "").isprintable()


def test_bad_input_names_its_cause(run, tmp_path):
    def refusal(*arguments, **how):
        out, err = run(*arguments, **how, exit_code=ExitCode.USAGE)
        assert (out, err.count("\n")) == ("", 1)
        return err

    assert f"absent: {os.strerror(errno.ENOENT)}" in refusal(tmp_path / "absent")
    assert os.strerror(errno.EISDIR) in refusal(tmp_path)
    assert str(NotTextError()) in refusal(stdin=b"PK\x03\x04\x14\0" + LOG)
    others = [refusal(terminal=True), refusal(stdin=b"\x1f\x8b" + LOG), refusal(stdin=b"a\x01\x02\0")]
    assert len(set(others)) == 3


def test_a_notebooks_finding_names_its_cell(run, tmp_path):
    cells = [{"cell_type": "markdown"}, {"cell_type": "code", "outputs": [{"text": ["1\n", "Killed\n"]}]}]
    (tmp_path / "n.IPYNB").write_text(json.dumps({"cells": cells}))
    (finding,) = json.loads(run(tmp_path / "n.IPYNB", "--json").out)["findings"]
    assert (finding["kind"], finding["line_number"], finding["details"]["cell"]) == ("oom_host", 2, 2)
    assert "cell 2" in run(tmp_path / "n.IPYNB").out
    assert run(stdin=json.dumps({"cells": cells[:1]}).encode()).err.count("\n") == 1
