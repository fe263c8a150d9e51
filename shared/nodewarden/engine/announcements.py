"""Files each decision, and publishes it at least once."""

from msgspec.structs import replace

from nodewarden.core.decisions import Decision
from nodewarden.engine.invocation import DECISIONS_KEPT_SECONDS, RETRY_SECONDS, Invocation
from nodewarden.stores import keys


def file(call: Invocation, decision: Decision | None) -> None:
    if decision:
        key = keys.decision(decision.pool, decision.node, decision.at, decision.number)
        call.ledger.add(key, decision, decision.at + DECISIONS_KEPT_SECONDS)


def expect(call: Invocation, pool: str, name: str) -> None:
    """Call this before a decision is written, so that it is published even if its handler dies."""
    if call.announce:
        call.mark_due(call.now + RETRY_SECONDS, pool, "decision", name)


def announce(call: Invocation, pool: str, name: str) -> None:
    node = call.node(pool, name)
    if not (call.announce and node.decision and node.announced < node.decisions):
        return
    skipped = []
    if node.announced < node.decisions - 1:
        filed = call.ledger.all(keys.decisions(pool), Decision, keys.decisions_about(name))
        # A name that was forgotten has begun its numbers again, so the latest of each number is the one.
        by_number = {decision.number: decision for decision in filed}
        skipped = [by_number[n] for n in range(node.announced + 1, node.decisions) if n in by_number]
    if all(map(call.announce, [*skipped, node.decision])):
        call.update_node(pool, name, lambda now: replace(now, announced=max(now.announced, node.decisions)))
    else:
        expect(call, pool, name)
