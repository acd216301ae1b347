import datetime
import hashlib
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from support import wheels
from tfrepro.environments import (
    DEFAULT,
    REPORTED,
    BuildError,
    Needs,
    cache_root,
    interpreter,
    parse,
    pin,
    provide,
    provider,
)
from tfrepro.environments.spec import today
from tfrepro.model import Reported, UsageError

HEADER = Needs(("tensorflow", "numpy", "keras-cv>=0.8.2", "keras<3.16"), ">=3.7")


def output(environment, code):
    done = subprocess.run([environment.python, "-c", code], capture_output=True, text=True)
    return (done.stdout + done.stderr).strip()


def test_a_series_is_its_latest_release_with_todays_companions(history):
    environment = provide(parse("2.19"), Needs())
    assert environment.packages == {"tensorflow": "2.19.1", "keras": "3.16.0", "numpy": "2.0.0"}
    assert (environment.label, environment.as_of, environment.notes) == ("2.19", today(), ())
    assert list(Path(environment.python).parents[1].glob("lib/*/site-packages/numpy/__pycache__/*.pyc"))


def test_the_header_bounds_what_the_user_leaves_open(history):
    assert provide(parse("2.22.0"), HEADER).keras == "3.15.1"


@pytest.mark.parametrize("text", ["tensorflow==2.22.0 keras==3.16.0", "keras==3.16.0", "keras>=3.16"])
def test_the_users_pin_wins_and_what_it_breaks_stays_broken(history, text):
    environment = provide(parse(text), HEADER)
    assert (environment.tensorflow, environment.keras, environment.as_of) == ("2.22.0", "3.16.0", today())
    [note] = environment.notes
    assert "keras<3.16" in note
    assert "convert_to_numpy" in output(environment, "import keras_cv")


def test_a_release_that_cannot_import_today_goes_back_to_its_date(history):
    environment = provide(parse("2.9.1"), HEADER)
    assert environment.packages == {"tensorflow": "2.9.1", "keras": "2.9.0", "numpy": "1.22.0"}
    assert environment.as_of == datetime.date(2022, 5, 23)
    assert "2022-05-23" in environment.notes[0]
    assert "ImportError: built for NumPy 1" in environment.notes[0]
    assert "keras-cv>=0.8.2" in environment.notes[1]


def test_a_keras_that_cannot_load_counts_as_a_failed_import(history):
    history.add("keras", "3.17.0", "2025-12-20", code="raise ImportError('no')")
    assert provide(parse("2.19.1"), Needs()).keras == "3.10.0"


def test_a_release_that_never_imports_stays_at_today(history):
    history.tensorflow("2.20.0", "2023-01-01", requires=["numpy"], code="raise OSError('libhsa')")
    environment = provide(parse("2.20.0"), Needs())
    assert (environment.as_of, environment.packages["numpy"]) == (today(), "2.0.0")
    [note] = environment.notes
    assert "OSError: libhsa" in note


def test_a_slow_import_is_no_reason_to_go_back(history, monkeypatch):
    monkeypatch.setattr(interpreter, "IMPORT_DEADLINE_S", 0.2)
    history.tensorflow("2.20.0", "2023-01-01", requires=["numpy"], code="import time; time.sleep(60)")
    environment = provide(parse("2.20.0"), Needs())
    assert environment.as_of == today()
    assert len(environment.notes) == 1


def test_as_of_overrides_and_is_strict(history):
    needs = Needs(as_of=datetime.date(2025, 6, 1), at_release=True)
    environment = provide(parse("2.19"), needs)
    assert (environment.tensorflow, environment.keras, environment.as_of) == ("2.19.0", "3.10.0", needs.as_of)
    with pytest.raises(BuildError, match=r"tensorflow==2\.22\.0"):
        provide(parse("2.22.0"), needs)


def test_reported_uses_the_reports_date(history):
    reported = Reported("A100", "3.6", ("tensorflow==2.19.0",), datetime.date(2025, 9, 1))
    environment = provide(REPORTED, Needs(reported=reported))
    assert (environment.label, environment.tensorflow, environment.keras) == ("reported", "2.19.0", "3.15.1")
    assert environment.as_of == reported.date
    assert "3.6" in environment.notes[0]
    assert provide(REPORTED, Needs(reported=reported, extra=("keras==3.16.0",))).keras == "3.16.0"
    with pytest.raises(UsageError, match="reported"):
        provide(REPORTED, Needs())


