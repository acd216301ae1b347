"""`shrink` on a user's own work, without TensorFlow."""

import json
import signal
import subprocess
import sys
import textwrap

import pytest

from support.answers import answer_in, conclusion_in
from support.budgets import leave_no_time_for_trials
from support.cli import eventually
from tfrepro.cli import main
from tfrepro.model import ExitCode, Start
from tfrepro.trouble.sampler import Sampler

HERE = ("--env", sys.executable, "--device", "cpu", "--out", "out")
HEADER = '# /// script\n# requires-python = ">=3.9"\n# ///\n'
FILLER = "".join(f"def helper_{n}(x):\n    y = x + {n}\n    return y * 2\n\n\n" for n in range(20))
CALLS = "print([f(1) for f in (helper_1, helper_2, helper_3)])\n"


def long(body):
    return FILLER + CALLS + textwrap.dedent(body)


def shrink(cli, *args):
    """Return the smallest script."""
    done = cli("shrink", *HERE, *args)
    assert done.returncode == ExitCode.OK, done.stdout + done.stderr
    return (cli.folder / "out/smallest.py").read_text()


def run_alone(cli):
    return subprocess.run(
        [sys.executable, "smallest.py"], cwd=cli.folder / "out", capture_output=True, text=True
    )


def files(folder):
    paths = (
        path for path in folder.rglob("*") if path.is_file() and "out" not in path.relative_to(folder).parts
    )
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def test_an_error_comes_down_to_its_cause_with_its_header_and_names(cli):
    body = """
        import argparse
        import struct

        parser = argparse.ArgumentParser()
        parser.add_argument("--width", type=int, default=4)
        args = parser.parse_args()

        def decode_record(payload):
            if args.width < 0:
                print("never")
            return struct.unpack("<q", payload)

        for epoch in range(500):
            print(epoch)
            decode_record(bytes(args.width))
    """
    text = shrink(cli, cli.write("job.py", HEADER + long(body)), "--", "--width", "300")
    assert text.startswith(HEADER)
    assert len(text.splitlines()) <= 7
    assert "struct.unpack('<q', " in text
    assert not any(word in text for word in ("argparse", "helper", "never", "500", "300", "unique_name"))
    assert "struct.error: unpack requires a buffer of 8 bytes" in run_alone(cli).stderr

    found = conclusion_in(cli.folder / "out")
    assert (found.files, found.needs_args) == ({"smallest.py": text}, False)
    assert found.original_lines > 100
    assert found.trials < 40
    assert found.path[0][0] == 3  # what never ran went at once
    confirming = [record for record in cli.records() if record.case.key == found.cases[0]]
    assert [record.start for record in confirming] == [Start.FRESH] * 3
    assert len(cli.records()) == 6  # the trials themselves are not stored

    assert cli("bundle", "out").returncode == 0
    [issue] = cli.folder.glob("out/bundle-*/issue.md")
    assert "struct.unpack" in issue.read_text()
    assert "helper_1" not in issue.read_text()
    assert "tfrepro-copy" not in "".join(map(str, files(cli.folder / "out").values()))


def test_it_does_not_slip_to_the_same_error_elsewhere(cli):
    body = """
        early = bytes(7)
        early = early + b"."
        memoryview(early).cast("q")
        late = bytes(7)
        memoryview(late).cast("q")
    """
    text = shrink(cli, cli.write("job.py", long(body)))
    assert "early" not in text


def test_an_assertion_keeps_the_computation_that_it_is_about(cli):
    body = """
        def total(values):
            result = 0
            for value in values[1:]:
                result += value
            return result

        assert total([10, 20, 30]) == 60
    """
    text = shrink(cli, cli.write("job.py", long(body)))
    assert "helper" not in text
    assert all(part in text for part in ("values[1:]", "result += value", "[10, 20, 30]", "== 60"))


def project(cli):
    cli.write("pyproject.toml", '[project]\nname = "shop"\nversion = "1"\n')
    cli.write("src/shop/__init__.py", "")
    cli.write("src/shop/unused.py", "VALUE = 1\n")
    cli.write(
        "src/shop/prices.py",
        FILLER + "import decimal\n\ndef parse(text):\n    return decimal.Decimal(text)\n",
    )
    cli.write("src/shop/main.py", "from . import prices, unused\nprint(unused.VALUE)\nprices.parse('1,5')\n")
    cli.environ["PYTHONPATH"] = str(cli.folder / "src")  # as an editable install would have it


