"""Files that end in `unittest.main()` or its like, as suites."""

import subprocess
import sys
import venv

import pytest

from tfrepro import catalog
from tfrepro.model import Change, Outcome, SourceKind

CASE = "class A(Base.TestCase):\n def test_a(s): 1\n"
MAIN = "if __name__ == '__main__':\n"


def outcomes(shop, out="out"):
    return {record.case.workload.target: record.result.outcome for record in shop.records(out)}


@pytest.mark.parametrize(
    "source",
    [
        "import unittest\nunittest.main()",
        f"import unittest\n{MAIN} unittest.main(verbosity=2, argv=[''], exit=False)",
        f"import unittest as ut\n{MAIN} sys.exit(ut.main())",
        f"from unittest import main\n{MAIN} main()",
        f"from unittest import main as go\n{MAIN} raise SystemExit(go())",
        f"from unittest import *\n{CASE}{MAIN} main()",
        f"from absl.testing import absltest\n{MAIN} absltest.main()",
        f"import tensorflow as tf\n{MAIN} tf.compat.v1.disable_eager_execution()\n tf.test.main()",
        f"import tensorflow.compat.v1 as tf\n{MAIN} if tf.enabled():\n  tf.test.main()",
        f"from tensorflow.python.platform import test\n{MAIN} with scope():\n  test.main()",
        f"from tensorflow.python.platform import googletest\n{MAIN} googletest.main()",
        f"import unittest\ndef main(_):\n unittest.main()\n{MAIN} app.run(main)",
        f"import unittest\n{MAIN} done = unittest.main(exit=False)\n sys.exit(not done.result)",
        f"from library import test_util\n{CASE}{MAIN} test_util.main()",
    ],
)
def test_a_file_that_ends_in_a_main_is_a_suite_whatever_its_name(tmp_path, source):
    (tmp_path / "checks.py").write_text(source)
    [script] = catalog.find(["checks.py"], tmp_path)
    assert (script.kind, script.dependencies) == (SourceKind.UNITTEST, ())


@pytest.mark.parametrize(
    ("source", "suffix", "kind"),
    [
        (f"from project import test\n{MAIN} test.main()", "", SourceKind.SCRIPT),
        (f"{CASE}def main():\n main()\n{MAIN} main()", "", SourceKind.SCRIPT),
        (f"{CASE}{MAIN} if testing:\n  unittest.main()\n else:\n  train()", "", SourceKind.SCRIPT),
        (f"{CASE}{MAIN} if testing:\n  unittest.main()\n train()", "", SourceKind.SCRIPT),
        (f"{CASE}{MAIN} unittest.main(exit=False)\n train()", "", SourceKind.SCRIPT),
        (f"import tensorflow as tf\nclass ABenchmark(B): 1\n{MAIN} tf.test.main()", "", SourceKind.SCRIPT),
        (f"{CASE}{MAIN} pytest.main()", "", SourceKind.TEST),
        (f"from . import model\n{CASE}{MAIN} unittest.main()", "", SourceKind.TEST),
        (f"{CASE}{MAIN} unittest.main()", "::", SourceKind.TEST),
        (f"{CASE}def test_b(): 1\n{MAIN} unittest.main()", "::test_b", SourceKind.TEST),
        (f"{CASE}{MAIN} unittest.main()", "::A::test_a", SourceKind.UNITTEST),
    ],
)
def test_other_work_stays_a_script_and_pytest_keeps_what_only_it_can_run(tmp_path, source, suffix, kind):
    (tmp_path / "checks.py").write_text(source)
    [script] = catalog.find([f"checks.py{suffix}"], tmp_path)
    assert script.kind is kind


def test_the_file_s_header_still_names_what_it_needs(tmp_path):
    (tmp_path / "checks.py").write_text(
        '# /// script\n# dependencies = ["six"]\n# ///\nimport pytest\nunittest.main()\n'
    )
    [script] = catalog.find(["checks.py"], tmp_path)
    assert (script.kind, script.dependencies) == (SourceKind.UNITTEST, ("six", "pytest"))