def test_at_release_follows_the_pinned_package(history):
    environment = provide(pin("keras", "3.15.1"), Needs(at_release=True))
    assert (environment.as_of, environment.tensorflow) == (datetime.date(2025, 9, 1), "2.19.1")
    on_a_newer_base = provide(pin("keras", "3.10.0", parse("2.22.0")), Needs(at_release=True))
    assert (on_a_newer_base.as_of, on_a_newer_base.keras) == (datetime.date(2025, 10, 1), "3.10.0")


def test_held_packages_stay_even_if_newer_than_the_release(history):
    hold = {"tensorflow": "2.22.0", "keras": "3.15.1", "numpy": "1.22.0", "unrelated": "1.0"}
    environment = provide(pin("tensorflow", "2.19.0"), Needs(at_release=True, hold=hold))
    assert environment.packages == {"tensorflow": "2.19.0", "keras": "3.15.1", "numpy": "1.22.0"}


def test_a_package_that_cannot_be_held_goes_back_to_the_date(history):
    history.add("keras", "2.9.1", "2025-01-01")
    environment = provide(pin("tensorflow", "2.9.1"), Needs(at_release=True, hold={"keras": "3.15.1"}))
    assert environment.keras == "2.9.0"


def test_holding_gives_way_when_it_breaks_the_import(history):
    environment = provide(pin("tensorflow", "2.9.1"), Needs(at_release=True, hold={"numpy": "2.0.0"}))
    assert environment.packages["numpy"] == "1.22.0"
    assert "built for NumPy 1" in environment.notes[0]


@pytest.mark.parametrize(
    ("text", "needs", "reason"),
    [
        ("2.99.0", Needs(), "tensorflow==2.99.0"),
        ("2.22.0 keras==2.9.0", Needs(), "keras>=3"),
        ("2.22.0", Needs(("nunpy",)), "nunpy"),
        ("2.22.0", Needs(extra=("nunpy",)), "nunpy"),
    ],
)
def test_a_failed_build_gives_the_resolvers_reason(history, text, needs, reason):
    with pytest.raises(BuildError, match=reason) as error:
        provide(parse(text), needs)
    assert error.value.exit_code == 3
    assert "\n" not in str(error.value)


def test_todays_resolution_lasts_the_day(history, monkeypatch):
    first = provide(parse("2.22.0"), Needs())
    history.add("keras", "3.17.0", "2025-12-20")
    history.requests.clear()
    assert provide(parse("2.22.0"), Needs()) == first
    assert history.requests == []
    monkeypatch.setattr(provider, "today", lambda: today() + datetime.timedelta(days=1))
    assert provide(parse("2.22.0"), Needs()).keras == "3.17.0"


def test_the_default_is_shared_and_works_offline(history, small_default):
    first = provide(DEFAULT, HEADER)
    assert first.packages == small_default
    same_pins = provide(parse("2.22.0 numpy==1.22.0"), HEADER)
    history.close()
    assert provide(DEFAULT, Needs(("tensorflow",))).python == first.python == same_pins.python


def test_a_derived_default_moves_no_more_than_it_must(history, small_default):
    history.add("tqdm", "4.0")
    assert provide(DEFAULT, Needs(("tqdm",))).packages == {**small_default, "tqdm": "4.0"}
    newer = provide(DEFAULT, replace(HEADER, extra=("keras==3.16.0",)))
    assert newer.packages == {**small_default, "keras": "3.16.0"}
    assert any("keras 3.16.0" in note for note in newer.notes)
    assert provide(DEFAULT, Needs(("tensorflow==2.19.0",))).tensorflow == "2.19.0"


def test_hashes_are_checked(history, tmp_path):
    good = hashlib.sha256(history.add("six", "1.0").read_bytes()).hexdigest()
    file = tmp_path / "r.txt"
    file.write_text(f"six==1.0 --hash=sha256:{'0' * 64}\n")
    with pytest.raises(BuildError, match="0" * 64):
        provide(parse(str(file)), Needs())
    file.write_text(f"six==1.0 --hash=sha256:{good}\n")
    assert provide(parse(str(file)), Needs()).packages["six"] == "1.0"


