"""Saves what Batch can tell of a node. It runs nothing there: its files are all that can be had."""

from collections.abc import Sequence

import msgspec

from nodewarden.evidence.bundles import save_evidence
from nodewarden.platforms.azure_batch.output import STREAMS, Output
from nodewarden.platforms.azure_batch.records import Node
from nodewarden.platforms.azure_batch.site import Site

_TASKS_SAVED = 5


def save_node(
    site: Site, node: Node, why: str, tasks: Sequence[str] = (), output: Output | None = None
) -> None:
    """`output` holds what has been read already."""
    output = output or Output(site)
    for stream in STREAMS:
        if node.start_task_info:
            output.of_node(node.id, "startup", stream)
        for task in tasks[:_TASKS_SAVED]:
            output.of_task(task, stream)
    output.files["node.json"] = msgspec.json.format(msgspec.json.encode(node)).decode()
    save_output(site, node.id, site.instance(node.id, node.allocated), why, output)


def save_output(site: Site, node: str, instance: str, why: str, output: Output) -> None:
    save_evidence(
        site.archive(),
        pool=site.name,
        node=node,
        instance=instance,
        at=site.clock(),
        why=why,
        files=output.files,
        missed=output.missed,
    )
