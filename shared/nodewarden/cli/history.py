"""`nodewarden history`"""

from collections.abc import Iterator
from typing import Annotated, NamedTuple

import typer

from nodewarden.cli.options import Config, Json, OnlyPool, State, open_reports
from nodewarden.cli.targets import check_pool, matches, names_in, seconds_in
from nodewarden.cli.terminal import print_json, say, table
from nodewarden.documents.events import timestamp
from nodewarden.engine.invocation import DECISIONS_KEPT_SECONDS
from nodewarden.engine.reports import Reports
from nodewarden.sources.hostlist import expand

SomeNodes = Annotated[
    list[str] | None, typer.Argument(metavar="[NODE]...", help="Names or host lists. Default: everything.")
]
Since = Annotated[str, typer.Option("--since", metavar="TIME", help="How far back, up to 90d.")]

_DECIDING_COMMANDS = ("quarantine", "release", "false-positive")


class _Entry(NamedTuple):
    at: float
    pool: str
    subject: str
    what: str
    by: str
    why: str
    nodes: tuple[str, ...]


def history(
    nodes: SomeNodes = None,
    pool: OnlyPool = None,
    since: Since = "7d",
    config: Config = None,
    state: State = None,
    as_json: Json = False,
) -> None:
    """List what nodewarden has decided and what operators have done, oldest first.

    Example: nodewarden history 'hpc-[17-19]' --since 30d
    """
    seconds, names = seconds_in(since, "--since", DECISIONS_KEPT_SECONDS), set(names_in(nodes or []))
    with open_reports(config, state) as reports:
        check_pool(reports, pool)
        entries = [
            entry
            for entry in sorted(_entries(reports), key=lambda entry: entry.at)
            if entry.at >= reports.now - seconds
            and (matches(entry.pool, pool) or matches(pool or "", entry.pool))
            and (not names or names.intersection(entry.nodes))
        ]
    rows = [(timestamp(entry.at), *entry[1:-1]) for entry in entries]
    headers = _Entry._fields[:-1]
    if as_json:
        print_json({"history": [dict(zip(headers, row, strict=True)) for row in rows]})
    elif rows:
        table(headers, rows)
    else:
        say(f"Nothing has happened in the last {since}.")


def _entries(reports: Reports) -> Iterator[_Entry]:
    changes = reports.changes()
    by_hand = {(c.at, c.pool, c.subject): c for c in changes if c.command in _DECIDING_COMMANDS}
    for d in reports.decisions():
        change = by_hand.get((d.at, d.pool, d.node))
        what = change.command if change else d.kind if d.enforced else f"{d.kind} (not carried out)"
        yield _Entry(d.at, d.pool, d.node, what, change.by if change else "nodewarden", d.why, (d.node,))
    for c in changes:
        if c.command not in _DECIDING_COMMANDS:
            yield _Entry(c.at, c.pool, c.subject, c.command, c.by, c.why, _named_in(c.subject))
    for i in reports.incidents(closed_too=True):
        yield _Entry(i.opened_at, i.pool, i.id, "incident", "nodewarden", i.summary, i.nodes)
        if i.closed_at:
            yield _Entry(
                i.closed_at, i.pool, i.id, "incident closed", "nodewarden", i.closed_because, i.nodes
            )


def _named_in(subject: str) -> tuple[str, ...]:
    try:
        return tuple(expand(subject))
    except ValueError:
        return (subject,)
