"""Gathers the records that the judge needs. What it reads does not grow with the pool."""

from collections.abc import Iterator, Sequence

from nodewarden.core.attempts import Attempt
from nodewarden.core.case import Case, failed_elsewhere, flood_began, nearest
from nodewarden.core.node import Node
from nodewarden.core.placements import Losses
from nodewarden.core.samples import Control, Level, Sample, minute_of, subjects
from nodewarden.core.strikes import Strike, weigh
from nodewarden.core.tasks import Task
from nodewarden.engine.invocation import Invocation
from nodewarden.engine.successes import Successes
from nodewarden.stores import keys

_MINUTES_AFTER = 5  # a sibling that starts during the hold is a control
_MINUTES_READ = 10  # those in which anything started, however long ago
_OTHER_NODES = 64
_WEIGHED_AT_ONCE = 16


class Cases:
    """Remembers the samples that it has read, so make one only after the batch has been filed."""

    def __init__(self, call: Invocation) -> None:
        self.call = call
        self._controls: dict[tuple[str, int], list[Control]] = {}

    def gather(self, node: Node, failures: Sequence[Attempt]) -> Case:
        call, ledger = self.call, self.call.ledger
        began, successes = flood_began(node, failures), Successes(call, node.pool)
        controls = {
            failure.key: {
                level: successes.added_to(
                    self._nearest(node, level, subject, failure.at)
                    or (self._nearest(node, level, subject, began) if began else []),
                    failure,
                )
                for level, subject in subjects(failure)
            }
            for failure in failures
        }
        tasks = {f.task: task for f in failures if (task := ledger.get(keys.task(node.pool, f.task), Task))}
        others = [name for name in failed_elsewhere(controls.values(), tasks.values()) if name != node.name]
        pool = call.pool(node.pool)
        return Case(
            node=node,
            now=call.now,
            heard_until=call.now - pool.lag(call.now),
            baseline=pool.baseline,
            controls=controls,
            tasks=tasks,
            others={name: call.node(node.pool, name) for name in others[:_OTHER_NODES]},
            out={p.node: p.quarantined for p in call.budget(node.pool).places if p.node != node.name},
            losses=(failures and ledger.get(keys.losses(node.pool), Losses)) or Losses(),
        )

    def weigh_all(self, node: Node, failures: Sequence[Attempt]) -> Iterator[Strike]:
        """Any number of the node's failures, in order of start, by what happened on other nodes alone."""
        failures = sorted(failures, key=lambda attempt: attempt.at)
        for start in range(0, len(failures), _WEIGHED_AT_ONCE):
            some = failures[start : start + _WEIGHED_AT_ONCE]
            yield from weigh(self.gather(node, some), some, [])

    def _nearest(self, node: Node, level: Level, subject: str, at: float) -> list[Control]:
        partition, minute = keys.samples(node.pool, level, subject), minute_of(at)
        if (partition, minute) not in self._controls:
            page = self.call.ledger.page(
                partition, Sample, keys.minute(minute + _MINUTES_AFTER + 1), _MINUTES_READ
            )
            self._controls[partition, minute] = [control for _, sample in page for control in sample.controls]
        return nearest(self._controls[partition, minute], node.name, at)
