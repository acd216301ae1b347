"""Find a process's own version of a file that it names by the real path, and not by the copy's.

A script that exports to `export/` may read that back through an argument, a variable or a child that has
imported the real project. It must get what it wrote, and not what the user's last run left there.
"""

import os

from tfrepro.runner.isolation.calls import Named
from tfrepro.runner.isolation.mirror import Mirror


class OwnVersions:
    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror
        self._changed: set[str] = set()  # the real paths of what has been made, written or removed
        self._folders: set[str] = set()  # those that hold one of them
        self._has_changed_a_link = False

    def __bool__(self) -> bool:
        return bool(self._changed)

    def add(self, path: str) -> None:
        """Note a change to a path of the copy."""
        real = path.removeprefix(self._mirror.prefix)
        self._changed.add(real)
        self._folders.add(os.path.dirname(real))
        self._has_changed_a_link |= os.path.islink(real)

    def find(self, file: Named, *, listing: bool = False) -> str | None:
        """Return the file's path in the copy, or None if the path that was named leads to the same."""
        if self._is_untouched(file):
            return None
        for path, rest in file.steps():
            if path in self._changed:
                return os.path.join(self._mirror.inside(path), *reversed(rest))
            if path.startswith(self._mirror.links):  # the copy itself leads to the real file
                return None
        return self._mirror.inside(path) if listing and path in self._folders else None

    def _is_untouched(self, file: Named) -> bool:
        """A quick test for most reads. Where a path leads does not tell which links were on its way."""
        path = None if self._has_changed_a_link else file.real_path()
        if path is None or path in self._folders:
            return False
        while path and path not in self._changed:
            path = path.rpartition("/")[0]
        return not path
