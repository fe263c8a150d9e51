"""What every store must do."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from math import inf

import pytest

from nodewarden.core.pool import Listed
from nodewarden.core.schedule import Sweeps
from nodewarden.stores.ledger import Ledger
from nodewarden.stores.memory import MemoryStore
from nodewarden.stores.sqlite import SqliteStore
from nodewarden.stores.store import Conflict

KEY = ("part", "row")


@pytest.fixture(params=["memory", "sqlite"])
def connect(request, tmp_path):
    memory = MemoryStore()
    return lambda: memory if request.param == "memory" else SqliteStore(tmp_path / "state.db", durable=False)


@pytest.fixture
def store(connect):
    with closing(connect()) as store:
        yield store


def test_a_record_comes_back_with_its_version(store):
    assert store.get(KEY) is None
    version = store.put(KEY, Listed("é"), None, inf)
    assert store.get(KEY) == ("row", Listed("é"), version)


def test_a_write_or_delete_against_another_version_is_refused_and_changes_nothing(store):
    stale = store.put(KEY, Listed("a"), None, inf)
    store.put(KEY, Listed("b"), stale, inf)
    for expected in (None, stale):
        with pytest.raises(Conflict):
            store.put(KEY, Listed("c"), expected, inf)
    with pytest.raises(Conflict):
        store.delete(KEY, stale)
    assert store.get(KEY).record == Listed("b")


def test_a_version_from_before_a_delete_is_no_good_after_it(store):
    old = store.put(KEY, Listed("a"), None, inf)
    store.delete(KEY, old)
    with pytest.raises(Conflict):
        store.put(KEY, Listed("b"), old, inf)
    assert store.put(KEY, Listed("b"), None, inf) != old


def test_pages_are_in_order_and_stay_in_their_partition(store):
    for partition, row in [("p", "c"), ("p", "a"), ("pp", "b"), ("p", "B"), ("o", "z"), ("p", "b")]:
        store.put((partition, row), Listed(row), None, inf)
    assert [stored.row for stored in store.page("p", "", 3)] == ["B", "a", "b"]
    assert [stored.row for stored in store.page("p", "b", 3)] == ["c"]
    assert store.page("none", "", 3) == []


def test_a_listing_by_prefix_crosses_pages(store):
    for row in [f"{prefix}|{number:04}" for prefix in "abc" for number in range(600)]:
        store.put(("p", row), Listed(row), None, inf)
    assert [entry.name for entry in Ledger(store).all("p", Listed, "b|")] == [f"b|{n:04}" for n in range(600)]


def test_a_purge_takes_what_has_expired_and_not_what_was_renewed(store):
    store.put(("p", "old"), Listed("old"), None, 100)
    store.put(("p", "renewed"), Listed("a"), store.put(("p", "renewed"), Listed("a"), None, 100), 50_000)
    store.put(("p", "lasting"), Listed("b"), None, inf)
    store.purge(10_000)
    assert [stored.row for stored in store.page("p", "", 9)] == ["lasting", "renewed"]


def test_no_update_is_lost_between_concurrent_writers(store, connect):
    def add_25(_):
        with closing(connect()) as own:
            for _ in range(25):
                Ledger(own).update(KEY, Sweeps(0.0), lambda known: Sweeps(known.last_at + 1), inf)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(add_25, range(8)))
    assert store.get(KEY).record.last_at == 200
