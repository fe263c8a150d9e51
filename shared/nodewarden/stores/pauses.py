"""The policy in force, for whatever acts without going through the engine."""

from nodewarden.core.pauses import Pauses
from nodewarden.core.policy import Policy
from nodewarden.stores import keys
from nodewarden.stores.ledger import Ledger
from nodewarden.stores.store import Store


def in_force(store: Store, policy: Policy, pool: str, now: float) -> Policy:
    """With any pause that an operator has asked for. Give an empty pool for what belongs to none."""
    return (Ledger(store).get(keys.PAUSES, Pauses) or Pauses()).applied_to(policy, pool, now)
