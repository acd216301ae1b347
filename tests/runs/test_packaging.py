import os
import subprocess
import sys
import zipfile

import uv

from support.cli import REPOSITORY
from tfrepro import catalog


def test_a_checkout_sees_the_live_repros():
    assert catalog.repros_folder() == REPOSITORY / "repros"


def test_a_wheel_holds_one_package_and_runs_outside_the_checkout(tmp_path):
    subprocess.run([uv.find_uv_bin(), "build", "-q", "-o", tmp_path, REPOSITORY], check=True)
    site = tmp_path / "site"
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site)
    assert sorted(path.name.partition("-")[0] for path in site.iterdir()) == ["tfrepro", "tfrepro"]

    # This interpreter has no TensorFlow, so the repro runs as far as its first import.
    command = [sys.executable, "-m", "tfrepro", "run", "third_order_loss", "--variant", "order_1"]
    command += ["--env", sys.executable, "--device", "cpu", "--out", "out"]
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}, capture_output=True, text=True
    )
    assert "1 attempt" in done.stdout, done.stderr
    assert str(site / "tfrepro/repros") in next(tmp_path.glob("out/attempts/*/record.json")).read_text()
    assert (tmp_path / "out/report.html").exists()
    assert {path.stem for path in site.glob("tfrepro/repros/keras3/*.py")} == set(catalog.change_paths())
