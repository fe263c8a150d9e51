"""`nodewarden explain`"""

import time
from pathlib import Path
from typing import Annotated

import typer

from nodewarden.cli import explain_node, explain_pool
from nodewarden.cli.options import BAD_INPUT, Config, Json, State, fail, open_state
from nodewarden.cli.terminal import print_json, say, warn
from nodewarden.core.text import counted
from nodewarden.engine.reports import Explanation, Reports
from nodewarden.settings import Settings, load_settings
from nodewarden.sources import hostlist

NodeName = Annotated[str | None, typer.Argument(metavar="NODE", help="A node's name, or a list: hpc-[1-4].")]
PoolName = Annotated[
    str | None,
    typer.Option(
        "--pool", metavar="POOL", help="The pool to explain, or the node's if pools share its name."
    ),
]
Logs = Annotated[
    list[Path] | None,
    typer.Option(
        "--logs",
        metavar="PATH",
        help="Read ParallelCluster's logs, not the state: a file, folder or archive.",
    ),
]


def explain(
    node: NodeName = None,
    pool: PoolName = None,
    logs: Logs = None,
    config: Config = None,
    state: State = None,
    as_json: Json = False,
) -> None:
    """Say where a node stands and why, or what became of a pool's boot script.

    Example: nodewarden explain hpc-17 --state warden.db

    Example: nodewarden explain --pool hpc --logs hpc-logs.tar.gz
    """
    settings = load_settings(config)
    if logs and (node is not None or state):
        fail("--logs explains a whole pool from its logs alone: give no node and no --state", BAD_INPUT)
    if logs:
        explain_pool.show(pool, explain_pool.of_logs(logs, pool), settings, as_json)
    elif node is not None:
        _explain_nodes(node, pool, settings, state, as_json)
    elif pool:
        explain_pool.show(pool, explain_pool.of_state(settings, state, pool), settings, as_json)
    else:
        fail("name a node, or give --pool POOL to learn what became of its boot script", BAD_INPUT)


def _explain_nodes(
    given: str, pool: str | None, settings: Settings, state: Path | None, as_json: bool
) -> None:
    with open_state(settings, state, read_only=True) as store:
        reports = Reports(store, settings, time.time)
        # Outside Slurm a name may hold a comma, a bracket or a space.
        names = [given] if reports.pools_with(given, pool) else _names_in(given)
        found = [_the_one(reports, name, pool) for name in names]
    if not any(found):
        fail(f"no node named {given} is known{f' in pool {pool}' if pool else ''}", BAD_INPUT)
    if unknown := [name for name, explanation in zip(names, found, strict=True) if not explanation]:
        warn(f"{counted(len(unknown), 'node')} of {given} not known, such as {unknown[0]}")
    known = list(filter(None, found))
    if as_json:
        nodes = [explain_node.document(explanation, settings, reports.now) for explanation in known]
        print_json(nodes[0] if len(names) == 1 else {"nodes": nodes})
        return
    for number, explanation in enumerate(known):
        if number:
            say()
        explain_node.show(explanation, settings, reports.now)


def _names_in(given: str) -> list[str]:
    try:
        return list(dict.fromkeys(hostlist.expand(given)))
    except ValueError as error:
        fail(f"no node named {given} is known, and it {error}", BAD_INPUT)


def _the_one(reports: Reports, name: str, pool: str | None) -> Explanation | None:
    found = reports.explain(name, pool)
    if len(found) > 1:
        pools = ", ".join(explanation.node.pool for explanation in found)
        fail(f"several pools have a node named {name}; choose one with --pool: {pools}", BAD_INPUT)
    return found[0] if found else None
