"""Weighs each of a node's failures against its controls."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from math import inf
from typing import Literal

from msgspec import Struct

from nodewarden.core.durations import MINUTE
from nodewarden.core.judge.case import Case, failed_together, failures_began
from nodewarden.core.judge.constants import (
    COMMON,
    EXPLAINED,
    OWNER_BROKEN,
    RERUN_SUCCEEDS,
    STORM_NODES,
    TRUST_FAILING,
    TRUST_WORKING,
    WELL_INSIDE,
    WIDESPREAD_FAILURES,
)
from nodewarden.core.judge.controls import (
    Reputation,
    Tally,
    chance_of_failing,
    failed_alike,
    horizon,
    ran_past,
    seconds_run,
    tally,
    trust,
    was_limit_enough,
    with_own,
)
from nodewarden.core.judge.outages import is_outage
from nodewarden.core.records.attempts import QUICK_SECONDS, SAME_MOMENT_SECONDS, TOGETHER_TASKS, Attempt
from nodewarden.core.records.samples import Control
from nodewarden.core.records.tasks import fingerprint

Rerun = Literal["none", "lived", "died"]
Excuse = Literal["outage", "faulty member", "lost node", "other hardware"]


class Strike(Struct, frozen=True, kw_only=True):
    attempt: Attempt
    chance: float  # that a healthy node would have failed it too, having failed the earlier ones
    explained: bool  # by what happened on other nodes
    common: bool  # such tasks fail on other nodes so often that several in a row are no surprise
    siblings: Tally
    siblings_run: bool  # some siblings are still running, although perhaps not yet for long enough to count
    controls: Sequence[Control]  # of the same workload
    owner: Tally  # of the owner's other workloads
    owner_controls: Sequence[Control]
    has_control: (
        bool  # a task of any owner has started elsewhere since these failures began, and has run well
    )
    rerun: Rerun
    excuse: Excuse | None  # what explains it, if that is neither the node nor the task
    together: Sequence[Attempt] = ()  # all that the node was running, if it all failed in this instant

    @property
    def ran_well_elsewhere(self) -> bool:
        """Whether this task, or another of its workload or its owner, has run well on another node."""
        return self.rerun == "lived" or self.siblings.ran_well + self.owner.ran_well > 0


def weigh(case: Case, failures: Sequence[Attempt], attempts: Sequence[Attempt]) -> list[Strike]:
    """`attempts` are the node's own attempts, which also serve as controls. A timeout may be no strike."""
    weigher = _Weigher(case, failures, attempts)
    return [strike for failure in failures if (strike := weigher.weigh(failure))]


