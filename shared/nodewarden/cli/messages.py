"""Reads the events in files that hold one JSON document, or one on each line."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path

from nodewarden.cli.options import BAD_INPUT, fail
from nodewarden.sources.envelopes import Reading, read_message
from nodewarden.sources.events import BadEvent, parse_json
from nodewarden.sources.files import unpacked
from nodewarden.sources.lines import MAX_LINE_BYTES


def readings(paths: Sequence[Path], now: float) -> Iterator[tuple[str, Reading]]:
    """Each with where it was found. No path, or `-`, means standard input."""
    for path in paths or [Path("-")]:
        name = "standard input" if str(path) == "-" else str(path)
        for where, message in _messages(name, _text_of(name, path)):
            found = list(read_message(message, now))
            for number, reading in enumerate(found, 1):
                yield (f"{where}, event {number}" if len(found) > 1 else where), reading


def _text_of(name: str, path: Path) -> str:
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as file:
            raw = unpacked(file).read(MAX_LINE_BYTES + 1)
    except OSError as error:
        fail(f"{name}: {error.strerror or error}", BAD_INPUT)
    if len(raw) > MAX_LINE_BYTES:
        fail(f"{name} holds more than {MAX_LINE_BYTES // 2**20} MiB: give it in parts", BAD_INPUT)
    return raw.decode(errors="replace")


def _messages(name: str, text: str) -> list[tuple[str, str]]:
    lines = [(f"{name}, line {n}", line) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    # A line of an indented document may be JSON too, but is never an unindented object.
    if len(lines) > 1 and not _is_json(text) and any(ln[0] in "{[" and _is_json(ln) for _, ln in lines):
        return lines
    return [(name, text)]


def _is_json(text: str) -> bool:
    try:
        parse_json(text)
    except BadEvent:
        return False
    return True
