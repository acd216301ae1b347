"""Splitting a run, and merging the parts."""

import datetime
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from support.cli import Cli
from tfrepro import cli as command
from tfrepro import runner, store
from tfrepro.diagnosis import not_run
from tfrepro.model import Outcome, RunOptions
from tfrepro.reports.summary import Grid

BODY = "for _ in range(8):\n    step(examples=1)\nassert not bug"
SHARDS = ("s1", "s2", "s3")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Two repros over three shards, so that the last is empty."""
    cli = Cli(tmp_path_factory.mktemp("shards"))
    scripts = [cli.repro(name, BODY, top=f"# {name}") for name in ("b.py", "a.py")]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(cli.folder)
        for number, out in enumerate(SHARDS, 1):
            options = ["--env", sys.executable, "--device", "cpu", "--shard", f"{number}/3", "--out", out]
            assert command.main(["run", *scripts, *options]) == 0
    return cli.folder


@pytest.fixture
def tfrepro(made, tmp_path, monkeypatch, capsys):
    shutil.copytree(made, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def call(*args):
        capsys.readouterr()
        code = command.main(args)
        return code, " ".join("".join(capsys.readouterr()).split())

    return call


def contents(folder):
    return {
        path: path.read_bytes() for name in SHARDS for path in (folder / name).rglob("*.*") if path.is_file()
    }


def rewrite(folder, change):
    """As if the attempts had been made otherwise."""
    for record in store.load(folder).records:
        store.write_json(store.attempt_folder(folder, record.id) / "record.json", change(record))


def on_other_hardware(record):
    return replace(record, case=replace(record.case, device=replace(record.case.device, name="Other CPU")))


@pytest.mark.parametrize("count", [1, 2, 5, 40])
def test_shards_part_the_suite_and_keep_each_repro_whole(count):
    def labels(shard, *devices):
        selection = runner.select(RunOptions(device=devices, env=("2.19.1", "default"), shard=shard), Path())
        return [
            (entry.workload.name, side.spec.label, entry.workload.label) for entry, side in selection.cases()
        ]

    parts = [labels(f"{index}/{count}", "cpu") for index in range(1, count + 1)]
    assert sorted(case for part in parts for case in part) == sorted(labels(None, "cpu"))
    units = [{case[:2] for case in part} for part in parts]
    assert sum(map(len, units)) == len(set().union(*units))
    assert max(map(len, units)) - min(map(len, units)) <= 1


def test_a_merge_is_a_whole_run_and_leaves_its_parts_alone(tfrepro, cli, tmp_path):
    assert [[row["repro"] for row in cli.rows(out)] for out in SHARDS] == [["a", "a"], ["b", "b"], []]
    before = contents(tmp_path)
    code, said = tfrepro("report", "s3", "s2", "s1", "./s1", "--out", "all")
    assert (code, store.load(tmp_path / "all").manifest.notes) == (0, ())
    assert store.load(tmp_path / "all").manifest.missing == ()
    assert "4 attempts" in said
    assert cli.rows("all") == cli.rows("s1") + cli.rows("s2")
    assert "b/bad" in (tmp_path / "all/report.html").read_text()
    assert contents(tmp_path) == before
    for name in SHARDS:
        shutil.rmtree(tmp_path / name)
    assert "b/bad" in tfrepro("compare", "all", "all")[1]
    code, said = tfrepro("bundle", "all", "b/bad")
    assert code == 0, said
    code, said = tfrepro("run", "--resume", "--out", "all")
    assert code == 2
    assert "merged" in said


def test_a_missing_shard_is_named_and_its_cases_are_outstanding(tfrepro, tmp_path):
    code, _ = tfrepro("report", "s1", "s3", "--out", "all")
    merged = store.load(tmp_path / "all")
    assert (code, merged.manifest.missing, merged.outstanding) == (3, ("2/3",), 2)
    for name in ("results.md", "report.html"):
        assert " 2/3" in (tmp_path / "all" / name).read_text()


def test_a_missing_shard_counts_even_if_no_other_runner_had_its_device(tfrepro, cli):
    cli.repro("gpu.py", BODY)
    source = (cli.folder / "gpu.py").read_text()
    for variant in ("bad]\n", "good]\n"):
        source = source.replace(variant, f'{variant}# devices = ["rocm"]\n')
    cli.write("gpu.py", source)
    assert tfrepro("run", "a.py", "gpu.py", "--env", sys.executable, "--shard", "1/2", "--out", "one")[0] == 0
    code, said = tfrepro("report", "one", "--out", "all")
    assert (code, store.load(cli.folder / "all").manifest.missing) == (3, ("2/2",))
    assert "2/2" in said


def test_a_late_shard_completes_an_earlier_merge(tfrepro, cli, tmp_path):
    assert tfrepro("report", "s1", "--out", "early")[0] == 3
    code, said = tfrepro("report", "early", "s3", "--out", "later")
    assert (code, store.load(tmp_path / "later").manifest.missing) == (3, ("2/3",)), said
    assert said.count("2/3") == 1
    assert tfrepro("report", "later", "s2", "--out", "all")[0] == 0
    assert len(cli.rows("all")) == 4
    manifest = store.load(tmp_path / "all").manifest
    assert (manifest.missing, manifest.notes) == ((), ())
    said = tfrepro("report", "all", "s1", "--out", "again")[1]
    assert store.load(tmp_path / "again").manifest.missing == ()
    assert "2/3" not in said


def test_a_second_try_cannot_hide_a_reproduction(tfrepro, cli, tmp_path):
    shutil.copytree(tmp_path / "s1", tmp_path / "lucky")
    healthy = store.load(tmp_path / "s1").records[1].result
    rewrite(tmp_path / "lucky", lambda record: replace(record, result=healthy))
    assert tfrepro("report", "lucky", *SHARDS, "--out", "all")[0] == 0
    assert cli.rows("all")[0]["verdict"] == "reproduced"


def test_a_shard_that_ran_twice_counts_once_and_cannot_hide_a_failure(tfrepro, cli, tmp_path):
    shutil.copytree(tmp_path / "s1", tmp_path / "again")
    code, said = tfrepro("report", *SHARDS, "again", "--out", "all")
    assert (code, len(cli.rows("all"))) == (0, 4)
    [left_out] = store.load(tmp_path / "all").manifest.notes
    assert re.search(r"\b2\b.*\bagain\b", left_out)
    assert left_out in said
    failure = lambda r: replace(r.result, outcome=Outcome.CRASH, verdict="other_failure")  # noqa: E731
    rewrite(tmp_path / "again", lambda record: replace(record, result=failure(record)))
    assert tfrepro("report", *SHARDS, "again", "--out", "worse")[0] == 1


def test_differences_are_named(tfrepro, tmp_path):
    manifest = store.load(tmp_path / "s2").manifest
    options, sources = replace(manifest.options, stall=5.0), manifest.sources | {"a": "f" * 64}
    store.write_json(tmp_path / "s2/run.json", replace(manifest, options=options, sources=sources))
    rewrite(tmp_path / "s2", on_other_hardware)
    said = tfrepro("report", *SHARDS)[1]
    [table] = tmp_path.glob("results/*/results.csv")
    notes = store.load(table.parent).manifest.notes
    stall, source, hardware = notes
    assert re.search(r"--stall.*s1.*s3.*5\.0.*s2", stall)
    assert re.search(r"\ba\b.*ffffffff", source)
    assert re.search(r"cpu.*Other CPU", hardware)
    for note in notes:
        assert note in said
    assert "cpu: Other CPU" in said


def test_no_ratio_is_taken_across_hardware(made):
    run = store.load(made / "s1")
    bad, good = run.records
    assert next(iter(Grid(run).cells.values())).control
    options = replace(run.manifest.options, executor="slurm")
    grid = Grid(
        replace(run, manifest=replace(run.manifest, options=options), records=(bad, on_other_hardware(good)))
    )
    assert next(iter(grid.cells.values())).control is None
    assert any("different hardware" in line for line in grid.warnings())


def test_a_damaged_attempt_is_still_named(tfrepro, cli, tmp_path):
    record = next(tmp_path.glob("s2/attempts/*/record.json"))
    record.write_text("{")
    code, said = tfrepro("report", *SHARDS, "--out", "all")
    assert (code, len(cli.rows("all"))) == (3, 3)
    assert list(store.load(tmp_path / "all").damaged) == [record.parent.name]
    assert record.parent.name in said


def test_what_cannot_be_merged_or_resumed_is_refused(tfrepro, tmp_path):
    shutil.copytree(tmp_path / "s1", tmp_path / "edited")
    edit = lambda case: replace(case, workload=replace(case.workload, sha256="0" * 64))  # noqa: E731
    rewrite(tmp_path / "edited", lambda record: replace(record, case=edit(record.case)))
    before = contents(tmp_path)
    for args, named in {
        "report s1 edited --out all": "a/bad.*sources",
        "report s1 nothing --out all": "nothing",
        "report s1 s2 --out s1/all": "s1.*--out",
        "report s1 s2 --out s3": "s3.*already",
        "run --resume --out s1 --shard 2/3": "--shard.*1/3",
        "run --resume --out s1 --executor slurm": "--executor.*local",
    }.items():
        code, said = tfrepro(*args.split())
        assert code == 2
        assert re.search(named, said)
    assert contents(tmp_path) == before
    assert not (tmp_path / "all").exists()


def test_a_resumed_shard_keeps_to_its_share(tfrepro, cli):
    assert tfrepro("run", "b.py", "a.py", "--resume", "--out", "s2", "--repeat", "2")[0] == 0
    assert [row["repro"] for row in cli.rows("s2")] == ["b"] * 4
    assert tfrepro("run", "--resume", "--out", "s3")[0] == 0


def test_a_shard_is_not_dealt_anew_by_resuming_with_fewer_scripts(tfrepro):
    code, text = tfrepro("run", "b.py", "--resume", "--out", "s2", "--repeat", "2")
    assert code == 2
    assert re.search("shard.*scripts", text)
    assert tfrepro("run", "--resume", "--out", "s2", "--repeat", "2")[0] == 0
    assert len(store.load(Path("s2")).records) == 4


def test_a_merged_run_keeps_the_modules_beside_a_script(tfrepro, cli):
    cli.write("parts.py", "SIZE = 1")
    script = cli.write("train.py", "import parts")
    assert tfrepro("run", script, "--env", sys.executable, "--device", "cpu", "--out", "own")[0] == 0
    assert tfrepro("report", "own", "--out", "merged")[0] == 0
    (record,) = cli.records("merged")
    assert store.load_modules(Path("merged"), record.case.workload) == {"parts.py": "SIZE = 1"}


def test_a_retry_replaces_an_obstructed_attempt_even_if_its_clock_is_behind(tfrepro):
    folder, record = Path("s1"), store.load(Path("s1")).records[0]
    later = record.started + datetime.timedelta(hours=1)
    lost = store.attempt_folder(folder, "lost")
    lost.mkdir()
    store.write_json(lost / "record.json", replace(record, id="lost", started=later, result=not_run("lost")))
    assert tfrepro("report", "s1")[0] == 0
