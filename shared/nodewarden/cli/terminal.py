"""Prints. Names and error texts come from users, so nothing in them may act on the terminal."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # it is imported where it is used, since `pipe` and JSON have no use for it
    from rich.console import Console

_STYLES = {
    "held": "yellow",
    "hold": "yellow",
    "probation": "cyan",
    "quarantined": "red",
    "quarantine": "red",
    "problem": "red",
    "note": "yellow",
    "fine": "green",
}
_UNLIMITED_WIDTH = 100_000  # what is piped to another program is not wrapped


def plain(text: str) -> str:
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _console() -> "Console":
    from rich.console import Console

    return Console(highlight=False, width=None if sys.stdout.isatty() else _UNLIMITED_WIDTH)


def say(text: str = "", style: str = "") -> None:
    from rich.text import Text

    _console().print(Text(plain(text), style))


def heading(text: str) -> None:
    say()
    say(text, "bold")


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], wrapping: int = 1) -> None:
    """The last `wrapping` columns take what room is left, and wrap."""
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=None, header_style="dim", show_header=any(headers), padding=(0, 0, 0, 2))
    for index, header in enumerate(headers, 1):
        grid.add_column(
            header,
            no_wrap=index <= len(headers) - wrapping,
            overflow="fold",
            max_width=None if index > len(headers) - wrapping else 40,
        )
    for row in rows:
        cells = ("" if cell is None else plain(str(cell)) for cell in row)
        grid.add_row(*(Text(cell, _STYLES.get(cell, "")) for cell in cells))
    console = _console()
    with console.capture() as captured:
        console.print(grid)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def warn(message: str) -> None:
    print(f"nodewarden: {plain(message)}", file=sys.stderr, flush=True)
