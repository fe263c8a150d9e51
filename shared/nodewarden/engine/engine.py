"""The one way in. It keeps nothing between batches, so any number of engines may share a store."""

from collections import defaultdict
from collections.abc import Sequence

from nodewarden.core.durations import MINUTE
from nodewarden.core.events import Event, NodeEvent, Sweep, TaskReport
from nodewarden.core.schedule import Sweeps
from nodewarden.engine import keys
from nodewarden.engine.cases import Cases
from nodewarden.engine.intake import Intake
from nodewarden.engine.invocation import Invocation
from nodewarden.engine.ledger import Ledger
from nodewarden.engine.review import Reviews
from nodewarden.engine.sweep import sweep, visit_due
from nodewarden.platforms.platform import Platform
from nodewarden.settings import Settings
from nodewarden.stores.store import Store

_LONGEST_WITHOUT_SWEEP = 2 * MINUTE


class Engine:
    def __init__(self, store: Store, settings: Settings, platform: Platform) -> None:
        self.store, self.settings, self.platform = store, settings, platform

    def handle(self, events: Sequence[Event], now: float, expected_by: float | None = None) -> None:
        """When this returns, the events are safe. If it raises, send them again.

        An event from before `expected_by` (by default `now`) has come late.
        """
        call = Invocation(Ledger(self.store), self.settings, self.platform, now)
        by_pool: dict[str, list[TaskReport | NodeEvent]] = defaultdict(list)
        for event in events:
            if not isinstance(event, Sweep):
                by_pool[event.pool].append(event)
        to_review = {
            pool: Intake(call, pool).file(of_pool, now if expected_by is None else expected_by)
            for pool, of_pool in by_pool.items()
        }
        cases = Cases(call)
        for pool, names in to_review.items():
            if names:
                Reviews(call, cases, pool).review_all(names)
        visit_due(call, cases)
        last = (call.ledger.get(keys.SWEEPS, Sweeps) or Sweeps()).last_at
        asked = any(isinstance(event, Sweep) and event.time > last for event in events)
        if asked or now >= last + _LONGEST_WITHOUT_SWEEP:
            sweep(call, cases)
