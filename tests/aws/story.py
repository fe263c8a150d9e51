"""One node of ten eats the tasks of two owners, a minute or two ago, while their other tasks run on."""

import time

from tests.scene import EPOCH, black_hole, burn, event, names, ready, siblings


def bad_node_events():
    start = time.time() - EPOCH - 90
    events = [
        *ready(names(10), start),
        *siblings(["n0"], start + 1, 5, workload="warm-up"),
        *black_hole("n0", 10, start + 20, owner="one"),
        *burn("n0", start + 40, owner="two", workload="render"),
        event("sweep", start + 90),
    ]
    return sorted(events, key=lambda each: each["time"])
