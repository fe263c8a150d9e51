"""Answers questions from the store. Nothing here writes."""

from collections.abc import Callable

from msgspec import Struct

from nodewarden.core.actions import Action
from nodewarden.core.attempts import Attempt
from nodewarden.core.budget import limit
from nodewarden.core.case import evidence, failures_of
from nodewarden.core.decisions import Decision, Evidence
from nodewarden.core.incidents import Incident
from nodewarden.core.judge import judge
from nodewarden.core.node import Node, State
from nodewarden.core.pool import Listed, Pool
from nodewarden.core.schedule import Clock, Due
from nodewarden.core.tasks import Task
from nodewarden.core.wording import evidence_of
from nodewarden.engine.cases import Cases
from nodewarden.engine.invocation import Invocation
from nodewarden.platforms.collector import Collector
from nodewarden.settings import Settings
from nodewarden.stores import keys
from nodewarden.stores.ledger import Ledger
from nodewarden.stores.records import Unprinted
from nodewarden.stores.store import Store


class PoolStatus(Struct, frozen=True):
    pool: str
    nodes: int
    out: int
    budget: int


class NodeStatus(Struct, frozen=True):
    pool: str
    name: str
    state: State
    record: Node | None = None  # left unread for a node that has always served


class Explanation(Struct, frozen=True):
    node: Node
    evidence: Evidence  # as it stands now
    decisions: list[Decision]
    attempts: list[Attempt]


class Reports:
    def __init__(self, store: Store, settings: Settings, wall_clock: Callable[[], float]) -> None:
        """The time is that of the state, where the state keeps one."""
        self._ledger = Ledger(store)
        clock = self._ledger.get(keys.CLOCK, Clock)
        self.now = clock.now if clock else wall_clock()
        self._call = Invocation(self._ledger, settings, Collector(), self.now)
        self._pools = [pool.name for pool in self._ledger.all(keys.POOLS, Pool)]

    def pools(self) -> list[PoolStatus]:
        sizes = {pool: len(self._names(keys.members(pool))) for pool in self._pools}
        return [
            PoolStatus(
                pool, size, len(self._call.budget(pool).places), limit(size, self._call.settings.policy(pool))
            )
            for pool, size in sizes.items()
        ]

    def nodes(self) -> list[NodeStatus]:
        found = []
        for pool in self._pools:
            statuses = {name: NodeStatus(pool, name, "serving") for name in self._names(keys.members(pool))}
            for name in {
                *self._names(keys.noted(pool)),
                *(place.node for place in self._call.budget(pool).places),
            }:
                if node := self._ledger.get(keys.node(pool, name), Node):
                    statuses[name] = NodeStatus(pool, name, node.state, node)
            found += [statuses[name] for name in sorted(statuses)]
        return found

    def incidents(self, *, closed_too: bool = False) -> list[Incident]:
        found = self._ledger.all(keys.CLOSED_INCIDENTS, Incident) if closed_too else []
        found += self._ledger.all(keys.OPEN_INCIDENTS, Incident)
        return sorted(found, key=lambda incident: incident.opened_at)

    def owed(self) -> list[Action]:
        """Actions that were decided, and may not have reached the platform."""
        owed: list[Action] = [entry.action for entry in self._ledger.all(keys.UNPRINTED, Unprinted)]
        for pool in self._pools:
            nodes = (self._call.node(pool, place.node) for place in self._call.budget(pool).places)
            owed += [node.owed for node in nodes if node.owed]
        for pool, name in {
            (due.pool, due.name) for due in self._ledger.all(keys.DUE, Due) if due.kind == "task"
        }:
            task = self._ledger.get(keys.task(pool, name), Task)
            if task and task.rerun and task.rerun_owed:
                owed.append(task.rerun)
        return owed

    def decisions(self) -> list[Decision]:
        found = {d for pool in self._pools for d in self._ledger.all(keys.decisions(pool), Decision)}
        # A node's latest is written with the node, and only then filed.
        found |= {node.record.decision for node in self.nodes() if node.record and node.record.decision}
        return sorted(
            found, key=lambda decision: (decision.at, decision.number, decision.pool, decision.node)
        )

    def explain(self, name: str, pool: str | None = None) -> list[Explanation]:
        """One for each pool that has a node of this name."""
        nodes = (
            self._ledger.get(keys.node(each, name), Node) for each in self._pools if pool in (None, each)
        )
        return [self._explain(node) for node in nodes if node]

    def _explain(self, node: Node) -> Explanation:
        decisions = self._ledger.all(keys.decisions(node.pool), Decision, keys.decisions_about(node.name))
        if node.decision and node.decision not in decisions:
            decisions.append(node.decision)
        verdict = judge(Cases(self._call).gather(node, failures_of(evidence(node, self.now))))
        return Explanation(node, evidence_of(verdict), decisions, node.own_attempts())

    def _names(self, partition: str) -> list[str]:
        return [listed.name for listed in self._ledger.all(partition, Listed)]
