"""What the engine is told about launches."""

from msgspec import Struct


class LaunchEvent(Struct, frozen=True):
    time: float
