"""Reads what a command is about: nodes, tasks, pools and lengths of time."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from nodewarden.cli.options import BAD_INPUT, fail
from nodewarden.core.durations import DAY, read_duration
from nodewarden.core.tasks import Task
from nodewarden.engine.reports import Reports
from nodewarden.sources.hostlist import expand
from nodewarden.stores import keys

_LONGEST_SECONDS = 30 * DAY


def names_in(hostlists: Sequence[str]) -> list[str]:
    names: list[str] = []
    for hostlist in hostlists:
        try:
            names += expand(hostlist) if set(hostlist) & set("[],") else [hostlist]
        except ValueError as error:
            fail(f"{hostlist} {error}", BAD_INPUT)
    return list(dict.fromkeys(names))


def find_nodes(reports: Reports, hostlists: Sequence[str], pool: str | None) -> list[tuple[str, str]]:
    """Each as its pool and name. One that is unknown stops the command before it has done anything."""
    return [
        (_only(reports.pools_with(name, pool), f"node named {name}", pool), name)
        for name in names_in(hostlists)
    ]


def find_task(reports: Reports, name: str, pool: str | None) -> str:
    """Returns its pool."""
    ledger = reports.call.ledger
    pools = [each for each in reports.call.pool_names() if pool in (None, each)]
    pools = [each for each in pools if ledger.get(keys.task(each, name), Task) is not None]
    return _only(pools, f"task named {name} that failed in the last two days", pool)


def matches(pool: str, pattern: str | None) -> bool:
    return pattern in (None, pool) or fnmatchcase(pool, pattern or "")


def check_pool(reports: Reports, pattern: str | None) -> None:
    """A mistyped name would pause or show nothing, and look as if it had worked."""
    pools = reports.call.pool_names()
    if pattern is not None and "*" not in pattern and not any(matches(pool, pattern) for pool in pools):
        fail(f"no pool named {pattern} is known; there are: {', '.join(pools[:10]) or 'none'}", BAD_INPUT)


def seconds_in(text: str, option: str, longest: float = _LONGEST_SECONDS) -> float:
    try:
        seconds = read_duration(text)
    except ValueError as error:
        fail(f"{option} {error}", BAD_INPUT)
    if not 0 < seconds <= longest:
        fail(f"{option} must be above zero, and at most {longest / DAY:g}d", BAD_INPUT)
    return seconds


def _only(pools: Sequence[str], thing: str, pool: str | None) -> str:
    if not pools:
        fail(f"no {thing} is known{f' in pool {pool}' if pool else ''}", BAD_INPUT)
    if len(pools) > 1:
        fail(f"several pools have a {thing}; choose one with --pool: {', '.join(pools)}", BAD_INPUT)
    return pools[0]
