"""Collect the threads and child processes that died while the workload went on."""

import itertools
from collections import deque

from tfrepro.model import Death, Raised
from tfrepro.supervisor.tracebacks import Reader, Traceback

MOST_DEATHS = 20
HANDLED_LENGTH = 300  # characters that the worker sends of an exception that the script has handled


class Deaths:
    """Each death and each traceback gets a number as it is seen, since the first often causes the rest."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._deaths: dict[int, Death | Traceback] = {}
        self._reader = Reader()
        self._handled: deque[str] = deque(maxlen=MOST_DEATHS + 1)
        self._unclaimed: list[tuple[int, Traceback]] = []  # those that no process has been named for

    def seen(self) -> tuple[Death, ...]:
        deaths = []
        for _, death in sorted(self._deaths.items()):
            if isinstance(death, Traceback):
                death = _of_exception("process", death.name, death.raised())
            if not death.exception.startswith("KeyboardInterrupt"):
                deaths.append(death)
        return tuple(deaths)

    def thread_died(self, name: str, raised: Raised) -> None:
        self._add(next(self._numbers), _of_exception("thread", name, raised))

    def read(self, stderr: bytes) -> None:
        """Look for the exceptions of children, which the worker cannot see."""
        for traceback in self._reader.read(stderr):
            if traceback.who == "Process":
                self._add(next(self._numbers), traceback)
            elif not traceback.who:
                self._unclaimed = [*self._unclaimed[-MOST_DEATHS:], (next(self._numbers), traceback)]

    def ended(self, signal: int) -> None:
        """Take a child's end: by a signal, or else with status 1, which an exception gives."""
        if signal:
            self._add(next(self._numbers), Death("process", signal=signal))
            return
        self._unclaimed = [each for each in self._unclaimed if self._is_a_childs(each[1])]
        if self._unclaimed:
            self._add(*self._unclaimed.pop())

    def handled(self, exception: str) -> None:
        """Take an exception whose traceback the script prints itself, as "Type: first line"."""
        self._handled.append(exception)

    def _is_a_childs(self, traceback: Traceback) -> bool:
        exception = _of_exception("process", "", traceback.raised()).exception
        return traceback.ended_a_program and exception[:HANDLED_LENGTH] not in self._handled

    def _add(self, number: int, death: Death | Traceback) -> None:
        if len(self._deaths) < MOST_DEATHS:
            self._deaths[number] = death


def _of_exception(what: str, name: str, raised: Raised) -> Death:
    first_line = raised.message.partition("\n")[0]
    exception = f"{raised.type}: {first_line}".removesuffix(": ")
    return Death(what, name, exception=exception, raised=raised)  # whole, so that a secret in it is found
