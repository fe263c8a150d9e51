"""Counts the attempts that fail on one broken node of eight, on real Slurm. It needs root.

python -m benchmarks.black_hole [--trials N] [--instant] [--to-the-end] [PATH...]
"""

import argparse
import os
import random
import time
from contextlib import contextmanager, nullcontext
from statistics import median

from emulators.aws.moto import running_moto
from emulators.isolation import with_variables
from emulators.waiting import wait_until
from tests.platforms.slurm.clouds import through_aws, through_azure
from tests.platforms.slurm.pool import running_pool

JOBS, SECONDS, BROKEN = 80, 12, "n3"
LONGEST_WINDOW_SECONDS = 20  # for which Lambda may hold back a batch on a quiet queue


@contextmanager
def on_moto(pool):
    with (
        running_moto() as url,
        with_variables({"AWS_ENDPOINT_URL": url}),
        through_aws(pool, window_seconds=LONGEST_WINDOW_SECONDS),
    ):
        yield


PATHS = {
    "none": lambda _: nullcontext(),
    "embedded": lambda pool: pool.embedded("repair"),
    "aws": on_moto,
    "azure": through_azure,
}


def trial(path, options):
    """The failed attempts, the seconds from the first failure until they stopped, and the jobs completed."""
    with running_pool(8, broken=[BROKEN]) as pool, PATHS[path](pool):
        time.sleep(1 + random.random())  # past the first poll, and then to a random point between two polls
        array = pool.submit_array(JOBS, SECONDS, imports=not options.instant)
        wait_until(lambda: pool.runs_on(BROKEN), "the first failure")
        began = time.monotonic()
        wait_until(lambda: len(pool.runs()) >= JOBS or pool.slurm.reservations(), "the failures to stop")
        seconds = time.monotonic() - began
        if options.to_the_end and path != "none":
            # Until then the jobs take their full time, since the verdict rests on those that run well.
            pool.wait_for_quarantine(BROKEN)
            pool.hurry()
            pool.wait_for_completion(array, JOBS)
        time.sleep(1)
        return pool.runs_on(BROKEN), seconds, pool.outcomes(array).count("COMPLETED")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("paths", nargs="*", metavar="PATH", help=f"any of {', '.join(PATHS)}; by default all")
    parser.add_argument("--trials", type=int, default=10)
    parser.add_argument("--to-the-end", action="store_true", help="also wait until every job has completed")
    parser.add_argument("--instant", action="store_true", help="jobs fail without starting Python")
    options = parser.parse_args()
    if unknown := set(options.paths) - set(PATHS):
        parser.error(f"there is no path {unknown.pop()}")
    for path in options.paths or PATHS:
        counts, seconds, completed = zip(*(trial(path, options) for _ in range(options.trials)), strict=True)
        ending = f"; completed {list(completed)}" if options.to_the_end and path != "none" else ""
        print(
            f"{path:9} burned {median(counts):g} at the median, {sorted(counts)}, in {median(seconds):.1f} s"
            f"{ending}; load {os.getloadavg()[0]:.1f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
