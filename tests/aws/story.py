"""One node of ten has just eaten the tasks of two owners, whose other tasks did well."""

import time

from tests.scene import EPOCH, burn, names, ready, siblings


def bad_node_events():
    start, nodes = round(time.time() - EPOCH - 70), names(10)
    one, two = {"owner": "one"}, {"owner": "two", "workload": "render"}
    events = [
        *ready(nodes, start),
        *siblings(nodes[1:6], start + 10, 50, **one),
        *siblings(nodes[6:], start + 25, 40, **two),
        *burn("n0", start + 10, **one),
        *burn("n0", start + 25, **two),
    ]
    return sorted(events, key=lambda each: each["time"])