def notebook(*cells):
    listed = [{"cell_type": "code", "source": cell, "outputs": [], "metadata": {}} for cell in cells]
    return json.dumps({"cells": listed, "nbformat": 4, "nbformat_minor": 5, "metadata": {}})


TESTS = """
    from shop import prices

    def test_other():
        assert prices.helper_1(1) == 4

    def test_comma({}):
        print("start")
        prices.parse("1,5")
"""


@pytest.mark.parametrize("kind", ["script", "module", "notebook", "test", "fixture"])
def test_the_projects_modules_go_into_the_script(cli, kind):
    project(cli)
    target = {
        "script": lambda: [cli.write("bin/job.py", "import shop.prices as p\nprint(1)\np.parse('1,5')\n")],
        "module": lambda: ["-m", "shop.main"],
        "notebook": lambda: [
            cli.write("nb/a.ipynb", notebook("%time x = 1", "from shop.prices import *\nparse('1,5')"))
        ],
        "test": lambda: [cli.write("tests/test_shop.py", TESTS.format(""))],
        "fixture": lambda: [cli.write("tests/test_shop.py", TESTS.format("tmp_path")) + "::test_comma"],
    }[kind]()
    before = files(cli.folder)
    text = shrink(cli, *target)
    assert "Decimal(" in text
    assert not any(word in text for word in ("shop", "helper", "test_other", "print"))
    assert [path.name for path in (cli.folder / "out").glob("*.py")] == ["smallest.py"]
    assert {name: data for name, data in files(cli.folder).items() if "__pycache__" not in name} == before
    assert "decimal.InvalidOperation" in run_alone(cli).stderr


def test_modules_whose_names_clash_stay_beside_it(cli):
    cli.write(
        "codec.py", "import json\n\ndef load(text):\n    print('loading')\n    return json.loads(text)\n"
    )
    body = "import codec\n\ndef load(text):\n    return codec.load(text)\n\nlist(map(load, ['{']))\n"
    shrink(cli, cli.write("job.py", body))
    assert "print" not in (cli.folder / "out/codec.py").read_text()
    assert "JSONDecodeError" in run_alone(cli).stderr


def test_a_hang_keeps_what_should_have_ended_it(cli):
    body = """
        import queue
        import threading

        def produce(items):
            for number in range(2):
                if number:
                    return
                items.put(number)
            items.put(None)

        def consume(items):
            while True:
                item = items.get()
                if item is None:
                    break

        items = queue.Queue()
        producer = threading.Thread(target=produce, args=(items,))
        producer.start()
        consume(items)
    """
    text = shrink(cli, cli.write("job.py", "print('begun')" + textwrap.dedent(body)), "--stall", "0.5")
    assert "begun" not in text
    assert all(part in text for part in (".put(", ".start()", "items.get()", "return", "args="))
    assert "while" not in text or "break" in text


def test_a_loop_that_loses_its_break_is_not_taken_for_the_hang(cli):
    body = """
        import threading
        import time

        count = 0
        while True:
            time.sleep(0.001)
            count += 1
            if count > 3:
                break
        lock = threading.Lock()
        lock.acquire()
        lock.acquire()
    """
    text = shrink(cli, cli.write("job.py", textwrap.dedent(body)), "--stall", "0.7")
    assert text.count("lock.acquire()") == 2
    assert "while" not in text


def test_a_trial_may_not_take_the_hosts_memory(cli, monkeypatch):
    limits = []
    assess = Sampler.assess

    def noting(self, trouble, old, new, standard):
        if new.case.workload.tag.startswith("trial"):
            limits.append(new.limits.host_bytes)
        return assess(self, trouble, old, new, standard)

    monkeypatch.setattr(Sampler, "assess", noting)
    monkeypatch.setattr("tfrepro.investigations.reduction.oracle.available_mib", lambda: 16384)
    monkeypatch.chdir(cli.folder)
    assert main(["shrink", cli.write("job.py", "a = 1\nb = 0\nprint(a)\na / b\n"), *HERE]) == ExitCode.OK
    assert 1 << 30 <= limits[-1] < 2 << 30


def test_a_changed_result_keeps_its_seed_and_its_values(cli):
    body = """
        import os
        import random

        random.seed(3)
        base = random.random()
        scale = 2 if os.environ.get("BROKEN") else 1
        print("score", round(base * scale, 4))
    """
    text = shrink(cli, cli.write("job.py", long(body)), "--new-setenv", "BROKEN=1")
    assert "helper" not in text
    assert "BROKEN" in text
    assert "random.random()" not in text or "random.seed(3)" in text


