"""The work that no event prompts."""

from math import inf

from msgspec.structs import replace

from nodewarden.core.baseline import learned
from nodewarden.core.pool import Listed, Pool
from nodewarden.core.schedule import Due, Sweeps
from nodewarden.engine import incidents, keys, reruns
from nodewarden.engine.cases import Cases
from nodewarden.engine.invocation import Invocation
from nodewarden.engine.review import Reviews

_POOLS_PER_SWEEP = 100
_NODES_LEARNED_FROM = 8
_FIRST_MARKERS = 4  # most batches find nothing due, so the first read is a small one
_MORE_MARKERS = 200


def visit_due(call: Invocation, cases: Cases) -> None:
    limit = _FIRST_MARKERS
    after = ""
    while due := [(row, m) for row, m in call.ledger.page(keys.DUE, Due, after, limit) if m.at <= call.now]:
        nodes: dict[str, dict[str, None]] = {}
        for _, marker in due:
            if marker.kind == "task":
                reruns.retry(call, marker.pool, marker.name)
            elif call.node(marker.pool, marker.name).look_at <= call.now:
                nodes.setdefault(marker.pool, {})[marker.name] = None
        for pool, names in nodes.items():
            Reviews(call, cases, pool).review_all(list(names))
        for row, _ in due:
            call.ledger.remove((keys.DUE, row))
        if len(due) < limit:
            return
        after, limit = due[-1][0], _MORE_MARKERS


def sweep(call: Invocation, cases: Cases) -> None:
    cursor = (call.ledger.get(keys.SWEEPS, Sweeps) or Sweeps()).cursor
    pools = call.ledger.page(keys.POOLS, Pool, cursor, _POOLS_PER_SWEEP)
    for _, pool in pools:
        Reviews(call, cases, pool.name).mend_budget()
        is_gone = not call.ledger.page(keys.members(pool.name), Listed, "", 1)
        incidents.close_finished(call, pool.name, pool_is_gone=is_gone)
        if not is_gone:
            _learn(call, pool)
        elif (
            not call.budget(pool.name).places
            and call.forget_at(pool.name) - call.now < call.now - pool.heard_at
        ):
            call.ledger.remove(keys.budget(pool.name), call.budget(pool.name))
            call.ledger.remove(keys.pool(pool.name), pool)
    call.ledger.store.purge(call.now)
    done = Sweeps(call.now, pools[-1][0] if len(pools) == _POOLS_PER_SWEEP else "")
    call.ledger.update(keys.SWEEPS, Sweeps(), lambda _: done, inf)


def _learn(call: Invocation, pool: Pool) -> None:
    """Learns the pool's everyday failure rates from a few nodes, and from the next few the next time."""
    members = call.ledger.page(keys.members(pool.name), Listed, pool.learned_up_to, _NODES_LEARNED_FROM)
    up_to = members[-1][0] if len(members) == _NODES_LEARNED_FROM else ""
    if not up_to:
        members += call.ledger.page(keys.members(pool.name), Listed, "", _NODES_LEARNED_FROM - len(members))
    nodes = [call.node(pool.name, name) for name in dict.fromkeys(member.name for _, member in members)]
    attempts = [
        a
        for node in nodes
        if not (node.standing.out or node.standing.quarantine_seconds)
        for a in node.attempts
    ]
    call.ledger.update(
        keys.pool(pool.name),
        pool,
        lambda known: replace(known, baseline=learned(known.baseline, attempts), learned_up_to=up_to),
        inf,
    )
