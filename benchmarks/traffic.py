"""What a task costs the store: the real clients' requests, then capacity units and hot keys."""

import argparse
import json
import time
from collections import Counter
from math import ceil

from benchmarks.arena.cluster import POOL, cloud_event, timestamp
from benchmarks.loads import as_batches, everyday, google
from emulators.aws.moto import running_moto
from emulators.aws.stack import create_stack
from emulators.azure.stack import azure_stack
from emulators.isolation import with_variables
from nodewarden.backends.connect import connect
from nodewarden.backends.local.memory import MemoryStore
from nodewarden.backends.records import encode
from nodewarden.core.durations import HOUR, MINUTE
from nodewarden.events.fields import moment
from nodewarden.events.writing import cloud_event as cloud_event_now
from nodewarden.runtime.serverless.handlers import Handlers
from nodewarden.settings import read_settings
from tests.aws.rights import recording
from tests.runtime.serverless.cloud import Deployment

_ITEM_BYTES = 120  # the keys, the version, the expiry and the attributes' names


class MeteredStore(MemoryStore):
    """Counts as DynamoDB bills: a unit for each kilobyte written, and for each four read consistently."""

    def __init__(self, clock):
        super().__init__()
        self.clock, self.totals, self.by_second, self.sizes = clock, Counter(), Counter(), {}

    def get(self, key):
        self._count("reads", key, ceil(self.sizes.get(key, 1) / 4096))
        return MemoryStore.get(self, key)

    def page(self, partition, after, limit):
        page = super().page(partition, after, limit)
        size = sum(self.sizes[partition, row.row] for row in page)
        self._count("reads", (partition, after), ceil((size or 1) / 4096))
        return page

    def put(self, key, record, *rest):
        size = len(encode(record)) + _ITEM_BYTES
        self._count("writes", key, ceil(size / 1024))
        version = super().put(key, record, *rest)
        self.sizes[key] = size
        return version

    def delete(self, key, expected):
        self._count("writes", key, 1)
        super().delete(key, expected)

    def peak(self, what):
        """The most units in one second, and the kind of partition that took them."""
        units, partition = max(
            (n, place[0]) for (kind, place, _), n in self.by_second.items() if kind == what
        )
        return f"{units} {what} ({partition.partition('|')[0]})"

    def _count(self, kind, key, units):
        self.totals.update({kind: 1, f"{kind} units": units})
        self.by_second[f"{kind} to a key", key, int(self.clock())] += units
        self.by_second[f"{kind} to a partition", key[:1], int(self.clock())] += units


def play(runs, batch_size, take, set_clock):
    """Delivers the events as a queue would, with no sweep. Returns the number of tasks."""
    events = [event for batch in as_batches(runs) for event in batch if "task" in event["data"]]
    events.sort(key=lambda event: event["time"])
    for first in range(0, len(events), batch_size):
        batch = events[first : first + batch_size]
        set_clock(moment(batch[-1]["time"]) + 0.2)
        assert not take({str(n): json.dumps(event) for n, event in enumerate(batch)}).retry
    return sum(event["type"].endswith("started") for event in events)


def on_cloud(text, runs, batch_size):
    settings, now = read_settings(text, "the settings"), []
    handlers = Handlers(settings, connect(settings), lambda: now[-1])
    return play(runs, batch_size, handlers.take, now.append)


def show(name, tasks, writes, reads, more=""):
    print(f"{name:44} {writes / tasks:5.2f} writes {reads / tasks:5.1f} reads {more}")


def real_clients(runs):
    with running_moto() as url, with_variables({"AWS_ENDPOINT_URL": url}):
        for batch_size in (1, 100):
            text = create_stack()
            with recording() as calls:
                tasks, made = on_cloud(text, runs, batch_size), dynamodb_requests(calls)
            show(f"DynamoDB, 100 nodes, batches of {batch_size}", tasks, made["writes"], made["reads"])
        text = 'mode = "quarantine"\n' + create_stack(agent_pools=[POOL])
        with recording() as calls:
            idle(text, lambda: dynamodb_requests(calls))
    on_azure(runs)


def dynamodb_requests(calls):
    """Counts the recorded calls, and empties the list."""
    made = Counter(call.action.removeprefix("dynamodb:") for call in calls)
    calls.clear()
    return {"reads": made["GetItem"] + made["Query"], "writes": made["PutItem"] + made["DeleteItem"]}


