"""nodewarden as an entrant: what `nodewarden pipe --event-time` does, without the process."""

from benchmarks.arena.cluster import Json
from nodewarden.core.decisions import Decision
from nodewarden.documents.reports import of_action
from nodewarden.engine.clocks import handle_in_event_time
from nodewarden.engine.engine import Engine
from nodewarden.platforms.collector import Collector
from nodewarden.settings import Settings
from nodewarden.sources.events import read_event
from nodewarden.stores import keys
from nodewarden.stores.ledger import Ledger
from nodewarden.stores.memory import MemoryStore


def _refuse(complaint: str) -> None:
    raise ValueError(complaint)


class Warden:
    def __init__(self, store: MemoryStore | None = None) -> None:
        self.collector = Collector()
        self.engine = Engine(store or MemoryStore(), Settings(default_mode="repair"), self.collector)

    def decide(self, events: list[Json]) -> list[Json]:
        handle_in_event_time(self.engine, list(map(read_event, events)), _refuse)
        return list(map(of_action, self.collector.take()))

    def decisions(self, pool: str) -> list[Decision]:
        return Ledger(self.engine.store).all(keys.decisions(pool), Decision)
