"""Why a node that is in service has not been pulled."""

from nodewarden.core.attempts import Attempt
from nodewarden.core.judge import Verdict
from nodewarden.core.node import Node
from nodewarden.core.text import counted
from nodewarden.core.wording import spoken_odds


def why_not_pulled(node: Node, verdict: Verdict, attempts: list[Attempt]) -> str:
    if node.standing.out or not node.machine.present:
        return ""
    if node.drained_by_others:
        return "Someone else has drained it, so nodewarden leaves it alone."
    if node.standing.refused:
        return "It would have been, but the pool's budget has no room for it."
    if node.fitness.failure(node.machine, node.evidence_from):
        return "It has failed its checks, but they only report: they are not enforced."
    if not verdict.strikes:
        return _without_strikes(attempts)
    if not verdict.unexplained:
        return "The same tasks fail on other nodes too, or something else explains each failure."
    if len(verdict.unexplained) == 1:
        return "Only one failure is unexplained, and one is never enough."
    if verdict.waits_its_turn:
        return "Its failed tasks also ran on a node that is being tested, and one suspect is tried at a time."
    if node.standing.cleared:
        return "A hold has cleared it of these failures."
    return (
        f"Its {counted(len(verdict.unexplained), 'unexplained failure')} could be chance in this pool:"
        f" the odds of a fault are {spoken_odds(verdict.odds)}."
    )


def _without_strikes(attempts: list[Attempt]) -> str:
    if any(attempt.outcome == "failed" for attempt in attempts):
        return "Its failures are over a day old, or a quarantine or a release has answered for them."
    if excuses := sorted({attempt.message for attempt in attempts if attempt.outcome == "excused"}):
        endings = "; ".join(filter(None, excuses[:3])) or "excused"
        return f"No task ended in a way that a node is blamed for ({endings})."
    return "None of its latest tasks has failed."
