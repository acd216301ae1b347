"""Damage a stored run. What is damaged is named, never believed, and the rest opens."""

import json
import random
import re
import shutil

import pytest

from tfrepro import store
from tfrepro.cli import main


def rewritten(change):
    return lambda path: path.write_bytes(change(path.read_bytes()))


def become_a_folder(path):
    path.unlink()
    path.mkdir()


def become_its_neighbour(path):
    shutil.copy(next(other for other in path.parents[1].glob(f"*/{path.name}") if other != path), path)


ANY_FILE = {
    "emptied": rewritten(lambda data: b""),
    "cut short": rewritten(lambda data: data[: len(data) // 2].rstrip()),
    "zeroed": rewritten(lambda data: bytes(len(data))),
    "noise": rewritten(lambda data: random.Random(0).randbytes(len(data))),
    "a folder": become_a_folder,
}
ANY_JSON = ANY_FILE | {
    "not an object": rewritten(lambda data: b"[1]"),
    "nested without end": rewritten(lambda data: b"[" * 100_000),
    "written twice": rewritten(lambda data: data * 2),
    "from a later release": rewritten(lambda data: data.replace(b'"format": 1', b'"format": 99')),
}
RECORD = ANY_JSON | {
    "removed": lambda path: path.unlink(),
    "another verdict": rewritten(lambda data: data.replace(b'"reproduced"', b'"not_reproduced"')),
    "a misspelt field": rewritten(lambda data: data.replace(b'"verdict"', b'"verdicu"')),
    "another attempt's": become_its_neighbour,
}


@pytest.fixture
def out(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "out")


@pytest.mark.parametrize("how", RECORD)
def test_a_damaged_record_is_named_and_the_rest_opens(out, how):
    victim, *rest = store.load(out).records
    RECORD[how](store.attempt_folder(out, victim.id) / "record.json")
    run = store.load(out)
    assert (list(run.damaged), list(run.records), run.exit_code) == ([victim.id], rest, 3)


def test_no_flipped_bit_changes_what_a_record_says(out):
    whole = store.load(out).records
    path = store.attempt_folder(out, whole[0].id) / "record.json"
    data, chance = path.read_bytes(), random.Random(0)
    for _ in range(300):
        flipped = bytearray(data)
        flipped[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
        path.write_bytes(flipped)
        run = store.load(out)
        assert (run.records, list(run.damaged)) in [(whole, []), (whole[1:], [whole[0].id])]


def test_a_change_of_layout_is_not_damage(out):
    whole = store.load(out)
    for path in out.glob("attempts/*/record.json"):
        path.write_text(json.dumps(json.loads(path.read_text()), indent=4, sort_keys=True), newline="\r\n")
    assert store.load(out) == whole


def test_a_copied_attempt_does_not_count_twice(out):
    whole = store.load(out).records
    shutil.copytree(store.attempt_folder(out, whole[0].id), out / "attempts/copy")
    run = store.load(out)
    assert (run.records, list(run.damaged)) == (whole, ["copy"])


def test_every_table_names_the_damage_and_resume_makes_only_those_attempts_again(cli, out):
    first, *rest, last = cli.records()
    for victim, how in ((first, "another verdict"), (last, "zeroed")):
        RECORD[how](store.attempt_folder(out, victim.id) / "record.json")
    shutil.copytree(store.attempt_folder(out, last.id), out / "damaged" / last.id)  # an earlier rescue
    done = cli("report", out)
    assert (done.returncode, len(cli.rows())) == (3, 2)
    for text in (done.stdout, *((out / n).read_text() for n in ("results.md", "junit.xml", "report.html"))):
        assert all(victim.id[-6:] in text for victim in (first, last))
    assert cli("run", "--out", out, "--resume").returncode == 0
    assert (len(cli.records()), cli.records()[1:3]) == (4, rest)
    assert len(list(out.glob("damaged/*/log.txt"))) == 3


@pytest.mark.parametrize("name", ["steps.csv", "samples.csv"])
@pytest.mark.parametrize("how", ANY_FILE)
def test_a_damaged_series_is_named_and_costs_no_record(out, name, how):
    whole = store.load(out)
    ANY_FILE[how](store.attempt_folder(out, whole.records[0].id) / name)
    assert store.load(out) == whole
    with pytest.raises(store.Unreadable, match=name):
        store.load_timeline(out, whole.records[0])


def test_a_damaged_series_costs_the_page_only_its_charts(out):
    ANY_FILE["cut short"](next(out.glob("attempts/*/steps.csv")))
    assert main(["report", str(out)]) == 0
    page = (out / "report.html").read_text()
    assert len(re.findall(r"steps\.csv[^<]*damaged", page)) == 1
    assert "<svg" in page


@pytest.mark.parametrize("how", ANY_JSON)
def test_a_damaged_manifest_is_one_line_and_nothing_is_touched(out, capsys, how):
    ANY_JSON[how](out / "run.json")
    before = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    for command in (["report"], ["run", "--device", "cpu", "--resume", "--out"]):
        assert main([*command, str(out)]) == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert str(out) in line
    assert {path: path.read_bytes() for path in out.rglob("*") if path.is_file()} == before


def test_the_least_manifest_of_the_docs_opens_the_attempts_again(out):
    whole = store.load(out).records
    (out / "run.json").write_text('{"format": 1, "created": "2026-01-01T00:00:00Z", "tfrepro": ""}')
    assert main(["report", str(out)]) == 0
    assert sorted(store.load(out).records, key=whole.index) == list(whole)
