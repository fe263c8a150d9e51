"""ParallelCluster's structured log records: bootstrap_error_msg, clustermgtd.events, slurm_resume.events."""

from typing import Annotated, Any

from pydantic import BaseModel, Field

from nodewarden.core.boots import BOOT_TROUBLE
from nodewarden.core.text import counted
from nodewarden.documents.events import Document, cloud_event, timestamp
from nodewarden.sources import errors
from nodewarden.sources.complaints import complaints_in
from nodewarden.sources.fields import InstanceId, Moment, Name, Tag, tag
from nodewarden.sources.native.reader import Ignored
from nodewarden.sources.redaction import redacted_tail

_SOURCE = "parallelcluster"
_NODES_NAMED = 3
_SENT_CHARACTERS = 8000

_LAUNCH_FAILURES = {
    "ice-failures": "EC2 has no capacity for new nodes",
    "vcpu-limit-failures": "The vCPU quota allows no new nodes",
    "volume-limit-failures": "EBS gives new nodes no volumes",
    "iam-policy-errors": "The head node has no right to launch nodes",
}
_REPLACED_ANYWAY = (
    "nodes-failing-health-check-count",
    "invalid-backing-instance-count",
    "node-not-responding-down-count",
)


class _Part(BaseModel, defer_build=True, alias_generator=lambda name: name.replace("_", "-")):
    pass


class _Record(_Part):
    datetime: Moment
    cluster_name: Name
    message: str = ""


class _Compute(_Part):
    name: Tag = ""
    hostname: Tag = ""
    instance_id: InstanceId = ""


class _Exit(BaseModel, defer_build=True):
    exit_code: Annotated[int, Field(ge=-255, le=255)] | None = None
    stderr: str | None = None
    status_code: int | None = None
    status_reason: str | None = None


class _Step(_Part):
    action: Tag = ""
    stage: Tag = ""
    error: str | _Exit | None = None


class ActionError(_Record):
    """A compute node could not fetch or run a custom action, and is about to shut down."""

    compute: _Compute
    detail: _Step

    @property
    def node(self) -> str:
        """Empty if the node had not learned its name yet."""
        return "" if self.compute.name == "unknown" else self.compute.name

    @property
    def started(self) -> bool:
        return self.detail.stage != "downloading" and "making the file executable" not in self.message

    @property
    def exit_status(self) -> int | None:
        if not self.started:
            return None
        error = self.detail.error
        return (error.exit_code if isinstance(error, _Exit) else None) or 1

    @property
    def output(self) -> str:
        error = self.detail.error
        if isinstance(error, _Exit) and error.status_code:
            return f"HTTP error {error.status_code} {error.status_reason or ''}".strip()
        return (error.stderr if isinstance(error, _Exit) else error) or ""


class _Named(_Part):
    name: Tag


class _Count(_Part):
    failure_type: Tag = ""
    count: int
    nodes: list[_Named] = []
    error_details: dict[str, Any] | None = None


class _Counted(_Record):
    detail: _Count


def is_record(payload: Document) -> bool:
    return isinstance(payload.get("event-type"), str) and "cluster-name" in payload


def read(payload: Document, now: float) -> list[Document] | None:
    if not is_record(payload):
        return None
    kind = payload["event-type"]
    if kind == "custom-action-error":
        return _failed_boot(ActionError.model_validate(payload))
    if kind in ("node-launch-failure-count", "protected-mode-error-count"):
        record = _Counted.model_validate(payload)
        if record.detail.count <= 0:
            raise Ignored(f"this {kind} counts no failure")
        trouble = _launch_trouble if kind == "node-launch-failure-count" else _boot_trouble
        data = {"pool": record.cluster_name, **trouble(record.detail)}
        return [cloud_event("pool.trouble", record.datetime, data, _SOURCE)]
    if kind in _REPLACED_ANYWAY:
        # It names no instance, so by now each name may belong to a healthy successor.
        raise Ignored(f"ParallelCluster itself replaces the nodes of a {kind}")
    raise Ignored(f"ParallelCluster's {tag(kind)!r} reports no fault")


def _failed_boot(record: ActionError) -> list[Document]:
    name = record.node or record.compute.hostname or record.compute.instance_id
    node = {"pool": record.cluster_name, "node": name, "instance": record.compute.instance_id}
    action, output = record.detail.action or "custom action", redacted_tail(record.output, _SENT_CHARACTERS)
    report = {
        "result": "fail",
        "enforced": False,  # the node shuts itself down, so there is nothing to take out of service
        "checks": [{"name": action, "result": "fail", "detail": errors.summary(record.message)}],
        "scripts": [
            {
                "name": action,
                "started_at": timestamp(record.datetime) if record.started else None,
                "exit_status": record.exit_status,
                "output": output,
                "failed_commands": complaints_in(output),
            }
        ],
    }
    return [
        cloud_event("node.checked", record.datetime, node | {"checks": report}, _SOURCE),
        cloud_event("node.gone", record.datetime, node | {"reason": "its boot failed"}, _SOURCE),
    ]


def _launch_trouble(detail: _Count) -> Document:
    codes = ", ".join(sorted(map(tag, detail.error_details or ()))) or detail.failure_type
    return {
        "subject": _LAUNCH_FAILURES.get(detail.failure_type, "EC2 refuses to launch nodes"),
        "message": f"{codes}: {counted(detail.count, 'node')} not launched",
        # A shortage is of one size in one zone, and passes by itself.
        "stops_repairs": detail.failure_type != "ice-failures",
    }


def _boot_trouble(detail: _Count) -> Document:
    names = ", ".join(node.name for node in detail.nodes[:_NODES_NAMED])
    such_as = f", such as {names}" if names else ""
    return {
        "subject": BOOT_TROUBLE,
        "message": f"{detail.failure_type} on {counted(detail.count, 'node')}{such_as}",
        "stops_repairs": True,
    }
