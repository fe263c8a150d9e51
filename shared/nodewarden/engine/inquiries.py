"""Answers questions about tasks. Nothing here writes."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from nodewarden.core.attempts import Attempt
from nodewarden.core.blame import Blame, blame, blame_without_strike, conviction
from nodewarden.core.node import Node
from nodewarden.core.placements import Losses
from nodewarden.core.tasks import Run, Task, Victim, fingerprint
from nodewarden.engine import announcements
from nodewarden.engine.cases import Cases
from nodewarden.engine.invocation import Onlooker
from nodewarden.stores import keys


class Finding(Struct, frozen=True):
    pool: str
    node: str
    attempt: Attempt
    blame: Blame
    task: Task


def attempts_of(call: Onlooker, pool: str, name: str) -> list[Finding]:
    """Empty for a task that has never failed, or not in the last two days."""
    task = call.ledger.get(keys.task(pool, name), Task) or Task()
    cases = Cases(call)
    found: list[Finding] = []
    for run in task.runs:
        if run.attempt.outcome == "failed":
            found += _findings(call, cases, _prime_suspect(call, pool, run), [run.attempt])
        else:
            found.append(Finding(pool, run.node, run.attempt, blame_without_strike(run.attempt), task))
    return found


def failures_on(call: Onlooker, pool: str, name: str) -> list[Finding]:
    """Those of the last two days, on any machine of the name."""
    failures = [victim.attempt for victim in call.ledger.all(keys.victims(pool, name), Victim)]
    return list(_findings(call, Cases(call), call.node(pool, name), failures))


def _prime_suspect(call: Onlooker, pool: str, run: Run) -> Node:
    out = (place.node for place in call.budget(pool).places if fingerprint(place.node) in run.members)
    return call.node(pool, next(out, run.node))


def _findings(call: Onlooker, cases: Cases, node: Node, failures: Sequence[Attempt]) -> Iterator[Finding]:
    decisions = announcements.decisions_of(call, node)
    worked_at = [node.last_success[0], *(a.at for a in node.attempts if a.outcome == "succeeded")]
    losses = call.ledger.get(keys.losses(node.pool), Losses) or Losses()
    for strike in cases.weigh_all(node, failures):
        failure = strike.attempt
        held = node.state == "held" and node.machine.ran(failure.instance, failure.at)
        answer = blame(strike, node.name, conviction(failure, decisions, worked_at), held=held)
        if answer.fault == "unknown" and losses.explain(failure, [fingerprint(node.name)]):
            answer = Blame("cluster", f"{node.name} went away as it died.")
        task = call.ledger.get(keys.task(node.pool, failure.task), Task) or Task()
        # The task's record may have had the error text since.
        known = (run.attempt for run in task.runs if run.attempt.number == failure.number)
        yield Finding(node.pool, node.name, next(known, failure), answer, task)
