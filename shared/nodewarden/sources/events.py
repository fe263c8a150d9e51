"""Reads nodewarden's own events, in a CloudEvents, Event Grid or EventBridge envelope."""

import json
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BaseModel, Field, PlainValidator, ValidationError

from nodewarden.core.attempts import Attempt, Outcome
from nodewarden.core.events import Event, NodeDrained, NodeGone, NodeReady, NodeResumed, Sweep, TaskReport
from nodewarden.sources import errors
from nodewarden.sources.fields import (
    MAX_NODES_PER_TASK,
    InstanceId,
    Moment,
    Name,
    OptionalMoment,
    Tag,
    checked_name,
    instance_id,
    tag,
)

Reason = Literal[
    "error", "node_failure", "launch_failure", "timeout", "out_of_memory", "cancelled", "preempted"
]

_STRIKES = ("error", "node_failure", "launch_failure")
_KEPT_LABELS = 16


class BadEvent(Exception):
    """The message names the field and the cause."""


def _nodes(value: object) -> tuple[tuple[str, str], ...]:
    if not isinstance(value, list) or not 0 < len(value) <= MAX_NODES_PER_TASK:
        raise ValueError(f"must be a list of 1 to {MAX_NODES_PER_TASK} nodes")
    try:
        return tuple(
            dict(
                (checked_name(node.get("name")), instance_id(node.get("instance")))
                if isinstance(node, dict)
                else (checked_name(node), "")
                for node in value
            ).items()
        )
    except ValueError as error:
        raise ValueError(f"each name and instance {error}") from None


class _Envelope(BaseModel):
    type: str = Field(validation_alias=AliasChoices("type", "eventType", "detail-type"))
    time: Moment = Field(validation_alias=AliasChoices("time", "eventTime"))
    data: dict[str, Any] | None = Field(None, validation_alias=AliasChoices("data", "detail"))


class _Task(BaseModel):
    pool: Name
    task: Name
    nodes: Annotated[tuple[tuple[str, str], ...], PlainValidator(_nodes)]
    attempt: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    workload: Tag = ""
    owner: Tag = ""
    resources: Tag = ""
    started_at: OptionalMoment = None
    rerunnable: bool | None = None


class _FailedTask(_Task):
    reason: Reason | None = None
    exit_code: Annotated[int, Field(ge=-(2**63), lt=2**63)] | None = None
    message: str | None = None


class _Node(BaseModel):
    pool: Name
    node: Name
    instance: InstanceId = ""


class _ReadyNode(_Node):
    labels: dict[str, str | int | float | bool | None] | None = None


class _Instance(BaseModel):
    instance: Annotated[str, Field(min_length=1)]


def outcome_of(reason: Reason) -> Outcome:
    return "failed" if reason in _STRIKES else "excused"


def read_event(raw: object) -> Event | None:
    """None for a valid event that calls for nothing."""
    if not isinstance(raw, dict):
        raise BadEvent("an event must be a JSON object")
    try:
        envelope = _Envelope.model_validate(raw)
    except ValidationError as error:
        raise BadEvent(_complaint(error, "")) from None
    try:
        return _read_data(envelope.type, envelope.time, envelope.data or {})
    except ValidationError as error:
        raise BadEvent(_complaint(error, "data.")) from None


def _read_data(kind: str, time: float, data: dict[str, Any]) -> Event | None:
    match kind:
        case "nodewarden.task.started":
            return _report(_Task.model_validate(data), time, "running")
        case "nodewarden.task.succeeded":
            return _report(_Task.model_validate(data), time, "succeeded")
        case "nodewarden.task.failed":
            failed = _FailedTask.model_validate(data)
            return _report(failed, time, outcome_of(failed.reason or "error"))
        case "nodewarden.node.ready":
            ready = _ReadyNode.model_validate(data)
            labels = sorted((tag(name), tag(str(value))) for name, value in (ready.labels or {}).items())
            return NodeReady(time, ready.pool, ready.node, ready.instance, tuple(labels[:_KEPT_LABELS]))
        case "nodewarden.node.gone" | "nodewarden.node.drained" | "nodewarden.node.resumed":
            node = _Node.model_validate(data)
            event = {"gone": NodeGone, "drained": NodeDrained, "resumed": NodeResumed}[
                kind.rpartition(".")[2]
            ]
            return event(time, node.pool, node.node, node.instance)
        case "nodewarden.instance.created":
            _Instance.model_validate(data)  # it joins a pool when it is ready, or runs a task
            return None
        case "nodewarden.sweep":
            return Sweep(time)
    raise BadEvent(f"type: {tag(kind)!r} is not a nodewarden event")


def _report(task: _Task, time: float, outcome: Outcome) -> TaskReport:
    started = task.started_at
    if outcome == "running" and started is None:
        started = time
    if started is not None and started > time + 60:
        raise BadEvent("data.started_at: is in the future, after the event's own time")
    failed = task if isinstance(task, _FailedTask) and outcome == "failed" else None
    message = (failed and failed.message) or ""
    attempt = Attempt(
        task=task.task,
        number=1 if task.attempt is None else task.attempt,
        outcome=outcome,
        started=None if started is None else min(started, time),
        ended=None if outcome == "running" else time,
        workload=task.workload,
        owner=task.owner,
        width=len(task.nodes),
        resources=task.resources,
        exit_code=failed.exit_code if failed else None,
        message=errors.summary(message) if message else "",
        points_at_node=failed is not None
        and (failed.reason not in (None, "error") or errors.points_at_node(message)),
    )
    return TaskReport(time, task.pool, attempt, task.nodes, task.rerunnable is not False)


def read_line(line: str | bytes) -> tuple[list[Event], list[str]]:
    """The good events of a line that holds one event or an array of them, and what was wrong with the rest."""
    try:
        parsed = json.loads(line)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}" if error.doc.strip().count("\n") else f"character {error.pos + 1}"
        return [], [f"not valid JSON: {error.msg.removesuffix(' at')} at {where}"]
    except RecursionError:
        return [], ["not valid JSON: nested too deeply"]
    except ValueError as error:
        return [], [f"not valid JSON: {error}"]
    events, complaints = [], []
    for index, raw in enumerate(parsed if isinstance(parsed, list) else [parsed], 1):
        try:
            if event := read_event(raw):
                events.append(event)
        except BadEvent as error:
            complaints.append(f"event {index}: {error}" if isinstance(parsed, list) else str(error))
    return events, complaints


def _complaint(error: ValidationError, prefix: str) -> str:
    causes = (
        f"{prefix}{tag('.'.join(map(str, found['loc'][:2])))}: "
        + ("is missing" if found["type"] == "missing" else found["msg"].removeprefix("Value error, "))
        for found in error.errors()[:5]
    )
    return "; ".join(dict.fromkeys(causes))
