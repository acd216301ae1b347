"""Run every repro on each release, and write results/releases.md and results/releases.csv.

    nox -s releases            # both parts of the page
    nox -s releases -- keras3  # only the part on Keras 3's known changes

The attempts are kept in the run's folder, and a second call makes only those that are missing.
"""

import argparse
import shutil
import statistics
import sys
from collections import Counter, defaultdict
from pathlib import Path

import change_table
from tabulate import tabulate

import tfrepro
from tfrepro.catalog import CHANGES

RELEASES = [f"2.{minor}" for minor in range(15, 23)]  # each stands for its last patch
REPORTED = "reported"
LARGE = 2
WORDS = {"reproduced": "**yes**", "not_reproduced": "no", "not_applicable": "n/a", "not_run": "not run"}

PAGE = """\
# The repros on each TensorFlow release

Every repro at smoke size on the CPU, on the last patch of each release and on its reporter's own versions.
`nox -s releases` makes this page and [releases.csv](releases.csv), which has a row for each attempt.
{setting}

## Which releases have each symptom

{symptoms}

**yes**: the reported symptom showed. no: it did not. n/a: the run was healthy, but the report needs a GPU,
so this says nothing about the symptom. {controls}

## How throughput moved

Examples a second, and in brackets the ratio to {base}. A variant that makes no timed step is left out.
Each figure is the median of {attempts}, and the releases took turns.
{noise} Bold marks a change of {large}x or more.

{speeds}

## Versions

{versions}
"""


class Table:
    def __init__(self, records):
        self.records = records
        self.cells = defaultdict(lambda: defaultdict(list))
        for record in records:
            self.cells[record.case.workload.label][record.case.environment.label].append(record)
        self.workloads = {record.case.workload.label: record.case.workload for record in records}
        self.columns = list(dict.fromkeys(record.case.environment.label for record in records))

    def page(self):
        repeats = max(record.repeat for record in self.records)
        text = PAGE.format(
            setting=self.setting(),
            symptoms=self.symptoms(),
            controls=self.controls(),
            base=self.columns[0],
            attempts=f"{repeats} attempts" if repeats > 1 else "one attempt's steps",
            noise=self.noise(),
            large=LARGE,
            speeds=self.grid(
                self.speed, [n for n, row in self.cells.items() if any(map(rate, row.values()))]
            ),
            versions=self.versions(),
        )
        return text + self.failures()

    def setting(self):
        host = self.records[0].host
        first = min(record.started for record in self.records)
        return f"These ran on {host.cores} cores of an {host.cpu}, on {first:%Y-%m-%d}."

    def symptoms(self):
        return self.grid(verdict, [name for name, workload in self.workloads.items() if not workload.control])

    def failures(self):
        odd = [r for r in self.records if r.failed or r.result.verdict == "not_run"]
        if not odd:
            return ""
        lines = dict.fromkeys(f"- {r.case.label}: `{r.result.verdict_reason[:200]}`" for r in odd)
        return "\n".join(["", "## Other failures", "", *lines, ""])

    def grid(self, cell, names):
        rows = [
            [f"{name} (control)" if self.workloads[name].control else name]
            + [cell(self.cells[name][column]) for column in self.columns]
            for name in names
        ]
        return tabulate(rows, ["workload", *self.columns], "pipe", disable_numparse=True)

    def speed(self, records):
        if not (own := rate(records)):
            return ""
        base = rate(self.cells[records[0].case.workload.label][self.columns[0]])
        shown = rounded(own, 3)
        is_base = records[0].case.environment.label == self.columns[0]
        if is_base or not base:
            return shown
        text = f"{shown} ({rounded(own / base, 2)}x)"
        return text if 1 / LARGE < own / base < LARGE else f"**{text}**"

    def controls(self):
        controls = [record for record in self.records if record.case.workload.control]
        healthy = sum(record.ok and not record.failed for record in controls)
        return f"The controls were healthy in {healthy} of {len(controls)} attempts."

    def noise(self):
        cells = [rates(records) for row in self.cells.values() for records in row.values()]
        if len(ratios := [max(each) / min(each) for each in cells if each[1:]]) < 2:
            return "Nothing was repeated, so the noise is not known."
        most = statistics.quantiles(ratios, n=10)[-1]
        return f"In nine cells of ten, the attempts were within {most:.2f}x of each other."

    def versions(self):
        users = defaultdict(dict)
        for record in self.records:
            e = record.case.environment
            keras, numpy = e.keras or "built in", e.packages.get("numpy", "")
            facts = e.label, e.tensorflow or "", keras, numpy, e.python_version, str(e.as_of or "")
            users[facts][record.case.workload.name] = None
        every = {workload.name for workload in self.workloads.values()}
        rows = [
            [*facts, "all" if every == set(names) else ", ".join(names)] for facts, names in users.items()
        ]
        rows.sort(key=lambda row: self.columns.index(row[0]))
        header = ["column", "TensorFlow", "Keras", "NumPy", "Python", "resolved as of", "repros"]
        return tabulate(rows, header, "pipe", disable_numparse=True)


def verdict(records):
    words = Counter(WORDS.get(r.result.verdict, f"other {r.result.outcome}") for r in records)
    if len(words) == 1:
        return next(iter(words))
    return ", ".join(f"{word} {number}/{len(records)}" for word, number in words.most_common())


def rounded(number, digits):
    return f"{float(f'{number:.{digits}g}'):,.10g}"


def rates(records):
    return [r.result.metrics.examples_per_s for r in records if r.ok and r.result.metrics.examples_per_s]


def rate(records):
    return statistics.median(rates(records)) if rates(records) else None


def run_reports(repros, args):
    done = tfrepro.run(
        *repros,
        device="cpu",
        env=args.env or [*RELEASES, REPORTED],
        repeat=args.repeat,
        out=args.run,
        resume=(args.run / "run.json").exists(),
        progress=True,
    )
    shutil.copy(args.run / "results.csv", args.out / "releases.csv")
    return done


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("repros", nargs="*", help=f"by default, the five reports and {CHANGES}")
    parser.add_argument("--run", type=Path, default=Path("results/releases-run"), help="the run's folder")
    parser.add_argument("--out", type=Path, default=Path("results"), help="where the files go")
    parser.add_argument("--env", action="append", help="a column, in place of the usual ones")
    parser.add_argument("--repeat", type=int, default=2, help="for the reports, whose speed is measured")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    page = args.out / "releases.md"
    # A part that is not run again stays as it is.
    before = page.read_text() if page.exists() else ""
    reports_part, _, changes_part = before.partition(change_table.HEADING)
    exit_code = 0

    reports = [name for name in args.repros if name != CHANGES]
    if reports or not args.repros:
        done = run_reports(reports, args)
        reports_part = Table(done.records).page()
        exit_code = done.exit_code
    if CHANGES in args.repros or not args.repros:
        columns = args.env or change_table.KERAS_RELEASES
        changes_part = change_table.part([change_table.tried_in(env) for env in columns])

    if changes_part:
        reports_part = f"{reports_part.rstrip()}\n\n{change_table.HEADING}".lstrip()
    page.write_text(reports_part + changes_part)
    print(f"Wrote {page}.")
    return exit_code


if __name__ == "__main__":
    sys.exit(main())
