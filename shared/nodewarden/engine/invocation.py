"""What the parts of the engine share while they handle one batch."""

import logging
from collections.abc import Callable
from math import inf
from typing import Literal

from nodewarden.core.actions import Action
from nodewarden.core.budget import Budget
from nodewarden.core.durations import DAY, MINUTE
from nodewarden.core.node import Node
from nodewarden.core.pool import Pool
from nodewarden.core.schedule import Due
from nodewarden.engine import keys
from nodewarden.engine.ledger import Ledger
from nodewarden.platforms.platform import ActionFailed, Platform
from nodewarden.settings import Settings

RETRY_SECONDS = MINUTE  # an action that is still owed after this long has failed, or its handler has died
ATTEMPTS_KEPT_SECONDS = 2 * DAY  # the day for which a failure counts, and the longest quarantine
DECISIONS_KEPT_SECONDS = 90 * DAY

_log = logging.getLogger(__name__)


class Invocation:
    def __init__(self, ledger: Ledger, settings: Settings, platform: Platform, now: float) -> None:
        self.ledger, self.settings, self.now = ledger, settings, now
        self._platform = platform

    def pool(self, name: str) -> Pool:
        return self.ledger.get(keys.pool(name), Pool) or Pool(name)

    def budget(self, pool: str, *, fresh: bool = False) -> Budget:
        return self.ledger.get(keys.budget(pool), Budget, fresh=fresh) or Budget()

    def node(self, pool: str, name: str, *, fresh: bool = False) -> Node:
        return self.ledger.get(keys.node(pool, name), Node, fresh=fresh) or Node(pool, name)

    def family(self, pool: str) -> str:
        return self.settings.policy(pool).family or pool

    def forget_at(self, pool: str) -> float:
        return self.now + self.settings.policy(pool).forget_after_seconds

    def update_node(self, pool: str, name: str, change: Callable[[Node], Node]) -> tuple[Node, Node]:
        def with_marker(node: Node) -> Node:
            after = change(node)
            if after.look_at != node.look_at and self.now < after.look_at < inf:
                self.mark_due(after.look_at, pool, "node", name)
            return after

        # However long the engine has been stopped, the record of a drain must be there to lift it.
        expires_at = inf if self.budget(pool).place_of(name) else self.forget_at(pool)
        return self.ledger.update(keys.node(pool, name), Node(pool, name), with_marker, expires_at)

    def mark_due(self, at: float, pool: str, kind: Literal["node", "task"], name: str) -> None:
        marker = Due(at, pool, kind, name)
        self.ledger.add(keys.due(marker), marker, inf)

    def perform(self, action: Action) -> bool:
        try:
            self._platform.perform(action)
        except ActionFailed as error:
            _log.warning("%s failed, and will be tried again: %s", action, error)
            return False
        return True
