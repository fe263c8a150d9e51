"""Reads the `nodewarden.instance.*` events."""

from typing import Annotated, Any

from pydantic import BaseModel, Field

from nodewarden.core.launches.events import LaunchEvent

LAUNCH_TYPES = ("nodewarden.instance.requested", "nodewarden.instance.created", "nodewarden.instance.failed")


class _Instance(BaseModel, defer_build=True):
    instance: Annotated[str, Field(min_length=1)]


def read_launch_event(kind: str, time: float, data: dict[str, Any]) -> LaunchEvent:
    """Raises pydantic's `ValidationError`."""
    _Instance.model_validate(data)
    return LaunchEvent(time)
