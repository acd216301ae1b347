import json
import os
import signal
import sys

import junitparser
import pytest

from support.cli import eventually
from tfrepro import store
from tfrepro.model import ExitCode

FAILS = """
    for _ in range(4):
        step(examples=8, loss=1.0)
    if bug:
        raise ValueError("the bug")
"""
FIXED_COLUMNS = (
    "repro variant size params device environment tensorflow keras outcome findings verdict wall_s steps "
    "first_step_s step_s examples_per_s xla_compiles peak_host_mib peak_device_mib"
)


def test_a_report_that_reproduces_is_expected_and_fills_every_table(cli):
    cli.forks = False  # so that the two commands differ in their hash seeds
    done = cli.run(cli.repro("sample.py", FAILS), "--repeat", 2)
    assert done.returncode == 0
    rows = cli.rows()
    assert [(r["variant"], r["outcome"], r["verdict"]) for r in rows] == [
        *[("bad", "error", "reproduced")] * 2,
        *[("good", "ok", "not_reproduced")] * 2,
    ]
    assert set(FIXED_COLUMNS.split()) <= set(rows[0])
    assert (rows[2]["steps"], rows[2]["xla_compiles"], rows[2]["peak_device_mib"]) == ("4", "", "")
    assert "2 of 2" in done.stdout
    assert "5, 5" in done.stdout  # the steps that failed
    assert "[4/4]" in done.stderr

    out = cli.folder / "out"
    as_json = json.loads((out / "results.json").read_text())
    assert (as_json[2]["steps"], as_json[2]["xla_compiles"]) == (4, None)
    assert "sample/good (control)" in (out / "results.md").read_text()
    suite = next(iter(junitparser.JUnitXml.fromfile(str(out / "junit.xml"))))
    assert (suite.tests, suite.skipped, suite.failures) == (4, 2, 0)

    tables = {name: (out / name).read_bytes() for name in ("results.csv", "results.md", "junit.xml")}
    for name in tables:
        (out / name).unlink()
    again = cli("report", "out")
    assert (again.returncode, again.stdout) == (0, done.stdout)
    assert {name: (out / name).read_bytes() for name in tables} == tables


@pytest.mark.parametrize(
    ("body", "verdicts", "code"),
    [
        ("step()", ["not_reproduced", "not_reproduced"], 0),
        ("raise ValueError", ["reproduced", "reproduced"], 1),  # the control fails
        ("step()\nif bug: __import__('os').abort()", ["other_failure", "not_reproduced"], 1),
        ("raise __import__('unittest').SkipTest('too old')", ["not_run", "not_run"], 3),
    ],
)
def test_exit_codes(cli, body, verdicts, code):
    assert cli.run(cli.repro("sample.py", body)).returncode == code
    assert [row["verdict"] for row in cli.rows()] == verdicts


def test_a_missing_library_skips_and_a_broken_one_is_an_error(cli):
    script = cli.write("needy.py", '# /// script\n# dependencies = ["some-lib"]\n# ///\nimport some_lib')
    assert cli.run(script).returncode == 3
    assert cli.rows()[0]["outcome"] == "skipped"
    assert "some-lib" in cli.rows()[0]["summary"]
    cli.write("some_lib.py", "import what_it_needs")
    assert cli.run(script, out="second").returncode == 1
    assert cli.rows("second")[0]["outcome"] == "error"


def test_secrets_reach_the_script_but_not_the_disk(cli):
    cli.environ |= {"TF_API_TOKEN": "hunter1", "TF_VAR_db": "hunter2", "UNRELATED": "hunter3", "TF_KNOB": "7"}
    script = cli.write("fine.py", "import os; assert len(os.environ['HF_TOKEN']) == 7")
    assert (
        cli.run(script, "--setenv", "HF_TOKEN=hunter4", "--setenv", "URL=ftp://me:hunter5@x").returncode == 0
    )
    assert not [
        path for path in (cli.folder / "out").rglob("*") if path.is_file() and b"hunter" in path.read_bytes()
    ]
    assert cli.records()[0].variables["TF_KNOB"] == "7"
    resumed = cli("run", "--out", "out", "--resume")
    assert resumed.returncode == ExitCode.USAGE
    assert "--setenv" in resumed.stderr


def test_results_are_never_overwritten(cli):
    script = cli.write("fine.py", "print(1)")
    cli.run(script)
    before = cli.rows()
    done = cli.run(script)
    assert done.returncode == 2
    assert "--resume" in done.stderr
    cli.write("fine.py", "print(2)")
    done = cli.run(script, "--resume")
    assert done.returncode == 2
    assert "source" in done.stderr
    assert cli.rows() == before


def test_resume_finishes_a_killed_run_without_repeating_an_attempt(cli):
    first = cli.write("first.py", "print('x', file=open('count', 'a'))")
    second = cli.write(
        "second.py", "import os, time\nopen('began', 'w')\nwhile not os.path.exists('go'): time.sleep(0.1)"
    )
    harness = cli.start("run", first, second, "--env", sys.executable, "--device", "cpu")
    eventually((cli.folder / "began").exists)
    folder = next((cli.folder / "results").iterdir())
    assert "another tfrepro" in cli("run", "--resume").stderr
    os.killpg(harness.pid, signal.SIGKILL)
    harness.communicate()

    partial = cli("report", folder)
    assert partial.returncode == 3
    assert store.load(folder).outstanding == 1
    assert "--resume" in partial.stdout
    (cli.folder / "go").touch()
    assert cli("run", "--resume").returncode == 0
    assert [(row["repro"], row["outcome"]) for row in cli.rows(folder)] == [("first", "ok"), ("second", "ok")]
    assert (cli.folder / "count").read_text() == "x\n"


