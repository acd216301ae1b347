"""Logs as they are kept: compressed, in a container's records, and in notebooks."""

import bz2
import gzip
import io
import json
import lzma
import random
import tarfile
import tracemalloc
import zipfile
import zlib

import pytest
from log_fixtures import TEXT, kinds

import tfrepro
from tfrepro.diagnosis.logs import scan_text
from tfrepro.diagnosis.logs.packing import UnreadableError
from tfrepro.diagnosis.logs.saved import NotTextError
from tfrepro.model import UsageError

LOG = b"Epoch 1\nKilled\n"
OOM = TEXT["oom_device-09"]


class Trickle(io.BytesIO):
    def read(self, size=-1):
        return super().read(7)


def scan(content):
    return tfrepro.scan(io.BytesIO(content))


def places(content):
    return [(finding.kind, finding.line_number) for finding in scan(content).findings]


PACKERS = {
    "gzip": gzip.compress,
    "zlib": zlib.compress,
    "bzip2-1": lambda data: bz2.compress(data, 1),
    "bzip2-9": bz2.compress,
    "xz": lzma.compress,
    "lzma": lambda data: lzma.compress(data, lzma.FORMAT_ALONE),
}


@pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)
def test_a_compressed_log_is_read(pack):
    for content in (
        pack(LOG),
        pack(gzip.compress(LOG)),
        pack(LOG.decode().encode("utf-16")),
        pack(b"") + pack(LOG[:10]) + bz2.compress(LOG[10:]),
        pack(LOG[:8]) + LOG[8:],
    ):
        assert places(content) == [("oom_host", 2)]
        assert tfrepro.scan(Trickle(content)).findings == scan(LOG).findings
        assert not scan(content).cut_short


@pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)
def test_an_unfinished_stream_is_read_as_far_as_it_goes(pack):
    result = scan(pack(LOG + b"loss 0.5\n" * 9)[:-2])
    assert (kinds(result.findings), result.cut_short) == (["oom_host"], True)


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress])
def test_a_log_is_never_unpacked_whole(pack):
    content = pack((b"." * 9999 + b"\n") * 3000 + LOG)
    tracemalloc.start()
    try:
        assert places(content) == [("oom_host", 3002)]
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()


def tar(form):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=form) as archive:
        archive.addfile(tarfile.TarInfo("job.log"))
    return buffer.getvalue()


def zipped():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("job.log", LOG)
    return buffer.getvalue()


NOT_TEXT = {
    "tar": tar(tarfile.PAX_FORMAT),
    "gnu-tar": tar(tarfile.GNU_FORMAT),
    "zip": zipped(),
    "zip-1.0": zipped().replace(b"PK\3\4\x14", b"PK\3\4\n"),
    "zstd": b"\x28\xb5\x2f\xfd\x04\x58\x79\0\0" + LOG,
    "lz4": b"\x04\x22\x4d\x18\x64\x40\xa7" + LOG,
    "compress": b"\x1f\x9d\x90" + LOG,
    "cpio": b"070701" + b"0" * 104 + b"job.log\0" + LOG,
    "tfrecord": len(LOG).to_bytes(8, "little") + b"\x93\xa1\xc4\x7f" + LOG,
    "like-utf-16": b"\x08\0" + random.Random(0).randbytes(600),
    "random": random.Random(0).randbytes(300),
    "after-text": b"Epoch 1\n" * 999 + gzip.compress(LOG),
}


def refusal(content):
    with pytest.raises(UsageError) as error:
        scan(content)
    return error.value.__cause__


@pytest.mark.parametrize("content", NOT_TEXT.values(), ids=NOT_TEXT)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_what_is_not_text_is_refused(content, pack):
    assert type(refusal(pack(content))) is NotTextError


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_each_kind_of_damage_has_its_own_refusal(pack):
    layered = LOG
    for _ in range(9):
        layered = gzip.compress(layered)
    damaged = [
        bz2.compress(LOG)[:30],
        bz2.compress(LOG)[:12] + bytes(99),
        layered,
        b'{"cells": [{"cell_type": "code", "source": "',
        b'{"nbformat": 3, "worksheets": []}',
        b'{"cells": [{"cell_type": "code", "outputs": 3}]}',
    ]
    refusals = [refusal(pack(content)) for content in damaged]
    assert {type(each) for each in refusals} == {UnreadableError}
    assert len(set(map(str, refusals))) == len(damaged)
    assert "cells[0]" in str(refusals[-1])


@pytest.mark.parametrize(
    "content",
    [
        "Caf\xe9 \x1b[0m\nKilled\n".encode("cp1252"),
        "开始\nKilled\n".encode("gbk"),
        "开始\nKilled\n".encode("utf-16"),
        LOG.decode().encode("utf-32-le"),
        f"\ufeff{LOG.decode()}".encode("utf-32-be"),
        bytes(5000) + LOG,
        LOG[:8] + LOG[8:].decode().encode("utf-16-le"),
    ],
)
def test_text_in_any_encoding_is_not_refused(content):
    assert places(content) == [("oom_host", 2)]


