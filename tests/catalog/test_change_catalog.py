"""Finding and listing the repros of Keras 3's known changes."""

import subprocess
import sys

import pytest

from support.cli import REPOSITORY
from tfrepro import catalog
from tfrepro.cli import main
from tfrepro.model import UsageError

NAMES = list(catalog.change_paths())


def test_the_changes_run_together_by_one_name_and_never_unnamed():
    assert [script.name for script in catalog.find(["keras3", "hard_sigmoid"])] == NAMES
    assert not {script.name for script in catalog.find([])} & set(NAMES)


def test_a_mistyped_change_is_suggested():
    with pytest.raises(UsageError, match="did you mean hard_sigmoid"):
        catalog.find(["hard_sigmod"])


def test_a_change_has_a_control_just_if_it_has_a_remedy_and_a_source_if_it_is_deliberate():
    for script in catalog.find(["keras3"]):
        report = script.report
        assert any(variant.control for variant in report.variants) == bool(report.change.remedy), script.name
        assert report.source or not report.change.deliberate, script.name


def test_list_names_every_change_and_gives_its_remedy(capsys):
    assert main(["list"]) == 0
    assert set(NAMES) <= set(capsys.readouterr().out.replace(",", " ").split())
    assert main(["list", "keras3"]) == 0
    listed = " ".join(capsys.readouterr().out.split())
    for change in catalog.known_changes().values():
        assert f"{change.name}: {change.summary} remedy {change.remedy or 'none'}" in listed


@pytest.mark.parametrize(("folder", "expected"), [("repros", False), ("repros/keras3", True)])
def test_pytest_collects_the_changes_only_when_they_are_named(folder, expected):
    command = [sys.executable, "-m", "pytest", "--collect-only", "-q", "-p", "no:cacheprovider", folder]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, check=True)
    assert ("hard_sigmoid.py" in done.stdout) == expected


def test_the_page_has_each_changes_remedy_and_the_release_table_has_its_row():
    page = (REPOSITORY / "docs/keras3-changes.md").read_text().replace("`", "")
    table = (REPOSITORY / "results/releases.md").read_text()
    for name, change in catalog.known_changes().items():
        [row] = [line for line in page.splitlines() if line.startswith(f"| [{name}]")]
        assert f"| {change.remedy or 'None'}" in row
        assert ("[Deliberate]" in row) == change.deliberate
        assert f"| {name} " in table
