"""The numbers that an attempt computed, and the random draws behind them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Output:
    """One thing that was computed, as rows of equally many numbers: a loss by step, or one array."""

    key: str  # the same in every attempt that computes it
    name: str  # in words; for a printed line, its first occurrence
    where: str = ""  # `file.py:LINE` of the call, or the stream that it was printed on
    unit: str = ""  # what the rows count: step, epoch, call or line
    rows: tuple[int, ...] = ()  # the numbers of those that were kept, from 1
    values: tuple[float, ...] = ()  # row after row
    dtype: str = ""  # empty if unknown
    shape: tuple[int, ...] = ()  # of what one row stands for
    resolution: tuple[float, ...] = ()  # of each printed column: its last digit's worth, or 0 if it is whole

    @property
    def width(self) -> int:
        return len(self.values) // max(1, len(self.rows))

    @property
    def call(self) -> int | None:
        """For an array that a call returned, the number of that call. Its key ends with it."""
        number = self.key.rpartition(" ")[2]
        return int(number) if self.shape and not self.unit and number.isdecimal() else None

    @property
    def printed(self) -> bool:
        return self.unit == "line"


@dataclass(frozen=True)
class Draws:
    """What is known of an attempt's random numbers from TensorFlow."""

    seeds: str = ""  # a digest of the first draws' seeds; empty if there was no draw
    unseeded: bool = False  # some draw had no seed
    traced: bool = False  # some draw is in a graph, where XLA or Keras can change its stream unseen
    weights: tuple[float, ...] = ()  # the absolute sums of some weights, when each model was first used


@dataclass(frozen=True)
class Outputs:
    items: tuple[Output, ...] = ()
    draws: Draws = Draws()
    dtypes: tuple[str, ...] = ()  # in which its models compute
    trained: bool = False  # it made a training step
    losses: tuple[str, ...] = ()  # the keys of its training losses
    cut: bool = False  # there was more than is kept
