"""Times are seconds since 1970 in UTC, and durations are seconds."""

from math import ceil, floor

MINUTE = 60.0
HOUR = 60 * MINUTE
DAY = 24 * HOUR


def spoken(seconds: float, *, up: bool = False) -> str:
    """Rounded down, or up, so that "at least" and "within" stay true."""
    whole = ceil if up else floor
    for unit, name in ((DAY, "d"), (HOUR, "h"), (MINUTE, "min")):
        if seconds >= 2 * unit:
            return f"{whole(seconds / unit)} {name}"
    return f"{max(1, whole(seconds))} s" if up or seconds >= 1 else f"{seconds:.1f} s"
