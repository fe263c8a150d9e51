"""Takes and frees places in a pool's budget. Take one, write the node, then act; free it in reverse."""

from math import inf

from nodewarden.core.budget import LEASE_SECONDS, Budget, Place, limit, size_needed, with_place, without
from nodewarden.core.pool import Listed
from nodewarden.engine.invocation import Invocation
from nodewarden.stores import keys


def allowed(call: Invocation, pool: str, wanted: int) -> int:
    """How many nodes may be out, if that is fewer than `wanted`. It counts no more nodes than it must."""
    policy = call.policy(pool)
    members = call.ledger.page(
        keys.members(pool), Listed, "", size_needed(min(wanted, policy.max_out_nodes), policy)
    )
    return limit(len(members), policy)


def take(call: Invocation, pool: str, place: Place) -> bool:
    def change(budget: Budget) -> Budget:
        return with_place(budget, place, allowed(call, pool, len(budget.places) + 1))

    _, budget = call.ledger.update(keys.budget(pool), Budget(), change, inf, fresh=True)
    return budget.place_of(place.node) is not None


def free_if_unused(call: Invocation, pool: str, name: str) -> None:
    def change(budget: Budget) -> Budget:
        place = budget.place_of(name)
        if place is None:
            return budget
        node = call.node(pool, name, fresh=True)
        # Until the decision that it was taken for is written, the place belongs to the handler that took it.
        pending = node.decisions < place.decision and call.now < place.leased_at + LEASE_SECONDS
        may_be_drained = node.drained or node.owed or call.now < node.stray_drain_until
        return budget if pending or node.standing.out or may_be_drained else without(budget, name)

    call.ledger.update(keys.budget(pool), Budget(), change, inf)