class _Weigher:
    """Weighs the failures of one case, working out what they share only once."""

    def __init__(self, case: Case, failures: Sequence[Attempt], attempts: Sequence[Attempt]) -> None:
        self.case, self.failures, self.attempts = case, failures, attempts
        counted = {failure.key for failure in failures}
        self.own = [(a, a.group) for a in attempts if a.outcome == "succeeded" or a.key in counted]
        self.own_order = [(attempt.at, attempt.key) for attempt, _ in self.own]
        self.own_wide = {attempt.key for attempt in case.node.attempts if attempt.width > 1}
        self.quarantined = {fingerprint(name) for name, quarantined in case.out.items() if quarantined}
        self.reruns = [
            Control(0, run.node, run.attempt, other.hardware if (other := case.others.get(run.node)) else "")
            for failure in failures
            for run in case.runs_elsewhere(failure.task)
        ]
        self.hardware = case.node.hardware
        self.resources = {failure.task: failure.resources for failure in failures}
        self.trusts: dict[tuple[str, str], float] = {}

    def weigh(self, failure: Attempt) -> Strike | None:
        case, found = self.case, self.case.controls[failure.key]
        period, heard_until = self._period(failure), case.heard_until
        group = failure.group
        tasks = {f.task for f in self.failures if f.group == group} if self.reruns else set()
        anywhere = self._comparable(
            [*found["workload"], *(run for run in self.reruns if run.attempt.task in tasks)]
        )
        siblings = self._on_like_hardware(anywhere, failure)
        if failure.timed_out and (
            not was_limit_enough(failure, siblings, heard_until) or self._needed_longer(failure)
        ):
            return None
        of_others = self._comparable(c for c in found["owner"] if c.attempt.group != group)
        owner_controls = [] if failure.timed_out else self._on_like_hardware(of_others, failure)
        pool_controls = self._comparable(found["pool"])
        of_workload = tally(siblings, failure, period, self._reputation, heard_until)
        of_owner = tally(owner_controls, failure, period, self._reputation, heard_until, mixed=True)

        earlier = self.own[: bisect_left(self.own_order, (failure.at, failure.key))]
        same = [a for a, its_group in earlier if its_group == group]
        related = [a for a, its_group in earlier if a.owner == failure.owner and its_group != group]
        chance = self._chance(
            failure, with_own(of_workload, same, failure), with_own(of_owner, related, failure, mixed=True)
        )
        rerun, cleared = self._rerun(
            failure, of_workload.ran_well_meanwhile + of_owner.ran_well_meanwhile * (not of_workload.ran_well)
        )
        if excuse := self._excuse(failure, pool_controls, anywhere):
            cleared = 1.0
        widespread = rerun != "lived" and _is_widespread(failure, of_workload, of_owner)
        elsewhere = self._chance(failure, of_workload, of_owner) if widespread else 0.0
        return Strike(
            attempt=failure,
            chance=cleared + (1 - cleared) * chance * (RERUN_SUCCEEDS if rerun == "lived" else 1.0),
            explained=max(cleared, elsewhere) >= EXPLAINED,
            common=elsewhere >= COMMON,
            siblings=of_workload,
            siblings_run=any(control.attempt.outcome == "running" for control in siblings),
            controls=siblings,
            owner=of_owner,
            owner_controls=owner_controls,
            has_control=any(
                control.attempt.at >= period[0] and ran_past(control.attempt, failure, heard_until) == 1
                for control in (*siblings, *owner_controls, *pool_controls)
            ),
            rerun=rerun,
            excuse=excuse,
            together=self._together(failure),
        )

    def _needed_longer(self, timeout: Attempt) -> bool:
        """Whether the same task has needed more time on another node than it had here.

        One that has not succeeded must be well past that time, because schedulers enforce a limit late.
        """
        reruns = (run.attempt for run in self.reruns if run.attempt.task == timeout.task)
        return any(
            seconds_run(rerun, self.case.heard_until) * (1.0 if rerun.outcome == "succeeded" else WELL_INSIDE)
            > (timeout.seconds or inf)
            for rerun in reruns
        )

    def _on_like_hardware(self, controls: list[Control], failure: Attempt) -> list[Control]:
        """A task that runs well on other hardware may still be unable to run on this."""
        if not self.case.partitions[failure.partition].has_like_nodes:
            return controls
        return [c for c in controls if c.hardware in ("", self.hardware) or c.attempt.is_failure]

    def _together(self, failure: Attempt) -> Sequence[Attempt]:
        if (
            not failure.is_late_failure
            or len(together := failed_together(failure, self.attempts)) < TOGETHER_TASKS
        ):
            return ()
        ended, heard_until = failure.ended or 0.0, self.case.heard_until
        before, after = ended - QUICK_SECONDS, ended + SAME_MOMENT_SECONDS
        return (
            () if any(a.at < before and (a.ended or heard_until) > after for a in self.attempts) else together
        )

    def _needs_other_hardware(self, failure: Attempt, siblings: Sequence[Control]) -> bool:
        """Its error says so, or its workload fails on every node of this kind and runs well on others."""
        if failure.needs_other_hardware:
            return True
        if not self.case.partitions[failure.partition].has_like_nodes:
            return False
        ran_well = {c.hardware for c in siblings if ran_past(c.attempt, failure, self.case.heard_until) == 1}
        failed = [
            c for c in siblings if c.hardware == self.hardware and failed_alike(c.attempt, failure) == 1
        ]
        is_proven = any(self._trust(control) >= TRUST_FAILING for control in failed)
        return bool(ran_well) and not ran_well & {"", self.hardware} and len(failed) > 1 and is_proven

    def _excuse(
        self, failure: Attempt, pool_controls: Sequence[Control], siblings: Sequence[Control]
    ) -> Excuse | None:
        members = self.case.members(failure)
        if members & self.quarantined:
            return "faulty member"
        if members and self.case.losses.explain(failure, members):
            return "lost node"
        nodes = self.case.partitions[failure.partition].nodes
        if nodes <= STORM_NODES - 1:  # the other nodes alone are too few to show an outage
            own = (Control(0, self.case.node.name, attempt) for attempt in self.case.node.own_attempts())
            pool_controls = [*pool_controls, *own]
        if failure.key in self.case.lost_together or is_outage(
            pool_controls, failure, self.case.heard_until, nodes
        ):
            return "outage"
        return "other hardware" if self._needs_other_hardware(failure, siblings) else None

    def _chance(self, failure: Attempt, of_workload: Tally, of_owner: Tally) -> float:
        """The owner's other tasks show how likely it is that the workload is broken. Its own tasks do the
        rest.
        """
        failing, stray, least = self.case.partitions[failure.partition].baseline.rates(horizon(failure))
        broken = chance_of_failing(of_owner, OWNER_BROKEN * failing, failing)
        return max(least, chance_of_failing(of_workload, broken, stray))

    def _period(self, failure: Attempt) -> tuple[float, float]:
        """From the first start to the last, in the unbroken series of this owner's failures that includes
        this one.
        """
        first = last = failure.at
        starts = [other.at for other in self.failures if other.owner == failure.owner]
        for at in reversed(starts):
            first = at if first - MINUTE <= at < first else first
        for at in starts:
            last = at if last < at <= last + MINUTE else last
        if first == self.failures[0].at:
            first = failures_began(self.case.node, self.failures) or first
        seconds = failure.seconds or 0.0
        return first - seconds - SAME_MOMENT_SECONDS, last + seconds

    def _comparable(self, controls: Iterable[Control]) -> list[Control]:
        """Each control once, leaving out those that also ran on this node, or were retried with other
        resources.
        """
        found: dict[tuple[str, int], Control] = {}
        for control in controls:
            attempt = control.attempt
            key = attempt.task, attempt.number
            same_resources = self.resources.get(attempt.task, attempt.resources) == attempt.resources
            if (
                same_resources
                and key not in self.own_wide
                and (attempt.ended is not None or key not in found)
            ):
                found[key] = control
        return list(found.values())

    def _reputation(self, control: Control) -> Reputation:
        node = self.case.others.get(control.node)
        return Reputation(self._trust(control), node.failing_since if node else inf)

    def _trust(self, control: Control) -> float:
        key = control.node, control.attempt.task
        if key not in self.trusts:
            case = self.case
            lost = case.losses.explain(control.attempt, [fingerprint(control.node)])
            self.trusts[key] = (
                0.0 if lost else trust(case.others.get(control.node), control.attempt, case.heard_until)
            )
        return self.trusts[key]

    def _rerun(self, failure: Attempt, ran_well_meanwhile: float) -> tuple[Rerun, float]:
        """What happened when the same task ran on other nodes, and how surely that clears this one."""
        runs = self._comparable(run for run in self.reruns if run.attempt.task == failure.task)
        alike = self._on_like_hardware(runs, failure)
        if any(ran_past(run.attempt, failure, self.case.heard_until) == 1 for run in alike):
            return "lived", 0.0
        failed = [run for run in runs if run.attempt.is_failure]
        if ran_well_meanwhile >= 1:
            # A rerun goes to whichever node is free, and that is likely to be another faulty one.
            failed = [run for run in failed if self._trust(run) == TRUST_WORKING]
        cleared = max((failed_alike(run.attempt, failure) * self._trust(run) for run in failed), default=0.0)
        return ("died", cleared) if cleared >= EXPLAINED else ("none", 0.0)


def _is_widespread(failure: Attempt, of_workload: Tally, of_owner: Tally) -> bool:
    """Whether nearly all such tasks fail, or another node was failing them repeatedly at the same time.

    Scattered failures make this one say less, but do not explain it: broken tasks would have gone on failing
    on those nodes. Also, where starts are not reported, a flaky workload shows nothing but its failures.
    """
    if any(
        len(seen.failures) >= WIDESPREAD_FAILURES and seen.failed > 2 * seen.ran_well
        for seen in (of_workload, of_owner)
    ):
        return True
    within = max(MINUTE / 2, horizon(failure))
    nodes = [
        c.node for c in of_workload.failures + of_owner.failures if abs(c.attempt.at - failure.at) <= within
    ]
    return len(set(nodes)) < len(nodes)
