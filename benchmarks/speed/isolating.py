"""What files of its own add to an attempt, beside many files and beside a large one."""

import functools
import shutil
import sys

from measuring import Figure, in_turns, require, run_command, timed

import tfrepro

FEW, MANY, ROUNDS = 2, 12, 3
# A user namespace that may make no other, and a root without rights, as in Docker.
NO_NAMESPACES = (
    *("unshare", "--user", "--map-root-user", "sh", "-c"),
    'echo 0 > /proc/sys/user/max_user_namespaces; exec setpriv --bounding-set=-all --inh-caps=-all "$@"',
    "sh",
)


def measure(folder):
    for what, fill in (("100,000 files", many_files), ("a 5 GB file", large_file)):
        project = folder / "project"
        project.mkdir()
        fill(project)
        for number in range(MANY):
            (project / f"train{number}.py").write_text("open('model', 'w').write('weights')\n")
        for isolation, launcher in (("overlay", ()), ("landlock", NO_NAMESPACES)):
            yield from figures(project, f"{isolation} beside {what}", isolation, launcher)
        shutil.rmtree(project)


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
