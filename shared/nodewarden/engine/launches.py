"""Files events about launches. It calls no cloud."""

from collections.abc import Sequence

from nodewarden.core.launches.events import LaunchEvent
from nodewarden.engine.invocation import Invocation


def file_launch_events(call: Invocation, events: Sequence[LaunchEvent]) -> None:
    pass