def test_a_damaged_record_is_named_while_the_rest_opens_and_resume_replaces_it(cli):
    cli.run(cli.write("fine.py", ""), "--repeat", 2)
    victim = cli.records()[0].id
    (cli.folder / "out/attempts" / victim / "record.json").write_text('{"format": 1, "id"')
    done = cli("report", "out")
    assert (done.returncode, len(cli.rows())) == (3, 1)
    assert victim in done.stdout
    assert cli("run", "--out", "out", "--resume").returncode == 0
    assert len(cli.rows()) == 2
    assert (cli.folder / "out/damaged" / victim / "log.txt").exists()


def test_a_script_edited_during_the_run_is_not_recorded_under_its_old_source(cli):
    script = cli.write("vain.py", "print('# edited', file=open(__file__, 'a'))")
    assert cli.run(script, "--repeat", 2, "--writable", ".").returncode == 3
    assert [row["outcome"] for row in cli.rows()] == ["ok", "skipped"]


def test_jobs_run_side_by_side_and_say_so(cli):
    meet = """
        import glob, os, time
        open(f"at{os.getpid()}", "w")
        while len(glob.glob("at*")) < 2:
            time.sleep(0.1)
    """
    done = cli.run(cli.write("meet.py", meet), "--repeat", 2, "--jobs", 2, "--timeout", 30, "--writable", ".")
    assert [(row["outcome"], row["neighbours"]) for row in cli.rows()] == [("ok", "1")] * 2
    assert "timings" in done.stdout


def test_resume_remembers_new_limits_and_refuses_other_workloads(cli):
    cli.run(cli.repro("sample.py", "step()", params="n=1"), "--variant", "bad", "--stall", 40)
    resume = "run", "--out", "out", "--resume"
    assert "other --param" in cli(*resume, "--variant", "good", "--param", "n=2").stderr
    cli(*resume, "--variant", "good", "--stall", 50)
    cli(*resume, "--repeat", 2)
    assert [record.limits.blocked_s for record in cli.records()] == [40, 50, 50, 50]


def test_a_repro_can_spawn_its_own_functions(cli):
    body = "with multiprocessing.get_context('spawn').Pool(1) as pool:\n    step(*pool.map(double, [2]))"
    repro = cli.repro("spawns.py", body, top="import multiprocessing\ndef double(x): return 2 * x")
    assert cli.run(repro, "--variant", "bad").returncode == 0
    assert cli.rows()[0]["outcome"] == "ok"


def test_a_leak_in_a_child_process_is_the_repros_leak(cli):
    body = """
        (asks, ask), (answers, answer), held = os.pipe(), os.pipe(), []
        if os.fork() == 0:
            while os.read(asks, 1):
                held.append(b"x" * (8 << 20))
                os.write(answer, b"!")
        for _ in range(24):
            os.write(ask, b"?")
            os.read(answers, 1)
            time.sleep(0.15)
            step()
    """
    cli.run(
        cli.repro("leaks.py", body, symptom='findings = ["memory_growth"]', top="import os, time"),
        "--variant",
        "bad",
    )
    assert cli.rows()[0]["verdict"] == "reproduced"


def test_a_reader_that_goes_away_does_not_end_the_run(cli):
    harness = cli.start(
        "run",
        cli.write("fine.py", ""),
        "--env",
        sys.executable,
        "--device",
        "cpu",
        "--repeat",
        3,
        "--out",
        "out",
    )
    harness.stderr.close()
    assert "3 attempts" in harness.stdout.read()
    assert (harness.wait(), len(cli.rows())) == (0, 3)


@pytest.mark.parametrize("edited", ["train.py", "parts.py"])
def test_a_source_that_is_edited_meanwhile_is_kept_as_it_ran_and_not_run_again(cli, edited):
    source = f"import parts\nopen({edited!r}, 'a').write('# edited')\n"
    cli.write("parts.py", "SIZE = 1\n")
    assert cli.run(cli.write("train.py", source), "--repeat", 2, "--writable", ".").returncode == 3
    first, second = cli.records()
    assert (first.result.outcome, second.result.verdict) == ("ok", "not_run")
    assert second.evidence is None
    assert "changed" in second.result.summary
    out, workload = cli.folder / "out", first.case.workload
    assert store.source_file(out, workload.sha256).read_text() == source
    assert store.load_modules(out, workload) == {"parts.py": "SIZE = 1\n"}


def test_code_that_a_library_saves_beside_the_script_is_no_change(cli):
    cli.write("models/net.py", "")
    source = """
        import json, os
        from models import net
        os.makedirs("json", exist_ok=True)
        open(f"json/run_{os.getpid()}.py", "w")
    """
    assert cli.run(cli.write("train.py", source), "--repeat", 2).returncode == 0
    assert cli("run", "--resume", "--out", "out", "--repeat", 3).returncode == 0
    assert [record.case.workload.module_paths for record in cli.records()] == [("models/net.py",)] * 3
