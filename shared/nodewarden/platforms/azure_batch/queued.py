"""Why a task stays queued, where its pool shows it."""

from collections import Counter
from collections.abc import Mapping

from nodewarden.core.durations import MINUTE
from nodewarden.core.text import counted
from nodewarden.platforms.azure_batch.records import Job, Node, Pool, QueuedTask
from nodewarden.platforms.azure_batch.service import odata_time, path
from nodewarden.platforms.azure_batch.site import Site
from nodewarden.platforms.azure_batch.troubles import Trouble

_QUEUED_SECONDS = 20 * MINUTE  # autoscale looks every 15 minutes unless told otherwise
_TASKS_READ = 50


def why_queued(site: Site, pool: Pool, nodes: Mapping[str, Node], job: Job) -> list[Trouble]:
    if job.state != "active":
        return []
    only = f"state eq 'active' and stateTransitionTime le {odata_time(site.clock() - _QUEUED_SECONDS)}"
    queued = site.service.page(QueuedTask, path("jobs", job.id, "tasks"), only, _TASKS_READ).value
    tasks = [task for task in queued if not task.depends_on]  # the others may only be waiting their turn
    if not tasks:
        return []
    if task := next((task for task in tasks if task.required_slots > pool.task_slots_per_node), None):
        message = (
            f"Task {task.id} needs {task.required_slots} slots, and a node has {pool.task_slots_per_node}."
        )
        return [Trouble(f"Job {job.id} has a task that fits no node", message)]
    states = Counter("disabled" if node.is_up and node.is_disabled else node.state for node in nodes.values())
    usable = states.pop("idle", 0) + states.pop("running", 0)
    coming = sum(node.is_booting and not _is_stuck(site, node) for node in nodes.values())
    if not pool.is_steady:
        coming += max(0, sum(pool.target) - len(nodes))
    widest = max(tasks, key=lambda task: task.multi_instance_settings.number_of_instances)
    width = widest.multi_instance_settings.number_of_instances
    if usable + coming >= width:
        return []
    others = ", ".join(f"{count} {state}" for state, count in states.most_common(4))
    pool_has = f"pool {site.id} has {counted(usable, 'usable node')}" + (f" and {others}." if others else ".")
    if width > 1:
        message = f"Task {widest.id} needs {width} nodes; {pool_has}"
        return [Trouble(f"Job {job.id} waits, and too few nodes are usable", message)]
    return [Trouble(f"Job {job.id} waits, and no node is usable", f"Task {widest.id} is queued; {pool_has}")]


def _is_stuck(site: Site, node: Node) -> bool:
    seen = site.seen(node.id)
    return seen is not None and bool(seen.fault)
