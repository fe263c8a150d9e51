"""Times as the page shows them, always in UTC."""

from datetime import UTC, datetime
from math import ceil

from nodewarden.core.durations import DAY, HOUR, MINUTE

_STEPS = (
    *(1, 2, 5, 10, 15, 30),
    *(n * MINUTE for n in (1, 2, 5, 10, 15, 30)),
    *(n * HOUR for n in (1, 2, 3, 6, 12)),
    *(n * DAY for n in (1, 2, 4, 7, 14, 28, 56, 112, 365)),
)
_MOST_TICKS = 8


def _utc(at: float) -> datetime:
    return datetime.fromtimestamp(at, UTC)


def day(at: float) -> str:
    return f"{_utc(at).day} {_utc(at):%b}"


def moment(at: float) -> str:
    return f"{day(at)} {_utc(at):%H:%M:%S}"


def period(start: float, end: float) -> str:
    first, last = (f"{day(at)} {_utc(at).year}" for at in (start, end))
    return f"{first}, {_utc(start):%H:%M} to {'' if first == last else f'{last}, '}{_utc(end):%H:%M} UTC"


def ticks(start: float, end: float) -> list[tuple[float, str]]:
    """Round times between the two, each with its label."""
    least = (end - start) / _MOST_TICKS
    step = next((step for step in _STEPS if step >= least), least)
    times = [number * step for number in range(ceil(start / step), int(end // step) + 1)]
    if step >= 112 * DAY:
        return [(at, f"{_utc(at):%b %Y}") for at in times]
    clock = "%H:%M" if step >= MINUTE else "%H:%M:%S"
    return [(at, day(at) if at % DAY == 0 else f"{_utc(at):{clock}}") for at in times]
