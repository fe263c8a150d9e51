"""Histories to measure with, as batches of events, one batch for each second in which anything happened."""

import csv
import gzip
from collections import Counter, defaultdict
from math import ceil
from random import Random

from benchmarks.arena.cluster import POOL, cloud_event, timestamp

_GOOGLE_ENDINGS = {"2": "preempted", "3": "error", "4": "", "5": "cancelled", "6": "cancelled"}
_SWEEP_SECONDS = 60


def as_batches(runs):
    """Each run is its start, its end or None, its reason for failing or "", and its facts."""
    mail, attempts = defaultdict(list), Counter()
    for number, (start, end, reason, facts) in enumerate(sorted(runs, key=lambda run: run[0])):
        attempts[facts["task"]] += 1
        data = {**facts, "pool": POOL, "attempt": attempts[facts["task"]], "started_at": timestamp(start)}
        mail[ceil(start)].append(cloud_event("task.started", f"s{number}", start, data))
        if end is not None:
            kind, ending = ("task.failed", {"reason": reason}) if reason else ("task.succeeded", {})
            mail[ceil(end)].append(cloud_event(kind, f"e{number}", end, data | ending))
    for second in range(min(mail), max(mail), _SWEEP_SECONDS):
        mail[second].append(cloud_event("sweep", f"sweep-{second}", second, {}))
    return [events for _, events in sorted(mail.items())]


def google(path):
    """A part of `task_events` from Google's 2011 cluster trace (CC-BY 4.0), gzipped."""
    running = {}
    with gzip.open(path, "rt") as file:
        for micros, _, job, index, machine, kind, user, *_ in csv.reader(file):
            task, at = f"{job}.{index}", int(micros) / 1e6
            if kind == "1" and at:
                running[task] = at, {"task": task, "workload": job, "owner": user[:8], "nodes": [machine]}
            elif kind in _GOOGLE_ENDINGS and task in running:
                start, facts = running.pop(task)
                yield start, at, _GOOGLE_ENDINGS[kind], facts
    yield from ((start, None, "", facts) for start, facts in running.values())


def everyday(nodes, tasks, array_size=200, seconds=600.0, failing=0.02):
    """Full nodes of one slot, eight owners, arrays of equal size, and a few tasks that fail by chance."""
    dice = Random(0)
    free_at = [dice.uniform(0, seconds / 10) for _ in range(nodes)]
    for number in range(tasks):
        node, array = number % nodes, number // array_size
        start, fails = free_at[node], dice.random() < failing
        end = start + seconds * dice.uniform(0.9, 1.1) * (dice.random() if fails else 1)
        free_at[node] = end + 1
        facts = {
            "task": f"{4_000_000 + array}_{number % array_size}",
            "workload": f"array-{array}",
            "owner": f"user{array % 8}",
        }
        yield start, end, "error" if fails else "", facts | {"nodes": [f"hpc-{node}"]}
