"""`nodewarden status`"""

from collections import Counter
from collections.abc import Sequence

import msgspec

from nodewarden.cli.options import Config, Json, State, open_reports
from nodewarden.cli.terminal import heading, print_json, say, table
from nodewarden.core.actions import Requeue
from nodewarden.core.incidents import Incident
from nodewarden.core.node import Node
from nodewarden.documents import reports as documents
from nodewarden.documents.events import Document, timestamp
from nodewarden.engine.reports import Reports


def status(config: Config = None, state: State = None, as_json: Json = False) -> None:
    """Show the pools, the nodes that are out, and the open incidents.

    Example: nodewarden status --state warden.db
    """
    with open_reports(config, state) as reports:
        if as_json:
            print_json(status_document(reports))
        else:
            show_status(reports)


def status_document(reports: Reports) -> Document:
    return {
        "as_of": timestamp(reports.now),
        "pools": msgspec.to_builtins(reports.pools()),
        "nodes": [
            documents.of_node(n.record) if n.record else {"pool": n.pool, "node": n.name, "state": n.state}
            for n in reports.nodes()
        ],
        "incidents": [documents.of_incident(incident) for incident in reports.incidents()],
        "owed": [documents.of_action(action) for action in reports.owed()],
    }


def show_status(reports: Reports) -> None:
    nodes = reports.nodes()
    say(f"Pools as of {timestamp(reports.now)}", "bold")
    counts: Counter[tuple[str, str]] = Counter((node.pool, node.state) for node in nodes)
    states = ("serving", "held", "quarantined", "probation")
    table(
        ("pool", *states, "budget"),
        [
            (p.pool, *(counts[p.pool, state] for state in states), f"{p.out} of {p.budget} out")
            for p in reports.pools()
        ],
    )
    notable = [node.record for node in nodes if node.record and _is_notable(node.record)]
    if notable:
        heading("Nodes")
        table(
            ("pool", "node", "state", "why"),
            [(node.pool, node.name, node.state, _why(node)) for node in notable],
        )
    show_incidents("Open incidents", reports.incidents())
    if owed := reports.owed():
        heading("Owed: decided, but perhaps never carried out")
        table(
            ("pool", "action", "of", "why"),
            [
                (a.pool, type(a).__name__.lower(), a.task if isinstance(a, Requeue) else a.node, a.reason)
                for a in owed
            ],
        )


def _is_notable(node: Node) -> bool:
    return node.state in ("held", "quarantined", "probation") or node.standing.refused


def _why(node: Node) -> str:
    why = node.decision.why if node.decision else ""
    return f"Only observed, not drained. {why}" if node.standing.out and not node.drained else why


def show_incidents(title: str, incidents: Sequence[Incident]) -> None:
    if incidents:
        heading(title)
        table(("since", "pool", "what"), [(timestamp(i.opened_at), i.pool, _described(i)) for i in incidents])


def _described(incident: Incident) -> str:
    lead = " One of them said: " if incident.nodes else " "
    return f"{incident.summary}{lead}{incident.message}" if incident.message else incident.summary
