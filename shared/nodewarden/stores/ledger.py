"""Typed reads and compare-and-swap writes, with reads remembered for one invocation and no longer."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypeVar

from nodewarden.stores.store import Conflict, Key, Store, Stored, StoreError

R = TypeVar("R")

_PAGE_ROWS = 500
_TRIES = 200  # every lost race was someone else's win, so this many means that something is wrong


class Ledger:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._seen: dict[Key, Stored | None] = {}

    def get(self, key: Key, kind: type[R], *, fresh: bool = False) -> R | None:
        stored = self._stored(key, fresh)
        return None if stored is None else _checked(stored, kind)

    def update(
        self, key: Key, blank: R, change: Callable[[R], R], expires_at: float, *, fresh: bool = False
    ) -> tuple[R, R]:
        """Applies `change`, again after each lost race, and returns the record before and after.

        An absent record is taken to be `blank`. Nothing is written if nothing changes.
        """
        for _ in range(_TRIES):
            stored = self._stored(key, fresh)
            before = blank if stored is None else _checked(stored, type(blank))
            after = change(before)
            if after is before or after == before:
                return before, before
            try:
                version = self.store.put(key, after, stored.version if stored else None, expires_at)
            except Conflict:
                fresh = True
            else:
                self._seen[key] = Stored(key[1], after, version)
                return before, after
        raise StoreError(f"lost {_TRIES} races to write {key}")

    def add(self, key: Key, record: object, expires_at: float) -> None:
        """Writes a record that never changes, unless it is there."""
        self._seen.pop(key, None)
        with suppress(Conflict):
            self.store.put(key, record, None, expires_at)

    def renew(self, key: Key, record: object, expires_at: float) -> None:
        """Writes a record that never changes, so that it lasts until `expires_at`."""
        stored = self.store.get(key)
        with suppress(Conflict):
            self.store.put(key, record, stored.version if stored else None, expires_at)

    def remove(self, key: Key, expected: object | None = None) -> None:
        """Deletes a record, unless it differs from `expected` or someone is writing it."""
        self._seen.pop(key, None)
        stored = self.store.get(key)
        if stored and expected in (None, stored.record):
            with suppress(Conflict):
                self.store.delete(key, stored.version)

    def page(self, partition: str, kind: type[R], after: str, limit: int) -> list[tuple[str, R]]:
        return [(stored.row, _checked(stored, kind)) for stored in self.store.page(partition, after, limit)]

    def rows(
        self, partition: str, kind: type[R], prefix: str = "", after: str = ""
    ) -> Iterator[tuple[str, R]]:
        after = max(after, prefix)
        while page := self.page(partition, kind, after, _PAGE_ROWS):
            yield from (row for row in page if row[0].startswith(prefix))
            after = page[-1][0]
            if len(page) < _PAGE_ROWS or not after.startswith(prefix):
                return

    def all(self, partition: str, kind: type[R], prefix: str = "") -> list[R]:
        return [record for _, record in self.rows(partition, kind, prefix)]

    def _stored(self, key: Key, fresh: bool) -> Stored | None:
        if fresh or key not in self._seen:
            self._seen[key] = self.store.get(key)
        return self._seen[key]


def _checked(stored: Stored, kind: type[R]) -> R:
    if not isinstance(stored.record, kind):
        raise StoreError(f"row {stored.row} should hold a {kind.__name__} record, and holds another kind")
    return stored.record
