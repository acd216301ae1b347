"""What an attempt computed, printed and wrote, and the random draws behind that."""

import zlib
from dataclasses import dataclass
from typing import Self

FILE_LIST = "the list of written files"


@dataclass(frozen=True)
class Output:
    """One thing that was computed, as rows of equally many numbers: a loss by step, or one array."""

    key: str  # the same in every attempt that computes it
    name: str  # in words
    where: str = ""  # `file.py:LINE` of the call, or the file that holds it
    unit: str = ""  # what the rows count: step, epoch or call
    rows: tuple[int, ...] = ()  # the numbers of those that were kept, from 1
    values: tuple[float, ...] = ()  # row after row
    dtype: str = ""  # empty if unknown
    shape: tuple[int, ...] = ()  # of what one row stands for
    resolution: tuple[float, ...] = ()  # of each column of a line, where an earlier release stored those here
    packed: bytes = b""  # in the place of `values`: little-endian doubles, compressed with zlib
    allowance: float = 0.0  # the difference that says nothing, however small the values are
    moment: str = ""  # at which a weight had moved by these values

    @property
    def call(self) -> int | None:
        """For an array that a call returned, the number of that call. Its key ends with it."""
        number = self.key.rpartition(" ")[2]
        is_returned = self.shape and not self.unit and "()" in self.name
        return int(number) if is_returned and number.isdecimal() else None


@dataclass(frozen=True)
class Text:
    """What was printed on a stream, or is in a file."""

    key: str  # the same in every attempt that has it
    where: str  # "stdout", "stderr", or the file
    packed: bytes  # UTF-8, compressed with zlib
    cut: bool = False  # this is only its beginning

    @classmethod
    def of(cls, key: str, where: str, text: str, *, cut: bool = False) -> Self:
        return cls(key, where, zlib.compress(text.encode(errors="replace"), 1), cut)

    def __str__(self) -> str:
        return zlib.decompress(self.packed).decode()


@dataclass(frozen=True)
class UnreadFile:
    """A written file whose content can only be told to be identical or not."""

    key: str
    where: str
    why: str
    digest: str = ""


@dataclass(frozen=True)
class Draws:
    """What is known of an attempt's random numbers from TensorFlow."""

    seeds: str = ""  # a digest of the first draws' seeds; empty if there was no draw
    unseeded: bool = False  # some draw had no seed
    traced: bool = False  # some draw is in a graph, where XLA or Keras can change its stream unseen
    weights: tuple[float, ...] = ()  # the absolute sums of some weights, when each model was first used


@dataclass(frozen=True)
class Setting:
    """A value that an argument of one of Keras's classes had, whether it was given or is the default."""

    kind: str  # the class
    argument: str
    value: str  # as Python would spell it
    where: str = ""  # `file.py:LINE` at which the first one with this value was made


@dataclass(frozen=True)
class Outputs:
    items: tuple[Output, ...] = ()
    draws: Draws = Draws()
    dtypes: tuple[str, ...] = ()  # in which its models compute
    trained: bool = False  # it made a training step
    losses: tuple[str, ...] = ()  # the keys of its training losses
    cut: bool = False  # there was more than is kept
    texts: tuple[Text, ...] = ()
    unread: tuple[UnreadFile, ...] = ()
    moments: tuple[str, ...] = ()  # at which every weight that had moved was read
    missed: tuple[str, ...] = ()  # what could not be recorded, a phrase each
    settings: tuple[Setting, ...] = ()  # only in a controlled attempt
    in_play: tuple[str, ...] = ()  # those of the undone changes that the script met
