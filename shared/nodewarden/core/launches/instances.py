"""What a cloud says about an instance, or about a call, in words that every cloud shares."""

from typing import Literal

from msgspec import Struct

Provider = Literal["ec2", "azure", "gce", "cyclecloud"]

# `failed` and `stopped` instances still hold a name, a disk or a bill. `gone` includes those on their way.
Condition = Literal["creating", "alive", "failed", "stopped", "gone"]

Cause = Literal[
    "capacity",
    "quota",
    "bad_spec",
    "name_taken",
    "denied",
    "throttled",
    "instance_failed",
    "gone",
    "abandoned",
    "unknown",
]


class Problem(Struct, frozen=True, array_like=True):
    cause: Cause
    message: str


class Found(Struct, frozen=True):
    """An instance. Where it has none of our marks, they are empty."""

    id: str
    serial: str  # never reused, as an id that holds a name is; empty if only a call to make it was found
    condition: Condition
    deployment: str = ""
    label: str = ""
    token: str = ""
    node: str = ""  # its name, in a cloud that has names
    problem: Problem | None = None
    parts: tuple[str, ...] = ()  # the disks and interfaces that deleting it would leave behind


class Reply(Struct, frozen=True):
    """What came of a create call."""

    instance: Found | None = None  # if the cloud promises at once that it is alive
    problem: Problem | None = None
    spent: bool = False  # sending the token again would make nothing
