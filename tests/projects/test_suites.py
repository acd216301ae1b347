"""A project's tests as workloads."""

import sys

import pytest

from tfrepro.catalog import pytests
from tfrepro.model import Change, Outcome

UPGRADE = """
    import os
    import pytest
    from shop.model import build

    NEW = "SIDE" in os.environ

    def test_known_broken():
        assert False

    def test_export():
        assert build(2) == 2 + NEW

    @pytest.mark.skip("no disk")
    def test_skipped():
        pass

    def test_fine():
        pass
"""


def test_each_test_has_its_outcome_and_only_a_death_costs_a_process(shop):
    shop.write("tests/conftest.py", "import os\nwith open('starts', 'a') as file:\n    file.write('.')\n")
    shop.write("pytest.ini", "[pytest]\naddopts = -x -n 2 -m 'not slow'\nmarkers = slow\n")
    source = """
        import os, signal, threading, pytest

        @pytest.mark.parametrize("n", [1, 2])
        def test_number(n, tmp_path):
            print("number", n)
            assert n == 1

        def test_hangs():
            threading.Event().wait()

        def test_crashes():
            os.kill(os.getpid(), signal.SIGSEGV)

        def test_leaves():
            os._exit(0)

        @pytest.mark.xfail(reason="known")
        def test_expected():
            raise ValueError

        @pytest.mark.slow
        def test_deselected():
            pass

        @pytest.fixture
        def untidy():
            yield
            raise OSError("left open")

        def test_teardown(untidy):
            pass

        class TestLast:
            def test_passes(self):
                pass
    """
    shop.write("tests/test_all.py", source)
    shop.write("tests/test_broken.py", "import absent_module\n")
    done = shop.run("tests", "--stall", 3)
    found = {record.case.workload.name.partition("::")[2]: record for record in shop.records()}
    assert {name: record.result.outcome for name, record in found.items()} == {
        "test_number[1]": "ok",
        "test_number[2]": "error",
        "test_hangs": "hang",
        "test_crashes": "crash",
        "test_leaves": "error",
        "test_expected": "skipped",
        "test_teardown": "error",
        "TestLast::test_passes": "ok",
        "": "error",
    }, done.stdout
    assert (done.returncode, (shop.folder / "starts").read_text()) == (
        1,
        "." * 6,
    )  # two for the listing and the broken file
    for name in ("test_hangs", "test_crashes"):
        assert name in [frame.function for thread in found[name].evidence.threads for frame in thread.frames]
    raised = found["test_number[2]"].evidence.raised
    assert (raised.type, raised.message, raised.statement) == ("AssertionError", "", "assert n == 1")
    assert "absent_module" in found[""].evidence.raised.message
    log = shop.log(found["test_number[2]"])
    assert ("number 2" in log, "number 1" in log, "assert 2 == 1" in log) == (True, False, True)


def test_check_names_the_test_that_newly_fails_and_its_bundle_stands_alone(shop):
    done = shop("check", shop.write("tests/test_upgrade.py", UPGRADE), *shop.sides)
    assert done.returncode == 1
    assert shop.changes() == {
        "tests/test_upgrade.py::test_export": Change.REGRESSED,
        "tests/test_upgrade.py::test_known_broken": Change.NOT_COMPARED,
        "tests/test_upgrade.py::test_skipped": Change.NOT_COMPARED,
        "tests/test_upgrade.py::test_fine": Change.UNCHANGED,
    }
    done = shop("bundle", "out", "--out", "b")
    script = (shop.folder / "b/repro.py").read_text()
    assert (done.returncode, "    test_export()" in script, "test_fine" in script) == (0, True, False), (
        done.stdout
    )


def test_skipped_tests_pass_the_gate_unless_the_skip_is_new_or_nothing_ran(shop):
    shop.write("tests/test_upgrade.py", UPGRADE)
    assert shop("check", "tests", *shop.sides, "--", "-k", "skipped or fine").returncode == 0
    assert shop.run("tests", "--", "-k", "skipped or fine", out="both").returncode == 0
    assert shop.run("tests/test_upgrade.py::test_skipped", out="idle").returncode == 3
    shop.write(
        "test_new.py", "import os, pytest\ndef test_a():\n    'SIDE' in os.environ and pytest.skip()\n"
    )
    assert shop("check", "test_new.py", *shop.sides, "--out", "new").returncode == 3


@pytest.mark.parametrize("where", ["test_a.py", "conftest.py"])
def test_an_import_that_newly_fails_is_a_regression(shop, where):
    shop.write("tests/test_a.py", "def test_one():\n    pass\n")
    path = shop.folder / "tests" / where
    path.touch()
    path.write_text("import os\nif 'SIDE' in os.environ:\n    import gone\n" + path.read_text())
    done = shop("check", "tests", *shop.sides)
    raised = {record.evidence.raised.message for record in shop.records() if record.failed}
    assert (done.returncode, ["'gone'" in message for message in raised]) == (1, [True]), done.stdout


