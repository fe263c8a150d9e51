"""Puts a verdict into a record of evidence and a plain sentence."""

from math import inf

from nodewarden.core.checks import Checks
from nodewarden.core.controls import lived_seconds, outlived
from nodewarden.core.decisions import Evidence, Exhibit
from nodewarden.core.durations import spoken
from nodewarden.core.judge import Verdict
from nodewarden.core.strikes import Strike
from nodewarden.core.text import counted


def evidence_of(verdict: Verdict) -> Evidence:
    heard_until = verdict.heard_until
    witnesses = {
        control.attempt.key: control
        for strike in verdict.strikes
        for control in strike.controls
        if outlived(control.attempt, strike.attempt, heard_until) > 0
    }
    lives = [
        lived_seconds(c.attempt, heard_until) for c in witnesses.values() if c.attempt.outcome != "succeeded"
    ]
    return Evidence(
        odds=verdict.odds,
        failures=tuple(map(_exhibit, verdict.strikes)),
        survivors=verdict.survivors,
        witnesses=len(witnesses),
        witness_nodes=len({control.node for control in witnesses.values()}),
        witness_seconds=min(lives, default=0.0),
    )


def _exhibit(strike: Strike) -> Exhibit:
    attempt = strike.attempt
    return Exhibit(
        task=attempt.task,
        attempt=attempt.number,
        workload=attempt.workload,
        owner=attempt.owner,
        started=attempt.at,
        seconds=attempt.seconds,
        exit_code=attempt.exit_code,
        message=attempt.message,
        siblings_lived=round(strike.siblings.lived),
        siblings_died=round(strike.siblings.died),
        rerun=strike.rerun,
        chance=strike.chance,
        explained=strike.explained,
    )


def sentence(node: str, evidence: Evidence) -> str:
    """Holds counts and the node's name alone: it ends up in drain reasons, where no user's text belongs."""
    if not evidence.failures:
        return f"{node} has no recent failure to answer for."
    clauses = [_what_failed(node, evidence), _what_lived(evidence)]
    if explained := sum(failure.explained and failure.rerun != "died" for failure in evidence.failures):
        clauses.append(f"{explained} of the failures would have happened on any node")
    if lived := sum(failure.rerun == "lived" for failure in evidence.failures):
        clauses.append(f"{counted(lived, 'rerun')} survived elsewhere")
    if died := sum(failure.rerun == "died" for failure in evidence.failures):
        clauses.append(f"{died} failed on another node too")
    if evidence.survivors:
        clauses.append(f"it ran {counted(evidence.survivors, 'other task')} well")
    return "; ".join(filter(None, clauses)) + "."


def failed_checks(node: str, checks: Checks) -> str:
    names = [finding.name for finding in checks.findings if finding.result == "fail"]
    return f"{node} failed its checks{': ' if names else ''}{', '.join(names[:3])}."


def _what_failed(node: str, evidence: Evidence) -> str:
    failures = evidence.failures
    text = f"{node} failed {counted(len(failures), 'task')}"
    if owners := {failure.owner for failure in failures if failure.owner}:
        text += f" of {counted(len(owners), 'owner')}"
    durations = [failure.seconds for failure in failures if failure.seconds is not None]
    if len(durations) == len(failures):
        text += f" within {spoken(max(durations), up=True)}{' each' if len(failures) > 1 else ''}"
    return text


def _what_lived(evidence: Evidence) -> str:
    if not evidence.witnesses:
        unexplained = any(not failure.explained for failure in evidence.failures)
        return "no sibling has yet shown how they fare on other nodes" if unexplained else ""
    fate = "succeeded"
    if evidence.witness_seconds:
        fate += f" or ran for at least {spoken(evidence.witness_seconds)}"
    return (
        f"{counted(evidence.witnesses, 'sibling')} on {counted(evidence.witness_nodes, 'other node')} {fate}"
    )


def spoken_odds(odds: float) -> str:
    """Rough, because they come from a model."""
    ratio = max(odds, 1 / odds) if odds else inf
    size = "over 1,000,000" if ratio > 1e6 else f"about {float(f'{ratio:.1g}'):,.0f}"
    return f"{size} to 1 {'on' if odds >= 1 else 'against'}"
