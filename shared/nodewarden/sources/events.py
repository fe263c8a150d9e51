"""Reads nodewarden's own events, in a CloudEvents, Event Grid or EventBridge envelope."""

import json
from typing import Annotated, Any, Literal

from msgspec import convert
from pydantic import AliasChoices, AliasPath, BaseModel, Field, PlainValidator, ValidationError

from nodewarden.core.actions import Action
from nodewarden.core.attempts import EXCUSES, Attempt, Outcome
from nodewarden.core.events import (
    Confirmation,
    Event,
    Heartbeat,
    InstanceGone,
    NodeChecked,
    NodeDrained,
    NodeGone,
    NodeKept,
    NodeReady,
    NodeResumed,
    PoolTrouble,
    Sweep,
    TaskReport,
)
from nodewarden.documents.events import Document, cloud_event
from nodewarden.sources import errors
from nodewarden.sources.checks import Report, checks_of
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
from nodewarden.sources.launch_events import LAUNCH_TYPES, read_launch_event

Reason = Literal[
    "error", "node_failure", "launch_failure", "timeout", "out_of_memory", "cancelled", "preempted"
]

_KEPT_LABELS = 16
_TYPE_FIELDS = ("type", "eventType", "detail-type")
_PLAIN_NODE_EVENTS = {
    "nodewarden.node.gone": NodeGone,
    "nodewarden.node.drained": NodeDrained,
    "nodewarden.node.resumed": NodeResumed,
}


class BadEvent(Exception):
    """The message names the field and the cause."""


def _nodes(value: object) -> tuple[tuple[str, str], ...]:
    if not isinstance(value, list) or not 0 < len(value) <= MAX_NODES_PER_TASK:
        raise ValueError(f"must be a list of 1 to {MAX_NODES_PER_TASK} nodes")
    try:
        if len(value) == 1 and isinstance(value[0], str):
            return ((checked_name(value[0]), ""),)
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


class _Data(BaseModel, defer_build=True):
    """A function builds only the validators that its events need."""


class _Envelope(_Data):
    type: str = Field(validation_alias=AliasChoices(*_TYPE_FIELDS))
    # EventBridge keeps whole seconds, so a sender may give the exact time in the detail.
    time: Moment = Field(validation_alias=AliasChoices(AliasPath("detail", "time"), "time", "eventTime"))
    data: dict[str, Any] | None = Field(None, validation_alias=AliasChoices("data", "detail"))


class _Task(_Data):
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
    excused: bool = False  # the sender knows that no node is to blame


class _Node(_Data):
    pool: Name
    node: Name
    instance: InstanceId = ""


class _ReadyNode(_Node):
    labels: dict[str, str | int | float | bool | None] | None = None
    checks: Report | None = None
    aliases: Annotated[list[InstanceId], Field(max_length=4)] = []


class _CheckedNode(_Node):
    checks: Report


class _KeptNode(_Node):
    until: Moment


class _Instance(_Data):
    instance: Annotated[InstanceId, Field(min_length=1)]


class _Pool(_Data):
    pool: Name


class _Trouble(_Pool):
    subject: Annotated[Tag, Field(min_length=1)]
    message: str | None = None
    stops_repairs: bool = False
    over: bool = False


class _Confirmation(_Data):
    action: Annotated[Any, PlainValidator(lambda value: convert(value, Action))]
    refusal: str | None = None


def outcome_of(reason: Reason) -> Outcome:
    return "excused" if reason in EXCUSES else "failed"


def read_event(raw: object) -> Event:
    if not isinstance(raw, dict):
        raise BadEvent("an event must be a JSON object")
    try:
        envelope = _Envelope.model_validate(raw)
    except ValidationError as error:
        raise BadEvent(complaint(error)) from None
    try:
        return _read_data(envelope.type, envelope.time, envelope.data or {})
    except ValidationError as error:
        raise BadEvent(complaint(error, "data.")) from None


def is_ours(raw: dict[str, Any]) -> bool:
    """Whether it claims to be a nodewarden event, however badly."""
    return any(str(raw.get(name)).startswith("nodewarden.") for name in _TYPE_FIELDS)


def as_cloud_event(raw: Document) -> Document:
    """A valid event, from whichever envelope."""
    if {"specversion", "id", "source", "type", "time", "data"} <= raw.keys():
        return raw
    envelope = _Envelope.model_validate(raw)
    return cloud_event(envelope.type.removeprefix("nodewarden."), envelope.time, envelope.data or {})


