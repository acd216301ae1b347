"""Report the seeds of TensorFlow's random draws, and shift them in an attempt that measures chance."""

from __future__ import annotations

import numbers
from typing import Any, Sequence

from . import hooks
from .channel import Channel
from .imports import ImportWatcher
from .runtime import Runtime

MOST_DRAWS = 256
STATELESS = ("stateless_random_get_key_counter", "stateless_random_get_key_counter_alg")


class Seeds:
    """`streams` are those to shift: any of "tensorflow", "python" and "numpy"."""

    def __init__(self, channel: Channel, runtime: Runtime, streams: Sequence[str], shift: int) -> None:
        self._channel, self._runtime = channel, runtime
        self._streams, self._shift = streams, shift
        self._draws = 0
        self._traced = False

    def install(self, watcher: ImportWatcher) -> None:
        roots = hooks.TENSORFLOW_ROOTS
        hooks.patch(watcher, roots, ("framework.random_seed",), {"get_seed": self._get_seed}, "seeds")
        stateless = dict.fromkeys(STATELESS, self._get_key)
        hooks.patch(watcher, roots, ("ops.gen_stateless_random_ops_v2",), stateless, "seeds")
        if "python" in self._streams:
            hooks.wrap(__import__("random"), {"seed": self._seed}, "seeds")
        if "numpy" in self._streams:
            seeding = dict.fromkeys(("seed", "default_rng"), self._seed)
            hooks.patch_module(watcher, "numpy.random", seeding, "seeds")

    def _get_seed(self, original: Any, args: Any, kwargs: Any) -> Any:
        first, second = original(*args, **kwargs)
        self._drew(None if first is None else (first, second))
        if second is not None and "tensorflow" in self._streams:
            second = second + self._shift
        return first, second

    def _get_key(self, original: Any, args: Any, kwargs: Any) -> Any:
        named = dict(kwargs)
        seed = args[0] if args else named.pop("seed")
        self._drew(seed)
        if "tensorflow" in self._streams:
            listed = isinstance(seed, (list, tuple))
            seed = [part + self._shift for part in seed] if listed else seed + self._shift
        return original(seed, *args[1:], **named)

    def _seed(self, original: Any, args: Any, kwargs: Any) -> Any:
        """Shift the first argument, which Python names `a` and NumPy `seed`."""
        named = dict(kwargs)
        for name in named.keys() & {"a", "seed"}:
            named[name] = self._shifted(named[name])
        return original(*map(self._shifted, args[:1]), *args[1:], **named)

    def _shifted(self, value: Any) -> Any:
        return (int(value) + self._shift) % 2**32 if isinstance(value, numbers.Integral) else value

    def _drew(self, seed: Any) -> None:
        traced = not self._runtime.eager()
        if self._draws < MOST_DRAWS or (traced and not self._traced):
            self._draws, self._traced = self._draws + 1, self._traced or traced
            self._channel.send("draw", seed=None if seed is None else _known(seed), traced=traced)


def _known(seed: Any) -> list[int]:
    """Return a seed's numbers, or none if a graph is yet to compute them."""
    try:
        return [int(part) for part in (seed if isinstance(seed, (list, tuple)) else seed.__array__())]
    except (AttributeError, NotImplementedError, TypeError, ValueError):
        return []
