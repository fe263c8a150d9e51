"""Finds the failed job that a workflow manager's new job retries.

Slurm shows only that the two have one name. Many tasks can share a name too, as when a Nextflow process is
tagged with its sample and runs once for each part of it. Each failure then gets one retry.
"""

from nodewarden.backends.notes import Notes
from nodewarden.core.durations import DAY
from nodewarden.platforms.retries import LastFailure, Link, link_retry
from nodewarden.platforms.slurm.cluster import Cluster
from nodewarden.platforms.slurm.jobs import Job
from nodewarden.platforms.slurm.states import REASONS, RUNNING_STATES, UNSUCCESSFUL_STATES

_KEPT_FAILURES = 100  # under one name; by default Nextflow has no more jobs than this in the queue
_RETRIED_WITHIN_SECONDS = 60.0
_UNFINISHED_STATES = RUNNING_STATES | {"PENDING", "CONFIGURING"}


class _Failure(LastFailure, frozen=True):
    started: float = 0.0


class Unretried(_Failure, frozen=True):
    """The latest failure under one name that has had no retry, and any earlier ones."""

    earlier: tuple[_Failure, ...] = ()


class ManagerRetries:
    """Make one for each report. Nothing is stored until `save`."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._saved = Notes(cluster.store, Unretried, "slurm", cluster.pool, "lineages")
        self._changed: dict[str, list[_Failure]] = {}

    def link(self, job: Job, lineage: str) -> Link | None:
        """Nextflow watches a file, and may submit the retry while the failed job is still cleaning up."""
        submitted = job.submitted or 0.0
        failures = [failure for failure in self._failures(lineage) if failure.started <= submitted]
        # Slurm keeps whole seconds, and a job of the same second may have been waiting already.
        began_at = submitted - 1 if failures and self._shares_its_name(job) else job.started or 0.0
        # Retries come soon, and in the order of their failures. An older failure may have had its last try.
        recent = [failure for failure in failures if failure.ended >= submitted - _RETRIED_WITHIN_SECONDS]
        links = (link_retry(failure, began_at) for failure in (*recent, *reversed(failures)))
        return next(filter(None, links), None)

    def note(self, job: Job, lineage: str, task: str, attempt: int, now: float) -> None:
        """Call when the job's start or end is reported, as that attempt of that task."""
        before = self._failures(lineage)
        # A retry is not linked if it starts while an epilog hides the failure.
        missed = self.link(job, lineage) if before and attempt == 1 and job.state in REASONS else None
        retried = {task, missed.task} if missed else {task}
        after = [each for each in before if each.task not in retried and each.ended > now - DAY]
        if lineage and job.state in UNSUCCESSFUL_STATES:
            after.append(_Failure(task, attempt, job.ended or now, job.started or 0.0))
        if after != before:
            self._changed[lineage] = after[-_KEPT_FAILURES:]

    def save(self, now: float) -> None:
        for lineage, failures in self._changed.items():
            if failures:
                *earlier, last = failures
                note = Unretried(last.task, last.attempt, last.ended, last.started, tuple(earlier))
                self._saved.put(lineage, note, now + DAY)
            else:
                self._saved.remove(lineage)

    def _failures(self, lineage: str) -> list[_Failure]:
        if lineage in self._changed:
            return self._changed[lineage]
        note = self._saved.get(lineage) if lineage else None
        return [*note.earlier, _Failure(note.task, note.attempt, note.ended, note.started)] if note else []

    def _shares_its_name(self, job: Job) -> bool:
        """One unfinished job of that name may be the job itself, or its own retry."""
        named = (other for other in self._cluster.jobs.values() if other.name == job.name)
        alike = (other for other in named if (other.uid, other.comment) == (job.uid, job.comment))
        return sum(other.state in _UNFINISHED_STATES for other in alike) > 1
