"""Find what Keras 3 silently computes otherwise than Keras 2, and write results/keras3-survey.md.

    nox -s survey

Each release's readings are kept in the run's folder, and a second call takes only those that are missing.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path

from reporting import page

from tfrepro import catalog, environments
from tfrepro.model import EVERY_CHANGE, TfreproError

sys.path.append(str(Path(__file__).parents[1]))

from change_table import KERAS_RELEASES

PROBING = Path(__file__).with_name("probing.py")


def survey(env, only, baseline, folder):
    """Return what the probes read in one environment, beside the baseline's readings if there are any."""
    stem = re.sub(r"[^\w.]+", "-", f"{env} {only}").strip("-")
    request, readings, log = (folder / f"{stem}.{suffix}" for suffix in ("request.json", "json", "log"))
    if not readings.exists():
        python = environments.provide(environments.parse(env), environments.Needs(), print).python
        print(f"Probing {env}", flush=True)
        undos = catalog.undo_sources([EVERY_CHANGE])
        request.write_text(json.dumps({"only": only, "baseline": baseline, "undos": undos}))
        with log.open("w") as output:
            variables = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
            command = [python, PROBING, request, readings]
            done = subprocess.run(command, stdout=output, stderr=output, env=variables, check=False)
        if done.returncode:
            sys.exit(f"The probes failed in {env}. {log} has their output.")
    return json.loads(readings.read_text())


def main():
    parser = argparse.ArgumentParser(prog="benchmarks/survey", description=__doc__.partition("\n")[0])
    parser.add_argument("--env", action="append", help="a Keras 3 to try, in place of the usual ones")
    parser.add_argument("--only", default="", metavar="REGEX", help="the probes to try, by name")
    parser.add_argument("--run", type=Path, default=Path("results/survey-run"), help="the run's folder")
    parser.add_argument("--out", type=Path, default=Path("results/keras3-survey.md"), help="the page")
    args = parser.parse_args()
    keras_2, *keras_3 = KERAS_RELEASES
    args.run.mkdir(parents=True, exist_ok=True)
    try:
        old = survey(keras_2, args.only, {}, args.run)
        if not old["readings"]:
            parser.error(f"no probe's name matches {args.only!r}")
        news = [survey(env, args.only, old["readings"], args.run) for env in args.env or keras_3]
    except TfreproError as error:
        sys.exit(str(error))
    args.out.write_text(page(old, news))
    print(f"Wrote {args.out}.")


if __name__ == "__main__":
    main()
