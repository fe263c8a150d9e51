"""Compares each listing of jobs with the last, and reports the runs that have started or ended."""

import os
from collections.abc import Mapping
from math import inf
from signal import SIGILL

from msgspec import Struct
from msgspec.structs import replace

from nodewarden.backends.remembered import Remembered
from nodewarden.core.hostlists import folded
from nodewarden.core.judge.retries import MANAGED
from nodewarden.core.records.tasks import OPTED_OUT, opts_out
from nodewarden.events.fields import tag
from nodewarden.events.writing import Document, precise_timestamp
from nodewarden.platforms.slurm.cluster import Cluster
from nodewarden.platforms.slurm.error_texts import ErrorTexts
from nodewarden.platforms.slurm.failed_launches import FailedLaunches
from nodewarden.platforms.slurm.hostlist import expand
from nodewarden.platforms.slurm.instances import Instances
from nodewarden.platforms.slurm.jobs import Job
from nodewarden.platforms.slurm.lost_runs import LostRun, LostRuns
from nodewarden.platforms.slurm.manager_retries import ManagerRetries
from nodewarden.platforms.slurm.nodes import list_nodes
from nodewarden.platforms.slurm.srun_errors import Diagnosis
from nodewarden.platforms.slurm.states import FAILED_STATES, LAUNCH_FAILED, REASONS, RUNNING_STATES
from nodewarden.platforms.slurm.submissions import submitter_refusal
from nodewarden.platforms.slurm.workloads import Lineage, Workloads

SCRIPT_SUCCEEDED = "its script exited with 0, so Slurm counts it as completed"
NO_OUTPUT_FILE = "Slurm could not open its output file on the node"

_PINNED = "it requires the node that it failed on"
_OUTPUT_WAIT_SECONDS = 5.0


class Run(Struct, frozen=True, array_like=True):
    """What has been reported of a job's latest run."""

    job: str
    job_attempt: int
    started: float
    hostlist: str
    task: str  # a workflow manager's retry is a further attempt of the job that it retries
    attempt: int
    lineage: str = ""
    has_ended: bool = False
    partition: str = ""
    earlier_step_status: int = 0  # Slurm does not reset a job's step status when it requeues the job
    failed_on: tuple[str, ...] = ()  # only if srun has named one node
    job_id: str = ""  # its $SLURM_JOB_ID
    user: str = ""

    def is_of(self, job: Job) -> bool:
        """A controller that has lost some of its state can give out an id, or start an attempt, twice."""
        may_be_same = job.hostlist == self.hostlist and job.earliest_submitted <= self.started
        return job.attempt == self.job_attempt and (job.started == self.started or may_be_same)