def test_a_few_control_characters_are_text():
    result = scan(b"1\x012\x013\n\x03")
    assert (result.findings, result.notes) == ((), ())


def test_findings_beside_binary_data_come_with_a_note():
    result = scan(LOG + gzip.compress(LOG))
    assert kinds(result.findings) == ["oom_host"]
    assert (len(result.notes), scan(LOG).notes) == (1, ())


def docker(text, stream="stderr"):
    record = {"log": text, "stream": stream, "time": "2026-01-02T03:04:05.1Z"}
    return json.dumps(record, separators=(",", ":")).replace("<", "\\u003c").encode() + b"\n"


def cri(text, stream="stderr"):
    tag = "F" if text.endswith("\n") else "P"
    return f"2026-01-02T03:04:05.1Z {stream} {tag} {text.removesuffix(chr(10))}\n".encode()


@pytest.mark.parametrize("record", [docker, cri])
def test_a_containers_log_gives_the_findings_of_its_text(record):
    for name, text in TEXT.items():
        content = b"".join(record(f"\x1b[31m{line}\n") for line in text.split("\n"))
        assert scan(content).findings == scan_text(text), name


@pytest.mark.parametrize("record", [docker, cri])
@pytest.mark.parametrize("bar", ["." * 16384, "\b" * 16383 + "\r"])
def test_a_split_line_is_put_together_around_the_other_stream(record, bar):
    line = " " * (16384 - OOM.index("out of")) + OOM.splitlines()[0] + "\n"
    parts = [record(bar), record(line[:16384]), record("Epoch 2\n", "stdout"), record(line[16384:])]
    content = b"".join([*parts, record("Aborted\n")])
    assert places(content) == [("oom_device", 4), ("native_abort", 5)]
    assert tfrepro.scan(Trickle(content)).findings == scan(content).findings


@pytest.mark.parametrize(
    "content",
    [
        docker("Epoch 1") + docker("Killed") + docker("restarting"),
        b'ream":"stderr"}\n' + docker("1/9\r2/9\nKilled\n") + b'{"log":"cut',
        cri("Epoch 1\n") + cri("Killed"),
        (docker("Epoch 1\n") + docker("Killed\n")).decode().replace("\n", "\r\n").encode("utf-16"),
        gzip.compress(docker("Epoch 1\n") + docker("Killed\n")),
        b'{"metadata": 1}\n{"log": "step 3", "error": "RuntimeError: std::bad_alloc"}\n',
    ],
)
def test_odd_records_hide_nothing(content):
    assert places(content) == [("oom_host", 2)]


SOURCE = ['fail_on("CUDA_ERROR_ILLEGAL_ADDRESS")\n', "Killed\n"]


def notebook(*outputs):
    cells = [
        {"cell_type": "markdown", "source": SOURCE},
        {"cell_type": "code", "source": SOURCE, "outputs": [stream("loss 0.1\nloss")]},
        {"cell_type": "code", "source": SOURCE, "outputs": outputs},
    ]
    return json.dumps({"nbformat": 4, "metadata": {}, "cells": cells}, indent=1).encode()


def stream(text, name="stdout"):
    return {"output_type": "stream", "name": name, "text": text}


def error(name, value, *entries):
    frame = f"Cell \x1b[0;32mIn[1], line 2\x1b[0m\n      1 {SOURCE[0]}----> 2 {SOURCE[1]}"
    return {"output_type": "error", "ename": name, "evalue": value, "traceback": [*entries, frame]}


def test_a_notebooks_source_is_never_read():
    assert scan(notebook()).findings == ()
    assert scan(notebook(error("NameError", "fail_on"))).findings == ()


@pytest.mark.parametrize(
    ("outputs", "kind", "line"),
    [
        ([stream(["Killed\n"])], "oom_host", 1),
        ([stream("1\nKil"), stream("led\n")], "oom_host", 2),
        ([stream("working"), stream("Killed", "stderr")], "oom_host", 2),
        ([error("MemoryError", "", "\x1b[0;31mMemoryError\x1b[0m: ")], "oom_host", 1),
        ([error("ResourceExhaustedError", "Graph execution error:\n\n" + OOM)], "oom_device", 3),
        ([error("OSError", "no", "\x1b[0;31mImportError\x1b[0m: DLL load failed")], "import_failure", 1),
        ([{"output_type": "display_data", "data": {"text/plain": [OOM], "image/png": ""}}], "oom_device", 1),
        ([{"ename": "", "evalue": "", "traceback": [TEXT["native_abort-201"]]}], "native_abort", 1),
    ],
)
def test_a_notebooks_outputs_are_read(outputs, kind, line):
    content = notebook(*outputs)
    for form in (content, gzip.compress(content), content.decode().encode("utf-8-sig")):
        (finding,) = scan(form).findings
        assert (finding.kind, finding.details["cell"], finding.line_number) == (kind, 3, line)
        assert finding.count == 1
