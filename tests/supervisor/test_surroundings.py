"""An attempt gets its working folder and variables as arguments, and the caller's own stay as they are."""

import contextlib
import json
import os
import threading

import pytest

from support.attempts import CPU, HERE
from tfrepro import catalog
from tfrepro.model import CannotRunError, Case, Limits
from tfrepro.supervisor import Surroundings, Template, process, supervise

SCRIPT = "import json, os\nwith open('seen.json', 'w') as file: json.dump(dict(os.environ), file)"
GIVEN = {"GIVEN": "1", "CHOSEN": "overridden"}
LIMITS = Limits(60, 120, None, 240)


@pytest.fixture
def case(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "tensorflow.py").write_text("__version__ = '2.99.0'")
    [entry] = catalog.resolve([catalog.read_script(tmp_path / "script.py")], catalog.Choices())
    workload = entry.changed({}, {"CHOSEN": "by the user"})
    return Case(workload, HERE, CPU, "cpu")


@pytest.mark.parametrize(
    ("start", "inherited"),
    [("fresh", None), ("fresh", {}), ("fresh", GIVEN), ("portable", GIVEN), ("fork", GIVEN)],
)
def test_the_workload_gets_the_given_folder_and_variables(
    case, tmp_path, monkeypatch, request, start, inherited
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OF_THE_CALLER", "1")
    if start == "portable":
        request.getfixturevalue("portable_here")
    (tmp_path / "work").mkdir()
    before = dict(os.environ)
    given = Surroundings("work", inherited)
    with contextlib.ExitStack() as stack:
        template = None
        if start == "fork":
            template = Template(
                case,
                ["tensorflow"],
                cold_caches=True,
                patience_s=60,
                cancel=threading.Event(),
                surroundings=contextlib.nullcontext(given),
            )
            stack.callback(template.close)
        seen = supervise(case, LIMITS, tmp_path, template=template, surroundings=given)

    variables = json.loads((tmp_path / "work/seen.json").read_text())
    assert seen.evidence.exit_status == 0
    assert variables["CHOSEN"] == "by the user"
    assert ("OF_THE_CALLER" in variables, "PATH" in variables) == (inherited is None,) * 2
    assert ("GIVEN" in variables) == bool(inherited)
    assert (os.getcwd(), dict(os.environ)) == (str(tmp_path), before)


def test_a_missing_working_folder_is_named(case, tmp_path):
    with pytest.raises(CannotRunError, match="/gone"):
        supervise(case, LIMITS, tmp_path, surroundings=Surroundings(str(tmp_path / "gone")))


def test_an_attempt_withdrawn_at_its_very_start_is_ended_by_its_keeper(case, tmp_path):
    (tmp_path / "script.py").write_text("import time; time.sleep(600)")
    with (
        process.prepare(case, Surroundings(str(tmp_path)), cold_caches=True) as launch,
        process.Pipes() as pipes,
    ):
        process.write_job(case, pipes, launch.scratch)
        started = process.FreshProcess(launch, pipes)
        started.end()
    assert started.facts["survivors"] == []
