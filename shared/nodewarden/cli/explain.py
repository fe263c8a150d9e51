"""`nodewarden explain`"""

import time
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer
from msgspec import to_builtins

from nodewarden.causes.catalogue import UNKNOWN, Cause, classify
from nodewarden.cli import explain_pool
from nodewarden.cli.options import BAD_INPUT, Config, Json, State, fail, open_state
from nodewarden.cli.terminal import heading, print_json, say, table
from nodewarden.core.boots import reports_of
from nodewarden.core.checks import Checks
from nodewarden.core.decisions import Evidence, Exhibit
from nodewarden.core.durations import spoken
from nodewarden.core.node import Node
from nodewarden.core.wording import sentence, spoken_odds
from nodewarden.documents import reports as documents
from nodewarden.documents.events import Document, timestamp
from nodewarden.engine.reports import Explanation, Reports
from nodewarden.settings import Settings, load_settings

NodeName = Annotated[str | None, typer.Argument(metavar="[NODE]", help="The node's name.")]
PoolName = Annotated[
    str | None,
    typer.Option(
        "--pool", metavar="POOL", help="The pool to explain, or the node's if pools share its name."
    ),
]
Logs = Annotated[
    list[Path] | None,
    typer.Option(
        "--logs",
        metavar="PATH",
        help="Read ParallelCluster's logs, not the state: a file, folder or archive.",
    ),
]


def explain(
    node: NodeName = None,
    pool: PoolName = None,
    logs: Logs = None,
    config: Config = None,
    state: State = None,
    as_json: Json = False,
) -> None:
    """Say where a node stands and why, or what became of a pool's boot script.

    Example: nodewarden explain hpc-17 --state warden.db

    Example: nodewarden explain --pool hpc --logs hpc-logs.tar.gz
    """
    settings = load_settings(config)
    if logs and (node is not None or state):
        fail("--logs explains a whole pool from its logs alone: give no node and no --state", BAD_INPUT)
    if logs:
        explain_pool.show(pool, explain_pool.of_logs(logs, pool), settings, as_json)
    elif node is not None:
        _explain_node(node, pool, settings, state, as_json)
    elif pool:
        explain_pool.show(pool, explain_pool.of_state(settings, state, pool), settings, as_json)
    else:
        fail("name a node, or give --pool POOL to learn what became of its boot script", BAD_INPUT)


def _explain_node(node: str, pool: str | None, settings: Settings, state: Path | None, as_json: bool) -> None:
    with open_state(settings, state, read_only=True) as store:
        reports = Reports(store, settings, time.time)
        found = reports.explain(node, pool)
    if not found:
        fail(f"no node named {node} is known{f' in pool {pool}' if pool else ''}", BAD_INPUT)
    if len(found) > 1:
        pools = ", ".join(explanation.node.pool for explanation in found)
        fail(f"several pools have a node named {node}; choose one with --pool: {pools}", BAD_INPUT)
    cause = _cause(found[0], settings)
    if as_json:
        print_json(_document(found[0], cause, reports.now))
    else:
        _show(found[0], cause, reports.now)


def _checks(node: Node) -> Checks | None:
    """The latest report that found something out, or else the latest: could-not-check undoes no failure."""
    return max(reports_of(node), key=lambda checks: (checks.result != "unknown", checks.at), default=None)


def _cause(explanation: Explanation, settings: Settings) -> Cause | None:
    """That of its failed checks, or else the commonest among the failures that count against it."""
    node, checks = explanation.node, _checks(explanation.node)
    failures = explanation.evidence.failures
    if node.decision and node.standing.out:
        failures = node.decision.evidence.failures or failures
    details = [f.detail for f in checks.findings if f.result == "fail"] if checks else []
    for texts in (details, [failure.message for failure in failures]):
        causes = Counter(classify(text, settings.causes) for text in texts)
        if known := next((cause for cause, _ in causes.most_common() if cause != UNKNOWN), None):
            return known
    return None


def _document(explanation: Explanation, cause: Cause | None, now: float) -> Document:
    node, checks = explanation.node, _checks(explanation.node)
    return documents.of_node(node) | {
        "why": _why(explanation),
        "cause": to_builtins(cause),
        "checks": checks
        and {
            "at": timestamp(checks.at),
            "result": checks.result,
            "enforced": checks.enforced,
            "checks": to_builtins(checks.findings),
            "script": to_builtins(checks.script),
        },
        "refusal": node.refusal or None,
        "kept_until": timestamp(node.kept_until) if node.kept_until > now else None,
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


def _show(explanation: Explanation, cause: Cause | None, now: float) -> None:
    node = explanation.node
    instance = f" (instance {node.machine.instance})" if node.machine.instance else ""
    state = "on probation" if node.state == "probation" else node.state
    until = f" until {timestamp(node.standing.until)}" if node.standing.out else ""
    say(f"{node.name}{instance} in pool {node.pool} is {state}{until}", "bold")
    say(_why(explanation))
    if node.refusal:
        say(f"The platform refused its latest action: {node.refusal}")
    elif node.standing.out and not node.drained:
        say("It has not been drained: its pool is only observed, or paused.")
    if node.drained_by_others:
        say("Someone else has drained it, so nodewarden leaves it alone.")
    if node.kept_until > now:
        say(f"An operator keeps it until {timestamp(node.kept_until)}: it will not be rebooted or replaced.")
    if outcomes := Counter(attempt.outcome for attempt in explanation.attempts):
        counts = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common())
        say(f"Its latest attempts: {counts}.")
    if cause:
        heading(f"Cause, going by the error text alone: {cause.cause} (fault: {cause.fault})")
        say(cause.next_step)
    if checks := _checks(node):
        _show_checks(checks)
    _show_evidence(explanation.evidence)
    if explanation.decisions:
        heading("Decisions")
        table(("at", "decision", "why"), [(timestamp(d.at), d.kind, d.why) for d in explanation.decisions])


def _show_checks(checks: Checks) -> None:
    result = {"pass": "passed", "fail": "failed", "unknown": "could not be made"}[checks.result]
    only = "; that is only reported, not enforced" if checks.result == "fail" and not checks.enforced else ""
    heading(f"Its checks {result} at {timestamp(checks.at)}{only}")
    explain_pool.show_findings(checks.findings)
    if checks.script and checks.result == "fail":
        explain_pool.show_script(checks.script)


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
