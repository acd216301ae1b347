"""The switch legacy_keras and the user's own good side, as a user runs them, on stand-ins."""

import pytest

import tfrepro
from support import wheels
from support.answers import conclusion_in, only_case, steps_in, switches_of
from tfrepro.model import Change, ExitCode, Raiser, Rerun, Unmet
from tfrepro.reports.bundle.legacy_keras import importing_tf_keras
from tfrepro.reports.bundle.sources import Sources

TENSORFLOW = """
import importlib, os
keras = importlib.import_module("tf_keras" if os.environ.get("TF_USE_LEGACY_KERAS") else "keras")

def function(func=None, jit_compile=False, **_):
    def compiled():
        raise ValueError("a wrong kernel")
    return (lambda f: compiled if jit_compile else f) if func is None else func
"""
ACCEPTS = "def Adam(lr): pass"
REFUSES = "def Adam(**given): raise ValueError('lr is not recognized')"
SCRIPT = """
    from keras import Adam
    import tensorflow as tf
    import addon, parts

    tf.keras.Adam(lr=1)
    Adam(lr=1)
    parts.keras.Adam(lr=1)
    assert addon.keras.__name__ == "keras"
"""
OUT = ("--device", "cpu", "--out", "out")


@pytest.fixture
def index(tmp_path_factory, cli):
    with wheels.Index(tmp_path_factory.mktemp("index") / "index") as index:
        cli.environ = {k: v for k, v in cli.environ.items() if not k.startswith("UV_")} | index.variables
        index.add("addon", "1.0", code="import keras")
        index.add("keras", "2.15.0", code=ACCEPTS)
        index.add("keras", "3.9.0", code=REFUSES)
        index.add("tf-keras", "2.19.0", code=ACCEPTS, requires=["tensorflow"])
        for version, keras in (("2.15.1", "keras<3"), ("2.19.1", "keras>=3"), ("2.20.0", "keras>=3")):
            index.add("tensorflow", version, code=TENSORFLOW, requires=[keras, "addon"])
        cli.write("train.py", SCRIPT)
        cli.write("parts.py", "import keras\n")
        yield index


@pytest.mark.usefixtures("index")
def test_legacy_keras_reaches_the_users_own_imports_and_resumes(cli):
    done = cli("workarounds", "train.py", "--old", "2.15.1", "--env", "2.19.1", *OUT)
    found = conclusion_in(cli.folder / "out")
    assert switches_of(found) == ["legacy_keras"], done.stdout
    assert found.found[0].install == ("tf-keras==2.19.0",)
    assert found.good_side.releases == {"TensorFlow": "2.15.1", "Keras": "2.15.0"}
    for line in ("pip install --no-deps tf-keras==2.19.0", "export TF_USE_LEGACY_KERAS=1"):
        assert line in done.stdout.splitlines()
    records = sorted(cli.records(), key=lambda record: record.started)
    assert next(record.case.workload.tag for record in records if record.case.workload.tag) == "legacy_keras"

    again = cli("workarounds", "--resume", "--out", "out")
    assert (again.stdout, len(cli.records())) == (done.stdout, len(records))


@pytest.mark.usefixtures("index")
def test_a_check_takes_it_on_one_side_and_says_when_no_release_matches(cli):
    switched = ("check", "train.py", "--old", "2.15.1", "--new-switch", "legacy_keras", "--judge", "failures")
    done = cli(*switched, "--new", "2.19.1", *OUT)
    assert (done.returncode, only_case(cli.folder / "out").change) == (ExitCode.OK, Change.UNCHANGED)
    assert cli("check", "--resume", "--out", "out").returncode == ExitCode.OK

    lacking = cli(*switched, "--new", "2.20.0", "--out", "lacking")
    assert lacking.returncode == ExitCode.COULD_NOT_RUN
    assert "tf-keras==2.20.*" in lacking.stdout + lacking.stderr
    cli("workarounds", "train.py", "--old", "2.15.1", "--env", "2.20.0", "--out", "search")
    [switch] = conclusion_in(cli.folder / "search").unavailable
    assert (switch.name, switch.why) == ("legacy_keras", Unmet.NOT_INSTALLED)


@pytest.mark.usefixtures("index")
def test_the_bundle_of_a_side_with_it_has_the_package_and_the_imports(cli):
    cli.write("train.py", "import keras\nimport tensorflow\nkeras.Adam(lr=1)\nraise KeyError('late')\n")
    cli("check", "train.py", "--old", "2.19.1", "--new-switch", "legacy_keras", *OUT)
    cli("bundle", "out", "--out", "report")
    assert tfrepro.load(cli.folder / "report").verification.status is Rerun.SAME
    script = (cli.folder / "report/repro.py").read_text()
    for line in ('"tf-keras==2.19.0"', "import tf_keras as keras", "TF_USE_LEGACY_KERAS"):
        assert line in script


@pytest.mark.usefixtures("index")
@pytest.mark.parametrize(
    ("flag", "name"), [("--old-switch=xla_off", "xla_off"), ("--old-setenv=PLAIN=1", "PLAIN=1")]
)
def test_the_setting_of_the_old_side_is_the_workaround_without_a_search(cli, flag, name):
    source = """
        import os, tensorflow as tf
        tf.function(jit_compile=not os.environ.get("PLAIN"))(lambda: 0)()
    """
    done = cli("triage", cli.write("job.py", source), "--env", "2.20.0", flag, *OUT)
    found = steps_in(cli.folder / "out")["workarounds"].conclusion
    assert (switches_of(found), found.tried) == ([name], 1)
    assert not any("eager" in record.case.workload.tag for record in cli.records())
    issue = (cli.folder / "out/bundle/issue.md").read_text()
    assert "_f=tf.function" not in issue.partition("```")[0] + done.stdout


def test_no_switch_for_an_error_of_plain_python_is_a_decided_answer(cli, index):
    done = cli("workarounds", cli.write("job.py", "int('x')\n"), "--env", "2.20.0", *OUT)
    found = conclusion_in(cli.folder / "out")
    assert (done.returncode, found.raiser, found.tried) == (ExitCode.OK, Raiser.PYTHON, 0)
    assert found.none_applies


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ("import os, keras", "import os, tf_keras as keras"),
        ("import keras.backend as K, keras_cv", "import tf_keras.backend as K, keras_cv"),
        ("import keras.layers", "import tf_keras as keras, tf_keras.layers"),
        ("é = 'keras'; from keras.layers import Dense", "é = 'keras'; from tf_keras.layers import Dense"),
        (
            "from tensorflow import keras\nfrom .keras import a",
            "from tensorflow import keras\nfrom .keras import a",
        ),
    ],
)
def test_an_exported_import_binds_the_same_names(given, wanted):
    assert importing_tf_keras(Sources(given, {"a.py": given})) == Sources(wanted, {"a.py": wanted})