def test_no_test_collected_is_an_error(shop):
    for target in (
        shop.write("test_none.py", "def helper():\n    pass\n"),
        shop.write("test_a.py", UPGRADE) + "::test_typo",
    ):
        done = shop.run(target)
        assert (done.returncode, target in done.stderr) == (2, True)


def test_a_test_with_a_fixture_is_bundled_under_pytest(shop):
    shop.write("tests/conftest.py", "import pytest\n@pytest.fixture\ndef width():\n    return -1\n")
    shop.write("tests/test_a.py", "from shop.model import build\ndef test_it(width):\n    build(width)\n")
    shop.write("tests/test_other.py", "def test_it():\n    pass\n")
    shop.run("tests")
    done = shop("bundle", "out", "--out", "b")
    assert (done.returncode, "pytest.main" in (shop.folder / "b/repro.py").read_text()) == (0, True)
    assert sorted(path.name for path in shop.folder.glob("b/tests/*")) == ["conftest.py", "test_a.py"]


def test_a_search_follows_the_one_test_that_newly_fails(shop):
    done = shop(
        "workarounds",
        shop.write("tests/test_upgrade.py", UPGRADE),
        "--env",
        sys.executable,
        "--new-setenv",
        "SIDE=new",
        "--device",
        "cpu",
        "--out",
        "out",
    )
    assert "tests/test_upgrade.py::test_export" in shop.said(done), done.stdout
    assert {r.case.workload.target for r in shop.records()} == {"test_export"}
    assert Outcome.ERROR in {r.result.outcome for r in shop.records()}


@pytest.mark.parametrize(
    ("name", "source", "tests"),
    [
        ("test_a.py", "def test_a(): pass", True),
        (
            "test_a.py",
            "import tensorflow as tf\ntf.random.set_seed(0)\nclass A(tf.test.TestCase):\n def test_a(s): 1",
            True,
        ),
        ("checks.py", "def test_a(): pass", True),
        ("test_a.py", "def test_a(): pass\nif __name__ == '__main__': pytest.main()", True),
        ("test_a.py", "seed(0)\nclass A(Base):\n def test_a(s): super(A, s).setUp()", True),
        ("test_a.py", "class A(Model):\n def test_step(s): 1\nA().fit()", False),
        ("test_import.py", "import tensorflow", False),
        ("train.py", "if __name__ == '__main__' : 'pytest' in sys.modules or main()", False),
        ("test_gpu.py", "import tensorflow as tf\nprint(tf.ones(1))", False),
        ("test_a.py", "def test_a(): pass\ntest_a()", False),
        ("train.py", "def test_step(): pass\nfit()", False),
    ],
)
def test_a_file_that_does_its_own_work_stays_a_script(tmp_path, name, source, tests):
    (tmp_path / name).write_text(source)
    assert pytests.holds_tests(tmp_path / name) is tests


@pytest.mark.parametrize(
    "source",
    [
        "@pytest.mark.parametrize('pid', [os.getpid()])\ndef test_b(pid):\n    pass",
        "class B(unittest.TestCase):\n def test_b(s):\n"
        "  with s.subTest():\n   'SIDE' in os.environ and s.skipTest('')",
    ],
)
def test_a_test_that_did_not_really_run_does_not_pass(shop, source):
    shop.write("test_a.py", f"import os, pytest, unittest\ndef test_a():\n    pass\n{source}\n")
    assert shop("check", "test_a.py", *shop.sides).returncode == 3


def test_a_broken_folder_or_a_namesake_hides_no_other_test(shop):
    shop.write("a/gpu/conftest.py", "import absent\n")
    for name in ("a/gpu/test_g.py", "a/test_same.py", "b/test_same.py"):
        shop.write(name, "def test_it():\n    pass\n")
    shop.run("a", "b")
    assert [(r.case.workload.name, r.ok) for r in shop.records()] == [
        ("a/test_same.py::test_it", True),
        ("a/gpu", False),
        ("b/test_same.py::test_it", True),
    ]


def test_an_edited_helper_ends_a_run_s_resuming(shop):
    shop.write("tests/helpers.py", "")
    shop.run(shop.write("tests/test_a.py", "import helpers\ndef test_a():\n    pass\n"))
    shop.write("tests/helpers.py", "MORE = 1\n")
    assert shop("run", "--out", "out", "--resume", "--repeat", 2).returncode == 2
