"""A project's own files as ENV, and an upgrade of what a team has, with real uv."""

import datetime
import subprocess

import pytest

import tfrepro
from support import wheels
from tfrepro import environments
from tfrepro.environments import uv
from tfrepro.model import Change, UsageError


@pytest.fixture
def project(history, tmp_path):
    history.add("pytest", "8.0")
    history.tensorflow("2.19.1", name="tensorflow-cpu", requires=["keras>=3"])
    history.tensorflow("2.22.0", name="tensorflow-cpu", requires=["keras>=3.15"])
    needs = ["tensorflow-cpu==2.19.1", "keras<3.15", "numpy<2"]
    folder = wheels.project(tmp_path / "my project", "churn", needs)
    with (folder / "pyproject.toml").open("a") as file:
        file.write("[project]\nname = 'churn'\nversion = '1.0'\nrequires-python = '>=3.11'\n")
        file.write(f"dependencies = {needs}\n[dependency-groups]\ndev = ['pytest']\n")
    return folder


def lock(project):
    uv.run("lock", "--directory", str(project))
    uv.run("export", "--directory", str(project), "-o", "pylock.toml")


def provide(text, *upgrades):
    spec = environments.parse(str(text))
    return environments.provide(
        environments.upgraded(spec, upgrades) if upgrades else spec, environments.Needs()
    )


HAS = {"churn": "1.0", "keras": "3.10.0", "numpy": "1.22.0", "pytest": "8.0", "tensorflow-cpu": "2.19.1"}


@pytest.mark.parametrize(
    ("name", "keras"), [("pyproject.toml", "3.11.0"), ("uv.lock", "3.10.0"), ("pylock.toml", "3.10.0")]
)
def test_the_project_is_installed_and_a_lock_is_kept(project, history, name, keras):
    lock(project)
    history.add("keras", "3.11.0")
    before = {path: path.read_bytes() for path in project.glob("*.*")}
    assert provide(project / name).packages == HAS | {"keras": keras}
    assert {path: path.read_bytes() for path in project.glob("*.*")} == before


@pytest.mark.parametrize("name", ["uv.lock", "pylock.toml"])
def test_a_stale_lock_gets_one_line(project, name):
    lock(project)
    pyproject = project / "pyproject.toml"
    pyproject.write_text(pyproject.read_text().replace("numpy<2", "numpy>=2"))
    with pytest.raises(UsageError, match=f"^[^\n]*{name} .*pyproject.toml[^\n]*$"):
        environments.parse(str(project / name))


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("pyproject.toml", "[project", "TOML"),
        ("pyproject.toml", "[tool.ruff]", "build-system"),
        ("pyproject.toml", "project = 3", "pyproject.toml: 'int'"),
        ("pyproject.toml", "[project]\ndependencies = ['numpy=1']", "'numpy=1'"),
        ("pyproject.toml", "[project]\n[dependency-groups]\ndev = [{include-group = 'x'}]", "'x'"),
        (
            "pyproject.toml",
            "[project]\ndependencies = ['ours']\n[tool.uv.sources]\nours.path = '..'",
            "^ours .*uv.lock",
        ),
        ("uv.lock", "version = 1", "uv.lock .*pyproject.toml"),
        ("pylock.gpu.toml", "packages = []", "lock-version"),
    ],
)
def test_a_bad_file_is_named(tmp_path, name, text, words):
    (tmp_path / name).write_text(text)
    with pytest.raises(UsageError, match=words):
        environments.parse(name, tmp_path)


def test_a_project_without_a_build_system_only_has_dependencies(tmp_path):
    text = "[project]\r\nrequires-python = '>=3.12'\r\ndependencies = ['tensorflow<3']\r\n"
    (tmp_path / "pyproject.toml").write_text(text, "utf-8-sig")
    (tmp_path / ".python-version").write_text("# ours\n3.13.1\n")
    spec = environments.parse("pyproject.toml", tmp_path)
    assert (spec.lines, spec.minors) == (("tensorflow<3",), ("3.13", "3.12", "3.14"))


