"""What a gate, a probe or the platform has found on a node."""

from typing import Literal

from msgspec import Struct

Result = Literal["pass", "fail", "unknown"]


class Finding(Struct, frozen=True):
    name: str
    result: Result
    detail: str = ""


class Checks(Struct, frozen=True, omit_defaults=True):
    at: float
    result: Result
    enforced: bool = False  # or else a failure is only reported
    findings: tuple[Finding, ...] = ()  # those that did not pass
    reboot_may_help: bool = False
