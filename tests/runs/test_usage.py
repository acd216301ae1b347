"""Bad input: one line, the right exit code, and no work."""

import errno
import json
import os
import subprocess
import sys

import pytest

from tfrepro.cli import main
from tfrepro.model import ExitCode, Outcome
from tfrepro.model.options.commands import COMMANDS


@pytest.mark.parametrize(
    ("args", "named"),
    [
        ("run unet_merg", ["'unet_merg'", "unet_merge"]),
        ("run missing.py", ["missing.py"]),
        ("run empty", ["empty"]),
        ("run broken.py", ["broken.py"]),
        ("run unet_merge --variant xla_on", ["'xla_on'"]),
        ("run unet_merge --param level=2", ["'level'", "levels"]),
        ("run unet_merge --param levels", ["--param", "'levels'"]),
        ("run unet_merge --param levels=two", ["levels", "'two'"]),
        ("run fine.py --param a=1", ["'a'"]),
        ("run unet_merge -- --epochs 3", ["--param"]),
        ("run --device tpu", ["'tpu'"]),
        ("run --size huge", ["--size", "'huge'"]),
        ("run --memory lots", ["'lots'"]),
        ("run --timeout 0", ["--timeout"]),
        ("run --stall nan", ["--stall", "nan"]),
        ("run --repeat -1", ["--repeat", "-1"]),
        ("run --fail-on nan_los", ["'nan_los'", "nan_loss"]),
        ("run --setenv CUDA_VISIBLE_DEVICES=0", ["CUDA_VISIBLE_DEVICES", "--device"]),
        ("run --env ./nowhere", ["nowhere"]),
        ("run --out fine.py", ["fine.py"]),
        ("run --out fine.py/below", ["fine.py/below", os.strerror(errno.ENOTDIR)]),
        ("run --out /proc/tfrepro", ["/proc/tfrepro"]),
        ("run --out ../work", ["../work"]),
        ("run --resume", ["results/", "--out"]),
        ("run --resume --out typo", ["typo"]),
        ("run --frobnicate", ["--frobnicate"]),
        ("report nowhere", ["nowhere"]),
        ("report empty", ["empty", "run.json"]),
        ("list nothing", ["'nothing'"]),
        ("cache list --all", ["--all"]),
        ("cache prune --all --days 0", ["--all", "--days"]),
        ("frobnicate", ["'frobnicate'"]),
    ],
)
def test_refusals(tmp_path, monkeypatch, capsys, args, named):
    work = tmp_path / "work"
    (work / "empty").mkdir(parents=True)
    (work / "fine.py").write_text("open('ran', 'w')")
    (work / "broken.py").write_text("# /// script\n# dependencies = [\n# ///\n")
    monkeypatch.chdir(work)
    assert main(args.split()) == ExitCode.USAGE
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert [name for name in named if name not in err] == []
    assert sorted(path.name for path in work.rglob("*")) == ["broken.py", "empty", "fine.py"]


def test_a_missing_device_exits_3_and_leaves_no_folder(cli):
    done = cli.run(cli.write("fine.py", ""), "--device", "cuda:99")
    assert (done.returncode, done.stderr.count("\n")) == (3, 1)
    assert "cuda:99" in done.stderr
    assert not (cli.folder / "out").exists()


def test_a_defect_in_tfrepro_does_not_exit_as_a_regression(monkeypatch, capsys):
    monkeypatch.setattr("tfrepro.catalog.find", lambda names: 1 / 0)
    assert main(["list"]) == 3
    assert "ZeroDivisionError" in capsys.readouterr().err


def test_list_fits_80_columns_and_shows_parameters_on_request(capsys):
    assert main(["list"]) == main(["list", "center_pillar"]) == 0
    out = capsys.readouterr().out
    assert max(map(len, out.splitlines())) <= 80
    assert "xla_off*" in out
    assert "steps=" in out


def modules_loaded_by(word):
    code = f"""
import contextlib, sys, tfrepro.cli
with contextlib.suppress(SystemExit):
    tfrepro.cli.main([{word!r}])
print(*sys.modules, file=sys.stderr)
"""
    return set(subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr.split())


def test_list_loads_no_heavy_library_and_no_other_commands_options():
    loaded = modules_loaded_by("list")
    assert "tfrepro.catalog" in loaded
    assert not {"tensorflow", "pandas", "scipy", "rich", "pynvml", "tfrepro.model.options.run"} & loaded


def test_the_list_of_commands_loads_no_options():
    loaded = modules_loaded_by("--help")
    assert "tfrepro.model.options.commands" in loaded
    assert not {"dataclasses", "msgspec", "tfrepro.model.options.declaration"} & loaded


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(cli, command):
    done = cli(command, "--help")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith(f"usage: tfrepro {command}")


@pytest.mark.parametrize(
    ("change", "forked"),
    [({"PYTHONPATH": "site"}, True), ({"PYTHONPATH": "shadows"}, False), ({"TFREPRO_PORTABLE": "1"}, False)],
    ids=["a library", "a module that is loaded already", "a variable that an import reads"],
)
def test_a_preloaded_command_is_like_a_new_one_and_gives_way_where_it_would_not_be(cli, change, forked):
    source = """
        import json, os, psutil, sys
        harness = next(p for p in psutil.Process().parents() if p.cmdline()[1:3] == ["-m", "tfrepro"] or
                       p.cmdline()[1].endswith("support/cli.py"))
        json.dump([harness.cmdline()[1], os.getcwd(), os.environ["KNOB"], sys.path], open("seen", "w"))
        sys.exit(1)
    """
    cli.write("site/library.py", "")
    cli.write("shadows/scipy.py", "")
    cli.environ |= change | {"KNOB": "7"}
    script, seen = cli.write("looks.py", source), []
    for cli.forks in (False, True) if forked else (True,):
        done = cli.run(script, out=f"out-{cli.forks}")
        started_as, *setting = json.loads((cli.folder / "seen").read_text())
        assert (started_as != "-m") == (cli.forks and forked)
        outcomes = [record.result.outcome for record in cli.records(f"out-{cli.forks}")]
        printed = f"out-{cli.forks}" in done.stdout and "looks" in done.stderr
        seen.append((done.returncode, outcomes, printed, setting))
    assert seen[0] == seen[-1]
    assert seen[0][:3] == (ExitCode.FAILURE, [Outcome.ERROR], True)
