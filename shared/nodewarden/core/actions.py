"""What a platform is asked to do. Doing any of these twice must be harmless."""

from msgspec import Struct


class Drain(Struct, frozen=True, tag="drain", tag_field="action", omit_defaults=True):
    """Place no new task on the node, and let the running ones finish."""

    pool: str
    node: str
    reason: str
    instance: str = ""


class Release(Struct, frozen=True, tag="release", tag_field="action", omit_defaults=True):
    """Lift our drain."""

    pool: str
    node: str
    reason: str
    instance: str = ""


class Requeue(Struct, frozen=True, tag="requeue", tag_field="action"):
    """Run the task again, unless it has run since the failed `attempt`."""

    pool: str
    task: str
    attempt: int
    avoid: tuple[str, ...]
    reason: str


Action = Drain | Release | Requeue
