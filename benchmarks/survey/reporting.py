"""The survey's page, from each release's readings."""

import re
from collections import Counter, defaultdict

from comparing import differing
from tabulate import tabulate

PAGE = """\
# Survey of Keras 3 against Keras {old}

`nox -s survey` makes this page, on the CPU. [What changes in Keras 3](../docs/keras3-changes.md) explains it.
Keras {old} ran {count:,} probes without an error: {families}.

{counts}

A probe that raises in Keras 3 is no silent change. One that differs is tried again with every known change
undone. If it is then equal, the changes that came into play account for it.

## Accounted for

The number of probes that each known change accounts for.

{known}

## Not accounted for

The number of probes that still differ.

{unknown}

## Changed defaults

Names, and other spellings of one value, are left out.

{defaults}
"""
VERDICTS = ["equal", "accounted for", "not accounted for", "raises or is gone"]
SPELLINGS = {"auto": "sum_over_batch_size", "Zeros": "zeros"}


def page(old, news):
    readings = {name: reading for name, reading in old["readings"].items() if isinstance(reading, dict)}
    families = Counter(name.split()[0] for name in readings)
    columns = [new["keras"] for new in news]
    counts, known, unknown = [], defaultdict(Counter), defaultdict(Counter)
    for new in news:
        tally = Counter()
        for name, reading in readings.items():
            verdict, details = judge(name, reading, new)
            tally[verdict] += 1
            for row in details:
                (known if verdict == "accounted for" else unknown)[row][new["keras"]] += 1
        counts.append([new["keras"], new["tensorflow"], *(tally[verdict] for verdict in VERDICTS)])
    return PAGE.format(
        old=old["keras"],
        count=len(readings),
        families=", ".join(f"{family} {number}" for family, number in families.most_common()),
        counts=table(["Keras", "TensorFlow", *VERDICTS], counts),
        known=grid(["known change"], columns, known),
        unknown=grid(["probe", "what differs"], columns, unknown),
        defaults=table(["argument", old["keras"], *columns], changed_defaults(old, news)),
    )


def judge(name, old_reading, new):
    """Return a probe's verdict, with the rows of the page that it counts in."""
    reading = new["readings"].get(name)
    if not isinstance(reading, dict):
        return "raises or is gone", []
    if not differing(old_reading, reading):
        return "equal", []
    undone = new["undone"][name]
    if not isinstance(undone["reading"], dict):
        return "not accounted for", [(subject(name), "an error, once the changes are undone")]
    left = differing(old_reading, undone["reading"])
    if left or not undone["used"]:
        return "not accounted for", [(subject(name), ", ".join(left) or "only at times")]
    return "accounted for", [(change,) for change in undone["used"]]


def subject(name):
    """Return a probe's name without its input."""
    return name if name.startswith("training") else re.split(" on | with | of ", name)[0]


def changed_defaults(old, news):
    rows = []
    for argument, default in old["defaults"].items():
        defaults = [new["defaults"].get(argument, "gone") for new in news]
        is_changed = any(meaning(each) != meaning(default) for each in defaults if each != "gone")
        if is_changed and not argument.endswith(("(name)", "(data_format)")):
            rows.append([f"`{argument}`", default, *defaults])
    return rows


def meaning(default):
    """Return the numbers or the word in a default, so that 1, 1.0 and (1, 1) are the same."""
    if re.fullmatch(r"[\d.,() ]+", default):
        return {float(number) for number in re.findall(r"[\d.]+", default)}
    return SPELLINGS.get(default.strip("'"), default.strip("'"))


def grid(header, columns, counts):
    rows = [[*row, *(counts[row][column] or "" for column in columns)] for row in sorted(counts)]
    return table([*header, *columns], rows)


def table(header, rows):
    return tabulate(rows, header, "pipe", disable_numparse=True) if rows else "None."
