"""Reads the report of a gate or a probe, as `node.ready` and `node.checked` carry it."""

from pydantic import BaseModel

from nodewarden.core.checks import Checks, Finding, Result
from nodewarden.sources import errors
from nodewarden.sources.fields import Tag

_KEPT_FINDINGS = 8


class _Check(BaseModel, defer_build=True):
    name: Tag
    result: Result
    detail: str | None = None


class Report(BaseModel, defer_build=True):
    result: Result
    enforced: bool = False
    reboot_may_help: bool = False
    checks: list[_Check] = []


def checks_of(report: Report, at: float) -> Checks:
    findings = [
        Finding(check.name, check.result, errors.summary(check.detail or ""))
        for result in ("fail", "unknown")
        for check in report.checks
        if check.result == result
    ]
    return Checks(
        at, report.result, report.enforced, tuple(findings[:_KEPT_FINDINGS]), report.reboot_may_help
    )
