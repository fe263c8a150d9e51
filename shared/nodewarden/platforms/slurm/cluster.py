"""What the parts of the platform share: the controller, and the latest that it has said."""

import os
import socket
from collections.abc import Callable
from dataclasses import dataclass, field

from nodewarden.core.policy import Policy
from nodewarden.documents.events import Document, cloud_event
from nodewarden.platforms.adapter import Deliver
from nodewarden.platforms.slurm.commands import Slurm
from nodewarden.platforms.slurm.jobs import Job
from nodewarden.platforms.slurm.nodes import Node, Reservation, list_nodes
from nodewarden.platforms.slurm.sites import Site
from nodewarden.services.cloud import Archive
from nodewarden.settings import Settings
from nodewarden.stores.pauses import in_force
from nodewarden.stores.store import LocalStore


@dataclass
class Cluster:
    slurm: Slurm
    site: Site
    pool: str
    settings: Settings
    store: LocalStore
    archive: Archive
    deliver: Deliver  # always before the note that it has been done, so a crash can only repeat an event
    clock: Callable[[], float]
    wake: Callable[[], None]  # some background work has ended
    jobs: dict[str, Job] = field(default_factory=dict)
    nodes: dict[str, Node] = field(default_factory=dict)
    reservations: dict[str, Reservation] = field(default_factory=dict)

    @property
    def policy(self) -> Policy:
        return in_force(self.store, self.settings.policy(self.pool), self.pool, self.clock())

    def look_at(self, name: str) -> Node | None:
        """Slurm has no compare-and-swap, so every change to a node comes straight after a look at it."""
        if node := list_nodes(self.slurm, name).get(name):
            self.nodes[name] = node
        else:
            self.nodes.pop(name, None)
        return node

    def update_node(self, name: str, *changes: str) -> None:
        self.slurm.run("scontrol", "update", f"NodeName={name}", *changes)
        self.look_at(name)

    def event(self, kind: str, time: float, **data: object) -> Document:
        known = {name: value for name, value in data.items() if value not in (None, "")}
        return cloud_event(kind, time, {"pool": self.pool, **known}, f"nodewarden/slurm/{self.pool}")


def is_head_node(node: Node, configuration: dict[str, str]) -> bool:
    controllers = [value for name, value in configuration.items() if name.startswith("SlurmctldHost")]
    heads = {host.partition("(")[0].partition(".")[0] for host in (*controllers, socket.gethostname())}
    return not heads.isdisjoint({node.name, node.host.partition(".")[0]})


def may_administer(configuration: dict[str, str]) -> bool:
    return os.getuid() == 0 or configuration.get("SlurmUser", "").endswith(f"({os.getuid()})")
