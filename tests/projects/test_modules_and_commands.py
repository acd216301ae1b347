"""`-m` and `--entry`, a project's code as part of a workload, and its bundle."""

import errno
import os
import subprocess
import sys

import pytest

import tfrepro
from tfrepro.model import Change


def test_a_module_and_a_command_run_as_python_would(shop):
    done = shop.run("-m", "shop.train", "--entry", "shop-train", "--", "configs/good.json")
    assert done.returncode == 0, done.stdout + done.stderr
    assert ["width 3 __main__" in shop.log(r) for r in shop.records()] == [True, False]
    assert "width 3 shop.train" in shop.log(shop.records()[1])
    assert [r.case.workload.label for r in shop.records()] == ["shop.train", "shop-train"]


def test_the_environments_own_modules_and_commands_run_too(shop):
    shop.run("--entry", "pytest", "--entry", "absent", "-m", "nowhere", "--", "--version")
    module, found, command = shop.records()
    assert (module.evidence.raised.type, found.ok, command.evidence.exit_status) == ("ImportError", True, 1)
    assert "absent" in command.evidence.exit_reason


@pytest.mark.parametrize(
    ("args", "line"),
    [
        (("-m", "shop.trian"), "shop.train?"),
        (("-m", "src/shop/train.py"), "'src/shop/train.py'"),
        (("--entry", "shop-train --fast"), "'shop-train --fast'"),
        (("-m", "pytest", "--entry", "pytest"), " pytest"),
        (("configs",), "'configs'"),
    ],
)
def test_a_wrong_name_gets_one_line(shop, args, line):
    done = shop.run(*args)
    assert (done.returncode, line in done.stderr, done.stderr.count("\n")) == (2, True, 1), done.stderr


def test_an_edit_to_the_project_ends_a_run_s_resuming(shop):
    shop.run("-m", "shop.train", "--", "configs/good.json")
    shop.write("src/shop/model.py", "def build(width):\n    return 0\n")
    done = shop("run", "--out", "out", "--resume", "--repeat", 2)
    assert (done.returncode, "shop.train" in done.stderr, len(shop.records())) == (2, True, 1)


@pytest.mark.parametrize("work", [("-m", "shop.train"), ("main.py", "--setenv", "PYTHONPATH=src")])
def test_compare_names_the_files_whose_code_differs(shop, work):
    def compared(out, **options):
        if not (shop.folder / out).exists():
            shop.run(*work, "--repeat", 3, "--", "configs/good.json", out=out)
        done = tfrepro.compare(shop.folder / "base", shop.folder / out, judge="failures,results", **options)
        [case] = done.comparison.cases
        return case

    def append(name, text):
        shop.write(name, (shop.folder / name).read_text() + text)

    shop.write("main.py", "from shop.train import main\nmain()\n")
    usual = compared("base").notes
    append("src/shop/unused.py", "OTHER = 3\n")
    case = compared("elsewhere")
    assert (case.change, case.notes != usual) == (Change.UNCHANGED, work[0] == "-m")
    for name in ("main.py", "src/shop/model.py"):
        append(name, "# a remark\n")
    append("src/shop/unused.py", "MORE = 2\n")
    case = compared("commented")
    notes = " ".join(case.notes)
    assert (case.change, "src/shop/model.py" in notes, "unused" in notes) == (Change.UNCHANGED, True, False)
    append("src/shop/model.py", "MORE = 2\n")
    case = compared("edited")
    assert (case.change, case.exit_code) == (Change.NOT_COMPARED, 3)
    assert "src/shop/model.py; --any-code" in case.reasons[0]
    case = compared("edited", any_code=True)
    assert (case.change, "src/shop/model.py" in " ".join(case.notes)) == (Change.UNCHANGED, True)


@pytest.mark.parametrize(
    "work", [("-m", "shop.train"), ("--entry", "shop-train"), ("main.py", "--setenv", "PYTHONPATH=src")]
)
def test_a_bundle_takes_the_imported_modules_and_only_the_named_files(shop, work):
    shop.write("main.py", "from shop.train import main\nmain()\n")
    shop.run(*work, "--", "configs/bad.json")
    done = shop("bundle", "out", "--out", "bare")
    assert (done.returncode, "--include: configs/bad.json" in shop.said(done)) == (4, True)
    assert not (shop.folder / "bare/configs").exists()
    done = shop("bundle", "out", "--out", "whole", "--include", "configs/bad.json")
    assert (done.returncode, "--include" in done.stdout) == (0, False), done.stdout
    whole = shop.folder / "whole"
    assert sorted(path.name for path in whole.glob("src/shop/*")) == ["__init__.py", "model.py", "train.py"]
    assert not any(b"hunter2" in path.read_bytes() for path in whole.glob("**/*.*"))
    alone = subprocess.run([sys.executable, "repro.py"], cwd=whole, capture_output=True, text=True)
    assert "no width" in alone.stderr


def test_an_included_file_stands_in_for_its_absolute_path_and_a_binary_one_is_named(shop):
    (shop.folder / "configs/weights.bin").write_bytes(b"\0\xff")
    shop.write("configs/.netrc", "private")
    (shop.folder / "configs/link").symlink_to(sys.executable)
    shop.run("-m", "shop.train", "--", shop.folder / "configs/bad.json")
    done = shop("bundle", "out", "--out", "b", "--include", "configs")
    assert (done.returncode, ": configs/weights.bin" in shop.said(done)) == (0, True)
    assert '["configs/bad.json"]' in (shop.folder / "b/repro.py").read_text()
    assert (shop.folder / "b/configs/weights.bin").read_bytes() == b"\0\xff"
    assert len(list(shop.folder.glob("b/configs/*"))) == 3
    for name, why in (("absent.json", os.strerror(errno.ENOENT)), (sys.executable, shop.folder.name)):
        done = shop("bundle", "out", "--include", name)
        assert (done.returncode, why in done.stderr) == (2, True)
