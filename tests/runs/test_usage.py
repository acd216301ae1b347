"""Bad input: one line, the right exit code, and no work."""

import json
import subprocess
import sys

import pytest

from tfrepro.cli import main
from tfrepro.model.options.commands import COMMANDS


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("run unet_merg", "did you mean unet_merge?"),
        ("run missing.py", "no such file: missing.py"),
        ("run .", "is a folder"),
        ("run broken.py", "broken header in broken.py"),
        ("run unet_merge --variant xla_on", "unknown variant 'xla_on'"),
        ("run unet_merge --param level=2", "did you mean levels?"),
        ("run unet_merge --param levels", "NAME=VALUE"),
        ("run unet_merge --param levels=two", "whole number"),
        ("run fine.py --param a=1", "unknown parameter 'a'"),
        ("run unet_merge -- --epochs 3", "--param"),
        ("run --device tpu", "unknown device 'tpu'"),
        ("run --size huge", "invalid choice"),
        ("run --memory lots", "amount of memory"),
        ("run --timeout 0", "positive"),
        ("run --stall nan", "positive"),
        ("run --repeat -1", "positive"),
        ("run --setenv CUDA_VISIBLE_DEVICES=0", "--device"),
        ("run --env ./nowhere", "nowhere"),
        ("run --out fine.py", "it is a file"),
        ("run --out fine.py/below", "cannot write"),
        ("run --out /proc/tfrepro", "cannot write"),
        ("run --out .", "holds other files"),
        ("run --resume", "no run"),
        ("run --resume --out typo", "no run in typo"),
        ("run --frobnicate", "--frobnicate"),
        ("report nowhere", "no such folder"),
        ("report .", "not a tfrepro run"),
        ("list nothing", "unknown repro"),
        ("frobnicate", "invalid choice"),
    ],
)
def test_refusals(tmp_path, monkeypatch, capsys, args, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "fine.py").write_text("open('ran', 'w')")
    (tmp_path / "broken.py").write_text("# /// script\n# dependencies = [\n# ///\n")
    assert main(args.split()) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert cause in err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["broken.py", "fine.py"]


def test_a_missing_device_exits_3_and_leaves_no_folder(cli):
    done = cli.run(cli.write("fine.py", ""), "--device", "cuda:99")
    assert (done.returncode, done.stderr.count("\n")) == (3, 1)
    assert "cuda:99 is not available" in done.stderr
    assert not (cli.folder / "out").exists()


def test_a_defect_in_tfrepro_does_not_exit_as_a_regression(monkeypatch, capsys):
    monkeypatch.setattr("tfrepro.catalog.find", lambda names: 1 / 0)
    assert main(["list"]) == 3
    err = capsys.readouterr().err
    assert "ZeroDivisionError" in err
    assert err.endswith("says nothing about the workload\n")


def test_list_fits_80_columns_and_shows_parameters_on_request(capsys):
    assert main(["list"]) == main(["list", "center_pillar"]) == 0
    out = capsys.readouterr().out
    assert max(map(len, out.splitlines())) <= 80
    assert "xla_off*" in out
    assert "steps=" in out


def test_list_loads_no_heavy_library():
    code = "import sys, tfrepro.cli; tfrepro.cli.main(['list']); print(*sys.modules, file=sys.stderr)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr.split()
    assert "tfrepro.catalog" in loaded
    assert not {"tensorflow", "pandas", "scipy", "rich", "pynvml"} & set(loaded)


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
        seen.append((done.returncode, "1 attempt: 1 error" in done.stdout, "[1/1]" in done.stderr, setting))
    assert seen[0] == seen[-1]
    assert seen[0][:3] == (1, True, True)
