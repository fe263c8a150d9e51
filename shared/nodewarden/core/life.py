"""A node's life: what follows from a verdict.

    serving -> held -> quarantined -> probation -> serving

A hold that proves nothing goes back to serving, strong evidence skips the hold, and later evidence can
end a quarantine early.
"""

from math import inf

from msgspec import Struct
from msgspec.structs import replace

from nodewarden.core.controls import horizon
from nodewarden.core.decisions import DecisionKind
from nodewarden.core.durations import HOUR, MINUTE, spoken
from nodewarden.core.judge import Verdict
from nodewarden.core.machines import short_id
from nodewarden.core.node import Node, Standing
from nodewarden.core.policy import Policy

# The odds of a fault at which a node is held, quarantined and cleared. A wrong hold costs about a minute
# and a wrong quarantine half an hour. Clearing takes less than holding did, so that no node flaps.
HOLD_ODDS = 0.3
QUARANTINE_ODDS = 20.0
CLEAR_ODDS = 0.1

SHORTEST_HOLD_SECONDS = MINUTE  # unless the node is cleared
BACK_OFF = 4  # each quarantine of one machine lasts this many times as long as the last
PROBATION_TASKS = 8
PROBATION_SECONDS = HOUR


class Move(Struct, frozen=True):
    """A new standing. `remark` is added to the sentence about the evidence, or stands in for it."""

    standing: Standing
    kind: DecisionKind
    remark: str = ""
    on_evidence: bool = True


def overruled(node: Node) -> Move | None:
    """What follows, whatever the evidence, when the machine has changed or a person has stepped in."""
    standing = node.standing
    if standing.blamed_at is not None and not node.machine.ran(
        short_id(standing.instance), standing.blamed_at
    ):
        what = "is a new machine" if node.machine.present else "is gone"
        return Move(
            Standing(), "release", f"{node.name} {what}, so its history ends here.", on_evidence=False
        )
    if standing.blamed_at is not None and node.resumed_at >= standing.since:
        remark = f"An operator resumed {node.name}, so its evidence starts afresh."
        return Move(Standing(), "release", remark, on_evidence=False)
    if standing.out and node.drained_by_others:
        remark = f"Someone else has drained {node.name}, so it is theirs to resume."
        return Move(Standing(), "release", remark, on_evidence=False)
    return None


def next_move(node: Node, verdict: Verdict, policy: Policy, now: float) -> Move | None:
    standing = node.standing
    testing = any(s.rerun == "none" and s.attempt.task in standing.tests for s in verdict.unexplained)
    if standing.state == "quarantined":
        return _from_quarantine(standing, verdict, now)
    if not node.machine.present or node.drained_by_others:
        return None
    if _is_guilty(standing, verdict, now, testing=testing and now < standing.until):
        return _quarantine(node, verdict, policy, now)
    if standing.state == "held":
        return _from_hold(standing, verdict, now, testing=testing)
    if _is_suspect(standing, verdict):
        held = replace(
            _blamed(node, verdict), state="held", since=now, until=now + policy.hold_seconds, tests=()
        )
        return Move(held, "hold")
    if standing.state == "probation" and _has_served_probation(node, now):
        remark = f"{node.name} has run its tasks well since its quarantine."
        return Move(
            replace(standing, state="serving", on_probation=False, since=now),
            "release",
            remark,
            on_evidence=False,
        )
    return None


def _enough_failures(standing: Standing, verdict: Verdict) -> bool:
    """One failure is never enough, whatever it printed, unless the node has been found guilty before."""
    return len(verdict.unexplained) >= (1 if standing.on_probation else 2)


def _is_suspect(standing: Standing, verdict: Verdict) -> bool:
    if not _enough_failures(standing, verdict) or verdict.waits_its_turn:
        return False
    # What one hold could not settle is no ground for another.
    is_new = any((strike.attempt.ended or 0.0) > standing.since for strike in verdict.unexplained)
    return is_new and (verdict.odds >= HOLD_ODDS or verdict.burning)


def _is_guilty(standing: Standing, verdict: Verdict, now: float, *, testing: bool) -> bool:
    strikes = verdict.unexplained
    if verdict.odds < QUARANTINE_ODDS or verdict.suspects > 1 or not _enough_failures(standing, verdict):
        return False
    # The siblings of a quick death need a moment to die too.
    if now < min(strike.attempt.at + min(horizon(strike.attempt), 30.0) for strike in strikes):
        return False
    if any(strike.rerun == "lived" for strike in strikes):
        return True
    if not any(strike.vouched for strike in strikes):
        return False
    if len({strike.attempt.owner for strike in strikes} - {""}) > 1:
        return True
    # One owner's failures may be a range of bad inputs. Only reruns can tell, so wait for them if they come.
    return (
        standing.state == "held"
        and not testing
        and now >= standing.since + min(SHORTEST_HOLD_SECONDS, standing.until - standing.since)
    )


