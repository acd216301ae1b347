"""Changed words, files and weights, and lost state, through the searches and into a report's script."""

import os
import re
import shutil
import subprocess
import sys
import textwrap
import venv
from dataclasses import replace
from pathlib import Path

import numpy
import pytest
import search_fakes

from support import wheels
from support.answers import answer_in, conclusion_in, only_case, steps_in, switches_of
from tfrepro.model import (
    EVERY_CHANGE,
    Aspect,
    Change,
    ChangedResult,
    Controlled,
    Culprit,
    Disturbed,
    ExitCode,
    Kind,
    OtherTrouble,
    Output,
    Outputs,
    Shows,
    experiment_of,
)
from tfrepro.reports.bundle import aids
from tfrepro.trouble.attempts import CaseAttempts
from tfrepro.trouble.protocol import Altered, Effort, Standard
from tfrepro.trouble.results import assessing
from tfrepro.trouble.sampler import experiment_job
from tfrepro.trouble.source import Source

RESULTS = ("--device", "cpu", "--judge", "results", "--out", "out")
# As much of TensorFlow as it takes to have weights and to restore them. `BUG` stands for another release.
STAND_IN = {
    "__init__.py": """
        import contextlib, os, types
        import numpy
        from tensorflow.python.checkpoint.checkpoint import TrackableSaver
        from tensorflow.python.ops.variables import Variable

        __version__ = "2.99.0"
        BUG = float(os.environ.get("BUG", 0))
        executing_eagerly = lambda: True
        v1 = types.SimpleNamespace(executing_eagerly_outside_functions=executing_eagerly)
        compat = types.SimpleNamespace(v1=v1)
        cast = lambda value, dtype: numpy.asarray(value, dtype)
        uniform = lambda size: numpy.random.rand(size).astype("float32") * (1 + BUG)
    """,
    "python/ops/variables.py": """
        class VariableMetaclass(type):
            def __call__(cls, *args, **kwargs):
                return super().__call__(*args, **kwargs)

        class Variable(metaclass=VariableMetaclass):
            trainable = True

            def __init__(self, value, name):
                self.value, self.name, self.shape, self.dtype = value, name, value.shape, value.dtype

            def numpy(self):
                return self.value

            def assign(self, value):
                self.value = value
    """,
    "python/checkpoint/checkpoint.py": """
        import logging

        LOST = "Value in checkpoint could not be found in the restored object: (root).bias"

        class TrackableSaver:
            def restore(self, name):
                if name == "partial":
                    logging.warning(LOST)
    """,
}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """An interpreter with NumPy and the stand-in, and without tfrepro."""
    folder = tmp_path_factory.mktemp("sides") / "plain"
    venv.create(folder, symlinks=True)
    [site] = folder.glob("lib/*/site-packages")
    for path in Path(numpy.__file__).parents[1].glob("numpy*"):
        (site / path.name).symlink_to(path)
    for name, text in STAND_IN.items():
        path = site / "tensorflow" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
    return folder / "bin/python"


@pytest.fixture
def index(tmp_path_factory, cli):
    with wheels.Index(tmp_path_factory.mktemp("index") / "index") as index:
        cli.environ = {k: v for k, v in cli.environ.items() if not k.startswith("UV_")} | index.variables
        yield index


def publish(index, *labels):
    """From 2.16.0 on, a release for each label. Each says "cat" while oneDNN is off."""
    for minor, label in enumerate(labels, 16):
        code = f"import os\nlabel = 'cat' if os.environ.get('TF_ENABLE_ONEDNN_OPTS') == '0' else {label!r}"
        index.add("tensorflow", f"2.{minor}.0", code=code)


def as_a_maintainer(python, bundle, script):
    """Return what a report's script prints, in a copy of its folder."""
    copy = shutil.copytree(bundle, bundle.with_name(f"copy-for-{Path(script).stem}"))
    command = [python, "-u", script]
    variables = {"PATH": os.environ["PATH"], "PYTHONHASHSEED": "0"}
    done = subprocess.run(command, cwd=copy, env=variables, capture_output=True, text=True, check=True)
    return done.stdout + done.stderr


def on_both_sides(python, bundle):
    """Return the lines that only the old side's script prints, and those of the new side's."""
    old, new = (
        as_a_maintainer(python, bundle, script).splitlines() for script in ("repro_old.py", "repro.py")
    )
    only_old = [line for line in old if line not in new and not line.startswith("ended after")]
    only_new = [line for line in new if line not in old and not line.startswith("ended after")]
    return only_old, only_new


