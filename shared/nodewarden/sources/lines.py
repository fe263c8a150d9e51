"""Reads lines of bounded length."""

from collections.abc import Iterator
from typing import BinaryIO

MAX_LINE_BYTES = 128 * 2**20
TOO_LONG = f"the line is longer than {MAX_LINE_BYTES // 2**20} MiB"


def bounded_lines(file: BinaryIO) -> Iterator[bytes | None]:
    """None stands for a line that is too long. It is passed over without being held in memory."""
    while line := file.readline(MAX_LINE_BYTES + 1):
        if len(line) <= MAX_LINE_BYTES:
            yield line
            continue
        while line and not line.endswith(b"\n"):
            line = file.readline(2**20)
        yield None
