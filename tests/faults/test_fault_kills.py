"""SIGKILL the harness again and again as it works through one run. TFREPRO_KILLS sets how often."""

import os
import random
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.cli import eventually
from tfrepro import store

KILLS_A_RUN = 4
RUNS = int(os.environ.get("TFREPRO_KILLS", 8)) // KILLS_A_RUN
ACTS_A_ROUND = 80  # a few more than a round of two attempts and the tables take
DOOMED = Path(__file__).with_name("doomed.py")

WORKLOAD = """
    token = os.urandom(8).hex()
    with open("started", "a") as ledger:
        print(token, file=ledger)
    os.write(1, f"token {token}\\n".encode())  # at once, or the traceback could land inside the line
    if os.fork() == 0:  # a daemon, for the harness to clear away
        os.setsid()
        time.sleep(600)
    for _ in range(3):
        time.sleep(0.01)
        step()
    if bug:
        time.sleep(600 * hang)
        raise ValueError("the bug")
"""


def stored_files(out):
    return {path: path.read_bytes() for path in out.glob("attempts/*/*")}


@pytest.mark.parametrize("seed", range(RUNS))
def test_no_kill_loses_or_doubles_an_attempt_or_leaves_a_process(cli, processes, seed):
    chance, out = random.Random(seed), cli.folder / "out"
    jobs, start, hang = 1 + seed % 2, "fork" if seed % 4 in (1, 2) else "fresh", seed % 11 == 9
    cli.environ["TMPDIR"] = str(cli.folder)
    cli.write("tensorflow.py", "")  # enough of it for a template to import
    top, symptom = "import os, time\nimport tensorflow", 'outcomes = ["error", "hang"]'
    script = cli.repro("sample.py", WORKLOAD, params=f"hang={hang}", top=top, symptom=symptom)
    command = ["run", script, "--env", sys.executable, "--device", "cpu", "--out", "out", "--resume"]
    command += [
        "--jobs",
        jobs,
        "--start",
        start,
        "--stall",
        3 if hang else 60,
        "--writable",
        cli.write("started", ""),
    ]
    kills, rounds, kept = 0, 1, {}
    while kills < KILLS_A_RUN:
        moment = chance.randint(1, ACTS_A_ROUND), chance.choice([0, chance.uniform(0, 0.2)])
        words = [sys.executable, DOOMED, *moment, *command, "--repeat", rounds]
        done = subprocess.run(
            [*map(str, words)], cwd=cli.folder, env=cli.environ, capture_output=True, text=True, timeout=120
        )
        assert done.returncode in (0, -signal.SIGKILL), done.stderr
        kills += done.returncode != 0
        assert eventually(lambda: not processes())

        before, kept = kept, stored_files(out)
        assert before.items() <= kept.items()
        added = {path.parent for path in kept.keys() - before.keys()}
        assert len(added) >= len(re.findall(r"(?m)^\[\d+/\d+\]", done.stderr))
        if store.holds_run(out):
            run = store.load(out)
            assert not run.damaged
            rounds += len(run.records) == 2 * rounds  # so that the next life has work to be killed at

    done = cli("run", "--out", "out", "--resume") if kept else cli(*command)
    assert done.returncode == 0, done.stderr
    assert not processes()
    assert kept.items() <= stored_files(out).items()
    repeats = range(1, store.load(out).manifest.planned[0].repeats + 1)
    assert repeats[-1] >= rounds - 1
    assert [(row["variant"], int(row["repeat"]), row["verdict"]) for row in cli.rows()] == [
        *(("bad", repeat, "reproduced") for repeat in repeats),
        *(("good", repeat, "not_reproduced") for repeat in repeats),
    ]
    assert {record.start for record in cli.records()} == {start}
    # Each record is of a process of its own, and only an attempt under way at a kill was made twice.
    tokens = [re.search(r"token (\w+)", log.read_text())[1] for log in out.glob("attempts/*/log.txt")]
    started = (cli.folder / "started").read_text().split()
    assert len(tokens) == len(set(tokens) & set(started)) == 2 * len(repeats)
    assert len(started) <= len(tokens) + kills * jobs
    assert not (out / "sources/.partial").exists()
