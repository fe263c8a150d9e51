"""What `doctor` and `uninstall` learn from a platform."""

from typing import Literal, NamedTuple


class Advice(NamedTuple):
    level: Literal["problem", "note", "fine"]
    finding: str
    fix: str = ""
    hook: bool = False  # it is about something of ours that is installed there
