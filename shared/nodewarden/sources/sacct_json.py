"""A job of `sacct --json`, as Slurm 21.08 to 23.11 write it, as a row."""

from typing import Any

from nodewarden.sources.histories.faults import BadRow
from nodewarden.sources.sacct import Row

_UNSET = 0xFFFFFFFE  # Slurm's NO_VAL


def is_job(record: dict[str, Any]) -> bool:
    return "job_id" in record or {"state", "time", "nodes"} <= record.keys()


def as_row(job: object) -> Row:
    job_id, array_id, index = _get(job, "job_id"), _get(job, "array", "job_id"), _get(job, "array", "task_id")
    if not job_id:
        raise BadRow("job_id is missing")
    row = {
        "jobid": f"{array_id}_{index}" if array_id not in ("", "0") and index else job_id,
        "state": _get(job, "state", "current"),
        "start": _get(job, "time", "start"),
        "end": _get(job, "time", "end"),
        "nodelist": _get(job, "nodes"),
        "cluster": _get(job, "cluster"),
        "user": _get(job, "user"),
        "account": _get(job, "account"),
        "jobname": _get(job, "name"),
        "comment": _get(job, "comment", "job"),
        "exitcode": _get(job, "exit_code", "return_code"),
        "reqmem": "/".join(
            _get(job, "required", key) for key in ("memory", "memory_per_node", "memory_per_cpu")
        ),
    }
    if not row["state"]:
        raise BadRow("state.current is missing")
    return row


def _get(value: Any, *path: str) -> str:
    """The value as text, or nothing. From 23.02 a number comes wrapped, and from 23.11 a state is a list."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    if isinstance(value, dict):
        value = value.get("number") if value.get("set") else None
    if isinstance(value, list):
        value = value[0] if value else None
    # JSON can hold half of a surrogate pair, which no store can.
    return "" if value is None or value == _UNSET else str(value).encode(errors="replace").decode()
