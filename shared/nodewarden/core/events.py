"""What the engine is told, whichever platform or envelope it came from."""

from msgspec import Struct

from nodewarden.core.attempts import Attempt


class TaskReport(Struct, frozen=True, gc=False):
    """An attempt started or ended. `nodes` holds (name, instance), the instance empty if unknown."""

    time: float
    pool: str
    attempt: Attempt
    nodes: tuple[tuple[str, str], ...]
    rerunnable: bool = True


class NodeEvent(Struct, frozen=True):
    time: float
    pool: str
    node: str
    instance: str = ""


class NodeReady(NodeEvent, frozen=True):
    labels: tuple[tuple[str, str], ...] = ()


class NodeGone(NodeEvent, frozen=True):
    pass


class NodeDrained(NodeEvent, frozen=True):
    """Someone else took the node out of service."""


class NodeResumed(NodeEvent, frozen=True):
    """An operator put the node back in service."""


class Sweep(Struct, frozen=True):
    time: float


Event = TaskReport | NodeEvent | Sweep
