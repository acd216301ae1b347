"""What files of its own add to an attempt, beside many files, beside a large one, and to reading files."""

import functools
import shutil
import statistics
import sys

from measuring import Figure, in_turns, require, run_command, tensorflow_python, timed

import tfrepro

FEW, MANY, ROUNDS = 2, 12, 3
# A user namespace that may make no other, and a root without rights, as in Docker.
NO_NAMESPACES = (
    *("unshare", "--user", "--map-root-user", "sh", "-c"),
    'echo 0 > /proc/sys/user/max_user_namespaces; exec setpriv --bounding-set=-all --inh-caps=-all "$@"',
    "sh",
)
MACHINES = {"overlay": (), "landlock": NO_NAMESPACES}
READS, READ_ROUNDS = 5000, 7
READER = f"""\
open("model", "w").close()
for number in range({READS}):
    open(f"data/{{number}}", "rb").read()
"""


def measure(folder):
    for what, fill in (("100,000 files", many_files), ("a 5 GB file", large_file)):
        project = folder / "project"
        project.mkdir()
        fill(project)
        for number in range(MANY):
            (project / f"train{number}.py").write_text("open('model', 'w').write('weights')\n")
        for isolation, launcher in MACHINES.items():
            yield from figures(project, f"{isolation} beside {what}", isolation, launcher)
        shutil.rmtree(project)
    yield from reading(folder / "project")


def figures(project, what, isolation, launcher):
    """Different scripts run in place, and repeats of one are isolated."""

    def side(attempts, expected):
        out = project.with_name("out")
        shutil.rmtree(out, ignore_errors=True)
        scripts = [f"train{number}.py" for number in range(attempts)]
        work = scripts if expected == "none" else [scripts[0], "--repeat", attempts]
        done = timed([*launcher, *run_command(sys.executable, *work, "--out", out)], project)
        found = [record.isolation for record in tfrepro.load(out).records]
        require(found == [expected] * attempts, f"the attempts had {set(found)}, not {expected}")
        return done

    sides = [functools.partial(side, count, kind) for count in (FEW, MANY) for kind in ("none", isolation)]
    plain_few, few, plain_many, many = in_turns(sides, ROUNDS)
    each = ((many - plain_many) - (few - plain_few)) / (MANY - FEW)
    detail = f"{few:.1f} s and {many:.1f} s, against {plain_few:.1f} s and {plain_many:.1f} s in place"
    yield Figure(f"{what}, added to an attempt", each, 1, " s", detail)
    yield Figure(f"{what}, added once", few - plain_few - FEW * each, 10, " s", detail)


def reading(project):
    """Under Landlock each open waits for the harness, and an import of TensorFlow opens thousands."""
    (project / "data").mkdir(parents=True)
    for number in range(READS):
        (project / "data" / str(number)).write_bytes(bytes(2000))
    scripts = {
        "an import of TensorFlow": "open('model', 'w').close()\nimport tensorflow\n",
        f"reading {READS:,} small files": READER,
    }
    for what, source in scripts.items():
        (project / "train.py").write_text(source)
        seconds = {isolation: [] for isolation in ("none", *MACHINES)}
        for _ in range(READ_ROUNDS):
            for isolation, taken in seconds.items():
                taken += attempts_seconds(project, isolation)
        plain = statistics.median(seconds["none"])
        for isolation in MACHINES:
            isolated = statistics.median(seconds[isolation])
            detail = f"{isolated:.2f} s, against {plain:.2f} s in place"
            yield Figure(f"{isolation}, added to {what}", isolated - plain, 1, " s", detail)


def attempts_seconds(project, isolation):
    out = project.with_name("out")
    shutil.rmtree(out, ignore_errors=True)
    repeat = 1 if isolation == "none" else 2
    command = run_command(tensorflow_python(), "train.py", "--repeat", repeat, "--out", out)
    timed([*MACHINES.get(isolation, ()), *command], project)
    records = tfrepro.load(out).records
    require(all(record.isolation == isolation for record in records), f"the attempts had no {isolation}")
    return [record.evidence.wall_s for record in records]


def many_files(project):
    for label in range(100):
        folder = project / "data" / "train" / f"class_{label:03}"
        folder.mkdir(parents=True)
        for number in range(1000):
            (folder / f"image_{number:06}.jpg").write_bytes(bytes(2000))


def large_file(project):
    with open(project / "weights.h5", "wb") as file:
        for _ in range(500):
            file.write(b"w" * 10_000_000)
