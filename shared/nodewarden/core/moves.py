"""Applies a move to a node's record: the decision, and the action that it calls for."""

from msgspec.structs import replace

from nodewarden.core.actions import Drain, Release
from nodewarden.core.decisions import Decision, Evidence
from nodewarden.core.life import Move
from nodewarden.core.node import Node
from nodewarden.core.policy import Policy
from nodewarden.core.wording import sentence


def with_move(node: Node, move: Move, evidence: Evidence, policy: Policy, now: float) -> Node:
    why = f"{sentence(node.name, evidence)} {move.remark}".strip() if move.on_evidence else move.remark
    decision = Decision(
        pool=node.pool,
        node=node.name,
        instance=move.standing.instance or node.standing.instance,
        number=node.decisions + 1,
        at=now,
        kind=move.kind,
        why=why,
        evidence=evidence if move.on_evidence else Evidence(),
        enforced=policy.acts or node.drained,
    )
    return with_action_due(replace(node, standing=move.standing, decision=decision), policy, now)


def refusal(node: Node) -> Move:
    remark = "It stays in service, because the pool's budget has no room for it."
    return Move(replace(node.standing, refused=True), "refused", remark)


def with_action_due(node: Node, policy: Policy, now: float) -> Node:
    """Owes the platform a drain or a release wherever it has been told otherwise than the node stands."""
    if node.drained_by_others:
        return replace(node, drained=False, owed=None)
    # A pause leaves a drain in place. Going back to observe lifts it.
    wanted = node.standing.out and (policy.acts or (node.drained and policy.mode != "observe"))
    return node if wanted == node.drained else owing(replace(node, drained=wanted), now)


def owing(node: Node, now: float) -> Node:
    """Owes the platform the action that makes it agree with `drained`."""
    assert node.decision
    if node.standing.out and not node.drained:
        reason = f"The pool of {node.name} is now only observed."
    else:
        reason = node.decision.why
    action = Drain if node.drained else Release
    return replace(node, owed=action(node.pool, node.name, reason, node.decision.instance), owed_since=now)


def confirmed(node: Node, done: Drain | Release, now: float) -> Node:
    """The platform has done `done`. If the node has moved on meanwhile, that must be undone again."""
    if isinstance(done, Drain) == node.drained:
        return replace(node, owed=None)
    return node if node.drained_by_others else owing(node, now)
