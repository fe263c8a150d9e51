"""What the commands share: options, exit statuses and the state."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from nodewarden.cli.terminal import warn
from nodewarden.engine.reports import Reports
from nodewarden.settings import Settings, load_settings
from nodewarden.stores.memory import MemoryStore
from nodewarden.stores.sqlite import SqliteStore
from nodewarden.stores.store import LocalStore

PROBLEM, BAD_INPUT, COULD_NOT_LOOK = 1, 2, 3

DEMO_STATE = Path("nodewarden-demo.db")

Config = Annotated[Path | None, typer.Option("--config", metavar="FILE", help="Settings, in TOML.")]
State = Annotated[
    Path | None, typer.Option("--state", metavar="FILE", help="The SQLite file that holds the state.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def fail(message: str, status: int) -> NoReturn:
    warn(message)
    raise typer.Exit(status)


def open_store(path: Path | None) -> closing[LocalStore]:
    return closing(SqliteStore(path) if path else MemoryStore())


@contextmanager
def open_reports(config: Path | None, state: Path | None) -> Iterator[Reports]:
    settings = load_settings(config)
    with (
        closing(SqliteStore(state or _default_state(settings), read_only=True)) as store,
        store.transaction(),
    ):
        yield Reports(store, settings, time.time)


def _default_state(settings: Settings) -> Path:
    if settings.state:
        return settings.state
    if not DEMO_STATE.exists():
        fail("there is no state to look at: give --state FILE, or set state in the settings", COULD_NOT_LOOK)
    warn(f"no state was named, so this is the demo's, {DEMO_STATE}")
    return DEMO_STATE
