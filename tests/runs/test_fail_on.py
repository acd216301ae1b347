"""`--fail-on`, and how findings and blind spots reach each table."""

from xml.etree import ElementTree

import pytest

DIES = "import threading\nthreading.Thread(target=lambda: 1 / 0).start()"


@pytest.mark.parametrize(("kinds", "code"), [(None, 0), ("nan_loss", 0), ("nan_loss,child_failure", 1)])
def test_a_finding_fails_the_run_only_if_it_is_named(cli, kinds, code):
    done = cli.run(cli.write("s.py", DIES), *(["--fail-on", kinds] if kinds else []))
    assert (done.returncode, cli("report", "out").returncode) == (code, code)
    [row], case = cli.rows(), ElementTree.parse(cli.folder / "out/junit.xml").find(".//testcase")
    assert (row["outcome"], row["findings"], row["unexpected"]) == ("ok", "child_failure", str(bool(code)))
    assert "ZeroDivisionError" in case.find(".//property[@name='child_failure']").get("value")
    failures = [failure.get("type") for failure in case.findall("failure")]
    assert failures == (["child_failure"] if code else [])
    warns_that_it_is_unchecked = "--fail-on nan_loss" in done.stdout
    assert warns_that_it_is_unchecked == (kinds == "nan_loss")


def test_kinds_given_on_resuming_hold_for_the_earlier_attempts(cli):
    cli.run(cli.write("s.py", DIES))
    assert cli("run", "--resume", "--out", "out", "--fail-on", "child_failure").returncode == 1


def test_an_unknown_kind_is_refused(cli):
    done = cli.run(cli.write("s.py", ""), "--fail-on", "nan_los")
    assert (done.returncode, "nan_loss" in done.stderr) == (2, True)


def test_what_could_not_be_looked_for_is_said_everywhere(cli):
    printed = cli.run(cli.write("s.py", "")).stdout
    assert cli.rows()[0]["unmeasured"] == "recompile memory_growth nan_loss"
    files = [(cli.folder / "out" / name).read_text() for name in ("results.md", "report.html", "junit.xml")]
    for text in (printed, *files):
        assert "nan_loss" in text.replace("\\", "")
        assert "not imported" in text
