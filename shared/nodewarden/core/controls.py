"""Would this task have failed on another node? The chance of that, from what became of its like."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from math import exp, inf, lgamma, log

from msgspec import Struct

from nodewarden.core.attempts import Attempt
from nodewarden.core.node import Node
from nodewarden.core.samples import PER_NODE, Control

# A failure on another node counts for as much as that node can be trusted: bad nodes give each other alibis.
TRUST_WORKED_SINCE = 1.0
TRUST_WORKED_BEFORE = 0.7  # it may have broken since
TRUST_NEVER_WORKED = 0.15
DOUBTED_DEATHS = (
    1.0  # all those on nodes that have not worked since count as this many: they may share a fault
)

SLIPS_THROUGH = 0.03  # the chance that one task of a broken workload lives all the same
CHANCE_WEIGHT = 6.0  # how many siblings it takes to outweigh the pool's rate of stray failures
OWNER_BROKEN = 0.2  # the share of failing workloads that are part of a storm of their owner's
STALE_WITNESSES = 1.0  # all that started before the trouble count as this many: things may have changed

_SAME_MOMENT_SECONDS = 2.0  # Slurm reports whole seconds


class Tally(Struct, frozen=True):
    died: float = 0.0
    lived: float = 0.0
    lived_meanwhile: float = 0.0  # those of `lived` that show that the trouble was not everywhere


def horizon(failure: Attempt) -> float:
    """A task that dies within this many seconds has died the way this one did."""
    return inf if failure.seconds is None else max(3 * failure.seconds, 10.0)


def lived_seconds(attempt: Attempt, heard_until: float) -> float:
    if attempt.outcome == "running":
        return heard_until - attempt.at
    return attempt.seconds or 0.0


def outlived(attempt: Attempt, failure: Attempt, heard_until: float) -> float:
    """From 0 to 1, how surely an attempt got past the point at which `failure` died."""
    if attempt.outcome == "succeeded":
        return 1.0
    if attempt.outcome == "failed" or failure.seconds is None:
        return 0.0
    lead = lived_seconds(attempt, heard_until) - failure.seconds
    return min(1.0, max(0.0, lead / (failure.seconds + 1)))


def died_alike(attempt: Attempt, failure: Attempt) -> float:
    """From 0 to 1. A death long after the point at which `failure` died is less likely the same one."""
    if attempt.outcome != "failed":
        return 0.0
    return (
        1.0 if (attempt.seconds or 0.0) <= horizon(failure) else horizon(failure) / (attempt.seconds or 0.0)
    )


def trust(node: Node | None, failure: Attempt, heard_until: float) -> float:
    """How far a failure on this node shows that the task, and not the node, was at fault."""
    if node is None:
        return TRUST_NEVER_WORKED
    if node.standing.state == "quarantined" or node.standing.on_probation:
        return 0.0
    worked_at = node.worked_at
    for attempt in node.attempts:
        if attempt.at > worked_at and outlived(attempt, failure, heard_until) == 1:
            worked_at = max(worked_at, attempt.at)
    if worked_at >= failure.at - _SAME_MOMENT_SECONDS:
        return TRUST_WORKED_SINCE
    return TRUST_WORKED_BEFORE if worked_at > -inf else TRUST_NEVER_WORKED


def tally(
    controls: Iterable[Control],
    failure: Attempt,
    trouble: tuple[float, float],
    trusts: Mapping[Control, float],
    heard_until: float,
    *,
    cap_workloads: bool = False,
) -> Tally:
    """No node counts more than twice and, if asked, no workload either."""
    votes = []
    per_node: dict[str, float] = {}
    per_workload: dict[str, float] = {}
    for control in controls:
        attempt = control.attempt
        if attempt.outcome == "failed":
            vote = died_alike(attempt, failure)
        else:
            vote = outlived(attempt, failure, heard_until)
        if vote:
            votes.append((control, vote))
            per_node[control.node] = per_node.get(control.node, 0.0) + vote
            per_workload[attempt.group] = per_workload.get(attempt.group, 0.0) + vote
    died = doubted = before = during = after = 0.0
    for control, vote in votes:
        attempt = control.attempt
        crowd = max(per_node[control.node], per_workload[attempt.group] if cap_workloads else 0.0)
        weight = vote * min(1.0, PER_NODE / crowd)
        if attempt.outcome == "failed":
            trusted = trusts.get(control, TRUST_NEVER_WORKED)
            died += weight * (trusted == TRUST_WORKED_SINCE)
            doubted += weight * trusted * (trusted < TRUST_WORKED_SINCE)
        elif attempt.at < trouble[0] - _SAME_MOMENT_SECONDS:
            before += weight
        elif attempt.at <= trouble[1]:
            during += weight
        else:
            after += weight
    died += min(doubted, DOUBTED_DEATHS)
    # Where other nodes failed too, what lived afterwards may only show that the trouble has passed.
    return Tally(died, before + during + after, during + after * max(0.0, 1 - died))


def with_own(
    others: Tally, earlier: Sequence[Attempt], failure: Attempt, *, cap_workloads: bool = False
) -> Tally:
    """Adds the node's own earlier tasks. Were it healthy, they would be controls like any other.

    That is why a workload's second failure says less than its first.
    """
    sizes = Counter(attempt.group for attempt in earlier)
    died, lived = others.died, others.lived
    for attempt in earlier:
        weight = 1 / sizes[attempt.group] if cap_workloads else 1.0
        died += weight * died_alike(attempt, failure)
        lived += weight * (attempt.outcome == "succeeded")
    return Tally(died, lived, others.lived_meanwhile)


def chance_of_failing(seen: Tally, broken: float, stray: float) -> float:
    """The chance that the next task fails on a healthy node, given how those before it went.

    Either they are all broken for now (prior chance `broken`), or each fails by chance, at a rate that
    is Beta-distributed around `stray`. The tally weighs the two against each other.
    """
    contradictions = seen.lived_meanwhile + min(seen.lived - seen.lived_meanwhile, STALE_WITNESSES)
    if_broken = log(broken) + contradictions * log(SLIPS_THROUGH)
    fail, live = CHANCE_WEIGHT * stray, CHANCE_WEIGHT * (1 - stray)
    if_chance = log(1 - broken) + _log_beta(fail + seen.died, live + seen.lived) - _log_beta(fail, live)
    is_broken = 1 / (1 + exp(min(if_chance - if_broken, 50.0)))
    by_chance = (fail + seen.died) / (CHANCE_WEIGHT + seen.died + seen.lived)
    return is_broken * (1 - SLIPS_THROUGH) + (1 - is_broken) * by_chance


def _log_beta(a: float, b: float) -> float:
    return lgamma(a) + lgamma(b) - lgamma(a + b)