def test_a_rebuilt_local_wheel_is_installed_again(index, tmp_path):
    for build in ("first", "second"):
        wheel = wheels.write(tmp_path / "my dist", "tensorflow", "2.23.0", code=f"print({build!r})")
        assert output(provide(parse(str(wheel)), Needs(("tensorflow<2.23",))), "import tensorflow") == build


def test_a_file_with_constraints_and_lines_for_other_platforms(history, tmp_path):
    (tmp_path / "c.txt").write_text("keras==3.10.0\nunused==1\n")
    (tmp_path / "r.txt").write_text("-c c.txt\ntensorflow-rocm; sys_platform == 'other'\ntensorflow<2.20\n")
    environment = provide(parse(str(tmp_path / "r.txt")), Needs())
    assert environment.packages == {"tensorflow": "2.19.1", "keras": "3.10.0", "numpy": "2.0.0"}


def test_credentials_are_used_but_never_shown_or_stored(index, tmp_path):
    file = tmp_path / "r.txt"
    with wheels.Index(tmp_path / "private", login="me:hunter2") as private:
        private.tensorflow("2.22.0")
        direct = private.url.replace("simple", f"files/{private.add('six', '1.0').name}")
        file.write_text(f"--extra-index-url {private.url}\ntensorflow\n{direct}\n")
        said = []
        environment = provide(parse(str(file)), Needs(), said.append)
        shutil.rmtree(cache_root() / "environments")
        assert provide(parse(str(file)), Needs(), said.append) == environment
    assert environment.packages == {"tensorflow": "2.22.0", "six": "1.0"}
    assert sum(message.startswith("Resolving") for message in said) == 1
    with pytest.raises(BuildError) as error:
        provide(parse(str(file)), Needs(extra=("numpy",)))
    stored = [path.read_text() for path in cache_root().rglob("*.json")]
    assert "hunter2" not in f"{environment} {said} {error.value} {stored}"


def test_local_packages_are_installed_where_their_markers_hold(history, tmp_path):
    wheels.project(tmp_path / "my proj", "proj", requires=["six; extra == 'x'"])
    wheels.project(tmp_path / "later", "later")
    wheel = wheels.write(tmp_path / "dist", "tensorflow-cpu", "2.23.0")
    wheels.write(tmp_path / "links", "six", "1.0")
    (tmp_path / "r.txt").write_text(
        "--no-index --find-links links --only-binary six,numpy\n"
        f"./my proj[x] ; sys_platform == '{sys.platform}'\n"
        "-e later ; python_version >= '3.14'\n"
        f"dist/{wheel.name}; 'a' == 'a'\n"
    )
    environment = provide(parse("r.txt", tmp_path), Needs(("tensorflow",)))
    assert environment.packages == {"proj": "1.0", "six": "1.0", "tensorflow-cpu": "2.23.0"}


def test_the_hash_of_an_archive_without_a_name_is_checked(history, tmp_path):
    shutil.make_archive(
        tmp_path / "proj-1.0", "gztar", tmp_path, wheels.project(tmp_path / "proj", "proj").name
    )
    (tmp_path / "r.txt").write_text(f"./proj-1.0.tar.gz --hash=sha256:{'0' * 64}\n")
    with pytest.raises(BuildError, match="0" * 64):
        provide(parse("r.txt", tmp_path), Needs())


def test_a_project_whose_dependencies_change_is_resolved_again(history, tmp_path):
    history.add("six", "1.0")
    project = wheels.project(tmp_path / "proj", "proj")
    spec = parse("2.22.0 ./proj", tmp_path)
    assert "six" not in provide(spec, Needs()).packages
    (project / "requirements.txt").write_text("six\n")
    assert "six" in provide(spec, Needs()).packages


def test_a_project_resolves_offline(index, tmp_path, monkeypatch):
    monkeypatch.setenv("UV_OFFLINE", "1")
    wheels.project(tmp_path / "proj", "proj")
    wheel = wheels.write(tmp_path, "tensorflow", "2.23.0")
    assert "proj" in provide(parse(f"./proj {wheel.name}", tmp_path), Needs()).packages