def test_each_test_has_its_outcome_without_pytest(shop):
    venv.create(shop.folder / "bare")
    shop.write("checks/helper.py", "READY = False\n")
    source = """
        import os, signal, sys, unittest
        import helper
        from shop.model import build

        class A(unittest.TestCase):
            def test_after_set_up(self):
                self.assertTrue(helper.READY and build(1))
                self.assertEqual(sys.argv[1:], ["-v"])

            def test_crashes(self):
                os.kill(os.getpid(), signal.SIGSEGV)

            @unittest.expectedFailure
            def test_expected(self):
                raise ValueError

            def test_subtests(self):
                for width in (1, 0, 2):
                    with self.subTest(width=width):
                        build(width)

            @unittest.expectedFailure
            def test_unexpected(self):
                pass

            def test_warns(self):
                __import__("warnings").warn("old")

        class Broken(unittest.TestCase):
            @classmethod
            def setUpClass(cls):
                raise OSError("no data")

            def test_1(self): pass
            def test_2(self): pass

        class Untidy(unittest.TestCase):
            @classmethod
            def tearDownClass(cls):
                raise KeyError("left open")

            def test_1(self): pass
            def test_2(self): pass

        class Z(unittest.TestCase):
            def test_last(self): pass

        if __name__ == "__main__":
            helper.READY = True
            unittest.main(failfast=True, warnings="error")
    """
    done = shop(
        "run",
        shop.write("checks/all.py", source),
        "--env",
        "bare",
        "--device",
        "cpu",
        "--out",
        "out",
        "--",
        "-v",
    )
    assert outcomes(shop) == {
        "A::test_after_set_up": Outcome.OK,
        "A::test_crashes": Outcome.CRASH,
        "A::test_expected": Outcome.SKIPPED,
        "A::test_subtests": Outcome.ERROR,
        "A::test_unexpected": Outcome.ERROR,
        "A::test_warns": Outcome.ERROR,
        "Broken::test_1": Outcome.ERROR,
        "Broken::test_2": Outcome.ERROR,
        "Untidy::test_1": Outcome.OK,
        "Untidy::test_2": Outcome.ERROR,
        "Z::test_last": Outcome.OK,
    }, done.stdout
    raised = {record.case.workload.target: record.evidence.raised for record in shop.records()}
    assert (raised["A::test_subtests"].message, raised["Broken::test_2"].type) == ("no width", "OSError")


SIDES = """
    import os, sys, unittest
    NEW = "SIDE" in os.environ
    {top}

    class A(unittest.TestCase):
        def test_a(self):
            {body}

    if __name__ == "__main__":
        unittest.main()
"""
SUBTESTS = """for n in (0, 1):
                with self.subTest(n):
                    self.assertFalse(n and {})"""


@pytest.mark.parametrize(
    ("top", "body", "suffix", "change"),
    [
        ("", "self.skipTest('no such op') if NEW else self.fail()", "", Change.NOT_COMPARED),
        ("", SUBTESTS.format("(self.skipTest('') if NEW else True)"), "", Change.NOT_COMPARED),
        ("", SUBTESTS.format("(self.skipTest('') if NEW else True)"), "::", Change.NOT_COMPARED),
        ("", SUBTESTS.format("(NEW or self.skipTest(''))"), "", Change.NOT_COMPARED),
        ("if NEW: raise unittest.SkipTest", "self.fail()", "", Change.NOT_COMPARED),
        ("if NEW: sys.exit()", "self.fail()", "", Change.NOT_COMPARED),
        ("if NEW: import gone", "pass", "", Change.REGRESSED),
        ("", "self.assertTrue(NEW)", "", Change.FIXED),
    ],
)
def test_only_a_test_that_ran_on_both_sides_is_fixed(shop, top, body, suffix, change):
    done = shop("check", shop.write("checks.py", SIDES.format(top=top, body=body)) + suffix, *shop.sides)
    exit_code = {Change.FIXED: 0, Change.REGRESSED: 1, Change.NOT_COMPARED: 3}[change]
    assert (done.returncode, shop.changes()) == (exit_code, {"checks.py::A::test_a": change}), done.stdout


