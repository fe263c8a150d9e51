"""Was it the task or the cluster? The answer for one attempt, for the person who ran it."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from nodewarden.core.attempts import EXCUSES, Attempt
from nodewarden.core.decisions import Decision
from nodewarden.core.durations import DAY, MINUTE
from nodewarden.core.machines import short_id
from nodewarden.core.strikes import Strike
from nodewarden.core.text import counted

_DRAIN_SECONDS = 5 * MINUTE  # tasks can still start while a drain is on its way
_EXCUSES = {
    "outage": "Everyone's tasks were dying on every node at the time.",
    "faulty member": "One of its nodes has been found faulty.",
    "lost node": "One of its nodes went away under it.",
}

Fault = Literal["cluster", "task", "neither", "unknown"]


class Blame(NamedTuple):
    fault: Fault
    why: str


def blame_without_strike(attempt: Attempt) -> Blame:
    if attempt.outcome != "excused":
        return Blame("neither", "It succeeded." if attempt.outcome == "succeeded" else "It is running.")
    faults: dict[str, Fault] = {EXCUSES["cancelled"]: "neither", EXCUSES["preempted"]: "cluster"}
    faults |= dict.fromkeys((EXCUSES["timeout"], EXCUSES["out_of_memory"]), "task")
    return Blame(
        faults.get(attempt.message, "unknown"), f"No node is blamed: {attempt.message or 'it was excused'}."
    )


def conviction(
    failure: Attempt, decisions: Sequence[Decision], worked_at: Sequence[float]
) -> Decision | None:
    """The quarantine that the failure belongs to, unless it was later found to be wrong.

    `decisions` are one node's, in order. `worked_at` are the starts of tasks that it ran well.
    """
    found = None
    for decision in decisions:
        if decision.kind == "quarantine" and found is None and _covers(decision, failure, worked_at):
            found = decision
        elif found and decision.kind in ("release", "probation"):
            if not decision.acquits:
                break
            found = None
    return found


def _covers(quarantine: Decision, failure: Attempt, worked_at: Sequence[float]) -> bool:
    exhibits = quarantine.evidence.failures
    if quarantine.by_hand or not quarantine.at - DAY <= failure.at <= quarantine.at + _DRAIN_SECONDS:
        return False
    if failure.instance and quarantine.instance and failure.instance != short_id(quarantine.instance):
        return False
    began = exhibits[0].started if exhibits else quarantine.at
    return failure.at >= began or not any(failure.at < at < began for at in worked_at)


def blame(strike: Strike, node: str, convicted: Decision | None, *, held: bool) -> Blame:
    if strike.excuse:
        return Blame("cluster", _EXCUSES[strike.excuse])
    if strike.explained:
        if strike.rerun == "died":
            return Blame("task", "It was run again, and died the same way on another node.")
        deaths = len(strike.siblings.deaths)
        if deaths:
            return Blame(
                "task", f"{counted(deaths, 'task')} of the same workload died the same way on other nodes."
            )
        return Blame("task", "Tasks like it, of the same owner, died the same way on other nodes.")
    if convicted:
        return Blame("cluster", f"Its node was found faulty: {convicted.why}")
    if held:
        return Blame("unknown", f"{node} is being tested. Ask again in a few minutes.")
    if strike.rerun == "lived":
        return Blame("unknown", f"It lived when run again, but {node} is not found faulty: it may be flaky.")
    return Blame("unknown", f"Nothing points at {node}, so look at the task first.")