def idle(text, requests):
    """The third minute of a pool of one node with no tasks. The first sweeps also do the hourly work."""
    settings, now = read_settings(text, "the settings"), [time.time() // HOUR * HOUR]
    handlers = Handlers(settings, connect(settings), lambda: now[-1])

    def send(kind, **data):
        event = cloud_event_now(kind, now[-1], {"pool": POOL, **data})
        assert not handlers.take({"0": json.dumps(event)}).retry

    steps = {
        "a sweep": lambda: handlers.reconcile(MINUTE),
        "a heartbeat": lambda: send("heartbeat"),
        "a heartbeat with a permit": lambda: send("heartbeat", wants_permit=True),
    }
    send("node.ready", node="n0")
    for name, step in steps.items():
        for _ in range(3):
            now.append(now[-1] + MINUTE)
            requests()
            step()
        print(f"    {name}, in an idle pool:", dict(requests()))


def on_azure(runs):
    """Azure bills a listing at another price than the read of one key."""

    def requests(stack):
        calls, stack.calls = [call for call in stack.calls if call.service == "table"], []
        return Counter(
            "writes" if call.method != "GET" else "listings" if "filter=" in call.target else "reads"
            for call in calls
        )

    with azure_stack() as stack:
        tasks, made = on_cloud(stack.settings, runs, 1), requests(stack)
        listings = f"(of which {made['listings'] / tasks:.1f} are listings)"
        show(
            "Tables, 100 nodes, batches of 1",
            tasks,
            made["writes"],
            made["reads"] + made["listings"],
            listings,
        )
    with azure_stack("quarantine", [POOL]) as stack:
        idle(stack.settings, lambda: requests(stack))


def metered(name, runs, batch_size=1, *, announced=False):
    """Unless the nodes are `announced`, the first event about each is the start of a task."""
    runs, deployment = list(runs), Deployment(mode="observe")
    store = deployment.store = MeteredStore(lambda: deployment.now)
    deployment.now, handlers = moment(timestamp(0)), deployment.handlers
    for node in {facts["nodes"][0] for *_, facts in runs} if announced else ():
        handlers.take({"0": json.dumps(cloud_event("node.ready", node, 0, {"pool": POOL, "node": node}))})
    store.totals.clear()
    store.by_second.clear()
    tasks = play(runs, batch_size, handlers.take, lambda at: setattr(deployment, "now", at))
    units = ", ".join(f"{store.totals[f'{kind} units'] / tasks:.1f}" for kind in ("writes", "reads"))
    show(name, tasks, store.totals["writes"], store.totals["reads"], f"(units: {units})")
    peaks = map(store.peak, ("writes to a key", "writes to a partition", "reads to a partition"))
    print("    most units in a second:", ", ".join(peaks))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.traffic", description=__doc__)
    parser.add_argument("--google", metavar="FILE", help="task_events of Google's 2011 trace, gzipped")
    parser.add_argument("--in-memory", action="store_true", help="leave out the real clients")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of tasks")
    options = parser.parse_args()

    def load(nodes, tasks, **shape):
        return list(everyday(nodes, ceil(tasks * options.scale), **shape))

    print("For each task:")
    small, array = load(100, 400, seconds=60), {"array_size": 10_000, "seconds": 100}
    if not options.in_memory:
        real_clients(small)
    metered("100 nodes, as above", small)
    metered("1,000 nodes, 20 tasks each", load(1_000, 20_000))
    metered("the same in batches of 100", load(1_000, 20_000), 100)
    metered("10,000 nodes, 2 tasks each", load(10_000, 20_000))
    metered("one array of 10,000, started in 10 s", load(10_000, 10_000, **array), announced=True)
    metered("the same on nodes never heard of", load(10_000, 10_000, **array))
    broken = load(1_000, 10_000, array_size=10_000, seconds=2, failing=1)
    metered("one array of 10,000 that all fails at once", broken, announced=True)
    metered("3 nodes, a job at a time", load(3, 600, array_size=1, seconds=3600))
    if options.google:
        metered("Google's trace", google(options.google))


if __name__ == "__main__":
    main()
