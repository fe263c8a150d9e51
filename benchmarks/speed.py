"""The CPU time of `pipe` and `status`, how it scales, and whether the state stops growing."""

import argparse
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from benchmarks.loads import as_batches, everyday, google

NODEWARDEN = sys.executable, "-m", "nodewarden"
PIPE = *NODEWARDEN, "pipe", "--event-time"
PARSE = sys.executable, "-c", "import json, sys\nfor line in sys.stdin: json.loads(line)"


def cost(command, stdin=os.devnull, times=1):
    """The least CPU time and wall time, in seconds, of several runs."""
    runs = []
    for _ in range(times):
        before, began = os.times(), time.monotonic()
        with Path(stdin).open() as lines:
            subprocess.run(command, stdin=lines, stdout=subprocess.DEVNULL, check=True)
        after = os.times()
        cpu = after.children_user + after.children_system - before.children_user - before.children_system
        runs.append((cpu, time.monotonic() - began))
    return tuple(map(min, zip(*runs, strict=True)))


def written(runs, path):
    batches = as_batches(runs)
    path.write_text("".join(json.dumps(batch) + "\n" for batch in batches))
    return sum(map(len, batches))


def against_parsing(trace, folder):
    events = written(google(trace), lines := folder / "google")
    parse, _ = cost(PARSE, lines, 5)
    memory, _ = cost(PIPE, lines, 3)
    disk, wall = cost((*PIPE, "--state", folder / "google.db"), lines)
    print(f"{events:,} events: parsing alone {parse:.2f} s")
    print(f"  state in memory {memory:.1f} s, {memory / parse:.0f} times that")
    print(f"  SQLite {disk:.1f} s, {disk / parse:.0f} times that ({wall:.1f} s by the wall clock)")


def scaling(folder):
    start_up, _ = cost(PIPE, times=3)
    # Ten times the nodes, with five tasks on each. Then ten times the tasks, on nodes whose records are full.
    sizes = (1_000, 5_000, 60), (10_000, 50_000, 600), (50, 5_000, 60), (50, 50_000, 60)
    for nodes, tasks, seconds in sizes:
        events = written(everyday(nodes, tasks, seconds=seconds), lines := folder / "scale")
        cpu = cost(PIPE, lines, 3 if tasks < 10_000 else 1)[0] - start_up
        print(f"{nodes:6,} nodes, {events:9,} events: {cpu:5.1f} s, {1e6 * cpu / events:.0f} µs each")


def status(folder):
    written(everyday(10_000, 10_000), lines := folder / "status")
    cost((*PIPE, "--state", state := folder / "status.db"), lines)
    for options in ((), ("--json",)):
        cpu, _ = cost((*NODEWARDEN, "status", "--state", state, *options), times=3)
        print(*("status", *options), f"of 10,000 nodes: {cpu:.2f} s")


def growth(folder):
    """One process, as an agent is, through twelve days of a pool of 20 nodes."""
    batches, state = as_batches(everyday(20, 20 * 12 * 48, seconds=1800)), folder / "growth.db"
    with subprocess.Popen(
        (*PIPE, "--state", state), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as pipe:
        for number, batch in enumerate(batches, 1):
            print(json.dumps(batch), file=pipe.stdin, flush=True)
            pipe.stdout.readline()
            if number % (len(batches) // 6) == 0:
                pages = int(Path(f"/proc/{pipe.pid}/statm").read_text().split()[1])
                with closing(sqlite3.connect(state)) as database:
                    (rows,) = database.execute("SELECT count(*) FROM records").fetchone()
                day, megabytes = 12 * number / len(batches), state.stat().st_size / 2**20
                print(f"day {day:2.0f}: {rows:,} rows, {megabytes:.1f} MiB, memory {pages / 256:.0f} MiB")


def main():
    parts = {"scaling": scaling, "status": status, "growth": growth}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument(
        "--google", type=Path, metavar="FILE", help="task_events of Google's 2011 trace, gzipped"
    )
    parser.add_argument("--parts", nargs="*", choices=parts, default=list(parts))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.google:
            against_parsing(options.google, Path(folder))
        for name in options.parts:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
