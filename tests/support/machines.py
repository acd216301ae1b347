"""Run the command as on another kind of machine, among files that are all the test's own."""

import functools
import json
import os
import stat
import subprocess
import sys

import pytest

from support.cli import Cli
from tfrepro.model import Isolation

AS_USER = ["unshare", "--user", "--map-user=1000", "--map-group=1000"]
NO_RIGHTS = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]


def allowing_namespaces(count):
    script = f'echo {count} > /proc/sys/user/max_user_namespaces && exec "$@"'
    return ["unshare", "--user", "--map-root-user", "sh", "-c", script, "sh"]


# Each machine's launcher, and the isolation that it must get. Docker's root has no right to mount.
MACHINES = {
    "root": (
        [] if sys.platform == "linux" and not os.geteuid() else allowing_namespaces(9),
        Isolation.OVERLAY,
    ),
    "user": (AS_USER, Isolation.OVERLAY),
    "docker": ([*allowing_namespaces(0), *NO_RIGHTS], Isolation.LANDLOCK),
    "ubuntu": ([*allowing_namespaces(1), *AS_USER], Isolation.LANDLOCK),
}


@functools.cache
def launcher_of(name):
    """Return None if this machine cannot pass for that one. Without user namespaces it is one already."""
    if sys.platform != "linux":
        return None
    from tfrepro.worker.confinement import landlock_version

    launcher, isolation = MACHINES[name]
    if isolation is Isolation.LANDLOCK and not landlock_version():
        return None
    if subprocess.run(["sh", "-c", "unshare -Urm true"], capture_output=True).returncode:
        return [] if name == ("ubuntu" if os.geteuid() else "docker") else None
    return launcher


class Machine(Cli):
    """It has a project, a home, a temporary folder and a folder elsewhere. Results go beside them."""

    def __init__(self, top, name):
        super().__init__(top / "user/project")
        self.top, self.home, self.elsewhere = top, top / "user/home", top / "user/elsewhere"
        self.temp, self.out = top / "tmp", top / "out"
        for folder in (self.folder, self.home, self.elsewhere, self.temp):
            folder.mkdir(parents=True)
        self.environ |= {
            "HOME": str(self.home),
            "TMPDIR": str(self.temp),
            "TFREPRO_CACHE": str(top / "cache"),
        }
        self.environ = {k: v for k, v in self.environ.items() if not k.startswith(("XDG_", "KERAS_HOME"))}
        if name == "macos":
            self.environ["TFREPRO_PORTABLE"], self.isolation = "1", Isolation.COPY
        elif (launcher := launcher_of(name)) is None:
            pytest.skip(f"this machine cannot pass for {name}")
        else:
            self.launcher, self.isolation = launcher, MACHINES[name][1]

    def tfrepro(self, command, *args, python=sys.executable):
        """Run a command, and require that it leaves each of the user's files as it was."""
        if command == "check":
            args = ("--old", python, "--judge", "failures,results", *args)
        elif command != "bundle":
            args = ("--env", python, *args)
        if command != "bundle":
            args = ("--device", "cpu", "--out", self.out, *args)
        before = self.files()
        done = self(command, *args)
        assert self.files() == before, done.stdout + done.stderr
        return done

    def files(self):
        found = {}
        for folder, folders, names in os.walk(self.top / "user"):
            for path in (os.path.join(folder, name) for name in (*folders, *names)):
                status = os.lstat(path)
                times = None if stat.S_ISDIR(status.st_mode) else (status.st_mtime_ns, status.st_ctime_ns)
                found[path] = status.st_mode, status.st_size, times
        return found

    def fill(self, name, count):
        (self.folder / name).mkdir(parents=True)
        for number in range(count):
            (self.folder / name / f"{number}.txt").write_text(str(number))

    def notebook(self, name, *cells):
        blank = {"cell_type": "code", "metadata": {}, "execution_count": None, "outputs": []}
        book = {"nbformat": 4, "nbformat_minor": 4, "metadata": {}}
        return self.write(name, json.dumps(book | {"cells": [blank | {"source": cell} for cell in cells]}))

    def attempts(self):
        return self.records(self.out)

    def logs(self):
        return [path.read_text() for path in sorted(self.out.glob("attempts/*/log.txt"))]
