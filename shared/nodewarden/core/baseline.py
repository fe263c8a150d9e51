"""How often tasks fail in this pool on nodes that are not under suspicion."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable
from math import inf

from msgspec import Struct

from nodewarden.core.attempts import Attempt

# Rates are kept for failures within each of these durations: an instant death is rarer than a death.
_WITHIN_SECONDS = (10.0, 100.0, 1000.0, inf)

# What is assumed of a pool until it has shown otherwise, and how many workloads that is worth.
_USUAL_FAILING = (0.05, 0.06, 0.08, 0.1)
_USUAL_STRAY = (0.01, 0.015, 0.025, 0.03)
_USUAL_WORKLOADS = 10

_WORKLOADS_PER_OWNER = 4  # so that one user's bad day is not the pool's rate
_LEARNING_RATE = 0.1  # per sweep


class Baseline(Struct, frozen=True):
    failing: tuple[float, ...] = _USUAL_FAILING  # of any workload's tasks
    stray: tuple[float, ...] = _USUAL_STRAY  # of the tasks of a workload that is known to work

    def rates(self, within_seconds: float) -> tuple[float, float]:
        index = bisect_left(_WITHIN_SECONDS, within_seconds)
        return self.failing[index], self.stray[index]


def learned(baseline: Baseline, attempts: Iterable[Attempt]) -> Baseline:
    """The baseline, moved towards what these attempts show. Each workload counts once, whatever its size."""
    by_workload: dict[tuple[str, str], list[Attempt]] = defaultdict(list)
    for attempt in attempts:
        if attempt.outcome in ("failed", "succeeded"):
            by_workload[attempt.owner, attempt.group].append(attempt)
    everything = list(by_workload.values())
    working = [runs for runs in everything if len(runs) > 1 and any(a.outcome == "succeeded" for a in runs)]
    return Baseline(
        _moved(baseline.failing, _USUAL_FAILING, everything), _moved(baseline.stray, _USUAL_STRAY, working)
    )


def _moved(
    rates: tuple[float, ...], usual: tuple[float, ...], workloads: list[list[Attempt]]
) -> tuple[float, ...]:
    per_owner = Counter(runs[0].owner for runs in workloads)
    seen = float(_USUAL_WORKLOADS)
    failed = [rate * _USUAL_WORKLOADS for rate in usual]
    for runs in workloads:
        weight = min(1.0, _WORKLOADS_PER_OWNER / per_owner[runs[0].owner])
        seen += weight
        for attempt in runs:
            if attempt.outcome == "failed":
                seconds = inf if attempt.seconds is None else attempt.seconds
                for index in range(bisect_left(_WITHIN_SECONDS, seconds), len(failed)):
                    failed[index] += weight / len(runs)
    return tuple(
        rate + _LEARNING_RATE * (count / seen - rate) for rate, count in zip(rates, failed, strict=True)
    )
