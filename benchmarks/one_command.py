"""Time `triage` against the four commands that it replaces, on the slowdown of `unet_merge`.

    python benchmarks/one_command.py results/one-command

Exits 1 if it takes more than half their time. Builds count too, so on a new machine run it twice.
"""

import argparse
import sys
import time
from pathlib import Path

import tfrepro

OLD, NEW = "2.21.0", "2.22.0"
CASE = {"variant": "merged", "device": "cpu"}  # the one that triage takes, so that all answer one question
TARGET = 0.5


def timed(command, *targets, **keywords):
    began = time.monotonic()
    done = command(*targets, **keywords)
    seconds = time.monotonic() - began
    print(
        f"{command.__name__}: {seconds:.0f} s, {len(done.records)} attempts, exit {done.exit_code}",
        flush=True,
    )
    if done.exit_code != (command is tfrepro.check):
        sys.exit(f"{command.__name__} did not find the slowdown; see {done.folder}")
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    one = timed(tfrepro.triage, "unet_merge", env=NEW, old=OLD, out=folder / "one", **CASE)
    each = {"out": folder / "four", **CASE}
    four = timed(tfrepro.check, "unet_merge", old=OLD, new=NEW, **each)
    four += timed(tfrepro.bisect, "unet_merge", good=OLD, bad=NEW, **each)
    four += timed(tfrepro.workarounds, "unet_merge", env=NEW, old=OLD, **each)
    four += timed(tfrepro.bundle, folder / "four")
    print(f"triage takes {one / four:.2f} of their time; the target is {TARGET}")
    return one / four > TARGET


if __name__ == "__main__":
    sys.exit(main())
