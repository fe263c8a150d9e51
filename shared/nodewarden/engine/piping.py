"""Runs the engine for a caller that is handed each action once, after the state has been committed."""

from collections.abc import Callable, Sequence

from nodewarden.core.actions import Action
from nodewarden.core.events import Event
from nodewarden.engine.clocks import Complain, handle_at, handle_in_event_time
from nodewarden.engine.engine import Engine
from nodewarden.engine.invocation import ATTEMPTS_KEPT_SECONDS
from nodewarden.platforms.collector import Collector
from nodewarden.settings import Settings
from nodewarden.stores import keys
from nodewarden.stores.ledger import Ledger
from nodewarden.stores.records import Unprinted
from nodewarden.stores.store import LocalStore


class Pipe:
    def __init__(self, store: LocalStore, settings: Settings, wall_clock: Callable[[], float] | None) -> None:
        """Without a wall clock, the time is taken from the events."""
        self._store, self._wall_clock = store, wall_clock
        self._collector = Collector()
        self._engine = Engine(store, settings, self._collector)

    def handle(
        self, events: Sequence[Event], deliver: Callable[[list[Action]], None], complain: Complain
    ) -> None:
        ledger = Ledger(self._store)
        with self._store.transaction():
            if self._wall_clock:
                now = handle_at(self._engine, events, self._wall_clock(), complain)
            else:
                now = handle_in_event_time(self._engine, events, complain)
            actions = self._collector.take()
            # Should the process die before they are delivered, these are what `status` shows as owed.
            notes = [keys.unprinted(now, action) for action in actions]
            for key, action in zip(notes, actions, strict=True):
                ledger.add(key, Unprinted(action), now + ATTEMPTS_KEPT_SECONDS)
        deliver(actions)
        if notes:
            with self._store.transaction():
                for key in notes:
                    ledger.remove(key)