def _blamed(node: Node, verdict: Verdict) -> Standing:
    latest = verdict.unexplained[-1].attempt
    return replace(node.standing, instance=node.machine.instance, blamed_at=latest.at, refused=False)


def _quarantine(node: Node, verdict: Verdict, policy: Policy, now: float) -> Move:
    # A machine that came up broken seldom mends by itself, so it skips the first, short quarantine.
    offences = node.standing.offences + (2 if verdict.from_birth else 1)
    seconds = min(
        policy.quarantine_seconds * BACK_OFF ** min(offences - 1, 16), policy.max_quarantine_seconds
    )
    standing = replace(
        _blamed(node, verdict), state="quarantined", since=now, until=now + seconds, offences=offences
    )
    return Move(standing, "quarantine", f"It will be tried again in {spoken(seconds)}.")


def _back(standing: Standing, now: float) -> Standing:
    state = "probation" if standing.on_probation else "serving"
    return replace(standing, state=state, since=now, until=inf, tests=())


def _on_probation(standing: Standing, now: float) -> Standing:
    return _back(replace(standing, on_probation=True, evidence_from=now), now)


def given_way(node: Node, because: str, now: float) -> Move:
    """Back in service without having been cleared, because its place in the budget is needed."""
    remark = f"{because} {node.name} goes back into service, though it has not been cleared."
    if node.state == "quarantined":
        return Move(_on_probation(node.standing, now), "probation", remark, on_evidence=False)
    return Move(_back(node.standing, now), "release", remark, on_evidence=False)


def _from_hold(standing: Standing, verdict: Verdict, now: float, *, testing: bool) -> Move | None:
    if not verdict.unexplained or (verdict.odds < CLEAR_ODDS and not verdict.burning):
        return Move(_back(standing, now), "release", "That clears the node.")
    waiting = testing or verdict.undecided_tasks or not any(strike.vouched for strike in verdict.unexplained)
    if now >= standing.until or (not waiting and now >= standing.since + SHORTEST_HOLD_SECONDS):
        return Move(_back(standing, now), "release", "That is too little to keep it out.")
    return None


def _from_quarantine(standing: Standing, verdict: Verdict, now: float) -> Move | None:
    if now >= standing.until:
        remark = f"Its quarantine of {spoken(standing.until - standing.since)} is over; one more failure can renew it."
        return Move(_on_probation(standing, now), "probation", remark, on_evidence=False)
    if verdict.odds < CLEAR_ODDS:
        return Move(
            replace(_back(standing, now), offences=max(0, standing.offences - 1)),
            "release",
            "That clears the node.",
        )
    return None


def _has_served_probation(node: Node, now: float) -> bool:
    since = node.standing.since
    successes = sum(attempt.outcome == "succeeded" and attempt.at >= since for attempt in node.own_attempts())
    return successes >= PROBATION_TASKS and now >= since + PROBATION_SECONDS


def needs_a_look(node: Node, struck: bool) -> bool:
    """Whether a change to its record may move it. `struck` says that the change was a failure."""
    if node.standing.state != "serving" or overruled(node):
        return True
    return struck and len({attempt.task for attempt in node.attempts if attempt.outcome == "failed"}) > 1


def next_look(node: Node, verdict: Verdict, now: float) -> float:
    """When time alone may have changed the verdict: a sibling has lived longer, or a hold has lapsed."""
    standing = node.standing
    moments = [standing.until] if standing.out else []
    if standing.state == "held":
        moments.append(standing.since + SHORTEST_HOLD_SECONDS)
    if standing.state == "probation":
        moments.append(standing.since + PROBATION_SECONDS)
    if standing.refused:
        moments.append(now + MINUTE)
    if _enough_failures(standing, verdict):
        latest = max(
            (strike.attempt for strike in verdict.unexplained), key=lambda attempt: attempt.ended or 0.0
        )
        age = now - (latest.ended or 0.0)
        if standing.out or age < max(10 * MINUTE, 2 * (latest.seconds or 0.0)):
            # The older the failure, the less one more second shows.
            moments.append(now + max(1.0, age / 2))
    return min((moment for moment in moments if moment > now), default=inf)
