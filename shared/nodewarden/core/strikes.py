"""Picks the failures that count against a node, and weighs each against its controls."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from nodewarden.core.attempts import Attempt
from nodewarden.core.baseline import Baseline
from nodewarden.core.controls import (
    OWNER_BROKEN,
    Tally,
    chance_of_failing,
    died_alike,
    horizon,
    outlived,
    tally,
    trust,
    with_own,
)
from nodewarden.core.durations import DAY, MINUTE
from nodewarden.core.node import Node
from nodewarden.core.samples import Control, Level
from nodewarden.core.spread import is_outage
from nodewarden.core.tasks import Run, Task, fingerprint

EVIDENCE_SECONDS = DAY
RERUN_LIVES = 0.5  # the share of a healthy node's failures that were bad luck, and live when run again
EXPLAINED = 0.5  # a failure that was this likely anywhere is not the node's

_WEIGHED_STRIKES = 16
_RUN_SECONDS = 5 * MINUTE

Rerun = Literal["none", "lived", "died"]


class Case(Struct, frozen=True, kw_only=True):
    """All that is known about one node's failures."""

    node: Node
    now: float
    heard_until: float  # a task whose end has not been reported is taken to have lived until then
    baseline: Baseline
    controls: Mapping[tuple[str, int], Mapping[Level, Sequence[Control]]]  # by the failure's key
    tasks: Mapping[str, Task]
    others: Mapping[str, Node]  # the nodes on which controls failed
    out: Mapping[str, bool]  # the other nodes that are out; true if quarantined


class Strike(Struct, frozen=True, kw_only=True):
    attempt: Attempt
    chance: float  # that a healthy node would have failed it, having failed those before
    explained: bool  # by what happened on other nodes
    siblings: Tally
    witnesses: tuple[Control, ...]
    vouched: bool  # some task of anyone's has started elsewhere since the trouble began, and lived
    rerun: Rerun
    members: frozenset[int]  # of a wide attempt


def evidence(node: Node, now: float) -> list[Attempt]:
    """The attempts that the node answers for, in order of start."""
    standing = node.standing
    # Evidence does not age while the node is out: only new facts may clear it.
    oldest = (standing.since if standing.out else now) - EVIDENCE_SECONDS
    return [
        attempt
        for attempt in node.own_attempts()
        if node.evidence_from <= attempt.at <= now and (attempt.ended or now) >= oldest
    ]


def failures_of(attempts: Iterable[Attempt]) -> list[Attempt]:
    """The latest failures that are each a fact of their own."""
    failures: dict[str, Attempt] = {}
    for attempt in attempts:
        if attempt.outcome == "failed" and not any(_one_blow(attempt, other) for other in failures.values()):
            failures.setdefault(attempt.task, attempt)  # a task counts once, however often it is retried
    return list(failures.values())[-_WEIGHED_STRIKES:]


def _one_blow(one: Attempt, other: Attempt) -> bool:
    """Long tasks that die in the same instant were killed by one thing, such as a crash."""
    lasted = max(one.seconds or 0.0, other.seconds or 0.0)
    return lasted > MINUTE and abs((one.ended or 0.0) - (other.ended or 0.0)) <= 1.0


def weigh(case: Case, failures: Sequence[Attempt], attempts: Sequence[Attempt]) -> list[Strike]:
    scales = _Scales(case, failures, attempts)
    strikes = [scales.weigh(failure) for failure in failures]
    return [_acquitted(strike, strikes, case) for strike in strikes]


def failed_elsewhere(
    controls: Iterable[Mapping[Level, Sequence[Control]]], tasks: Iterable[Task]
) -> list[str]:
    """The nodes whose records tell how far their failures can be trusted."""
    runs: list[Run | Control] = [run for task in tasks for run in task.runs]
    runs += [control for found in controls for control in (*found["workload"], *found["owner"])]
    return list(dict.fromkeys(run.node for run in runs if run.attempt.outcome == "failed"))