class TaskReporter:
    def __init__(self, cluster: Cluster, instances: Instances) -> None:
        self._cluster, self._instances = cluster, instances
        self._workloads = Workloads(cluster.settings.slurm)
        self._runs = Remembered(cluster.store, Run, cluster.pool, "runs", lambda run: run.job)
        self._lost_runs = LostRuns(cluster, self._taken_out)
        self._failed_launches, self._texts = FailedLaunches(cluster), ErrorTexts(cluster)
        self._awaited: dict[tuple[str, int], float] = {}  # since when an ending has waited for its output

    def changed(self) -> list[Job]:
        """The jobs that have started or ended since the last report, in the order of their starts."""
        jobs = [job for job in self._cluster.jobs.values() if self._has_changed(job)]
        return sorted(jobs, key=lambda job: (job.started, job.state in RUNNING_STATES))

    def report(self, changed: list[Job], now: float) -> None:
        self._failed_launches.watch({run.job for run in self._runs.values() if not run.has_ended})
        lost = [run for run in self._runs.values() if not self._is_listed(run)]
        awaited, self._awaited = self._awaited, {}
        ready = []
        for job in changed:
            key = job.task, job.attempt
            needs_output = self._needs_output(job)
            if key not in awaited and self.may_have_failed(job) and not job.could_not_open_output:
                self._texts.ask(job, is_urgent=needs_output)
            if needs_output and abs(now - awaited.get(key, now)) < _OUTPUT_WAIT_SECONDS:
                self._awaited[key] = awaited.get(key, now)
            else:
                ready.append(job)
        self._report(ready, {}, lost, now)
        self._lost_runs.report(now)

    def step(self) -> None:
        """Reports what has been found out in the background."""
        now, read = self._cluster.clock(), list(self._texts.answers())
        awaited = [job for job, _ in read if self._awaited.pop((job.task, job.attempt), None) is not None]
        self._report(awaited, {job.task: diagnosis for job, diagnosis in read}, [], now)
        # These have been reported already, without their error text.
        late = [(job, diagnosis) for job, diagnosis in read if diagnosis.message and job not in awaited]
        if late:
            self._cluster.deliver([self._event(job, self._run(job), found) for job, found in late])
        if unlaunched := self._failed_launches.located(now):
            self._report(unlaunched, {}, [], now)
            self._failed_launches.finish(unlaunched)

    def may_have_failed(self, job: Job) -> bool:
        return job.state in FAILED_STATES or self._has_failed_step(job)

    def failed_on(self, job: Job) -> tuple[str, ...]:
        run = self._runs.get(job.task)
        return run.failed_on if run and run.is_of(job) else ()

    def is_held_after_launch(self, task: str) -> bool:
        return task in self._failed_launches.held

    def _has_failed_step(self, job: Job) -> bool:
        return bool(job.step_exit_code) and job.step_status != self._run(job).earlier_step_status

    def _needs_output(self, job: Job) -> bool:
        """Whether its output can change the verdict: by naming a node, excusing a step or showing an old CPU.

        The judge acts on the first report, so that must have these facts.
        """
        may_tell = len(job.nodes) > 1 or job.exit_code == 128 + SIGILL
        is_failure = job.state == "FAILED" and may_tell and not job.could_not_open_output
        return (is_failure or self._has_failed_step(job)) and bool(job.output_paths)

    def _report(self, changed: list[Job], read: Mapping[str, Diagnosis], lost: list[Run], now: float) -> None:
        cluster, events = self._cluster, []
        runs: list[Run] = []
        retries = ManagerRetries(cluster)
        for job in changed:
            run, diagnosis = self._run(job, retries), read.get(job.task, Diagnosis())
            runs.append(replace(run, failed_on=diagnosis.failed_on) if len(diagnosis.failed_on) == 1 else run)
            events.append(self._event(job, run, diagnosis))
            retries.note(job, run.lineage, run.task, run.attempt, now)
        # A job may first be seen after its instance has gone. The engine must not infer a new instance.
        without = {node for job in changed for node in job.nodes if self._has_no_instance(node)}
        events += [cluster.event("node.gone", now, node=node) for node in sorted(without)]
        if events:
            cluster.deliver(events)
        if lost or runs:
            with cluster.store.transaction():
                self._remember(lost, runs, now)
                retries.save(now)

    def _remember(self, lost: list[Run], runs: list[Run], now: float) -> None:
        waiting = [job for job in self._cluster.jobs.values() if "[" in job.task] if lost else []
        for run in lost:
            if not run.has_ended:
                self._lost_runs.add(self._lost(run, waiting, now))
            del self._runs[run.job]
        self._runs.update({run.job: run for run in runs})

    def _has_changed(self, job: Job) -> bool:
        has_ended = job.state in REASONS
        if (
            not (has_ended or job.state in RUNNING_STATES)
            or not job.hostlist
            or not job.started
            or job.is_ours
        ):
            return False
        run = self._runs.get(job.task)
        return not (run and run.is_of(job) and run.has_ended >= has_ended)

    def _is_listed(self, run: Run) -> bool:
        job = self._cluster.jobs.get(run.job)
        return job is not None and job.state != "PENDING" and run.is_of(job)

    def _has_no_instance(self, name: str) -> bool:
        node = self._cluster.nodes.get(name)
        return not self._instances.get(name) and not (node and node.has_instance)

    def _run(self, job: Job, retries: ManagerRetries | None = None) -> Run:
        assert job.started
        has_ended = job.state in REASONS
        if (known := self._runs.get(job.task)) and known.is_of(job):
            return replace(known, has_ended=has_ended)
        lineage = tag(self._lineage(job).task)
        run = Run(job.task, job.attempt, job.started, job.hostlist, job.task, job.attempt, lineage, has_ended)
        run = replace(
            run,
            partition=tag(job.partition.partition(",")[0]),  # the one that it ran in comes first
            earlier_step_status=job.step_status if job.attempt > 1 else 0,
            job_id=job.id,
            user=tag(job.user),
        )
        if known:
            return replace(
                run, task=known.task, attempt=max(1, known.attempt + job.attempt - known.job_attempt)
            )
        if link := (retries or ManagerRetries(self._cluster)).link(job, lineage):
            return replace(run, task=link.task, attempt=link.earlier_attempts + 1)
        return run

    def _owner(self, job: Job) -> str:
        return (job.account if self._cluster.settings.slurm.owner == "account" else "") or job.user

    def _lineage(self, job: Job) -> Lineage:
        name, comment = (os.fsencode(text).decode(errors="replace") for text in (job.name, job.comment))
        return self._workloads.of(self._owner(job), job.array, name, comment)

    def no_rerun_reason(self, job: Job) -> str:
        """Empty if the job is of a kind that may be rerun."""
        is_pinned = bool(job.required_hostlist) and set(job.nodes) <= set(job.required_nodes)
        if self._lineage(job).managed:
            return _PINNED if is_pinned else MANAGED
        if opts_out(job.comment):
            return OPTED_OUT
        if refusal := submitter_refusal(job):
            return refusal
        if not job.may_requeue or job.is_heterogeneous:
            return "it is interactive or heterogeneous, or Slurm may not requeue it (--no-requeue)"
        return _PINNED if is_pinned else ""

    def _event(self, job: Job, run: Run, diagnosis: Diagnosis) -> Document:
        reason = REASONS.get(job.state)
        if self._has_failed_step(job) and not diagnosis.was_only_stopped:
            reason = "step_failure"
        at = run.started if reason is None else max(job.ended or 0.0, run.started)
        no_rerun_reason = SCRIPT_SUCCEEDED if reason == "step_failure" else self.no_rerun_reason(job)
        failure: Document = {}
        if reason:
            is_nodes = reason in ("node_failure", "launch_failure")
            failure = {
                "reason": reason,
                "no_rerun_reason": no_rerun_reason,
                "nodewarden_rerunnable_until": self._forgotten_at(job, at),
                "exit_code": job.exit_code if reason == "error" else None,
                "message": _message(job, reason, diagnosis),
                "failed_on": (self._taken_out(job.nodes) if is_nodes else [])
                or [*diagnosis.failed_on]
                or None,
            }
        return self._cluster.event(
            "task.started" if reason is None else "task.failed" if reason else "task.succeeded",
            at,
            **self._attempt(run, self._cluster.clock() if reason is None else at),
            workload=tag(self._lineage(job).workload),
            owner=tag(self._owner(job)),
            nodewarden_user=run.user if self._cluster.settings.slurm.owner == "account" else "",
            resources=tag(job.resources),
            rerunnable=not no_rerun_reason and run.task == job.task,
            **failure,
        )

    def _forgotten_at(self, job: Job, ended: float) -> str | None:
        """A job that could not be launched waits in the queue, and is never forgotten."""
        seconds = inf if job.failed_to_launch else self._cluster.job_memory_seconds
        return precise_timestamp(ended + seconds) if seconds < inf else None

    def _taken_out(self, names: list[str]) -> list[str]:
        """Those of a wide job's nodes that Slurm has set down, or has drained for a failed prolog."""
        nodes = list_nodes(self._cluster.slurm, ",".join(folded(names))).values() if len(names) > 1 else ()
        out = [node.name for node in nodes if "DOWN" in node.flags or node.failed_its_prolog]
        return out if len(out) < len(names) else []

    def _lost(self, run: Run, waiting: list[Job], now: float) -> LostRun:
        """`waiting` are the rows that each stand for several waiting tasks of an array."""
        # Its end has no owner, and a busy node's record may no longer have its start.
        attempt = self._attempt(run, run.started) | {"nodewarden_user": run.user}
        lost = LostRun(run.job, run.started, attempt, now)
        job = self._cluster.jobs.get(run.job)
        if job is None:
            lost = replace(lost, failed_to_launch=run.job in self._failed_launches.held)
            array, _, index = run.job.partition("_")
            parts = (part for row in waiting if index and row.array == array for part in row.indexes)
            return replace(lost, requeued=now) if any(int(index) in part for part in parts) else lost
        if job.attempt <= run.job_attempt:
            return lost
        if job.attempt > run.job_attempt + 1:  # what it shows is about a later run
            return replace(lost, requeued=now)
        # A requeue sets the time of submission, but not until the run has been cleaned up.
        requeued = job.submitted if job.submitted and job.submitted > run.started else now
        return replace(lost, requeued=requeued, failed_to_launch=job.failed_to_launch)

    def _attempt(self, run: Run, alive_at: float) -> dict[str, object]:
        def node(name: str) -> object:
            instance = self._instances.get(name)
            # Slurm keeps whole seconds.
            is_known = instance and instance.id and min(instance.since, instance.booted_at) < alive_at + 1
            return {"name": name, "instance": instance.id} if instance and is_known else name

        nodes = list(map(node, expand(run.hostlist)))
        where = {"nodes": nodes, "partition": run.partition}
        return {
            "task": run.task,
            "attempt": run.attempt,
            "started_at": precise_timestamp(run.started),
            **where,
            "nodewarden_job": "" if run.job_id == run.task else run.job_id,
        }


def _message(job: Job, reason: str, diagnosis: Diagnosis) -> str:
    if reason == "step_failure" and not diagnosis.has_failed_task:  # the last line is about something else
        return f"a step ended with exit code {job.step_exit_code}"
    if job.could_not_open_output:
        return NO_OUTPUT_FILE
    return LAUNCH_FAILED if job.failed_to_launch else diagnosis.message
