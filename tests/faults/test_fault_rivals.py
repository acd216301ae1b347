"""Several runs on one folder at once: one writes it, and the others are told so and harm nothing."""

import multiprocessing
import sys

from support.cli import eventually
from tfrepro import store
from tfrepro.model import UsageError

WAITS = """
    import os, time
    print(file=open("count", "a"))
    while not os.path.exists("go"):
        time.sleep(0.05)
"""


def test_of_runs_that_start_together_one_goes_on(cli, processes):
    command = ["run", cli.write("waits.py", WAITS), "--env", sys.executable, "--device=cpu", "--out=out"]
    rivals = [
        cli.start(*command, "--repeat=2", "--stall=300", "--writable=.", *more)
        for more in ([], [], ["--resume"])
    ]
    eventually(lambda: sum(rival.poll() is None for rival in rivals) == 1)
    (cli.folder / "go").touch()
    errors = [rival.communicate(timeout=120)[1] for rival in rivals]
    assert sorted(rival.returncode for rival in rivals) == [0, 2, 2]
    assert all(e.count("\n") == 1 for rival, e in zip(rivals, errors, strict=True) if rival.returncode)
    assert [row["outcome"] for row in cli.rows()] == ["ok", "ok"]
    assert (cli.folder / "count").read_text() == "\n\n"
    assert not processes()


def contend(parent, manifest, barrier, rounds):
    for number in range(rounds):
        barrier.wait(60)
        try:
            with store.Store(parent / str(number) / "out") as opened:
                opened.save_manifest(manifest)
                with (parent / f"{number}.won").open("a") as file:
                    file.write("x")
        except UsageError:
            pass


def test_a_race_for_a_new_folder_has_exactly_one_winner(tmp_path, finished_run):
    context, rounds = multiprocessing.get_context("fork"), 100
    args = tmp_path, store.load(finished_run).manifest, context.Barrier(3), rounds
    rivals = [context.Process(target=contend, args=args) for _ in range(3)]
    for rival in rivals:
        rival.start()
    for rival in rivals:
        rival.join()
    assert [rival.exitcode for rival in rivals] == [0, 0, 0]
    assert [path.read_text() for path in tmp_path.glob("*.won")] == ["x"] * rounds