class _Scales:
    """Weighs the failures of one case, working out what they share only once."""

    def __init__(self, case: Case, failures: Sequence[Attempt], attempts: Sequence[Attempt]) -> None:
        self.case, self.failures, self.attempts = case, failures, attempts
        self.own = {attempt.key for attempt in case.node.attempts if attempt.width > 1}
        self.trusts: dict[Control, float] = {}
        self.quarantined = {fingerprint(name) for name, quarantined in case.out.items() if quarantined}

    def weigh(self, failure: Attempt) -> Strike:
        case, found = self.case, self.case.controls[failure.key]
        since = self._trouble(failure)
        siblings = self._siblings(failure)
        cousins = self._elsewhere(c for c in found["owner"] if c.attempt.group != failure.group)
        strangers = self._elsewhere(found["pool"])
        of_workload = tally(siblings, failure, since, self.trusts, case.heard_until)
        of_owner = tally(cousins, failure, since, self.trusts, case.heard_until, cap_workloads=True)

        earlier = self._earlier(failure)
        same = [a for a in earlier if a.group == failure.group]
        related = [a for a in earlier if a.group != failure.group and a.owner == failure.owner]
        chance = self._chance(
            failure,
            with_own(of_workload, same, failure),
            with_own(of_owner, related, failure, cap_workloads=True),
        )
        alone = self._chance(failure, of_workload, of_owner)

        rerun, alibi = self._rerun(failure)
        members = _members(case.tasks.get(failure.task), failure)
        if members & self.quarantined or is_outage(strangers, failure, case.heard_until):
            alibi = 1.0
        if rerun == "lived":
            chance *= RERUN_LIVES
        witnesses = tuple(
            c for c in siblings or cousins if outlived(c.attempt, failure, case.heard_until) > 0
        )
        return Strike(
            attempt=failure,
            chance=alibi + (1 - alibi) * chance,
            explained=max(alibi, alone) >= EXPLAINED and rerun != "lived",
            siblings=of_workload,
            witnesses=witnesses,
            vouched=of_workload.lived_meanwhile + of_owner.lived_meanwhile >= 1
            or tally(strangers, failure, since, {}, case.heard_until).lived_meanwhile >= 1,
            rerun=rerun,
            members=members,
        )

    def _chance(self, failure: Attempt, of_workload: Tally, of_owner: Tally) -> float:
        """The owner's other tasks say how likely the workload is broken, and its own tasks say the rest."""
        failing, stray = self.case.baseline.rates(horizon(failure))
        broken = chance_of_failing(of_owner, OWNER_BROKEN * failing, failing)
        return chance_of_failing(of_workload, broken, stray)

    def _earlier(self, failure: Attempt) -> list[Attempt]:
        return [
            attempt
            for attempt in self.attempts
            if (attempt.at, attempt.key) < (failure.at, failure.key)
            and (attempt.outcome == "succeeded" or attempt in self.failures)
        ]

    def _trouble(self, failure: Attempt) -> tuple[float, float]:
        """The first and last start in the run of the owner's failures that this one is part of."""
        near = [
            f.at for f in self.failures if f.owner == failure.owner and abs(f.at - failure.at) <= _RUN_SECONDS
        ]
        return min(near), max(near)

    def _siblings(self, failure: Attempt) -> list[Control]:
        """The workload's sample, and the other runs of the tasks that failed here."""
        resources = {f.task: f.resources for f in self.failures if f.group == failure.group}
        runs = [Control(0, run.node, run.attempt) for task in resources for run in self._other_runs(task)]
        return self._elsewhere(
            control
            for control in (*self.case.controls[failure.key]["workload"], *runs)
            if resources.get(control.attempt.task, control.attempt.resources) == control.attempt.resources
        )

    def _elsewhere(self, controls: Iterable[Control]) -> list[Control]:
        found: dict[tuple[str, int], Control] = {}
        for control in controls:
            attempt = control.attempt
            if control.node == self.case.node.name or (attempt.width > 1 and attempt.key in self.own):
                continue
            if attempt.outcome != "running" or attempt.key not in found:
                found[attempt.key] = control
            if attempt.outcome == "failed" and control not in self.trusts:
                self.trusts[control] = trust(
                    self.case.others.get(control.node), attempt, self.case.heard_until
                )
        return list(found.values())

    def _other_runs(self, task: str) -> list[Run]:
        return _other_runs(self.case, task)

    def _rerun(self, failure: Attempt) -> tuple[Rerun, float]:
        """How the same task fared on other nodes, and how surely that clears this one."""
        case = self.case
        runs = [run for run in self._other_runs(failure.task) if run.attempt.resources == failure.resources]
        if any(outlived(run.attempt, failure, case.heard_until) == 1 for run in runs):
            return "lived", 0.0
        alibi = max(
            (
                died_alike(run.attempt, failure)
                * trust(case.others.get(run.node), run.attempt, case.heard_until)
                for run in runs
                if run.attempt.outcome == "failed"
            ),
            default=0.0,
        )
        return ("died", alibi) if alibi >= EXPLAINED else ("none", 0.0)


def _other_runs(case: Case, task: str) -> list[Run]:
    name = case.node.name
    runs = case.tasks[task].runs if task in case.tasks else ()
    return [run for run in runs if run.node != name and fingerprint(name) not in run.members]


def _members(task: Task | None, failure: Attempt) -> frozenset[int]:
    runs = task.runs if task else ()
    return frozenset(member for run in runs if run.attempt.number == failure.number for member in run.members)


def _acquitted(strike: Strike, strikes: Sequence[Strike], case: Case) -> Strike:
    """When a workload's reruns mostly died elsewhere too, its failures up to then are its own."""
    same = [other for other in strikes if other.attempt.group == strike.attempt.group]
    died = [other for other in same if other.rerun == "died"]
    if len(died) <= sum(other.rerun == "lived" for other in same):
        return strike
    until = max(run.attempt.ended or 0.0 for other in died for run in _other_runs(case, other.attempt.task))
    if strike.rerun == "died" or strike.attempt.at <= until:
        return replace(strike, chance=1.0, explained=True)
    return strike
