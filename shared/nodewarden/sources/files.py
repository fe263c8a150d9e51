"""Gives the content of a file as UTF-8, however it was compressed or encoded."""

import codecs
import gzip
import io
from collections.abc import Iterator
from typing import Any, BinaryIO

PEEKED_BYTES = 1 << 16


class _Chunks(io.RawIOBase):
    """Hands on each chunk as it comes, so that all that precedes a damaged spot is read."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = chunks, b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or next(filter(None, self._chunks), b"")
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size


def unpacked(file: BinaryIO) -> io.BufferedReader:
    content = _buffered(iter(lambda: file.read(PEEKED_BYTES), b""))
    if content.peek(2).startswith(b"\x1f\x8b"):
        packed = gzip.GzipFile(fileobj=content)
        content = _buffered(iter(lambda: packed.read1(PEEKED_BYTES), b""))
    if content.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        wide = content
        text = codecs.iterdecode(iter(lambda: wide.read1(PEEKED_BYTES), b""), "utf-16", errors="replace")
        content = _buffered(chunk.encode() for chunk in text)
    if content.peek(3).startswith(codecs.BOM_UTF8):
        content.read(3)
    return content


def _buffered(chunks: Iterator[bytes]) -> io.BufferedReader:
    return io.BufferedReader(_Chunks(chunks), PEEKED_BYTES)
