"""What a caller is told."""

from dataclasses import dataclass
from typing import Any, Literal

from nodewarden.core.launches.instances import Cause, Problem
from nodewarden.core.launches.records import Launch


@dataclass(frozen=True)
class Outcome:
    request: str
    outcome: Literal["created", "adopted", "pending", "failed"]
    instance: str | None = None
    cause: Cause | None = None
    message: str | None = None


@dataclass(frozen=True)
class Intent:
    token: str
    tags: dict[str, str]
    body: dict[str, Any]  # the spec, with the tags in it, and the token where the body holds one


def outcome_of(launch: Launch, *, was_accepted: bool = False, trouble: Problem | None = None) -> Outcome:
    """`trouble` is what kept the last step from looking."""
    if launch.state != "live":
        problem = launch.problem or trouble
        cause, message = (problem.cause, problem.message) if problem else (None, None)
        return Outcome(launch.request, launch.state, None, cause, message)
    if launch.condition in ("gone", "stopped"):
        text = f"{launch.instance} was created for this request, and is {launch.condition}"
        return Outcome(launch.request, "failed", None, "gone", text)
    if launch.misses:
        return Outcome(launch.request, "pending", None, "unknown", f"{launch.instance} is no longer listed")
    return Outcome(launch.request, "created" if was_accepted else "adopted", launch.instance)
