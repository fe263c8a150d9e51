"""`nodewarden pipe`"""

import gc
import json
import sys
import time
from contextlib import ExitStack, nullcontext
from typing import Annotated

import typer

from nodewarden.cli.options import Config, State, open_store
from nodewarden.cli.terminal import warn
from nodewarden.core.actions import Action
from nodewarden.documents.reports import of_action
from nodewarden.engine.piping import Pipe
from nodewarden.settings import load_settings
from nodewarden.sources.events import read_line
from nodewarden.sources.lines import TOO_LONG, bounded_lines

EventTime = Annotated[bool, typer.Option("--event-time", help="Take the time from the events.")]


def pipe(config: Config = None, state: State = None, event_time: EventTime = False) -> None:
    """Attach any scheduler: events in, actions out.

    Each line of input is an event or a JSON array of events. Each gets one line of output, a JSON array of
    actions. The caller decides what to obey, so the mode defaults to repair.

    Example: nodewarden pipe --state warden.db < events.jsonl
    """
    settings = load_settings(config, default_mode="repair")
    # Records hold no cycles, and looking through all of them for some would take a fifth of the time.
    gc.set_threshold(50_000, 20, 100)
    path = state or settings.state
    with open_store(path) as store, ExitStack() as exits:
        if settings.notify and not event_time:
            from nodewarden.notices.background import telling

            notices = telling(lambda: open_store(path) if path else nullcontext(store), settings, time.time)
            exits.enter_context(notices)
        engine = Pipe(store, settings, None if event_time else time.time)
        for number, line in enumerate(bounded_lines(sys.stdin.buffer), 1):
            _answer(engine, number, line)
    gc.freeze()  # nor need it look at the end


def _answer(engine: Pipe, number: int, line: bytes | None) -> None:
    def complain(complaint: str) -> None:
        warn(f"line {number}: {complaint}")

    events, complaints = ([], [TOO_LONG]) if line is None else read_line(line)
    for complaint in complaints:
        complain(complaint)
    if complaints and not events:
        _print([])
    else:
        engine.handle(events, _print, complain)


def _print(actions: list[Action]) -> None:
    print(json.dumps(list(map(of_action, actions))) if actions else "[]", flush=True)