def test_an_upgrade_moves_only_what_must_move_whatever_the_project_pins(project, history):
    old = provide(project / "pyproject.toml")
    history.add("pytest", "9.0")
    new = provide(old.python, "tensorflow==2.22.0")
    assert new.packages == HAS | {"tensorflow-cpu": "2.22.0", "keras": "3.16.0"}
    assert provide(old.python).packages == HAS
    assert subprocess.run([new.python, "-c", "import churn"], check=False).returncode == 0


def test_a_package_that_binds_tensorflow_follows_it(history):
    for version in ("2.19.1", "2.22.0"):
        history.add("tf-keras", version, requires=[f"tensorflow=={version}"])
    old = "2.19.1 tf-keras keras==3.10.0 numpy==1.22.0"
    kept = {"keras": "3.10.0", "numpy": "1.22.0"}
    assert provide(old, "tensorflow").packages == kept | {"tensorflow": "2.22.0", "tf-keras": "2.22.0"}
    assert provide(old, "2.19.1").notes[0].startswith("--upgrade")


@pytest.mark.parametrize("form", ["pyproject.toml", "uv.lock"])
def test_tf_keras_joins_a_cpu_build_and_moves_nothing(project, history, form):
    for version in ("2.18.0", "2.19.0", "2.22.0"):
        history.add("tf-keras", version, requires=["tensorflow", "numpy>=2"])
    lock(project)
    spec = environments.parse(str(project / form))
    needs = environments.Needs(tf_keras=True)
    assert environments.provide(spec, needs).packages == HAS | {"tf-keras": "2.19.0"}
    assert provide(project / form).packages == HAS

    upgraded = environments.upgraded(spec, ["2.22.0"])
    plain = environments.provide(upgraded, environments.Needs())
    assert environments.provide(upgraded, needs).packages == plain.packages | {"tf-keras": "2.22.0"}


def test_a_tf_keras_of_another_series_is_replaced_and_a_missing_one_is_named(history):
    history.add("tf-keras", "2.18.0", "2024-10-01")
    history.add("tf-keras", "2.19.0", "2025-09-01")
    needs = environments.Needs(tf_keras=True)
    assert environments.provide(environments.parse("2.19.1 tf-keras==2.18.0"), needs).tf_keras == "2.19.0"
    with pytest.raises(environments.BuildError, match=r"TensorFlow 2\.22\.0.*tf-keras==2\.22\.\*"):
        environments.provide(environments.parse("2.22.0"), needs)
    too_early = environments.Needs(tf_keras=True, as_of=datetime.date(2025, 8, 15))
    with pytest.raises(environments.BuildError, match="as of 2025-08-15"):
        environments.provide(environments.parse("2.19.1"), too_early)


def test_tf_keras_is_never_installed_into_a_supplied_interpreter(history):
    history.add("tf-keras", "2.19.0")
    needs = environments.Needs(tf_keras=True)
    without = provide("2.19.1")
    with pytest.raises(environments.BuildError, match=r"pip install --no-deps 'tf-keras==2\.19\.\*'"):
        environments.provide(environments.parse(without.python), needs)
    assert provide(without.python).packages == without.packages
    own = provide("2.19.1 tf-keras")
    assert environments.provide(environments.parse(own.python), needs).python == own.python


def test_a_private_package_is_not_swapped_for_its_namesake(history, tmp_path):
    history.add("ours", "9.0")
    wheels.write(tmp_path / "private", "ours", "1.0")
    uv.run("venv", str(tmp_path / "v"))
    uv.run("pip", "install", "-p", str(tmp_path / "v"), "-f", str(tmp_path / "private"), "ours==1.0")
    with pytest.raises(environments.BuildError, match=r"ours==1\.0"):
        provide(tmp_path / "v", "2.22.0")


def test_an_upgrade_that_breaks_the_import_is_a_regression_and_resumes(history, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.py").write_text("import tensorflow")
    done = tfrepro.check("t.py", old="2.9.1", upgrade="numpy>=2", device="cpu", out="out")
    [case] = done.comparison.cases
    raised = {record.evidence.raised.message for record in done.records if record.failed}
    assert (case.change, raised) == (Change.REGRESSED, {"built for NumPy 1"})
    assert tfrepro.check(out="out", resume=True).records == done.records
