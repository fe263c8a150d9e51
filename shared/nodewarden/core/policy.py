"""What an operator allows in one pool."""

from typing import Literal

from msgspec import Struct

Mode = Literal["observe", "quarantine", "repair"]


class Policy(Struct, frozen=True, kw_only=True):
    mode: Mode
    paused: bool
    reruns: bool
    rerun_within_seconds: float
    hold_seconds: float
    quarantine_seconds: float
    max_quarantine_seconds: float
    max_out_percent: float
    max_out_nodes: int
    can_launch: bool
    forget_after_seconds: float
    family: str

    @property
    def acts(self) -> bool:
        """Whether anything but a release may be done."""
        return self.mode != "observe" and not self.paused