def _read_data(kind: str, time: float, data: dict[str, Any]) -> Event:
    if kind in LAUNCH_TYPES:
        return read_launch_event(kind, time, data)
    match kind:
        case "nodewarden.task.started":
            return _report(_Task.model_validate(data), time, "running")
        case "nodewarden.task.succeeded":
            return _report(_Task.model_validate(data), time, "succeeded")
        case "nodewarden.task.failed":
            failed = _FailedTask.model_validate(data)
            return _report(
                failed, time, "excused" if failed.excused else outcome_of(failed.reason or "error")
            )
        case "nodewarden.node.ready":
            return _ready(_ReadyNode.model_validate(data), time)
        case "nodewarden.node.checked":
            checked = _CheckedNode.model_validate(data)
            checks = checks_of(checked.checks, time)
            return NodeChecked(time, checked.pool, checked.node, checked.instance, checks=checks)
        case "nodewarden.node.kept":
            kept = _KeptNode.model_validate(data)
            return NodeKept(time, kept.pool, kept.node, kept.instance, until=kept.until)
        case "nodewarden.node.gone" if data.get("by_instance") is True:
            return InstanceGone(time, _Instance.model_validate(data).instance)
        case _ if kind in _PLAIN_NODE_EVENTS:
            node = _Node.model_validate(data)
            return _PLAIN_NODE_EVENTS[kind](time, node.pool, node.node, node.instance)
        case "nodewarden.pool.trouble":
            trouble = _Trouble.model_validate(data)
            message = errors.summary(trouble.message or "")
            return PoolTrouble(
                time, trouble.pool, trouble.subject, message, trouble.stops_repairs, trouble.over
            )
        case "nodewarden.heartbeat":
            return Heartbeat(time, _Pool.model_validate(data).pool)
        case "nodewarden.confirmation":
            confirmation = _Confirmation.model_validate(data)
            return Confirmation(time, confirmation.action, errors.summary(confirmation.refusal or ""))
        case "nodewarden.sweep":
            return Sweep(time)
    raise BadEvent(f"type: {tag(kind)!r} is not a nodewarden event")


def _ready(ready: _ReadyNode, time: float) -> NodeReady:
    labels = sorted((tag(name), tag(str(value))) for name, value in (ready.labels or {}).items())
    return NodeReady(
        time,
        ready.pool,
        ready.node,
        ready.instance,
        tuple(labels[:_KEPT_LABELS]),
        checks_of(ready.checks, time) if ready.checks else None,
        tuple(filter(None, ready.aliases)),
    )


def _report(task: _Task, time: float, outcome: Outcome) -> TaskReport:
    started = task.started_at
    if outcome == "running" and started is None:
        started = time
    if started is not None and started > time + 60:
        raise BadEvent("data.started_at: is in the future, after the event's own time")
    failed = task if isinstance(task, _FailedTask) else None
    message = (failed and failed.message) or ""
    if failed and outcome == "excused" and failed.reason in EXCUSES:
        message = EXCUSES[failed.reason]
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
        and outcome == "failed"
        and (failed.reason not in (None, "error") or errors.points_at_node(message)),
    )
    return TaskReport(time, task.pool, attempt, task.nodes, task.rerunnable is not False)


def parse_json(text: str | bytes) -> object:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}" if error.doc.strip().count("\n") else f"character {error.pos + 1}"
        raise BadEvent(f"not valid JSON: {error.msg.removesuffix(' at')} at {where}") from None
    except RecursionError:
        raise BadEvent("not valid JSON: nested too deeply") from None
    except ValueError as error:
        raise BadEvent(f"not valid JSON: {error}") from None


def read_line(line: str | bytes) -> tuple[list[Event], list[str]]:
    """The good events of a line that holds one or an array of them, and what was wrong with the rest."""
    try:
        parsed = parse_json(line)
    except BadEvent as error:
        return [], [str(error)]
    events, complaints = [], []
    for index, raw in enumerate(parsed if isinstance(parsed, list) else [parsed], 1):
        try:
            events.append(read_event(raw))
        except BadEvent as error:
            complaints.append(f"event {index}: {error}" if isinstance(parsed, list) else str(error))
    return events, complaints


def complaint(error: ValidationError, prefix: str = "") -> str:
    causes = (
        f"{prefix}{tag('.'.join(map(str, found['loc'][:4])))}: "
        + ("is missing" if found["type"] == "missing" else found["msg"].removeprefix("Value error, "))
        for found in error.errors()[:5]
    )
    return "; ".join(dict.fromkeys(causes))