def test_a_cost_is_followed(cli):
    body = """
        import os

        kept = b"x" * (300 << 20 if os.environ.get("BROKEN") else 1)
    """
    text = shrink(cli, cli.write("job.py", long(body)), "--new-setenv", "BROKEN=1", "--judge", "memory")
    assert "helper" not in text
    assert "BROKEN" in text


def test_the_answer_names_the_files_that_it_reads_even_if_it_deletes_them(cli):
    cli.write("data/rows.txt", "1\nx\n")
    body = """
        import os
        rows = open("data/rows.txt").read().split()
        os.remove("data/rows.txt")
        print([int(row) for row in rows])
    """
    cli.write("job.py", body)
    before = files(cli.folder)
    assert "data/rows.txt" in shrink(cli, "job.py")
    assert files(cli.folder) == before
    assert conclusion_in(cli.folder / "out").reads == ("data/rows.txt",)


def test_an_error_about_a_file_is_not_moved_to_another_file(cli):
    cli.write("runs/stale.tmp/part", "")
    body = """
        import os
        for name in os.listdir("runs"):
            os.remove(os.path.join("runs", name))
    """
    assert "listdir" in shrink(cli, cli.write("job.py", body))


@pytest.mark.parametrize(
    ("source", "kept"),
    [
        ('mode = "a"\nassert mode == "b"  # it must be\n', "assert"),
        ('rows = [1]\nmatch rows:\n    case [a, *rest]:\n        print("last", rows[a+2])\n', "rows["),
        (
            "class Net:\n    def __init__(self):\n        self.scale = 2\n"
            "net = Net()\nvars(net).clear()\nnet.scale\n",
            "self.scale = ",
        ),
        (
            "import os\nopen('w.txt', 'w')\nos.mkdir('eval')\nos.chdir('eval')\nopen('w.txt')\n",
            "chdir",
        ),
    ],
    ids=["assertion", "index", "attribute", "file"],
)
def test_pythons_own_errors_keep_their_cause(cli, source, kept):
    text = shrink(cli, cli.write("job.py", f"#!/usr/bin/env python\nprint('begun')\n{source}"))
    assert kept in text
    assert "begun" not in text


SLOW = "import time\n" + "".join(f"time.sleep(0.02)\nv{n} = print({n})\n" for n in range(12)) + "int('x')\n"


def test_the_budget_keeps_the_best_so_far_and_resume_goes_on(cli, monkeypatch):
    leave_no_time_for_trials(monkeypatch)
    monkeypatch.chdir(cli.folder)
    main(["shrink", cli.write("job.py", SLOW), "--env", sys.executable, "--device", "cpu", "--out", "out"])
    assert len((cli.folder / "out/smallest.py").read_text().splitlines()) == 26
    assert conclusion_in(cli.folder / "out").out_of_time
    assert cli("shrink", "--resume", "--out", "out", "--budget", "100").returncode == ExitCode.OK
    found = conclusion_in(cli.folder / "out")
    assert (found.lines, found.original_lines, found.out_of_time) == (1, 26, False)


def test_ctrl_c_keeps_the_best_so_far(cli):
    script = cli.write(
        "job.py",
        "import time\nprint(0)\n"
        + "assert not time.sleep(0.3)\n"
        + "int(str(time.sleep(0.5)))\n"
        + "print(1)\n",
    )
    with cli.start("shrink", script, *HERE) as process:
        eventually((cli.folder / "out/smallest.py").exists)
        process.send_signal(signal.SIGINT)
        _, said = process.communicate(timeout=60)
    assert process.returncode == ExitCode.INTERRUPTED
    assert answer_in(cli.folder / "out") is None
    assert "not confirmed" in said
    assert "print(1)" not in (cli.folder / "out/smallest.py").read_text()
    assert cli("shrink", "--resume", "--out", "out").returncode == 0
    assert "print" not in (cli.folder / "out/smallest.py").read_text()


def not_shrunk(cli, source):
    done = cli("shrink", *HERE, cli.write("job.py", source))
    answer = answer_in(cli.folder / "out")
    assert (done.returncode, answer.conclusion) == (ExitCode.UNDECIDED, None)
    assert not (cli.folder / "out/smallest.py").exists()
    return answer


def test_a_healthy_script_is_not_reduced(cli):
    assert not_shrunk(cli, "print(1)\n").trouble is None


def test_a_script_that_does_not_parse_is_not_reduced(cli):
    answer = not_shrunk(cli, "def f(:\n")
    assert answer.trouble.signature.name == "SyntaxError"
    assert "syntax" in answer.doubt
