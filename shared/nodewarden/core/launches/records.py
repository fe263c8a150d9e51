"""The stored records of launches."""

from msgspec import Struct


class Launch(Struct, frozen=True, tag="launch"):
    pass


LaunchRecord = Launch
