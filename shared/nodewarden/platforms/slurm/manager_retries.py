"""Finds the failed job that a workflow manager's new job retries.

Slurm shows only that the two have one name. Many tasks can share a name too, as when a Nextflow process is
tagged with its sample and runs once for each part of it.
"""

from nodewarden.backends.notes import Notes
from nodewarden.core.durations import DAY
from nodewarden.platforms.retries import LastFailure, Link, link_retry
from nodewarden.platforms.slurm.cluster import Cluster
from nodewarden.platforms.slurm.jobs import Job
from nodewarden.platforms.slurm.states import RUNNING_STATES, UNSUCCESSFUL_STATES

# Nextflow watches a file, and may submit the retry while the failed job is still cleaning up.
_CLEANING_UP_SECONDS = 60.0
_UNFINISHED_STATES = RUNNING_STATES | {"PENDING", "CONFIGURING"}


class ManagerRetries:
    """Make one for each report. Nothing is stored until `save`."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._saved = Notes(cluster.store, LastFailure, "slurm", cluster.pool, "lineages")
        self._changed: dict[str, LastFailure | None] = {}

    def link(self, job: Job, lineage: str) -> Link | None:
        failure = self._last_failure(lineage)
        return link_retry(failure, self._could_retry_at(job)) if failure else None

    def note(self, job: Job, lineage: str, task: str, attempt: int, now: float) -> None:
        """A failure has one retry. That may have started unlinked, while an epilog hid the failure."""
        if lineage and job.state in UNSUCCESSFUL_STATES:
            self._changed[lineage] = LastFailure(task, attempt, job.ended or now)
        elif (failure := self._last_failure(lineage)) and (failure.task == task or self.link(job, lineage)):
            self._changed[lineage] = None

    def save(self, now: float) -> None:
        for lineage, failure in self._changed.items():
            if failure:
                self._saved.put(lineage, failure, now + DAY)
            else:
                self._saved.remove(lineage)

    def _last_failure(self, lineage: str) -> LastFailure | None:
        return self._changed.get(lineage, self._saved.get(lineage)) if lineage else None

    def _could_retry_at(self, job: Job) -> float:
        """The job can be the retry only of a failure that had ended by this time."""
        submitted = job.submitted or 0.0
        if self._shares_its_name(job):
            return submitted - 1  # Slurm keeps whole seconds
        return min(job.started or 0.0, submitted + _CLEANING_UP_SECONDS)

    def _shares_its_name(self, job: Job) -> bool:
        """One unfinished job of that name may be the job itself, or its own retry."""
        named = (other for other in self._cluster.jobs.values() if other.name == job.name)
        alike = (other for other in named if (other.uid, other.comment) == (job.uid, job.comment))
        return sum(other.state in _UNFINISHED_STATES for other in alike) > 1
