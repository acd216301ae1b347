"""Unpack a compressed log as a stream."""

import bz2
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

CHUNK = 1 << 20
_HEAD = 16  # bytes, which hold the longest mark of a format
_MOST_LAYERS = 8

_READ: dict[bytes, Callable[[], Any]] = {
    rb"\x1f\x8b": lambda: zlib.decompressobj(wbits=31),
    rb"\x78[\x01\x9c\xda]": zlib.decompressobj,
    rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)": bz2.BZ2Decompressor,
    rb"\xfd7zXZ\x00|\x5d\x00\x00[\x00-\xff]{2}\xff{8}": lzma.LZMADecompressor,
}


class UnreadableError(Exception):
    """Why a saved log cannot be scanned."""


def with_head(head: bytes, chunks: Iterator[bytes], size: int) -> bytes:
    """Extend `head` from `chunks` to at least `size` bytes, or to their end."""
    while len(head) < size and (chunk := next(chunks, None)) is not None:
        head += chunk
    return head


def _decompressor(head: bytes) -> Any:
    for magic, make in _READ.items():
        if re.match(magic, head):
            return make()
    return None


class Unpacker:
    """Undoes every layer of compression, in bounded memory."""

    def __init__(self) -> None:
        self.cut_short = False  # a killed job leaves its stream unfinished, and that is the log to read

    def unpacked(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        for _ in range(_MOST_LAYERS + 1):
            head = with_head(b"", chunks, _HEAD)
            if not _decompressor(head):
                if self.cut_short and not head:
                    raise UnreadableError("it is cut short before its first whole block of compressed data")
                return chain([head], chunks)
            chunks = self._layer(head, chunks)
        raise UnreadableError(f"it is compressed more than {_MOST_LAYERS} times over")

    def _layer(self, data: bytes, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Read streams that follow one another, and text after them, which bz2.open and lzma.open drop."""
        while stream := _decompressor(data):
            while not stream.eof:
                try:
                    text = stream.decompress(data, CHUNK)
                except (OSError, zlib.error, lzma.LZMAError) as error:
                    raise UnreadableError(f"its compressed data is damaged ({error})") from error
                data = getattr(stream, "unconsumed_tail", b"")  # only zlib hands its input back
                if text:
                    yield text
                elif not stream.eof and not (data := with_head(data, chunks, len(data) + 1)):
                    self.cut_short = True
                    return
            data = with_head(stream.unused_data.lstrip(b"\0"), chunks, _HEAD)
        yield data
        yield from chunks
