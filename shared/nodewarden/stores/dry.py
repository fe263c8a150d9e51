"""A store for working out a plan: it reads another, and keeps its own writes to itself."""

from math import inf

from nodewarden.stores.memory import MemoryStore
from nodewarden.stores.store import Key, Store, Stored, Version


class DryStore:
    """For one thread, so it checks no versions."""

    def __init__(self, real: Store) -> None:
        self._real, self._written = real, MemoryStore()
        self._hidden: set[Key] = set()  # whatever has been written or deleted here

    def get(self, key: Key) -> Stored | None:
        return (self._written if key in self._hidden else self._real).get(key)

    def put(self, key: Key, record: object, expected: Version | None, expires_at: float) -> Version:
        self.delete(key, "")
        return self._written.put(key, record, None, inf)

    def delete(self, key: Key, expected: Version) -> None:
        self._hidden.add(key)
        if stored := self._written.get(key):
            self._written.delete(key, stored.version)

    def page(self, partition: str, after: str, limit: int) -> list[Stored]:
        hidden = {row for of, row in self._hidden if of == partition}
        real = [s for s in self._real.page(partition, after, limit + len(hidden)) if s.row not in hidden]
        return sorted(real + self._written.page(partition, after, limit), key=lambda stored: stored.row)[
            :limit
        ]

    def purge(self, now: float) -> None:
        pass
