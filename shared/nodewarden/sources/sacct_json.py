"""Reads `sacct --json`, as Slurm 21.08 to 23.11 write it, one job at a time."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import ijson

from nodewarden.sources.sacct import BadRow, Row

_UNSET = 0xFFFFFFFE  # Slurm's NO_VAL


class BadJson(Exception):
    pass


def jobs(file: BinaryIO) -> Iterator[object]:
    """Streams, so that a month of a large cluster fits in memory and a file cut short gives what it has."""
    try:
        yield from ijson.items(file, "jobs.item", multiple_values=True, use_float=True)
    except (ijson.JSONError, UnicodeDecodeError) as error:
        detail = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        raise BadJson(f"the JSON is broken or cut short ({detail.splitlines()[0].strip()})") from None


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
    return "" if value is None or value == _UNSET else str(value)