@pytest.mark.parametrize(
    ("statement", "is_written"),
    [("print('it is a', tf.label)", False), ("open('labels.txt', 'w').write(f'it is a {tf.label}')", True)],
    ids=["printed", "written"],
)
def test_triage_follows_a_changed_word(cli, index, statement, is_written):
    publish(index, "cat", "cat", "dog", "dog")
    script = cli.write("job.py", f"import tensorflow as tf\nprint('ready')\n{statement}\n")
    done = cli("triage", script, "--old", "2.16.0", "--env", "2.19.0", *RESULTS)
    assert done.returncode == ExitCode.OK, done.stdout + done.stderr

    answer = answer_in(cli.folder / "out")
    assert (answer.trouble.forms, answer.trouble.written) == (("it is a cat", "it is a dog"), is_written)
    assert answer.conclusion.verified
    steps = {name: step.conclusion for name, step in steps_in(cli.folder / "out").items()}
    assert str(steps["explain"].place) == "job.py:3"
    assert (steps["bisect"].last, steps["bisect"].first) == ("2.17.0", "2.18.0")
    assert switches_of(steps["workarounds"]) == ["onednn_off"]
    assert "ready" not in (cli.folder / "out/smallest.py").read_text()
    [python] = {r.case.environment.python for r in cli.records() if r.case.environment.label == "2.19.0"}
    assert "it is a dog" in as_a_maintainer(python, cli.folder / "out/bundle", "repro.py")


def test_a_release_with_a_third_word_is_neither_good_nor_bad(cli, index):
    publish(index, "cat", "bird", "dog")
    script = cli.write("job.py", "import tensorflow as tf\nprint('it is a', tf.label)\n")
    done = cli("bisect", script, "--good", "2.16.0", "--bad", "2.18.0", *RESULTS)
    assert done.returncode == ExitCode.UNDECIDED, done.stdout
    assert conclusion_in(cli.folder / "out").candidates == ("2.17.0", "2.18.0")


def test_a_switch_that_ends_a_failure_is_not_blamed_for_what_the_release_changed(cli, index):
    publish(index, "cat", "dog")
    source = """
        import tensorflow as tf
        assert tf.label == "cat"
        print("rate", 0.1 if tf.__version__ == "2.16.0" else 0.2)
    """
    sides = ("--old", "2.16.0", "--env", "2.17.0", "--device", "cpu")
    done = cli("workarounds", cli.write("job.py", source), *sides, "--out", "out")
    assert done.returncode == ExitCode.OK, done.stdout
    [found] = conclusion_in(cli.folder / "out").found
    assert found.switch.name == "onednn_off"
    assert [change.name for change in found.still_changed] == ["rate 0.1"]


def test_a_switch_may_change_the_results_that_a_defect_had_spoiled(cli, index):
    publish(index, "dog")
    source = """
        import sys, tensorflow as tf
        if tf.label == "dog":
            print("Value in checkpoint could not be found in the restored object: (root).b", file=sys.stderr)
        print("accuracy", 0.9 if tf.label == "cat" else 0.5)
    """
    done = cli(
        "workarounds", cli.write("job.py", source), "--env", "2.16.0", "--device", "cpu", "--out", "out"
    )
    assert switches_of(conclusion_in(cli.folder / "out")) == ["onednn_off"], done.stdout


def test_a_script_that_prints_a_third_word_is_not_verified(cli, plain):
    cli.write("marker", "")
    source = """
        import os
        print("it is a", "cat" if "BUG" not in os.environ else "dog" if os.path.exists("marker") else "bird")
    """
    cli("check", cli.write("job.py", source), "--old", plain, "--new-setenv", "BUG=1", *RESULTS)
    assert cli("bundle", "out", "--out", "lacking").returncode == ExitCode.UNDECIDED
    assert cli("bundle", "out", "--out", "whole", "--include", "marker").returncode == ExitCode.OK