FAILING = """
    import sys, unittest
    from shop.model import build

    WIDTH = 1

    class A(unittest.TestCase):
        @classmethod
        def setUpClass(cls):
            cls.width = WIDTH

        def test_builds(self):
            unused = [1, 2, 3]
            build(self.width)

        @unittest.skip("slow")
        def test_other(self):
            pass

    class B(unittest.TestCase):
        def test_other(self):
            raise KeyError
    {loader}
    if __name__ == "__main__":
        WIDTH = int(sys.argv.pop())
        unittest.main()
"""


@pytest.mark.parametrize("loader", ["", "def load_tests(loader, tests, pattern): return tests"])
def test_a_bundle_keeps_the_set_up_and_the_arguments(shop, loader):
    shop.run(shop.write("checks.py", FAILING.format(loader=loader)) + "::A::test_builds", "--", "0")
    done = shop("bundle", "out", "--out", "b")
    assert done.returncode == 0, done.stdout
    assert ("test_other" in (shop.folder / "b/repro.py").read_text()) == bool(loader)
    alone = subprocess.run(
        [sys.executable, "repro.py"], cwd=shop.folder / "b", capture_output=True, text=True
    )
    assert alone.stderr.endswith("AssertionError: no width\n")


def test_shrink_cuts_down_one_test(shop):
    target = shop.write("checks.py", FAILING.format(loader="")) + "::A::test_builds"
    done = shop("shrink", target, "--env", sys.executable, "--device", "cpu", "--out", "out", "--", "0")
    assert done.returncode == 0, done.stdout
    smallest = (shop.folder / "out/smallest.py").read_text()
    assert "unused" not in smallest
    assert "test_other" not in smallest


def test_a_folder_goes_to_pytest_and_a_file_whose_set_up_that_loses_is_named(shop):
    source = "import unittest\nclass A(unittest.TestCase):\n def test_a(s): 1\n" + MAIN
    shop.write("tests/test_plain.py", source + " unittest.main()\n")
    shop.write("tests/test_prepared.py", source + " prepare()\n unittest.main()\n")
    done = shop.run("tests")
    [notice] = [line for line in done.stderr.splitlines() if "__main__" in line]
    assert (done.returncode, "test_prepared.py" in notice, "test_plain.py" in notice) == (0, True, False)


def test_a_function_that_only_pytest_would_run_is_named(shop):
    source = f"import unittest as Base\n{CASE}def test_loose(): 1\nBase.main()"
    done = shop.run(shop.write("checks.py", source))
    assert (outcomes(shop), "test_loose" in done.stderr) == ({"A::test_a": Outcome.OK}, True)


@pytest.mark.tensorflow
def test_tensorflow_s_main_parses_its_flags_after_the_file_s_set_up(cli, tensorflow_python):
    source = """
        import tensorflow as tf
        from absl.testing import parameterized

        class Graph(tf.test.TestCase, parameterized.TestCase):
            @parameterized.named_parameters(("fits", 2), ("too long", 3))
            def test_shape(self, rows):
                self.create_tempdir()
                tf.ones([2, 2]) @ tf.compat.v1.placeholder(tf.float32, [rows, 2])

        if __name__ == "__main__":
            tf.compat.v1.disable_eager_execution()
            tf.test.main()
    """
    cli("run", cli.write("graph.py", source), "--env", tensorflow_python, "--device", "cpu", "--out", "out")
    assert outcomes(cli) == {
        "Graph::test_shape_fits": Outcome.OK,
        "Graph::test_shape_too long": Outcome.ERROR,
    }
