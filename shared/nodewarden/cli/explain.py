"""`nodewarden explain`"""

from collections import Counter
from typing import Annotated

import typer

from nodewarden.cli.options import BAD_INPUT, Config, Json, State, fail, open_reports
from nodewarden.cli.terminal import heading, print_json, say, table
from nodewarden.core.decisions import Evidence, Exhibit
from nodewarden.core.durations import spoken
from nodewarden.core.wording import sentence, spoken_odds
from nodewarden.documents import reports as documents
from nodewarden.documents.events import Document, timestamp
from nodewarden.engine.reports import Explanation

NodeName = Annotated[str, typer.Argument(metavar="NODE", help="The node's name.")]
PoolName = Annotated[
    str | None, typer.Option("--pool", metavar="POOL", help="Needed if pools share the name.")
]


def explain(
    node: NodeName, pool: PoolName = None, config: Config = None, state: State = None, as_json: Json = False
) -> None:
    """Say where a node stands, why, and what has been decided about it.

    Example: nodewarden explain hpc-17 --state warden.db
    """
    with open_reports(config, state) as reports:
        found = reports.explain(node, pool)
    if not found:
        fail(f"no node named {node} is known{f' in pool {pool}' if pool else ''}", BAD_INPUT)
    if len(found) > 1:
        pools = ", ".join(explanation.node.pool for explanation in found)
        fail(f"several pools have a node named {node}; choose one with --pool: {pools}", BAD_INPUT)
    if as_json:
        print_json(_document(found[0]))
    else:
        _show(found[0])


def _document(explanation: Explanation) -> Document:
    node = explanation.node
    return documents.of_node(node) | {
        "why": _why(explanation),
        "labels": dict(node.labels),
        "evidence": documents.of_evidence(explanation.evidence),
        "decisions": [documents.of_decision(decision) for decision in explanation.decisions],
        "attempts": [
            {
                "task": attempt.task,
                "attempt": attempt.number,
                "outcome": attempt.outcome,
                "started_at": timestamp(attempt.started),
                "ended_at": timestamp(attempt.ended),
            }
            for attempt in explanation.attempts
        ],
    }


def _why(explanation: Explanation) -> str:
    node = explanation.node
    if node.state == "gone":
        return f"{node.name} is gone."
    if node.decision and (node.state != "serving" or node.standing.refused):
        return node.decision.why
    return sentence(node.name, explanation.evidence)


def _show(explanation: Explanation) -> None:
    node = explanation.node
    instance = f" (instance {node.machine.instance})" if node.machine.instance else ""
    state = "on probation" if node.state == "probation" else node.state
    until = f" until {timestamp(node.standing.until)}" if node.standing.out else ""
    say(f"{node.name}{instance} in pool {node.pool} is {state}{until}", "bold")
    say(_why(explanation))
    if node.standing.out and not node.drained:
        say("It has not been drained: its pool is only observed, or paused.")
    if node.drained_by_others:
        say("Someone else has drained it, so nodewarden leaves it alone.")
    if outcomes := Counter(attempt.outcome for attempt in explanation.attempts):
        say(
            f"Its latest attempts: {', '.join(f'{count} {outcome}' for outcome, count in outcomes.most_common())}."
        )
    _show_evidence(explanation.evidence)
    if explanation.decisions:
        heading("Decisions")
        table(("at", "decision", "why"), [(timestamp(d.at), d.kind, d.why) for d in explanation.decisions])


def _show_evidence(evidence: Evidence) -> None:
    if evidence.failures:
        heading(f"Evidence now: the odds of a fault are {spoken_odds(evidence.odds)}")
        table(("task", "owner", "died after", "siblings", "rerun", "error"), map(_exhibit, evidence.failures))


def _exhibit(failure: Exhibit) -> tuple[object, ...]:
    return (
        failure.task,
        failure.owner,
        "unknown" if failure.seconds is None else spoken(failure.seconds, up=True),
        f"{failure.siblings_lived} lived, {failure.siblings_died} died",
        "" if failure.rerun == "none" else failure.rerun,
        failure.message or ("" if failure.exit_code is None else f"exit code {failure.exit_code}"),
    )