@pytest.mark.parametrize(
    ("statement", "old", "new"),
    [
        (
            "numpy.savetxt('t.csv', numpy.arange(900) + (numpy.arange(900) == 700) * tf.BUG / 2, '%g')",
            "700",
            "700.5",
        ),
        (
            "numpy.save('a.npy', numpy.arange(5000) + (numpy.arange(5000) == 700) * tf.BUG / 2)",
            "700.0",
            "700.5",
        ),
        ("numpy.savez('a.npz', scores=numpy.zeros(4 if tf.BUG else 3))", "(3,)", "(4,)"),
        ("open('output.txt' if tf.BUG else 'score.txt', 'w').close()", "score.txt", "output.txt"),
    ],
    ids=["row", "element", "shape", "name"],
)
def test_a_reports_script_prints_what_changed_in_a_file(cli, plain, statement, old, new):
    script = cli.write("job.py", f"import numpy, tensorflow as tf\n{statement}\n")
    assert (
        cli("check", script, "--old", plain, "--new-setenv", "BUG=1", *RESULTS).returncode == ExitCode.FAILURE
    )
    bundled = cli("bundle", "out", "--out", "b")
    assert bundled.returncode == ExitCode.OK, bundled.stdout
    [only_old], [only_new] = on_both_sides(plain, cli.folder / "b")
    assert (only_old.split()[-1], only_new.split()[-1]) == (old, new)


@pytest.mark.parametrize(
    ("ending", "code"),
    [("atexit.register(delattr, numpy, 'load')", ExitCode.OK), ("atexit._clear()", ExitCode.UNDECIDED)],
    ids=["before other exit handlers", "or it is not verified"],
)
def test_a_written_array_is_printed(cli, plain, ending, code):
    source = f"""
        import atexit, numpy, tensorflow as tf
        numpy.save("a.npy", [1 + tf.BUG])
        {ending}
    """
    cli("check", cli.write("job.py", source), "--old", plain, "--new-setenv", "BUG=1", *RESULTS)
    assert only_case(cli.folder / "out").change is Change.RESULTS_CHANGED
    bundled = cli("bundle", "out", "--out", "b")
    assert bundled.returncode == code, bundled.stdout


def test_triage_follows_a_weight_that_the_script_never_shows(cli, plain):
    source = """
        import tensorflow as tf
        print("ready")
        gate = tf.Variable(tf.uniform(3), name="gate")
    """
    done = cli("triage", cli.write("job.py", source), "--env", plain, "--new-setenv", "BUG=1", *RESULTS)
    assert done.returncode == ExitCode.OK, done.stdout + done.stderr
    answer = answer_in(cli.folder / "out")
    assert (answer.trouble.controlled, answer.trouble.weight, answer.conclusion.verified) == (
        True,
        "gate",
        True,
    )
    [suspect] = steps_in(cli.folder / "out")["explain"].conclusion.suspects
    assert (suspect.kind, suspect.layer) == (Culprit.START, "gate")
    assert "ready" not in (cli.folder / "out/bundle/repro.py").read_text()

    [only_old], [only_new] = on_both_sides(plain, cli.folder / "out/bundle")
    assert float(only_new.split()[-1]) == pytest.approx(2 * float(only_old.split()[-1]))


def test_a_change_too_small_for_a_printed_line_is_verified_in_a_weight(cli, plain):
    script = cli.write("job.py", "import tensorflow as tf\ntf.Variable(tf.uniform(3) / 1000, name='gate')\n")
    cli("check", script, "--old", plain, "--new-setenv", "BUG=0.005", *RESULTS)
    assert only_case(cli.folder / "out").change is Change.RESULTS_CHANGED
    bundled = cli("bundle", "out", "--out", "b")
    assert bundled.returncode == ExitCode.OK, bundled.stdout


def test_a_resumed_check_hands_the_old_sides_weights_over_again(cli, plain):
    source = """
        import tensorflow as tf
        print("bytes", tf.Variable(tf.uniform(3), name="gate").numpy().tobytes().hex())
    """
    # So little is rounding, which the new side's line shows unless it has the old side's very weights.
    sides = ("--old", plain, "--new-setenv", "BUG=1e-5")
    assert cli("check", cli.write("job.py", source), *sides, *RESULTS).returncode == ExitCode.OK

    def controlled():
        records = [each for each in cli.records() if experiment_of(each.case.workload) == Controlled()]
        return [cli.folder / "out/attempts" / each.id for each in sorted(records, key=lambda r: r.started)]

    old, new = controlled()
    shutil.rmtree(new)  # as if it had been interrupted between the two
    (cli.folder / "out/comparison.json").unlink()
    assert cli("check", "--resume", "--out", "out").returncode == ExitCode.OK
    assert only_case(cli.folder / "out").change is Change.UNCHANGED
    kept, new = controlled()
    assert kept == old
    assert (new / "stdout.txt").read_text() == (old / "stdout.txt").read_text()


