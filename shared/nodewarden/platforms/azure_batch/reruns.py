"""Reactivates a victim."""

import json

from nodewarden.core.actions import Requeue
from nodewarden.platforms.azure_batch.evidence import save_output
from nodewarden.platforms.azure_batch.memory import Rerun
from nodewarden.platforms.azure_batch.output import STREAMS, Output
from nodewarden.platforms.azure_batch.records import WholeTask, seconds
from nodewarden.platforms.azure_batch.service import BatchError, path
from nodewarden.platforms.azure_batch.site import JOBS_KEPT_SECONDS, Site
from nodewarden.platforms.platform import ActionRefused

_SAME_MOMENT_SECONDS = 0.002  # the log and the API round their times differently


def numbered(attempt: int, ended: float, rerun: Rerun | None) -> int:
    """The number of a run that Batch counts as `attempt`, and that was last heard of at `ended`."""
    is_later = rerun is not None and ended > rerun.failed_at + _SAME_MOMENT_SECONDS
    return attempt + (rerun.attempt if rerun and is_later else 0)


def requeue(site: Site, action: Requeue) -> bool:
    job, _, name = action.task.partition("/")
    where, reruns = path("jobs", job, "tasks", name), site.reruns(job)
    task = site.service.get(WholeTask, where)
    if task is None:
        raise ActionRefused(f"task {action.task} has been deleted")
    info, ended = task.execution_info, seconds(task.execution_info.end_time)
    attempt = numbered(info.attempt, ended, reruns.get(name.lower()))
    if task.state != "completed" or not info.failed or attempt != action.attempt:
        return True
    if '"satisfy"' in json.dumps(task.exit_conditions).lower():
        raise ActionRefused("its exit conditions let the tasks that depend on it start after a failure")
    # Batch cannot keep a task off a node, and orders come in any order: the drain must be there first.
    nodes = [node for avoided in action.avoid if (node := site.machine(avoided))]
    if any(node.is_up and not node.is_disabled for node in nodes):
        return False
    output = Output(site)
    for stream in STREAMS:
        output.of_task(action.task, stream)
    instance = site.instance(nodes[0].id, nodes[0].allocated) if nodes else ""
    save_output(
        site, action.avoid[0] if action.avoid else task.node_info.node_id, instance, action.reason, output
    )
    reruns.put(name.lower(), Rerun(name.lower(), ended, attempt), site.clock() + JOBS_KEPT_SECONDS)
    try:
        site.service.post(f"{where}/reactivate", etag=task.etag)
    except BatchError as error:
        if error.status == 412:
            return False
        if error.status in (404, 409) and error.code:
            raise ActionRefused(str(error)) from error
        raise
    return True