def made_up_side(version, update, from_the_layer):
    """A controlled and a disturbed attempt with one weight's update, and what one layer computes."""
    items = (
        Output(
            "weights Dense/1 #1 update 1 1", "the first update of gate in step 1", rows=(1,), values=(update,)
        ),
        Output("layer gate #1 False", "gate", rows=(1,), values=(from_the_layer,)),
    )
    experiments = {}
    for experiment in (Controlled(), Disturbed()):
        record = search_fakes.record(
            experiment_job(search_fakes.job(version), experiment).case, search_fakes.ok()
        )
        experiments[experiment] = [replace(record, evidence=replace(record.evidence, outputs=Outputs(items)))]
    return CaseAttempts((), experiments)


@pytest.mark.parametrize(("from_the_layer", "answer"), [(2.0, Shows), (1.0, OtherTrouble)])
def test_a_cut_that_loses_the_changed_layer_is_another_change(from_the_layer, answer):
    old, new = made_up_side("2.15.0", 0.1, 1.0), made_up_side("2.19.0", 0.2, 2.0)
    head = ChangedResult("weights Dense/1 #1 update 1 1", "", "", "", Aspect.VALUES, controlled=True)
    known = assessing.measured(head, old, new)
    assert known.layers == ("gate",)
    cut_down = Altered(new.of(Controlled())[0], Source(), cut_down=True)
    standard = Standard(Effort.GLANCE, other_work=True, altered=cut_down)
    trial = assessing.assess(known, old, made_up_side("2.19.0", 0.3, from_the_layer), standard)
    assert isinstance(trial, answer)


SILENT_RESTORE = """
    import logging
    import tensorflow as tf

    logging.disable()
    print("ready")
    tf.TrackableSaver().restore("partial")
"""


def test_a_reports_script_logs_lost_state_that_is_silenced(cli, plain):
    cli("run", cli.write("job.py", SILENT_RESTORE), "--env", plain, "--device", "cpu", "--out", "out")
    assert cli("bundle", "out", "--out", "b").returncode == ExitCode.OK
    assert "(root).bias" not in as_a_maintainer(plain, cli.folder / "b", cli.folder / "job.py")
    assert "(root).bias" in as_a_maintainer(plain, cli.folder / "b", "repro.py")


def test_triage_finds_the_line_that_loses_state(cli, plain):
    done = cli(
        "triage", cli.write("job.py", SILENT_RESTORE), "--env", plain, "--device", "cpu", "--out", "out"
    )
    assert done.returncode == ExitCode.OK, done.stdout + done.stderr
    assert answer_in(cli.folder / "out").trouble.signature.what == Kind.RESTORE_FAILURE
    [suspect] = steps_in(cli.folder / "out")["explain"].conclusion.suspects
    assert (str(suspect.place), suspect.detail) == ("job.py:6", "(root).bias is not restored")
    assert "ready" not in (cli.folder / "out/smallest.py").read_text()


def test_explain_does_not_guess_among_lines_that_load_state(cli, plain):
    script = cli.write("job.py", SILENT_RESTORE + '    tf.TrackableSaver().restore("whole")\n')
    done = cli("explain", script, "--env", plain, "--device", "cpu", "--out", "out")
    assert done.returncode == ExitCode.UNDECIDED
    assert [suspect.place.line for suspect in conclusion_in(cli.folder / "out").suspects] == [6, 7]


@pytest.mark.parametrize(
    "aid",
    [
        aids.same_numbers(ChangedResult("line", "a line", "stdout", "", Aspect.TEXT)),
        aids.same_numbers(ChangedResult("line", "a line", "stdout", "", Aspect.TEXT, undone=(EVERY_CHANGE,))),
        aids.meter(times=False, memory=False, steps=True, metrics=["on_epoch_end"]),
        aids.LOST_STATE,
    ],
    ids=lambda aid: aid.package,
)
def test_an_aid_brings_every_file_that_it_needs(cli, aid):
    files = aid.files()
    for name, text in files.items():
        cli.write(name, text)
        assert not re.search(r"(?m)^ *(from|import) tfrepro", text)
        # Also the imports that a function makes later.
        for module, names in re.findall(r"(?m)^ *from \.(\w*) import (.*)", text):
            needed = [module] if module else names.split(", ")
            assert {f"{aid.package}/{each}.py" for each in needed} <= files.keys()
    without_packages = [sys.executable, "-S", "-c", aid.statements]
    done = subprocess.run(without_packages, cwd=cli.folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
